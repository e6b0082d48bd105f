//! What the pods of the current pod set say: who runs, how the run ended, and what is in the way.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Event, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use weirline_api::PipelineJobStatus;
use weirline_control::{JobState, MAX_FAILURES, Report};

use super::verdict::{Health, Verdict};
use crate::job::Job;
use crate::observe::Observed;
use crate::render::{self, CONTAINERS, HAND_OVER, SDK, WORKER};

/// A healthy start, too, may be unschedulable or unmounted for a moment, while its claim binds.
const PATIENCE: Duration = Duration::from_secs(8);

pub const MOUNT_FAILED: &str = "MountFailed";

pub struct Workers<'a> {
    pub desired: i32,
    /// By index.
    pods: Vec<Option<&'a Pod>>,
}

pub enum Ending {
    Report(Box<Report>),
    Failure(Verdict),
}

impl<'a> Workers<'a> {
    pub fn of(job: &Job, status: &PipelineJobStatus, observed: &'a Observed) -> Self {
        let desired = status.workers.map_or(0, |workers| workers.desired);
        let by_name: HashMap<_, _> = observed.pods.iter().map(|pod| (pod.name_any(), &**pod)).collect();
        let pod = |index| by_name.get(&job.pod_name(status.pod_set?, index)).copied();
        Self { desired, pods: (0..desired).map(pod).collect() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().flatten().copied()
    }

    pub fn contains(&self, pod: &Pod) -> bool {
        self.iter().any(|own| std::ptr::eq(own, pod))
    }

    pub fn missing(&self) -> impl Iterator<Item = i32> {
        (0..).zip(&self.pods).filter(|(_, pod)| pod.is_none()).map(|(index, _)| index)
    }

    /// Those that are neither being deleted nor about to be replaced.
    fn live(&self) -> impl Iterator<Item = &'a Pod> {
        self.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none() && cause_of_death(pod).is_none())
    }

    pub fn running(&self) -> i32 {
        self.live().map(|pod| i32::from(container(pod, WORKER).is_some_and(is_running))).sum()
    }

    /// What worker 0 has pulled.
    pub fn graph_image(&self) -> Option<String> {
        pulled_image((*self.pods.first()?)?).map(String::from)
    }

    /// The runner sees only that its SDK has gone, and may give up before the operator has counted the kills.
    pub fn sdk_out_of_memory(&self) -> Option<Crash<'a>> {
        self.iter().flat_map(crashes).find(|crash| crash.container == SDK && crash.is_out_of_memory())
    }

    pub fn ending(&self) -> Option<Ending> {
        let pod = (*self.pods.first()?)?;
        let failure = |reason, message: &str| Some(Ending::Failure(Verdict::new(Health::Failed, reason, message)));
        let refusal = container(pod, HAND_OVER).and_then(last_exit).filter(|exit| exit.exit_code == 1);
        if let Some(message) = refusal.and_then(message) {
            return failure("GraphUnreadable", message);
        }
        // Not the reason: a runtime says OOMKilled of a container that outlived the kill of one of its processes.
        let last_words = message(container(pod, WORKER).and_then(terminated).filter(|exit| exit.exit_code == 0)?)?;
        match serde_json::from_str::<Report>(last_words) {
            Ok(Report { state: JobState::Starting | JobState::Running, .. }) => None,
            Ok(report) => Some(Ending::Report(report.into())),
            // Kubernetes cuts a long message short. Running the job again would only end the same way.
            Err(_) => {
                failure("OutcomeUnreadable", &format!("Worker 0 ended with a report that is cut off: {last_words}"))
            }
        }
    }

    pub fn worst_crash(&self) -> Option<Crash<'a>> {
        self.live().flat_map(crashes).max_by_key(|crash| crash.tally)
    }

    pub fn problem(&self, events: &[Event], now: Timestamp) -> Option<Verdict> {
        let overdue = || self.live().filter(|pod| is_overdue(pod, now));
        (self.live().find_map(|pod| container_problem(pod, events)))
            .or_else(|| overdue().find_map(|pod| scheduling_problem(pod, events).or_else(|| node_problem(pod, events))))
            .or_else(|| Some(self.live().flat_map(crashes).find(|crash| crash.is_down)?.verdict(Health::Recovering)))
    }
}

/// The last crash of one of the operator's containers.
pub struct Crash<'a> {
    /// How many the container has had.
    pub tally: i64,
    is_down: bool,
    pod: &'a Pod,
    container: &'a str,
    exit: &'a ContainerStateTerminated,
}

