//! Stages that run on Arrow batches, with no SDK.

mod assert_equal;
mod combine;
mod element_wise;
mod errors;
mod explode;
mod kafka;
mod key_by;
mod lower;
mod patience;
mod repeat;
mod rolling;
mod rows;
mod sink;
mod source;
mod stream;
mod timestamps;
mod values;

pub use lower::lower;
pub use rolling::keep_late;
pub use sink::Publication;

/// Large enough to hide the cost of a call, and small enough to stay in the processor's cache.
const BATCH_ROWS: usize = 8192;
