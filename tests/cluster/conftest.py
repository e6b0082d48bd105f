"""Real pods, from the real images and chart."""

import os

import pytest

import images
import kube
from helpers import MINIO_ENV, Bucket, free_port, s3_env, wait_until


@pytest.fixture(scope="session")
def chart_values():
    return {
        "machineTypes": {
            "tiny": {"cpu": 0.25, "memory": "512Mi"},
            "n2-highmem-4": {
                "nodeSelector": {"pool": "highmem"},
                "tolerations": [{"key": "pool", "value": "highmem", "effect": "NoSchedule"}],
            },
        }
    }


@pytest.fixture(scope="session")
def operator(bin_dir, chart_values, tmp_path_factory, unavailable):
    """The operator's namespace, with the chart installed."""
    for variable in ["WEIRLINE_TEST_KUBECONFIG", "WEIRLINE_TEST_LOAD_IMAGE"]:
        if not os.environ.get(variable):
            unavailable(f"{variable} is not set; `make test-cluster` starts a cluster and sets it")
    with kube.installed(bin_dir, tmp_path_factory.mktemp("images"), chart_values) as namespace:
        yield namespace


@pytest.fixture
def ns(operator):
    """The test's own namespace. What is printed here shows only if the test fails."""
    with kube.namespace() as namespace:
        yield namespace
        print(namespace.call("describe", "pipelinejobs").stdout)
        print(namespace.call("logs", "--selector", "weirline.dev/job", "--all-containers", "--tail", "30").stdout)
        print(operator.call("logs", "deployment/weirline-operator", "--tail", "30").stdout)


@pytest.fixture(scope="session")
def minio_service(operator, minio_binary, tmp_path_factory):
    """MinIO in a pod. Yields a loopback port that leads to it, and its address by the cluster's DNS."""
    folder, image, port = tmp_path_factory.mktemp("minio"), "weirline.test/minio:1", free_port()
    kube.load_image(images.write_image(folder / "image.tar", image, images.with_libraries(minio_binary), ["minio"]))
    with kube.namespace() as namespace:
        namespace.start(
            kube.pod(
                "minio",
                image,
                [{"name": "data", "emptyDir": {}}],
                args=["server", "/data"],
                env=[{"name": name, "value": value} for name, value in MINIO_ENV.items()],
                readinessProbe={"httpGet": {"path": "/minio/health/cluster", "port": 9000}, "periodSeconds": 1},
            )
        )
        namespace.kubectl("expose", "pod", "minio", "--port", "9000")
        with namespace.background(folder / "log", "port-forward", "minio", f"{port}:9000"):
            wait_until(lambda: "Forwarding" in (folder / "log").read_text(), "the port to be forwarded")
            yield port, f"http://minio.{namespace.name}.svc:9000"


@pytest.fixture
def s3(minio_service, ns):
    """An empty bucket. Its endpoint and credentials are in the namespace's Secret `s3`."""
    port, endpoint = minio_service
    ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": s3_env(endpoint)})
    return Bucket(port, ns.name)
