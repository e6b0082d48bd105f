//! Takes a side input to every thread.
//!
//! Each element is stored once, where it was made, until it expires or is replaced. Once a checkpoint holds it, it
//! is sent to every thread's view. The views are not stored: after a restore, the watermark starts over and
//! all elements are sent again.
//!
//! The watermark waits for a checkpoint too. An SDK sink uses a side input that stays empty to run one step after
//! another, and the first, which deletes old output, must never run again once the second has published.

use std::collections::VecDeque;

use async_trait::async_trait;
use futures::TryStreamExt;
use weirline_model::{Batch, Now, Output, Share, Snapshot, Stage, StageError, State, Timestamp};

use crate::elements;
use crate::side_input::SharedView;

/// How many runs an unbounded side input may have, besides one for each MiB, before it is written anew.
const MAX_RUNS: usize = 16;

pub(crate) struct Broadcast {
    threads: usize,
    /// This thread's.
    view: SharedView,
    /// Each with the number of commits that it needs.
    unsent: VecDeque<(u64, Batch)>,
    watermarks: VecDeque<(u64, Timestamp)>,
    /// The input's watermark, and the one that has been passed on.
    seen: Timestamp,
    sent: Timestamp,
    /// What the bags of an unbounded side input hold.
    stored: Vec<Batch>,
    runs: usize,
    is_restored: bool,
    state: Box<dyn State>,
}

impl Broadcast {
    pub fn new(threads: usize, view: SharedView, state: Box<dyn State>) -> Self {
        let (seen, sent, is_restored) = (Timestamp::MIN, Timestamp::MIN, state.bags_are_empty());
        let (unsent, stored) = Default::default();
        // Its own watermark may never move, so this tells the views when they have all that was restored.
        let watermarks = view.borrow().is_endless().then_some((0, Timestamp(sent.0 + 1))).into_iter().collect();
        Self { threads, view, unsent, watermarks, seen, sent, stored, runs: 0, is_restored, state }
    }

    async fn restore(&mut self) -> Result<(), StageError> {
        if !std::mem::replace(&mut self.is_restored, true) {
            let batches = elements::coalesce(self.state.read_restored().await?.try_collect().await?)?;
            batches.into_iter().for_each(|batch| self.queue(0, batch));
        }
        Ok(())
    }

    fn queue(&mut self, needs: u64, batch: Batch) {
        if !self.view.borrow().is_bounded() {
            self.stored.push(batch.clone());
        }
        self.unsent.push_back((needs, batch));
    }

    async fn store(&mut self, batch: Batch) -> Result<(), StageError> {
        self.state.append(elements::in_group(batch, self.state.key_groups().start)).await
    }

    async fn compact(&mut self) -> Result<(), StageError> {
        let needed = |batch: &Batch| Ok(batch.filter(&self.view.borrow().still_needed(elements::of(batch))?)?);
        self.stored = elements::coalesce(self.stored.iter().map(needed).collect::<Result<_, StageError>>()?)?;
        self.stored.retain(|batch| !batch.is_empty());
        self.state.clear_bags();
        for batch in self.stored.clone() {
            self.store(batch).await?;
        }
        Ok(())
    }

    fn has_committed(&self, now: Now) -> bool {
        let fronts = [self.unsent.front().map(|(needs, _)| *needs), self.watermarks.front().map(|(needs, _)| *needs)];
        fronts.into_iter().flatten().any(|needs| needs <= now.committed)
    }
}

#[async_trait(?Send)]
impl Stage for Broadcast {
    async fn process(&mut self, batch: Batch, now: Now, _: &mut Output) -> Result<(), StageError> {
        self.restore().await?;
        self.queue(now.next_commit(), batch.clone());
        self.store(batch).await
    }

    fn hold(&self) -> Timestamp {
        self.sent
    }

    fn is_ready(&self, now: Now) -> bool {
        !self.is_restored || self.seen < now.watermark || self.has_committed(now)
    }

    /// The watermark of an idle job moves all the time, so it is worth a checkpoint only if something waits for it.
    /// While bounded input is still coming, the periodic checkpoints will do.
    fn wants_checkpoint(&self, now: Now) -> bool {
        let view = self.view.borrow();
        let has_elements = !view.is_bounded() && self.unsent.back().is_some_and(|(needs, _)| *needs > now.epoch);
        let is_awaited = !view.is_bounded()
            && !self.has_committed(now)
            && view.watermark < view.awaited
            && view.awaited <= self.seen;
        let is_first_or_last = self.sent == Timestamp::MIN || self.seen > Timestamp::END_OF_GLOBAL_WINDOW;
        let has_watermark = self.watermarks.back().is_some_and(|(needs, _)| *needs > now.epoch);
        // Another thread may have seen the watermark only after the barrier that this one asked for.
        has_elements
            || has_watermark && is_first_or_last
            || is_awaited && now.committed == now.epoch && now.step.is_none()
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.restore().await?;
        if self.seen < now.watermark {
            self.seen = now.watermark;
            self.watermarks.pop_back_if(|(needs, _)| *needs == now.next_commit());
            self.watermarks.push_back((now.next_commit(), now.watermark));
        }
        // An endless view is read while it is filled, so it gets all that is committed at once.
        let batches = if self.view.borrow().is_bounded() { 1 } else { usize::MAX };
        let committed = std::iter::from_fn(|| self.unsent.pop_front_if(|(needs, _)| *needs <= now.committed));
        for (_, batch) in committed.take(batches) {
            let threads = (0..self.threads).map(|index| Share { index, threads: self.threads });
            threads.for_each(|to| output.emit(0, elements::in_group(batch.clone(), to.key_groups().start)));
        }
        let all_sent = self.unsent.front().is_none_or(|(needs, _)| *needs > now.committed);
        if let Some((_, watermark)) = self.watermarks.pop_front_if(|(needs, _)| all_sent && *needs <= now.committed) {
            self.sent = watermark;
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        if self.runs >= MAX_RUNS && !self.stored.is_empty() {
            self.compact().await?;
        }
        let snapshot = self.state.snapshot().await?;
        self.runs =
            snapshot.runs.len().saturating_sub(self.stored.iter().map(bytes).sum::<usize>() / elements::BATCH_BYTES);
        Ok(Snapshot { watermark: Some(Timestamp::MIN), ..snapshot })
    }
}

fn bytes(batch: &Batch) -> usize {
    elements::bytes(elements::of(batch)).len()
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
