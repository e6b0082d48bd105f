//! Drives `decide` against a simulated cluster, which holds what the writes would have made.

mod abandoned;
mod programs;
mod streams;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::{Value, json};
use weirline_control::RecordCounts;

use super::*;
use crate::fixtures::{job, settings, spec};

#[derive(Clone)]
struct World {
    job: Job,
    status: PipelineJobStatus,
    observed: Observed,
    settings: Settings,
    now: Timestamp,
    has_secret: bool,
    /// The name of each pod that was ever made.
    made: Vec<String>,
    events: Vec<String>,
}

impl World {
    fn new(fields: Value) -> Self {
        Self {
            job: job(fields),
            status: PipelineJobStatus { observed_generation: -1, ..Default::default() },
            observed: Observed::default(),
            settings: settings(),
            now: "2030-01-01T00:00:00.25Z".parse().unwrap(),
            has_secret: false,
            made: Vec::new(),
            events: Vec::new(),
        }
    }

    fn pending() -> Self {
        let mut world = Self::new(two_workers(json!({})));
        world.settle();
        world
    }

    fn running() -> Self {
        let mut world = Self::pending();
        (0..2).for_each(|index| world.worker(index, json!({"state": {"running": {}}})));
        world.observed.report = Some(report(JobState::Running, 10, 0));
        world.settle();
        world
    }

    fn ended(state: JobState) -> Self {
        let mut world = Self::running();
        world.end(state);
        world.settle();
        world
    }

    fn decide(&self) -> Decision<'_> {
        decide(&self.job, &self.status, &self.observed, &self.settings, self.now)
    }

    /// Writes the status and then at most `limit` children. Returns whether there was anything to write.
    fn pass(&mut self, limit: usize) -> bool {
        let before = self.clone();
        let Decision { status, writes, pod_set, notices, .. } = before.decide();
        self.status = serde_json::from_value(serde_json::to_value(status).unwrap()).unwrap();
        self.events.extend(notices.into_iter().map(|notice| notice.reason));
        for write in writes.iter().take(limit) {
            match (write, &pod_set) {
                (Write::DeletePod { uid, .. }, _) => self.observed.pods.retain(|pod| pod.metadata.uid != *uid),
                (Write::DeleteConfigMap(name), _) => self.observed.config_maps.retain(|config| config != name),
                (Write::CreateClaim | Write::GrowClaim, Some(set)) => self.observed.claim = Some(set.claim().into()),
                (Write::CreateSecret, _) => self.has_secret = true,
                (Write::CreateConfigMap, Some(set)) => {
                    self.observed.config_maps.push(set.config_map().unwrap().name_any());
                }
                (Write::CreatePod(index), Some(set)) => {
                    assert!(self.has_secret && self.observed.config_maps.contains(&self.job.config_name(set.number)));
                    let mut pod = set.pod(*index);
                    pod.metadata.uid = Some(self.made.len().to_string());
                    pod.metadata.creation_timestamp = Some(Time(self.now));
                    self.made.push(pod.name_any());
                    self.observed.pods.push(pod.into());
                }
                _ => panic!("{write:?} has no pod set"),
            }
        }
        if self.status.pod_set != before.status.pod_set {
            self.observed.report = None;
        }
        self.status != before.status || !writes.is_empty()
    }

    fn settle(&mut self) {
        assert!((0..5).any(|_| !self.pass(usize::MAX)), "the writes never end");
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        self.settle();
    }

    fn edit(&mut self, fields: Value) {
        self.job.spec = spec(two_workers(fields));
        *self.job.metadata.generation.as_mut().unwrap() += 1;
    }

    fn pod(&mut self, index: i32) -> &mut Pod {
        let name = self.job.pod_name(self.status.pod_set.unwrap(), index);
        Arc::make_mut(self.observed.pods.iter_mut().find(|pod| pod.name_any() == name).unwrap())
    }

    fn pod_status(&mut self, index: i32, status: Value) {
        self.pod(index).status = serde_json::from_value(status).unwrap();
    }

    fn worker(&mut self, index: i32, mut container: Value) {
        container["name"] = "worker".into();
        self.pod_status(index, json!({"phase": "Running", "containerStatuses": [container]}));
    }

    fn end(&mut self, state: JobState) {
        let message = serde_json::to_string(&report(state, 99, 3)).unwrap();
        self.worker(0, json!({"state": {"terminated": {"exitCode": 0, "reason": "OOMKilled", "message": message}}}));
    }

    /// The container's crash number `nth`, seen both before and after the kubelet restarts it.
    fn crash(&mut self, indices: &[i32], nth: i32) {
        let exit = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        for (restarts, state) in
            [(nth - 1, json!({"waiting": {"reason": "CrashLoopBackOff"}})), (nth, json!({"running": {}}))]
        {
            for &index in indices {
                if !self.status.is_finished() {
                    self.worker(index, json!({"restartCount": restarts, "state": state, "lastState": exit}));
                    self.settle();
                }
            }
        }
    }

    /// The phase, the reason and the conditions that hold.
    fn summary(&self) -> String {
        let holding = self.status.conditions.iter().filter(|c| c.status == "True").map(|c| c.type_.as_str());
        let reason = &self.status.condition("Ready").unwrap().reason;
        format!("{:?} {reason} {}", self.status.phase.unwrap(), holding.collect::<Vec<_>>().join("+"))
    }

    fn message(&self) -> &str {
        &self.status.condition("Ready").unwrap().message
    }

    fn numbers(&self) -> (i32, i32) {
        (self.status.run.unwrap(), self.status.pod_set.unwrap())
    }
}

