//! `Combine` on unbounded input, in two stages around the exchange.
//!
//! The partial stage decides what is too late, while it still has the rows, and holds the watermark for what it lets
//! through. The final stage gives accumulator rows to the model's grouping, so triggers and lateness are those of an
//! SDK's `GroupByKey`. It stores keys and accumulators in Beam's row coder, since Arrow's row format may change.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::{min, not};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use itertools::Itertools;
use weirline_model::coder::{RowReader, WindowCoder, write_row};
use weirline_model::{
    Batch, Grouping, Merging, Now, Output, Snapshot, Stage, StageError, State, StoredGrouping, Times, Timestamp,
    Trigger, Window, WindowFn, WindowingStrategy, Windows,
};
use weirline_plan::{Collection, Combine, CombineFn};

use super::fold::{Monoid, new_fold};
use super::{FIRING_BYTES, PartialCombine, aggregate, spread};
use crate::BATCH_ROWS;
use crate::repeat::assign_sliding_windows;
use crate::rows::{assemble, project};
use crate::timestamps::last_instant;

/// Arrow's offsets have 31 bits.
const MAX_PANE_BYTES: usize = 1 << 30;
const LATE_OUTPUT: usize = 1;

pub(crate) struct PartialStream {
    partial: PartialCombine,
    strategy: WindowingStrategy,
    input: SchemaRef,
    /// No window that the table has rows for can end before this.
    hold: Timestamp,
}

impl PartialStream {
    pub fn new(partial: PartialCombine, strategy: WindowingStrategy, input: &Collection) -> Self {
        Self { partial, strategy, input: Arc::clone(&input.schema), hold: Timestamp::MAX }
    }

    /// The row, and in milliseconds its timestamp and the window that it was too late for.
    pub fn late_schema(input: &Schema) -> SchemaRef {
        let times = ["timestamp", "window_start", "window_end"].map(|name| Field::new(name, DataType::Int64, true));
        let element = Field::new_struct("element", input.fields().clone(), true);
        let element = Some(element).filter(|_| !input.fields().is_empty());
        Arc::new(Schema::new(element.into_iter().chain(times).collect_vec()))
    }

    fn is_expired(&self, last_instant: i64, now: Now) -> bool {
        Timestamp(last_instant).expiry(self.strategy.allowed_lateness) < now.watermark
    }

    fn keep_late(&self, late: Batch, output: &mut Output) -> Result<(), StageError> {
        let Windows::Assigned { starts, ends } = &late.windows else { return Ok(()) };
        let element = arrow::array::StructArray::from(project(&late.rows, &self.input)?);
        let element = Some(Arc::new(element) as ArrayRef).filter(|_| !self.input.fields().is_empty());
        let timestamps = match &late.timestamps {
            Some(timestamps) => Arc::new(timestamps.clone()),
            None => new_null_array(&DataType::Int64, late.len()),
        };
        let columns = element.into_iter().chain([timestamps, Arc::new(starts.clone()), Arc::new(ends.clone())]);
        output.emit(LATE_OUTPUT, Batch::new(assemble(&Self::late_schema(&self.input), columns.collect(), late.len())?));
        Ok(())
    }

    fn admit(&mut self, batch: Batch, output: &mut Output) -> Result<(), StageError> {
        if batch.is_empty() {
            return Ok(());
        }
        if counts_elements(&self.strategy.trigger) {
            return self.partial.pass(batch, output);
        }
        // A row may extend any session that is open at its own start.
        let first_start = match &batch.windows {
            Windows::Pending { timestamps: starts, .. } | Windows::Assigned { starts, .. } => min(starts),
            Windows::Global => None,
        };
        let first_start = first_start.filter(|_| self.strategy.merging != Merging::None);
        self.hold = self.hold.min(Timestamp(first_start.unwrap_or_else(|| first_end(&batch.windows))));
        self.partial.add(batch, output)
    }

    fn flush(&mut self, output: &mut Output) -> Result<(), StageError> {
        self.hold = Timestamp::MAX;
        self.partial.flush(output)
    }
}

