//! Writes to Kafka.
//!
//! Exactly once, a thread numbers its records and keeps them in the bag of one key group, its shard. They are published
//! once a checkpoint holds them, and the next checkpoint waits for that. So the bags hold the output of two checkpoints
//! at most, and a restored checkpoint's records come before any new ones, whichever threads have them.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, UInt16Array, UInt64Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef, UInt16Type, UInt64Type};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use weirline_kafka::{Destination, Identity, Publisher, Record, Role, Sender};
use weirline_model::{
    Batch, Batches, Environment, KEY_GROUPS, KeyGroup, Now, Output, Snapshot, Stage, StageError, State, Timestamp,
    nth_key_group, or_failing,
};
use weirline_plan::{KafkaFormat, KafkaWrite};

use super::courier::Courier;
use super::show;
use crate::repeat::assign_sliding_windows;
use crate::rows::{field, project};
use crate::values::{file_error, load, store};

/// Small enough to be sent well within a transaction's timeout.
const TRANSACTION_BYTES: usize = 8 << 20;
const TRANSACTION_RECORDS: usize = 100_000;
/// A thread that has staged this much asks for a checkpoint.
const STAGED_BYTES: usize = 256 << 20;
/// How long a batch job waits for the broker.
const PATIENCE: Duration = Duration::from_secs(30);
/// Keeps the job from ending, and nothing else from happening.
const UNFINISHED: Timestamp = Timestamp::END_OF_GLOBAL_WINDOW;

pub(crate) fn write(
    step: &str,
    spec: &KafkaWrite,
    schema: &SchemaRef,
    environment: &dyn Environment,
) -> Box<dyn Stage> {
    let settings = match spec.cluster.settings(Role::Producer) {
        Ok(settings) => settings,
        Err(message) => return Box::new(StageError::permanent(message)),
    };
    let gauge = environment.gauge(step);
    let destination = Destination {
        settings,
        topic: spec.topic.clone(),
        report: Box::new(move |problem| show(&gauge, problem)),
        patience: (!environment.is_streaming()).then_some(PATIENCE),
    };
    let encoder = Encoder { format: spec.format.clone(), schema: Arc::clone(schema) };
    if spec.exactly_once {
        let name = format!("weirline-{}-{step}", environment.job_id());
        let identity = Identity { name, attempt: environment.attempt() };
        return or_failing(ExactlyOnce::new(encoder, destination, identity, environment.state(step)));
    }
    let mut sender = Sender::new(destination);
    let send = move |all: Vec<_>| sender.send(all.iter().flat_map(records).collect()).map_err(StageError::transient);
    Box::new(AtLeastOnce { encoder, courier: Courier::new(send) })
}

struct Encoder {
    format: KafkaFormat,
    schema: SchemaRef,
}

impl Encoder {
    /// The columns `key`, `value` and `headers`.
    fn encode(&self, rows: &RecordBatch) -> Result<Vec<(&'static str, ArrayRef, bool)>, StageError> {
        let bytes = |name| cast(&field(rows, name)?, &DataType::Binary);
        let no_keys = || new_null_array(&DataType::Binary, rows.num_rows());
        let (keys, values) = match &self.format {
            KafkaFormat::Record => (bytes("key")?, bytes("value")?),
            KafkaFormat::Raw | KafkaFormat::String => (no_keys(), bytes(self.schema.field(0).name())?),
            KafkaFormat::Json(_) => {
                let lines = weirline_files::json_lines(&project(rows, &self.schema)?).map_err(file_error)?;
                let objects: Vec<_> = lines.split(|byte| *byte == b'\n').take(rows.num_rows()).collect();
                (no_keys(), Arc::new(BinaryArray::from_vec(objects)) as _)
            }
        };
        let headers = rows.column_by_name("headers").filter(|_| matches!(self.format, KafkaFormat::Record));
        let headers = headers.map_or_else(no_keys, pack_headers);
        Ok(vec![("key", keys, true), ("value", values, true), ("headers", headers, true)])
    }
}

fn pack_headers(lists: &ArrayRef) -> ArrayRef {
    let pack = |headers: ArrayRef| {
        let (headers, mut packed) = (headers.as_struct(), Vec::new());
        for (key, value) in headers.column(0).as_string::<i32>().iter().zip(headers.column(1).as_binary::<i32>()) {
            weirline_kafka::pack_header(key.unwrap_or_default(), value, &mut packed);
        }
        packed
    };
    Arc::new(lists.as_list::<i32>().iter().map(|headers| headers.map(pack)).collect::<BinaryArray>())
}

fn records(encoded: &RecordBatch) -> impl Iterator<Item = Record<'_>> {
    let column = |index| encoded.column(index).as_binary::<i32>().iter();
    column(0).zip(column(1)).zip(column(2)).map(|((key, value), headers)| Record { key, value, headers })
}

struct AtLeastOnce {
    encoder: Encoder,
    courier: Courier<RecordBatch>,
}

#[async_trait(?Send)]
impl Stage for AtLeastOnce {
    fn attach(&mut self, waker: Waker) {
        self.courier.attach(waker);
    }

    async fn process(&mut self, batch: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        for batch in assign_sliding_windows(batch)? {
            self.courier.give(RecordBatch::try_from_iter_with_nullable(self.encoder.encode(&batch.rows)?)?).await?;
        }
        Ok(())
    }

