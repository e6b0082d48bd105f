//! Holds a main input back until its side inputs are ready. What waits is state, so it can outgrow memory, and it holds
//! the watermark but never a checkpoint.

use arrow::array::BooleanArray;
use arrow::compute::not;
use async_trait::async_trait;
use futures::TryStreamExt;
use weirline_model::coder::{Header, WindowCoder};
use weirline_model::{Batch, KeyGroup, Now, Output, Snapshot, Stage, StageError, State, Timestamp};

use crate::elements;
use crate::side_input::{Readiness, SharedView};

const RELEASE_BYTES: usize = 2 << 20;

pub(crate) struct Wait {
    views: Vec<SharedView>,
    window: WindowCoder,
    state: Box<dyn State>,
    next_group: KeyGroup,
    hold: Timestamp,
    /// How ready the views were when the bags were last gone through. `None` after a restore.
    looked_at: Option<Vec<Readiness>>,
    /// While the bags are being gone through, what must go back in.
    put_aside: Option<Vec<Batch>>,
}

impl Wait {
    pub fn new(views: Vec<SharedView>, window: WindowCoder, state: Box<dyn State>) -> Self {
        let hold = if state.bags_are_empty() { Timestamp::MAX } else { Timestamp::MIN };
        Self { views, window, next_group: state.key_groups().start, state, hold, looked_at: None, put_aside: None }
    }

    fn readiness(&self) -> Option<Vec<Readiness>> {
        Some(self.views.iter().map(|view| view.borrow().readiness()).collect())
    }

    async fn sort(&mut self, batch: Batch, output: &mut Output) -> Result<(), StageError> {
        if self.views.iter().all(|view| view.borrow().is_complete()) {
            output.emit(0, batch);
            return Ok(());
        }
        let is_ready = |mut value| {
            let windows = Header::decode(self.window, &mut value)?.windows;
            let waits = |view: &SharedView, window| {
                let mut view = view.borrow_mut();
                let waits = !view.is_ready_for(window);
                if waits {
                    view.awaited = view.awaited.min(view.needed_by(window));
                }
                waits
            };
            Ok(!self.views.iter().any(|view| windows.iter().any(|window| waits(view, window))))
        };
        let ready = BooleanArray::from(
            elements::values(elements::of(&batch)).map(is_ready).collect::<Result<Vec<_>, StageError>>()?,
        );
        output.emit(0, batch.filter(&ready)?);
        self.park(batch.filter(&not(&ready)?)?).await
    }

    async fn park(&mut self, batch: Batch) -> Result<(), StageError> {
        if batch.is_empty() {
            return Ok(());
        }
        self.hold = self.hold.min(elements::earliest(elements::of(&batch))).min(Timestamp::END_OF_GLOBAL_WINDOW);
        if let Some(put_aside) = &mut self.put_aside {
            put_aside.push(batch);
            return Ok(());
        }
        // Bags are taken whole, so batches go in turn to all of this thread's.
        let (group, groups) = (self.next_group, self.state.key_groups());
        self.next_group = if group + 1 < groups.end { group + 1 } else { groups.start };
        self.state.append(elements::in_group(batch, group)).await
    }

    async fn put_back(&mut self) -> Result<(), StageError> {
        for batch in self.put_aside.take().unwrap_or_default() {
            self.park(batch).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for Wait {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        if self.hold == Timestamp::MAX {
            self.looked_at = self.readiness();
        }
        self.sort(batch, output).await
    }

    fn hold(&self) -> Timestamp {
        self.hold
    }

    fn is_ready(&self, _: Now) -> bool {
        // What is not ready stays in memory until the bags have been gone through, so that must not start in vain.
        let may_release = || self.views.iter().all(|view| !view.borrow().holds_everything_back());
        self.put_aside.is_some() || self.hold < Timestamp::MAX && may_release() && self.looked_at != self.readiness()
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        if self.put_aside.is_none() {
            (self.looked_at, self.put_aside) = (self.readiness(), Some(Vec::new()));
            self.views.iter().for_each(|view| view.borrow_mut().awaited = Timestamp::MAX);
        }
        for batch in self.state.take_bags(RELEASE_BYTES).await?.try_collect::<Vec<_>>().await? {
            self.sort(batch, output).await?;
        }
        if self.state.bags_are_empty() {
            self.hold = Timestamp::MAX;
            self.put_back().await?;
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        if self.put_aside.is_some() {
            self.put_back().await?;
            self.looked_at = None;
        }
        self.state.snapshot().await
    }
}
