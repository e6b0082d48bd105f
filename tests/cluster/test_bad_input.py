"""Whatever stops a job shows in `kubectl describe`."""

import pytest

from helpers import chain, composite, files_under, step
from kube import STUCK, TOOLBOX, conditions, job, true_conditions


def failure(ns):
    """Waits for the job to fail, and returns why."""
    status = ns.wait_for_phase("Failed")
    assert true_conditions(status) == {"Stalled", "Failed"}
    return conditions(status)["Failed"]["message"]


@pytest.mark.parametrize(("spec", "cause"), STUCK.values(), ids=STUCK)
def test_a_pod_that_cannot_start_says_why_and_the_job_can_be_deleted(ns, spec, cause):
    ns.apply(job(**spec))
    ns.wait_for_description(cause)
    assert "Ready" not in true_conditions(ns.status())
    ns.kubectl("delete", "pj/job", "--timeout", "2m")
    ns.wait_for_pods(0)


def test_the_job_goes_on_once_its_secret_exists(ns):
    spec, cause = STUCK["missing Secret"]
    ns.apply(job(**spec))
    ns.wait_for_description(cause)
    ns.kubectl("create", "secret", "generic", "absent", "--from-literal", "KEY=value")
    assert true_conditions(ns.wait_for_phase("Succeeded")) == {"Ready", "Complete"}


def test_a_quota_that_refuses_the_pods_is_named_and_the_job_goes_on_without_it(ns):
    ns.kubectl("create", "quota", "no-pods", "--hard", "pods=0")
    ns.kubectl("wait", "quota/no-pods", "--for", "jsonpath={.status.hard.pods}=0", "--timeout", "2m")
    ns.apply(job())
    ns.wait_for_description("exceeded quota: no-pods")
    ns.kubectl("delete", "quota", "no-pods")
    ns.wait_for_phase("Succeeded")


def test_an_added_container_that_keeps_failing_is_named(ns):
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    broken = {"name": "prepare", "image": TOOLBOX, "command": ["false"], "securityContext": restricted}
    ns.apply(job(workers={"podTemplate": {"spec": {"initContainers": [broken]}}}))
    ns.wait_for_description("cannot run its container prepare")


def test_a_wrong_pipeline_gives_the_line_the_step_and_a_suggestion_and_can_be_corrected(ns):
    pipeline = (
        "pipeline:\n  type: chain\n  transforms:\n"
        "    - {type: Create, config: {elements: [{amount: 1}]}}\n"
        "    - {type: Filter, name: KeepLarge, config: {language: python, keep: amuont > 0}}\n"
    )
    ns.apply(job(pipeline=pipeline))
    message = failure(ns)
    assert [text for text in ["line 5", "KeepLarge", "amount"] if text not in message] == [], message

    ns.apply(job(pipeline=pipeline.replace("amuont", "amount")))
    assert "failedStep" not in ns.wait_for_phase("Succeeded")


def test_a_bad_record_fails_its_step_and_nothing_is_published(ns, tmp_path):
    pipeline = composite(
        step("Create", elements=[{"text": "1"}, {"text": "private-value"}]),
        step("WriteToJson", "Copy", "Create", path="out/copy"),
        step("MapToFields", "ParseData", "Create", language="python", fields={"n": "int(text)"}),
        step("WriteToJson", "Write", "ParseData", path="out/numbers"),
    )
    ns.apply(job(pipeline=pipeline, autoscaling={"initialWorkers": 2}))
    failure(ns)
    status = ns.status()
    assert status["failedStep"]["name"] == "ParseData"
    assert "private-value" not in str(status) + str(ns.get("events"))
    ns.wait_for_pods(0)
    assert files_under(ns.download_claim(status["storage"]["claimName"], tmp_path) / "out") == []


def test_a_glob_that_matches_nothing_fails_the_job(ns):
    ns.apply(job(pipeline=chain(step("ReadFromJson", path="in/*.json"), step("WriteToJson", path="out"))))
    assert "in/*.json" in failure(ns)


@pytest.mark.parametrize("path", ["/tmp/rows", "/scratch/rows", "/job/../tmp/rows"])
def test_a_sink_that_would_vanish_with_its_pod_is_refused(ns, path):
    scratch = {
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    ns.apply(job(pipeline=chain(step("Create", elements=[1]), step("WriteToJson", "Save", path=path)), workers=scratch))
    message = failure(ns)
    assert "Save" in message
    assert "/rows" in message


def test_a_yaml_file_that_the_image_lacks_is_named(ns):
    ns.apply(job(graph={"image": TOOLBOX, "yamlFile": "/absent.yaml"}))
    ns.kubectl("wait", "pj/job", "--for", "condition=Stalled", "--timeout", "2m")
    assert "/absent.yaml" in conditions(ns.status())["Stalled"]["message"]
