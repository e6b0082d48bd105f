"""What the API server and the chart do before any job runs."""

import pytest

from helpers import ROOT
from kube import SMALL_PIPELINE, job

# A wrong job, and what its refusal must hold.
INVALID = {
    "no graph": (job() | {"spec": {}}, ["spec.graph", "Required"]),
    "empty graph": (job(graph={}), ["spec.graph", "yaml", "yamlFile"]),
    "two graphs": (job(graph={"yaml": "a", "yamlFile": "/b", "image": "c"}), ["spec.graph", "at most one"]),
    "command and yaml": (job(graph={"yaml": "a", "command": ["b"]}), ["spec.graph", "at most one"]),
    "command without image": (job(graph={"command": ["b"]}), ["spec.graph.image"]),
    "empty command": (job(graph={"image": "a", "command": []}), ["spec.graph.command", "at least 1"]),
    "args for YAML": (job(graph={"yaml": "a", "args": ["b"]}), ["spec.graph.args", "parameters"]),
    "yamlFile without image": (job(graph={"yamlFile": "/b"}), ["spec.graph.image"]),
    "mode": (job(mode="Batches"), ["spec.mode", '"Batch"']),
    "restoring a batch": (job(restoreFrom={"state": "0" * 36 + "/1"}), ["spec.restoreFrom", "mode: Streaming"]),
    "no choice": (job(mode="Streaming", restoreFrom={}), ["spec.restoreFrom", "exactly one"]),
    "state ID": (job(mode="Streaming", restoreFrom={"state": "latest"}), ["spec.restoreFrom.state", "should match"]),
    "algorithm": (job(autoscaling={"algorithm": "Fast"}), ["spec.autoscaling.algorithm", '"None"']),
    "no workers": (job(autoscaling={"initialWorkers": 0}), ["spec.autoscaling.initialWorkers", "equal to 1"]),
    "too many threads": (
        job(autoscaling={"initialWorkers": 100}, workers={"machineType": "n2-standard-32"}),
        ["spec.autoscaling.initialWorkers", "1024"],
    ),
    "machine size": (job(workers={"machineType": "n2-standard-3"}), ["spec.workers.machineType", "2, 4, 8"]),
    "custom memory": (job(workers={"machineType": "n2-custom-2-1100"}), ["spec.workers.machineType", "256"]),
    "disk": (job(workers={"diskSizeGb": 0}), ["spec.workers.diskSizeGb", "equal to 1"]),
    "store": (job(storage={"url": "ftp://host/path"}), ["spec.storage.url", "s3://"]),
    "checkpoint interval": (job(checkpointInterval="often"), ["spec.checkpointInterval", "10s"]),
    "unknown field": (job(worker={}), ["unknown field", "spec.worker"]),
    "long name": (job("x" * 64), ["metadata.name", "63"]),
}


@pytest.fixture(scope="module")
def api(operator):
    """Dry runs leave nothing behind, so they need no namespace of their own."""
    return lambda resource: operator.call("apply", "--dry-run=server", "-o", "yaml", "-f", "-", input=resource)


@pytest.mark.parametrize(("resource", "expected"), INVALID.values(), ids=INVALID)
def test_an_invalid_spec_is_refused_at_apply(api, resource, expected):
    result = api(resource)
    assert result.returncode != 0
    assert [text for text in expected if text not in result.stderr] == [], result.stderr


def test_a_graph_alone_is_a_valid_spec_and_gets_defaults(api):
    result = api(job() | {"spec": {"graph": {"yaml": SMALL_PIPELINE}}})
    for line in ["mode: Batch", "machineType: n1-standard-1", "initialWorkers: 1", "checkpointInterval: 10s"]:
        assert line in result.stdout, result.stderr


def test_the_crd_can_be_applied_client_side(operator):
    operator.kubectl("apply", "-f", str(ROOT / "crds"))
    annotations = operator.get("crd", "pipelinejobs.weirline.dev")["metadata"]["annotations"]
    assert "kubectl.kubernetes.io/last-applied-configuration" in annotations


def test_explain_describes_a_field(operator):
    assert "n2-highmem-4" in operator.kubectl("explain", "pj.spec.workers.machineType")


def test_the_values_schema_refuses_a_misspelt_key(operator):
    result = operator.call("template", str(ROOT / "charts/weirline"), "--set", "storage.ulr=s3://b", program="helm")
    assert result.returncode != 0
    assert "ulr" in result.stderr


@pytest.mark.parametrize(
    ("request_", "answer"),
    [
        ("create pods", "yes"),
        ("update pipelinejobs --subresource status", "yes"),
        ("update pipelinejobs", "no"),
        ("patch pipelinejobs", "no"),
        ("get secrets", "no"),
        ("list secrets", "no"),
        ("create pods --subresource exec", "no"),
        ("create clusterrolebindings", "no"),
    ],
)
def test_the_operator_has_only_the_rights_it_needs(operator, request_, answer):
    account = f"system:serviceaccount:{operator.name}:weirline-operator"
    assert (
        operator.call("auth", "can-i", *request_.split(), "--all-namespaces", "--as", account).stdout.strip() == answer
    )
