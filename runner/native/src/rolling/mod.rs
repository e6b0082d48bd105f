//! The file sink of a stream. It stages files, lists them in its checkpoint, and publishes them once that has committed.
//!
//! A file stays listed in the key group that its name bears until it has been published. So after a restore, whoever owns
//! that group publishes what is listed, and knows that the group's other staged files were never committed.

mod waiting;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use weirline_files::{Format, StagedFile, WriteSpec, Writer, release, rolled_name, sweep};
use weirline_model::{
    Batch, Environment, Gauge, IntervalWindow, KeyGroup, Now, Output, Snapshot, Stage, StageError, State, Timestamp,
};
use weirline_plan::{Graph, Port, Transform};

use self::waiting::Waiting;
use crate::patience::{Blocked, Task};
use crate::rows::project;
use crate::sink::{CONCURRENT_CLOSES, FIRING_BYTES, MAX_OPEN_FILES};
use crate::timestamps::last_instant;
use crate::values::{file_error, load, parse, store};

/// How much is taken from one key group at a time. Small windows are written in rounds, between which a barrier can pass.
const SCAN_BYTES: usize = 256 << 10;
/// Open files hold what they are given, so several together are given only this much.
const SHARED_BYTES: usize = 64 << 20;
/// With this many files to list, the stage asks for a checkpoint.
const MAX_UNCOMMITTED: usize = 4096;

/// The value of a key group. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// They may not have been published.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<StagedFile>,
    /// The first end among the windows whose rows wait in the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    end: Option<i64>,
}

struct Unpublished {
    group: KeyGroup,
    /// What [`Now::committed`] must reach. They ascend.
    needs: u64,
    file: StagedFile,
}

/// The first `files` of the unpublished ones, on their way to their names.
struct Publishing {
    files: usize,
    began: u64,
    task: Task<Result<(), weirline_files::Error>>,
}

pub(crate) struct Roll {
    spec: WriteSpec,
    schema: SchemaRef,
    /// Whether rows wait for the end of their windows.
    waits: bool,
    job: String,
    attempt: u64,
    gauge: Gauge,
    state: Box<dyn State>,
    /// The key groups whose values are not empty. `None` until they have been read.
    stored: Option<BTreeSet<KeyGroup>>,
    waiting: Waiting,
    open: BTreeMap<Option<IntervalWindow>, Writer>,
    open_bytes: usize,
    serial: u64,
    /// For the files of this epoch.
    needs: u64,
    unpublished: Vec<Unpublished>,
    publishing: Option<Publishing>,
    /// Whether what dead attempts left has been seen to, and whether that is worth a request while there are no files.
    is_swept: bool,
    sweeps_at_once: bool,
}

/// A sink for the rows that a step drops as too late. It writes JSON Lines, and does no I/O until it has some.
pub fn keep_late(path: &str, schema: SchemaRef, name: &str, environment: &dyn Environment) -> Box<dyn Stage> {
    let spec = WriteSpec { path: path.to_owned(), format: Format::Json };
    Box::new(Roll { sweeps_at_once: false, ..Roll::new(spec, schema, false, name, environment) })
}

/// Whether a collection may have panes that are meant to be seen before their windows end.
pub(crate) fn has_early_panes(graph: &Graph, port: Port) -> bool {
    let mut early: Vec<bool> = Vec::new();
    for step in &graph.steps[..=port.step] {
        let strategy = match &step.transform {
            Transform::Combine(combine) => combine.strategy.as_ref(),
            _ => step.outputs.iter().find_map(|output| Some(&output.encoding.as_ref()?.strategy)),
        };
        let fires_early = strategy.is_some_and(|strategy| strategy.trigger.fires_early());
        early.push(fires_early || step.inputs.iter().any(|input| early[input.step]));
    }
    early[port.step]
}

/// The files that a checkpoint of the stage lists.
pub(crate) fn listed_files(state: &Snapshot) -> Result<Vec<StagedFile>, StageError> {
    state.values.values().map(|value| parse::<Stored>(value).map(|stored| stored.files)).flatten_ok().collect()
}

