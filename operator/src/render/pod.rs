//! A worker pod: the operator's defaults, then `podTemplate` over them, then the constraints that must hold.

use std::collections::BTreeMap;

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{
    Capabilities, ConfigMapVolumeSource, Container, ContainerPort, EmptyDirVolumeSource, EnvVar, EnvVarSource,
    HTTPGetAction, ObjectFieldSelector, PersistentVolumeClaimVolumeSource, Pod, PodAffinityTerm, PodSecurityContext,
    PodSpec, Probe, SeccompProfile, SecretVolumeSource, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use weirline_control::{CONTROL_PORT, EXCHANGE_PORT, HEALTH_PORT, Mount};

use super::{
    AGENT_DIR, AGENT_SOCKET, CLAIM_DIR, CONFIG_DIR, CONFIG_FILE, CONTAINERS, GRAPH_FILE, HAND_OVER, INSTALL_AGENT,
    PodSet, SDK, TLS_DIR, WORKER, metadata, resources,
};

const USER: i64 = 65532;
const HOSTNAME: &str = "kubernetes.io/hostname";
const UID_LABEL: &str = "weirline.dev/job-uid";
const INDEX_LABEL: &str = "weirline.dev/worker";
const AGENT_VOLUME: &str = "weirline-agent";
/// The `boot` of Beam's Python images stops if it cannot write here.
const BOOT_VENV_DIR: &str = "/opt/apache/beam-venv";

impl PodSet<'_> {
    pub fn pod(&self, index: i32) -> Pod {
        let template = self.valid.template.clone();
        let mut metadata = metadata(self.job, self.job.pod_name(self.number, index));
        metadata.merge_from(template.metadata.unwrap_or_default());
        let labels = [(UID_LABEL.into(), self.job.id().into()), (INDEX_LABEL.into(), index.to_string())];
        metadata.labels.get_or_insert_default().extend(labels);

        let mut template = template.spec.unwrap_or_default();
        let mut spec = self.defaults(index);
        // The template may adjust the operator's init containers, of which a pod has only some.
        let own = |name: &str| spec.init_containers.iter().flatten().any(|container| container.name == name);
        if let Some(adjusted) = &mut template.init_containers {
            adjusted.retain(|container| own(&container.name) || !CONTAINERS.contains(&container.name.as_str()));
        }
        spec.merge_from(template);
        self.constrain(&mut spec);
        Pod { metadata, spec: Some(spec), status: None }
    }

    fn defaults(&self, index: i32) -> PodSpec {
        let workers = &self.valid.spec.workers;
        let graph = &self.valid.spec.graph;
        let hand_over = graph.yaml_file.as_ref().filter(|_| index == 0).map(|file| self.hand_over(file));
        let agents = [self.install_agent()].into_iter().chain(hand_over).chain([self.sdk()]);
        let own = [self.private_volumes(), self.shared_volumes()].concat();
        let (volumes, mounts): (Vec<_>, Vec<_>) = own.into_iter().unzip();
        PodSpec {
            containers: vec![self.worker(index, mounts)],
            init_containers: graph.image.is_some().then(|| agents.collect()),
            volumes: Some([volumes, workers.volumes.clone()].concat()),
            restart_policy: Some("OnFailure".into()),
            service_account_name: workers.service_account_name.clone(),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            image_pull_secrets: Some(workers.image_pull_secrets.clone()),
            security_context: Some(PodSecurityContext {
                run_as_non_root: Some(true),
                run_as_user: Some(USER),
                run_as_group: Some(USER),
                fs_group: Some(USER),
                fs_group_change_policy: Some("OnRootMismatch".into()),
                seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    /// A merge replaces these lists whole, so what the job needs in them is added afterwards.
    fn constrain(&self, spec: &mut PodSpec) {
        let machine = &self.valid.machine;
        spec.node_selector.get_or_insert_default().extend(machine.node_selector.clone());
        spec.tolerations.get_or_insert_default().extend(machine.tolerations.clone());
        if self.storage.claim_name.is_some() {
            // The scheduler lets the first pod through, because it matches its own term.
            let labels = BTreeMap::from([(UID_LABEL.into(), self.job.id().into())]);
            let affinity = spec.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
            let required = affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default();
            required.push(PodAffinityTerm {
                label_selector: Some(LabelSelector { match_labels: Some(labels), match_expressions: None }),
                topology_key: HOSTNAME.into(),
                ..Default::default()
            });
        }
        let worker = &mut spec.containers[0];
        let env_from = &self.valid.spec.workers.env_from;
        worker.env_from.get_or_insert_default().splice(..0, env_from.clone());
        if let Some(sdk) = spec.init_containers.iter_mut().flatten().find(|container| container.name == SDK) {
            sdk.env_from.get_or_insert_default().splice(..0, env_from.clone());
            resources::move_accelerators(worker, sdk);
        }
        // A quota wants resources on every container, and the worker's own add nothing to the pod's total.
        let agents = spec.init_containers.iter_mut().flatten();
        for agent in agents.filter(|c| [INSTALL_AGENT, HAND_OVER].contains(&c.name.as_str()) && c.resources.is_none()) {
            agent.resources.clone_from(&worker.resources);
        }
    }

    fn worker(&self, index: i32, mounts: Vec<VolumeMount>) -> Container {
        let workers = &self.valid.spec.workers;
        let config = format!("{CONFIG_DIR}/{CONFIG_FILE}");
        let port = |(name, port): (&str, u16)| ContainerPort {
            name: Some(name.into()),
            container_port: port.into(),
            ..Default::default()
        };
        let ports = [("control", CONTROL_PORT), ("exchange", EXCHANGE_PORT), ("health", HEALTH_PORT)];
        let index = index.to_string();
        let mut args = vec!["worker", "--config", &config, "--index", &index, "--address", "$(POD_IP)"];
        // The config is older than the first checkpoint, and a pod is not.
        args.extend(self.resumes.then_some("--resume"));
        Container {
            args: strings(&args),
            working_dir: Some(if self.storage.claim_name.is_some() { CLAIM_DIR } else { "/tmp" }.into()),
            env: Some(self.env(&[])),
            ports: Some(ports.map(port).into()),
            resources: Some(resources::of_worker(&self.valid, self.scratch_size())),
            volume_mounts: Some([mounts, workers.volume_mounts.clone()].concat()),
            liveness_probe: Some(Probe {
                http_get: Some(HTTPGetAction {
                    path: Some("/healthz".into()),
                    port: IntOrString::Int(HEALTH_PORT.into()),
                    ..Default::default()
                }),
                // The supervisor shares its CPU with threads that never rest.
                timeout_seconds: Some(5),
                failure_threshold: Some(6),
                ..Default::default()
            }),
            ..self.runner_container(WORKER)
        }
    }

    /// A native sidecar: it is restarted if it dies, and stopped once the worker has ended. It keeps the image's
    /// working directory, so that a relative command means what it does in `docker run`, and a relative output path
    /// fails on the read-only root and is not lost with the pod.
    fn sdk(&self) -> Container {
        let venvs = VolumeMount { sub_path: Some("beam-venv".into()), ..mount(AGENT_VOLUME, BOOT_VENV_DIR, false) };
        let mounts = self.shared_volumes().into_iter().map(|(_, mount)| mount).chain([venvs]);
        Container {
            command: strings(&[&format!("{AGENT_DIR}/weirline-agent"), "serve", AGENT_SOCKET]),
            restart_policy: Some("Always".into()),
            // The image knows nothing of this user, and libraries ask for both.
            env: Some(self.env(&[("HOME", "/tmp"), ("USER", "weirline")])),
            resources: Some(resources::of_sdk(&self.valid.machine)),
            volume_mounts: Some(mounts.chain(self.valid.spec.workers.volume_mounts.clone()).collect()),
            ..self.graph_container(SDK)
        }
    }

    fn graph_container(&self, name: &str) -> Container {
        restricted(name, self.graph_image.clone().or_else(|| self.valid.spec.graph.image.clone()))
    }

    fn env(&self, defaults: &[(&str, &str)]) -> Vec<EnvVar> {
        let given = &self.valid.spec.workers.env;
        let pod_ip = EnvVar {
            name: "POD_IP".into(),
            value_from: Some(EnvVarSource {
                field_ref: Some(ObjectFieldSelector { field_path: "status.podIP".into(), api_version: None }),
                ..Default::default()
            }),
            value: None,
        };
        let defaults = defaults.iter().filter(|(name, _)| given.iter().all(|variable| variable.name != *name));
        let defaults =
            defaults.map(|&(name, value)| EnvVar { name: name.into(), value: Some(value.into()), value_from: None });
        [pod_ip].into_iter().chain(defaults).chain(given.clone()).collect()
    }

    fn install_agent(&self) -> Container {
        Container {
            command: strings(&["/usr/local/bin/weirline-agent", "install", AGENT_DIR]),
            volume_mounts: Some(vec![mount(AGENT_VOLUME, AGENT_DIR, false)]),
            ..self.runner_container(INSTALL_AGENT)
        }
    }

    fn hand_over(&self, file: &str) -> Container {
        // Kubernetes expands $(NAME) in a command, and reads $$ as $.
        let source = file.replace('$', "$$");
        Container {
            command: strings(&[&format!("{AGENT_DIR}/weirline-agent"), "hand-over", &source, GRAPH_FILE]),
            volume_mounts: Some(vec![mount(AGENT_VOLUME, AGENT_DIR, false)]),
            ..self.graph_container(HAND_OVER)
        }
    }

    fn runner_container(&self, name: &str) -> Container {
        let container = restricted(name, Some(self.runner_image.clone()));
        Container { image_pull_policy: Some(self.image_pull_policy.into()), ..container }
    }

    fn scratch_size(&self) -> Option<Quantity> {
        let gb = self.valid.spec.workers.disk_size_gb.filter(|_| self.storage.claim_name.is_none())?;
        Some(Quantity(format!("{gb}Gi")))
    }

    /// Those that a user's code has no need to see.
    pub(super) fn private_volumes(&self) -> Vec<(Volume, VolumeMount)> {
        let config = ConfigMapVolumeSource { name: self.job.config_name(self.number), ..Default::default() };
        let tls = SecretVolumeSource { secret_name: Some(self.job.secret_name()), ..Default::default() };
        vec![
            mounted("weirline-config", CONFIG_DIR, true, Volume { config_map: Some(config), ..Default::default() }),
            mounted("weirline-tls", TLS_DIR, true, Volume { secret: Some(tls), ..Default::default() }),
        ]
    }

    fn shared_volumes(&self) -> Vec<(Volume, VolumeMount)> {
        let empty = |size_limit| Volume {
            empty_dir: Some(EmptyDirVolumeSource { size_limit, medium: None }),
            ..Default::default()
        };
        let mut volumes = vec![mounted("weirline-tmp", "/tmp", false, empty(self.scratch_size()))];
        if let Some(claim_name) = self.storage.claim_name.clone() {
            let claim = Some(PersistentVolumeClaimVolumeSource { claim_name, read_only: None });
            let volume = Volume { persistent_volume_claim: claim, ..Volume::default() };
            volumes.push(mounted("weirline-job", CLAIM_DIR, false, volume));
        }
        if self.valid.spec.graph.image.is_some() {
            volumes.push(mounted(AGENT_VOLUME, AGENT_DIR, false, empty(None)));
        }
        volumes
    }
}

fn mounted(name: &str, path: &str, read_only: bool, volume: Volume) -> (Volume, VolumeMount) {
    (Volume { name: name.into(), ..volume }, mount(name, path, read_only))
}

fn restricted(name: &str, image: Option<String>) -> Container {
    Container {
        name: name.into(),
        image,
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: strings(&["ALL"]), add: None }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn mount(name: &str, path: &str, read_only: bool) -> VolumeMount {
    VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        read_only: read_only.then_some(true),
        ..Default::default()
    }
}

fn strings(items: &[&str]) -> Option<Vec<String>> {
    Some(items.iter().map(|&item| item.into()).collect())
}

pub fn mounts(pod: &Pod, container: &str) -> Vec<Mount> {
    let (Some(spec), Some(container)) = (&pod.spec, super::container(pod, container)) else { return Vec::new() };
    let on_one_node = spec.node_name.is_some() || spec.node_selector.iter().any(|s| s.contains_key(HOSTNAME));
    let describe = |mount: &VolumeMount| {
        let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name);
        // An expression can give each pod a folder of its own.
        let shared_and_writable = mount.sub_path_expr.is_none() && mount.read_only != Some(true);
        let durable = shared_and_writable && volume.is_some_and(|volume| is_durable(volume, on_one_node));
        Mount { path: std::path::Path::new("/").join(&mount.mount_path), durable }
    };
    container.volume_mounts.iter().flatten().map(describe).collect()
}

/// A kind that is not listed here counts as not durable: an inline CSI volume, for one, may vanish with its pod.
fn is_durable(volume: &Volume, on_one_node: bool) -> bool {
    let read_only = [
        volume.persistent_volume_claim.as_ref().map(|source| source.read_only),
        volume.nfs.as_ref().map(|source| source.read_only),
        volume.azure_file.as_ref().map(|source| source.read_only),
        volume.host_path.as_ref().filter(|_| on_one_node).map(|_| None),
    ];
    read_only.into_iter().flatten().any(|read_only| read_only != Some(true))
}
