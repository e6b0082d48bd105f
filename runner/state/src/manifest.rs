//! What a manifest holds. These are stored formats.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weirline_control::Failure;
use weirline_model::{Counts, KeyGroup, Snapshot};

/// The folder of the files that a [`TableCheckpoint`] names.
pub(crate) const TABLES: &str = "tables";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The number of the manifest with which the writing attempt claimed the store: its fencing token.
    pub attempt: u64,
    /// Tells an attempt's own manifest, which a retried request finds in place, from a rival's of the same number.
    pub writer: Uuid,
    pub pod_set: u32,
    pub job: Job,
}

/// Where one run of a pipeline stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Keeps this run's unpublished output apart from any other's.
    pub id: Uuid,
    /// The document that holds the pipeline, once it is staged.
    pub pipeline: Option<String>,
    pub progress: Progress,
    pub checkpoint: Checkpoint,
    pub checkpoints: u64,
    /// How many attempts have started workers.
    pub starts: u64,
}

impl Job {
    pub fn unstarted() -> Self {
        let (progress, checkpoint) = (Progress::Processing, Checkpoint::default());
        Self { id: Uuid::new_v4(), pipeline: None, progress, checkpoint, checkpoints: 0, starts: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Processing,
    /// The checkpoint is the final one, and its output may be partly published.
    Publishing,
    Succeeded,
    Failed(Failure),
}

/// The state of a job at one barrier, by the names of its stages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub stages: BTreeMap<String, StageCheckpoint>,
    /// One for each worker that has any rows in tables.
    pub tables: Vec<TableCheckpoint>,
}

/// The tables of all stages, for the key groups of one worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableCheckpoint {
    pub key_groups: Range<KeyGroup>,
    /// The file that holds SlateDB's manifest.
    pub manifest: String,
    pub checksum: u64,
    /// The SSTs of that manifest and those that the worker is still using, with their sizes.
    pub files: BTreeMap<String, u64>,
    /// The SSTs that the worker has given up since its last checkpoint.
    pub obsolete: Vec<String>,
}

impl TableCheckpoint {
    pub(crate) fn overlap(&self, groups: &Range<KeyGroup>) -> Option<Range<KeyGroup>> {
        Some(self.key_groups.start.max(groups.start)..self.key_groups.end.min(groups.end))
            .filter(|both| !both.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StageCheckpoint {
    pub state: Snapshot,
    pub counts: Counts,
}

impl Checkpoint {
    /// Adds the part of another thread or worker.
    pub fn extend(&mut self, other: Self) {
        self.tables.extend(other.tables);
        for (name, part) in other.stages {
            let stage = self.stages.entry(name).or_default();
            stage.state.extend(part.state);
            stage.counts.add(&part.counts);
        }
    }

    /// The counts alone.
    pub fn without_state(&self) -> Self {
        let counts_of =
            |stage: &StageCheckpoint| StageCheckpoint { counts: stage.counts.clone(), ..Default::default() };
        let stages = self.stages.iter().map(|(name, stage)| (name.clone(), counts_of(stage))).collect();
        Self { stages, tables: Vec::new() }
    }

    pub(crate) fn table_files(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().flat_map(|part| part.files.keys().chain([&part.manifest]))
    }
}
