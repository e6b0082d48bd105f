//! Finds files and reads them, on a local disk or in a store, and notices when one has changed since it was found.
//!
//! Local files are read with `std::fs`, because `object_store` passes over names such as `log#1` without a word, and
//! fails to list a folder in which any name has a control character.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::{Error, local_path, resolve};

/// One version of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub url: String,
    pub size: u64,
    /// An object's ETag, or the time at which a local file was modified.
    version: String,
    /// Identifies a local file whose time differs from worker to worker, as in a ConfigMap's volume.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<u64>,
}

impl File {
    fn local(url: String, metadata: &fs::Metadata) -> Self {
        Self { url, size: metadata.len(), version: modified(metadata), digest: None }
    }

    fn remote(url: String, meta: &ObjectMeta) -> Self {
        Self { url, size: meta.size, version: tag(meta), digest: None }
    }

    /// The file at `url`, if there is one.
    pub async fn find(url: &str) -> Result<Option<Self>, Error> {
        if let Some(path) = local_path(url) {
            return match tokio::fs::metadata(path).await {
                Ok(metadata) => Ok(metadata.is_file().then(|| Self::local(url.to_owned(), &metadata))),
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                Err(error) => Err(Error::io("read", url, &error)),
            };
        }
        let location = resolve(url)?;
        if url.ends_with('/') || location.path.as_ref().is_empty() {
            return Ok(None);
        }
        match location.store.head(&location.path).await {
            Ok(meta) => Ok(Some(Self::remote(url.to_owned(), &meta))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(Error::io("read", url, &error)),
        }
    }

    /// Differs between files, and between the versions of one.
    pub fn identity(&self) -> u128 {
        xxh3_128(format!("{}\0{}\0{}", self.url, self.size, self.version).as_bytes())
    }

    /// Has a local file count as unchanged for as long as its contents are.
    pub async fn with_digest(mut self) -> Result<Self, Error> {
        if local_path(&self.url).is_some() {
            self.digest = Some(xxh3_64(&self.read(0..self.size).await?));
        }
        Ok(self)
    }

    /// Reads as much of `range` as lies within the file.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let range = range.start..range.end.min(self.size);
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let length = range.end - range.start;
        let bytes = match local_path(&self.url) {
            Some(path) => {
                let file = self.clone();
                blocking("read", &self.url, move || file.read_local(&path, range)).await?
            }
            None => self.read_remote(range).await?,
        };
        bytes.filter(|bytes| bytes.len() as u64 == length).ok_or_else(|| {
            let cause =
                "it was changed or removed after the job started; run the job afresh once its input is complete";
            Error { file_changed: true, ..Error::cannot("read", &self.url, cause) }
        })
    }

    /// Gives `None` if the file has changed.
    fn read_local(&self, path: &Path, range: Range<u64>) -> io::Result<Option<Bytes>> {
        let mut file = match fs::File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        file.seek(SeekFrom::Start(range.start))?;
        file.by_ref().take(range.end - range.start).read_to_end(&mut bytes)?;
        // Looked at after the read, to catch a change during it.
        let metadata = file.metadata()?;
        let unchanged = metadata.len() == self.size
            && (modified(&metadata) == self.version
                || (self.digest.is_some() && self.digest == Some(xxh3_64(&fs::read(path)?))));
        Ok(unchanged.then(|| bytes.into()))
    }

    /// Gives `None` if the object has changed.
    async fn read_remote(&self, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        let location = resolve(&self.url)?;
        let failed = |error| Error::io("read", &self.url, &error);
        match location.store.get_opts(&location.path, GetOptions::new().with_range(Some(range))).await {
            Ok(found) if found.meta.size == self.size && tag(&found.meta) == self.version => {
                found.bytes().await.map(Some).map_err(failed)
            }
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(None),
            // An object that has shrunk refuses the range.
            Err(_) if Self::find(&self.url).await?.is_none_or(|now| now.version != self.version) => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }
}

fn modified(metadata: &fs::Metadata) -> String {
    format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec())
}