#[async_trait(?Send)]
impl Stage for PartialStream {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        if self.is_expired(first_end(&batch.windows), now) {
            // Only a row that is late for some window is put in each of its windows, which may be many.
            let is_late = |batch: &Batch| -> BooleanArray {
                (0..batch.len()).map(|row| Some(self.is_expired(first_end_of(&batch.windows, row), now))).collect()
            };
            let doubtful = is_late(&batch);
            let mut timely = vec![batch.filter(&not(&doubtful)?)?];
            for part in assign_sliding_windows(batch.filter(&doubtful)?)? {
                let part = part.assign_windows()?;
                let late = is_late(&part);
                self.keep_late(part.filter(&late)?, output)?;
                timely.push(part.filter(&not(&late)?)?);
            }
            timely.into_iter().try_for_each(|part| self.admit(part, output))?;
        } else {
            self.admit(batch, output)?;
        }
        // Any other trigger may fire before the watermark has moved.
        if self.strategy.trigger == Trigger::Default { Ok(()) } else { self.flush(output) }
    }

    fn hold(&self) -> Timestamp {
        self.hold
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        self.flush(output)
    }

    async fn checkpoint(&mut self, output: &mut Output) -> Result<Snapshot, StageError> {
        self.flush(output).map(|()| Snapshot::default())
    }
}

/// The last instant of the earliest window of any row.
fn first_end(windows: &Windows) -> i64 {
    let earliest = |times: &Int64Array| min(times).unwrap_or(Timestamp::END_OF_GLOBAL_WINDOW.0);
    match windows {
        Windows::Global => Timestamp::END_OF_GLOBAL_WINDOW.0,
        Windows::Pending { window_fn, timestamps } => first_end_at(*window_fn, earliest(timestamps)),
        Windows::Assigned { ends, .. } => last_instant(earliest(ends)).0,
    }
}

fn first_end_of(windows: &Windows, row: usize) -> i64 {
    match windows {
        Windows::Global => Timestamp::END_OF_GLOBAL_WINDOW.0,
        Windows::Pending { window_fn, timestamps } => first_end_at(*window_fn, timestamps.value(row)),
        Windows::Assigned { ends, .. } => last_instant(ends.value(row)).0,
    }
}

/// An instant between two sliding windows is in none, and then stands for itself.
fn first_end_at(window_fn: WindowFn, timestamp: i64) -> i64 {
    window_fn.assign(timestamp).last().map_or(timestamp, |window| last_instant(window.end).0)
}

fn counts_elements(trigger: &Trigger) -> bool {
    match trigger {
        Trigger::ElementCount(count) => *count > 1,
        Trigger::AfterEndOfWindow { early, late } => early.iter().chain(late).any(|part| counts_elements(part)),
        Trigger::AfterAll(parts) | Trigger::AfterAny(parts) | Trigger::AfterEach(parts) => {
            parts.iter().any(counts_elements)
        }
        Trigger::Repeat(part) => counts_elements(part),
        Trigger::OrFinally { main, finally } => counts_elements(main) || counts_elements(finally),
        _ => false,
    }
}

/// The columns of an accumulator row, and how each is folded.
struct Accumulators {
    fields: Fields,
    monoids: Vec<Monoid>,
}

/// Encoded accumulator rows, each with the slot that it is folded into.
struct Unfolded {
    rows: RowReader,
    slots: Vec<u32>,
}

impl Accumulators {
    fn unfolded(&self) -> Result<Unfolded, StageError> {
        Ok(Unfolded { rows: RowReader::new(&self.fields)?, slots: Vec::new() })
    }

    fn fold(&self, Unfolded { rows, slots }: Unfolded, total: usize) -> Result<Vec<ArrayRef>, StageError> {
        let fold = |(monoid, column): (&Monoid, &ArrayRef)| {
            let mut fold = new_fold(*monoid, column.data_type())?;
            fold.add(&slots, total, column)?;
            fold.finish()
        };
        self.monoids.iter().zip(rows.finish()?.columns()).map(fold).collect()
    }

    fn fold_into_one(&self, values: &[u8]) -> Result<Vec<u8>, StageError> {
        let (mut unfolded, mut folded) = (self.unfolded()?, Vec::new());
        unfolded.add(0, values)?;
        write_row(&self.fold(unfolded, 1)?, 0, &mut folded)?;
        Ok(folded)
    }
}

impl Unfolded {
    fn add(&mut self, slot: usize, mut values: &[u8]) -> Result<(), StageError> {
        while !values.is_empty() {
            self.rows.read(&mut values).map_err(StageError::damaged)?;
            self.slots.push(slot as u32);
        }
        Ok(())
    }
}

pub(crate) struct FinalStream {
    combine: Combine,
    result: Collection,
    accumulators: Rc<Accumulators>,
    grouping: StoredGrouping,
}

