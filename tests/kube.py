"""The cluster that WEIRLINE_TEST_KUBECONFIG names, driven through kubectl and helm as a user would."""

import io
import json
import os
import shlex
import subprocess
import tarfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import images
from helpers import ROOT, Row, chain, step, wait_until

TOOLBOX = "weirline.test/toolbox:1"
PLAIN, FLEX, BOOT, YAML = (f"weirline.test/{name}:1" for name in ["plain", "flex", "boot", "yaml"])
PACKAGES = {"requirements_file": "project/requirements.txt", "setup_file": "project/setup.py"}
OPERATOR = "deployment/weirline-operator"
SMALL_PIPELINE = chain(step("Create", elements=[{"n": 1}, {"n": 2}]), step("WriteToJson", path="out/rows"))

# Specs whose pods cannot start, and what `kubectl describe` must then say.
STUCK: dict[str, tuple[Row, str]] = {
    # Nothing listens on this port of the node.
    "bad image": ({"graph": {"image": "127.0.0.1:1/absent:1", "yamlFile": "/pipeline.yaml"}}, "Pull"),
    "unschedulable pod": ({"workers": {"machineType": "n2d-standard-224"}}, "Insufficient cpu"),
    "missing Secret": ({"workers": {"envFrom": [{"secretRef": {"name": "absent"}}]}}, 'secret "absent" not found'),
    "missing Secret volume": (
        {
            "workers": {
                "volumes": [{"name": "keys", "secret": {"secretName": "absent"}}],
                "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
            }
        },
        'secret "absent" not found',
    ),
}


def job(name: str = "job", pipeline: str = SMALL_PIPELINE, **spec: Any) -> Row:
    """A PipelineJob whose workers are small enough for several to share a 2-core node."""
    workers = {"machineType": "e2-small"} | spec.pop("workers", {})
    return {
        "apiVersion": "weirline.dev/v1alpha1",
        "kind": "PipelineJob",
        "metadata": {"name": name},
        "spec": {"graph": {"yaml": pipeline}, "workers": workers} | spec,
    }


def pod(name: str, image: str, volumes: list[Row], **container: Any) -> Row:
    """A pod that passes the `restricted` level. Each volume is mounted at /NAME."""
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "securityContext": {
                "runAsNonRoot": True,
                "fsGroup": images.USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [
                {"name": name, "image": image, "volumeMounts": mounts, "securityContext": restricted} | container
            ],
            "volumes": volumes,
        },
    }


def conditions(status: Row) -> dict[str, Row]:
    return {condition["type"]: condition for condition in status.get("conditions", [])}


def true_conditions(status: Row) -> set[str]:
    return {name for name, condition in conditions(status).items() if condition["status"] == "True"}