fn two_workers(mut fields: Value) -> Value {
    fields.as_object_mut().unwrap().entry("autoscaling").or_insert(json!({"initialWorkers": 2}));
    fields
}

fn report(state: JobState, read: u64, checkpoints: u64) -> Report {
    Report { state, records: RecordCounts { read, ..Default::default() }, checkpoints, ..Default::default() }
}

fn failure(reason: FailureReason, step: Option<&str>, message: &str) -> Failure {
    Failure { reason, step: step.map(Into::into), message: message.into(), count: 4 }
}

fn step_failed() -> JobState {
    JobState::Failed(failure(FailureReason::StepFailed, Some("Parse"), "no number"))
}

#[test]
fn the_first_pass_makes_everything_that_the_job_needs() {
    use Write::*;
    let world = World::new(two_workers(json!({})));
    assert_eq!(world.decide().writes, [CreateClaim, CreateSecret, CreateConfigMap, CreatePod(0), CreatePod(1)]);
    assert_eq!(World::pending().summary(), "Pending WaitingForPods Reconciling");
    assert_eq!(World::running().summary(), "Running Running Ready");
}

#[test]
fn a_job_that_succeeds_keeps_its_counts_and_claim_and_releases_the_rest() {
    let world = World::ended(JobState::Succeeded);
    assert_eq!(world.summary(), "Succeeded Succeeded Ready+Complete");
    assert_eq!((world.status.records.unwrap().read, world.status.checkpoints), (99, Some(3)));
    assert!(world.observed.pods.is_empty() && world.observed.config_maps.is_empty() && world.observed.claim.is_some());
    assert_eq!(world.events, ["RunStarted", "Running", "Succeeded"]);
    assert_eq!(world.decide().again, None);
}

#[test]
fn a_failed_job_goes_on_naming_its_step_after_the_pods_have_gone() {
    let world = World::ended(step_failed());
    assert!(world.observed.pods.is_empty());
    assert_eq!((&*world.summary(), world.message()), ("Failed StepFailed Stalled+Failed", "step Parse: no number"));
    assert_eq!(
        world.status.failed_step,
        Some(FailedStep { name: "Parse".into(), message: "no number".into(), count: 4 })
    );
}

