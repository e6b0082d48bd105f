//! The object store that SlateDB sees. Only its SSTs reach the job's store.
//!
//! A Db has one process and one life, so its manifests and compaction records stay in memory, where polling them costs
//! no request. And it never deletes anything: an SST that its garbage collector gives up is only noted as obsolete, for
//! the coordinator to delete after a commit. So a stale attempt can do no more than add files under its own name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use slatedb::object_store_tag::ObjectStoreCallTag;
use tokio::sync::watch;
use weirline_model::StageError;

use crate::manifest::TABLES;
use crate::{Error, JobStore};

/// The folder in which SlateDB looks for a Db's SSTs.
const SSTS: &str = "compacted";
/// One bad read may be the network's doing.
const BAD_READS: u32 = 2;

#[derive(Clone, Debug)]
pub(super) struct Files {
    store: JobStore,
    attempt: u64,
    pub memory: Arc<InMemory>,
    ssts: Arc<Mutex<BTreeMap<String, Sst>>>,
    /// After damage or an outage, SlateDB's uploads and compactions only try again, so those are reported from here.
    failure: watch::Sender<Option<StageError>>,
}

/// SlateDB knows it as `ID.sst`, and the store as `ATTEMPT-ID.sst`.
#[derive(Debug)]
struct Sst {
    name: String,
    bytes: u64,
    is_obsolete: bool,
    bad_reads: u32,
}

impl Files {
    pub fn new(store: JobStore, attempt: u64) -> Self {
        Self { store, attempt, memory: Arc::default(), ssts: Arc::default(), failure: watch::Sender::default() }
    }

    /// Takes those files of a checkpoint whose ids are `live`.
    pub fn inherit(&self, files: &BTreeMap<String, u64>, live: &BTreeSet<String>) {
        for (name, bytes) in files {
            if let Some((_, id)) = name.split_once('-').filter(|(_, id)| live.contains(*id)) {
                self.add(id, name.clone(), *bytes);
            }
        }
    }

    pub fn has_obsolete(&self) -> bool {
        self.ssts().values().any(|sst| sst.is_obsolete)
    }

    pub fn obsolete(&self) -> Vec<String> {
        self.ssts().values().filter(|sst| sst.is_obsolete).map(|sst| sst.name.clone()).collect()
    }

    /// Forgets the files that are `gone`, and gives the names and sizes of the others.
    pub fn all_but(&self, gone: &[String]) -> BTreeMap<String, u64> {
        let mut ssts = self.ssts();
        ssts.retain(|_, sst| !gone.contains(&sst.name));
        ssts.values().map(|sst| (sst.name.clone(), sst.bytes)).collect()
    }

    /// Returns once an SST is found damaged, or a request has failed in spite of the client's retries.
    pub async fn failure(&self) -> StageError {
        let mut failure = self.failure.subscribe();
        loop {
            if let Some(error) = failure.borrow_and_update().clone() {
                return error;
            }
            // This holds a sender, so the channel stays open.
            let _ = failure.changed().await;
        }
    }

    fn ssts(&self) -> MutexGuard<'_, BTreeMap<String, Sst>> {
        self.ssts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, id: &str, name: String, bytes: u64) {
        self.ssts().insert(id.into(), Sst { name, bytes, is_obsolete: false, bad_reads: 0 });
    }

    async fn put_sst(&self, id: &str, payload: PutPayload) -> Result<PutResult> {
        let name = format!("{}-{id}", self.attempt);
        let path = self.store.path(&format!("{TABLES}/{name}"));
        // An upload that seems to fail may still leave a file.
        self.add(id, name, payload.content_length() as u64);
        self.store.objects.put(&path, payload).await.map_err(|error| self.report(error.into()))
    }

    async fn get_sst(&self, id: &str, options: GetOptions) -> Result<GetResult> {
        let is_second_try = options.extensions.get::<ObjectStoreCallTag>().is_some_and(|tag| tag.retry.is_some());
        let known = self.ssts().get_mut(id).map(|sst| {
            sst.bad_reads += u32::from(is_second_try);
            (sst.name.clone(), sst.bytes, sst.bad_reads)
        });
        let Some((name, bytes, bad_reads)) = known else { return Err(self.damaged(id, "no checkpoint names it")) };
        if bad_reads >= BAD_READS {
            return Err(self.damaged(&name, "it does not match its checksum"));
        }
        let path = format!("{TABLES}/{name}");
        match self.store.objects.get_opts(&self.store.path(&path), options).await {
            Ok(found) if found.meta.size == bytes => Ok(found),
            Ok(_) => Err(self.damaged(&name, "its size has changed")),
            Err(error) => Err(self.report(self.store.explain(&path, bytes, error).await)),
        }
    }

    fn damaged(&self, name: &str, cause: &str) -> object_store::Error {
        self.report(self.store.damaged(&format!("{TABLES}/{name}"), cause))
    }

    /// Gives an error after which SlateDB does not repeat the request.
    fn report(&self, error: Error) -> object_store::Error {
        let error = StageError::from(error);
        self.failure.send_modify(|first| _ = first.get_or_insert_with(|| error.clone()));
        object_store::Error::NotFound { path: TABLES.into(), source: error.into() }
    }
}

fn sst_id(location: &Path) -> Option<&str> {
    location.filename().filter(|_| location.parts().any(|part| part.as_ref() == SSTS))
}

impl fmt::Display for Files {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.objects.fmt(out)
    }
}

#[async_trait]
impl ObjectStore for Files {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        match sst_id(location) {
            Some(id) => self.put_sst(id, payload).await,
            None => self.memory.put_opts(location, payload, options).await,
        }
    }

    async fn put_multipart_opts(&self, location: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(WholeUpload { files: self.clone(), location: location.clone(), parts: Vec::new() }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        match sst_id(location) {
            Some(id) => self.get_sst(id, options).await,
            None => self.memory.get_opts(location, options).await,
        }
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let files = self.clone();
        let delete = move |location: Path| {
            let files = files.clone();
            async move {
                match sst_id(&location) {
                    Some(id) => files.ssts().get_mut(id).into_iter().for_each(|sst| sst.is_obsolete = true),
                    None => files.memory.delete(&location).await?,
                }
                Ok(location)
            }
        };
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let Some(folder) = prefix.filter(|folder| folder.filename() == Some(SSTS)) else {
            return self.memory.list(prefix);
        };
        // SlateDB takes the age of an SST from its id.
        let describe = |(id, sst): (&String, &Sst)| {
            let location = folder.clone().join(id.as_str());
            Ok(ObjectMeta { location, last_modified: Default::default(), size: sst.bytes, e_tag: None, version: None })
        };
        let listed: Vec<_> = self.ssts().iter().filter(|(_, sst)| !sst.is_obsolete).map(describe).collect();
        stream::iter(listed).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.memory.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.memory.copy_opts(from, to, options).await
    }
}

/// Sends a file in one request. A crash in a multipart upload would leave parts that no listing shows.
#[derive(Debug)]
struct WholeUpload {
    files: Files,
    location: Path,
    parts: Vec<Bytes>,
}

#[async_trait]
impl MultipartUpload for WholeUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.extend(data);
        async { Ok(()) }.boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.files.put(&self.location, mem::take(&mut self.parts).into_iter().collect()).await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
