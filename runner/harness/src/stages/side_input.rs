//! Takes a side input to every thread.
//!
//! Each element is stored once, where it was made, and stays for the rest of the job. Once a checkpoint holds it, it is
//! sent to every thread's view. The views are not stored: after a restore, all elements are sent again.
//!
//! The watermark waits for a checkpoint too. An SDK sink uses a side input that stays empty to run one step after
//! another, and the first, which deletes old output, must never run again once the second has published.

use std::collections::VecDeque;

use async_trait::async_trait;
use futures::TryStreamExt;
use weirline_model::{Batch, Now, Output, Share, Snapshot, Stage, StageError, State, Timestamp};

use crate::elements;
use crate::side_input::SharedView;

pub(crate) struct Broadcast {
    threads: usize,
    /// Each with the number of commits that it needs.
    unsent: VecDeque<(u64, Item)>,
    /// The input's watermark, and the one that has been passed on.
    seen: Timestamp,
    sent: Timestamp,
    barriers: u64,
    is_restored: bool,
    state: Box<dyn State>,
}

enum Item {
    Elements(Box<Batch>),
    Watermark(Timestamp),
}

impl Broadcast {
    pub fn new(threads: usize, state: Box<dyn State>) -> Self {
        let (seen, sent, is_restored) = (Timestamp::MIN, Timestamp::MIN, state.bags_are_empty());
        Self { threads, unsent: VecDeque::new(), seen, sent, barriers: 0, is_restored, state }
    }

    async fn restore(&mut self) -> Result<(), StageError> {
        if !std::mem::replace(&mut self.is_restored, true) {
            let batches = elements::coalesce(self.state.read_restored().await?.try_collect().await?)?;
            self.unsent.extend(batches.into_iter().map(|batch| (0, Item::Elements(Box::new(batch)))));
        }
        Ok(())
    }

    /// A job in lockstep never resumes, and so does not wait.
    fn queue(&mut self, item: Item, now: Now) {
        self.unsent.push_back((if now.step.is_some() { 0 } else { self.barriers + 1 }, item));
    }
}

#[async_trait(?Send)]
impl Stage for Broadcast {
    async fn process(&mut self, batch: Batch, now: Now, _: &mut Output) -> Result<(), StageError> {
        self.restore().await?;
        self.queue(Item::Elements(Box::new(batch.clone())), now);
        self.state.append(elements::in_group(batch, self.state.key_groups().start)).await
    }

    fn hold(&self) -> Timestamp {
        self.sent
    }

    fn is_ready(&self, now: Now) -> bool {
        self.seen < now.watermark || self.unsent.front().is_some_and(|(needs, _)| *needs <= now.committed)
    }

    /// While the watermark has not moved, as that of bounded input does not, the periodic checkpoints will do.
    fn wants_checkpoint(&self, _: Now) -> bool {
        self.seen > Timestamp::MIN && self.unsent.back().is_some_and(|(needs, _)| *needs > self.barriers)
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.restore().await?;
        if self.seen < now.watermark {
            self.seen = now.watermark;
            self.queue(Item::Watermark(now.watermark), now);
        }
        match self.unsent.pop_front_if(|(needs, _)| *needs <= now.committed) {
            Some((_, Item::Elements(batch))) => {
                let threads = (0..self.threads).map(|index| Share { index, threads: self.threads });
                threads.for_each(|to| output.emit(0, elements::in_group((*batch).clone(), to.key_groups().start)));
            }
            Some((_, Item::Watermark(watermark))) => self.sent = watermark,
            None => {}
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.barriers += 1;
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