#[test]
fn an_edit_starts_a_run_or_a_pod_set_or_nothing() {
    let (graph, store) = (json!({"graph": {"yaml": "other"}}), json!({"storage": {"url": "s3://bucket"}}));
    let pods = [
        json!({"workers": {"machineType": "e2-small"}}),
        json!({"autoscaling": {"initialWorkers": 3}}),
        json!({"checkpointInterval": "1m"}),
    ];
    let worlds = [
        (World::running(), (1, 2)),
        (World::ended(JobState::Succeeded), (1, 1)),
        (World::ended(step_failed()), (2, 2)),
    ];
    for (world, after_pod_edit) in worlds {
        let new_runs = [(&graph, (2, 2)), (&store, (2, 2))];
        let same = json!({"mode": "Batch"});
        for (edit, numbers) in pods.iter().map(|edit| (edit, after_pod_edit)).chain(new_runs).chain([(&same, (1, 1))]) {
            let mut edited = world.clone();
            edited.edit(edit.clone());
            edited.settle();
            assert_eq!(edited.numbers(), numbers, "{edit} on {}", world.summary());
            assert_eq!(edited.status.storage == world.status.storage, numbers.0 == 1);
            assert_eq!(edited.status.records == world.status.records, numbers.0 == 1);
            assert_eq!(edited.made == world.made, numbers.1 == 1);
            assert_eq!(edited.observed.pods.len() as i32, edited.status.workers.unwrap().desired);
            assert!(edited.status.conditions.iter().all(|condition| condition.observed_generation == Some(2)));
        }
    }
}

#[test]
fn an_outcome_that_waited_for_the_operator_comes_before_an_edit() {
    let mut world = World::running();
    world.end(JobState::Succeeded);
    world.edit(json!({"checkpointInterval": "1m"}));
    world.settle();
    assert_eq!((world.status.phase, world.made.len()), (Some(Phase::Succeeded), 2));
}

#[test]
fn an_invalid_edit_stalls_the_job_and_lets_its_pods_finish() {
    let mut world = World::running();
    world.edit(json!({"graph": {"yaml": "other"}, "storage": {"url": "file:///tmp/state"}}));
    world.settle();
    assert_eq!((&*world.summary(), world.observed.pods.len()), ("Running InvalidSpec Stalled", 2));
    world.end(JobState::Succeeded);
    world.settle();
    assert_eq!(world.summary(), "Succeeded InvalidSpec Stalled");
    world.edit(json!({}));
    world.settle();
    assert_eq!((&*world.summary(), world.numbers()), ("Succeeded Succeeded Ready+Complete", (1, 1)));
}

#[test]
fn a_spec_that_cannot_be_read_stalls_its_job() {
    let mut world = World::new(json!({"graph": 7}));
    world.settle();
    assert_eq!((&*world.summary(), world.made.len()), ("Pending InvalidSpec Stalled", 0));
}

#[test]
fn a_run_keeps_its_image_and_store_when_the_chart_changes() {
    let mut world = World::running();
    (world.settings.runner_image, world.settings.storage_url) = ("runner:2".into(), Some("s3://new".into()));
    assert!(!world.pass(usize::MAX));
    for (edit, image, has_claim) in
        [(json!({"checkpointInterval": "1m"}), "runner:1", true), (json!({"graph": {"yaml": "b"}}), "runner:2", false)]
    {
        world.edit(edit);
        world.settle();
        assert_eq!(world.pod(0).spec.as_ref().unwrap().containers[0].image.as_deref(), Some(image));
        assert_eq!(world.status.storage.as_ref().unwrap().claim_name.is_some(), has_claim);
    }
}

