use weirline_control::{Backlog, StoredRun, StreamConfig, WorkerConfig};

use super::*;
use crate::fixtures::UID;
use crate::render;

const OLD: &str = "ffffffff-0000-4000-8000-000000000000/2";

fn streaming(mut fields: Value) -> Value {
    fields["mode"] = "Streaming".into();
    fields
}

impl World {
    fn stream() -> Self {
        let mut world = Self::new(two_workers(streaming(json!({}))));
        world.settle();
        world.start(report(JobState::Running, 10, 1));
        world
    }

    /// A new job whose worker has found the state of an earlier one.
    fn heir(same_graph: bool) -> Self {
        let mut world = Self::new(two_workers(streaming(json!({}))));
        world.settle();
        let graph_hash = if same_graph { world.stream_config().graph_hash } else { "other".into() };
        let retained = Some(StoredRun { state_id: OLD.into(), graph_hash, pod_set: 7 });
        world.start(Report { retained, ..Default::default() });
        world
    }

    fn start(&mut self, report: Report) {
        (0..2).for_each(|index| self.worker(index, json!({"state": {"running": {}}})));
        self.observed.report = Some(report);
        self.settle();
    }

    fn hear(&mut self, change: impl FnOnce(&mut Report)) {
        change(self.observed.report.as_mut().unwrap());
        self.settle();
    }

    fn edit_stream(&mut self, fields: Value) {
        self.edit(streaming(fields));
        self.settle();
    }

    fn stream_config(&self) -> StreamConfig {
        let data = self.decide().pod_set.unwrap().config_map().unwrap().data.unwrap();
        let config: WorkerConfig = serde_json::from_str(data.values().next().unwrap()).unwrap();
        let stream = config.stream.unwrap();
        assert_eq!(config.mode, weirline_control::Mode::Streaming);
        assert_eq!(config.storage_url, format!("{}/{}", stream.url, stream.state_id));
        stream
    }

    fn must_resume(&mut self) -> bool {
        render::container(self.pod(0), render::WORKER).unwrap().args.iter().flatten().any(|arg| arg == "--resume")
    }
}

#[test]
fn the_claim_has_no_owner_and_a_later_job_keeps_to_it_though_the_chart_names_a_store() {
    let claim = World::stream().observed.claim.unwrap();
    assert_eq!((claim.name_any().as_str(), claim.owner_references()), ("clicks-weirline-state", &[][..]));

    let mut later = World::new(streaming(json!({})));
    later.settings.storage_url = Some("s3://bucket".into());
    assert_eq!(later.stream_config().url, "s3://bucket/team/clicks");
    later.observed.claim = Some(claim);
    assert_eq!(later.stream_config().url, "file:///job/.weirline");
}

#[test]
fn the_first_backlog_watermark_and_late_record_show_at_once_and_later_ones_within_a_minute() {
    let mut world = World::stream();
    let shown = |world: &World| {
        let status = serde_json::to_value(&world.status).unwrap();
        json!([status["backlog"]["records"], status["watermark"], status["late"]["records"]])
    };
    let hear = |world: &mut World, n: u64| {
        world.hear(|report| report.backlog = Some(Backlog { records: n, bytes: 0 }));
        world.hear(|report| report.watermark = Some(n as i64 * 1000 + 999));
        world.hear(|report| report.records.late = n);
    };
    hear(&mut world, 1);
    hear(&mut world, 2);
    assert_eq!(shown(&world), json!([1, "1970-01-01T00:00:01Z", 1]));
    world.wait(60);
    assert_eq!(shown(&world), json!([2, "1970-01-01T00:00:02Z", 2]));
    assert_eq!(world.status.late.as_ref().unwrap().url, format!("file:///job/.weirline/{UID}/1/late"));

    for millis in [-70_000_000_000_000, 1_800_000_000_000_000] {
        world.hear(|report| report.watermark = Some(millis));
        assert_eq!(world.status.watermark, None, "RFC 3339 cannot write it");
    }
}

