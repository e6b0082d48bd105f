//! One stage's state on one thread.
//!
//! Appended rows gather in memory and go to the store as a run when there are many, or at a barrier. Runs never change,
//! so a checkpoint writes only the rows that are new, and what does not fit in memory is already in the store.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use weirline_model::{Batch, Batches, KeyGroup, Run, Snapshot, StageError, State, Table, ipc};

use crate::db::Pending;
use crate::run_file::{self, Index, RunName};
use crate::table::StageTable;
use crate::{Error, WorkerState};

const BUFFER_BYTES: usize = 32 << 20;
const CONCURRENT_READS: usize = 8;

pub struct KeyedState {
    worker: WorkerState,
    table: StageTable,
    next_run: RunName,
    key_groups: Range<KeyGroup>,
    values: BTreeMap<KeyGroup, Value>,
    /// Restored runs, until their indexes are needed.
    unopened: Vec<Run>,
    /// Oldest first.
    runs: Vec<(Run, Index)>,
    buffer: Vec<RecordBatch>,
    buffered_bytes: usize,
    /// Those that may still be under way.
    uploads: Vec<Pending>,
}

impl KeyedState {
    /// Takes this thread's `key_groups` out of the stage's `snapshot`.
    pub(crate) fn restore(
        worker: WorkerState,
        table: StageTable,
        key_groups: Range<KeyGroup>,
        snapshot: &Snapshot,
    ) -> Self {
        let Snapshot { values, runs, .. } = snapshot.restrict(key_groups.clone());
        Self {
            next_run: RunName { attempt: worker.attempt(), epoch: 0 },
            worker,
            table,
            key_groups,
            values,
            unopened: runs,
            runs: Vec::new(),
            buffer: Vec::new(),
            buffered_bytes: 0,
            uploads: Vec::new(),
        }
    }

    /// Starts to upload the buffer.
    fn spill(&mut self) -> Result<(), StageError> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let (bytes, index) = run_file::encode(&mem::take(&mut self.buffer), mem::take(&mut self.buffered_bytes))?;
        let name = self.next_run.fresh();
        self.uploads.retain(|upload| upload.peek() != Some(&Ok(())));
        self.uploads.push(self.worker.upload(&run_file::path(&name), bytes));
        self.runs.push((Run { name, key_groups: self.key_groups.clone() }, index));
        Ok(())
    }

    async fn finish_uploads(&mut self) -> Result<(), StageError> {
        futures::future::try_join_all(mem::take(&mut self.uploads)).await.map(drop)
    }

    async fn open_runs(&mut self) -> Result<(), Error> {
        let store = self.worker.store();
        let open = |run: Run| async move { Index::read(store, &run.name).await.map(|index| (run, index)) };
        let opened = stream::iter(mem::take(&mut self.unopened)).map(open).buffered(CONCURRENT_READS);
        let opened: Vec<_> = opened.try_collect().await?;
        self.runs.splice(..0, opened);
        Ok(())
    }

    fn committed_runs(&self, committed: u64) -> usize {
        let open = (self.next_run.attempt, committed);
        self.runs
            .partition_point(|(run, _)| RunName::parse(&run.name).is_some_and(|run| (run.attempt, run.epoch) < open))
    }

    /// Takes the next few bags out of the `oldest` runs.
    fn take_from(&mut self, oldest: usize, budget: usize) -> Batches {
        let cut = self.cut(oldest, budget);
        let before_cut = |groups: &Range<KeyGroup>| groups.start..cut.clamp(groups.start, groups.end);
        let taken = self.runs[..oldest]
            .iter()
            .map(|(run, index)| (Run { name: run.name.clone(), key_groups: before_cut(&run.key_groups) }, index));
        let batches = self.read(taken);
        self.runs[..oldest].iter_mut().for_each(|(run, _)| run.key_groups.start = before_cut(&run.key_groups).end);
        self.runs.retain(|(run, index)| !index.bytes_of(run.key_groups.clone()).is_empty());
        batches
    }

    fn read<'a>(&self, parts: impl Iterator<Item = (Run, &'a Index)>) -> Batches {
        let (mut reads, mut largest) = (Vec::new(), 1);
        for (Run { name, key_groups }, index) in parts {
            let at = index.bytes_of(key_groups.clone());
            if !at.is_empty() {
                largest = largest.max((at.end - at.start) as usize);
                reads.push(run_file::read(self.worker.store().clone(), name, index.bounds_of(key_groups)));
            }
        }
        // One large bag may fill whole runs, which are better not held all at once.
        let concurrency = (BUFFER_BYTES / largest).clamp(1, CONCURRENT_READS);
        let batches = stream::iter(reads).buffered(concurrency).map_ok(|read| stream::iter(read).map(Ok::<_, Error>));
        batches.try_flatten().err_into().boxed()
    }

    /// The key group before which the `oldest` runs hold at most `budget` bytes, or else exactly one bag.
    fn cut(&self, oldest: usize, budget: usize) -> KeyGroup {
        let mut taken = 0;
        for group in self.key_groups.clone() {
            let holders = self.runs[..oldest].iter().filter(|(run, _)| run.key_groups.contains(&group));
            let size: u64 =
                holders.map(|(_, index)| index.bytes_of(group..group + 1)).map(|at| at.end - at.start).sum();
            if taken > 0 && taken + size > budget as u64 {
                return group;
            }
            taken += size;
        }
        self.key_groups.end
    }
}

#[async_trait(?Send)]
impl State for KeyedState {
    fn key_groups(&self) -> Range<KeyGroup> {
        self.key_groups.clone()
    }

    fn value(&self, group: KeyGroup) -> Option<&Value> {
        self.values.get(&group)
    }

