//! Reads files.
//!
//! A read deals its splits over the key groups, and stores how far each group has come. So a position is a few
//! numbers however large the input, and passes to whichever thread owns the group after a restore.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weirline_files::{Chunk, Decoded, Fetched, Format, Input, ReadSpec, Reader};
use weirline_model::{
    Backlog, Batch, Gauge, KEY_GROUPS, KeyGroup, Now, Output, Snapshot, Stage, StageError, State, Timestamp,
    nth_key_group,
};
use weirline_plan::Step;

use crate::errors::ErrorOutput;
use crate::patience::Task;
use crate::values::{file_error, load, store};

/// How far a key group has read. This is a stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// How many of its splits are done.
    pub splits: usize,
    /// How many good and bad records of the next one are.
    rows: usize,
    bad: usize,
}

impl Position {
    pub fn at_next_split(self) -> Self {
        Self { splits: self.splits + 1, rows: 0, bad: 0 }
    }
}

/// How many splits to fetch beyond the one that is needed. A row group is many times the size of a split of text.
pub(crate) fn read_ahead(format: &Format) -> usize {
    if *format == Format::Parquet { 1 } else { 4 }
}

pub(crate) struct Read {
    spec: ReadSpec,
    input: Arc<Input>,
    fields: SchemaRef,
    errors: ErrorOutput,
    state: Box<dyn State>,
    gauge: Gauge,
    /// Made on first use, which is where an error can be reported.
    splits: Option<Splits>,
}

/// A thread's remaining splits, in order: the open one, those being fetched, and the rest.
struct Splits {
    reader: Reader,
    open: Option<(Split, OpenSplit)>,
    fetching: VecDeque<(Split, Task<Result<Fetched, weirline_files::Error>>)>,
    waiting: VecDeque<Split>,
    /// Of all of them.
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Split {
    number: usize,
    group: KeyGroup,
    bytes: u64,
}

pub(crate) struct OpenSplit {
    chunks: Decoded,
    /// Where the restored checkpoint left off. Records before it are decoded again, and dropped.
    restored: Position,
    decoded: Position,
}

impl Read {
    pub fn new(step: &Step, spec: &ReadSpec, input: &Arc<Input>, state: Box<dyn State>, gauge: Gauge) -> Self {
        let (fields, errors) = (Arc::clone(&step.outputs[0].schema), ErrorOutput::of(step));
        Self { spec: spec.clone(), input: Arc::clone(input), fields, errors, state, gauge, splits: None }
    }

    fn remaining_splits(&self) -> Result<Splits, StageError> {
        let mut waiting = VecDeque::new();
        for (number, bytes) in self.input.split_bytes().enumerate() {
            let group = nth_key_group(number);
            if self.state.key_groups().contains(&group)
                && number / KEY_GROUPS >= load::<Position>(&*self.state, group)?.splits
            {
                waiting.push_back(Split { number, group, bytes });
            }
        }
        let reader = Reader::new(&self.spec, Arc::clone(&self.input), Arc::clone(&self.fields)).map_err(file_error)?;
        let bytes = waiting.iter().map(|split| split.bytes).sum();
        Ok(Splits { reader, open: None, fetching: VecDeque::new(), waiting, bytes })
    }
}

impl Splits {
    async fn open_next(
        &mut self,
        read_ahead: usize,
        state: &dyn State,
    ) -> Result<Option<(Split, OpenSplit)>, StageError> {
        while self.fetching.len() <= read_ahead
            && let Some(split) = self.waiting.pop_front()
        {
            self.fetching.push_back((split, Task::spawn(self.reader.fetch(split.number))));
        }
        let Some((split, fetch)) = self.fetching.pop_front() else { return Ok(None) };
        let chunks = fetch.join().await?.and_then(|fetched| self.reader.decode(fetched)).map_err(file_error)?;
        Ok(Some((split, OpenSplit::new(chunks, load(state, split.group)?))))
    }
}

impl OpenSplit {
    pub fn new(chunks: Decoded, restored: Position) -> Self {
        Self { chunks, restored, decoded: Position { rows: 0, bad: 0, ..restored } }
    }

    /// The next records that have not been emitted, which may be none even before the end.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, weirline_files::Error> {
        let Some(Chunk { rows, mut bad }) = self.chunks.next().transpose()? else {
            return Ok(None);
        };
        let old_rows = self.restored.rows.saturating_sub(self.decoded.rows).min(rows.num_rows());
        let old_bad = self.restored.bad.saturating_sub(self.decoded.bad).min(bad.len());
        self.decoded.rows += rows.num_rows();
        self.decoded.bad += bad.len();
        Ok(Some(Chunk { rows: rows.slice(old_rows, rows.num_rows() - old_rows), bad: bad.split_off(old_bad) }))
    }

    pub fn position(&self) -> Position {
        let (restored, decoded) = (self.restored, self.decoded);
        Position { rows: restored.rows.max(decoded.rows), bad: restored.bad.max(decoded.bad), ..restored }
    }
}

#[async_trait(?Send)]
impl Stage for Read {
    fn hold(&self) -> Timestamp {
        match &self.splits {
            Some(Splits { open: None, fetching, waiting, .. }) if fetching.is_empty() && waiting.is_empty() => {
                Timestamp::MAX
            }
            _ => Timestamp::MIN,
        }
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        let Some(splits) = &mut self.splits else {
            self.splits = Some(self.remaining_splits()?);
            return Ok(());
        };
        let Some((split, open)) = &mut splits.open else {
            self.gauge.set_backlog(Backlog { records: 0, bytes: splits.bytes });
            splits.open = splits.open_next(read_ahead(&self.spec.format), &*self.state).await?;
            return Ok(());
        };
        match open.next_chunk().map_err(file_error)? {
            Some(Chunk { rows, bad }) => {
                self.errors.reject_unread(&bad, output)?;
                output.emit(0, Batch::new(rows));
            }
            None => {
                store(&mut *self.state, split.group, &open.position().at_next_split())?;
                splits.bytes -= split.bytes;
                self.gauge.set_backlog(Backlog { records: 0, bytes: splits.bytes });
                splits.open = None;
            }
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        if let Some(Splits { open: Some((split, open)), .. }) = &self.splits {
            store(&mut *self.state, split.group, &open.position())?;
        }
        self.state.snapshot().await
    }
}
