//! The objects that a job is made of. Pure: a spec and the intent recorded in status always give the same objects.

mod clean_up;
mod pod;
mod resources;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{
    ConfigMap, Container, PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod, Secret, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use url::Url;
use weirline_api::{JOB_LABEL, Mode, StorageStatus};
use weirline_control::{PipelineSource, SdkContainer, StreamConfig, TlsConfig, WorkerConfig};

use crate::job::Job;
use crate::pki::Identity;
use crate::validate::ValidSpec;

pub const WORKER: &str = "worker";
pub const INSTALL_AGENT: &str = "install-agent";
pub const HAND_OVER: &str = "hand-over";
pub const SDK: &str = "sdk";
/// The operator's containers, in the order in which they start.
pub const CONTAINERS: [&str; 4] = [INSTALL_AGENT, HAND_OVER, SDK, WORKER];

const CLAIM_DIR: &str = "/job";
const CONFIG_DIR: &str = "/etc/weirline/config";
const CONFIG_FILE: &str = "worker.json";
const TLS_DIR: &str = "/etc/weirline/tls";
const AGENT_DIR: &str = "/.weirline";
const GRAPH_FILE: &str = "/.weirline/pipeline.yaml";
const AGENT_SOCKET: &str = "/.weirline/agent.sock";

/// Dataflow's default for a batch worker.
const DEFAULT_CLAIM_GB: i32 = 25;

/// Where run number `run` keeps its state, given the store that the job or the chart names.
pub fn storage(job: &Job, store: Option<&str>, run: i32) -> StorageStatus {
    let path = format!("{}/{run}", job.id());
    let state_id = job.is_streaming().then(|| path.clone());
    let Some(store) = store else {
        let fate = if job.is_streaming() { "stay when the job is deleted" } else { "are deleted with the job" };
        return StorageStatus {
            url: format!("file://{CLAIM_DIR}/.weirline/{}", state_id.clone().unwrap_or(run.to_string())),
            state_id,
            claim_name: Some(job.claim_name()),
            message: Some(format!(
                "No store is named, so the workers share one node and this claim, mounted at {CLAIM_DIR}. The claim \
                 and any output on it {fate}."
            )),
        };
    };
    let (store, namespace) = (store.trim_end_matches('/'), job.namespace().unwrap_or_default());
    let url = format!("{store}/{namespace}/{}/{path}", job.name_any());
    StorageStatus { url, state_id, claim_name: None, message: None }
}

pub fn secret(job: &Job, identity: Identity) -> Secret {
    let files = [("ca.crt", identity.ca), ("tls.crt", identity.certificate), ("tls.key", identity.key)];
    Secret {
        metadata: metadata(job, job.secret_name()),
        type_: Some("kubernetes.io/tls".into()),
        immutable: Some(true),
        data: Some(files.into_iter().map(|(name, pem)| (name.into(), ByteString(pem.into()))).collect()),
        ..Default::default()
    }
}

pub fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a Container> {
    let spec = pod.spec.as_ref()?;
    spec.containers.iter().chain(spec.init_containers.iter().flatten()).find(|container| container.name == name)
}

fn metadata(job: &Job, name: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        namespace: job.namespace(),
        labels: Some(BTreeMap::from([(JOB_LABEL.into(), job.name_any())])),
        owner_references: Some(vec![job.owner_reference()]),
        ..Default::default()
    }
}

/// Everything that one set of worker pods is made from.
#[derive(Clone, Debug)]
pub struct PodSet<'a> {
    pub job: &'a Job,
    pub valid: ValidSpec,
    pub number: i32,
    pub storage: StorageStatus,
    pub runner_image: String,
    /// By its digest, once that is known.
    pub graph_image: Option<String>,
    pub image_pull_policy: &'a str,
    pub graph_hash: String,
    /// Whether a stream must find state in its store.
    pub resumes: bool,
}