    fn hold(&self) -> Timestamp {
        if self.courier.is_done() { Timestamp::MAX } else { UNFINISHED }
    }

    fn is_ready(&self, _: Now) -> bool {
        self.courier.has_failed()
    }

    async fn produce(&mut self, _: Now, _: &mut Output) -> Result<(), StageError> {
        self.courier.finish().await
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.courier.finish().await.map(|()| Snapshot::default())
    }
}

/// Its rows are `key`, `value`, `headers`, `shard` and `number`, and a shard's value is its next number. These are stored formats.
struct ExactlyOnce {
    encoder: Encoder,
    courier: Courier<Batches>,
    state: Box<dyn State>,
    shard: KeyGroup,
    next: u64,
    /// Since the last barrier.
    staged_bytes: usize,
    /// As last heard, for a barrier is not told.
    committed: Cell<u64>,
}

impl ExactlyOnce {
    fn new(encoder: Encoder, to: Destination, identity: Identity, state: Box<dyn State>) -> Result<Self, StageError> {
        // The same few groups are picked at any number of threads, so that rescaling does not add shards for ever.
        let own = state.key_groups();
        let shard = (0..KEY_GROUPS).map(nth_key_group).find(|group| own.contains(group)).unwrap_or(own.start);
        let shards = own.filter(|group| *group == shard || !state.bags_are_empty() && state.value(*group).is_some());
        let shards = shards.map(|shard| Ok((shard, load(&*state, shard)?))).collect::<Result<_, StageError>>()?;
        let (mut publisher, runtime) = (Publisher::new(to, identity, shards), Handle::current());
        let courier = Courier::new(move |jobs: Vec<Batches>| {
            publisher.connect().map_err(StageError::transient)?;
            for mut batches in jobs {
                while let Some(batch) = runtime.block_on(batches.try_next())? {
                    publish(&mut publisher, &batch.rows).map_err(StageError::transient)?;
                }
                // All restored records are in the first job.
                publisher.keep_only(shard);
            }
            Ok(())
        });
        let next = load(&*state, shard)?;
        Ok(Self { encoder, courier, state, shard, next, staged_bytes: 0, committed: Cell::new(0) })
    }

    async fn release(&mut self) -> Result<(), StageError> {
        if self.state.has_committed(self.committed.get()) {
            self.courier.give(self.state.take_committed(self.committed.get(), usize::MAX).await?).await?;
        }
        Ok(())
    }
}

/// Bags give their rows in the order in which they were added. If they did not, the marker would show a gap.
fn publish(publisher: &mut Publisher, staged: &RecordBatch) -> Result<(), String> {
    let shards = staged.column(3).as_primitive::<UInt16Type>().values();
    let numbers = staged.column(4).as_primitive::<UInt64Type>().values();
    let (mut transaction, mut bytes) = (Vec::new(), 0);
    for (row, record) in records(staged).enumerate() {
        bytes += record.size();
        transaction.push(record);
        let goes_on = shards.get(row + 1) == Some(&shards[row]) && numbers[row + 1] == numbers[row] + 1;
        if !goes_on || bytes >= TRANSACTION_BYTES || transaction.len() >= TRANSACTION_RECORDS {
            publisher.publish(shards[row], numbers[row + 1 - transaction.len()], &transaction)?;
            transaction.clear();
            bytes = 0;
        }
    }
    Ok(())
}

#[async_trait(?Send)]
impl Stage for ExactlyOnce {
    fn attach(&mut self, waker: Waker) {
        self.courier.attach(waker);
    }

    async fn process(&mut self, batch: Batch, now: Now, _: &mut Output) -> Result<(), StageError> {
        for batch in assign_sliding_windows(batch)? {
            let (mut columns, first) = (self.encoder.encode(&batch.rows)?, self.next);
            let shards = UInt16Array::from_value(self.shard, batch.len());
            self.next += batch.len() as u64;
            columns.push(("shard", Arc::new(shards.clone()), false));
            columns.push(("number", Arc::new(UInt64Array::from_iter_values(first..self.next)), false));
            let staged = Batch::new(RecordBatch::try_from_iter_with_nullable(columns)?);
            if now.step.is_some() {
                self.courier.give(stream::iter([Ok(staged)]).boxed()).await?;
                continue;
            }
            self.staged_bytes += staged.rows.get_array_memory_size();
            self.state.append(Batch { key_groups: Some(shards), ..staged }).await?;
        }
        Ok(())
    }

    fn hold(&self) -> Timestamp {
        if self.state.bags_are_empty() && self.courier.is_done() { Timestamp::MAX } else { UNFINISHED }
    }

    fn is_ready(&self, now: Now) -> bool {
        self.committed.set(now.committed);
        self.state.has_committed(now.committed) || self.courier.has_failed()
    }

    fn wants_checkpoint(&self, now: Now) -> bool {
        self.staged_bytes >= if now.watermark > Timestamp::END_OF_GLOBAL_WINDOW { 1 } else { STAGED_BYTES }
    }

    async fn produce(&mut self, _: Now, _: &mut Output) -> Result<(), StageError> {
        if self.courier.has_failed() { self.courier.finish().await } else { self.release().await }
    }

    /// Rows that have left the bags must be in Kafka before a checkpoint without them exists.
    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.release().await?;
        self.courier.finish().await?;
        self.staged_bytes = 0;
        store(&mut *self.state, self.shard, &self.next)?;
        self.state.snapshot().await
    }
}
