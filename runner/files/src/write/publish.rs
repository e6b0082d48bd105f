//! Gives staged files their names. The names depend only on the files given, and each file moves in one step that is
//! harmless to repeat, so a publication can be run again after a crash, or twice at once.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

use super::StagedFile;
use super::names::{Names, Window};
use crate::listing::{File, list};
use crate::location::split_name;
use crate::{Error, WriteSpec, local_path, resolve};

pub(super) const CONCURRENCY: usize = 16;

pub(super) struct Move {
    pub from: String,
    pub to: String,
    pub size: u64,
}

/// Takes all of a sink's files, in any order, and gives their published names.
pub async fn publish(spec: &WriteSpec, job: &str, files: &[StagedFile]) -> Result<Vec<String>, Error> {
    let names = Names::new(spec)?;
    let staging = names.staging(job);
    let (moves, counts) = plan(&names, &staging, files);
    // Once all have moved, the marker and the shards may be a twin's or a later run's, and must stay.
    let staged: HashSet<_> = list(&staging, |_: &str| true).await?.into_iter().map(|file| file.url).collect();
    if moves.is_empty() || moves.iter().any(|step| staged.contains(&step.from)) {
        delete(names.marker()).await?;
        let prefix = names.stem(None);
        let found = list(names.folder, move |name: &str| name.starts_with(&prefix)).await?;
        delete_all(superseded(&names, &counts, found)).await?;
    }
    run_all(moves.iter().map(Move::run).collect()).await?;
    Ok(moves.into_iter().map(|step| step.to).collect())
}

/// The moves, and the number of shards for each window.
fn plan(names: &Names, staging: &str, files: &[StagedFile]) -> (Vec<Move>, BTreeMap<Window, usize>) {
    let mut windows = BTreeMap::<_, BTreeMap<_, _>>::new();
    for file in files {
        windows.entry(file.window).or_default().extend(file.shards.iter().map(|shard| (&shard.name, shard.size)));
    }
    let (mut moves, mut counts) = (Vec::new(), BTreeMap::new());
    for (window, shards) in windows {
        let (stem, count) = (names.stem(window), shards.len());
        moves.extend(shards.into_iter().enumerate().map(|(index, (name, size))| Move {
            from: format!("{staging}{name}"),
            to: names.shard(&stem, index, count),
            size,
        }));
        counts.insert(window, count);
    }
    (moves, counts)
}

/// Those of `files` that an earlier run published for a time that this run covers, but never this run's own names.
fn superseded(names: &Names, counts: &BTreeMap<Window, usize>, mut files: Vec<File>) -> Vec<File> {
    let span = |window: Window| window.unwrap_or((i64::MIN, i64::MAX));
    // Each window's start, in order, with the latest end so far.
    let reach = counts.keys().map(|window| span(*window)).scan(i64::MIN, |latest, (start, end)| {
        *latest = end.max(*latest);
        Some((start, *latest))
    });
    let reach: Vec<_> = reach.collect();
    let overlaps = |(start, end): (i64, i64)| {
        reach[..reach.partition_point(|(ours, _)| *ours < end)].last().is_some_and(|(_, latest)| start < *latest)
    };
    files.retain(|file| {
        let shard = names.parse_shard(split_name(&file.url).1);
        shard.is_some_and(|shard| {
            (shard.run.is_some() || counts.get(&shard.window) != Some(&shard.count)) && overlaps(span(shard.window))
        })
    });
    files
}

impl Move {
    pub async fn run(&self) -> Result<(), Error> {
        if self.try_run().await? || File::find(&self.to).await?.is_some_and(|file| file.size == self.size) {
            return Ok(());
        }
        Err(Error::cannot(
            "publish",
            &self.to,
            format_args!("its staged file {} is gone; run the job afresh", self.from),
        ))
    }

    /// Whether there was a staged file to move.
    pub async fn try_run(&self) -> Result<bool, Error> {
        let (from, to) = (resolve(&self.from)?, resolve(&self.to)?);
        match from.store.rename(&from.path, &to.path).await {
            Ok(()) => Ok(true),
            // Stores differ in how they refuse to copy what is not there.
            Err(error) if File::find(&self.from).await?.is_some() => Err(Error::io("publish", &self.to, &error)),
            Err(_) => Ok(false),
        }
    }
}

/// Writes the marker, which has the name of one published file on each line.
pub async fn mark_success(spec: &WriteSpec, published: &[String]) -> Result<(), Error> {
    let marker = Names::new(spec)?.marker();
    let text: String = published.iter().flat_map(|url| [split_name(url).1, "\n"]).collect();
    let location = resolve(&marker)?;
    location.store.put(&location.path, text.into()).await.map(drop).map_err(|error| Error::io("write", &marker, &error))
}

/// Removes all that `job` has staged for this sink, and the folder that held it.
pub async fn discard(spec: &WriteSpec, job: &str) -> Result<(), Error> {
    let staging = Names::new(spec)?.staging(job);
    let Some(folder) = local_path(&staging) else {
        return delete_all(list(&staging, |_: &str| true).await?).await;
    };
    match tokio::fs::remove_dir_all(folder).await {
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err(Error::io("remove", &staging, &error))
        }
        _ => Ok(()),
    }
}

pub(super) async fn delete_all(files: Vec<File>) -> Result<(), Error> {
    run_all(files.into_iter().map(|file| delete(file.url)).collect()).await
}

async fn delete(url: String) -> Result<(), Error> {
    // `object_store` will not touch what an unfinished upload of its own has left on a disk.
    if let Some(path) = local_path(&url) {
        return match tokio::fs::remove_file(path).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("remove", &url, &error)),
            _ => Ok(()),
        };
    }
    let location = resolve(&url)?;
    match location.store.delete(&location.path).await {
        Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(Error::io("remove", &url, &error)),
    }
}

async fn run_all(steps: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    stream::iter(steps).buffer_unordered(CONCURRENCY).try_collect().await
}
