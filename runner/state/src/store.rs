//! A prefix of an object store, and the JSON documents in it. Every document carries the version of its format.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Covers documents and all that they refer to: run files, key groups and the values that stages store.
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
}

#[derive(Serialize, Deserialize)]
struct Document<T> {
    version: u32,
    content: T,
}

impl JobStore {
    pub fn new(objects: Arc<dyn ObjectStore>, root: Path) -> Self {
        Self { objects, root }
    }

    pub async fn put<T: Serialize>(&self, name: &str, content: &T) -> Result<(), Error> {
        self.write(name, content, PutMode::Overwrite).await
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let path = self.path(name);
        let bytes = match self.objects.get(&path).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found?.bytes().await?,
        };
        let damaged = |error: serde_json::Error| Error::Damaged { path: path.clone(), cause: error.to_string() };
        let found = serde_json::from_slice::<Document<serde::de::IgnoredAny>>(&bytes).map_err(damaged)?.version;
        if found > FORMAT_VERSION {
            return Err(Error::NewerFormat { path, found });
        }
        Ok(Some(serde_json::from_slice::<Document<T>>(&bytes).map_err(damaged)?.content))
    }

    /// For a document that a manifest refers to.
    pub async fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        self.get(name).await?.ok_or_else(|| Error::Damaged { path: self.path(name), cause: "it is missing".into() })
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
        let bytes = serde_json::to_vec(&Document { version: FORMAT_VERSION, content });
        let bytes = bytes.map_err(|error| Error::Damaged { path: self.path(name), cause: error.to_string() })?;
        self.objects.put_opts(&self.path(name), bytes.into(), mode.into()).await?;
        Ok(())
    }
}

impl From<Error> for weirline_model::StageError {
    fn from(error: Error) -> Self {
        Self { transient: matches!(error, Error::Store(_)), ..Self::permanent(error.to_string()) }
    }
}
