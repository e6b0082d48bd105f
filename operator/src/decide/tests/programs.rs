//! Jobs whose pods have an SDK's container.

use super::*;
use crate::render;

fn graph(image: &str) -> Value {
    json!({"graph": {"image": image, "command": ["python", "main.py"]}})
}

impl World {
    fn program(image: &str) -> Self {
        let mut world = Self::new(two_workers(graph(image)));
        world.settle();
        world
    }

    fn sdk(&mut self, index: i32, mut container: Value) {
        container["name"] = "sdk".into();
        let worker = json!({"name": "worker", "state": {"running": {}}});
        let status = json!({"phase": "Running", "initContainerStatuses": [container], "containerStatuses": [worker]});
        self.pod_status(index, status);
    }

    fn pulled(&mut self, index: i32, id: &str) {
        self.sdk(index, json!({"imageID": id, "state": {"running": {}}}));
        self.settle();
    }

    fn image(&mut self, index: i32) -> String {
        render::container(self.pod(index), "sdk").unwrap().image.clone().unwrap()
    }
}

#[test]
fn only_a_digest_that_other_nodes_can_pull_is_pinned() {
    for (image, id, pinned) in [
        ("example.com:5000/a:1", "example.com:5000/a@sha256:1", Some("example.com:5000/a@sha256:1")),
        ("example.com:5000/a", "docker-pullable://example.com:5000/a@sha256:1", Some("example.com:5000/a@sha256:1")),
        ("a:1", "docker.io/library/a@sha256:1", Some("docker.io/library/a@sha256:1")),
        ("a:1", "example.com/a@sha256:1", None),
        ("a:1", "docker.io/library/import-2030-01-01@sha256:1", None),
        ("a:1", "sha256:1", None),
        ("a:1", "", None),
    ] {
        let mut world = World::program(image);
        world.pulled(0, id);
        assert_eq!(world.status.graph_image.as_deref(), pinned, "{id}");
    }
}

#[test]
fn a_run_keeps_worker_0s_image_when_the_tag_moves() {
    let mut world = World::program("a:1");
    world.pulled(1, "a@sha256:2");
    world.pulled(0, "a@sha256:1");
    assert_eq!([world.image(0), world.image(1)], ["a:1", "a@sha256:1"]);
    // A runtime may know one image under several digests.
    world.pulled(1, "a@sha256:3");
    assert_eq!(world.made.len(), 3);

    let mut resized = graph("a:1");
    resized["workers"] = json!({"machineType": "e2-small"});
    world.edit(resized);
    world.settle();
    assert_eq!((world.numbers(), world.image(0).as_str()), ((1, 2), "a@sha256:1"));

    world.pulled(0, "a@sha256:1");
    world.edit(graph("a:2"));
    world.settle();
    assert_eq!((world.numbers(), world.image(0).as_str()), ((2, 3), "a:2"));
}

#[test]
fn status_shows_checkpoints_once_a_minute_and_no_record_counts() {
    let mut world = World::program("a:1");
    (0..2).for_each(|index| world.pulled(index, ""));
    for (checkpoints, seconds, shown) in [(1, 0, 1), (2, 10, 1), (3, 60, 3)] {
        world.observed.report = Some(Report { is_portable: true, ..report(JobState::Running, 0, checkpoints) });
        world.wait(seconds);
        assert_eq!((world.status.records, world.status.checkpoints), (None, Some(shown)));
    }
}

#[test]
fn an_out_of_memory_kill_names_the_sdk_also_if_the_runner_gives_up_first() {
    let mut world = World::program("a:1");
    world.pulled(0, "");
    world.sdk(1, json!({"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}));
    world.settle();
    let blame = format!("sdk of pod {} ran out of memory", world.pod(1).name_any());
    assert_eq!(world.summary(), "Starting OutOfMemory Reconciling");
    assert!(world.message().contains(&blame), "{}", world.message());

    world.end(JobState::Failed(failure(FailureReason::StepFailed, Some("Load"), "its SDK has gone")));
    world.settle();
    assert!(world.message().contains("its SDK has gone") && world.message().contains(&blame), "{}", world.message());
}

#[test]
fn a_long_traceback_keeps_its_end() {
    let frames = "  File \"é.py\", line 1\n".repeat(500);
    let traceback = format!("Traceback (most recent call last):\n{frames}KeyError: 'id'");
    let world = World::ended(JobState::Failed(failure(FailureReason::StepFailed, Some("Parse"), &traceback)));
    for message in [&world.status.failed_step.as_ref().unwrap().message, world.message()] {
        assert!(message.len() <= 2048 && message.contains("Traceback") && message.ends_with("KeyError: 'id'"));
    }
}
