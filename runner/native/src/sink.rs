//! The file sink of bounded input. It only stages files, and records each in its state once it is whole. Nothing is visible until
//! [`Publication`] moves the files that the final checkpoint lists, so what a failed attempt wrote never appears.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use uuid::Uuid;
use weirline_files::{StagedFile, WriteSpec, Writer};
use weirline_model::{Batch, IntervalWindow, Now, Output, Snapshot, Stage, StageError, State, Timestamp, WindowFn};
use weirline_plan::{Graph, Transform};

use crate::rolling::listed_files;
use crate::rows::project;
use crate::values::{file_error, load, parse, store};

/// How much of the windows' rows is written out at a time.
pub(crate) const FIRING_BYTES: usize = 8 << 20;
/// Only a single bag over [`FIRING_BYTES`] comes to this, and is then written in several rounds.
const GATHERED_BYTES: usize = 2 * FIRING_BYTES;
/// Each open file holds a buffer. Past this many, they are closed, and a window that goes on gets another shard.
pub(crate) const MAX_OPEN_FILES: usize = 256;
pub(crate) const CONCURRENT_CLOSES: usize = 16;

/// Rows in the global window are written as they come. Others wait in bags, so that each window gets one file.
pub(crate) struct Write {
    spec: WriteSpec,
    schema: SchemaRef,
    job: String,
    /// The value of a key group lists staged files. A thread adds to that of its first group.
    state: Box<dyn State>,
    open: BTreeMap<Option<IntervalWindow>, Writer>,
    staged: Vec<StagedFile>,
}

impl Write {
    pub fn new(spec: WriteSpec, schema: SchemaRef, state: Box<dyn State>, job: String) -> Self {
        Self { spec, schema, job, state, open: BTreeMap::new(), staged: Vec::new() }
    }

    async fn write(&mut self, window: Option<IntervalWindow>, batch: &Batch) -> Result<(), StageError> {
        if self.open.len() == MAX_OPEN_FILES && !self.open.contains_key(&window) {
            self.close().await?;
        }
        let writer = match self.open.entry(window) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(slot) => slot.insert(create(&self.spec, &self.schema, &self.job, window)?),
        };
        writer.write(&project(&batch.rows, &self.schema)?).await.map_err(file_error)
    }

    /// Writes one window after another, so that none is closed before it has all its rows among `batches`.
    async fn write_windows(&mut self, batches: Vec<Batch>) -> Result<(), StageError> {
        let mut windows = BTreeMap::<_, Vec<_>>::new();
        for batch in &batches {
            for (window, rows) in (0..batch.len() as u32).into_group_map_by(|row| batch.windows.interval(*row as usize))
            {
                windows.entry(window).or_default().push((batch, rows));
            }
        }
        for (window, parts) in windows {
            for (batch, rows) in parts {
                self.write(window, &batch.take(&rows.into())?).await?;
            }
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<(), StageError> {
        let closing = stream::iter(std::mem::take(&mut self.open).into_values()).map(Writer::finish);
        self.staged.extend(closing.buffered(CONCURRENT_CLOSES).try_collect::<Vec<_>>().await.map_err(file_error)?);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for Write {
    async fn process(&mut self, batch: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        if batch.key_groups.is_some() { self.state.append(batch).await } else { self.write(None, &batch).await }
    }

    fn hold(&self) -> Timestamp {
        if self.state.bags_are_empty() { Timestamp::MAX } else { Timestamp::MIN }
    }

    async fn produce(&mut self, _: Now, _: &mut Output) -> Result<(), StageError> {
        let mut batches = self.state.take_bags(FIRING_BYTES).await?;
        let (mut gathered, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            for column in batch.rows.columns() {
                bytes += column.to_data().get_slice_memory_size()?;
            }
            bytes += batch.len() * size_of::<IntervalWindow>();
            gathered.push(batch);
            if bytes > GATHERED_BYTES {
                self.write_windows(std::mem::take(&mut gathered)).await?;
                bytes = 0;
            }
        }
        self.write_windows(gathered).await?;
        self.close().await
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.close().await?;
        if !self.staged.is_empty() {
            let group = self.state.key_groups().start;
            let mut files: Vec<StagedFile> = load(&*self.state, group)?;
            files.append(&mut self.staged);
            store(&mut *self.state, group, &files)?;
        }
        self.state.snapshot().await
    }
}

fn create(
    spec: &WriteSpec,
    schema: &SchemaRef,
    job: &str,
    window: Option<IntervalWindow>,
) -> Result<Writer, StageError> {
    let (name, window) = (Uuid::new_v4().simple().to_string(), window.map(|window| (window.start, window.end)));
    Writer::create(spec, Arc::clone(schema), job, &name, window).map_err(file_error)
}

/// The end of one sink's work, which the coordinator does. Every part can be repeated after a crash.
pub struct Publication<'a> {
    pub step: &'a str,
    pub spec: &'a WriteSpec,
    schema: &'a SchemaRef,
    windowed: bool,
    /// Whether the sink has published its files as it ran.
    rolls: bool,
    job: String,
}

impl<'a> Publication<'a> {
    pub fn of_sinks(graph: &'a Graph, job: &str) -> Vec<Self> {
        let sinks = graph.steps.iter().filter_map(|step| {
            let Transform::Write(spec) = &step.transform else { return None };
            let input = graph.collection(step.inputs[0]);
            let windowed = input.window_fn != WindowFn::Global;
            Some(Self {
                step: &step.name,
                spec,
                schema: &input.schema,
                windowed,
                rolls: !input.bounded,
                job: job.into(),
            })
        });
        sinks.collect()
    }

    /// Gives the files in the sink's final `state` their names, and returns those.
    pub async fn publish(&self, state: &Snapshot) -> Result<Vec<String>, StageError> {
        if self.rolls {
            self.keep_committed(state).await?;
            return weirline_files::released(self.spec, &self.job).await.map_err(file_error);
        }
        let mut files: Vec<StagedFile> = state.values.values().map(parse::<Vec<_>>).flatten_ok().try_collect()?;
        // As in Beam, no rows give one empty file, which also replaces an earlier run's output.
        if files.is_empty() && !self.windowed {
            files.push(create(self.spec, self.schema, &self.job, None)?.finish().await.map_err(file_error)?);
        }
        weirline_files::publish(self.spec, &self.job, &files).await.map_err(file_error)
    }

    /// Publishes what a stream has committed in `state`, which must come before that is dropped.
    pub async fn keep_committed(&self, state: &Snapshot) -> Result<(), StageError> {
        let files = if self.rolls { listed_files(state)? } else { Vec::new() };
        weirline_files::release(self.spec, &self.job, &files, true).await.map_err(file_error)
    }

    pub async fn mark_success(&self, published: &[String]) -> Result<(), StageError> {
        weirline_files::mark_success(self.spec, published).await.map_err(file_error)
    }

    /// Removes all that is staged and not published.
    pub async fn discard(&self) -> Result<(), StageError> {
        weirline_files::discard(self.spec, &self.job).await.map_err(file_error)
    }
}
