//! GroupByKey, after the exchange.
//!
//! Bounded input waits in bags, and is grouped a few key groups at a time once a committed checkpoint holds all of it.
//! Unbounded input is grouped as it comes, and its panes wait until they are [`Stable`]. Beam's `WriteToFiles` counts
//! on both when it renames a group's files. Neither needs a key, or a key group, to fit in memory.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use weirline_model::{
    Batch, Batches, CHUNK_BYTES, Grouping, Now, Output, Snapshot, Stage, StageError, State, StoredGrouping, Times,
    Timestamp, Trigger, WindowingStrategy, key_group_of,
};
use weirline_plan::Encoding;

use super::merge_windows;
use super::panes::{FIRING_BYTES, LARGE_BYTES, Panes};
use super::stable::Stable;
use crate::elements::{self, Keyed};
use crate::late::Late;
use crate::processing_time::ProcessingTime;
use crate::processor::Processor;

/// The key group before each key of a [`StoredGrouping`].
const PREFIX: usize = 2;
const LATE_PORT: usize = 1;

/// What both kinds need.
pub(crate) struct Grouper {
    pub input: Arc<Encoding>,
    pub output: Arc<Encoding>,
    pub merge_windows: Option<Processor>,
    /// Whether all the steps after it can read a spooled pane.
    pub may_spool: bool,
}

impl Grouper {
    /// Returns the elements that are too late.
    async fn add(&self, grouping: &mut StoredGrouping, batch: &Batch, now: Times) -> Result<Late, StageError> {
        let keyed = || elements::values(elements::of(batch)).map(|value| elements::keyed(value, &self.input));
        let prefixed = |key: &[u8], mut name: Vec<u8>| {
            name.clear();
            name.extend(key_group_of(key).to_be_bytes());
            name.extend_from_slice(key);
            name
        };
        grouping.fetch(keyed().flatten().map(|element| prefixed(element.key, Vec::new()))).await?;
        let (mut late, mut name) = (Late::default(), Vec::new());
        for element in keyed() {
            let Keyed { header, key, value } = element?;
            name = prefixed(key, name);
            for window in header.windows {
                if !grouping.add(&name, window.clone(), header.timestamp, value, now) {
                    late.push(header.timestamp, &window, Some(key), value);
                }
            }
        }
        Ok(late)
    }

    async fn merge(&self, grouping: &mut Grouping, now: Times) -> Result<(), StageError> {
        match &self.merge_windows {
            Some(sdk) => merge_windows::merge(grouping, sdk, self.input.window, now).await,
            None => Ok(()),
        }
    }

    /// Gives the batches of ordinary panes, and that of a spooled one.
    async fn fire(&self, grouping: &mut StoredGrouping, now: Times) -> Result<(Vec<Batch>, Option<Batch>), StageError> {
        let mut panes = Panes::default();
        grouping.fire(now, |pane| panes.push(&pane.key[PREFIX..], &pane, self.may_spool)).await?;
        panes.finish(grouping, &self.output).await
    }
}

pub(crate) struct BoundedGroupByKey {
    grouper: Grouper,
    /// It has the bags, and what is left of one that was too large for memory.
    stored: StoredGrouping,
    has_bags: bool,
    /// Once the input has ended, the number of commits that it needs.
    needs: Option<u64>,
}

const BEFORE: Times = Times { watermark: Timestamp::MIN, processing: Timestamp(0) };
const AFTER: Times = Times { watermark: Timestamp::MAX, ..BEFORE };

/// A window has one pane, whatever its trigger.
fn untriggered(input: &Encoding) -> Grouping {
    Grouping::new(WindowingStrategy { trigger: Trigger::Never, ..input.strategy.clone() }, input.window)
}

impl BoundedGroupByKey {
    pub fn new(grouper: Grouper, state: Box<dyn State>) -> Result<Self, StageError> {
        let (has_bags, grouping) = (!state.bags_are_empty(), untriggered(&grouper.input));
        Ok(Self { grouper, stored: StoredGrouping::new(grouping, None, state)?, has_bags, needs: None })
    }

    fn has_input(&self) -> bool {
        self.has_bags || self.stored.is_due(AFTER)
    }

    async fn group_in_memory(&mut self, batches: Vec<Batch>, output: &mut Output) -> Result<(), StageError> {
        let (mut grouping, mut panes) = (untriggered(&self.grouper.input), Panes::default());
        for batch in batches {
            for value in elements::values(elements::of(&batch)) {
                let Keyed { header, key, value } = elements::keyed(value, &self.grouper.input)?;
                for window in header.windows {
                    grouping.add(key, window, header.timestamp, value, BEFORE);
                }
            }
        }
        self.grouper.merge(&mut grouping, BEFORE).await?;
        grouping.fire(AFTER, |pane| {
            panes.push(pane.key, &pane, false);
            true
        });
        panes.finish(&mut self.stored, &self.grouper.output).await?.0.into_iter().for_each(|it| output.emit(0, it));
        Ok(())
    }

