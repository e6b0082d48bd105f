"""Beam programs in pods. `tools/fetch sdks` builds what their images need beyond this machine's Python and Java."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import minio
import pytest
import yaml

import sdk_images
from helpers import EXAMPLES, S3_PASSWORD, S3_REGION, S3_USER, bag, chain, files_under, read_rows, step, wait_until
from kube import BOOT, FLEX, PACKAGES, PLAIN, TOOLBOX, YAML, conditions, job, load_image
from sdk_images import Image, Layer


@pytest.fixture(scope="session")
def java_image(operator, fetched, tmp_path_factory):
    jar = fetched("word-count-java/target/word-count.jar", "Maven")
    app = Layer({Path("/app", file.name): file for file in [jar, EXAMPLES / "word-count-java/weir.txt"]})
    image = Image([sdk_images.java(Path(shutil.which("java"))), app])
    load_image(
        sdk_images.write(tmp_path_factory.mktemp("java") / "image.tar", {"example.com/word-count-java:1": image})
    )


def program(*args, image=PLAIN, **workers):
    """With a whole CPU, since importing Beam takes seconds of it."""
    graph = {"image": image, "command": ["python", args[0]], "args": args[1:]}
    return job(graph=graph, workers={"machineType": "custom-1-1024"} | workers)


def run_example(ns, name, folder):
    ns.kubectl("apply", "-f", str(EXAMPLES / name / "job.yaml"))
    status = ns.wait_for_phase("Succeeded", name)
    assert "records" not in status
    return ns.download_claim(status["storage"]["claimName"], folder) / "out"


def lines(prefix):
    """Fails unless the files are a whole numbered set."""
    found = sorted(prefix.parent.glob(f"{prefix.name}*"))
    assert [shard.stem for shard in found] == [f"{prefix.name}-{n:05}-of-{len(found):05}" for n in range(len(found))]
    return [line for shard in found for line in shard.read_text().splitlines()]


def log(ns, container):
    return ns.call("logs", "--selector", "weirline.dev/job", "--container", container, "--tail", "-1").stdout


def wait_for_log(ns, text):
    def found():
        if text in (logged := log(ns, "worker")):
            return logged
        assert ns.status().get("phase") not in ("Succeeded", "Failed"), ns.describe()
        return None

    return wait_until(found, f"{text!r} in the worker's log", seconds=300, every=0.5)


def release(ns):
    """Lets dataflow.py end."""
    [pod] = ns.wait_for_pods(1)
    name = pod["metadata"]["name"]
    ns.kubectl("wait", "pod", name, "--for", "condition=Ready", "--timeout", "3m")
    # The container may be stopped before this command has ended.
    ns.call("exec", name, "--container", "sdk", "--", "python", "-c", "open('/tmp/go', 'w')")
    return name


@pytest.mark.parametrize(("language", "image"), [("python", "python_images"), ("java", "java_image")])
def test_word_count(ns, tmp_path, request, language, image):
    request.getfixturevalue(image)
    out = run_example(ns, f"word-count-{language}", tmp_path)
    text = (EXAMPLES / f"word-count-{language}/weir.txt").read_text()
    counts = Counter(word.strip(".,;") for word in text.lower().split())
    assert sorted(lines(out / "counts")) == sorted(f"{word} {count}" for word, count in counts.items())
    assert all(file.startswith("counts-") for file in files_under(out))


def test_dead_letter(ns, tmp_path, python_images):
    out = run_example(ns, "dead-letter-python", tmp_path)
    assert bag(map(json.loads, lines(out / "valid"))) == bag(
        [{"id": 1, "unit_cents": 995}, {"id": 3, "unit_cents": 312}, {"id": 6, "unit_cents": 500}]
    )
    orders = (EXAMPLES / "dead-letter-python/orders.jsonl").read_text().splitlines()
    errors = {1: "ZeroDivisionError", 3: "InvalidOperation", 4: "JSONDecodeError"}
    assert bag(map(json.loads, lines(out / "errors"))) == bag({"line": orders[n], "error": errors[n]} for n in errors)


def test_a_program_that_names_dataflow_runs_here_and_is_told_what_is_ignored(ns, tmp_path, python_images):
    ns.apply(program("dataflow.py"))
    ignores = "ignores these Dataflow options"
    [warning] = [line for line in wait_for_log(ns, ignores).splitlines() if ignores in line]
    assert "max_num_workers" in warning
    release(ns)
    status = ns.wait_for_phase("Succeeded")
    assert lines(ns.download_claim(status["storage"]["claimName"], tmp_path) / "out/sum") == ["5050"]


@pytest.mark.parametrize("image", [FLEX, BOOT], ids=["flex template", "boot"])
def test_packages_reach_a_later_worker_with_no_shared_volume(
    ns, s3, minio_service, tmp_path, python_images, fetched, image
):
    graph = {"image": image}
    if image == BOOT:
        fetched("boot/container", "Go")
        graph |= {"command": ["python", "staged.py"], "parameters": PACKAGES}

    def apply(**env):
        variables = [{"name": name, "value": value} for name, value in (env | {"PIP_NO_INDEX": "1"}).items()]
        workers = {"machineType": "custom-1-1024", "env": variables, "envFrom": [{"secretRef": {"name": "s3"}}]}
        ns.apply(job(graph=graph, workers=workers, storage={"url": f"{s3.url}/state"}))

    apply()
    logged = wait_for_log(ns, "the gate is shut")
    assert ("shut in /opt/apache/beam-venv" in logged) == (image == BOOT)
    assert "private-value" not in logged + log(ns, "sdk")
    assert ns.get("pvc")["items"] == []

    host = minio_service[1].removeprefix("http://")
    signer = minio.Minio(host, access_key=S3_USER, secret_key=S3_PASSWORD, region=S3_REGION, secure=False)
    apply(RESULT_URL=signer.presigned_put_object(s3.name, "result"))
    status = ns.wait_for_phase("Succeeded")
    assert (status["run"], status["podSet"]) == (1, 2)
    assert s3.download("result", tmp_path).read_text() == "42"


def test_a_pod_completes_with_its_sidecar_while_the_operator_is_down(ns, operator, python_images):
    ns.apply(program("dataflow.py"))
    ns.wait_for_pods(1)
    with operator.operator_down():
        ns.kubectl("wait", "pod", release(ns), "--for", "jsonpath={.status.phase}=Succeeded", "--timeout", "3m")
    ns.wait_for_phase("Succeeded")


def test_a_failing_step_is_named_with_the_end_of_its_traceback(ns, python_images):
    ns.apply(program("faulty.py", "raise"))
    failed = ns.wait_for_phase("Failed")["failedStep"]
    assert (failed["name"], failed["count"]) == ("Invert", 4)
    assert re.search(r'faulty.py", line \d+, in divide\n.*ZeroDivisionError', failed["message"], re.DOTALL)


def test_a_program_that_dies_on_import_fails_the_job_with_its_error(ns, python_images):
    ns.apply(program("unimportable.py"))
    failed = conditions(ns.wait_for_phase("Failed"))["Failed"]
    assert failed["reason"] == "InvalidPipeline"
    assert "No module named 'a_module_that_is_not_installed'" in failed["message"]


def test_a_step_that_runs_out_of_memory_is_put_down_to_its_container(ns, python_images):
    ns.apply(program("faulty.py", "hoard"))
    message = conditions(ns.wait_for_phase("Failed"))["Failed"]["message"]
    assert re.search(r"(sdk|SDK).* ran out of memory", message), message


@pytest.mark.parametrize("image", [PLAIN, BOOT], ids=["plain", "boot"])
def test_output_to_a_relative_path_fails_and_is_not_lost_with_the_pod(ns, python_images, fetched, image):
    if image == BOOT:
        fetched("boot/container", "Go")
    ns.apply(program("faulty.py", "relative", image=image))
    failed = ns.wait_for_phase("Failed")["failedStep"]
    assert failed["name"].startswith("Write/")
    assert re.search("Read-only file system|Permission denied", failed["message"])


def test_a_java_sink_that_would_vanish_with_its_pod_is_refused(ns, java_image):
    graph = {"image": "example.com/word-count-java:1", "command": ["java", "-jar", "word-count.jar"]}
    graph["parameters"] = {"input": "weir.txt", "output": "/tmp/counts"}
    ns.apply(job(graph=graph, workers={"machineType": "custom-1-1024"}))
    failed = conditions(ns.wait_for_phase("Failed"))["Failed"]
    assert failed["reason"] == "InvalidPipeline"
    assert re.search(r"Write/.*/tmp/counts.* would vanish", failed["message"]), failed


def test_a_java_harness_prints_no_options(weirline, fetched, tmp_path):
    """It needs no pod, but only this tier has the jar."""
    graph = {"command": ["java", "-jar", str(fetched("word-count-java/target/word-count.jar", "Maven"))]}
    graph["parameters"] = {"input": str(EXAMPLES / "word-count-java/weir.txt"), "output": "counts"}
    weirline.env["RUST_LOG"] = "warn,sdk=debug"
    printed = weirline.run(yaml.safe_dump(job(graph=graph | {"args": ["--jobName=hunter2"]})), "--workers=1")
    assert lines(tmp_path / "counts")
    assert "hunter2" not in printed
    assert "Harness ID" not in printed


SQUARES = chain(
    step("Create", elements=[{"n": n} for n in range(100)]),
    step("MapToFields", "Parity", language="python", append=True, fields={"odd": "n % 2"}),
    step(
        "MapToFields",
        "Square",
        language="python",
        fields={"odd": "odd", "n": {"callable": "lambda row: row.n ** 2", "output_type": "integer"}},
    ),
    step("Combine", group_by="odd", combine={"n": "sum"}),
    step("WriteToJson", path="out/sums"),
)


def test_a_yaml_callable_runs_in_the_graph_image_between_native_steps(ns, tmp_path, python_images):
    # Two small workers fit the node, and importing Beam takes seconds of a whole CPU.
    unthrottled = {"podTemplate": {"spec": {"containers": [{"name": "sdk", "resources": {"limits": {"cpu": "2"}}}]}}}
    ns.apply(job(graph={"image": YAML, "yaml": SQUARES}, workers=unthrottled, autoscaling={"initialWorkers": 2}))
    status = ns.wait_for_phase("Succeeded")
    assert "records" not in status
    sums = read_rows(ns.download_claim(status["storage"]["claimName"], tmp_path) / "out/sums")
    assert bag(sums) == bag({"odd": odd, "n": sum(n * n for n in range(odd, 100, 2))} for odd in (0, 1))


def test_an_image_without_an_sdk_is_told_which_yaml_step_needs_one(ns):
    ns.apply(job(graph={"image": TOOLBOX, "yaml": SQUARES}))
    failed = ns.wait_for_phase("Failed")["failedStep"]
    assert failed["name"] == "Square"
    assert re.search("`callable` needs Beam's Python SDK.*the graph image has no `python3`", failed["message"])