impl Roll {
    /// Rows that have been assigned windows must come keyed by them.
    pub fn new(spec: WriteSpec, schema: SchemaRef, waits: bool, name: &str, environment: &dyn Environment) -> Self {
        Self {
            spec,
            schema,
            waits,
            job: environment.job_id(),
            attempt: environment.attempt(),
            gauge: environment.gauge(name),
            state: environment.state(name),
            stored: None,
            waiting: Waiting::new(environment.attempt()),
            open: BTreeMap::new(),
            open_bytes: 0,
            serial: 0,
            needs: 0,
            unpublished: Vec::new(),
            publishing: None,
            is_swept: false,
            sweeps_at_once: true,
        }
    }

    fn restore(&mut self) -> Result<(), StageError> {
        if self.stored.is_none() {
            let groups: BTreeSet<_> =
                self.state.key_groups().filter(|group| self.state.value(*group).is_some()).collect();
            for &group in &groups {
                let Stored { files, end } = load(&*self.state, group)?;
                self.unpublished.extend(files.into_iter().map(|file| Unpublished { group, needs: 0, file }));
                end.into_iter().for_each(|end| self.waiting.note(group, end));
            }
            self.stored = Some(groups);
        }
        Ok(())
    }

    async fn write(&mut self, window: Option<IntervalWindow>, batch: &Batch) -> Result<(), StageError> {
        let files = self.open.len() + usize::from(!self.open.contains_key(&window));
        if files > MAX_OPEN_FILES || files > 1 && self.open_bytes > SHARED_BYTES {
            self.close(|open| open != window).await?;
            self.open_bytes = 0;
        }
        let writer = match self.open.entry(window) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(slot) => {
                self.serial += 1;
                let name = rolled_name(self.attempt, self.serial, self.state.key_groups().start);
                let span = window.map(|window| (window.start, window.end));
                slot.insert(
                    Writer::create(&self.spec, Arc::clone(&self.schema), &self.job, &name, span).map_err(file_error)?,
                )
            }
        };
        let rows = project(&batch.rows, &self.schema)?;
        for column in rows.columns() {
            self.open_bytes += column.to_data().get_slice_memory_size()?;
        }
        Blocked::new(&self.gauge).by(&self.spec.path, writer.write(&rows)).await.map_err(file_error)
    }

    async fn close(&mut self, is_done: impl Fn(Option<IntervalWindow>) -> bool) -> Result<(), StageError> {
        let done: Vec<_> = self.open.extract_if(.., |window, _| is_done(*window)).map(|(_, writer)| writer).collect();
        if self.open.is_empty() {
            self.open_bytes = 0;
        }
        let closing = stream::iter(done).map(Writer::finish).buffered(CONCURRENT_CLOSES).try_collect::<Vec<_>>();
        let files = Blocked::new(&self.gauge).by(&self.spec.path, closing).await.map_err(file_error)?;
        let (group, needs) = (self.state.key_groups().start, self.needs);
        self.unpublished.extend(files.into_iter().map(|file| Unpublished { group, needs, file }));
        Ok(())
    }

    /// Writes some of the windows that have ended, and closes the files of those that are complete.
    async fn fire(&mut self, watermark: Timestamp, output: &Output) -> Result<(), StageError> {
        let (mut complete, mut bytes) = (BTreeSet::new(), 0);
        while bytes < FIRING_BYTES
            && complete.len() < MAX_OPEN_FILES / 2
            && !output.barrier_is_waiting()
            && let Some(due) = self.waiting.take(self.state.table(), watermark, SCAN_BYTES).await?
        {
            for (window, rows) in &due.parts {
                self.write(Some(*window), rows).await?;
            }
            complete
                .extend(due.parts.iter().map(|(window, _)| Some(*window)).filter(|window| *window != due.unfinished));
            bytes += due.bytes;
        }
        self.close(|window| complete.contains(&window)).await?;
        self.state.table().make_room().await
    }

    fn can_publish(&self, now: Now) -> bool {
        let is_committed = self.unpublished.first().is_some_and(|first| first.needs <= now.committed);
        self.publishing.is_none() && (is_committed || self.sweeps_at_once && !self.is_swept)
    }

    /// The first time, it takes all that was restored.
    fn start_publishing(&mut self, now: Now) {
        let committed = self.unpublished.iter().take_while(|next| next.needs <= now.committed);
        let files: Vec<_> = committed.map(|next| next.file.clone()).collect();
        let (spec, job, attempt, groups) = (self.spec.clone(), self.job.clone(), self.attempt, self.state.key_groups());
        let (count, blocked) = (files.len(), Blocked::new(&self.gauge));
        let is_first = !std::mem::replace(&mut self.is_swept, true);
        let task = Task::spawn(async move {
            let (spec, job, files, groups) = (&spec, &job, &files, &groups);
            let publish = |again| async move {
                release(spec, job, files, again || is_first).await?;
                if is_first { sweep(spec, job, attempt, groups.clone()).await } else { Ok(()) }
            };
            blocked.until_done(&spec.path, publish).await
        });
        self.publishing = Some(Publishing { files: count, began: now.epoch, task });
    }

    async fn finish_publishing(&mut self, should: impl FnOnce(&mut Publishing) -> bool) -> Result<(), StageError> {
        if let Some(Publishing { files, task, .. }) = self.publishing.take_if(should) {
            // These files are committed, so it is worth waiting for somebody to remove whatever is in their way.
            task.join().await?.map_err(|error| StageError::transient(error.message))?;
            self.unpublished.drain(..files);
        }
        Ok(())
    }

    fn has_last_files_open(&self, now: Now) -> bool {
        has_ended(now) && !self.open.is_empty() && self.waiting.ends().is_empty()
    }
}

