//! What a user asks for. The operator never writes it.

#![expect(clippy::duplicated_attributes, reason = "it takes printer columns of one type for duplicates")]

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar, LocalObjectReference, Volume, VolumeMount};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{MAX_THREADS, PipelineJobStatus, machine};

/// The pipeline, and the workers that run it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "weirline.dev",
    version = "v1alpha1",
    kind = "PipelineJob",
    shortname = "pj",
    namespaced,
    status = "PipelineJobStatus",
    doc = "An Apache Beam pipeline that runs on worker pods.",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Workers", type_ = "integer", json_path = ".status.workers.current"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Machine", type_ = "string", json_path = ".spec.workers.machineType", priority = "1"),
    printcolumn(name = "Watermark", type_ = "string", json_path = ".status.watermark", priority = "1"),
    printcolumn(name = "Failed step", type_ = "string", json_path = ".status.failedStep.name", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": format!(
        "self.autoscaling.initialWorkers * {} <= {MAX_THREADS}",
        machine::vcpus_in_cel("self.workers.machineType"),
    ),
    "message": format!("initialWorkers times the machine type's vCPUs may be at most {MAX_THREADS}"),
    "fieldPath": ".autoscaling.initialWorkers",
}, {
    "rule": "self.mode == oldSelf.mode",
    "message": "cannot change; delete the job and apply it again, or use another name",
    "fieldPath": ".mode",
    "reason": "FieldValueForbidden",
}, {
    "rule": "oldSelf.mode != 'Streaming' \
             || (has(self.storage) ? self.storage.url : '') == (has(oldSelf.storage) ? oldSelf.storage.url : '')",
    "message": "a streaming job's state cannot move; to start with no state elsewhere, delete the job and apply it again",
    "fieldPath": ".storage",
    "reason": "FieldValueForbidden",
}, {
    "rule": "!has(self.restoreFrom) || self.mode == 'Streaming'",
    "message": "only a job with mode: Streaming has state to restore",
    "fieldPath": ".restoreFrom",
    "reason": "FieldValueForbidden",
}]))]
pub struct PipelineJobSpec {
    /// The pipeline. A change starts a new run, also on a finished job. On a streaming job that has state, it needs
    /// restoreFrom.emptyInsteadOf.
    pub graph: Graph,
    /// How the pipeline runs. A Batch job reads its input to the end, publishes its output and finishes. A Streaming
    /// job publishes at each checkpoint, stalls where a Batch job would fail, and leaves its state when it is deleted.
    /// It cannot change.
    #[serde(default)]
    pub mode: Mode,
    /// The worker pods. A change replaces them, and the run resumes from its last checkpoint.
    #[serde(default)]
    pub workers: Workers,
    /// How many workers there are.
    #[serde(default)]
    pub autoscaling: Autoscaling,
    /// Where checkpoints are kept. The default is the chart's store or, if it names none, a PersistentVolumeClaim. On a
    /// Batch job a change starts a new run, and on a Streaming job it is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// The time between checkpoints, from 100ms to 24h, such as 10s or 1m30s.
    #[serde(default = "default_checkpoint_interval")]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,6}(ms|s|m|h)){1,4}$') \
                 && duration(self) >= duration('100ms') && duration(self) <= duration('24h')",
        "message": "must be from 100ms to 24h, in whole numbers with the units ms, s, m and h, such as 10s or 1m30s",
    }]))]
    pub checkpoint_interval: String,
    /// What a streaming job does about the state that an earlier run of its name left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_from: Option<RestoreFrom>,
}

impl PipelineJobSpec {
    pub fn restored_state(&self) -> Option<&str> {
        self.restore_from.as_ref()?.state.as_deref()
    }

    pub fn empty_instead_of(&self) -> Option<&str> {
        self.restore_from.as_ref()?.empty_instead_of.as_deref()
    }
}

const STATE_ID: &str = "^[0-9a-f-]{36}/[0-9]{1,10}$";

// Each choice names its state, so that one which stays in Git decides nothing about a later state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.state) != has(self.emptyInsteadOf)",
    "message": "set exactly one of state and emptyInsteadOf",
}]))]
pub struct RestoreFrom {
    /// Resume this retained state, with the graph that it had. The Stalled condition gives the ID, which is UID/RUN.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 47), regex(pattern = STATE_ID))]
    pub state: Option<String>,
    /// Start with no state, and leave this one unused in the store: a retained one, or status.storage.stateId.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 47), regex(pattern = STATE_ID))]
    pub empty_instead_of: Option<String>,
}