#[test]
fn a_crash_after_any_write_leads_to_the_same_end() {
    let (mut regraphed, mut resized, mut ending) = (World::running(), World::running(), World::running());
    regraphed.edit(json!({"graph": {"yaml": "other"}}));
    resized.edit(json!({"autoscaling": {"initialWorkers": 3}, "workers": {"diskSizeGb": 99}}));
    ending.end(step_failed());
    for start in [World::new(two_workers(json!({}))), regraphed, resized, ending] {
        let end = |writes_before_crash| {
            let mut world = start.clone();
            world.pass(writes_before_crash);
            world.settle();
            let Observed { pods, config_maps, claim, .. } = world.observed;
            (world.status, world.made, pods, config_maps, claim)
        };
        let writes = start.decide().writes.len();
        assert!(writes >= 3);
        (0..writes).for_each(|done| assert_eq!(end(done), end(writes), "after {done} writes"));
    }
}

#[test]
fn a_stale_cache_of_children_starts_no_second_run_and_lends_it_no_outcome() {
    let mut world = World::pending();
    world.observed = Observed::default();
    assert_eq!(world.decide().status, world.status);

    let mut world = World::running();
    world.end(JobState::Succeeded);
    let stale = Observed { report: None, ..world.observed.clone() };
    world.settle();
    world.observed = stale.clone();
    let decision = world.decide();
    assert!(decision.status == world.status && decision.pod_set.is_none());

    world.edit(json!({"graph": {"yaml": "other"}}));
    world.settle();
    world.observed = stale;
    assert_eq!((world.decide().status.phase, world.decide().status.run), (Some(Phase::Pending), Some(2)));
}

#[test]
fn a_job_that_is_being_deleted_is_left_alone() {
    let mut world = World::running();
    world.job.metadata.deletion_timestamp = Some(Time(world.now));
    world.observed = Observed::default();
    assert!(!world.pass(usize::MAX));
}

#[test]
fn a_lost_pod_is_replaced_and_is_no_failure() {
    let losses: [fn(&mut World); 4] = [
        |world| drop(world.observed.pods.remove(0)),
        |world| world.pod_status(0, json!({"phase": "Failed", "reason": "Evicted"})),
        |world| world.worker(0, json!({"state": {"terminated": {"exitCode": 0}}})),
        |world| world.pod(0).metadata.deletion_timestamp = Some(Time(world.now)),
    ];
    for lose in losses {
        let mut world = World::running();
        for _ in 0..5 {
            lose(&mut world);
            world.wait(11);
            assert_eq!(world.summary(), "Starting WaitingForPods Reconciling");
            world.worker(0, json!({"state": {"running": {}}}));
            world.observed.pods.sort_by_key(|pod| pod.name_any());
        }
        assert_eq!((world.made.len(), world.numbers()), (7, (1, 1)));
    }
}

#[test]
fn a_pod_is_neither_replaced_in_a_tight_loop_nor_forced_within_its_grace() {
    let mut world = World::running();
    world.pod_status(0, json!({"phase": "Failed", "reason": "OutOfcpu"}));
    world.pod(1).metadata.deletion_timestamp = Some(Time(world.now + SignedDuration::from_secs(30)));
    world.wait(1);
    assert!(world.made.len() == 2 && world.decide().again.is_some());
}

#[test]
fn four_crashes_without_a_checkpoint_fail_the_job_however_many_pods_share_them() {
    let mut world = World::running();
    (1..=3).for_each(|nth| world.crash(&[0, 1], nth));
    assert_eq!(world.summary(), "Running Running Ready");
    world.crash(&[1], 4);
    assert_eq!(world.summary(), "Failed OutOfMemory Stalled+Failed");
    assert!(world.message().contains("machineType with more memory"));
}

#[test]
fn crashes_with_checkpoints_between_them_or_that_nobody_saw_fail_nothing() {
    let mut world = World::running();
    for nth in (1..=6).chain([20]) {
        world.crash(&[0], nth);
        world.observed.report = Some(report(JobState::Running, 10, nth as u64));
        world.settle();
    }
    assert_eq!(world.summary(), "Running Running Ready");
}

