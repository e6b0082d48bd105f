//! What a stage keeps across checkpoints. All of it belongs to key groups, and a thread sees only those that it owns.

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Batch, Gauge, KeyGroup, Share, StageError, Timestamp};

pub type Batches = BoxStream<'static, Result<Batch, StageError>>;

/// What the stages of one thread need from the job.
pub trait Environment {
    fn share(&self) -> Share;

    /// The state of a stage, as of the checkpoint that the attempt starts from.
    fn state(&self, name: &str) -> Box<dyn State>;

    /// Keeps the job's unpublished output apart from any other's.
    fn job_id(&self) -> String;

    /// The fencing token. A later attempt has a greater one.
    fn attempt(&self) -> u64;

    /// Whether the job outlasts failures, and shows them as stalls.
    fn is_streaming(&self) -> bool;

    /// A step has one on each thread.
    fn gauge(&self, step: &str) -> Gauge;
}

/// An ordered map that may outgrow memory. A key starts with its key group, as two big-endian bytes, and is shorter than
/// 60,000 bytes. Reads see earlier writes, and may run concurrently.
#[async_trait(?Send)]
pub trait Table {
    /// Looks all of them up at once.
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Bytes>>, StageError>;

    /// The first entries of a range within one key group, in order. It stops early only once they take `bytes`.
    async fn scan(&self, range: Range<Vec<u8>>, bytes: usize) -> Result<Vec<(Bytes, Bytes)>, StageError>;

    /// Writes gather in memory.
    fn put(&mut self, key: Vec<u8>, value: Bytes);

    fn delete(&mut self, key: Vec<u8>);

    /// Passes the writes on if many have gathered. Calling it between writes is what bounds memory.
    async fn make_room(&mut self) -> Result<(), StageError>;
}

/// Each key group has one small value, such as a source's position, one bag of rows, and its part of a [`Table`].
#[async_trait(?Send)]
pub trait State {
    fn key_groups(&self) -> Range<KeyGroup>;

    fn value(&self, group: KeyGroup) -> Option<&Value>;

    fn set_value(&mut self, group: KeyGroup, value: Value);

    fn table(&mut self) -> &mut dyn Table;

    /// Adds each row to the bag of its key group. All batches of one stage have the same columns.
    async fn append(&mut self, batch: Batch) -> Result<(), StageError>;

    fn bags_are_empty(&self) -> bool;

    /// Empties the next few bags, as many as fit in `bytes` and at least one, and gives their rows in any order.
    async fn take_bags(&mut self, bytes: usize) -> Result<Batches, StageError>;

    /// Whether the bags have rows that the restored checkpoint holds, or one of the first `committed` since.
    fn has_committed(&self, committed: u64) -> bool;

    /// Takes about `bytes` of those rows.
    async fn take_committed(&mut self, committed: u64, bytes: usize) -> Result<Batches, StageError>;

    /// Gives the rows that the restored checkpoint holds, and leaves them in their bags. Nothing may be called before.
    async fn read_restored(&mut self) -> Result<Batches, StageError>;

    fn clear_bags(&mut self);

    /// What it names may not be durable yet. The checkpoint commits only once it is.
    async fn snapshot(&mut self) -> Result<Snapshot, StageError>;
}

/// The state of a stage at a barrier, on one thread or on all. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub values: BTreeMap<KeyGroup, Value>,
    pub runs: Vec<Run>,
    /// What the rows of its [`Table`] are stored under, once it has written any. It does not change with the stage's name.
    pub table: Option<u64>,
    /// Where the stage's output watermark resumes, so that it never goes back. The engine fills it in if the stage has not.
    pub watermark: Option<Timestamp>,
}

/// An immutable file of rows sorted by key group, of which those in `key_groups` are still in their bags.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub name: String,
    pub key_groups: Range<KeyGroup>,
}

impl Snapshot {
    /// Adds the snapshot of another thread.
    pub fn extend(&mut self, other: Self) {
        self.values.extend(other.values);
        self.runs.extend(other.runs);
        self.table = self.table.or(other.table);
        self.watermark = self.watermark.into_iter().chain(other.watermark).min();
    }

    /// The part that belongs to some key groups. Runs move by reference.
    pub fn restrict(&self, groups: Range<KeyGroup>) -> Self {
        let narrow = |run: &Run| Run {
            name: run.name.clone(),
            key_groups: run.key_groups.start.max(groups.start)..run.key_groups.end.min(groups.end),
        };
        Self {
            values: self.values.range(groups.clone()).map(|(group, value)| (*group, value.clone())).collect(),
            runs: self.runs.iter().map(narrow).filter(|run| !run.key_groups.is_empty()).collect(),
            table: self.table,
            watermark: self.watermark,
        }
    }
}
