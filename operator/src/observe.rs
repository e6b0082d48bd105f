//! Gathers what `decide` needs to know of one job. Any of it may be stale, or newer than the rest.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Event, PersistentVolumeClaim, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, ListParams, PartialObjectMeta};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Client, ResourceExt};
use weirline_api::PipelineJobStatus;
use weirline_control::Report;

use crate::decide::is_overdue;
use crate::job::Job;
use crate::reports::Reports;

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The job's pods, of every pod set.
    pub pods: Vec<Arc<Pod>>,
    /// The names of its ConfigMaps.
    pub config_maps: Vec<String>,
    pub claim: Option<Arc<PersistentVolumeClaim>>,
    /// The last answer of the current pod set's worker 0.
    pub report: Option<Report>,
    /// Events about one pod that is overdue, and about its claims.
    pub events: Vec<Event>,
    pub attempt: Attempt,
}

/// How this pass's writes went.
#[derive(Clone, Debug, Default)]
pub enum Attempt {
    #[default]
    NotYet,
    Accepted,
    /// With the API server's reason.
    Refused(String),
}

pub struct Observer {
    pub client: Client,
    pub pods: Store<Pod>,
    pub config_maps: Store<PartialObjectMeta<ConfigMap>>,
    pub claims: Store<PersistentVolumeClaim>,
    pub reports: Reports,
}

impl Observer {
    pub async fn observe(&self, job: &Job, status: &PipelineJobStatus, now: Timestamp) -> Observed {
        let mut pods = self.pods.state_filter(|pod| job.owns(&pod.metadata));
        pods.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        let first = status.pod_set.map(|pod_set| job.pod_name(pod_set, 0));
        let report = pods.iter().find(|pod| pod.metadata.name == first).and_then(|pod| self.reports.latest(job, pod));
        let events = match pods.iter().find(|pod| is_overdue(pod, now)) {
            Some(pod) => self.events(pod).await,
            None => Vec::new(),
        };
        let config_maps = self.config_maps.state_filter(|config| job.owns(&config.metadata));
        Observed {
            pods,
            config_maps: config_maps.iter().map(|config| config.name_any()).collect(),
            claim: self.claims.get(&ObjectRef::new(&job.claim_name()).within(&job.namespace().unwrap_or_default())),
            report,
            events,
            attempt: Attempt::NotYet,
        }
    }

    /// Listed on demand: a watch would hold the whole cluster's Events in memory.
    async fn events(&self, pod: &Pod) -> Vec<Event> {
        let api = Api::<Event>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        let mut selectors = vec![format!("involvedObject.uid={},type=Warning", pod.uid().unwrap_or_default())];
        if let Some(spec) = pod.spec.as_ref().filter(|spec| spec.node_name.is_none()) {
            let claims = spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
            let about = |name| format!("involvedObject.kind=PersistentVolumeClaim,involvedObject.name={name}");
            selectors.extend(claims.map(|claim| about(&claim.claim_name)));
        }
        let mut events = Vec::new();
        for selector in selectors {
            match api.list(&ListParams::default().fields(&selector).limit(100)).await {
                Ok(list) => events.extend(list),
                Err(error) => tracing::warn!("listing Events: {error}"),
            }
        }
        events
    }
}
