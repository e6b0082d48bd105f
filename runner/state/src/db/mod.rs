//! The SlateDB of one worker in one attempt, which holds the tables of all its threads and stages.
//!
//! A stored key is the key group, the stage's id, and the rest of the key, so the key groups of a worker are one range.
//! This is a stored format. All work runs on threads of the Db's own, and compaction on yet others, so neither can hold
//! up a dataflow thread or a heartbeat.

mod cache;
mod files;
mod restore;
mod settings;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use slatedb::config::ScanOptions;
use slatedb::{CheckpointHandle, CompactorBuilder, ErrorKind};
use tokio::runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{RwLock, oneshot};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;
use weirline_model::{KeyGroup, StageError};
use xxhash_rust::xxh3::xxh3_64;

use self::files::Files;
pub(crate) use self::settings::Tuning;
use self::writer::{Command, Write};
use crate::manifest::{TABLES, TableCheckpoint};
use crate::{Error, JobStore};

const ROOT: &str = "db";
const GETS_AT_ONCE: usize = 256;
/// The key group and the stage's id.
const PREFIX_BYTES: usize = 10;

pub(crate) type StageId = u64;
/// `None` deletes.
pub(crate) type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;
/// Work that goes on by itself, and that many may wait for.
pub(crate) type Pending<T = ()> = Shared<BoxFuture<'static, Result<T, StageError>>>;

pub(crate) struct Db {
    store: JobStore,
    attempt: u64,
    key_groups: Range<KeyGroup>,
    handle: Handle,
    commands: UnboundedSender<Command>,
    /// Each read shares it. Files are declared obsolete only after the reads that may be using them.
    reads: Arc<RwLock<()>>,
    threads: Threads,
    _compaction: Threads,
}

#[derive(Clone)]
struct Handle {
    files: Files,
    opened: Pending<slatedb::Db>,
}

impl Handle {
    /// Waits for the Db to open, and gives up as soon as the store has failed it.
    async fn with<T, F>(&self, work: impl FnOnce(slatedb::Db) -> F) -> Result<T, StageError>
    where
        F: Future<Output = Result<T, StageError>>,
    {
        let work = async { work(self.opened.clone().await?).await };
        tokio::select! {
            biased;
            failure = self.files.failure() => Err(failure),
            result = work => result.map_err(|error| self.files.failure().now_or_never().unwrap_or(error)),
        }
    }
}

