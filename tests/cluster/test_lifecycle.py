"""A job's life: sharing work, losing pods or the operator, being reapplied and being deleted."""

import json
from contextlib import ExitStack

import pytest
import yaml

import clickstream
from helpers import composite, shards, wait_until
from kube import OPERATOR, job, true_conditions

EVENTS = 1_200_000
# One query that holds output back at a checkpoint, and one that holds state.
QUERIES = ["etl", "sessions"]
STAGED = "out/.weirline-"


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    clickstream.make(folder, EVENTS)
    return folder


class LongJob:
    """Two workers that read, write and keep their state on S3, for long enough to be disturbed."""

    def __init__(self, ns, s3, events, folder, exit_stack):
        self.ns, self.s3, self.events, self.folder, self.exit_stack = ns, s3, events, folder, exit_stack
        for file in events.iterdir():
            s3.put(f"in/{file.name}", file)
        chains = []
        for query in QUERIES:
            text = (clickstream.PIPELINES / f"{query}.yaml").read_text()
            chains.append(
                yaml.safe_load(text.replace("{{ output }}", "{{ output }}/" + query))["pipeline"] | {"name": query}
            )
        self.resource = job(
            graph={"yaml": composite(*chains), "parameters": {"input": f"{s3.url}/in/*", "output": f"{s3.url}/out"}},
            storage={"url": f"{s3.url}/state"},
            workers={"envFrom": [{"secretRef": {"name": "s3"}}]},
            autoscaling={"initialWorkers": 2},
            checkpointInterval="500ms",
        )
        ns.apply(self.resource)
        self.pods = [pod["metadata"]["name"] for pod in ns.wait_for_pods(2)]
        for worker in range(2):
            self.follow(worker)

    def follow(self, worker):
        """Keeps a pod's log, which goes when the pod does."""
        pod = self.pods[worker]
        phase = ["get", "pod", pod, "--ignore-not-found", "-o", "jsonpath={.status.phase}"]
        wait_until(lambda: self.ns.kubectl(*phase) == "Running", f"{pod} to run")
        (self.folder / pod).unlink(missing_ok=True)
        self.exit_stack.enter_context(self.ns.background(self.folder / pod, "logs", pod, "--follow"))

    def logged(self, worker, message):
        lines = (self.folder / self.pods[worker]).read_text().split("\n")[:-1]
        entries = [json.loads(line)["fields"] for line in lines if line.startswith("{")]
        return [fields for fields in entries if fields["message"] == message]

    def wait_for_a_checkpoint(self):
        wait_until(lambda: any(each["read"] for each in self.logged(0, "checkpoint committed")), "a checkpoint")
        assert all(key.startswith(STAGED) for key in self.s3.keys("out/")), "output was published before the end"

    def check(self):
        status = self.ns.wait_for_phase("Succeeded")
        assert self.s3.keys(STAGED) == []
        out = self.s3.download("out/", self.folder)
        written = sum(clickstream.check(query, self.events, shards(out / query)) for query in QUERIES)
        assert status["records"] == {"read": EVENTS * len(QUERIES), "written": written, "errors": 0}
        return status


@pytest.fixture
def long_job(ns, s3, events, tmp_path):
    with ExitStack() as exit_stack:
        yield LongJob(ns, s3, events, tmp_path, exit_stack)


def test_two_pods_share_the_work_and_an_operator_restart_does_not_disturb_them(ns, operator, long_job):
    assert "Ready" in true_conditions(ns.wait_for_phase("Running"))
    operator.kubectl("rollout", "restart", OPERATOR)
    assert long_job.check()["restarts"] == 0
    read = [wait_until(lambda n=n: long_job.logged(n, "finished"), "the last log line")[0]["read"] for n in range(2)]
    assert sum(read) == EVENTS * len(QUERIES)
    assert min(read) > 0
    operator.kubectl("rollout", "status", OPERATOR)


@pytest.mark.parametrize("worker", [0, 1], ids=["coordinator", "other worker"])
def test_a_killed_pod_is_replaced_and_the_output_is_exact(ns, long_job, worker):
    long_job.wait_for_a_checkpoint()
    ns.kubectl("delete", "pod", long_job.pods[worker], "--force", "--grace-period", "0")
    if worker == 0:
        long_job.follow(0)
    assert long_job.check()["restarts"] >= 1
    assert long_job.logged(0, "attempt started")[-1]["from_checkpoint"] >= 1


def test_more_workers_take_over_from_the_checkpoint(ns, long_job):
    long_job.wait_for_a_checkpoint()
    long_job.resource["spec"]["autoscaling"]["initialWorkers"] = 3
    ns.apply(long_job.resource)
    status = long_job.check()
    assert (status["run"], status["podSet"]) == (1, 2)


def test_a_job_finishes_while_the_operator_is_down(ns, operator, long_job):
    with operator.operator_down():
        ns.kubectl("wait", "pod", long_job.pods[0], "--for", "jsonpath={.status.phase}=Succeeded", "--timeout", "5m")
        assert ns.status()["phase"] != "Succeeded"
    assert long_job.check()["restarts"] == 0
    ns.wait_for_pods(0)


def test_a_run_that_is_replaced_or_deleted_is_cleaned_up_after(ns, s3, long_job):
    def is_under_way(staged):
        return ns.status().get("phase") in ("Starting", "Running", "Succeeded") and s3.keys(staged)

    wait_until(lambda: is_under_way(STAGED), "staged files")
    long_job.resource["spec"]["graph"]["parameters"]["output"] = f"{s3.url}/again"
    ns.apply(long_job.resource)
    wait_until(lambda: is_under_way("again/.weirline-"), "the second run's staged files")
    ns.kubectl("delete", "pj", "job")
    wait_until(lambda: not [key for key in s3.keys("") if "/.weirline-" in key or "/runs/" in key], "the clean-up")


def test_deleting_the_namespace_of_a_running_job_ends(ns, long_job):
    long_job.wait_for_a_checkpoint()
    ns.kubectl("delete", "namespace", ns.name, "--timeout", "3m")
    assert ns.call("get", "namespace", ns.name).returncode != 0


def test_a_finished_job_does_not_run_again_and_takes_its_children_when_deleted(ns, operator):
    ns.apply(job())
    finished = ns.wait_for_phase("Succeeded")
    ns.wait_for_pods(0)

    operator.kubectl("rollout", "restart", OPERATOR)
    operator.kubectl("rollout", "status", OPERATOR)
    for _ in range(10):
        ns.apply(job())
    # The operator has dealt with the reapplies once it has seen this later change, which needs no new run either.
    ns.apply(job(checkpointInterval="20s"))
    status = wait_until(ns.status, "the operator to see the change")
    for key in ["phase", "run", "podSet", "startTime", "completionTime"]:
        assert status[key] == finished[key]
    assert ns.pods() == []

    def children():
        return ns.get("pods,pvc,secrets,configmaps,services", "--selector", "weirline.dev/job=job")["items"]

    assert children()
    ns.kubectl("delete", "pj/job", "--timeout", "2m")
    wait_until(lambda: not children(), "the job's children to go", every=0.5)
