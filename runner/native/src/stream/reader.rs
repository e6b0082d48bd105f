//! Reads one thread's splits of a stream's files: each file's in order, and next from the file that is furthest behind.
//!
//! The table has every lane that is not finished, so state is as large as the backlog and passes to any owner.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::UInt64Type;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use weirline_files::{Chunk, Error, Fetched, File, Reader};
use weirline_model::{
    Backlog, Batch, Environment, Gauge, KEY_GROUPS, KeyGroup, Now, Output, Partitions, Snapshot, Stage, StageError,
    State, Timestamp,
};
use weirline_plan::{FileStream, Step};

use super::{Lane, decode, encode};
use crate::errors::ErrorOutput;
use crate::patience::{Blocked, Task};
use crate::source::{OpenSplit, read_ahead};
use crate::values::{file_error, load, store};

/// One partition stands for all the files that have not been begun, which may be very many.
const UNBEGUN: u64 = u64::MAX;
const SCAN_BYTES: usize = 1 << 20;
const CONCURRENT_SCANS: usize = 32;

/// This thread's part of one file.
#[derive(Default)]
struct Part {
    /// By their first splits.
    lanes: BTreeMap<usize, (KeyGroup, Lane)>,
    /// The splits that are not finished, in order, of which the first `fetched` have been asked for.
    splits: VecDeque<usize>,
    fetched: usize,
    /// Once it is begun.
    reader: Option<Reader>,
}

pub(super) struct Read {
    stream: FileStream,
    files: Reader,
    errors: ErrorOutput,
    gauge: Gauge,
    state: Box<dyn State>,
    is_restored: bool,
    /// By the numbers of their files.
    parts: BTreeMap<u64, Part>,
    unbegun: VecDeque<u64>,
    partitions: Partitions<u64>,
    fetching: VecDeque<(u64, Task<Result<Fetched, Error>>)>,
    open: Option<(u64, OpenSplit)>,
    backlog: u64,
    /// The greatest watermark of the finished files. It is the value of a key group.
    furthest: Option<Timestamp>,
    latest: Cell<Timestamp>,
}

impl Read {
    pub fn new(step: &Step, stream: &FileStream, files: Reader, gauge: Gauge, environment: &dyn Environment) -> Self {
        Self {
            stream: stream.clone(),
            files,
            errors: ErrorOutput::of(step),
            partitions: Partitions::new(gauge.clone(), stream.watch_interval.is_some()),
            gauge,
            state: environment.state(&step.name),
            is_restored: false,
            parts: BTreeMap::new(),
            unbegun: VecDeque::new(),
            fetching: VecDeque::new(),
            open: None,
            backlog: 0,
            furthest: None,
            latest: Cell::new(Timestamp::MIN),
        }
    }

    async fn restore(&mut self) -> Result<(), StageError> {
        if std::mem::replace(&mut self.is_restored, true) {
            return Ok(());
        }
        for group in self.state.key_groups() {
            self.furthest = self.furthest.max(load(&*self.state, group)?);
        }
        self.partitions.add(UNBEGUN, self.furthest.unwrap_or(Timestamp::MIN));
        self.partitions.remove(&UNBEGUN);
        let groups = self.state.key_groups();
        let table = &*self.state.table();
        let scan = async |group: KeyGroup| {
            let (mut lanes, mut from) = (Vec::new(), key(group, 0));
            loop {
                let entries = table.scan(from..key(group, UNBEGUN), SCAN_BYTES).await?;
                let Some((last, _)) = entries.last() else { return Ok::<_, StageError>(lanes) };
                from = [&last[..], &[0]].concat();
                entries.iter().try_for_each(|(_, lane)| decode(lane).map(|lane| lanes.push((group, lane))))?;
            }
        };
        let lanes = stream::iter(groups).map(scan).buffered(CONCURRENT_SCANS).try_concat().await?;
        self.add(lanes);
        Ok(())
    }

