//! Publishes the files of a stream as it runs. A file's name says which run, attempt and writer made it, so that no two
//! share one, and publishing only ever adds to a folder.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};

use super::StagedFile;
use super::names::Names;
use super::publish::{CONCURRENCY, Move, delete_all};
use crate::listing::list;
use crate::location::split_name;
use crate::{Error, WriteSpec};

/// Names a stream's file for [`super::Writer::create`]. `owner` is the part of the job's state that will list it.
pub fn rolled_name(attempt: u64, serial: u64, owner: u16) -> String {
    format!("{attempt}.{serial:06}.{owner}")
}

/// The attempt and the owner in the name of a staged shard.
fn maker(name: &str) -> Option<(u64, u16)> {
    let mut parts = name.split('.');
    Some((parts.next()?.parse().ok()?, parts.nth(1)?.parse().ok()?))
}

/// Gives committed files their names. If that `may_be_done` already, a file that is in neither place is no error, since
/// a consumer may have taken it away.
pub async fn release(spec: &WriteSpec, job: &str, files: &[StagedFile], may_be_done: bool) -> Result<(), Error> {
    let names = Names::new(spec)?;
    let staging = names.staging(job);
    let mut moves = Vec::new();
    for file in files {
        for (index, shard) in file.shards.iter().enumerate() {
            let writer = shard.name.rsplit_once('.').map_or("", |(writer, _)| writer);
            let to = names.shard(&names.rolled_stem(file.window, job, writer), index, file.shards.len());
            let step = Move { from: format!("{staging}{}", shard.name), to, size: shard.size };
            moves.push(async move { if may_be_done { step.try_run().await.map(drop) } else { step.run().await } });
        }
    }
    stream::iter(moves).buffer_unordered(CONCURRENCY).try_collect().await
}

/// Removes what attempts before `attempt` staged for `owners`. Their committed files must have been released.
pub async fn sweep(spec: &WriteSpec, job: &str, attempt: u64, owners: Range<u16>) -> Result<(), Error> {
    let is_dead =
        move |name: &str| maker(name).is_some_and(|(made_by, owner)| made_by < attempt && owners.contains(&owner));
    delete_all(list(&Names::new(spec)?.staging(job), is_dead).await?).await
}

/// The files that `job` has released, and that are still there.
pub async fn released(spec: &WriteSpec, job: &str) -> Result<Vec<String>, Error> {
    let names = Names::new(spec)?;
    let prefix = names.stem(None);
    let found = list(names.folder, move |name: &str| name.starts_with(&prefix)).await?;
    Ok(found.into_iter().map(|file| file.url).filter(|url| names.is_rolled_by(split_name(url).1, job)).collect())
}