fn has_ended(now: Now) -> bool {
    now.watermark > Timestamp::END_OF_GLOBAL_WINDOW
}

#[async_trait(?Send)]
impl Stage for Roll {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.restore()?;
        self.needs = now.next_commit();
        // Writing or publishing that falls behind slows the input.
        if self.waiting.hold() < now.watermark {
            self.fire(now.watermark, output).await?;
        }
        self.finish_publishing(|publishing| publishing.began + 1 < now.epoch).await?;
        let Some(groups) = &batch.key_groups else { return self.write(None, &batch).await };
        let windows = (0..batch.len() as u32).into_group_map_by(|row| batch.windows.interval(*row as usize));
        for (window, rows) in windows.into_iter().sorted_unstable_by_key(|(window, _)| *window) {
            let group = groups.value(rows[0] as usize);
            let rows = if rows.len() == batch.len() { batch.clone() } else { batch.take(&rows.into())? };
            match window.filter(|window| self.waits && last_instant(window.end) >= now.watermark) {
                Some(window) => self.waiting.put(self.state.table(), group, window, rows)?,
                None => self.write(window, &rows).await?,
            }
        }
        if self.waits { self.state.table().make_room().await } else { Ok(()) }
    }

    fn hold(&self) -> Timestamp {
        let is_busy =
            self.stored.is_none() || !self.open.is_empty() || !self.unpublished.is_empty() || self.publishing.is_some();
        // This keeps the job from finishing.
        self.waiting.hold().min(Timestamp(Timestamp::MAX.0 - i64::from(is_busy)))
    }

    fn is_ready(&self, now: Now) -> bool {
        self.stored.is_none()
            || self.waiting.hold() < now.watermark
            || self.has_last_files_open(now)
            || self.can_publish(now)
            || self.publishing.as_ref().is_some_and(|publishing| publishing.task.is_finished())
    }

    fn wants_checkpoint(&self, now: Now) -> bool {
        let uncommitted = self.unpublished.len() - self.unpublished.partition_point(|next| next.needs <= now.epoch);
        uncommitted >= if has_ended(now) && self.waiting.ends().is_empty() { 1 } else { MAX_UNCOMMITTED }
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.restore()?;
        self.needs = now.next_commit();
        self.finish_publishing(|publishing| publishing.task.is_finished()).await?;
        if self.waiting.hold() < now.watermark {
            self.fire(now.watermark, output).await?;
        }
        if self.has_last_files_open(now) {
            self.close(|_| true).await?;
        }
        if self.can_publish(now) {
            self.start_publishing(now);
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.restore()?;
        self.close(|_| true).await?;
        self.finish_publishing(|publishing| publishing.task.is_finished()).await?;
        let mut values = BTreeMap::<_, Stored>::new();
        self.unpublished.iter().for_each(|next| values.entry(next.group).or_default().files.push(next.file.clone()));
        self.waiting.ends().iter().for_each(|(group, end)| values.entry(*group).or_default().end = Some(*end));
        let stored = self.stored.get_or_insert_default();
        let before = std::mem::replace(stored, values.keys().copied().collect());
        for group in before.union(stored) {
            store(&mut *self.state, *group, &values.get_mut(group).map(take).unwrap_or_default())?;
        }
        self.state.snapshot().await
    }
}