    async fn group_in_table(&mut self, mut batches: Batches) -> Result<(), StageError> {
        while let Some(batch) = batches.try_next().await? {
            // A bag may give many megabytes at once, which would become one chunk.
            let rows = 1 + batch.len() * CHUNK_BYTES / (1 + elements::bytes(elements::of(&batch)).len());
            for start in (0..batch.len()).step_by(rows) {
                let part = batch.slice(start, rows.min(batch.len() - start))?;
                self.grouper.add(&mut self.stored, &part, BEFORE).await?;
                while self.stored.make_room().await? {
                    self.grouper.merge(self.stored.resident(), BEFORE).await?;
                    self.stored.fire(BEFORE, |_| true).await?;
                }
            }
        }
        self.grouper.merge(self.stored.resident(), BEFORE).await
    }
}

#[async_trait(?Send)]
impl Stage for BoundedGroupByKey {
    async fn process(&mut self, batch: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        self.has_bags = true;
        self.stored.state().append(batch).await
    }

    fn hold(&self) -> Timestamp {
        if self.has_input() { Timestamp::MIN } else { Timestamp::MAX }
    }

    fn is_ready(&self, now: Now) -> bool {
        let has_work = self.needs.is_none_or(|needs| needs <= now.committed);
        now.watermark > Timestamp::END_OF_GLOBAL_WINDOW && has_work && self.has_input()
    }

    fn wants_checkpoint(&self, now: Now) -> bool {
        self.needs > Some(now.epoch)
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        if *self.needs.get_or_insert(now.next_commit()) > now.committed {
            return Ok(());
        }
        if self.stored.is_due(AFTER) {
            let (batches, spooled) = self.grouper.fire(&mut self.stored, AFTER).await?;
            batches.into_iter().chain(spooled).for_each(|batch| output.emit(0, batch));
            return Ok(());
        }
        let (mut batches, mut taken, mut bytes) = (self.stored.state().take_bags(FIRING_BYTES).await?, Vec::new(), 0);
        self.has_bags = !self.stored.state().bags_are_empty();
        while let Some(batch) = batches.try_next().await? {
            bytes += elements::bytes(elements::of(&batch)).len();
            taken.push(batch);
            if bytes > LARGE_BYTES {
                return self.group_in_table(stream::iter(taken).map(Ok).chain(batches).boxed()).await;
            }
        }
        self.group_in_memory(taken, output).await
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.stored.snapshot().await
    }
}

pub(crate) struct GroupByKey {
    grouper: Grouper,
    grouping: StoredGrouping,
    /// Without it, panes go on at once.
    waiting: Option<Stable>,
    clock: ProcessingTime,
}

impl GroupByKey {
    pub fn new(
        grouper: Grouper,
        is_stable: bool,
        clock: ProcessingTime,
        state: Box<dyn State>,
    ) -> Result<Self, StageError> {
        let grouping = Grouping::new(grouper.input.strategy.clone(), grouper.input.window);
        let waiting = is_stable.then(|| Stable::new(&*state));
        Ok(Self { grouper, grouping: StoredGrouping::new(grouping, None, state)?, waiting, clock })
    }

    async fn fire(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        let (batches, spooled) = self.grouper.fire(&mut self.grouping, self.clock.times(now)).await?;
        for batch in batches {
            match &mut self.waiting {
                Some(waiting) => {
                    let batch = elements::by_key(batch, &self.grouper.output)?;
                    waiting.push(batch, now, self.grouping.state(), output).await?;
                }
                None => output.emit(0, batch),
            }
        }
        spooled.into_iter().for_each(|batch| output.emit(0, batch));
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for GroupByKey {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        let times = self.clock.times(now);
        if self.grouping.is_behind(times) {
            self.fire(now, output).await?;
        }
        self.grouper.add(&mut self.grouping, &batch, times).await?.emit(LATE_PORT, output)?;
        self.grouper.merge(self.grouping.resident(), times).await?;
        while self.grouping.make_room().await? {
            self.fire(now, output).await?;
        }
        Ok(())
    }

    fn hold(&self) -> Timestamp {
        self.waiting.iter().map(Stable::hold).fold(self.grouping.hold(), Timestamp::min)
    }

    fn is_ready(&self, now: Now) -> bool {
        self.waiting.as_ref().is_some_and(|it| it.is_ready(now)) || self.grouping.is_due(self.clock.times(now))
    }

    fn wants_checkpoint(&self, now: Now) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| waiting.wants_checkpoint(now))
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        match self.waiting.as_mut().filter(|waiting| waiting.is_ready(now)) {
            Some(waiting) => waiting.release(self.grouping.state(), output).await,
            None => self.fire(now, output).await,
        }
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.grouping.snapshot().await
    }
}
