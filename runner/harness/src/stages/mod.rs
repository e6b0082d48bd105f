pub(crate) mod group_by_key;
pub(crate) mod records;
pub(crate) mod reshuffle;
pub(crate) mod route;
pub(crate) mod rows;
pub(crate) mod sdk;
pub(crate) mod side_input;
pub(crate) mod sort_by_time;
pub(crate) mod source;
pub(crate) mod wait;

mod bundle_state;
mod merge_windows;
mod panes;
mod pending;
mod stable;
mod stateful;
