//! Reads files.
//!
//! A read deals its splits over the key groups, and stores how far each group has come. So a position is a few
//! numbers however large the input, and passes to whichever thread owns the group after a restore.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;
use weirline_files::{Chunk, Decoded, Fetched, Format, Input, ReadSpec, Reader};
use weirline_model::{
    Batch, KEY_GROUPS, KeyGroup, Now, Output, Snapshot, Stage, StageError, State, Timestamp, nth_key_group,
};
use weirline_plan::Step;

use crate::errors::ErrorOutput;
use crate::values::{file_error, load, store};

/// How far a key group has read. This is a stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Position {
    /// How many of its splits are done.
    splits: usize,
    /// How many good and bad records of the next one are.
    rows: usize,
    bad: usize,
}

pub(crate) struct Read {
    spec: ReadSpec,
    input: Arc<Input>,
    fields: SchemaRef,
    errors: ErrorOutput,
    state: Box<dyn State>,
    /// Made on first use, which is where an error can be reported.
    splits: Option<Splits>,
}

/// A thread's remaining splits, in order: the open one, those being fetched, and the rest.
struct Splits {
    reader: Reader,
    open: Option<OpenSplit>,
    fetching: VecDeque<(usize, AbortOnDropHandle<Result<Fetched, weirline_files::Error>>)>,
    waiting: VecDeque<usize>,
}

struct OpenSplit {
    group: KeyGroup,
    chunks: Decoded,
    /// Where the restored checkpoint left off. Records before it are decoded again, and dropped.
    restored: Position,
    decoded: Position,
}

impl Read {
    pub fn new(step: &Step, spec: &ReadSpec, input: &Arc<Input>, state: Box<dyn State>) -> Self {
        let (fields, errors) = (Arc::clone(&step.outputs[0].schema), ErrorOutput::of(step));
        Self { spec: spec.clone(), input: Arc::clone(input), fields, errors, state, splits: None }
    }

    fn remaining_splits(&self) -> Result<Splits, StageError> {
        let mut waiting = VecDeque::new();
        for split in (0..self.input.splits()).filter(|split| self.state.key_groups().contains(&nth_key_group(*split))) {
            if split / KEY_GROUPS >= load::<Position>(&*self.state, nth_key_group(split))?.splits {
                waiting.push_back(split);
            }
        }
        let reader = Reader::new(&self.spec, Arc::clone(&self.input), Arc::clone(&self.fields)).map_err(file_error)?;
        Ok(Splits { reader, open: None, fetching: VecDeque::new(), waiting })
    }
}

impl Splits {
    async fn open_next(&mut self, read_ahead: usize, state: &dyn State) -> Result<Option<OpenSplit>, StageError> {
        while self.fetching.len() <= read_ahead
            && let Some(split) = self.waiting.pop_front()
        {
            self.fetching.push_back((split, AbortOnDropHandle::new(tokio::spawn(self.reader.fetch(split)))));
        }
        let Some((split, fetch)) = self.fetching.pop_front() else { return Ok(None) };
        let fetched = fetch.await.map_err(|error| StageError::transient(error.to_string()))?.map_err(file_error)?;
        let group = nth_key_group(split);
        let restored: Position = load(state, group)?;
        let decoded = Position { rows: 0, bad: 0, ..restored };
        Ok(Some(OpenSplit { group, chunks: self.reader.decode(fetched).map_err(file_error)?, restored, decoded }))
    }
}

impl OpenSplit {
    /// The next records that have not been emitted, which may be none even before the end.
    fn next(&mut self) -> Result<Option<Chunk>, StageError> {
        let Some(Chunk { rows, mut bad }) = self.chunks.next().transpose().map_err(file_error)? else {
            return Ok(None);
        };
        let old_rows = self.restored.rows.saturating_sub(self.decoded.rows).min(rows.num_rows());
        let old_bad = self.restored.bad.saturating_sub(self.decoded.bad).min(bad.len());
        self.decoded.rows += rows.num_rows();
        self.decoded.bad += bad.len();
        Ok(Some(Chunk { rows: rows.slice(old_rows, rows.num_rows() - old_rows), bad: bad.split_off(old_bad) }))
    }

    fn position(&self) -> Position {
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
        let Some(open) = &mut splits.open else {
            // A row group is many times the size of a split of text.
            let read_ahead = if self.spec.format == Format::Parquet { 1 } else { 4 };
            splits.open = splits.open_next(read_ahead, &*self.state).await?;
            return Ok(());
        };
        match open.next()? {
            Some(Chunk { rows, bad }) => {
                self.errors.reject_unread(&bad, output)?;
                output.emit(0, Batch::new(rows));
            }
            None => {
                store(&mut *self.state, open.group, &Position { splits: open.restored.splits + 1, rows: 0, bad: 0 })?;
                splits.open = None;
            }
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        if let Some(Splits { open: Some(open), .. }) = &self.splits {
            store(&mut *self.state, open.group, &open.position())?;
        }
        self.state.snapshot().await
    }
}
