//! GroupByKey, after the exchange.
//!
//! Bounded input waits in bags, which may outgrow memory, and is grouped a few key groups at a time once a
//! committed checkpoint holds all of it. Beam's `WriteToFiles` counts on that when it renames a group's files.
//! Unbounded input is grouped in memory as it comes, and all of that is stored at each barrier.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use weirline_model::coder::Header;
use weirline_model::{Batch, Grouping, Now, Output, Resident, Snapshot, Stage, StageError, State, Times, Timestamp};
use weirline_plan::Encoding;

use super::merge_windows;
use crate::elements::{self, SavedKeys};
use crate::processing_time::ProcessingTime;
use crate::processor::Processor;

const FIRING_BYTES: usize = 2 << 20;

/// What both kinds need.
pub(crate) struct Grouper {
    pub input: Arc<Encoding>,
    pub output: Arc<Encoding>,
    pub merge_windows: Option<Processor>,
}

impl Grouper {
    fn new_grouping(&self) -> Grouping {
        Grouping::new(self.input.strategy.clone(), self.input.window)
    }

    /// Returns how many were dropped as too late.
    fn add(&self, grouping: &mut Grouping, batch: &Batch, now: Times) -> Result<usize, StageError> {
        let mut dropped = 0;
        for value in elements::values(elements::of(batch)) {
            let element = elements::keyed(value, &self.input)?;
            for window in element.header.windows {
                dropped +=
                    usize::from(!grouping.add(element.key, window, element.header.timestamp, element.value, now));
            }
        }
        Ok(dropped)
    }

    async fn merge(&self, grouping: &mut Grouping, now: Times) -> Result<(), StageError> {
        match &self.merge_windows {
            Some(sdk) => merge_windows::merge(grouping, sdk, self.input.window, now).await,
            None => Ok(()),
        }
    }

    fn fire(&self, grouping: &mut Grouping, now: Times, bytes: usize, output: &mut Output) -> Result<(), StageError> {
        let mut stream = Vec::new();
        grouping.fire(now, |pane| {
            Header::single(pane.timestamp, pane.window.clone(), pane.info).encode(&mut stream);
            stream.extend(pane.key);
            stream.extend((pane.count as u32).to_be_bytes());
            stream.extend(pane.values);
            stream.len() < bytes
        });
        elements::split(stream, &self.output)?.into_iter().for_each(|batch| output.emit(0, batch));
        Ok(())
    }
}

pub(crate) struct BoundedGroupByKey {
    grouper: Grouper,
    state: Box<dyn State>,
    barriers: u64,
    /// Once the input has ended, the number of commits that it needs.
    needs: Option<u64>,
}

impl BoundedGroupByKey {
    pub fn new(grouper: Grouper, state: Box<dyn State>) -> Self {
        Self { grouper, state, barriers: 0, needs: None }
    }
}

#[async_trait(?Send)]
impl Stage for BoundedGroupByKey {
    async fn process(&mut self, batch: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        self.state.append(batch).await
    }

    fn hold(&self) -> Timestamp {
        if self.state.bags_are_empty() { Timestamp::MAX } else { Timestamp::MIN }
    }

    fn is_ready(&self, now: Now) -> bool {
        let has_work = self.needs.is_none_or(|needs| needs <= now.committed);
        now.watermark > Timestamp::END_OF_GLOBAL_WINDOW && has_work && !self.state.bags_are_empty()
    }

    fn wants_checkpoint(&self, _: Now) -> bool {
        self.needs > Some(self.barriers)
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        // A job in lockstep never resumes, and so does not wait.
        if self.needs.is_none() && now.step.is_none() {
            self.needs = Some(self.barriers + 1);
            return Ok(());
        }
        let before = Times { watermark: Timestamp::MIN, processing: Timestamp(0) };
        let mut grouping = self.grouper.new_grouping();
        let mut batches = self.state.take_bags(FIRING_BYTES).await?;
        while let Some(batch) = batches.try_next().await? {
            self.grouper.add(&mut grouping, &batch, before)?;
        }
        self.grouper.merge(&mut grouping, before).await?;
        self.grouper.fire(&mut grouping, Times { watermark: Timestamp::MAX, ..before }, usize::MAX, output)
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.barriers += 1;
        self.state.snapshot().await
    }
}

pub(crate) struct GroupByKey {
    step: String,
    grouper: Grouper,
    grouping: Grouping,
    clock: ProcessingTime,
    state: Box<dyn State>,
    is_restored: bool,
    has_changed: bool,
}

impl GroupByKey {
    pub fn new(step: String, grouper: Grouper, clock: ProcessingTime, state: Box<dyn State>) -> Self {
        let (grouping, is_restored) = (grouper.new_grouping(), state.bags_are_empty());
        Self { step, grouper, grouping, clock, state, is_restored, has_changed: false }
    }

    async fn restore(&mut self) -> Result<(), StageError> {
        if !std::mem::replace(&mut self.is_restored, true) {
            let mut batches = self.state.read_restored().await?;
            while let Some(batch) = batches.try_next().await? {
                SavedKeys::rows(&batch).try_for_each(|(key, state)| self.grouping.load(key, state))?;
            }
        }
        self.has_changed = true;
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for GroupByKey {
    async fn process(&mut self, batch: Batch, now: Now, _: &mut Output) -> Result<(), StageError> {
        self.restore().await?;
        let now = self.clock.times(now);
        let dropped = self.grouper.add(&mut self.grouping, &batch, now)?;
        if dropped > 0 {
            tracing::warn!(step = self.step, dropped, "elements came after their window's allowed lateness");
        }
        self.grouper.merge(&mut self.grouping, now).await
    }

    fn hold(&self) -> Timestamp {
        if self.is_restored { self.grouping.hold() } else { Timestamp::MIN }
    }

    fn is_ready(&self, now: Now) -> bool {
        !self.is_restored || self.grouping.is_due(self.clock.times(now))
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.restore().await?;
        self.grouper.fire(&mut self.grouping, self.clock.times(now), FIRING_BYTES, output)
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        if std::mem::take(&mut self.has_changed) {
            let mut saved = SavedKeys::default();
            self.grouping.save(&mut |key, state, _| saved.push(key, state.to_vec()));
            saved.replace_bags(&mut *self.state).await?;
        }
        self.state.snapshot().await
    }
}