/// Some stores quote an ETag in a header but not in a listing.
fn tag(meta: &ObjectMeta) -> String {
    meta.e_tag.as_deref().unwrap_or_default().trim_matches('"').to_owned()
}

/// Chooses files by their paths below the folder that is listed.
pub trait Selector: Send + 'static {
    fn selects(&self, path: &str) -> bool;

    /// Whether any selected file is in a folder of its own.
    fn descends(&self) -> bool {
        false
    }

    /// Whether a selected file might be in this folder.
    fn enters(&self, _folder: &str) -> bool {
        false
    }
}

/// Selects among the folder's own files.
impl<F: Fn(&str) -> bool + Send + 'static> Selector for F {
    fn selects(&self, path: &str) -> bool {
        self(path)
    }
}

/// The selected files, in the order of their URLs. `folder` is empty or ends with a slash, and need not exist.
pub async fn list(folder: &str, selector: impl Selector) -> Result<Vec<File>, Error> {
    let mut files = match local_path(folder) {
        Some(root) => {
            let prefix = folder.to_owned();
            blocking("list", &root.display().to_string(), move || list_local(&root, &prefix, &selector)).await?
        }
        None => list_remote(folder, selector).await?,
    };
    files.sort_by(|a, b| a.url.cmp(&b.url));
    Ok(files)
}

fn list_local(root: &Path, folder: &str, selector: &impl Selector) -> io::Result<Vec<File>> {
    let below = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned();
    let wanted = |path: &Path, is_folder: bool| match is_folder {
        true => path == root || selector.enters(&below(path)),
        false => selector.selects(&below(path)),
    };
    let walk = WalkDir::new(root).min_depth(1).follow_links(true).into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| wanted(entry.path(), entry.file_type().is_dir())) {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((metadata, _)) if !metadata.is_file() => {}
            Ok((_, entry)) if entry.path().to_str().is_none() => {
                return Err(io::Error::other(format!("the name {:?} is not UTF-8; rename it", entry.path())));
            }
            Ok((metadata, entry)) => files.push(File::local(format!("{folder}{}", below(entry.path())), &metadata)),
            Err(error) => {
                // A link to an ancestor leads only to files that are found anyway.
                let absent = error.io_error().is_none_or(|error| error.kind() == ErrorKind::NotFound);
                if !absent && error.path().is_none_or(|path| wanted(path, path.is_dir())) {
                    return Err(error.into());
                }
            }
        }
    }
    Ok(files)
}

async fn list_remote(folder: &str, selector: impl Selector) -> Result<Vec<File>, Error> {
    let location = resolve(folder)?;
    let objects = match selector.descends() {
        true => location.store.list(Some(&location.path)).try_collect().await,
        false => location.store.list_with_delimiter(Some(&location.path)).await.map(|listing| listing.objects),
    };
    let objects: Vec<ObjectMeta> = objects.map_err(|error| Error::io("list", folder, &error))?;
    // Consoles mark a folder with an empty object whose key ends in a slash, which its path here has lost.
    let folders: HashSet<_> = objects
        .iter()
        .map(|meta| meta.location.as_ref())
        .flat_map(|path| path.match_indices('/').map(|(slash, _)| &path[..slash]))
        .collect();
    let is_file = |meta: &&ObjectMeta| meta.size > 0 || !folders.contains(meta.location.as_ref());
    let select = |meta: &ObjectMeta| {
        let below = meta.location.as_ref().strip_prefix(location.path.as_ref())?.trim_start_matches('/');
        (!below.is_empty() && selector.selects(below)).then(|| File::remote(format!("{folder}{below}"), meta))
    };
    Ok(objects.iter().filter(is_file).filter_map(select).collect())
}

async fn blocking<T: Send + 'static>(
    action: &str,
    url: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let result = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    result.map_err(|error| Error::io(action, url, &error))
}
