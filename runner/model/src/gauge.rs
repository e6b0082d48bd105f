//! What a stage tells of itself while it runs. None of it is stored.
//!
//! A stage writes to its gauge at any time, also in the middle of a call. The coordinator gets the readings of all
//! threads a few times a second.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
pub use weirline_control::{Backlog, FailureReason};

use crate::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// What this thread has left to read.
    pub backlog: Option<Backlog>,
    /// Why the stage cannot go on for now. It keeps trying, and clears this by itself.
    pub stall: Option<Stall>,
    pub event_time: Option<EventTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub reason: FailureReason,
    /// The step at fault, if the stage runs several.
    pub step: Option<String>,
    /// Reaches the job's status, so it never holds a record's contents.
    pub message: String,
    pub count: u32,
}

/// How far one thread's partitions of a source have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventTime {
    /// The least watermark of those that are not idle.
    pub slowest: Option<Timestamp>,
    /// The greatest watermark that any has had.
    pub furthest: Timestamp,
    /// How often the thread has heard of new partitions. All threads hear in the same rounds.
    pub round: u64,
}

impl EventTime {
    /// The watermark of a whole source, unless some thread has yet to hear of partitions that others know.
    pub fn of_source(threads: &[Self]) -> Option<Timestamp> {
        let round = threads.iter().map(|thread| thread.round).max()?;
        let slowest = threads.iter().filter_map(|thread| thread.slowest).min();
        let furthest = threads.iter().map(|thread| thread.furthest).max();
        slowest.or(furthest).filter(|_| threads.iter().all(|thread| thread.round == round))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    reading: Reading,
    source_watermark: Option<Timestamp>,
}

impl Gauge {
    pub fn set_backlog(&self, backlog: Backlog) {
        self.lock().reading.backlog = Some(backlog);
    }

    pub fn set_stall(&self, stall: Option<Stall>) {
        self.lock().reading.stall = stall;
    }

    pub fn set_event_time(&self, event_time: EventTime) {
        self.lock().reading.event_time = Some(event_time);
    }

    pub fn reading(&self) -> Reading {
        self.lock().reading.clone()
    }

    /// What the coordinator last made of all threads' [`EventTime`].
    pub fn source_watermark(&self) -> Timestamp {
        self.lock().source_watermark.unwrap_or(Timestamp::MIN)
    }

    pub fn set_source_watermark(&self, watermark: Timestamp) {
        self.lock().source_watermark = Some(watermark);
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
