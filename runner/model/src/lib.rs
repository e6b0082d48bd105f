//! Beam's model, free of any engine: event time, windows, batches of elements, and what a stage and its state are.

mod batch;
pub mod coder;
mod grouping;
pub mod ipc;
mod key_group;
mod once;
mod pane;
mod stage;
mod state;
mod strategy;
mod time;
mod trigger;
mod window;

pub use batch::{Batch, Windows};
pub use grouping::{Grouping, Pane};
pub use key_group::{KEY_GROUPS, KeyGroup, Share, key_groups, nth_key_group};
pub use once::Once;
pub use pane::{PaneInfo, Timing};
pub use stage::{Counts, Node, Now, Output, Stage, StageError};
pub use state::{Batches, Environment, Run, Snapshot, State};
pub use strategy::{Merging, OutputTime, TimestampTransform, Trigger, WindowingStrategy};
pub use time::Timestamp;
pub use trigger::{Firing, Times, WindowState};
pub use window::{IntervalWindow, Window, WindowFn};
