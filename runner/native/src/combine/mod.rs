//! Beam YAML's `Combine`, in two stages around the exchange.
//!
//! The partial stage folds rows into accumulators by key and window, so that few rows cross the exchange and a hot key
//! costs no more than any other. The final stage keeps those in bags until its input is complete, and then merges a few
//! key groups at a time. An accumulator row has the key's fields, then the columns of each aggregate.

mod aggregate;
mod fold;
mod stream;
mod table;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat_batches, sort_to_indices};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use futures::TryStreamExt;
use itertools::Itertools;
use weirline_model::{
    Batch, Now, Output, Snapshot, Stage, StageError, State, Timestamp, WindowFn, Windows, ipc, key_groups,
};
use weirline_plan::{Collection, Combine};

pub(crate) use self::stream::{FinalStream, PartialStream};
use self::table::{Folded, Table};
use crate::BATCH_ROWS;
use crate::rows::{assemble, emit_in_parts, field};

/// The partial stage lets go of its table at either size, while it still fits in the processor's cache or nearly.
const PARTIAL_SLOTS: usize = 1 << 17;
const PARTIAL_BYTES: usize = 16 << 20;
/// How much of its bags the final stage merges at a time.
const FIRING_BYTES: usize = 4 << 20;

pub(crate) struct PartialCombine {
    combine: Combine,
    result: Collection,
    table: Option<Table>,
}

impl PartialCombine {
    pub fn new(combine: Combine, result: &Collection) -> Self {
        Self { combine, result: result.clone(), table: None }
    }

    fn add(&mut self, batch: Batch, output: &mut Output) -> Result<(), StageError> {
        let Folded { rows, keys, windows, accumulators } = self.lift(batch)?;
        let table = self.table.get_or_insert_with(|| Table::new(&self.combine, self.result.window_fn));
        table.add(rows, &keys, &windows, &accumulators)?;
        if table.slots() >= PARTIAL_SLOTS || table.bytes() >= PARTIAL_BYTES {
            self.flush(output)?;
        }
        Ok(())
    }

    /// Sends an accumulator row for each row, without folding any.
    fn pass(&self, batch: Batch, output: &mut Output) -> Result<(), StageError> {
        send(self.lift(batch)?, output)
    }

    fn flush(&mut self, output: &mut Output) -> Result<(), StageError> {
        self.table.take().map_or(Ok(()), |table| send(table.finish()?, output))
    }

    fn lift(&self, mut batch: Batch) -> Result<Folded, StageError> {
        if let Windows::Pending { window_fn, .. } = &mut batch.windows {
            *window_fn = window_fn.slices().unwrap_or(*window_fn);
        }
        let batch = batch.assign_windows()?;
        let keys = self.combine.group_by.iter().map(|name| field(&batch.rows, name)).try_collect()?;
        let accumulators = aggregate::lift(&self.combine, &self.result.schema, &batch.rows)?;
        Ok(Folded { rows: batch.len(), keys, windows: batch.windows, accumulators })
    }
}

fn send(Folded { rows, keys, windows, accumulators }: Folded, output: &mut Output) -> Result<(), StageError> {
    let key_groups = Some(key_groups(&keys, rows)?);
    let rows = unnamed(keys.into_iter().chain(accumulators).collect(), rows)?;
    output.emit(0, Batch { windows, key_groups, ..Batch::new(rows) });
    Ok(())
}

#[async_trait(?Send)]
impl Stage for PartialCombine {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        self.add(batch, output)
    }

    fn hold(&self) -> Timestamp {
        if self.table.is_some() { Timestamp::MIN } else { Timestamp::MAX }
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        self.flush(output)
    }

    async fn checkpoint(&mut self, output: &mut Output) -> Result<Snapshot, StageError> {
        self.flush(output).map(|()| Snapshot::default())
    }
}

pub(crate) struct FinalCombine {
    combine: Combine,
    schema: SchemaRef,
    window_fn: WindowFn,
    state: Box<dyn State>,
}

impl FinalCombine {
    pub fn new(combine: Combine, result: &Collection, state: Box<dyn State>) -> Self {
        Self { combine, schema: Arc::clone(&result.schema), window_fn: result.window_fn, state }
    }

    /// Makes accumulator rows fit for a [`Table`]: sessions in order of their start, and slices in their windows.
    fn arrange(&self, batches: Vec<Batch>) -> Result<Vec<Batch>, StageError> {
        match self.window_fn {
            WindowFn::Sessions { .. } => {
                let packed: Vec<_> = batches.into_iter().map(ipc::pack).try_collect()?;
                let all = ipc::unpack(&concat_batches(packed[0].schema_ref(), &packed)?)?;
                let Windows::Assigned { starts, .. } = &all.windows else { return Ok(vec![all]) };
                Ok(vec![all.take(&sort_to_indices(starts, None, None)?)?])
            }
            _ => Ok(batches),
        }
    }
}

#[async_trait(?Send)]
impl Stage for FinalCombine {
    async fn process(&mut self, batch: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        self.state.append(batch).await
    }

    fn hold(&self) -> Timestamp {
        if self.state.bags_are_empty() { Timestamp::MAX } else { Timestamp::MIN }
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        let batches: Vec<_> = self.state.take_bags(FIRING_BYTES / overlap(self.window_fn)).await?.try_collect().await?;
        if batches.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(&self.combine, self.window_fn);
        for batch in self.arrange(batches)? {
            for part in spread(&batch, self.window_fn) {
                let batch = part?;
                let (keys, accumulators) = batch.rows.columns().split_at(self.combine.group_by.len());
                table.add(batch.len(), keys, &batch.windows, accumulators)?;
            }
        }

        let Folded { rows, mut keys, windows, accumulators } = table.finish()?;
        keys.extend(aggregate::extract(&self.combine, accumulators)?);
        let timestamps = Some(match &windows {
            Windows::Assigned { ends, .. } => ends.unary(|end| end - 1),
            _ => vec![Timestamp::END_OF_GLOBAL_WINDOW.0; rows].into(),
        });
        let results = Batch { timestamps, windows, ..Batch::new(assemble(&self.schema, keys, rows)?) };
        Ok(emit_in_parts(&results, output)?)
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.state.snapshot().await
    }
}

/// How many windows a slice is in.
fn overlap(window_fn: WindowFn) -> usize {
    match window_fn {
        WindowFn::Sliding { size, period, .. } => (size / period).max(1) as usize,
        _ => 1,
    }
}

/// Puts each slice in all its windows, a few rows at a time. Some rows are in a whole window already.
fn spread(batch: &Batch, window_fn: WindowFn) -> impl Iterator<Item = Result<Batch, StageError>> {
    let rows = (BATCH_ROWS / overlap(window_fn)).max(1);
    (0..batch.len()).step_by(rows).map(move |offset| {
        let part = batch.slice(offset, rows.min(batch.len() - offset))?;
        let WindowFn::Sliding { size, .. } = window_fn else { return Ok(part) };
        Ok(part.rewindow(|row| {
            let given = part.windows.interval(row).expect("rows in sliding windows have intervals");
            let is_slice = given.end - given.start < size;
            window_fn.assign(given.start).filter(move |window| is_slice || *window == given)
        })?)
    })
}

/// Accumulator rows are read by position.
fn unnamed(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, StageError> {
    let fields =
        columns.iter().enumerate().map(|(nth, column)| Field::new(nth.to_string(), column.data_type().clone(), true));
    Ok(assemble(&Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns, rows)?)
}