impl Crash<'_> {
    pub fn life(&self) -> Duration {
        let times = self.exit.started_at.as_ref().zip(self.exit.finished_at.as_ref());
        times.map(|(started, finished)| age(started, finished.0)).unwrap_or_default()
    }

    fn is_out_of_memory(&self) -> bool {
        self.exit.reason.as_deref() == Some("OOMKilled")
    }

    pub fn as_aside(&self) -> String {
        format!("Earlier, container {} of pod {} ran out of memory.", self.container, self.pod.name_any())
    }

    pub fn verdict(&self, health: Health) -> Verdict {
        let (pod, container, code) = (self.pod.name_any(), self.container, self.exit.exit_code);
        let times = match health {
            Health::Failed => format!(" That makes {MAX_FAILURES} crashes with no checkpoint between them."),
            Health::Stalled => " It keeps crashing before its next checkpoint, and the job's state is kept.".into(),
            _ => String::new(),
        };
        if self.is_out_of_memory() {
            let message = format!(
                "Container {container} of pod {pod} ran out of memory (exit code {code}).{times} Choose a \
                 spec.workers.machineType with more memory, or add workers"
            );
            return Verdict::new(health, "OutOfMemory", message);
        }
        let said = message(self.exit).map(|message| format!(": {message}")).unwrap_or_default();
        let next = match health {
            Health::Failed => "Edit the spec to run the job again, and follow its pods with `kubectl logs`".into(),
            _ => format!("See `kubectl logs {pod} -c {container} --previous`"),
        };
        let message = format!("Container {container} of pod {pod} exited with code {code}{said}.{times} {next}");
        Verdict::new(health, "WorkerCrashed", message)
    }
}

fn crashes(pod: &Pod) -> impl Iterator<Item = Crash<'_>> {
    CONTAINERS.into_iter().filter_map(move |name| {
        let status = container(pod, name)?;
        let exit = last_exit(status).filter(|exit| exit.exit_code != 0)?;
        // The kubelet counts a crash only once it has started the container again.
        let is_down = !is_running(status);
        Some(Crash { tally: i64::from(status.restart_count) + i64::from(is_down), is_down, pod, container: name, exit })
    })
}

/// The image of a pod's SDK as `REPOSITORY@DIGEST`. An image that was loaded onto the node has no digest, or one under
/// a made-up repository, and no other node could pull that.
fn pulled_image(pod: &Pod) -> Option<&str> {
    let named = render::container(pod, SDK)?.image.as_deref()?.split('@').next()?;
    let named = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(named, |(untagged, _)| untagged);
    let id = container(pod, SDK)?.image_id.trim_start_matches("docker-pullable://");
    let registry = id.split_once('@')?.0.strip_suffix(named)?;
    ["", "docker.io/", "docker.io/library/"].contains(&registry).then_some(id)
}

/// Whether a pod that was made before the digest was known found another image under the tag.
pub fn has_other_image(pod: &Pod, pinned: &str) -> bool {
    let by_tag = render::container(pod, SDK).is_some_and(|sdk| sdk.image.as_deref() != Some(pinned));
    by_tag && pulled_image(pod).is_some_and(|pulled| pulled != pinned)
}

/// Why this pod's worker will never run again, if so.
pub fn cause_of_death(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let exited = container(pod, WORKER).and_then(terminated).is_some_and(|exit| exit.exit_code == 0);
    let ended = exited || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    ended.then(|| status.message.as_deref().or(status.reason.as_deref()).unwrap_or("its worker was stopped"))
}

pub fn is_overdue(pod: &Pod, now: Timestamp) -> bool {
    let pending = pod.status.as_ref().and_then(|status| status.phase.as_deref()).is_none_or(|phase| phase == "Pending");
    let waited = pod.metadata.creation_timestamp.as_ref().is_some_and(|made| age(made, now) >= PATIENCE);
    pending && waited && pod.metadata.deletion_timestamp.is_none()
}

pub fn age(since: &Time, now: Timestamp) -> Duration {
    now.duration_since(since.0).try_into().unwrap_or_default()
}

fn container_problem(pod: &Pod, events: &[Event]) -> Option<Verdict> {
    containers(pod).find_map(|status| {
        let waiting = status.state.as_ref()?.waiting.as_ref()?;
        let (state, cause) = match waiting.reason.as_deref()? {
            "PodInitializing" | "ContainerCreating" => early_failure(pod, &status.name, events)?,
            state => (state, waiting.message.as_deref().unwrap_or(state)),
        };
        let (reason, what, next) = match state {
            "ErrImagePull"
            | "ImagePullBackOff"
            | "InvalidImageName"
            | "ErrImageNeverPull"
            | "ImageInspectError"
            | "RegistryUnavailable"
            | "SignatureValidationFailed" => (
                "ImagePullFailed",
                format!("cannot get the image {}", status.image),
                "Check its name, and spec.workers.imagePullSecrets",
            ),
            "CreateContainerConfigError" | "CreateContainerError" => (
                "ContainerConfigInvalid",
                format!("cannot make its container {}", status.name),
                "Create what is missing, or correct spec.workers",
            ),
            "CrashLoopBackOff" | "RunContainerError" if !CONTAINERS.contains(&status.name.as_str()) => (
                "ContainerFailed",
                format!("cannot run its container {}", status.name),
                "See that container's log, and correct spec.workers.podTemplate or whatever adds it",
            ),
            _ => return None,
        };
        Some(stalled(reason, pod, &what, cause, next))
    })
}