impl PodSet<'_> {
    pub fn workers(&self) -> i32 {
        self.valid.spec.autoscaling.initial_workers
    }

    pub fn claim_gb(&self) -> i32 {
        self.valid.spec.workers.disk_size_gb.unwrap_or(DEFAULT_CLAIM_GB)
    }

    pub fn claim(&self) -> PersistentVolumeClaim {
        let requests = BTreeMap::from([("storage".into(), Quantity(format!("{}Gi", self.claim_gb())))]);
        let mut metadata = metadata(self.job, self.job.claim_name());
        metadata.owner_references.take_if(|_| self.job.is_streaming());
        PersistentVolumeClaim {
            metadata,
            spec: Some(PersistentVolumeClaimSpec {
                access_modes: Some(vec!["ReadWriteOnce".into()]),
                resources: Some(VolumeResourceRequirements { requests: Some(requests), limits: None }),
                ..Default::default()
            }),
            status: None,
        }
    }

    pub fn config_map(&self) -> serde_json::Result<ConfigMap> {
        let graph = &self.valid.spec.graph;
        let pod = self.pod(0);
        let config = WorkerConfig {
            mode: match self.valid.spec.mode {
                Mode::Batch => weirline_control::Mode::Batch,
                Mode::Streaming => weirline_control::Mode::Streaming,
            },
            stream: self.stream(),
            pipeline: match (&graph.yaml, &graph.yaml_file) {
                (Some(yaml), _) => PipelineSource::Yaml(yaml.clone()),
                (None, Some(_)) => PipelineSource::YamlFile(GRAPH_FILE.into()),
                (None, None) => PipelineSource::Program { command: graph.command.clone(), args: graph.args.clone() },
            },
            parameters: graph.parameters.clone(),
            storage_url: self.storage.url.clone(),
            pod_set: self.number.unsigned_abs(),
            workers: self.workers().unsigned_abs() as usize,
            threads: self.valid.machine.threads() as usize,
            checkpoint_interval: self.valid.checkpoint_interval,
            mounts: pod::mounts(&pod, WORKER),
            sdk: container(&pod, SDK).map(|sdk| SdkContainer {
                socket: AGENT_SOCKET.into(),
                memory_bytes: match container(&pod, WORKER).map_or(0, resources::memory) {
                    share if graph.is_program() => share.saturating_add(resources::memory(sdk)),
                    whole => whole.max(resources::memory(sdk)),
                },
                accelerators: resources::accelerators(sdk),
                mounts: pod::mounts(&pod, SDK),
            }),
            tls: TlsConfig { dir: TLS_DIR.into(), name: self.job.tls_name() },
        };
        Ok(ConfigMap {
            metadata: metadata(self.job, self.job.config_name(self.number)),
            immutable: Some(true),
            data: Some(BTreeMap::from([(CONFIG_FILE.into(), serde_json::to_string(&config)?)])),
            binary_data: None,
        })
    }

    fn stream(&self) -> Option<StreamConfig> {
        let state_id = self.storage.state_id.clone()?;
        Some(StreamConfig {
            url: self.storage.url.strip_suffix(&format!("/{state_id}"))?.into(),
            state_id,
            graph_hash: self.graph_hash.clone(),
            empty_instead_of: self.valid.spec.empty_instead_of().map(String::from),
        })
    }

    /// Refuses a local store that a replaced pod, or a second worker, would not find.
    pub fn check_storage(&self) -> Result<(), String> {
        let url = &self.storage.url;
        let parsed = Url::parse(url).map_err(|error| format!("storage.url: {url}: {error}"))?;
        if parsed.scheme() != "file" {
            return Ok(());
        }
        let path: PathBuf = parsed.to_file_path().unwrap_or_default();
        let mounts = pod::mounts(&self.pod(0), WORKER);
        let under = mounts.iter().filter(|mount| path.starts_with(&mount.path));
        if under.max_by_key(|mount| mount.path.components().count()).is_some_and(|mount| mount.durable) {
            return Ok(());
        }
        Err(format!(
            "storage.url: {url} is not on a volume that is writable, shared by the workers and outlives their pods. \
             Mount a PersistentVolumeClaim there with spec.workers.volumes and volumeMounts, or use s3://"
        ))
    }
}