#[test]
fn a_file_that_the_agent_refuses_or_a_report_that_is_cut_off_fails_the_job() {
    let mut world = World::pending();
    let exit = json!({"terminated": {"exitCode": 1, "message": "no such file"}});
    world.pod_status(0, json!({"initContainerStatuses": [{"name": "hand-over", "lastState": exit}]}));
    world.settle();
    assert_eq!((&*world.summary(), world.message()), ("Failed GraphUnreadable Stalled+Failed", "no such file"));

    let mut world = World::running();
    world.worker(0, json!({"state": {"terminated": {"exitCode": 0, "message": "{\"state\":{\"fail"}}}));
    world.settle();
    assert_eq!(world.summary(), "Failed OutcomeUnreadable Stalled+Failed");
}

#[test]
fn what_keeps_a_pod_from_starting_stalls_the_job_until_it_is_gone() {
    let waiting = |reason, message| json!({"containerStatuses": [{"name": "worker", "state": {"waiting": {"reason": reason, "message": message}}}]});
    let unschedulable =
        |message| json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]});
    let event = |kind, reason, message| {
        let object = json!({"kind": kind, "name": "x", "uid": "0", "fieldPath": "spec.containers{worker}"});
        json!([{"involvedObject": object, "reason": reason, "message": message}])
    };
    for (reason, scheduled, status, events) in [
        ("ImagePullFailed", true, waiting("ErrImagePull", "CAUSE"), json!([])),
        ("ContainerConfigInvalid", true, waiting("CreateContainerConfigError", "CAUSE"), json!([])),
        ("ImagePullFailed", true, waiting("PodInitializing", ""), event("Pod", "Failed", "Failed to pull image CAUSE")),
        ("ContainerConfigInvalid", true, waiting("PodInitializing", ""), event("Pod", "Failed", "Error: CAUSE")),
        ("MountFailed", true, waiting("ContainerCreating", ""), event("Pod", "FailedMount", "CAUSE")),
        ("Unschedulable", false, unschedulable("Insufficient CAUSE"), event("PersistentVolumeClaim", "Wait", "")),
        ("ClaimUnbound", false, unschedulable("unbound immediate PersistentVolumeClaims CAUSE"), json!([])),
        ("ClaimUnbound", false, json!({}), event("PersistentVolumeClaim", "ProvisioningFailed", "CAUSE")),
    ] {
        let mut world = World::pending();
        world.worker(1, json!({"state": {"running": {}}}));
        world.pod_status(0, status);
        world.pod(0).spec.as_mut().unwrap().node_name = scheduled.then(|| "node".into());
        world.observed.events = serde_json::from_value(events).unwrap();
        // Only the timer that each decision asks for moves the clock.
        let mut waited = 0;
        while world.summary() != format!("Starting {reason} Stalled") {
            let again = world.decide().again.unwrap().as_secs();
            waited += again;
            assert!(waited <= 12, "{reason}: {}", world.summary());
            world.now += SignedDuration::from_secs(again as i64);
            world.pass(usize::MAX);
        }
        assert!(world.message().contains("CAUSE"), "{}", world.message());
        world.worker(0, json!({"state": {"running": {}}}));
        world.settle();
        assert_eq!(world.summary(), "Starting Starting Reconciling");
    }
}

#[test]
fn a_claim_that_takes_a_moment_to_bind_stalls_nothing() {
    let mut world = World::pending();
    world.pod_status(0, json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "unbound"}]}));
    world.wait(3);
    assert_eq!(world.summary(), "Pending WaitingForPods Reconciling");
}

