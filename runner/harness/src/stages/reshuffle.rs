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

pub(crate) struct Reshuffle {
    bounded: bool,
    barriers: u64,
    /// The earliest timestamp of what waits for each number of commits, in order.
    holds: VecDeque<(u64, Timestamp)>,
    state: Box<dyn State>,
}

impl Reshuffle {
    pub fn new(bounded: bool, state: Box<dyn State>) -> Self {
        let restored = (!state.bags_are_empty()).then_some((0, Timestamp::MIN));
        Self { bounded, barriers: 0, holds: restored.into_iter().collect(), state }
    }
}

#[async_trait(?Send)]
impl Stage for Reshuffle {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        if now.step.is_some() {
            output.emit(0, Batch { key_groups: None, ..batch });
            return Ok(());
        }
        let earliest = elements::earliest(elements::of(&batch)).min(Timestamp::END_OF_GLOBAL_WINDOW);
        match self.holds.back_mut() {
            Some((needs, hold)) if *needs > self.barriers => *hold = earliest.min(*hold),
            _ => self.holds.push_back((self.barriers + 1, earliest)),
        }
        self.state.append(batch).await
    }

    fn hold(&self) -> Timestamp {
        self.holds.iter().map(|(_, hold)| *hold).min().unwrap_or(Timestamp::MAX)
    }

    fn is_ready(&self, now: Now) -> bool {
        self.holds.front().is_some_and(|(needs, _)| *needs <= now.committed)
    }

    /// While bounded input is still coming, the periodic checkpoints will do.
    fn wants_checkpoint(&self, now: Now) -> bool {
        let is_urgent = !self.bounded || now.watermark > Timestamp::END_OF_GLOBAL_WINDOW;
        is_urgent && self.holds.back().is_some_and(|(needs, _)| *needs > self.barriers)
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        let batches: Vec<_> = self.state.take_committed(now.committed, RELEASE_BYTES).await?.try_collect().await?;
        elements::coalesce(batches)?.into_iter().for_each(|batch| output.emit(0, batch));
        if !self.state.has_committed(now.committed) {
            self.holds.retain(|(needs, _)| *needs > now.committed);
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.barriers += 1;
        self.state.snapshot().await
    }
}
