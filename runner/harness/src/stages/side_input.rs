//! Takes a side input to every thread.
//!
//! Each element is stored once, where it was made, and stays for the rest of the job. Once a checkpoint holds it, it is
//! sent to every thread's view. The views are not stored: after a restore, all elements are sent again.

use std::collections::VecDeque;

use async_trait::async_trait;
use futures::TryStreamExt;
use weirline_model::{Batch, Now, Output, Share, Snapshot, Stage, StageError, State, Timestamp};

use super::reshuffle::Uncommitted;
use crate::elements;
use crate::side_input::SharedView;

pub(crate) struct Broadcast {
    threads: usize,
    waiting: Uncommitted,
    /// With the number of commits that each needs.
    unsent: VecDeque<(u64, Batch)>,
    is_restored: bool,
    state: Box<dyn State>,
}

impl Broadcast {
    pub fn new(threads: usize, bounded: bool, state: Box<dyn State>) -> Self {
        Self {
            threads,
            waiting: Uncommitted::new(bounded, &*state),
            unsent: VecDeque::new(),
            is_restored: false,
            state,
        }
    }

    async fn restore(&mut self) -> Result<(), StageError> {
        if !std::mem::replace(&mut self.is_restored, true) {
            let batches = elements::coalesce(self.state.read_restored().await?.try_collect().await?)?;
            self.unsent.extend(batches.into_iter().map(|batch| (0, batch)));
        }
        Ok(())
    }

    fn send(&self, batch: &Batch, output: &mut Output) {
        for index in 0..self.threads {
            output
                .emit(0, elements::in_group(batch.clone(), Share { index, threads: self.threads }.key_groups().start));
        }
    }
}

#[async_trait(?Send)]
impl Stage for Broadcast {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        if now.step.is_some() {
            self.send(&batch, output);
            return Ok(());
        }
        self.restore().await?;
        self.unsent.push_back((self.waiting.add(&batch), batch.clone()));
        self.state.append(elements::in_group(batch, self.state.key_groups().start)).await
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
        self.restore().await?;
        match self.unsent.pop_front_if(|(needs, _)| *needs <= now.committed) {
            Some((_, batch)) => self.send(&batch, output),
            None => self.waiting.release(now),
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.waiting.pass_barrier();
        self.state.snapshot().await
    }
}

/// Fills a view. It emits nothing, but its watermark tells the stage downstream when to look again.
pub(crate) struct Fill(pub SharedView);

#[async_trait(?Send)]
impl Stage for Fill {
    async fn process(&mut self, batch: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        self.0.borrow_mut().add(elements::of(&batch))
    }

    fn hold(&self) -> Timestamp {
        self.0.borrow().watermark
    }

    async fn produce(&mut self, now: Now, _: &mut Output) -> Result<(), StageError> {
        self.0.borrow_mut().watermark = now.watermark;
        Ok(())
    }
}
