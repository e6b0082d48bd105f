//! What the operator has decided and seen. Nothing in it grows with the job's size or age.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the job is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PipelineJobStatus {
    /// The generation of the spec that this status describes, or -1 until the operator has seen the job.
    pub observed_generation: i64,
    /// Pending until a worker runs, Starting until the workers have joined, then Running, and Succeeded or Failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Ready, Reconciling and Stalled, as kstatus reads them; Complete and Failed, to wait on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The worker pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers: Option<WorkerCounts>,
    /// The step that failed the job, or that is being retried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_step: Option<FailedStep>,
    /// Records of this run, for Beam YAML only. Counts refresh with each transition, and otherwise once a minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<Records>,
    /// What a streaming job's sources have left to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backlog: Option<Backlog>,
    /// The event time up to which a streaming job's slowest source has been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Time>,
    /// Records that came after their window's allowed lateness, if any did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late: Option<Late>,
    /// How many checkpoints this run has committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoints: Option<i64>,
    /// How many times the workers went back to a checkpoint, or to the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<i64>,
    /// When the counts, the backlog or the watermark last changed here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refresh_time: Option<Time>,
    /// Crashes of the pods' containers, such as out-of-memory kills.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crashes: Option<Crashes>,
    /// When this run was started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When this run succeeded or failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Where this run keeps its state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<StorageStatus>,
    /// The runner's image. It is fixed for the run, so that upgrading the operator restarts nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner_image: Option<String>,
    /// A program's image by its digest, as worker 0 first got it from a registry. The run's later pods use it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph_image: Option<String>,
    /// The number of this run, from 1. Each run starts with no state, unless restoreFrom gives it some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<i32>,
    /// A digest of the graph and storage that this run was started for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_hash: Option<String>,
    /// The number of the current set of worker pods, from 1. It goes on counting across runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_set: Option<i32>,
    /// A digest of the settings that the current pods were made for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_set_hash: Option<String>,
}

impl PipelineJobStatus {
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Some(Phase::Succeeded | Phase::Failed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Starting,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerCounts {
    /// How many are running.
    pub current: i32,
    /// How many there should be: none once the job has finished.
    pub desired: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedStep {
    /// The step's name in the pipeline.
    pub name: String,
    /// What went wrong.
    pub message: String,
    /// How many times in a row it failed.
    pub count: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Records {
    /// Read by sources.
    pub read: i64,
    /// Written by sinks.
    pub written: i64,
    /// Sent to an error_handling output.
    pub errors: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Backlog {
    /// In Kafka.
    pub records: i64,
    /// In files.
    pub bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Late {
    /// How many.
    pub records: i64,
    /// Where they are kept, in a folder for each step, as the workers see it.
    pub url: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Crashes {
    /// How many were seen with no checkpoint between them. At 4, a Batch job fails and a Streaming job stalls.
    pub in_a_row: i64,
    /// The most that any one of the current pods has had.
    pub worst_pod: i64,
    /// How many checkpoints had been committed at the last crash.
    pub at_checkpoint: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageStatus {
    /// The run's own prefix, as the workers see it.
    pub url: String,
    /// The name of a streaming job's state in restoreFrom, which is also the end of url.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 47))]
    pub state_id: Option<String>,
    /// The job's own PersistentVolumeClaim, where no store is named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_name: Option<String>,
    /// What follows from having a claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