fn default_checkpoint_interval() -> String {
    "10s".into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.command), has(self.yamlFile), has(self.yaml)].filter(set, set).size() <= 1",
        "message": "set at most one of command, yamlFile and yaml",
    },
    {
        "rule": "has(self.yaml) || has(self.image)",
        "message": "name the image that holds the command, the yamlFile or a Flex Template, or give inline yaml",
        "fieldPath": ".image",
        "reason": "FieldValueRequired",
    },
    {
        "rule": "!has(self.args) || !(has(self.yaml) || has(self.yamlFile))",
        "message": "args are for a command or a Flex Template; give Beam YAML its values in parameters",
        "fieldPath": ".args",
        "reason": "FieldValueForbidden",
    },
]))]
pub struct Graph {
    /// The container image that holds the program and its Beam SDK, or yamlFile. Steps of Beam YAML that are not native
    /// run in its Python SDK. With none of command, yamlFile and yaml, it is a Flex Template, whose FLEX_TEMPLATE_*
    /// variables name the program. Its entrypoint is not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub image: Option<String>,
    /// A Beam program in the image, such as [python, main.py] or [java, -jar, app.jar]. No shell reads it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// The arguments of the command or the Flex Template.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// The pipeline in Beam YAML, as a string.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 524_288))]
    pub yaml: Option<String>,
    /// The path of a Beam YAML file in the image: at most 1 MiB, and readable by user 65532.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub yaml_file: Option<String>,
    /// Jinja variables for YAML. A program gets each as --name=value, after args. Values are strings, so quote numbers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

impl Graph {
    /// Whether running a command or a Flex Template gives the pipeline.
    pub fn is_program(&self) -> bool {
        self.yaml.is_none() && self.yaml_file.is_none()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Batch,
    Streaming,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Workers {
    /// The CPU and memory of each worker: a Compute Engine name such as n2-highmem-4, e2-small or n2-custom-6-3072, or
    /// a name from the chart's machineTypes. A worker runs one thread for each vCPU.
    #[schemars(length(min = 1, max = 63), extend("x-kubernetes-validations" = machine::cel_rules()))]
    pub machine_type: String,
    /// In GiB, the size of the job's own claim (default 25) or, where a store is named, of each worker's /tmp (by
    /// default neither reserved nor limited).
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65_536))]
    pub disk_size_gb: Option<i32>,
    /// The pods' ServiceAccount. Its API token is not mounted unless podTemplate asks for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
    /// Environment variables of the worker and sdk containers, such as the store's credentials.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// Secrets and ConfigMaps whose keys become environment variables of the worker and sdk containers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<EnvFromSource>,
    /// Volumes of each pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Volume>,
    /// Where the worker and sdk containers mount the volumes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volume_mounts: Vec<VolumeMount>,
    /// Secrets for pulling the runner's image and the graph's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// A PodTemplateSpec that is merged over each pod. The runner's container is named worker, and a
    /// program's is named sdk. An unknown key stalls the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schemaless")]
    pub pod_template: Option<Value>,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            machine_type: "n1-standard-1".into(),
            disk_size_gb: None,
            service_account_name: None,
            env: Vec::new(),
            env_from: Vec::new(),
            volumes: Vec::new(),
            volume_mounts: Vec::new(),
            image_pull_secrets: Vec::new(),
            pod_template: None,
        }
    }
}

/// A pod's schema would take the CRD past the size that `kubectl apply` can record. The value is atomic so that
/// `managedFields` does not repeat its nesting, which has no bound.
fn schemaless(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Autoscaling {
    /// How the number of workers is chosen. None holds initialWorkers.
    pub algorithm: Algorithm,
    /// The number of workers. A change replaces the pods, and the run resumes from its last checkpoint.
    #[schemars(range(min = 1, max = MAX_THREADS))]
    pub initial_workers: i32,
}

impl Default for Autoscaling {
    fn default() -> Self {
        Self { algorithm: Algorithm::None, initial_workers: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Algorithm {
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Storage {
    /// s3://BUCKET/PREFIX, or file:///PATH on a mounted volume that all workers share. A run keeps its state under
    /// NAMESPACE/NAME/UID/RUN there.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = json!([{
        "rule": "self.matches('^(s3://[A-Za-z0-9._-]+(/[^?#]*)?|file:///[^?#]+)$')",
        "message": "must be s3://BUCKET/PREFIX, or file:///PATH on a mounted volume, with no credentials or query",
    }])))]
    pub url: String,
}
