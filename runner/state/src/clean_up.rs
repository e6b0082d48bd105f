//! Deletes the files that no attempt can need any more. Only an attempt that has just committed may.
//!
//! Every name starts with the attempt that wrote it. Files of later attempts stay, and so do those of this one that may
//! yet be committed: runs from after the barrier, and every file of a table that its worker has not given up.

use std::collections::BTreeSet;
use std::{fs, io};

use crate::manifest::TABLES;
use crate::run_file::{self, RunName};
use crate::{Checkpoint, Error, JobStore};

/// Listing the tables takes time that grows with them, and finds only what other attempts have left.
const COMMITS_BETWEEN_SWEEPS: u32 = 256;

#[derive(Debug, Default)]
pub(crate) struct Garbage {
    /// Files of tables that a commit has let go.
    tables: BTreeSet<String>,
    commits_until_sweep: u32,
}

/// One clean-up, after the commit of the barrier that ended `epoch`. The last epoch of all stands for the job's end.
pub(crate) struct CleanUp {
    attempt: u64,
    epoch: u64,
    tables: BTreeSet<String>,
    sweeps: bool,
}

impl Garbage {
    pub fn note_commit(&mut self, old: &Checkpoint, new: &Checkpoint) {
        let obsolete = new.tables.iter().flat_map(|part| &part.obsolete);
        self.tables.extend(old.table_files().chain(obsolete).cloned());
        for name in new.table_files() {
            self.tables.remove(name);
        }
        self.commits_until_sweep = self.commits_until_sweep.saturating_sub(1);
    }

    pub fn plan(&self, attempt: u64, epoch: u64) -> CleanUp {
        let sweeps = self.commits_until_sweep == 0 || epoch == u64::MAX;
        CleanUp { attempt, epoch, tables: self.tables.clone(), sweeps }
    }

    pub fn note_done(&mut self, done: &CleanUp) {
        self.tables.retain(|name| !done.tables.contains(name));
        if done.sweeps {
            self.commits_until_sweep = COMMITS_BETWEEN_SWEEPS;
        }
    }
}

impl CleanUp {
    /// The paths to delete, given the committed `checkpoint`.
    pub async fn find(&self, store: &JobStore, checkpoint: &Checkpoint) -> Result<Vec<String>, Error> {
        let tables = async { if self.sweeps { store.list(TABLES).await } else { Ok(Vec::new()) } };
        let (runs, tables) = futures::try_join!(store.list(run_file::FOLDER), tables)?;

        let stages = checkpoint.stages.values();
        let needed = stages.flat_map(|stage| &stage.state.runs).map(|run| &run.name).chain(checkpoint.table_files());
        let needed: BTreeSet<_> = needed.collect();
        let runs = runs.iter().filter(|run| self.is_past_run(run) && !needed.contains(run));
        let swept = tables.iter().filter(|file| self.is_past_table_file(file) && !needed.contains(file));
        let tables: BTreeSet<_> = swept.chain(&self.tables).collect();
        Ok(runs.map(|run| run_file::path(run)).chain(tables.iter().map(|file| format!("{TABLES}/{file}"))).collect())
    }

    /// A local store writes `NAME#1` and then renames it. It neither lists nor deletes what a crash leaves of those.
    pub async fn remove_unfinished_uploads(&self, store: &JobStore) -> io::Result<()> {
        let Some(root) = store.folder.as_ref().filter(|_| self.sweeps) else { return Ok(()) };
        for folder in [run_file::FOLDER, TABLES] {
            let folder = root.join(folder);
            let list = move || fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>();
            let files = match tokio::task::spawn_blocking(list).await? {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                files => files?,
            };
            for file in files {
                let is_past = |(name, _)| self.is_past_run(name) || self.is_past_table_file(name);
                if file.file_name().to_string_lossy().split_once('#').is_some_and(is_past) {
                    tokio::fs::remove_file(file.path()).await?;
                }
            }
        }
        Ok(())
    }

    fn is_past_run(&self, name: &str) -> bool {
        RunName::parse(name).is_some_and(|run| (run.attempt, run.epoch) <= (self.attempt, self.epoch))
    }

    fn is_past_table_file(&self, name: &str) -> bool {
        let stem = name.strip_suffix(".sst").or_else(|| name.strip_suffix(".manifest"));
        let attempt = stem.and_then(|stem| stem.split_once('-')?.0.parse::<u64>().ok());
        attempt.is_some_and(|attempt| (attempt, u64::MAX) <= (self.attempt, self.epoch))
    }
}
