//! The stages of a portable pipeline: those that run in a Beam SDK, over the Fn API, and the runner's own between them.
//!
//! Elements stay as Beam encodes them. The runner reads only where each ends, and its timestamp, windows and key.

mod api;
mod bundle;
mod cells;
mod elements;
mod harness;
mod late;
mod logging;
mod lower;
mod metrics;
mod paging;
mod processing_time;
mod processor;
mod services;
mod side_input;
mod spool;
mod stages;
mod user_state;

pub use api::{FnApi, Launcher, Running};
pub use lower::lower;
pub use stages::sdk::metrics;
