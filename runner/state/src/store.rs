//! A prefix of an object store, and the JSON documents in it. Every document carries the version of its format,
//! and a checksum of all that follows it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Covers documents and all that they refer to: run files, tables, key groups and the values that stages store.
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the job's store: {0}. Check its URL, that it is reachable, and the job's credentials")]
    Store(#[from] object_store::Error),
    #[error("another attempt has taken over the job's store")]
    Fenced,
    #[error("the job's store overwrote a file that it was told only to create. Use one that supports If-None-Match")]
    NoConditionalWrites,
    #[error("{path} has format version {found}, and this runner reads up to {FORMAT_VERSION}. Use a newer runner")]
    NewerFormat { path: Path, found: u32 },
    #[error("{path} in the job's store is damaged: {cause}. Restore it, or start the job again on an empty store")]
    Damaged { path: Path, cause: String },
}

#[derive(Clone, Debug)]
pub struct JobStore {
    pub(crate) objects: Arc<dyn ObjectStore>,
    root: Path,
    /// Where the root is on disk, if the store is local.
    pub(crate) folder: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

#[derive(Deserialize)]
struct Document<T> {
    checksum: u64,
    content: T,
}

/// What comes before a document's content. Only a closing brace comes after.
fn heading(checksum: u64) -> String {
    format!(r#"{{"version":{FORMAT_VERSION},"checksum":{checksum},"content":"#)
}

impl JobStore {
    pub fn new(objects: Arc<dyn ObjectStore>, root: Path) -> Self {
        Self { objects, root, folder: None }
    }

    pub fn in_folder(self, folder: Option<PathBuf>) -> Self {
        Self { folder, ..self }
    }

    pub async fn put<T: Serialize>(&self, name: &str, content: &T) -> Result<(), Error> {
        self.write(name, content, PutMode::Overwrite).await
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let Some(bytes) = self.read(name).await? else { return Ok(None) };
        let damaged = |error| self.damaged(name, error);
        let found = serde_json::from_slice::<Version>(&bytes).map_err(damaged)?.version;
        if found > FORMAT_VERSION {
            return Err(Error::NewerFormat { path: self.path(name), found });
        }
        let Document { checksum, content } = serde_json::from_slice(&bytes).map_err(damaged)?;
        match bytes.strip_prefix(heading(checksum).as_bytes()).and_then(|rest| rest.strip_suffix(b"}")) {
            Some(text) if xxh3_64(text) == checksum => Ok(Some(content)),
            _ => Err(self.damaged(name, "it does not match its checksum")),
        }
    }

    /// For a document that a manifest refers to.
    pub async fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        self.get(name).await?.ok_or_else(|| self.damaged(name, "it is missing"))
    }

    pub(crate) async fn read(&self, name: &str) -> Result<Option<Bytes>, Error> {
        match self.objects.get(&self.path(name)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.bytes().await?)),
        }
    }

    pub(crate) fn damaged(&self, name: &str, cause: impl fmt::Display) -> Error {
        Error::Damaged { path: self.path(name), cause: cause.to_string() }
    }

    /// Tells damage from an outage, when a read failed of a file that must have at least `bytes`. Stores have no
    /// error of its own for a range past the end.
    pub(crate) async fn explain(&self, name: &str, bytes: u64, error: object_store::Error) -> Error {
        if matches!(error, object_store::Error::NotFound { .. }) {
            return self.damaged(name, "it is missing");
        }
        match self.objects.head(&self.path(name)).await {
            Ok(file) if file.size < bytes => self.damaged(name, "it is cut short"),
            _ => error.into(),
        }
    }

    /// Returns whether the document was absent, and so was written.
    pub(crate) async fn create<T: Serialize>(&self, name: &str, content: &T) -> Result<bool, Error> {
        match self.write(name, content, PutMode::Create).await {
            Err(Error::Store(object_store::Error::AlreadyExists { .. })) => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// The names of the files in a folder, without the folder.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let files: Vec<_> = self.objects.list(Some(&self.path(folder))).try_collect().await?;
        Ok(files.iter().filter_map(|file| file.location.filename().map(String::from)).collect())
    }

    /// The names of the files that are in no folder.
    pub(crate) async fn documents(&self) -> Result<Vec<String>, Error> {
        let files = self.objects.list_with_delimiter(Some(&self.root)).await?.objects;
        Ok(files.iter().filter_map(|file| file.location.filename().map(String::from)).collect())
    }

    pub(crate) async fn delete(&self, names: Vec<String>) -> Result<(), Error> {
        let paths: Vec<_> = names.iter().map(|name| Ok(self.path(name))).collect();
        let mut deletions = self.objects.delete_stream(futures::stream::iter(paths).boxed());
        while let Some(deletion) = deletions.next().await {
            match deletion {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub(crate) fn path(&self, name: &str) -> Path {
        self.root.parts().chain(name.split('/').map(Into::into)).collect()
    }

    async fn write<T: Serialize>(&self, name: &str, content: &T, mode: PutMode) -> Result<(), Error> {
        let text = serde_json::to_vec(content).map_err(|error| self.damaged(name, error))?;
        let bytes = [heading(xxh3_64(&text)).as_bytes(), &text, b"}"].concat();
        self.objects.put_opts(&self.path(name), bytes.into(), mode.into()).await?;
        Ok(())
    }
}

impl From<Error> for weirline_model::StageError {
    fn from(error: Error) -> Self {
        Self { transient: matches!(error, Error::Store(_)), ..Self::permanent(error.to_string()) }
    }
}
