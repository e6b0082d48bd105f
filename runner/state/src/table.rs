//! One stage's table on one thread: its newest writes, over the worker's Db.
//!
//! Writes that were passed on stay readable here until the Db has them, so nothing waits for the Db but to bound memory.

use std::collections::VecDeque;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::{iter, mem};

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use itertools::Itertools;
use weirline_model::{StageError, Table};

use crate::WorkerState;
use crate::db::{Pending, StageId, Writes};

/// What a write takes beside its key and value.
const ENTRY_BYTES: usize = 96;

pub(crate) struct StageTable {
    worker: WorkerState,
    id: StageId,
    /// Whether the Db may have rows of it.
    is_stored: bool,
    epoch: u64,
    writes: Writes,
    bytes: usize,
    /// Newest first.
    passed_on: VecDeque<(Arc<Writes>, Pending)>,
}

impl StageTable {
    pub fn new(worker: WorkerState, id: StageId, is_stored: bool) -> Self {
        Self { worker, id, is_stored, epoch: 0, writes: Writes::new(), bytes: 0, passed_on: VecDeque::new() }
    }

    /// Ends the epoch without waiting. Gives the stage's id, if it has ever written.
    pub fn snapshot(&mut self) -> Result<Option<StageId>, StageError> {
        self.forget_applied()?;
        self.pass_on()?;
        self.epoch += 1;
        Ok(self.is_stored.then_some(self.id))
    }

    fn pass_on(&mut self) -> Result<(), StageError> {
        if !self.writes.is_empty() {
            let (db, writes) = (self.worker.db()?, Arc::new(mem::take(&mut self.writes)));
            self.passed_on.push_front((Arc::clone(&writes), db.write(self.epoch, self.id, writes)));
            (self.is_stored, self.bytes) = (true, 0);
        }
        Ok(())
    }

    fn forget_applied(&mut self) -> Result<(), StageError> {
        while let Some(result) = self.passed_on.back().and_then(|(_, applied)| applied.clone().now_or_never()) {
            result?;
            self.passed_on.pop_back();
        }
        Ok(())
    }

    /// Newest first.
    fn layers(&self) -> impl Iterator<Item = &Writes> {
        iter::once(&self.writes).chain(self.passed_on.iter().map(|(writes, _)| &**writes))
    }

    /// The newest write of each key in a range, given the rows that the Db has there.
    fn merge<'a>(
        &'a self,
        range: (Bound<&'a [u8]>, Bound<&'a [u8]>),
        stored: &'a [(Bytes, Bytes)],
    ) -> impl Iterator<Item = (&'a [u8], &'a Bytes)> {
        type Layer<'a> = Box<dyn Iterator<Item = (&'a [u8], usize, Option<&'a Bytes>)> + 'a>;
        let layers = self.layers().enumerate().map(move |(age, writes)| -> Layer {
            Box::new(writes.range::<[u8], _>(range).map(move |(key, value)| (&key[..], age, value.as_ref())))
        });
        let stored: Layer = Box::new(stored.iter().map(|(key, value)| (&key[..], usize::MAX, Some(value))));
        let merged = layers.chain([stored]).kmerge_by(|a, b| (a.0, a.1) < (b.0, b.1));
        merged.dedup_by(|a, b| a.0 == b.0).filter_map(|(key, _, value)| Some((key, value?)))
    }
}

#[async_trait(?Send)]
impl Table for StageTable {
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Bytes>>, StageError> {
        let written: Vec<_> = keys.iter().map(|key| self.layers().find_map(|writes| writes.get(key))).collect();
        let others = keys.iter().zip(&written).filter(|(_, written)| self.is_stored && written.is_none());
        let others: Vec<_> = others.map(|(key, _)| &key[..]).collect();
        let stored = if others.is_empty() { Vec::new() } else { self.worker.db()?.get(self.id, &others).await? };
        let mut stored = stored.into_iter();
        Ok(written.into_iter().map(|written| written.cloned().or_else(|| stored.next()).flatten()).collect())
    }

    async fn scan(&self, range: Range<Vec<u8>>, bytes: usize) -> Result<Vec<(Bytes, Bytes)>, StageError> {
        let (Range { mut start, end }, mut page, mut taken) = (range, Vec::new(), 0);
        // Deletions that the Db has yet to see may take away from its page, and then another is needed.
        while start < end && taken < bytes {
            let stored = match self.is_stored {
                true => self.worker.db()?.scan(self.id, &start[..]..&end[..], bytes).await?,
                false => Vec::new(),
            };
            let is_full = stored.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() >= bytes;
            let next =
                stored.last().filter(|_| is_full).map_or_else(|| end.clone(), |(key, _)| [key, &[0][..]].concat());
            for (key, value) in self.merge((Bound::Included(&start), Bound::Excluded(&next)), &stored) {
                if taken >= bytes {
                    break;
                }
                taken += key.len() + value.len();
                page.push((Bytes::copy_from_slice(key), value.clone()));
            }
            start = next;
        }
        Ok(page)
    }

    fn put(&mut self, key: Vec<u8>, value: Bytes) {
        self.bytes += key.len() + value.len() + ENTRY_BYTES;
        self.writes.insert(key, Some(value));
    }

    fn delete(&mut self, key: Vec<u8>) {
        if self.is_stored {
            self.bytes += key.len() + ENTRY_BYTES;
            self.writes.insert(key, None);
        } else {
            self.writes.remove(&key);
        }
    }

    async fn make_room(&mut self) -> Result<(), StageError> {
        if self.bytes >= self.worker.tuning().overlay_bytes {
            if let Some((_, applied)) = self.passed_on.front() {
                applied.clone().await?;
            }
            self.pass_on()?;
        }
        self.forget_applied()
    }
}