impl Db {
    /// Starts to open it, with its `key_groups` of the `restored` tables.
    pub fn open(
        store: JobStore,
        attempt: u64,
        epoch: u64,
        key_groups: Range<KeyGroup>,
        restored: &[TableCheckpoint],
        tuning: Tuning,
    ) -> Result<Self, StageError> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (threads, compaction) = (Threads::start("table", cores)?, Threads::start("compaction", cores.min(3))?);
        let parts = restored.iter().filter_map(|part| Some((part.clone(), part.overlap(&key_groups)?)));
        let (files, parts) = (Files::new(store.clone(), attempt), parts.collect::<Vec<_>>());
        let open = {
            let (store, files, compaction) = (store.clone(), files.clone(), compaction.handle.clone());
            async move {
                restore::restore(&store, &files, &parts).await?;
                let files = Arc::new(files);
                let compactor = CompactorBuilder::new(ROOT, files.clone())
                    .with_options(tuning.compactor())
                    .with_sst_block_size(settings::BLOCK_SIZE)
                    .with_runtime(compaction);
                let db = slatedb::Db::builder(ROOT, files)
                    .with_settings(tuning.db())
                    .with_sst_block_size(settings::BLOCK_SIZE)
                    .with_db_cache(Arc::new(cache::new()), 0)
                    .with_compactor_builder(compactor);
                db.build().await.map_err(failed)
            }
        };
        let handle = Handle { files, opened: threads.run(open).boxed().shared() };
        let (commands, received) = unbounded_channel();
        threads.handle.spawn(writer::run(handle.clone(), epoch, received));
        Ok(Self {
            store,
            attempt,
            key_groups,
            handle,
            commands,
            reads: Arc::default(),
            threads,
            _compaction: compaction,
        })
    }

    pub async fn get(&self, stage: StageId, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>, StageError> {
        let keys: Vec<_> = keys.iter().map(|key| stored_key(stage, key)).collect();
        self.read(|db| async move {
            stream::iter(keys).map(|key| db.get(key)).buffered(GETS_AT_ONCE).try_collect().await.map_err(failed)
        })
        .await
    }

    /// As [`weirline_model::Table::scan`], for a range that is not empty.
    pub async fn scan(
        &self,
        stage: StageId,
        range: Range<&[u8]>,
        bytes: usize,
    ) -> Result<Vec<(Bytes, Bytes)>, StageError> {
        let end = match range.end.starts_with(&range.start[..2]) {
            true => stored_key(stage, range.end),
            false => stored_key(stage + 1, &range.start[..2]),
        };
        let range = stored_key(stage, range.start)..end;
        let options = ScanOptions::new().with_cache_blocks(true).with_read_ahead_bytes(bytes.clamp(1, 256 << 10));
        self.read(move |db| async move {
            let mut rows = db.scan_with_options(range, &options).await.map_err(failed)?;
            let (mut page, mut taken) = (Vec::new(), 0);
            while taken < bytes
                && let Some(row) = rows.next().await.map_err(failed)?
            {
                let key = Bytes::from([&row.key[..2], &row.key[PREFIX_BYTES..]].concat());
                taken += key.len() + row.value.len();
                page.push((key, row.value));
            }
            Ok(page)
        })
        .await
    }

    /// Once the result is ready, reads see the writes.
    pub fn write(&self, epoch: u64, stage: StageId, writes: Arc<Writes>) -> Pending {
        let (reply, result) = oneshot::channel();
        let _ = self.commands.send(Command::Write(Write { epoch, stage, writes, reply }));
        result.map(|result| result.map_err(stopped)?).boxed().shared()
    }

    /// Ends the epoch, all of whose writes were passed to [`Self::write`]. Gives `None` if nothing has changed since the
    /// last checkpoint.
    pub fn checkpoint(&self) -> impl Future<Output = Result<Option<TableCheckpoint>, StageError>> + use<> {
        let (reply, begun) = oneshot::channel();
        let _ = self.commands.send(Command::EndEpoch(reply));
        let (handle, store, reads) = (self.handle.clone(), self.store.clone(), Arc::clone(&self.reads));
        let (manifest, key_groups) =
            (format!("{}-{}.manifest", self.attempt, Uuid::new_v4().simple()), self.key_groups.clone());
        // What is obsolete before the checkpoint begins is neither in it nor in any later one.
        let obsolete = handle.files.obsolete();
        self.threads.run(async move {
            let Some(begun) = begun.await.map_err(stopped)?? else { return Ok(None) };
            let bytes = handle.with(|_| manifest_of(&handle.files, begun)).await?;
            let checksum = xxh3_64(&bytes);
            store.objects.put(&store.path(&format!("{TABLES}/{manifest}")), bytes.into()).await.map_err(Error::from)?;
            if !obsolete.is_empty() {
                drop(reads.write().await);
            }
            let files = handle.files.all_but(&obsolete);
            Ok(Some(TableCheckpoint { key_groups, manifest, checksum, files, obsolete }))
        })
    }

    async fn read<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(slatedb::Db) -> F + Send + 'static,
    ) -> Result<T, StageError>
    where
        F: Future<Output = Result<T, StageError>> + Send,
    {
        let (handle, reads) = (self.handle.clone(), Arc::clone(&self.reads));
        let read = async move {
            let _reading = reads.read().await;
            handle.with(work).await
        };
        self.threads.run(read).await
    }
}

/// Waits until a checkpoint's SSTs are durable. From then on it is the job's manifest that keeps them.
async fn manifest_of(files: &Files, checkpoint: CheckpointHandle) -> Result<Bytes, StageError> {
    let checkpoint = checkpoint.wait().await.map_err(failed)?;
    let read = async { files.memory.get(&manifest_path(ROOT, checkpoint.manifest_id)).await?.bytes().await };
    let bytes = read.await.map_err(Error::from)?;
    restore::admin(files, ROOT).delete_checkpoint(checkpoint.id).await.map_err(failed)?;
    Ok(bytes)
}

fn manifest_path(root: &str, id: u64) -> Path {
    format!("{root}/manifest/{id:020}.manifest").into()
}

fn stored_key(stage: StageId, key: &[u8]) -> Bytes {
    [&key[..2], &stage.to_be_bytes(), &key[2..]].concat().into()
}

fn failed(error: slatedb::Error) -> StageError {
    match error.kind() {
        ErrorKind::Data => StageError::permanent(format!(
            "a file under {TABLES}/ in the job's store is damaged: {error}. Restore it, or start the job again on an \
             empty store"
        )),
        _ => StageError::transient(format!("cannot use the tables in the job's store: {error}")),
    }
}

pub(crate) fn stopped(cause: impl std::fmt::Display) -> StageError {
    StageError::transient(format!("the work on the job's state has stopped: {cause}"))
}

/// A runtime that can be dropped anywhere, and stops its tasks where they are.
struct Threads {
    handle: runtime::Handle,
    runtime: Option<runtime::Runtime>,
}

impl Threads {
    fn start(name: &str, count: usize) -> Result<Self, StageError> {
        let mut builder = runtime::Builder::new_multi_thread();
        // A local store would otherwise start a thread for each get that is under way.
        builder.thread_name(name).worker_threads(count).max_blocking_threads(16);
        let runtime = builder.enable_all().build().map_err(stopped)?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Starts it at once.
    fn run<T: Send + 'static, F>(&self, work: F) -> impl Future<Output = Result<T, StageError>> + use<T, F>
    where
        F: Future<Output = Result<T, StageError>> + Send + 'static,
    {
        AbortOnDropHandle::new(self.handle.spawn(work)).map(|result| result.map_err(stopped)?)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(runtime::Runtime::shutdown_background);
    }
}
