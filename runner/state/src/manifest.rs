//! What a manifest holds. These are stored formats.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weirline_control::Failure;
use weirline_model::{Counts, Snapshot};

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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StageCheckpoint {
    pub state: Snapshot,
    pub counts: Counts,
}

impl Checkpoint {
    /// Adds another thread's part.
    pub fn extend(&mut self, other: Self) {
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
        Self { stages: self.stages.iter().map(|(name, stage)| (name.clone(), counts_of(stage))).collect() }
    }
}
