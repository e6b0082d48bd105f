"""Whatever happens to its workers, a job resumes from its checkpoint and its output is exact."""

import json
import random
import shutil
import time

import pytest

from helpers import chain, files_under, marker, step, wait_until


def assert_resumed(job, coordinator):
    report = job.check(coordinator)
    assert report["restarts"] >= 1
    attempt = coordinator.logged("attempt started")[-1]
    assert attempt["from_checkpoint"] > 0


def test_three_workers_of_two_threads_share_the_work_and_leave_only_the_outcome_in_the_store(job):
    workers = job.start(job.config(workers=3, threads=2), 0, 1, 2)
    report = job.check(workers[0])

    assert report["restarts"] == 0
    shares = [entry["read"] for worker in workers for entry in worker.logged("finished")]
    assert len(shares) == 6 and min(shares) > 0.5 * max(shares)
    assert sum(shares) == report["records"]["read"]
    assert [name.split("/")[0] for name in files_under(job.folder / "state") if "/" in name] == ["manifests"]


def test_a_killed_attempt_process_is_restarted_by_its_supervisor_and_rereads_only_what_is_left(job):
    coordinator, worker = job.start(job.config(workers=2), 0, 1)
    job.wait_for_progress(coordinator)
    worker.child().kill()

    assert_resumed(job, coordinator)
    reread = sum(entry["read"] for each in (coordinator, worker) for entry in each.logged("finished"))
    assert 0 < reread < 0.9 * len(job.workload.events)


def test_a_killed_worker_is_replaced_at_another_address_and_nothing_is_published_meanwhile(job):
    config = job.config(workers=2)
    coordinator, worker = job.start(config, 0, 1)
    job.wait_for_progress(coordinator)
    worker.kill()
    wait_until(lambda: coordinator.logged("worker 1 is gone"), "the loss to be noticed")
    assert list(job.out.glob("[!.]*")) == []

    job.start(config, 1)
    assert_resumed(job, coordinator)


def test_a_surviving_worker_finds_the_successor_of_a_killed_coordinator(job):
    config = job.config(workers=2)
    coordinator, _ = job.start(config, 0, 1)
    job.wait_for_progress(coordinator)
    coordinator.kill()

    assert_resumed(job, *job.start(config, 0))


def test_a_checkpoint_restores_at_other_numbers_of_workers_and_threads(job):
    first = job.start(job.config(workers=2), 0, 1)
    job.wait_for_progress(first[0])
    for worker in first:
        worker.kill()
    second = job.start(job.config(workers=3, pod_set=2), 0, 1, 2)
    wait_until(lambda: len(second[0].logged("checkpoint committed")) >= 2, "two more checkpoints", every=0.01)
    for worker in second:
        worker.kill()

    assert_resumed(job, *job.start(job.config(workers=1, threads=2, pod_set=3), 0))


@pytest.mark.parametrize("frozen", ["attempt", "pod"])
def test_a_frozen_worker_is_given_up_on_and_does_no_harm_when_it_thaws(job, frozen):
    coordinator, worker = job.start(job.config(workers=2), 0, 1)
    job.wait_for_progress(coordinator)
    processes = worker.family() if frozen == "pod" else [worker.child()]
    for process in processes:
        process.suspend()
    if frozen == "pod":
        wait_until(lambda: coordinator.logged("worker 1 is gone"), "the heartbeats to be missed")
        for process in reversed(processes):
            process.resume()

    assert_resumed(job, coordinator)


def test_workers_find_the_coordinator_after_a_late_write_of_its_predecessors_address(job):
    config, document = job.config(workers=2), job.folder / "state/coordinator-1.json"
    [predecessor] = job.start(config, 0)
    wait_until(document.exists, "the first address")
    predecessor.kill()
    stale = document.read_text()
    [coordinator] = job.start(config, 0)
    wait_until(lambda: document.read_text() != stale, "the second address")
    document.write_text(stale)
    job.start(config, 1)
    wait_until(lambda: coordinator.logged("attempt started"), "the worker to join")


@pytest.mark.parametrize("successor", ["running", "finished"])
def test_a_coordinator_that_thaws_after_its_replacement_is_fenced(job, successor):
    config = job.config(workers=1)
    [stale] = job.start(config, 0)
    job.wait_for_progress(stale)
    processes = stale.family()
    for process in processes:
        process.suspend()
    [current] = job.start(config, 0)
    wait_until(lambda: current.logged("checkpoint committed"), "the successor to commit", every=0.01)
    if successor == "finished":
        current.report()
    committed = stale.logged("checkpoint committed")
    for process in processes:
        process.resume()

    assert stale.process.wait(120) != 0
    assert "another coordinator has taken over" in stale.report_file.read_text()
    # One commit may have been made, and not yet logged, when it froze.
    assert len(stale.logged("checkpoint committed")) <= len(committed) + 1
    # Until it learns that it is fenced, it may go on staging files, which nobody will publish or remove.
    for hidden in job.out.glob(".weirline-*") if successor == "finished" else []:
        shutil.rmtree(hidden)
    job.check(current)