@dataclass
class Namespace:
    name: str

    def command(self, *args: str, program: str = "kubectl") -> list[str]:
        return [program, "--kubeconfig", os.environ["WEIRLINE_TEST_KUBECONFIG"], "--namespace", self.name, *args]

    def call(self, *args: str, input: Row | None = None, program: str = "kubectl") -> subprocess.CompletedProcess[str]:
        command = self.command(*args, program=program)
        return subprocess.run(command, input=json.dumps(input), capture_output=True, text=True, timeout=400)

    def kubectl(self, *args: str, input: Row | None = None) -> str:
        result = self.call(*args, input=input)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def helm(self, *args: str, input: Row | None = None) -> None:
        result = self.call(*args, input=input, program="helm")
        assert result.returncode == 0, result.stderr

    def apply(self, resource: Row) -> None:
        self.kubectl("apply", "-f", "-", input=resource)

    def get(self, *args: str) -> Any:
        return json.loads(self.kubectl("get", *args, "-o", "json"))

    def describe(self, name: str = "job") -> str:
        return self.kubectl("describe", "pipelinejob", name)

    def status(self, name: str = "job") -> Row:
        """Empty until the operator has seen the job's newest spec."""
        resource = self.get("pipelinejob", name)
        status: Row = resource["status"]
        return status if status["observedGeneration"] == resource["metadata"]["generation"] else {}

    def pods(self, name: str = "job") -> list[Row]:
        found = self.get("pods", "--selector", f"weirline.dev/job={name}")["items"]
        return sorted(found, key=lambda pod: str(pod["metadata"]["name"]))

    def wait_for_pods(self, count: int, name: str = "job") -> list[Row]:
        def counted() -> tuple[list[Row]] | None:
            """In a tuple, because an empty list is false."""
            found = self.pods(name)
            return (found,) if len(found) == count else None

        return wait_until(counted, f"{count} pods", every=0.2)[0]

    def wait_for_phase(self, phase: str, name: str = "job") -> Row:
        """Returns the status. Fails at once if the job ends in another phase."""

        def reached() -> Row | None:
            status = self.status(name)
            return status if status.get("phase") in (phase, "Succeeded", "Failed") else None

        status = wait_until(reached, f"{name} to be {phase}", seconds=300, every=0.5)
        assert status["phase"] == phase, self.describe(name)
        return status

    def wait_for_description(self, text: str, name: str = "job") -> None:
        wait_until(lambda: text in self.describe(name), f"describe to show {text!r}", every=0.5)

    @contextmanager
    def operator_down(self) -> Iterator[None]:
        """In the operator's namespace. The block starts once its pod has gone."""
        self.kubectl("scale", OPERATOR, "--replicas", "0")
        try:
            wait_until(lambda: not self.get("pods")["items"], "the operator to stop", every=0.2)
            yield
        finally:
            self.kubectl("scale", OPERATOR, "--replicas", "1")

    def start(self, pod: Row) -> None:
        self.apply(pod)
        self.kubectl("wait", "pod", pod["metadata"]["name"], "--for", "condition=Ready", "--timeout", "3m")

    def download_claim(self, claim: str, folder: Path) -> Path:
        """Copies what a PersistentVolumeClaim holds into `folder`."""
        name = f"reader-{uuid.uuid4().hex[:8]}"
        self.start(pod(name, TOOLBOX, [{"name": "claim", "persistentVolumeClaim": {"claimName": claim}}]))
        tar = subprocess.check_output(
            self.command("exec", name, "--", "tar", "-cC", "/claim", "--exclude=lost+found", ".")
        )
        self.kubectl("delete", "pod", name, "--wait=false")
        with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
            archive.extractall(folder, filter="data")
        return folder

    @contextmanager
    def background(self, log: Path, *args: str) -> Iterator[subprocess.Popen[bytes]]:
        """Runs kubectl, with its output going to `log`, until the block ends."""
        with log.open("w") as file, subprocess.Popen(self.command(*args), stdout=file, stderr=file) as process:
            try:
                yield process
            finally:
                process.kill()


@contextmanager
def namespace() -> Iterator[Namespace]:
    """A new namespace that enforces the `restricted` Pod Security level, and is deleted afterwards."""
    made = Namespace(f"weirline-test-{uuid.uuid4().hex[:8]}")
    metadata = {"name": made.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    made.kubectl("create", "-f", "-", input={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    try:
        made.kubectl("wait", "serviceaccount/default", "--for", "create", "--timeout", "2m")
        yield made
    finally:
        # A namespace takes seconds to go, and its jobs would hold the node's CPUs meanwhile.
        made.call("delete", "pipelinejobs", "--all", "--wait=false")
        made.kubectl("delete", "namespace", made.name, "--wait=false", "--ignore-not-found")


def load_image(archive: Path) -> None:
    subprocess.run(
        [*shlex.split(os.environ["WEIRLINE_TEST_LOAD_IMAGE"]), archive], check=True, stdout=subprocess.DEVNULL
    )
    archive.unlink()


def deploy(operator: Namespace, values: Row) -> None:
    chart = str(ROOT / "charts/weirline")
    operator.helm("upgrade", "--install", "weirline", chart, "--values", "-", "--wait", input=values)


@contextmanager
def installed(bin_dir: Path, scratch: Path, values: Row) -> Iterator[Namespace]:
    """Builds and loads the images, and installs the chart. Yields the operator's namespace."""
    for archive in images.write_product(bin_dir, scratch, images.REGISTRY, images.workspace_version()):
        load_image(archive)
    load_image(images.write_toolbox(scratch / "toolbox.tar", TOOLBOX))
    with namespace() as operator:
        deploy(operator, values)
        try:
            yield operator
        finally:
            operator.helm("uninstall", "weirline")
