//! Carries out a decision.
//!
//! Status is written first, under the version of the job that the decision was made from. That records the intent
//! before any child exists, and a decision from a stale job ends there, having touched nothing.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::batch;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod};
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, Patch, Preconditions};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use weirline_api::PipelineJobStatus;

use crate::decide::{Decision, Notice, Write};
use crate::job::Job;
use crate::observe::Attempt;
use crate::pki::Authority;
use crate::render::{self, PodSet};

pub struct Applier {
    pub client: Client,
    pub authority: Authority,
}

impl Applier {
    /// Returns the job at the version that holds the new status, or nothing if it has changed or gone.
    pub async fn apply(&self, job: &Job, decision: &Decision<'_>) -> anyhow::Result<Option<(Job, Attempt)>> {
        let job = match self.write_status(job, &decision.status).await {
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => return Ok(None),
            written => written?,
        };
        let mut result = Ok(());
        for write in &decision.writes {
            result = self.write(&job, decision.pod_set.as_ref(), write).await;
            if result.is_err() {
                break;
            }
        }
        self.publish(&job, &decision.notices).await;
        let Err(error) = result else { return Ok(Some((job, Attempt::Accepted))) };
        match error.downcast_ref() {
            Some(kube::Error::Api(status)) if !matches!(status.code, 409 | 429) => {
                Ok(Some((job, Attempt::Refused(status.message.clone()))))
            }
            _ => Err(error),
        }
    }

    pub async fn write_status(&self, job: &Job, status: &PipelineJobStatus) -> kube::Result<Job> {
        let mut body = DynamicObject::new(&job.name_any(), &ApiResource::erase::<Job>(&()));
        body.metadata.resource_version = job.resource_version();
        body.data = json!({"status": status});
        let request = kube::core::Request::new(Job::url_path(&(), job.metadata.namespace.as_deref()));
        let body = serde_json::to_vec(&body).map_err(kube::Error::SerdeError)?;
        let request = request.replace_subresource("status", &job.name_any(), &Default::default(), body);
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }

    /// An Event that cannot be written, as in a namespace that is being deleted, holds up nothing.
    pub async fn publish(&self, job: &Job, notices: &[Notice]) {
        for Notice { warning, reason, message } in notices {
            tracing::info!(reason, "{message}");
            let event = Event {
                type_: if *warning { EventType::Warning } else { EventType::Normal },
                reason: reason.clone(),
                note: Some(message.clone()),
                action: "Reconcile".into(),
                secondary: None,
            };
            // A recorder that was kept would fold Events of one reason into the first, and lose their messages.
            let recorder = Recorder::new(self.client.clone(), "weirline-operator".into());
            if let Err(error) = recorder.publish(&event, &job.object_ref(&())).await {
                tracing::warn!("publishing an Event: {error}");
            }
        }
    }

    /// A refusal, as in a namespace that is being deleted, holds up nothing.
    pub async fn clean_up(&self, job: &Job, clean_up: Option<batch::v1::Job>) {
        if let Some(clean_up) = clean_up
            && let Err(error) = self.create(job, &clean_up).await
        {
            tracing::warn!(job = job.name_any(), "an abandoned run's files are left: {error}");
        }
    }

    async fn write(&self, job: &Job, pod_set: Option<&PodSet<'_>>, write: &Write) -> anyhow::Result<()> {
        let pod_set = || pod_set.ok_or_else(|| anyhow::anyhow!("{write:?} was decided without a pod set"));
        match write {
            Write::DeletePod { name, uid, force } => {
                let params = DeleteParams {
                    preconditions: Some(Preconditions { uid: uid.clone(), resource_version: None }),
                    grace_period_seconds: force.then_some(0),
                    ..Default::default()
                };
                self.delete::<Pod>(job, name, &params).await?;
            }
            Write::DeleteConfigMap(name) => self.delete::<ConfigMap>(job, name, &Default::default()).await?,
            Write::CreateClaim => self.create(job, &pod_set()?.claim()).await?,
            Write::GrowClaim => {
                let patch = Patch::Merge(json!({"spec": pod_set()?.claim().spec}));
                self.api::<PersistentVolumeClaim>(job).patch(&job.claim_name(), &Default::default(), &patch).await?;
            }
            Write::CreateSecret => {
                self.create(job, &render::secret(job, self.authority.job_identity(&job.tls_name())?)).await?;
            }
            Write::CreateConfigMap => self.create(job, &pod_set()?.config_map()?).await?,
            Write::CreatePod(index) => self.create(job, &pod_set()?.pod(*index)).await?,
        }
        Ok(())
    }

    /// Names follow from the recorded intent, so a child that exists is the one that was meant.
    async fn create<K: Child>(&self, job: &Job, child: &K) -> kube::Result<()> {
        match self.api(job).create(&Default::default(), child).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => result.map(drop),
        }
    }

    async fn delete<K: Child>(&self, job: &Job, name: &str, params: &DeleteParams) -> kube::Result<()> {
        match self.api::<K>(job).delete(name, params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
            result => result.map(drop),
        }
    }

    fn api<K: Child>(&self, job: &Job) -> Api<K> {
        Api::namespaced(self.client.clone(), &job.namespace().unwrap_or_default())
    }
}

trait Child:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl<K> Child for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}
