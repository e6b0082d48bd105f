//! Elements that wait in a stage's bags until a committed checkpoint holds them.
//!
//! SDK sinks rely on that: whatever crossed a shuffle comes again unchanged after a failure. A job in lockstep never
//! resumes, and so does not wait.

use std::collections::VecDeque;

use futures::TryStreamExt;
use weirline_model::{Batch, Now, Output, StageError, State, Timestamp};

use crate::elements;

const RELEASE_BYTES: usize = 2 << 20;

pub(super) struct Stable {
    /// The earliest timestamp of what waits for each number of commits, in order.
    holds: VecDeque<(u64, Timestamp)>,
}

impl Stable {
    pub fn new(state: &dyn State) -> Self {
        Self { holds: (!state.bags_are_empty()).then_some((0, Timestamp::MIN)).into_iter().collect() }
    }

    /// The elements of one key group keep their order.
    pub async fn push(
        &mut self,
        batch: Batch,
        now: Now,
        state: &mut dyn State,
        output: &mut Output,
    ) -> Result<(), StageError> {
        if now.step.is_some() {
            output.emit(0, Batch { key_groups: None, ..batch });
            return Ok(());
        }
        let earliest = elements::earliest(elements::of(&batch)).min(Timestamp::END_OF_GLOBAL_WINDOW);
        match self.holds.back_mut() {
            Some((needs, hold)) if *needs == now.next_commit() => *hold = earliest.min(*hold),
            _ => self.holds.push_back((now.next_commit(), earliest)),
        }
        state.append(batch).await
    }

    pub fn hold(&self) -> Timestamp {
        self.holds.iter().map(|(_, hold)| *hold).min().unwrap_or(Timestamp::MAX)
    }

    pub fn is_ready(&self, now: Now) -> bool {
        self.holds.front().is_some_and(|(needs, _)| *needs <= now.committed)
    }

    pub fn wants_checkpoint(&self, now: Now) -> bool {
        self.holds.back().is_some_and(|(needs, _)| *needs > now.epoch)
    }

    pub async fn release(&mut self, state: &mut dyn State, output: &mut Output) -> Result<(), StageError> {
        // The oldest go first, or later checkpoints could keep them, and so the watermark, waiting for ever.
        let Some(&(oldest, _)) = self.holds.front() else { return Ok(()) };
        let batches: Vec<_> = state.take_committed(oldest, RELEASE_BYTES).await?.try_collect().await?;
        elements::coalesce(batches)?.into_iter().for_each(|batch| output.emit(0, batch));
        if !state.has_committed(oldest) {
            self.holds.pop_front();
        }
        Ok(())
    }
}