/// The kubelet may take a further back-off to put a container's first failure in its status. Its Event comes at once.
fn early_failure<'a>(pod: &Pod, container: &str, events: &'a [Event]) -> Option<(&'static str, &'a str)> {
    let path = format!("{{{container}}}");
    let about = events.iter().filter(|event| {
        let object = &event.involved_object;
        object.uid == pod.metadata.uid && object.field_path.as_ref().is_some_and(|field| field.ends_with(&path))
    });
    let mut said = about.filter_map(|event| Some((event.reason.as_deref()?, event.message.as_deref()?)));
    let of_image = said.clone().find(|(reason, message)| {
        matches!(*reason, "ErrImageNeverPull" | "InspectFailed") || message.starts_with("Failed to pull image")
    });
    match of_image {
        Some((_, message)) => Some(("ErrImagePull", message)),
        None => said.find(|(reason, _)| *reason == "Failed").map(|(_, message)| ("CreateContainerError", message)),
    }
}

fn scheduling_problem(pod: &Pod, events: &[Event]) -> Option<Verdict> {
    if pod.spec.as_ref()?.node_name.is_some() {
        return None;
    }
    let scheduler = condition(pod, "PodScheduled").and_then(|condition| condition.message.as_deref());
    let of_claims =
        events.iter().filter(|event| event.involved_object.kind.as_deref() == Some("PersistentVolumeClaim"));
    let event = latest(of_claims.filter(|event| event.reason.as_deref() != Some("ProvisioningSucceeded")));
    let claim = event
        .and_then(|event| Some(format!("claim {}: {}", event.involved_object.name.as_ref()?, event.message.as_ref()?)));
    let is_provisioning =
        event.is_some_and(|event| matches!(event.reason.as_deref(), Some("Provisioning" | "ExternalProvisioning")));
    // The scheduler says nothing while it waits for a volume to be provisioned.
    let blames_claim =
        scheduler.map_or(claim.is_some(), |said| said.to_lowercase().replace(' ', "").contains("persistentvolume"));
    let scheduler = scheduler.unwrap_or("no scheduler has placed it");
    Some(if blames_claim {
        let next = "Check the claim and the cluster's default StorageClass, or name a store in spec.storage.url";
        let verdict = stalled("ClaimUnbound", pod, "waits for a volume", claim.as_deref().unwrap_or(scheduler), next);
        // A cloud's disk may take a minute, and nobody has to act on that.
        if is_provisioning { Verdict { health: Health::Starting, ..verdict } } else { verdict }
    } else {
        let next = "Choose another spec.workers.machineType or fewer workers, or add nodes. Workers share one node \
                    unless spec.storage.url names a store";
        stalled("Unschedulable", pod, "fits no node", scheduler, next)
    })
}

/// The kubelet tells of these only in Events, which stay after the cause has gone. A sandbox shows that it has.
fn node_problem(pod: &Pod, events: &[Event]) -> Option<Verdict> {
    if condition(pod, "PodReadyToStartContainers").is_some_and(|condition| condition.status == "True") {
        return None;
    }
    let about = |event: &&Event| {
        let reasons = ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"];
        event.involved_object.uid == pod.metadata.uid && reasons.contains(&event.reason.as_deref().unwrap_or_default())
    };
    let event = latest(events.iter().filter(about))?;
    let cause = event.message.as_deref()?;
    Some(if event.reason.as_deref() == Some("FailedCreatePodSandBox") {
        stalled("SandboxFailed", pod, "cannot be set up", cause, "Check the node's runtime and network")
    } else if event.reason.as_deref() == Some("FailedAttachVolume") {
        let next =
            "Workers on several nodes need a ReadWriteMany volume; otherwise hold them on one with a nodeSelector";
        stalled(MOUNT_FAILED, pod, "cannot attach a volume", cause, next)
    } else {
        stalled(MOUNT_FAILED, pod, "cannot mount a volume", cause, "Create what is missing, or correct spec.workers")
    })
}

fn stalled(reason: &str, pod: &Pod, what: &str, cause: &str, next: &str) -> Verdict {
    let message = format!("Pod {} {what}: {}. {next}", pod.name_any(), cause.trim_end_matches(['.', ' ', '\n']));
    Verdict::new(Health::Stalled, reason, message)
}

fn latest<'a>(events: impl Iterator<Item = &'a Event>) -> Option<&'a Event> {
    events.max_by_key(|event| event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref()))
}

fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses))
        .flatten()
}

fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    containers(pod).find(|status| status.name == name)
}

fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn terminated(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.as_ref()?.terminated.as_ref()
}

fn last_exit(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    terminated(status).or_else(|| status.last_state.as_ref()?.terminated.as_ref())
}

fn message(exit: &ContainerStateTerminated) -> Option<&str> {
    exit.message.as_deref().map(str::trim).filter(|message| !message.is_empty())
}