#[test]
fn what_holds_a_stream_up_stalls_it_with_the_step_and_clears() {
    for reason in [FailureReason::StepBlocked, FailureReason::OffsetsDeleted, FailureReason::StepFailed] {
        let mut world = World::stream();
        world.hear(|report| report.retrying = Some(failure(reason, Some("Read"), "why")));
        assert_eq!(world.summary(), format!("Running {reason:?} Stalled"));
        world.hear(|report| report.retrying.as_mut().unwrap().count += 1);
        assert_eq!(world.status.failed_step, Some(FailedStep { name: "Read".into(), message: "why".into(), count: 4 }));
        world.hear(|report| report.retrying = None);
        assert_eq!((world.summary().as_str(), &world.status.failed_step), ("Running Running Ready", &None));
    }
}

#[test]
fn a_crash_loop_stalls_a_stream_until_its_next_checkpoint() {
    let mut world = World::stream();
    for nth in 1..=9 {
        world.crash(&[1], nth);
        assert_eq!(world.summary(), if nth < 4 { "Running Running Ready" } else { "Running OutOfMemory Stalled" });
    }
    world.hear(|report| report.checkpoints += 1);
    assert_eq!((world.summary().as_str(), world.numbers()), ("Running Running Ready", (1, 1)));
}

#[test]
fn a_pod_that_is_made_after_a_checkpoint_must_find_state() {
    let mut world = World::stream();
    assert!(!world.must_resume());
    world.observed.pods.clear();
    world.settle();
    assert!(world.must_resume());
}

#[test]
fn new_pods_resume_the_run_even_after_a_refusal() {
    let mut world = World::stream();
    world.end(JobState::Failed(failure(FailureReason::InvalidPipeline, None, "a sink would vanish")));
    world.settle();
    assert_eq!(world.summary(), "Failed InvalidPipeline Stalled+Failed");
    world.edit_stream(json!({"checkpointInterval": "1s"}));
    assert_eq!((world.numbers(), world.must_resume(), &world.status.completion_time), ((1, 2), true, &None));
}

#[test]
fn a_stream_whose_input_ends_succeeds_and_has_no_backlog() {
    let mut world = World::stream();
    world.hear(|report| report.backlog = Some(Backlog { records: 0, bytes: 7 }));
    world.end(JobState::Succeeded);
    world.settle();
    assert_eq!((world.summary().as_str(), world.status.backlog), ("Succeeded Succeeded Ready+Complete", None));
    assert!(world.observed.pods.is_empty());
}

#[test]
fn retained_state_is_taken_by_name_with_a_pod_set_above_its_last() {
    let mut world = World::heir(true);
    assert_eq!(world.summary(), "Starting RetainedState Stalled");
    assert!(world.message().contains(&format!("{{state: {OLD}}}")), "{}", world.message());
    world.edit_stream(json!({"restoreFrom": {"state": OLD}}));
    assert_eq!((world.numbers(), world.must_resume()), ((1, 8), true));
    assert_eq!(world.stream_config().state_id, OLD);
}

#[test]
fn state_of_another_graph_or_another_name_is_not_taken() {
    for (same_graph, named) in [(false, OLD), (true, "another/1")] {
        let mut world = World::heir(same_graph);
        assert_eq!(world.message().contains("put back the spec.graph"), !same_graph);
        world.edit_stream(json!({"restoreFrom": {"state": named}}));
        assert_eq!(world.stream_config().state_id, format!("{UID}/1"));
    }
}

#[test]
fn a_stream_starts_over_once_when_the_spec_names_its_state() {
    let (mut world, own) = (World::stream(), format!("{UID}/1"));
    world.edit_stream(json!({"restoreFrom": {"state": OLD}}));
    assert_eq!((world.summary().as_str(), world.numbers()), ("Running InvalidSpec Stalled", (1, 1)));
    world.edit_stream(json!({"restoreFrom": {"emptyInsteadOf": own}}));
    assert_eq!((world.numbers(), world.must_resume()), ((2, 2), false));
    assert_eq!(world.stream_config().empty_instead_of, Some(own));
}
