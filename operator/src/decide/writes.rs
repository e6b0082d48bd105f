//! The writes that bring a job's children in line with its status.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use weirline_api::PipelineJobStatus;

use super::Notice;
use super::pods::{self, Workers};
use crate::job::Job;
use crate::observe::Observed;
use crate::render::PodSet;

/// A pod that ends younger than this waits, so that a node that rejects every pod causes no storm of them.
const MIN_LIFE: Duration = Duration::from_secs(5);
/// A pod that outstays its grace period by this much is on a node that is lost. Should it still be running, a later pod
/// of its run fences it off.
const OVERSTAY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// The UID keeps a stale cache from deleting the pod's replacement.
    DeletePod {
        name: String,
        uid: Option<String>,
        force: bool,
    },
    DeleteConfigMap(String),
    CreateClaim,
    GrowClaim,
    CreateSecret,
    CreateConfigMap,
    CreatePod(i32),
}

/// Removes earlier pod sets and, once the job has finished, the last one. A pod on a lost node goes by force, or it
/// would keep its name, and tie the others to that node.
pub fn clean_up(
    job: &Job,
    status: &PipelineJobStatus,
    workers: &Workers,
    observed: &Observed,
    now: Timestamp,
) -> Vec<Write> {
    let config = status.pod_set.filter(|_| !status.is_finished()).map(|pod_set| job.config_name(pod_set));
    let unwanted = observed.pods.iter().filter(|pod| config.is_none() || !workers.contains(pod));
    let pods = unwanted.filter(|pod| pod.metadata.deletion_timestamp.is_none()).map(|pod| delete(pod, false));
    let configs = observed.config_maps.iter().filter(|&name| Some(name) != config.as_ref());
    let has_overstayed = |pod: &Pod| {
        let is_forced = pod.metadata.deletion_grace_period_seconds == Some(0);
        !is_forced
            && pod.metadata.deletion_timestamp.as_ref().is_some_and(|deadline| pods::age(deadline, now) >= OVERSTAY)
    };
    let lost = observed.pods.iter().filter(|pod| has_overstayed(pod)).map(|pod| delete(pod, true));
    pods.chain(lost).chain(configs.cloned().map(Write::DeleteConfigMap)).collect()
}

/// Makes what the current pod set lacks, and clears away pods that will not run again.
pub fn build(
    pod_set: &PodSet,
    workers: &Workers,
    observed: &Observed,
    remount: bool,
    now: Timestamp,
    notices: &mut Vec<Notice>,
) -> Vec<Write> {
    let mut writes = Vec::new();
    for pod in workers.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        let old_enough = pod.metadata.creation_timestamp.as_ref().is_none_or(|made| pods::age(made, now) >= MIN_LIFE);
        let other_image = pod_set.graph_image.as_ref().is_some_and(|pinned| pods::has_other_image(pod, pinned));
        let ended = pods::cause_of_death(pod).filter(|_| old_enough);
        if let Some(cause) = ended.or(other_image.then_some("its graph image differs from worker 0's")) {
            notices.push(Notice::new(true, "PodReplaced", format!("Pod {} is replaced: {cause}", pod.name_any())));
            writes.push(delete(pod, false));
        }
    }
    if pod_set.storage.claim_name.is_some() {
        match &observed.claim {
            None => writes.push(Write::CreateClaim),
            // Ahead of the pods, so that a claim that cannot grow stalls the job and says why. Only a bound claim can,
            // and binding may wait for those pods.
            Some(claim) if is_bound(claim) && gibibytes(claim).is_some_and(|size| size < pod_set.claim_gb().into()) => {
                writes.push(Write::GrowClaim);
            }
            Some(_) => {}
        }
    }
    // The operator cannot read Secrets. It makes this one before the ConfigMap, which then stands for both.
    let lacks_config = !observed.config_maps.contains(&pod_set.job.config_name(pod_set.number));
    writes.extend((lacks_config || remount).then_some(Write::CreateSecret));
    writes.extend(lacks_config.then_some(Write::CreateConfigMap));
    writes.extend(workers.missing().map(Write::CreatePod));
    writes
}

fn delete(pod: &Pod, force: bool) -> Write {
    Write::DeletePod { name: pod.name_any(), uid: pod.uid(), force }
}

fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
}

/// The API server writes 1024Gi back as 1Ti.
fn gibibytes(claim: &PersistentVolumeClaim) -> Option<i64> {
    let size = &claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0;
    let in_unit = |(unit, factor): (&str, i64)| size.strip_suffix(unit)?.parse::<i64>().ok()?.checked_mul(factor);
    [("Gi", 1), ("Ti", 1024)].into_iter().find_map(in_unit)
}
