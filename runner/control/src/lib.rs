//! What the operator and the runner say to each other.
//!
//! The operator gives each worker pod a [`WorkerConfig`] and a TLS identity, and learns everything else from the
//! [`Report`] of worker 0. Nothing here does I/O, so that neither side pulls in the other's dependencies.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Worker 0 answers a [`Hello`] here, over mutual TLS, in lines of JSON.
pub const CONTROL_PORT: u16 = 7070;
/// Workers exchange records here, over mutual TLS.
pub const EXCHANGE_PORT: u16 = 7071;
/// Each worker's supervisor answers `GET /healthz` here.
pub const HEALTH_PORT: u16 = 7072;

/// The DNS name in the operator's certificate, which may ask for a [`Report`] and nothing else.
pub const OPERATOR_TLS_NAME: &str = "operator.weirline.dev";

/// A batch job fails at this many failures in a row with no checkpoint between them, as on Dataflow.
pub const MAX_FAILURES: u32 = 4;

/// In a job's store, for the data that came after its window's allowed lateness.
pub const LATE_FOLDER: &str = "late";

/// The same for every worker of a pod set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkerConfig {
    pub pipeline: PipelineSource,
    /// Jinja variables, or a program's options.
    pub parameters: BTreeMap<String, String>,
    #[serde(default)]
    pub mode: Mode,
    /// Where this run of the job keeps its state. No other run may use it.
    pub storage_url: String,
    /// Only workers of one pod set join each other.
    pub pod_set: u32,
    pub workers: usize,
    /// Threads in each worker.
    pub threads: usize,
    #[serde(with = "humantime_serde")]
    pub checkpoint_interval: Duration,
    /// The pod's volume mounts. A local sink must lie on one that is durable.
    pub mounts: Vec<Mount>,
    pub tls: TlsConfig,
    /// Present if the pod has a container with a Beam SDK.
    #[serde(default)]
    pub sdk: Option<SdkContainer>,
    /// Present if the run's state outlives its job.
    #[serde(default)]
    pub stream: Option<StreamConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamConfig {
    /// The folder that all jobs of this name share.
    pub url: String,
    /// The path from there to `storage_url`.
    pub state_id: String,
    pub graph_hash: String,
    /// The retained state that this run may leave behind.
    pub empty_instead_of: Option<String>,
}

/// The last run of a stream that started under a job's name. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRun {
    pub state_id: String,
    pub graph_hash: String,
    pub pod_set: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Batch,
    /// Sources may be endless, output is published at each checkpoint, and a failure stalls the job instead of ending it.
    Streaming,
}

/// The container that runs the graph image under `weirline-agent serve`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SdkContainer {
    /// Where the agent listens.
    pub socket: PathBuf,
    /// What the pod has, against which a pipeline's resource hints are checked.
    pub memory_bytes: u64,
    pub accelerators: u64,
    /// Its own volume mounts, on which the sinks of an SDK must lie.
    pub mounts: Vec<Mount>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PipelineSource {
    /// Beam YAML, before Jinja.
    Yaml(String),
    /// A file that holds it. Only worker 0 reads it.
    YamlFile(PathBuf),
    /// A Beam program, which gets `args` and then each parameter as `--name=value`. Without a `command`, the graph
    /// image is a Flex Template.
    Program { command: Vec<String>, args: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub path: PathBuf,
    /// Whether it is writable, shared by the workers, and outlives their pods.
    pub durable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TlsConfig {
    /// Holds `ca.crt`, `tls.crt` and `tls.key`, in PEM, as a `kubernetes.io/tls` Secret does.
    pub dir: PathBuf,
    /// The DNS name in the job's certificate. A peer whose certificate lacks it is not of this job.
    pub name: String,
}

/// The first line on a connection to [`CONTROL_PORT`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hello {
    /// Asks for one line that holds a [`Report`].
    Report,
    /// A worker offers itself for the next attempt.
    #[serde(rename_all = "camelCase")]
    Join { pod_set: u32, index: usize },
}

/// How a job is doing.
///
/// When the job ends, worker 0 writes its last report as its container's termination message and exits with 0, also
/// if the job failed. So Kubernetes keeps the outcome while the operator is down, and restarts only what crashed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub state: JobState,
    /// Counted from the job's start, so that a restore counts no record twice.
    pub records: RecordCounts,
    /// Whether some steps run in an SDK. Their sources and sinks are steps like any other, so `records` misses them.
    pub is_portable: bool,
    /// How many checkpoints have been committed.
    pub checkpoints: u64,
    /// How many times the workers went back to a checkpoint, or to the start.
    pub restarts: u64,
    /// The last failure, while it is being retried, or else what keeps the job from going on.
    pub retrying: Option<Failure>,
    /// Of all sources, once one has said.
    pub backlog: Option<Backlog>,
    /// The least among the unbounded sources, in milliseconds since 1970, once each has one.
    pub watermark: Option<i64>,
    /// The unfinished run that keeps this one from starting with no state.
    pub retained: Option<StoredRun>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobState {
    /// Building the graph, or waiting for workers to join.
    #[default]
    Starting,
    Running,
    /// All output is published.
    Succeeded,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordCounts {
    pub read: u64,
    pub written: u64,
    /// Sent to an `error_handling` output.
    pub errors: u64,
    /// Dropped after their window's allowed lateness, and kept under `late/` in the job's store.
    pub late: u64,
}

/// What sources have left to read. Kafka counts it in records, and files in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    pub records: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub reason: FailureReason,
    pub step: Option<String>,
    /// Names the cause and the next step. It never holds a record's contents: more people can read status than data.
    pub message: String,
    /// How many times in a row it happened.
    pub count: u32,
}

/// Serves as the reason of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureReason {
    /// Refused before any data was processed.
    InvalidPipeline,
    StepFailed,
    /// The job's own store cannot be used.
    StorageFailed,
    WorkerCrashed,
    /// Some workers have not joined for a long while.
    WorkersMissing,
    /// A step is waiting for a broker or a store that is slow or absent.
    StepBlocked,
    /// Kafka has deleted records that the job has yet to read.
    OffsetsDeleted,
    /// An earlier stream of this name left state, which must be taken or passed over by name.
    RetainedState,
    /// A stream's checkpoints have gone from its store.
    StateMissing,
}
