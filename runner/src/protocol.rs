//! What the coordinator and the workers say to each other during one attempt. Each attempt has its own links, so a
//! message never needs to say which attempt it belongs to.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weirline_control::Mode;
use weirline_jobs::ArtifactStore;
use weirline_model::{Counts, Reading, StageError, Timestamp};
use weirline_state::{Checkpoint, JobStore};

use crate::link::Link;
use crate::staging::StagedPipeline;

/// The coordinator's end of a link.
pub type ToWorker = Link<Directive, Event>;
pub type ToCoordinator = Link<Event, Directive>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Directive {
    /// Answered with [`Event::Listening`].
    Start(Arc<Start>),
    /// Where every worker listens, by index. A lone worker listens nowhere.
    Connect(Vec<Option<SocketAddr>>),
    /// Answered with an [`Event::Snapshot`] from each worker, once all that it names is durable.
    Barrier,
    /// The checkpoint of the last barrier is committed.
    Committed,
    /// Those of whole sources, by their steps.
    Watermarks(BTreeMap<String, Timestamp>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub storage: Storage,
    pub attempt: u64,
    pub job: Uuid,
    pub mode: Mode,
    pub workers: usize,
    pub threads: usize,
    pub pipeline: Arc<StagedPipeline>,
    /// Whether any step runs in an SDK, or between those that do.
    pub is_portable: bool,
    pub checkpoint: Checkpoint,
}

/// Counts start at zero with the attempt.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Listening(Option<SocketAddr>),
    Pulse(Pulse),
    Snapshot(Checkpoint),
    /// A stage is waiting for the barrier that will end this epoch.
    CheckpointWanted(u64),
    /// All workers have done all their work.
    Finished,
    StepFailed {
        step: String,
        error: StageError,
    },
    /// A snapshot cannot be made durable.
    StorageFailed(StageError),
    /// Another worker cannot be reached, which usually has a cause of its own.
    PeerLost(String),
    Crashed(String),
}

/// How one thread is doing. It is sent a few times a second, if it has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub thread: usize,
    pub stages: Vec<(String, Counts)>,
    /// By step.
    pub readings: BTreeMap<String, Reading>,
    /// The first step that a barrier is waiting for.
    pub in_the_way: Option<String>,
}

/// Where a job keeps its state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Storage {
    Url(String),
    /// A folder that goes with the process, so that nothing needs to reach the disk.
    Temporary(PathBuf),
}

#[derive(Clone)]
pub struct Stores {
    pub state: JobStore,
    pub artifacts: ArtifactStore,
}

impl Storage {
    pub fn url(&self) -> String {
        match self {
            Self::Url(url) => url.clone(),
            Self::Temporary(dir) => dir.display().to_string(),
        }
    }

    pub fn open(&self) -> anyhow::Result<Stores> {
        let (objects, root): (Arc<dyn ObjectStore>, _) = match self {
            Self::Url(url) => {
                let location = weirline_files::resolve(url)?;
                (location.store, location.path)
            }
            Self::Temporary(dir) => (Arc::new(LocalFileSystem::new_with_prefix(dir)?), Path::default()),
        };
        let folder = match self {
            Self::Url(url) => weirline_files::local_path(url),
            Self::Temporary(dir) => Some(dir.clone()),
        };
        let artifacts = ArtifactStore::new(Arc::clone(&objects), root.clone());
        Ok(Stores { state: JobStore::new(objects, root).in_folder(folder), artifacts })
    }
}
