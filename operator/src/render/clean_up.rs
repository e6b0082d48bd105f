//! The short-lived Job that removes what an abandoned batch run left. The operator has no access to a job's store, so
//! the pod is a worker's, with its credentials and volumes, and Kubernetes retries it, bounds it and removes it.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use weirline_api::JOB_LABEL;

use super::{CONTAINERS, PodSet, WORKER, resources};

const LABEL: &str = "weirline.dev/clean-up";
const RETRIES: i32 = 2;
const DEADLINE_SECONDS: i64 = 600;
/// How long the log can be read.
const KEPT_SECONDS: i32 = 300;

impl PodSet<'_> {
    pub fn clean_up(&self, job_is_gone: bool) -> Job {
        let pod = self.pod(0);
        let mut spec = pod.spec.unwrap_or_default();
        let private: Vec<_> = self.private_volumes().into_iter().map(|(volume, _)| volume.name).collect();
        spec.volumes.get_or_insert_default().retain(|volume| !private.contains(&volume.name));
        spec.init_containers.get_or_insert_default().retain(|container| !CONTAINERS.contains(&container.name.as_str()));
        spec.containers.retain(|container| container.name == WORKER);
        spec.restart_policy = Some("Never".into());
        for container in &mut spec.containers {
            // Kubernetes expands $(NAME) in an argument, and reads $$ as $.
            container.args = Some(vec!["discard".into(), self.storage.url.replace('$', "$$")]);
            container.volume_mounts.get_or_insert_default().retain(|mount| !private.contains(&mount.name));
            container.resources = Some(resources::of_clean_up());
            (container.ports, container.liveness_probe) = (None, None);
            (container.readiness_probe, container.startup_probe) = (None, None);
        }
        let ObjectMeta { mut labels, annotations, namespace, owner_references, .. } = pod.metadata;
        labels.get_or_insert_default().remove(JOB_LABEL);
        labels.get_or_insert_default().insert(LABEL.into(), self.job.name_any());
        let template = ObjectMeta { labels, annotations, ..Default::default() };
        Job {
            metadata: ObjectMeta {
                // It labels its pods, so it has no room for the job's name.
                name: Some(format!("weirline-clean-up-{:.8}-{}", self.job.id(), self.number)),
                namespace,
                labels: Some([(LABEL.into(), self.job.name_any())].into()),
                owner_references: owner_references.filter(|_| !job_is_gone),
                ..Default::default()
            },
            spec: Some(JobSpec {
                template: PodTemplateSpec { metadata: Some(template), spec: Some(spec) },
                backoff_limit: Some(RETRIES),
                active_deadline_seconds: Some(DEADLINE_SECONDS),
                ttl_seconds_after_finished: Some(KEPT_SECONDS),
                ..Default::default()
            }),
            status: None,
        }
    }
}