    /// Takes all of this thread's lanes of some files.
    fn add(&mut self, lanes: Vec<(KeyGroup, Lane)>) {
        let mut parts = BTreeMap::<_, Part>::new();
        for (group, lane) in lanes {
            let part = parts.entry(lane.number).or_default();
            part.splits.extend(lane.remaining_splits());
            self.backlog += lane.remaining_splits().map(|split| lane.file.split_bytes(split)).sum::<u64>();
            part.lanes.insert(lane.first_split, (group, lane));
        }
        for (number, mut part) in parts {
            part.splits.make_contiguous().sort_unstable();
            match part.next_lane().map(|(_, lane)| lane.watermark).filter(|watermark| *watermark > Timestamp::MIN) {
                Some(watermark) => self.partitions.add(number, watermark),
                None => {
                    self.unbegun.push_back(number);
                    self.partitions.add(UNBEGUN, Timestamp::MIN);
                }
            }
            self.parts.insert(number, part);
        }
        self.gauge.set_backlog(Backlog { records: 0, bytes: self.backlog });
    }

    /// The file whose next split should be fetched. With no event time to keep in step, one is read after another.
    fn next_file(&self) -> Option<u64> {
        let has_more = |number: &u64| self.parts.get(number).is_some_and(|part| part.fetched < part.splits.len());
        let (unbegun, begun) = (self.unbegun.front().copied(), || self.partitions.next(has_more).copied());
        if self.stream.is_reassigned { unbegun.or_else(begun) } else { begun().or(unbegun) }
    }

    fn fetch_ahead(&mut self) {
        while self.fetching.len() <= read_ahead(&self.stream.spec.format)
            && let Some(number) = self.next_file()
            && let Some(part) = self.parts.get_mut(&number)
            && let Some((_, lane)) = part.lanes.values().next()
        {
            if self.unbegun.pop_front_if(|first| *first == number).is_some() {
                self.partitions.add(number, Timestamp::MIN);
                if self.unbegun.is_empty() {
                    self.partitions.remove(&UNBEGUN);
                }
            }
            let reader = part.reader.get_or_insert_with(|| self.files.of(&lane.file)).clone();
            let (split, url, blocked) =
                (part.splits[part.fetched], lane.file.file().url.clone(), Blocked::new(&self.gauge));
            part.fetched += 1;
            let fetch = async move { blocked.until_done(&url, |_| reader.fetch(split)).await };
            self.fetching.push_back((number, Task::spawn(fetch)));
        }
    }

    async fn open_next(&mut self) -> Result<(), StageError> {
        self.fetch_ahead();
        let Some((number, fetch)) = self.fetching.pop_front() else { return Ok(()) };
        let fetched = fetch.join().await?;
        let part = self.parts.get_mut(&number).ok_or_else(lost)?;
        let position = part.next_lane().ok_or_else(lost)?.1.position;
        let reader = part.reader.as_ref().ok_or_else(lost)?;
        match fetched.and_then(|fetched| reader.decode(fetched)) {
            Ok(chunks) => self.open = Some((number, OpenSplit::new(chunks, position))),
            Err(error) => self.give_up(number, error).await?,
        }
        Ok(())
    }

    /// Passes over a split that cannot be read only if a person has asked for that.
    async fn give_up(&mut self, number: u64, error: Error) -> Result<(), StageError> {
        if self.stream.watch_interval.is_none() {
            return Err(file_error(error));
        }
        let file = &self.parts.get_mut(&number).and_then(Part::next_lane).ok_or_else(lost)?.1.file;
        let (url, marker) = (&file.file().url, file.skip_marker());
        if File::find(&marker).await.map_err(file_error)?.is_none() {
            let cause = match error.file_changed {
                true => format!("{url} was changed or removed before all of it was read; put it back as it was"),
                false => error.message,
            };
            return Err(StageError::transient(format!(
                "{cause}. To go on without the rest of it, create the file {marker}"
            )));
        }
        tracing::warn!("a part of {url} cannot be read, and is skipped as {marker} asks");
        self.finish_split(number).await
    }

