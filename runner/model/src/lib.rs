//! Beam's model, free of any engine: event time, windows, batches of elements, and what a stage and its state are.

mod batch;
pub mod coder;
pub mod ipc;
mod key_group;
mod pane;
mod stage;
mod state;
mod strategy;
mod time;
mod window;

pub use batch::{Batch, Windows};
pub use key_group::{KEY_GROUPS, KeyGroup, Share, key_groups};
pub use pane::{PaneInfo, Timing};
pub use stage::{Counts, Node, Now, Output, Stage, StageError};
pub use state::{Batches, Environment, Run, Snapshot, State};
pub use strategy::{Merging, OutputTime, TimestampTransform, Trigger, WindowingStrategy};
pub use time::Timestamp;
pub use window::{IntervalWindow, Window, WindowFn};
