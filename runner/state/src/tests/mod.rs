//! Whole jobs in small: workers, their stages and a ledger, on a real SlateDB.

mod damage;
mod grouping;
mod table;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use object_store::memory::InMemory;
use weirline_model::{KEY_GROUPS, KeyGroup, Share, Snapshot, StageError, State};

use crate::db::Tuning;
use crate::manifest::TABLES;
use crate::{Checkpoint, Job, JobStore, KeyedState, Ledger, StageCheckpoint, WorkerState};

const SMALL: Tuning = Tuning { poll: Duration::from_millis(10), memtable_bytes: 32 << 10, overlay_bytes: 4 << 10 };
const THREADS: usize = 2;

fn memory() -> JobStore {
    JobStore::new(Arc::new(InMemory::new()), "job".into())
}

/// Dropping it, and its stages, is a crash.
struct Attempt {
    ledger: Ledger,
    workers: Vec<WorkerState>,
    epoch: u64,
}

impl Attempt {
    async fn start(store: &JobStore, workers: usize) -> Self {
        let ledger = Ledger::claim(store.clone(), 0).await.unwrap();
        let worker = |index| {
            let groups = Share { index, threads: workers }.key_groups();
            WorkerState::tuned(store.clone(), ledger.attempt(), groups, &ledger.job().checkpoint, SMALL).unwrap()
        };
        Self { workers: (0..workers).map(worker).collect(), ledger, epoch: 0 }
    }

    /// A stage's state on each thread.
    fn stage(&self, name: &str) -> Vec<KeyedState> {
        let restored = self.ledger.job().checkpoint.stages.get(name).cloned().unwrap_or_default().state;
        let threads = self.workers.len() * THREADS;
        let on =
            |index: usize| self.workers[index / THREADS].stage(name, Share { index, threads }.key_groups(), &restored);
        (0..threads).map(on).collect()
    }

    async fn commit(&mut self, snapshots: Vec<(&str, Snapshot)>) -> Result<(), StageError> {
        let mut checkpoint = Checkpoint::default();
        for (name, state) in snapshots {
            let stages = [(name.into(), StageCheckpoint { state, ..Default::default() })].into();
            checkpoint.extend(Checkpoint { stages, tables: Vec::new() });
        }
        let tables = futures::future::try_join_all(self.workers.iter().map(WorkerState::checkpoint)).await?;
        checkpoint.tables.extend(tables.into_iter().flatten());
        self.ledger.commit(Job { checkpoint, ..self.ledger.job().clone() }).await?;
        self.ledger.clean_up(self.epoch).await?;
        self.epoch += 1;
        Ok(())
    }

    async fn checkpoint(&mut self, name: &str, states: &mut [KeyedState]) -> Result<(), StageError> {
        self.commit(snapshots(name, states).await).await
    }
}

async fn snapshots<'a>(name: &'a str, states: &mut [KeyedState]) -> Vec<(&'a str, Snapshot)> {
    let mut snapshots = Vec::new();
    for state in states {
        snapshots.push((name, state.snapshot().await.unwrap()));
    }
    snapshots
}

fn owner<'a, T>(threads: &'a mut [T], key: &[u8]) -> &'a mut T {
    &mut threads[Share::owner(KeyGroup::from_be_bytes([key[0], key[1]]), threads.len())]
}

/// Keys fall in a few groups, which include the first and the last.
fn key(number: usize) -> Vec<u8> {
    [&((number % 12 * (KEY_GROUPS - 1) / 11) as KeyGroup).to_be_bytes(), number.to_string().as_bytes()].concat()
}

fn put(states: &mut [KeyedState], numbers: Range<usize>, value: &[u8]) {
    numbers.map(key).for_each(|key| owner(states, &key).table().put(key, value.to_vec().into()));
}

async fn table_files(store: &JobStore) -> Vec<String> {
    store.list(TABLES).await.unwrap()
}