    async fn finish_split(&mut self, number: u64) -> Result<(), StageError> {
        self.open = None;
        let part = self.parts.get_mut(&number).ok_or_else(lost)?;
        let split = part.splits.pop_front().ok_or_else(lost)?;
        let (group, lane) = part.lanes.get_mut(&(split % KEY_GROUPS)).ok_or_else(lost)?;
        part.fetched -= 1;
        lane.position = lane.position.at_next_split();
        self.backlog -= lane.file.split_bytes(split);
        self.gauge.set_backlog(Backlog { records: 0, bytes: self.backlog });
        match lane.remaining_splits().next() {
            Some(_) => self.state.table().put(key(*group, number), encode(lane)?.into()),
            None => self.state.table().delete(key(*group, number)),
        }
        if part.splits.is_empty() {
            self.furthest = self.furthest.max(self.partitions.origin(&number).map(|origin| origin.watermark()));
            self.partitions.remove(&number);
            self.parts.remove(&number);
        }
        self.state.table().make_room().await
    }

    fn emit(&mut self, number: u64, Chunk { rows, bad }: Chunk, output: &mut Output) -> Result<(), StageError> {
        let origin = self.partitions.origin(&number).filter(|_| self.stream.is_reassigned).cloned();
        if origin.is_some() {
            self.partitions.count(rows.num_rows());
        }
        self.errors.reject_unread(&bad, output)?;
        output.emit(0, Batch::new(rows));
        let now = self.clock();
        for (_, batch) in &mut output.batches {
            (batch.timestamps, batch.origin) = (Some(Int64Array::from_value(now.0, batch.len())), origin.clone());
        }
        Ok(())
    }

    /// Processing time, which never goes back.
    fn clock(&self) -> Timestamp {
        self.latest.set(self.latest.get().max(Timestamp::now()));
        self.latest.get()
    }
}

impl Part {
    fn next_lane(&mut self) -> Option<&mut (KeyGroup, Lane)> {
        self.lanes.get_mut(&(self.splits.front()? % KEY_GROUPS))
    }
}

fn key(group: KeyGroup, number: u64) -> Vec<u8> {
    [&group.to_be_bytes()[..], &number.to_be_bytes()].concat()
}

fn lost() -> StageError {
    StageError::damaged("a split belongs to no file")
}

#[async_trait(?Send)]
impl Stage for Read {
    async fn process(&mut self, batch: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        self.restore().await?;
        let mut lanes = Vec::new();
        let groups = batch.key_groups.iter().flat_map(|groups| groups.values());
        for (&group, bytes) in groups.zip(batch.rows.column(1).as_binary::<i32>()) {
            let Some(bytes) = bytes else { continue };
            let lane: Lane = decode(bytes)?;
            self.state.table().put(key(group, lane.number), bytes.to_vec().into());
            self.state.table().make_room().await?;
            lanes.push((group, lane));
        }
        self.add(lanes);
        self.partitions.set_round(batch.rows.column(0).as_primitive::<UInt64Type>().value(0));
        Ok(())
    }

    fn hold(&self) -> Timestamp {
        if !self.is_restored {
            return Timestamp::MIN;
        }
        let hold = if self.stream.is_reassigned { self.partitions.report() } else { self.clock() };
        if self.parts.is_empty() && self.stream.watch_interval.is_none() { Timestamp::MAX } else { hold }
    }

    fn is_ready(&self, _: Now) -> bool {
        !self.is_restored || self.open.is_some() || !self.fetching.is_empty() || self.next_file().is_some()
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        self.restore().await?;
        let Some((number, open)) = &mut self.open else { return self.open_next().await };
        let number = *number;
        match open.next_chunk() {
            Ok(Some(chunk)) => self.emit(number, chunk, output),
            Ok(None) => self.finish_split(number).await,
            Err(error) => self.give_up(number, error).await,
        }
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        for (number, part) in &mut self.parts {
            let Some(origin) = self.partitions.origin(number) else { continue };
            let (group, lane) = part.next_lane().ok_or_else(lost)?;
            let open = self.open.as_ref().filter(|(open, _)| open == number);
            if open.is_some() || origin.watermark() != lane.watermark {
                lane.position = open.map_or(lane.position, |(_, open)| open.position());
                lane.watermark = origin.watermark();
                self.state.table().put(key(*group, *number), encode(lane)?.into());
            }
        }
        if self.furthest.is_some() {
            let group = self.state.key_groups().start;
            store(&mut *self.state, group, &self.furthest)?;
        }
        self.state.snapshot().await
    }
}
