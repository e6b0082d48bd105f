//! A [`Grouping`] that may outgrow memory, in its number of keys and in the values of one key.
//!
//! Keys are [`Paged`]. The values of a large group move to the table as chunks, which are written once, and read only
//! when the group fires. A chunk's row is its key group, `v` and its number. This is a stored format.

use bytes::Bytes;

use crate::grouping::{Chunk, Shrunk};
use crate::{Grouping, Paged, Pane, Snapshot, StageError, State, Table, Times, Timestamp, Window};

const CACHE_BYTES: usize = 64 << 20;
/// The size at which a group's values become a chunk. A checkpoint writes the values of a changed key again, and a
/// fetch reads those of thousands of keys at once.
pub const CHUNK_BYTES: usize = 256 << 10;
pub const CHUNK_BYTES_AT_SNAPSHOT: usize = 16 << 10;
pub const CHUNK_BYTES_AT_EVICTION: usize = 1 << 10;

/// Replaces the values of a group with a single one that stands for them all.
pub type Fold = Box<dyn Fn(&[u8]) -> Result<Vec<u8>, StageError>>;

/// Every key starts with its key group, as two big-endian bytes.
pub struct StoredGrouping {
    keys: Paged<Grouping>,
    /// With one, no values ever become chunks.
    fold: Option<Fold>,
    cache_bytes: usize,
    /// Spares an idle stage the work of finding out that nothing has changed.
    has_changed: bool,
}

impl StoredGrouping {
    pub fn new(grouping: Grouping, fold: Option<Fold>, state: Box<dyn State>) -> Result<Self, StageError> {
        Ok(Self { keys: Paged::new(grouping, state)?, fold, cache_bytes: CACHE_BYTES, has_changed: false })
    }

    pub fn with_cache_bytes(self, cache_bytes: usize) -> Self {
        Self { cache_bytes, ..self }
    }

    /// Its bags are left to the stage.
    pub fn state(&mut self) -> &mut dyn State {
        self.keys.state()
    }

    /// Comes before the keys' elements are added.
    pub async fn fetch(&mut self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<(), StageError> {
        self.has_changed = true;
        self.keys.fetch(keys).await
    }

    /// As [`Grouping::add`].
    #[inline]
    pub fn add(&mut self, key: &[u8], window: Window, timestamp: Timestamp, value: &[u8], now: Times) -> bool {
        self.keys.resident.add(key, window, timestamp, value, now)
    }

    /// For merging custom windows.
    pub fn resident(&mut self) -> &mut Grouping {
        &mut self.keys.resident
    }

    /// Comes after elements were added. For as long as it returns true, the stage must [`Self::fire`] and call it again:
    /// a key whose trigger has yet to see its elements would be fetched again as soon as it was evicted.
    pub async fn make_room(&mut self) -> Result<bool, StageError> {
        self.shrink(false, CHUNK_BYTES)?;
        let cache = self.keys.bytes();
        if !self.keys.resident.takes_over(self.cache_bytes.saturating_sub(cache)) {
            return self.keys.state().table().make_room().await.map(|()| false);
        }
        if self.keys.resident.has_touched() {
            return Ok(true);
        }
        self.shrink(true, CHUNK_BYTES_AT_EVICTION)?;
        self.keys.evict().await.map(|()| false)
    }

    pub fn is_due(&self, now: Times) -> bool {
        self.keys.resident.is_due(now) || self.keys.has_due(now)
    }

    /// Whether windows are waiting to fire. A stage then fires some before it takes more input, so that it keeps up.
    pub fn is_behind(&self, now: Times) -> bool {
        self.keys.resident.has_timers_due(now) || self.keys.has_due(now)
    }

    pub fn hold(&self) -> Timestamp {
        self.keys.resident.hold().min(self.keys.hold())
    }

    /// As [`Grouping::fire`], for some of what is due. The panes' chunks can be read until any other method is called.
    pub async fn fire(&mut self, now: Times, emit: impl FnMut(Pane<'_>) -> bool) -> Result<(), StageError> {
        self.has_changed = true;
        self.shrink(false, CHUNK_BYTES)?;
        if !self.keys.resident.has_timers_due(now) {
            self.make_room().await?;
            self.keys.fetch_due(now).await?;
        }
        self.keys.resident.fire(now, emit);
        Ok(())
    }

    /// Each chunk holds whole values.
    pub async fn read(&mut self, chunks: &[Chunk]) -> Result<Vec<Bytes>, StageError> {
        Chunk::read(self.keys.state().table(), chunks).await
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot, StageError> {
        if !std::mem::take(&mut self.has_changed) {
            return self.keys.state().snapshot().await;
        }
        self.shrink(true, CHUNK_BYTES_AT_SNAPSHOT)?;
        self.keys.snapshot().await
    }

    fn shrink(&mut self, everywhere: bool, chunk_bytes: usize) -> Result<(), StageError> {
        let (grouping, table, mut fresh_id) = self.keys.split_for_writing();
        grouping.take_freed().iter().for_each(|chunk| chunk.delete(table));
        grouping.shrink(everywhere, |key, values| match &self.fold {
            Some(fold) => fold(values).map(Shrunk::Folded),
            None if values.len() < chunk_bytes => Ok(Shrunk::Kept),
            None => Ok(Shrunk::Moved(Chunk::write(table, fresh_id(key), values))),
        })
    }
}

impl Chunk {
    /// The `id` is one that [`Paged::split_for_writing`] gave.
    pub fn write(table: &mut dyn Table, id: u64, values: &[u8]) -> Self {
        let chunk = Self { id, bytes: values.len() };
        table.put(chunk.row_name(), Bytes::copy_from_slice(values));
        chunk
    }

    pub async fn read(table: &dyn Table, chunks: &[Self]) -> Result<Vec<Bytes>, StageError> {
        let found = table.get(&chunks.iter().map(Self::row_name).collect::<Vec<_>>()).await?;
        found.into_iter().collect::<Option<_>>().ok_or_else(|| StageError::damaged("some values of a key are missing"))
    }

    pub fn delete(&self, table: &mut dyn Table) {
        table.delete(self.row_name());
    }

    fn row_name(&self) -> Vec<u8> {
        let id = self.id.to_be_bytes();
        [&id[..2], b"v", &id[2..]].concat()
    }
}