@pytest.mark.parametrize("seed", [1, 2])
def test_output_is_exact_when_a_worker_is_killed_after_every_few_checkpoints_to_the_end(job, seed):
    draw = random.Random(seed)
    config = job.config(workers=2, checkpointInterval="20ms")
    workers, kills = job.start(config, 0, 1), 0
    while True:
        goal = len(workers[0].logged("checkpoint committed")) + draw.randint(1, 3)
        wait_until(
            lambda goal=goal: workers[0].report_file.exists() or len(workers[0].logged("checkpoint committed")) >= goal,
            "more checkpoints",
            every=0.005,
        )
        time.sleep(draw.random() * 0.05)
        if workers[0].report_file.exists():
            break
        victim = draw.randrange(2)
        workers[victim].kill()
        [workers[victim]] = job.start(config, victim)
        kills += 1

    assert kills >= 3
    job.check(workers[0])


def test_publishing_that_was_cut_short_is_finished_by_the_next_coordinator(job):
    # A folder in the place of the last sink's first file holds publishing up, after the other sinks are done.
    obstacle = job.out / "windows-1969-12-31T23:26:40-1970-01-01T00:33:20-00000-of-00001"
    (obstacle / "inside").mkdir(parents=True)
    config = job.config(workers=1, checkpointInterval="1h")
    [first] = job.start(config, 0)
    wait_until(lambda: first.logged("trying again"), "publishing to fail")
    first.kill()
    assert list(job.out.glob("copy-*")) and not marker(job.out / "copy").exists()

    (obstacle / "inside").rmdir()
    obstacle.rmdir()
    [second] = job.start(config, 0)
    job.check(second)
    assert not second.logged("attempt started")


def test_a_coordinator_that_restarts_after_the_end_reports_it_and_runs_nothing(job):
    config = job.config(workers=1)
    report = job.check(*job.start(config, 0))
    [again] = job.start(config, 0)

    assert job.check(again) == report
    assert not again.logged("attempt started")


def test_the_fourth_crash_without_a_checkpoint_fails_the_job_and_publishes_nothing(job):
    config = job.config(workers=2, checkpointInterval="1h")
    coordinator, worker = job.start(config, 0, 1)
    for attempt in range(1, 5):
        wait_until(lambda attempt=attempt: len(worker.logged("first record")) == attempt, "an attempt", every=0.01)
        worker.child().kill()

    failure = coordinator.report()["state"]["failed"]
    assert (failure["reason"], failure["count"]) == ("WorkerCrashed", 4)
    assert "worker 1" in failure["message"] and "memory" in failure["message"]
    assert files_under(job.out) == []
    assert job.start(config, 0)[0].report()["state"]["failed"] == failure


def test_a_job_with_its_state_on_s3_survives_a_killed_coordinator(job, s3):
    job.storage = f"{s3.url}/state"
    config = job.config(workers=2)
    coordinator, _ = job.start(config, 0, 1)
    job.wait_for_progress(coordinator)
    coordinator.kill()
    assert s3.keys("state/runs/")

    assert_resumed(job, *job.start(config, 0))
    assert s3.keys("state/runs/") == []


def test_a_checkpoint_whose_state_is_missing_fails_the_job_and_never_starts_it_empty(job):
    config = job.config(workers=1)
    [first] = job.start(config, 0)
    job.wait_for_progress(first)
    first.kill()
    manifest = max((job.folder / "state/manifests").glob("*.json"))
    run = json.loads(manifest.read_text())["content"]["job"]["checkpoint"]["stages"]["BySession"]["state"]["runs"][0]
    (job.folder / "state/runs" / run["name"]).unlink()

    failure = job.start(config, 0)[0].report()["state"]["failed"]
    assert failure["step"] == "BySession" and run["name"] in failure["message"]
    assert files_under(job.out) == []


def test_a_worker_without_an_sdk_names_the_step_that_needs_one(job):
    mine = step("Filter", "Mine", language="python", keep={"callable": "lambda row: True"})
    [worker] = job.start(job.config(workers=1, pipeline={"yaml": chain(step("Create", elements=[1]), mine)}), 0)
    failed = worker.report()["state"]["failed"]
    assert (failed["reason"], failed["step"]) == ("InvalidPipeline", "Mine")
    assert "`callable` needs Beam's Python SDK" in failed["message"]
    assert "spec.graph.image" in failed["message"]
