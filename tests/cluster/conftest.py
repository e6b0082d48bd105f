"""Real pods, from the real images and chart."""

import os
import zipfile
from pathlib import Path

import pytest

import images
import kube
import sdk_images
from helpers import EXAMPLES, MINIO_ENV, Bucket, free_port, s3_env, wait_until
from kube import BOOT, FLEX, PACKAGES, PLAIN, YAML, load_image
from sdk_images import Image, Layer, tree

CACHE = Path(os.environ.get("WEIRLINE_CACHE", Path.home() / ".cache/weirline"))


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


@pytest.fixture(scope="session")
def fetched(unavailable):
    def path(name, needs):
        return CACHE / name if (CACHE / name).exists() else unavailable(f"run `tools/fetch sdks`, with {needs} on PATH")

    return path


@pytest.fixture(scope="session")
def python_images(operator, fetched, tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    with zipfile.ZipFile(folder / "gauge-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("gauge.py", "DEPTH = 7\n")
        wheel.writestr("gauge-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: gauge\nVersion: 1\n")
        wheel.writestr("gauge-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("gauge-1.dist-info/RECORD", "")
    python, yaml_extra = sdk_images.python(fetched("setuptools", "Python"))
    programs = Layer(tree(Path(__file__).with_name("programs"), "/app") | tree(folder, "/wheels"))
    template = {f"FLEX_TEMPLATE_PYTHON_{name.upper()}": f"/app/{path}" for name, path in PACKAGES.items()}
    named = {
        PLAIN: Image([python, programs]),
        YAML: Image([python, programs, yaml_extra]),
        FLEX: Image([python, programs], template | {"FLEX_TEMPLATE_PYTHON_PY_FILE": "/app/staged.py"}),
    }
    for example in ["word-count-python", "dead-letter-python", "sessions-python"]:
        named[f"example.com/{example}:1"] = Image([python, Layer(tree(EXAMPLES / example, "/app"))])
    if (boot := CACHE / "boot/container").exists():
        named[BOOT] = Image([python, programs, Layer({Path("/opt/apache/beam/boot"): boot})])
    load_image(sdk_images.write(folder / "images.tar", named))
