//! Reads Kafka.
//!
//! Partitions are dealt over the key groups, whose values hold their positions and watermarks. A group gets its value
//! when the topics are first listed, and nothing is read until a checkpoint holds that. So `latest` is decided once, and
//! a partition that a group's value lacks is newer than the job.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;
use std::time::Duration;

use arrow::array::Int64Array;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weirline_files::BadRecord;
use weirline_kafka::{Cursor, Partition, Position, Reader, Role, Start, Subscription, View};
use weirline_model::{
    Backlog, Batch, Environment, Gauge, KeyGroup, Now, Output, Partitions, Snapshot, Stage, StageError, State,
    Timestamp, nth_key_group,
};
use weirline_plan::{KafkaRead, KafkaStart, KafkaTimestamps, Step};

use super::decode::Decoder;
use super::show;
use crate::BATCH_ROWS;
use crate::errors::ErrorOutput;
use crate::values::{parse, store};

const BATCH_BYTES: usize = 2 << 20;

/// A key group's value is a list of these. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Stored {
    partition: Partition,
    position: Position,
    watermark: Timestamp,
}

/// A topic's partitions spread evenly, and so do topics whose names differ in a last digit. This is a stored format.
fn key_group(partition: &Partition) -> KeyGroup {
    nth_key_group(partition.topic.bytes().map(usize::from).sum::<usize>() + partition.number as usize)
}

pub(crate) struct Read {
    reader: Reader,
    records: Records,
    idle_timeout: Duration,
    gauge: Gauge,
    state: Box<dyn State>,
    /// Those in `records.partitions`.
    known: BTreeSet<Partition>,
    /// How many commits it takes for the start to be durable, once it is known.
    starts_at: Option<u64>,
    barriers: u64,
    /// Whether all partitions are known and can be read. Otherwise event time stands still.
    is_well: bool,
    hold: Cell<Timestamp>,
    /// What to tell the consumer group after each number of commits.
    offsets: VecDeque<(u64, Vec<(Partition, i64)>)>,
}

/// Makes batches.
struct Records {
    timestamps: KafkaTimestamps,
    max_rows: usize,
    decoder: Decoder,
    errors: ErrorOutput,
    partitions: Partitions<Partition>,
    /// Processing time, which never goes back.
    clock: Cell<Timestamp>,
}

impl Read {
    pub fn new(step: &Step, spec: &KafkaRead, environment: &dyn Environment) -> Result<Self, StageError> {
        let (state, gauge) = (environment.state(&step.name), environment.gauge(&step.name));
        let settings = spec.cluster.settings(Role::Consumer).map_err(StageError::permanent)?;
        let mut records = Records {
            timestamps: spec.timestamps,
            max_rows: settings.max_records.map_or(BATCH_ROWS, |most| most.min(BATCH_ROWS)),
            decoder: Decoder::new(&spec.format, &step.outputs[0].schema)?,
            errors: ErrorOutput::of(step),
            partitions: Partitions::new(gauge.clone(), true),
            clock: Cell::new(Timestamp::MIN),
        };
        let (mut positions, mut unstarted) = (Vec::new(), BTreeSet::new());
        for group in state.key_groups() {
            let Some(value) = state.value(group) else {
                unstarted.insert(group);
                continue;
            };
            for Stored { partition, position, watermark } in parse::<Vec<Stored>>(value)? {
                records.partitions.add(partition.clone(), watermark);
                positions.push((partition, position));
            }
        }
        let start = match spec.start {
            KafkaStart::At(time) => Start::Time(time),
            start => Start::Group { earliest: settings.starts_earliest.unwrap_or(start == KafkaStart::Earliest) },
        };
        let (own, starts_at) = (state.key_groups(), unstarted.is_empty().then_some(0));
        let share = Box::new(move |partition: &Partition| {
            let group = key_group(partition);
            own.contains(&group).then(|| if unstarted.contains(&group) { start } else { Start::Beginning })
        });
        let group = format!("weirline-{}", environment.job_id());
        Ok(Self {
            known: positions.iter().map(|(partition, _)| partition.clone()).collect(),
            reader: Reader::start(Subscription { settings, topics: spec.topics.clone(), group, share }, positions),
            records,
            idle_timeout: Duration::from_millis(spec.idle_timeout as u64),
            gauge,
            state,
            starts_at,
            barriers: 0,
            is_well: false,
            hold: Cell::new(Timestamp::MIN),
            offsets: VecDeque::new(),
        })
    }

    fn may_read(&self, now: Now) -> bool {
        self.starts_at.is_some_and(|needs| needs <= now.committed || now.step.is_some())
    }

    fn has_offsets(&self, now: Now) -> bool {
        self.offsets.front().is_some_and(|(needs, _)| *needs <= now.committed)
    }

    /// Takes in what the broker last said.
    fn catch_up(&mut self) {
        let (view, partitions) = (self.reader.view(), &mut self.records.partitions);
        self.is_well = view.listed.is_some() && view.problem.is_none();
        show(&self.gauge, view.problem.clone());
        let Some(listed) = view.listed else { return };
        self.starts_at.get_or_insert(self.barriers + 1);
        self.known.extract_if(.., |known| !view.cursors.contains_key(known)).for_each(|gone| partitions.remove(&gone));
        for (partition, cursor) in &view.cursors {
            self.known.insert(partition.clone());
            partitions.add(partition.clone(), Timestamp::MIN);
            partitions.judge_idleness(partition, cursor.caught_up(), self.idle_timeout);
        }
        partitions.set_round(listed as u64);
        self.gauge.set_backlog(Backlog { records: view.cursors.values().map(Cursor::backlog).sum(), bytes: 0 });
    }
}

