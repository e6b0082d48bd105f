//! The far side of a Reshuffle, which lets an element go on only once a committed checkpoint holds it.
//!
//! SDK sinks rely on that: whatever crossed a shuffle comes again unchanged after a failure. A job in lockstep never
//! resumes, and so does not wait.

use std::collections::VecDeque;

use async_trait::async_trait;
use futures::TryStreamExt;
use weirline_model::{Batch, Now, Output, Snapshot, Stage, StageError, State, Timestamp};

use crate::elements;

const RELEASE_BYTES: usize = 2 << 20;

/// What waits for checkpoints, oldest first, each with the number of commits that it needs.
pub(crate) struct Uncommitted {
    bounded: bool,
    barriers: u64,
    holds: VecDeque<(u64, Timestamp)>,
}

impl Uncommitted {
    pub fn new(bounded: bool, restored: &dyn State) -> Self {
        Self {
            bounded,
            barriers: 0,
            holds: (!restored.bags_are_empty()).then_some((0, Timestamp::MIN)).into_iter().collect(),
        }
    }

    /// Returns the number of commits that the batch needs.
    pub fn add(&mut self, batch: &Batch) -> u64 {
        let (needs, earliest) = (self.barriers + 1, elements::earliest(elements::of(batch)));
        match self.holds.back_mut() {
            Some((last, hold)) if *last == needs => *hold = earliest.min(*hold),
            _ => self.holds.push_back((needs, earliest)),
        }
        needs
    }

    pub fn hold(&self) -> Timestamp {
        self.holds
            .iter()
            .map(|(_, hold)| *hold)
            .min()
            .map_or(Timestamp::MAX, |hold| hold.min(Timestamp::END_OF_GLOBAL_WINDOW))
    }

    pub fn has_committed(&self, now: Now) -> bool {
        self.holds.front().is_some_and(|(needs, _)| *needs <= now.committed)
    }

    /// While bounded input is still coming, the periodic checkpoints will do.
    pub fn wants_checkpoint(&self, now: Now) -> bool {
        let is_urgent = !self.bounded || now.watermark > Timestamp::END_OF_GLOBAL_WINDOW;
        is_urgent && self.holds.back().is_some_and(|(needs, _)| *needs > self.barriers)
    }

    pub fn pass_barrier(&mut self) {
        self.barriers += 1;
    }

    pub fn release(&mut self, now: Now) {
        self.holds.retain(|(needs, _)| *needs > now.committed);
    }
}

pub(crate) struct Reshuffle {
    waiting: Uncommitted,
    state: Box<dyn State>,
}

impl Reshuffle {
    pub fn new(bounded: bool, state: Box<dyn State>) -> Self {
        Self { waiting: Uncommitted::new(bounded, &*state), state }
    }
}

#[async_trait(?Send)]
impl Stage for Reshuffle {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        if now.step.is_some() {
            output.emit(0, Batch { key_groups: None, ..batch });
            return Ok(());
        }
        self.waiting.add(&batch);
        self.state.append(batch).await
    }

    fn hold(&self) -> Timestamp {
        self.waiting.hold()
    }

    fn is_ready(&self, now: Now) -> bool {
        self.waiting.has_committed(now)
    }

    fn wants_checkpoint(&self, now: Now) -> bool {
        self.waiting.wants_checkpoint(now)
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        let batches: Vec<_> = self.state.take_committed(now.committed, RELEASE_BYTES).await?.try_collect().await?;
        elements::coalesce(batches)?.into_iter().for_each(|batch| output.emit(0, batch));
        if !self.state.has_committed(now.committed) {
            self.waiting.release(now);
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.waiting.pass_barrier();
        self.state.snapshot().await
    }
}