impl FinalStream {
    pub fn new(
        combine: Combine,
        strategy: WindowingStrategy,
        (input, result): (&Collection, &Collection),
        state: Box<dyn State>,
    ) -> Result<Self, StageError> {
        let lifted = aggregate::lift(&combine, &result.schema, &RecordBatch::new_empty(Arc::clone(&input.schema)))?;
        let fields = super::unnamed(lifted, 0)?.schema().fields().clone();
        let accumulators = Rc::new(Accumulators { fields, monoids: aggregate::monoids(&combine) });
        let gathers = combine.aggregates.iter().any(|any| matches!(any.function, CombineFn::Group | CombineFn::Concat));
        let shared = Rc::clone(&accumulators);
        let fold = (!gathers).then(|| Box::new(move |values: &[u8]| shared.fold_into_one(values)) as _);
        let coder = if result.window_fn == WindowFn::Global { WindowCoder::Global } else { WindowCoder::Interval };
        let grouping = StoredGrouping::new(Grouping::new(strategy, coder), fold, state)?;
        Ok(Self { combine, result: result.clone(), accumulators, grouping })
    }

    async fn add(&mut self, batch: &Batch, now: Times) -> Result<(), StageError> {
        let (keys, accumulators) = batch.rows.columns().split_at(self.combine.group_by.len());
        let (mut bytes, mut ends) = (Vec::new(), vec![0]);
        for (row, group) in batch.key_groups.iter().flat_map(|groups| groups.values()).enumerate() {
            bytes.extend(group.to_be_bytes());
            write_row(keys, row, &mut bytes)?;
            ends.push(bytes.len());
        }
        let keys = ends.windows(2).map(|at| &bytes[at[0]..at[1]]);
        self.grouping.fetch(keys.clone()).await?;
        let mut value = Vec::new();
        for (row, key) in keys.enumerate() {
            let window = batch.windows.interval(row).map_or(Window::Global, Window::Interval);
            value.clear();
            write_row(accumulators, row, &mut value)?;
            if !self.grouping.add(key, window.clone(), window.max_timestamp(), &value, now) {
                return Err(StageError::transient(
                    "a window closed before rows that held the watermark had reached it",
                ));
            }
        }
        Ok(())
    }

    async fn fire(&mut self, now: Times, output: &mut Output) -> Result<(), StageError> {
        let key_fields = self.result.schema.fields()[..self.combine.group_by.len()].into();
        let (mut keys, mut unfolded) = (RowReader::new(&key_fields)?, self.accumulators.unfolded()?);
        let (mut timestamps, mut windows, mut chunks) = (Vec::new(), Vec::new(), Vec::new());
        let (mut bytes, mut decoded) = (0, Ok(()));
        let fired = self.grouping.fire(now, |pane| {
            // A pane without rows has no aggregate.
            if pane.count > 0 {
                let key = keys.read(&mut &pane.key[2..]).map_err(StageError::damaged);
                decoded = key.and_then(|()| unfolded.add(timestamps.len(), pane.values));
                chunks.extend(pane.chunks.iter().map(|chunk| (timestamps.len(), *chunk)));
                timestamps.push(pane.timestamp.0);
                windows.extend(if let Window::Interval(window) = pane.window { Some(*window) } else { None });
                bytes += pane.key.len() + pane.values.len() + pane.chunks.iter().map(|it| it.bytes).sum::<usize>();
            }
            decoded.is_ok() && timestamps.len() < BATCH_ROWS && bytes < FIRING_BYTES
        });
        fired.await?;
        decoded?;
        if bytes > MAX_PANE_BYTES {
            let message = "the list that one key gathered takes over 1 GiB. Use a finer key or shorter windows.";
            return Err(StageError::permanent(message));
        }
        if timestamps.is_empty() {
            return Ok(());
        }
        let (slots, chunks): (Vec<_>, Vec<_>) = chunks.into_iter().unzip();
        for (slot, values) in slots.into_iter().zip(self.grouping.read(&chunks).await?) {
            unfolded.add(slot, &values)?;
        }

        let (rows, mut columns) = (timestamps.len(), keys.finish()?.into_parts().1);
        columns.extend(aggregate::extract(&self.combine, self.accumulators.fold(unfolded, rows)?)?);
        let windows = if windows.is_empty() { Windows::Global } else { Windows::assigned(windows) };
        let rows = assemble(&self.result.schema, columns, rows)?;
        output.emit(0, Batch { timestamps: Some(timestamps.into()), windows, ..Batch::new(rows) });
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for FinalStream {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        let now = Times::on_the_wall_clock(now.watermark);
        for part in spread(&batch, self.result.window_fn) {
            if self.grouping.is_behind(now) {
                self.fire(now, output).await?;
            }
            self.add(&part?, now).await?;
            while self.grouping.make_room().await? {
                self.fire(now, output).await?;
            }
        }
        Ok(())
    }

    fn hold(&self) -> Timestamp {
        self.grouping.hold()
    }

    fn is_ready(&self, now: Now) -> bool {
        self.grouping.is_due(Times::on_the_wall_clock(now.watermark))
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.fire(Times::on_the_wall_clock(now.watermark), output).await
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.grouping.snapshot().await
    }
}