    fn set_value(&mut self, group: KeyGroup, value: Value) {
        self.values.insert(group, value);
    }

    fn table(&mut self) -> &mut dyn Table {
        &mut self.table
    }

    async fn append(&mut self, batch: Batch) -> Result<(), StageError> {
        assert!(batch.key_groups.is_some(), "only keyed rows can go in bags");
        let packed = ipc::pack(batch)?;
        for column in packed.columns() {
            self.buffered_bytes += column.to_data().get_slice_memory_size()?;
        }
        self.buffer.push(packed);
        if self.buffered_bytes >= BUFFER_BYTES {
            // Waiting for the earlier uploads is what bounds memory.
            self.finish_uploads().await?;
            self.spill()?;
        }
        Ok(())
    }

    fn bags_are_empty(&self) -> bool {
        self.buffer.is_empty() && self.runs.is_empty() && self.unopened.is_empty()
    }

    async fn take_bags(&mut self, bytes: usize) -> Result<Batches, StageError> {
        self.open_runs().await?;
        if self.runs.is_empty() && self.buffered_bytes <= bytes {
            self.buffered_bytes = 0;
            let unpack = |packed| Ok(Batch { key_groups: None, ..ipc::unpack(&packed)? });
            return Ok(stream::iter(mem::take(&mut self.buffer)).map(unpack).boxed());
        }
        self.spill()?;
        self.finish_uploads().await?;
        Ok(self.take_from(self.runs.len(), bytes))
    }

    fn has_committed(&self, committed: u64) -> bool {
        !self.unopened.is_empty() || self.committed_runs(committed) > 0
    }

    async fn take_committed(&mut self, committed: u64, bytes: usize) -> Result<Batches, StageError> {
        self.open_runs().await?;
        Ok(self.take_from(self.committed_runs(committed), bytes))
    }

    async fn read_restored(&mut self) -> Result<Batches, StageError> {
        self.open_runs().await?;
        Ok(self.read(self.runs.iter().map(|(run, index)| (run.clone(), index))))
    }

    fn clear_bags(&mut self) {
        (self.unopened, self.runs, self.buffer, self.buffered_bytes) = Default::default();
    }

    async fn snapshot(&mut self) -> Result<Snapshot, StageError> {
        self.spill()?;
        self.next_run.epoch += 1;
        let runs = self.unopened.iter().chain(self.runs.iter().map(|(run, _)| run)).cloned().collect();
        Ok(Snapshot { values: self.values.clone(), runs, table: self.table.snapshot()?, watermark: None })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, Int64Array};
    use arrow::datatypes::Int64Type;
    use object_store::memory::InMemory;
    use weirline_model::{KEY_GROUPS, Share};

    use super::*;
    use crate::{Checkpoint, JobStore};

    fn group_of(number: i64) -> KeyGroup {
        (number * 37 % KEY_GROUPS as i64) as KeyGroup
    }

    async fn append(state: &mut KeyedState, numbers: Range<i64>) {
        let own: Int64Array = numbers.filter(|number| state.key_groups.contains(&group_of(*number))).collect();
        let key_groups = Some(own.values().iter().copied().map(group_of).collect());
        let rows = RecordBatch::try_from_iter([("n", Arc::new(own) as ArrayRef)]).unwrap();
        state.append(Batch { key_groups, ..Batch::new(rows) }).await.unwrap();
    }

    async fn take(state: &mut KeyedState, bytes: usize) -> Vec<i64> {
        let batches: Vec<_> = state.take_bags(bytes).await.unwrap().try_collect().await.unwrap();
        batches.iter().flat_map(|batch| batch.rows.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
    }

    fn restore(store: &JobStore, snapshot: &Snapshot, threads: usize) -> Vec<KeyedState> {
        let worker = WorkerState::restore(store.clone(), 1, 0..KEY_GROUPS as KeyGroup, &Checkpoint::default()).unwrap();
        let thread = |index| worker.stage("Sum", Share { index, threads }.key_groups(), snapshot);
        (0..threads).map(thread).collect()
    }

    #[tokio::test]
    async fn every_row_comes_out_once_and_with_its_whole_bag_through_rescales() {
        let store = JobStore::new(Arc::new(InMemory::new()), "job".into());
        let mut snapshot = Snapshot::default();
        let mut taken = Vec::new();
        for (round, threads) in [2, 3, 1, 5, 2].into_iter().enumerate() {
            let mut next = Snapshot::default();
            for mut state in restore(&store, &snapshot, threads) {
                match round as i64 {
                    round @ 0..3 => append(&mut state, round * 1024..(round + 1) * 1024).await,
                    3 => taken.push(take(&mut state, 20_000).await),
                    _ => {
                        while !state.bags_are_empty() {
                            taken.push(take(&mut state, 50_000).await);
                        }
                    }
                }
                next.extend(state.snapshot().await.unwrap());
                state.worker.checkpoint().await.unwrap();
            }
            snapshot = next;
        }

        assert_eq!(snapshot, Snapshot::default());
        assert!(taken.len() > 10);
        for part in &taken {
            assert!(part.iter().all(|number| part.contains(&((number + 1024) % 3072))));
        }
        let mut all = taken.concat();
        all.sort();
        assert_eq!(all, Vec::from_iter(0..3072));
    }

    #[tokio::test]
    async fn a_missing_run_is_an_error_and_never_an_empty_bag() {
        let store = JobStore::new(Arc::new(InMemory::new()), "job".into());
        let snapshot = Snapshot { runs: vec![Run { name: "1-0-gone".into(), key_groups: 0..9 }], ..Default::default() };
        let error = restore(&store, &snapshot, 1)[0].take_bags(1).await.err().unwrap();
        assert!(error.message.contains("1-0-gone in the job's store is damaged: it is missing"), "{error}");
    }
}
