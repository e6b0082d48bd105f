//! Beam's model, free of any engine: event time, windows, batches of elements, and what a stage and its state are.

mod batch;
pub mod ipc;
mod key_group;
mod stage;
mod state;
mod time;
mod window;

pub use batch::{Batch, Windows};
pub use key_group::{KEY_GROUPS, KeyGroup, Share, key_groups};
pub use stage::{Counts, Node, Output, Stage, StageError};
pub use state::{Run, Snapshot, State};
pub use time::Timestamp;
pub use window::{IntervalWindow, WindowFn};
