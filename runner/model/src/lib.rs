//! Beam's model, free of any engine: event time, windows, batches of elements, and what a stage is.

mod time;
mod window;

pub use time::Timestamp;
pub use window::{IntervalWindow, WindowFn};
