//! What the engine runs. Each thread has its own instance of every stage.
//!
//! The engine calls one method of a stage at a time, and polls its future on a dataflow thread. So a stage computes
//! inline and awaits its I/O, and its thread serves other stages meanwhile.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Waker;

use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Batch, Snapshot, Timestamp};

#[async_trait(?Send)]
pub trait Stage {
    /// Called once, first. Waking it, from any thread, has [`Self::is_ready`] asked again at once.
    fn attach(&mut self, _waker: Waker) {}

    /// Takes a batch from upstream. A source gets none.
    async fn process(&mut self, _batch: Batch, _now: Now, _output: &mut Output) -> Result<(), StageError> {
        Ok(())
    }

    /// The stage's watermark hold: the earliest time at which it may still emit without new input.
    fn hold(&self) -> Timestamp {
        Timestamp::MAX
    }

    /// Whether it has something to produce. It is asked at least every tenth of a second.
    fn is_ready(&self, now: Now) -> bool {
        self.hold() < now.watermark
    }

    /// Whether it is waiting for a checkpoint that has not begun.
    fn wants_checkpoint(&self, _now: Now) -> bool {
        false
    }

    /// Emits a bounded part of what the stage holds: reads on, or fires windows. It is called again and again while
    /// the stage is ready, as fast as downstream keeps up.
    async fn produce(&mut self, _now: Now, _output: &mut Output) -> Result<(), StageError> {
        Ok(())
    }

    /// Called at a barrier, after all input from before it. The stage emits what it will not store. The whole job waits
    /// for this call, so it hands its state to [`crate::State::snapshot`], which makes it durable in the background.
    async fn checkpoint(&mut self, _output: &mut Output) -> Result<Snapshot, StageError> {
        Ok(Snapshot::default())
    }
}

/// Stands in for a stage that could not be made, and reports why once the dataflow runs.
#[async_trait(?Send)]
impl Stage for StageError {
    async fn process(&mut self, _: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        Err(self.clone())
    }

    fn hold(&self) -> Timestamp {
        Timestamp::MIN
    }

    fn is_ready(&self, _: Now) -> bool {
        true
    }

    async fn produce(&mut self, _: Now, _: &mut Output) -> Result<(), StageError> {
        Err(self.clone())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        Err(self.clone())
    }
}

pub fn or_failing(stage: Result<impl Stage + 'static, StageError>) -> Box<dyn Stage> {
    match stage {
        Ok(stage) => Box::new(stage),
        Err(error) => Box::new(error),
    }
}

/// Where a stage stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// That of its input. For a source, the end of time.
    pub watermark: Timestamp,
    /// How many of this attempt's barriers the stage has passed.
    pub epoch: u64,
    /// How many of this attempt's checkpoints have been committed.
    pub committed: u64,
    /// In a job that runs in lockstep, the number of the step, from 1. Every stage finishes one before the next begins.
    pub step: Option<u64>,
}

impl Now {
    /// What [`Self::committed`] must reach for a checkpoint to hold what happens now. A job in lockstep never resumes,
    /// and so need not wait.
    pub fn next_commit(self) -> u64 {
        if self.step.is_some() { 0 } else { self.epoch + 1 }
    }
}

/// A stage and its place in the dataflow. Nodes are listed in topological order.
pub struct Node {
    /// The user's step, to which errors are attributed.
    pub step: String,
    /// Unique in the job. Names the stage's state and counts.
    pub name: String,
    /// Pairs of a node's index and one of its outputs.
    pub inputs: Vec<(usize, usize)>,
    /// Whether each input row must first go to the thread that owns its key group.
    pub keyed: bool,
    /// Bounded data is never late, whatever timestamps it is given. So its watermark waits for its end.
    pub bounded: bool,
    pub outputs: usize,
    /// The fields of a further output, after those, for the data that the stage drops as too late. The job keeps it.
    pub late: Option<SchemaRef>,
    pub stage: Box<dyn Stage>,
}

/// What one call of a stage emits.
#[derive(Debug, Default)]
pub struct Output {
    pub batches: Vec<(usize, Batch)>,
    barrier: Rc<Cell<bool>>,
}

impl Output {
    /// The engine sets `barrier` while a barrier is waiting for the stage.
    pub fn new(barrier: Rc<Cell<bool>>) -> Self {
        Self { batches: Vec::new(), barrier }
    }

    /// A long call should end soon once this is true.
    pub fn barrier_is_waiting(&self) -> bool {
        self.barrier.get()
    }

    pub fn emit(&mut self, output: usize, batch: Batch) {
        if !batch.is_empty() {
            self.batches.push((output, batch));
        }
    }
}

/// The rows that a stage has taken, and has emitted on each output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub input: u64,
    pub outputs: Vec<u64>,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.input += other.input;
        self.outputs.resize(self.outputs.len().max(other.outputs.len()), 0);
        self.outputs.iter_mut().zip(&other.outputs).for_each(|(total, more)| *total += more);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct StageError {
    /// Reaches the job's status, so it never holds a record's contents.
    pub message: String,
    /// Whether going back to the last checkpoint may help.
    pub transient: bool,
    /// The step at fault, if the stage runs several.
    pub step: Option<String>,
    /// Whether the worker could not start what the stage needs, which is no step's fault.
    pub of_worker: bool,
    /// How many times it happened before the stage gave up.
    pub count: u32,
}

impl StageError {
    pub fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), transient: false, step: None, of_worker: false, count: 1 }
    }

    pub fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::permanent(format!("the step's stored state is damaged: {cause}"))
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self { transient: true, ..Self::permanent(message) }
    }
}

impl From<ArrowError> for StageError {
    fn from(error: ArrowError) -> Self {
        Self::permanent(error.to_string())
    }
}
