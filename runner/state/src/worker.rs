//! What the threads and stages of one worker share in one attempt, and how their snapshots become a checkpoint.

use std::mem;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::future::try_join_all;
use futures::{FutureExt, TryFutureExt};
use object_store::ObjectStoreExt;
use tokio_util::task::AbortOnDropHandle;
use weirline_model::{KeyGroup, Snapshot, StageError};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::db::{Db, Pending, Tuning, stopped};
use crate::table::StageTable;
use crate::{Checkpoint, Error, JobStore, KeyedState, TableCheckpoint};

#[derive(Clone)]
pub struct WorkerState(Arc<Worker>);

struct Worker {
    store: JobStore,
    attempt: u64,
    key_groups: Range<KeyGroup>,
    tuning: Tuning,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    epoch: u64,
    /// Once anything needs it.
    db: Option<Arc<Db>>,
    last: Option<TableCheckpoint>,
    /// Of the runs since the last checkpoint.
    uploads: Vec<Pending>,
}

impl WorkerState {
    /// If the checkpoint has tables for the worker's `key_groups`, they start to open at once.
    pub fn restore(
        store: JobStore,
        attempt: u64,
        key_groups: Range<KeyGroup>,
        checkpoint: &Checkpoint,
    ) -> Result<Self, StageError> {
        Self::tuned(store, attempt, key_groups, checkpoint, Tuning::default())
    }

    pub(crate) fn tuned(
        store: JobStore,
        attempt: u64,
        key_groups: Range<KeyGroup>,
        checkpoint: &Checkpoint,
        tuning: Tuning,
    ) -> Result<Self, StageError> {
        let has_tables = checkpoint.tables.iter().any(|part| part.overlap(&key_groups).is_some());
        let worker = Self(Arc::new(Worker { store, attempt, key_groups, tuning, progress: Mutex::default() }));
        if has_tables {
            worker.open(&checkpoint.tables)?;
        }
        Ok(worker)
    }

    /// The state of a stage on the thread that has `key_groups`, given the stage's restored `snapshot`.
    pub fn stage(&self, name: &str, key_groups: Range<KeyGroup>, snapshot: &Snapshot) -> KeyedState {
        // Every thread arrives at the same id without asking, and no later stage of this name finds old rows.
        let fresh = xxh3_64_with_seed(name.as_bytes(), self.0.attempt) >> 1;
        let table = StageTable::new(self.clone(), snapshot.table.unwrap_or(fresh), snapshot.table.is_some());
        KeyedState::restore(self.clone(), table, key_groups, snapshot)
    }

    /// Ends an epoch, once every stage on every thread has given its snapshot. The result is ready when all that those
    /// name is durable, and only then may the next epoch end.
    pub fn checkpoint(&self) -> impl Future<Output = Result<Option<TableCheckpoint>, StageError>> + Send + use<> {
        let (worker, mut progress) = (self.clone(), self.progress());
        progress.epoch += 1;
        let (uploads, tables) = (mem::take(&mut progress.uploads), progress.db.as_ref().map(|db| db.checkpoint()));
        async move {
            try_join_all(uploads).await?;
            let Some(tables) = tables else { return Ok(None) };
            let Some(new) = tables.await? else { return Ok(worker.progress().last.clone()) };
            worker.progress().last = Some(TableCheckpoint { obsolete: Vec::new(), ..new.clone() });
            Ok(Some(new))
        }
    }

    pub(crate) fn store(&self) -> &JobStore {
        &self.0.store
    }

    pub(crate) fn attempt(&self) -> u64 {
        self.0.attempt
    }

    pub(crate) fn tuning(&self) -> Tuning {
        self.0.tuning
    }

    pub(crate) fn db(&self) -> Result<Arc<Db>, StageError> {
        self.open(&[])
    }

    /// Starts an upload that the next checkpoint waits for.
    pub(crate) fn upload(&self, name: &str, bytes: Bytes) -> Pending {
        let (objects, path) = (Arc::clone(&self.0.store.objects), self.0.store.path(name));
        let put = async move { objects.put(&path, bytes.into()).map_ok(drop).map_err(Error::from).await };
        let upload = AbortOnDropHandle::new(tokio::spawn(put)).map(|result| Ok(result.map_err(stopped)??));
        let upload = upload.boxed().shared();
        self.progress().uploads.push(upload.clone());
        upload
    }

    /// Gives the Db, which starts from `restored` unless it is open already.
    fn open(&self, restored: &[TableCheckpoint]) -> Result<Arc<Db>, StageError> {
        let (Worker { store, attempt, key_groups, tuning, .. }, mut progress) = (&*self.0, self.progress());
        if let Some(db) = &progress.db {
            return Ok(Arc::clone(db));
        }
        let db = Db::open(store.clone(), *attempt, progress.epoch, key_groups.clone(), restored, *tuning)?;
        Ok(Arc::clone(progress.db.insert(Arc::new(db))))
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
