//! Beam's model, free of any engine: event time, windows, batches of elements, and what a stage and its state are.

mod batch;
pub mod coder;
mod gauge;
mod grouping;
pub mod ipc;
mod key_group;
mod once;
mod paged;
mod pane;
mod partitions;
mod stage;
mod state;
mod stored_grouping;
mod strategy;
mod time;
mod trigger;
mod window;

pub use batch::{Batch, Windows};
pub use gauge::{Backlog, EventTime, FailureReason, Gauge, Reading, Stall};
pub use grouping::{Chunk, Grouping, Pane};
pub use key_group::{KEY_GROUPS, KeyGroup, Share, key_group_of, key_groups, nth_key_group};
pub use once::Once;
pub use paged::{Paged, Resident, Wakes, row_name};
pub use pane::{PaneInfo, Timing};
pub use partitions::{Origin, Partitions};
pub use stage::{Counts, Node, Now, Output, Stage, StageError, or_failing};
pub use state::{Batches, Environment, Run, Snapshot, State, Table};
pub use stored_grouping::{CHUNK_BYTES, CHUNK_BYTES_AT_EVICTION, CHUNK_BYTES_AT_SNAPSHOT, Fold, StoredGrouping};
pub use strategy::{Merging, OutputTime, TimestampTransform, Trigger, WindowingStrategy};
pub use time::Timestamp;
pub use trigger::{Firing, Times, WindowState};
pub use window::{IntervalWindow, Window, WindowFn};