#[test]
fn a_refusal_stands_between_attempts_and_clears_with_the_first_that_works() {
    let mut lacks_only_config = World::running();
    lacks_only_config.observed.config_maps.clear();
    for mut world in [World::new(json!({})), lacks_only_config] {
        world.pass(0);
        let undisturbed = world.summary();
        world.observed.attempt = Attempt::Refused("exceeded quota".into());
        world.pass(0);
        assert!(world.summary().ends_with("CreateRefused Stalled") && world.message().contains("exceeded quota"));
        world.observed.attempt = Attempt::NotYet;
        assert_eq!(world.decide().status, world.status);
        world.observed.attempt = Attempt::Accepted;
        world.pass(0);
        assert_eq!(world.summary(), undisturbed);
    }
}

#[test]
fn a_bound_claim_grows_with_the_disk_size_and_never_shrinks() {
    for (phase, gb, grows) in [("Bound", 26, true), ("Bound", 25, false), ("Bound", 1, false), ("Pending", 26, false)] {
        let mut world = World::running();
        Arc::make_mut(world.observed.claim.as_mut().unwrap()).status =
            serde_json::from_value(json!({"phase": phase})).unwrap();
        world.edit(json!({"workers": {"diskSizeGb": gb}}));
        assert_eq!(world.decide().writes.contains(&Write::GrowClaim), grows, "{phase} {gb}");
    }
}

#[test]
fn a_finished_jobs_pod_on_a_lost_node_is_forced_once_it_has_overstayed() {
    let mut world = World::running();
    world.pod(1).metadata.deletion_timestamp = Some(Time(world.now));
    world.end(JobState::Succeeded);
    world.settle();
    assert!(world.observed.pods.len() == 1 && world.decide().again.is_some());
    world.wait(11);
    assert!(world.observed.pods.is_empty());
}

#[test]
fn a_volume_that_is_being_provisioned_does_not_stall_the_job() {
    let mut world = World::pending();
    let event = json!({"metadata": {}, "involvedObject": {"kind": "PersistentVolumeClaim", "name": "c"}, "reason": "Provisioning", "message": "soon"});
    world.observed.events = vec![serde_json::from_value(event).unwrap()];
    world.wait(30);
    assert_eq!(world.summary(), "Pending ClaimUnbound Reconciling");
}

/// A change here would make an upgraded operator run every finished job again.
#[test]
fn the_digests_of_a_spec_stay_the_same() {
    let World { status, .. } = World::pending();
    assert_eq!([status.run_hash.unwrap(), status.pod_set_hash.unwrap()], ["968815ab1d266411", "0683a9eeb5bf9a0a"]);
}

#[test]
fn a_retry_shows_at_once_in_a_bounded_status() {
    let mut world = World::running();
    let retrying = |failure| Some(Report { retrying: Some(failure), ..report(JobState::Running, 10, 0) });
    world.observed.report = retrying(failure(FailureReason::StorageFailed, None, "no bucket"));
    world.settle();
    assert_eq!((&*world.summary(), world.message()), ("Running StorageFailed Stalled", "Retrying: no bucket"));

    let long = "é".repeat(30_000);
    world.observed.report = retrying(failure(FailureReason::StepFailed, Some(&long), &long));
    assert!(world.decide().notices[0].message.len() <= 1024);
    world.settle();
    assert_eq!(world.summary(), "Running StepFailed Reconciling");
    assert!(world.status.failed_step.is_some() && serde_json::to_vec(&world.status).unwrap().len() < 16_384);
}

#[test]
fn silence_from_worker_0_changes_nothing() {
    let mut world = World::running();
    world.observed.report = None;
    world.now += SignedDuration::from_hours(1);
    assert!(!world.pass(usize::MAX));
}

#[test]
fn numbers_alone_are_written_once_a_minute() {
    let mut world = World::running();
    world.observed.report = Some(report(JobState::Running, 500, 2));
    world.wait(20);
    assert_eq!((world.status.records.unwrap().read, world.decide().again), (10, Some(Duration::from_secs(40))));
    world.wait(40);
    assert_eq!((world.status.records.unwrap().read, world.decide().again), (500, None));
}