impl Records {
    fn now(&self) -> Timestamp {
        self.clock.set(self.clock.get().max(Timestamp::now()));
        self.clock.get()
    }

    fn next(&self, view: &View) -> Option<Partition> {
        if self.timestamps != KafkaTimestamps::ProcessingTime {
            return self.partitions.next(|one| view.cursors.get(one).is_some_and(Cursor::has_data)).cloned();
        }
        // None can run ahead in processing time, so they take turns.
        let ready = view.cursors.iter().filter(|(_, cursor)| cursor.has_data());
        let last_read =
            ready.filter_map(|(partition, _)| Some((self.partitions.origin(partition)?.watermark(), partition)));
        last_read.min().map(|(_, partition)| partition.clone())
    }

    fn read(&mut self, partition: &Partition, cursor: &mut Cursor, output: &mut Output) -> Result<(), StageError> {
        let (now, is_own_time) = (self.now().0, self.timestamps == KafkaTimestamps::Record);
        let (mut times, mut bad, mut bad_times, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        cursor.read(|message| {
            let time = if is_own_time { message.timestamp() } else { Some(now) };
            let time = time.filter(|time| (0..=Timestamp::END_OF_GLOBAL_WINDOW.0).contains(time));
            let valid = time.ok_or_else(|| "it has no valid timestamp".to_owned());
            match valid.and_then(|time| self.decoder.push(partition, message).map(|()| time)) {
                Ok(time) => times.push(time),
                Err(cause) => {
                    let (Partition { topic, number }, offset) = (partition, message.offset());
                    let text = String::from_utf8_lossy(message.value().unwrap_or_default()).into_owned();
                    let reason = format!("topic `{topic}`, partition {number}, offset {offset}: {cause}");
                    bad.push(BadRecord { text, reason });
                    bad_times.push(time.unwrap_or(now));
                }
            }
            bytes += message.value().map_or(0, <[u8]>::len) + message.key().map_or(0, <[u8]>::len);
            times.len() + bad.len() < self.max_rows && bytes < BATCH_BYTES
        });
        let Some(origin) = self.partitions.origin(partition).filter(|_| times.len() + bad.len() > 0).cloned() else {
            return Ok(());
        };
        if self.timestamps != KafkaTimestamps::ProcessingTime {
            self.partitions.count(times.len());
        }
        self.errors.reject_unread(&bad, output)?;
        if let Some((_, rejected)) = output.batches.last_mut() {
            rejected.timestamps = Some(bad_times.into());
        }
        let is_reassigned = self.timestamps == KafkaTimestamps::Reassigned;
        let latest = if is_own_time { times.iter().copied().max() } else { Some(now) };
        if let Some(latest) = latest.filter(|_| !is_reassigned) {
            origin.advance(Timestamp(latest), 0);
        }
        let rows = Batch::new(self.decoder.finish(times.len())?);
        output.emit(
            0,
            Batch { timestamps: Some(Int64Array::from(times)), origin: is_reassigned.then_some(origin), ..rows },
        );
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for Read {
    fn attach(&mut self, waker: Waker) {
        self.reader.attach(waker);
    }

    fn hold(&self) -> Timestamp {
        if self.records.timestamps == KafkaTimestamps::ProcessingTime {
            return self.records.now();
        }
        if self.is_well {
            self.hold.set(self.records.partitions.report());
        }
        self.hold.get()
    }

    fn is_ready(&self, now: Now) -> bool {
        self.reader.has_news()
            || self.has_offsets(now)
            || self.may_read(now) && self.records.next(&self.reader.view()).is_some()
    }

    fn wants_checkpoint(&self, now: Now) -> bool {
        now.step.is_none() && self.starts_at.is_some_and(|needs| needs > self.barriers)
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        if self.reader.take_news() {
            self.catch_up();
        }
        while let Some((_, offsets)) = self.offsets.pop_front_if(|(needs, _)| *needs <= now.committed) {
            self.reader.commit(offsets);
        }
        let mut view = self.reader.view();
        if self.may_read(now)
            && let Some(partition) = self.records.next(&view)
            && let Some(cursor) = view.cursors.get_mut(&partition)
        {
            self.records.read(&partition, cursor, output)?;
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        // Another thread has asked for this checkpoint, and will read after it. This one's start must be in it too.
        while self.starts_at.is_none() && self.reader.view().is_blank() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.catch_up();
        self.barriers += 1;
        if self.starts_at.is_some() {
            let mut values: BTreeMap<_, _> = self.state.key_groups().map(|group| (group, Vec::new())).collect();
            let mut offsets = Vec::new();
            for (partition, Cursor { position, .. }) in &self.reader.view().cursors {
                let watermark = self.records.partitions.origin(partition).map_or(Timestamp::MIN, |one| one.watermark());
                let stored = Stored { partition: partition.clone(), position: *position, watermark };
                values.entry(key_group(partition)).or_default().push(stored);
                offsets.push((partition.clone(), position.next));
            }
            values.iter().try_for_each(|(group, value)| store(&mut *self.state, *group, value))?;
            self.offsets.push_back((self.barriers, offsets));
        }
        self.state.snapshot().await
    }
}
