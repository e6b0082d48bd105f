//! From a URL to a store and a path in it. The text after the scheme is taken as it is, with no percent-decoding.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};

use crate::Error;

#[derive(Clone, Debug)]
pub struct Location {
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
}

/// Takes a local path, or a `file://` or `s3://` URL. Local writes are synced to disk.
pub fn resolve(url: &str) -> Result<Location, Error> {
    let (bucket, path) = parse(url)?;
    let store = match bucket {
        Some(bucket) => s3(bucket)?,
        None => Arc::new(LocalFileSystem::new().with_fsync(true)),
    };
    Ok(Location { store, path })
}

/// The absolute path, with `.` and `..` resolved, if `url` is local.
pub fn local_path(url: &str) -> Option<PathBuf> {
    let path = match split_scheme(url) {
        None => url,
        Some(("file", path)) if path.starts_with('/') => path,
        Some(_) => return None,
    };
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(if path.is_empty() { "." } else { path }).ok()?.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    Some(resolved)
}

/// The bucket, if any, and the path.
pub(crate) fn parse(url: &str) -> Result<(Option<&str>, Path), Error> {
    let unusable = |_| Error::new(format!("{url:?} has an empty, `.` or `..` part or a control character; remove it"));
    if let Some(path) = local_path(url) {
        return Ok((None, Path::parse(path.to_string_lossy()).map_err(unusable)?));
    }
    match split_scheme(url) {
        Some(("s3", rest)) => {
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
                // The URL is not repeated, in case it has a password before the bucket.
                return Err(Error::new("an s3:// URL must start with a bucket's name, as in s3://bucket/path"));
            }
            Ok((Some(bucket), Path::parse(key).map_err(unusable)?))
        }
        Some(("file", _)) => Err(Error::new("a file:// URL must have an absolute path, as in file:///data/events")),
        Some((scheme, _)) => {
            Err(Error::new(format!("{scheme}:// is not supported; use a local path, file:// or s3://")))
        }
        None => Err(Error::cannot("resolve", url, "the working directory is gone; use an absolute path")),
    }
}

/// One spelling for all the URLs of a file or folder, with no slash at its end. `None` if `url` is unusable.
pub(crate) fn normalize(url: &str) -> Option<String> {
    let (bucket, path) = parse(url).ok()?;
    let root = bucket.map_or_else(String::new, |bucket| format!("s3://{bucket}"));
    Some(format!("{root}/{path}").trim_end_matches('/').to_owned())
}

/// Splits `url` after its last slash.
pub(crate) fn split_name(url: &str) -> (&str, &str) {
    url.split_at(url.rfind('/').map_or(0, |slash| slash + 1))
}

fn split_scheme(url: &str) -> Option<(&str, &str)> {
    url.split_once("://").filter(|(scheme, _)| !scheme.contains('/'))
}

fn s3(bucket: &str) -> Result<Arc<dyn ObjectStore>, Error> {
    static CLIENTS: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(bucket) {
        return Ok(client.clone());
    }
    // The last try starts within 6 s and a backoff, and gives up on connecting after 3 s.
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(RetryConfig {
        backoff,
        max_retries: 10,
        retry_timeout: Duration::from_secs(6),
    });
    if std::env::var_os("AWS_CONNECT_TIMEOUT").is_none() {
        builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ConnectTimeout), "3s");
    }
    // As with AWS's own clients, naming an http:// endpoint is consent to use it.
    let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
        .iter()
        .find_map(|key| builder.get_config_value(key));
    match endpoint {
        Some(endpoint) if endpoint.starts_with("http://") => builder = builder.with_allow_http(true),
        Some(endpoint) if !endpoint.starts_with("https://") => {
            return Err(Error::new("AWS_ENDPOINT_URL must start with https:// or http://"));
        }
        _ => {}
    }
    let client: Arc<dyn ObjectStore> = Arc::new(builder.build().map_err(|error| {
        Error::cannot("use", &format!("s3://{bucket}"), format_args!("{error}; check the AWS_* variables"))
    })?);
    clients.insert(bucket.to_owned(), client.clone());
    Ok(client)
}
