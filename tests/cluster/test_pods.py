"""How a spec becomes pods."""

import re
from fractions import Fraction

import pytest

import kube
from helpers import bag, chain, read_rows, step
from kube import job

GIB = 2**30
UNITS = {"": 1, "m": Fraction(1, 1000), "Mi": 2**20, "Gi": GIB}
# No node has this label, so that the pods can be looked at and cost nothing.
NOWHERE = {"spec": {"nodeSelector": {"weirline.test/nowhere": "true"}}}

# vCPUs, GiB and whether the CPU is shared, from Compute Engine's documentation and from the chart's values.
MACHINES = {
    "n1-standard-1": (1, 3.75, False),
    "n2-highmem-4": (4, 32, False),
    "c3-highcpu-22": (22, 44, False),
    "n2-custom-6-3072": (6, 3, False),
    "custom-2-15360-ext": (2, 15, False),
    "e2-micro": (0.25, 1, True),
    "tiny": (0.25, 0.5, True),
}


def quantity(text):
    number, unit = re.fullmatch(r"(\d+)(\D*)", text).groups()
    return int(number) * UNITS[unit]


def worker(pod):
    return next(container for container in pod["spec"]["containers"] if container["name"] == "worker")


def test_a_machine_type_sets_the_pods_resources(ns):
    for machine in MACHINES:
        ns.apply(job(machine, workers={"machineType": machine, "podTemplate": NOWHERE}))
    for machine, (cpus, memory, shared) in MACHINES.items():
        [pod] = ns.wait_for_pods(1, machine)
        requests, limits = (worker(pod)["resources"][kind] for kind in ["requests", "limits"])
        assert quantity(requests["cpu"]) == cpus, machine
        assert quantity(requests["memory"]) == quantity(limits["memory"]) == memory * GIB, machine
        assert limits.get("cpu") == (requests["cpu"] if shared else None), machine


def test_the_catalogue_places_a_machine_type(ns):
    ns.apply(job(workers={"machineType": "n2-highmem-4"}))
    [pod] = ns.wait_for_pods(1)
    assert pod["spec"]["nodeSelector"] == {"pool": "highmem"}
    assert ("pool", "highmem") in [(each.get("key"), each.get("value")) for each in pod["spec"]["tolerations"]]


def test_a_type_outside_the_catalogue_stalls_the_job_and_names_those_in_it(ns):
    ns.apply(job(workers={"machineType": "tinny"}))
    ns.kubectl("wait", "pj/job", "--for", "condition=Stalled", "--timeout", "2m")
    assert "tiny" in kube.conditions(ns.status())["Stalled"]["message"]
    assert ns.pods() == []


def test_pod_settings_reach_every_pod(ns):
    ns.kubectl("create", "serviceaccount", "pipeline")
    settings = {
        "serviceAccountName": "pipeline",
        "env": [{"name": "COLOUR", "value": "green"}],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "imagePullSecrets": [{"name": "registry"}],
        "volumes": [{"name": "extra", "emptyDir": {}}],
        "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
        "podTemplate": NOWHERE | {"metadata": {"labels": {"team": "rivers"}}},
    }
    ns.apply(job(workers=settings | {"diskSizeGb": 7}, autoscaling={"initialWorkers": 3}))
    for pod in ns.wait_for_pods(3):
        assert pod["metadata"]["labels"]["team"] == "rivers"
        assert pod["spec"]["serviceAccountName"] == "pipeline"
        for holder, keys in [
            (pod["spec"], ["imagePullSecrets", "volumes"]),
            (worker(pod), ["env", "envFrom", "volumeMounts"]),
        ]:
            for key in keys:
                assert settings[key][0] in holder[key]
    claim = ns.get("pvc", ns.status()["storage"]["claimName"])
    assert claim["spec"]["resources"]["requests"]["storage"] == "7Gi"


@pytest.mark.parametrize("url", [None, "file:///data/state"])
def test_a_mounted_claim_can_hold_output_and_state(ns, tmp_path, url):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    ns.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim})
    mount = {
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    pipeline = chain(step("Create", elements=[{"n": 1}]), step("WriteToJson", path="/data/rows"))
    ns.apply(job(pipeline=pipeline, workers=mount, **({"storage": {"url": url}} if url else {})))
    status = ns.wait_for_phase("Succeeded")
    assert bag(read_rows(ns.download_claim("data", tmp_path) / "rows")) == bag([{"n": 1}])
    assert (tmp_path / "state").exists() == bool(url) == ("claimName" not in status["storage"])


def test_the_charts_store_takes_the_place_of_a_claim(ns, s3, operator, chart_values, tmp_path):
    pipeline = chain(step("Create", elements=[{"n": 1}]), step("WriteToJson", path=f"{s3.url}/out/rows"))
    kube.deploy(operator, chart_values | {"storage": {"url": f"{s3.url}/state"}})
    try:
        ns.apply(job(pipeline=pipeline, workers={"envFrom": [{"secretRef": {"name": "s3"}}]}))
        ns.wait_for_phase("Succeeded")
    finally:
        kube.deploy(operator, chart_values)
    assert read_rows(s3.download("out/", tmp_path) / "rows") == [{"n": 1}]
    assert s3.keys(f"state/{ns.name}/job/{ns.get('pj', 'job')['metadata']['uid']}/")
    assert ns.get("pvc")["items"] == []
