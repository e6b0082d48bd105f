"""Beam programs under `weirline run`, and under `weirline worker` beside a real agent."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import trustme
import yaml

from helpers import files_under, wait_until

PRELUDE = """\
import os, sys, time
from pathlib import Path
import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
OPTIONS = PipelineOptions(sys.argv[1:], runner="FnApiRunner")
"""

# Each element notes its harness's process and starts a child, and then waits until the file `go` exists.
HELD = """
def hold(n):
    import subprocess
    child = subprocess.Popen(["sleep", "300"], start_new_session=True)
    Path(f"held-{os.getpid()}-{child.pid}").touch()
    while not Path("go").exists():
        time.sleep(0.05)
    child.kill()
    return n

with open("starts", "a") as starts:
    starts.write("started\\n")
with beam.Pipeline(options=OPTIONS) as p:
    numbers = p | beam.Create(range(20)) | beam.Map(hold)
    numbers | beam.Map(lambda n: f"{n} {__import__('staged_module').WORD}") | beam.io.WriteToText("out")
"""


@pytest.fixture(autouse=True)
def offline(weirline, tmp_path):
    weirline.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{weirline.env['PATH']}"
    (tmp_path / "tmp").mkdir()
    weirline.env |= {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "TMPDIR": str(tmp_path / "tmp")}


@pytest.fixture
def program(tmp_path):
    """Writes a program, and returns its manifest."""

    def write(body, prelude=PRELUDE, **graph):
        (tmp_path / "main.py").write_text(prelude + textwrap.dedent(body))
        graph = {"image": "example.test/graph", "command": ["python", "main.py"]} | graph
        manifest = {"apiVersion": "weirline.dev/v1alpha1", "kind": "PipelineJob", "spec": {"graph": graph}}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(manifest))
        return tmp_path / "job.yaml"

    return write


@pytest.fixture
def start(weirline, tmp_path):
    """Starts a process that ends with the test. All log to one file."""
    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "log").open("a"))

        def start(*command, env=None):
            process = subprocess.Popen(command, cwd=tmp_path, env=weirline.env | (env or {}), stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield start


def output(folder):
    return sorted(line for shard in folder.glob("out-*-of-*") for line in shard.read_text().splitlines())


def wheel(folder, name, source):
    folder.mkdir(exist_ok=True)
    path, info = folder / f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", source)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return str(path)


def held(folder):
    """The processes of `HELD`, once there are some."""
    files = wait_until(lambda: list(folder.glob("held-*")), "a harness to take an element")
    return [psutil.Process(int(pid)) for file in files for pid in file.name.split("-")[1:]]


def wait_until_dead(processes):
    def is_dead(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_dead, processes)), "the processes to end")


def failure(stderr):
    """Weirline's own last words, without what the program printed before."""
    return ("\n" + stderr).partition("\nerror: ")[2]


def test_a_program_runs_in_its_manifests_folder_and_goes_on_after_its_pipeline(weirline, program, tmp_path):
    words = [f"w{n * n % 17}" for n in range(500)]
    (tmp_path / "in.txt").write_text("\n".join(words))
    (tmp_path / "beside.py").write_text("def show(word, count):\n    return f'{word}={count}'\n")
    body = """
    import argparse, beside
    parser = argparse.ArgumentParser()
    parser.add_argument("input")
    parser.add_argument("--output")
    args = parser.parse_args()
    def one(word):
        beam.metrics.Metrics.counter("test", "words").inc()
        return word, 1
    with beam.Pipeline("FnApiRunner") as p:
        counts = p | beam.io.ReadFromText(args.input) | beam.Map(one) | beam.CombinePerKey(sum)
        counts | beam.MapTuple(beside.show) | beam.io.WriteToText(args.output)
    [counter] = p.result.metrics().query(beam.metrics.MetricsFilter().with_name("words"))["counters"]
    time.sleep(1)
    print("afterwards:", p.result.state, counter.committed)
    """
    manifest = program(body, args=["in.txt"], parameters={"output": "wrong"})
    weirline.cwd = tmp_path / "tmp"
    printed = weirline.run(manifest, "--param", "output=out")

    assert output(tmp_path) == sorted(f"{word}={count}" for word, count in Counter(words).items())
    assert "afterwards: DONE 500" in printed
    assert "records read" not in printed
    assert "ignores" not in printed
    assert files_under(tmp_path / "tmp") == []


@pytest.mark.parametrize("run", ["p.run()", "beam.runners.DataflowRunner().run_pipeline(p, options)"])
def test_a_program_for_dataflow_runs_unedited_and_reaches_no_cloud(weirline, program, tmp_path, run):
    # The user's own sitecustomize must still run. This one stops Python before it can leave the machine.
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import os, sys\n"
        "OWN = 'own sitecustomize'\n"
        "def guard(event, args):\n"
        "    host = args[0] if event == 'socket.getaddrinfo' else args[1][0] if event == 'socket.connect' else None\n"
        "    if host not in (None, '127.0.0.1', 'localhost'):\n"
        "        os._exit(77)\n"
        "sys.addaudithook(guard)\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as cloud:
        address = f"127.0.0.1:{cloud.getsockname()[1]}"
        weirline.env |= {"PYTHONPATH": str(tmp_path / "site"), "STORAGE_EMULATOR_HOST": f"http://{address}"}
        weirline.env |= {"GCE_METADATA_HOST": address, "GCE_METADATA_IP": address}
        body = f"""
        import sitecustomize
        options = PipelineOptions([
            "--runner=DataflowRunner", "--project=shop", "--region=europe-west1", "--job_name=from-the-code",
            "--temp_location=gs://shop/temp", "--staging_location=gs://shop/staging", "--max_num_workers=50",
            "--worker_machine_type=n2-standard-4", "--flexrs_goal=COST_OPTIMIZED", "--no_use_public_ips",
            "--dataflow_service_options=enable_google_cloud_profiler", "--sdk_container_image=example.test/sdk",
            "--dataflow_endpoint=http://{address}", "--no_auth",
        ])
        p = beam.Pipeline(options=options)
        p | beam.Create([sitecustomize.OWN, p.options.get_all_options()["job_name"]]) | beam.io.WriteToText("out")
        {run}.wait_until_finish()
        """
        printed = weirline.run(program(body, parameters={"job_name": "from-the-manifest"}))
        cloud.setblocking(False)
        with pytest.raises(BlockingIOError):
            cloud.accept()

    assert output(tmp_path) == ["from-the-manifest", "own sitecustomize"]
    [report] = [line for line in printed.splitlines() if "ignores these Dataflow options" in line]
    assert report.split("them: ")[1].split(".")[0].split(", ") == [
        "dataflow_endpoint",
        "dataflow_service_options",
        "flexrs_goal",
        "machine_type",
        "max_num_workers",
        "project",
        "region",
        "sdk_container_image",
        "staging_location",
        "temp_location",
        "use_public_ips",
    ]


def test_staged_packages_and_the_main_session_reach_a_flex_templates_harnesses(weirline, program, tmp_path):
    wheel(tmp_path / "index", "required", "WORD = 'required'")
    (tmp_path / "requirements.txt").write_text("required==1.0\n")
    # With no index to fetch a build backend from, the project brings its own.
    built = Path(wheel(tmp_path / "project", "built", "WORD = 'built'")).name
    project = {
        "setup.py": "import setuptools\nsetuptools.setup(name='built', version='1.0', py_modules=[])",
        "pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
        "backend.py": f"import shutil\ndef build_wheel(to, *_, **__):\n shutil.copy({built!r}, to)\n return {built!r}",
        "MANIFEST.in": "include backend.py *.whl",
    }
    for name, text in project.items():
        (tmp_path / "project" / name).write_text(text)
    weirline.env |= {
        "PIP_FIND_LINKS": str(tmp_path / "index"),
        "FLEX_TEMPLATE_PYTHON_PY_FILE": "main.py",
        "FLEX_TEMPLATE_PYTHON_REQUIREMENTS_FILE": "requirements.txt",
        "FLEX_TEMPLATE_PYTHON_SETUP_FILE": "project/setup.py",
        "FLEX_TEMPLATE_PYTHON_EXTRA_PACKAGES": wheel(tmp_path / "extra", "extra_one", "WORD = 'extra'"),
    }
    body = """
    WORD = "session"
    with beam.Pipeline(options=OPTIONS) as p:
        modules = p | beam.Create(["required", "built", "extra_one", "__main__"])
        modules | beam.Map(lambda name: __import__(name).WORD) | beam.io.WriteToText("out")
    """
    weirline.run(program(body, command=[], args=["--save_main_session", "--pickle_library=dill"]))
    assert output(tmp_path) == ["built", "extra", "required", "session"]
    assert subprocess.run([sys.executable, "-c", "import required"], capture_output=True).returncode == 1


def test_a_harness_logs_what_steps_say_and_neither_options_nor_its_own_start(weirline, program):
    body = """
    import logging
    class Own(PipelineOptions):
        @classmethod
        def _add_argparse_args(cls, parser):
            parser.add_argument("--password")
    with beam.Pipeline(options=Own(["--password=private-1", "--hdfs_user=private-2"], save_main_session=False)) as p:
        p | beam.Create([1]) | beam.Map(lambda _: logging.info("from the step"))
    """
    weirline.env["RUST_LOG"] = "warn,sdk=debug"
    printed = weirline.run(program(body))
    assert "private" not in printed
    entries = [line.split(maxsplit=1) for line in printed.splitlines() if line.split()[:1] in (["INFO"], ["WARN"])]
    assert [(level, text.split(" step=")[0]) for level, text in entries] == [("INFO", "from the step")]


def test_a_failed_installation_shows_pips_output(weirline, program, tmp_path):
    (tmp_path / "requirements.txt").write_text("nowhere-to-be-had==1.0\n")
    body = "with beam.Pipeline(options=OPTIONS) as p:\n    p | beam.Create([1]) | beam.Map(print)"
    message = failure(
        weirline.fail(program(body, args=["--requirements_file=requirements.txt", "--requirements_cache=skip"]))
    )
    assert message.startswith("the installation of the pipeline's packages ended with exit status: 1")
    assert "No matching distribution found for nowhere-to-be-had" in message


def test_an_installation_that_hangs_is_not_tried_again(weirline, program, tmp_path):
    weirline.env |= {"WEIRLINE_INSTALL_DEADLINE": "1s", "RUST_LOG": "info"}
    body = "with beam.Pipeline(options=OPTIONS) as p:\n    p | beam.Create([1]) | beam.Map(print)"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (tmp_path / "requirements.txt").write_text(f"http://127.0.0.1:{silent.getsockname()[1]}/slow.tar.gz\n")
        stderr = weirline.fail(
            program(body, args=["--requirements_file=requirements.txt", "--requirements_cache=skip"])
        )
    assert failure(stderr).startswith("the installation of the pipeline's packages did not end within 1s")
    assert stderr.count("attempt started") == 1


@pytest.mark.parametrize(
    ("body", "graph", "expected"),
    [
        ("import not_installed", {}, ["exit status: 1", "No module named 'not_installed'"]),
        ("import sys; print('x' * 10**6, 'bye', file=sys.stderr)", {}, ["no pipeline was submitted", "bye"]),
        ("", {"command": ["pyhton"]}, ["could not be started: `pyhton`"]),
        ("", {"command": []}, ["FLEX_TEMPLATE_PYTHON_PY_FILE", "Give spec.graph.command"]),
    ],
)
def test_a_program_that_ends_without_a_pipeline_fails_the_job(weirline, program, body, graph, expected):
    message = failure(weirline.fail(program(body, prelude="", **graph)))
    assert [part for part in expected if part not in message] == []
    assert len(message) < 5000


def test_a_program_that_never_submits_is_killed_at_the_deadline(weirline, program):
    weirline.env["WEIRLINE_PROGRAM_DEADLINE"] = "10s"
    body = "import os, sys, time; print('waiting in', os.getpid(), file=sys.stderr); time.sleep(300)"
    message = failure(weirline.fail(program(body, prelude="")))
    assert "no pipeline was submitted within 10s" in message
    wait_until(lambda: not psutil.pid_exists(int(message.split("waiting in")[1])), "the program to be gone")


def test_a_second_pipeline_is_refused_and_fails_the_job(weirline, program, tmp_path):
    body = """
    for word in ["first", "second"]:
        with beam.Pipeline(options=OPTIONS) as p:
            p | beam.Create([word]) | beam.io.WriteToText("out")
    """
    message = failure(weirline.fail(program(body)))
    assert "the pipeline succeeded and its output is written" in message
    assert "has already submitted a pipeline" in message
    assert output(tmp_path) == ["first"]


def test_a_failing_step_fails_the_job_even_if_the_program_catches_it(weirline, program):
    body = """
    try:
        with beam.Pipeline(options=OPTIONS) as p:
            p | beam.Create([0]) | "Divide" >> beam.Map(lambda n: 1 // n)
    except RuntimeError as error:
        print("the program heard:", "ZeroDivisionError" in str(error), file=sys.stderr)
    """
    stderr = weirline.fail(program(body))
    assert failure(stderr).startswith("step Divide: ")
    assert "ZeroDivisionError" in failure(stderr)
    assert "the program heard: True" in stderr


@pytest.mark.parametrize(
    ("hint", "named"),
    [
        ("min_ram='900TB'", "min_ram"),
        ("cpu_count='9000'", "cpu_count"),
        ("accelerator='type:x;count:99'", "accelerator"),
    ],
)
def test_a_resource_hint_that_is_not_met_is_refused_by_name(weirline, program, hint, named):
    body = f"""
    with beam.Pipeline(options=OPTIONS) as p:
        p | beam.Create([1]) | "Greedy" >> beam.Map(print).with_resource_hints({hint})
    """
    assert failure(weirline.fail(program(body))).startswith(f"step Greedy: its resource hint `{named}` asks for")


def test_a_second_image_is_refused_by_name(weirline, program):
    body = """
    from apache_beam.transforms.environments import DockerEnvironment
    p = beam.Pipeline(options=OPTIONS)
    p | beam.Create([1]) | "Elsewhere" >> beam.Map(print)
    proto = p.to_runner_api(default_environment=DockerEnvironment("example.test/one"))
    proto.components.environments["other"].CopyFrom(DockerEnvironment("example.test/two").to_runner_api(None))
    [step] = [step for step in proto.components.transforms.values() if step.unique_name == "Elsewhere"]
    step.environment_id = "other"
    p.runner.run_portable_pipeline(proto, p.options)
    """
    message = failure(weirline.fail(program(body)))
    assert "`example.test/one`" in message
    assert "`example.test/two`" in message


def test_validate_says_what_runs_where_and_runs_nothing(weirline, program, tmp_path):
    body = """
    with beam.Pipeline(options=OPTIONS) as p:
        pairs = p | beam.Create([1]) | "Touch" >> beam.Map(lambda n: (n, Path("ran").touch()))
        pairs | "Group" >> beam.GroupByKey() | beam.Map(print)
    Path("ran").touch()
    """
    lines = [" ".join(line.split()) for line in weirline.run(program(body), command="validate").splitlines()]
    assert "Group in the runner" in lines
    assert "Touch" in lines
    assert "The pipeline is valid." in lines
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def held_program(program, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/staged_module.py").write_text("WORD = 'staged'")
    return program(HELD, args=["--files_to_stage=files/staged_module.py"])


def test_nothing_outlives_a_killed_run_and_it_resumes_without_its_program(weirline, held_program, start, tmp_path):
    run = start(weirline.binary, "run", held_program, "--state-dir", "state")
    processes = held(tmp_path) + psutil.Process(run.pid).children(recursive=True)
    [attempt] = [child for child in psutil.Process(run.pid).children() if "attempt" in child.cmdline()]
    attempt.kill()
    run.kill()
    wait_until_dead(processes)

    (tmp_path / "files/staged_module.py").unlink()
    (tmp_path / "go").touch()
    assert "code after the pipeline may not have run" in weirline.run(held_program, "--state-dir", "state")
    assert output(tmp_path) == sorted(f"{n} staged" for n in range(20))
    assert (tmp_path / "starts").read_text() == "started\n"
    assert files_under(tmp_path / "state/artifacts") == []


def test_ctrl_c_ends_the_program_and_its_harnesses(weirline, held_program, start, tmp_path):
    run = start(weirline.binary, "run", held_program)
    processes = held(tmp_path) + psutil.Process(run.pid).children(recursive=True)
    run.send_signal(signal.SIGINT)
    assert run.wait(120) == 1
    wait_until_dead(processes)
    assert files_under(tmp_path / "tmp") == []


class Pods:
    """Each stand-in for a pod is a worker and an agent, with a loopback address and a shared folder of their own."""

    def __init__(self, weirline, start, sockets):
        self.weirline, self.start, self.sockets, self.folder = weirline, start, sockets, weirline.cwd
        self.subnet, self.hosts = f"127.{random.SystemRandom().randrange(1, 255)}.7", iter(range(1, 255))
        authority = trustme.CA()
        certificate = authority.issue_cert("job.weirline.test")
        authority.cert_pem.write_to_path(self.folder / "ca.crt")
        certificate.cert_chain_pems[0].write_to_path(self.folder / "tls.crt")
        certificate.private_key_pem.write_to_path(self.folder / "tls.key")

    def add(self, manifest, index, workers):
        graph, host = yaml.safe_load(manifest.read_text())["spec"]["graph"], next(self.hosts)
        agent_socket = self.sockets / str(host) / "agent.sock"
        agent_socket.parent.mkdir()
        mounts = [{"path": str(self.folder / "kept"), "durable": True}]
        config = {
            "pipeline": {"program": {"command": graph["command"], "args": graph.get("args", [])}},
            "parameters": {},
            "storageUrl": str(self.folder / "state"),
            "podSet": 1,
            "workers": workers,
            "threads": 1,
            "checkpointInterval": "1s",
            "mounts": [],
            "tls": {"dir": str(self.folder), "name": "job.weirline.test"},
            "sdk": {"socket": str(agent_socket), "memoryBytes": 2**30, "accelerators": 0, "mounts": mounts},
        }
        (self.folder / f"{host}.json").write_text(json.dumps(config))
        command = ["worker", "--config", f"{host}.json", "--index", str(index), "--address", f"{self.subnet}.{host}"]
        # Only the agent's container has an SDK.
        worker = self.start(self.weirline.binary, *command, "--termination-log", "report", env={"PATH": ""})
        return worker, self.start(self.weirline.binary.with_name("weirline-agent"), "serve", agent_socket)

    def state(self, coordinator):
        assert coordinator.wait(240) == 0, (self.folder / "log").read_text()
        return json.loads((self.folder / "report").read_text())["state"]


@pytest.fixture
def pods(weirline, start, unavailable):
    if sys.platform != "linux":
        unavailable("workers on one machine need Linux, where all of 127.0.0.0/8 is loopback")
    # A socket's path may have only about a hundred bytes.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as sockets:
        yield Pods(weirline, start, Path(sockets))


def test_pods_that_start_later_get_the_pipeline_and_its_files_from_the_store(pods, held_program, tmp_path):
    first = [pods.add(held_program, index, workers=2) for index in range(2)]
    processes = held(tmp_path)
    for worker, agent in first:
        processes += psutil.Process(agent.pid).children(recursive=True)
        worker.kill()
    wait_until_dead(processes)
    for _, agent in first:
        wait_until(lambda agent=agent: not psutil.Process(agent.pid).children(), "the agent to reap its children")
        agent.terminate()
        assert agent.wait(120) == 0

    (tmp_path / "files/staged_module.py").unlink()
    (tmp_path / "go").touch()
    (coordinator, _), _ = [pods.add(held_program, index, workers=2) for index in range(2)]
    assert pods.state(coordinator) == "succeeded"
    assert output(tmp_path) == sorted(f"{n} staged" for n in range(20))
    assert (tmp_path / "starts").read_text() == "started\n"


def test_a_job_outlives_the_container_of_its_program(pods, held_program, start, tmp_path):
    coordinator, agent = pods.add(held_program, 0, workers=1)
    held(tmp_path)
    for process in [agent, *psutil.Process(agent.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    (tmp_path / "go").touch()
    start(*agent.args)
    assert pods.state(coordinator) == "succeeded"
    assert output(tmp_path) == sorted(f"{n} staged" for n in range(20))


@pytest.mark.parametrize(
    "sink", ["beam.io.WriteToText(path + '/out')", "fileio.WriteToFiles(path)", "beam.io.WriteToCsv(path + '/out')"]
)
def test_a_sink_that_would_vanish_with_its_pod_is_refused_before_any_step_runs(pods, program, tmp_path, sink):
    body = f"""
    from apache_beam.io import fileio
    with beam.Pipeline(options=OPTIONS) as p:
        lines = p | "Read" >> beam.io.ReadFromText(os.path.abspath("main.py"))
        rows = lines | beam.Map(lambda line: beam.Row(line=str(line)))
        for name in ["Kept", "Lost"]:
            path = os.path.abspath(name.lower())
            rows | name >> {sink}
    """
    coordinator, _ = pods.add(program(body), 0, workers=1)
    failed = pods.state(coordinator)["failed"]
    assert (failed["reason"], failed["step"].split("/")[0]) == ("InvalidPipeline", "Lost")
    assert failed["message"].startswith(f"{tmp_path}/lost/")
    assert "would vanish" in failed["message"]
    assert files_under(tmp_path / "kept") == []


@pytest.mark.parametrize("is_explicit", [False, True], ids=["temp_location", "temp_directory"])
def test_a_sinks_temporary_files_are_never_where_only_one_pod_sees_them(pods, program, tmp_path, is_explicit):
    body = f"""
    from apache_beam.io import fileio
    from apache_beam.options.pipeline_options import GoogleCloudOptions
    lost = OPTIONS.view_as(GoogleCloudOptions).temp_location = os.path.abspath("lost")
    with beam.Pipeline(options=OPTIONS) as p:
        sink = fileio.WriteToFiles(os.path.abspath("kept"), temp_directory=lost if {is_explicit} else None)
        p | beam.Create(["a"]) | sink
    """
    coordinator, _ = pods.add(program(body), 0, workers=1)
    if is_explicit:
        assert pods.state(coordinator)["failed"]["message"].startswith(f"{tmp_path}/lost/")
    else:
        assert pods.state(coordinator) == "succeeded"
        assert [file.read_text() for file in tmp_path.glob("kept/output*")] == ["a\n"]
    assert not (tmp_path / "lost").exists()


def test_a_hint_is_checked_against_the_pod_and_not_its_machine(pods, program):
    body = """
    with beam.Pipeline(options=OPTIONS) as p:
        p | beam.Create([1]) | "Greedy" >> beam.Map(print).with_resource_hints(min_ram="1025MiB")
    """
    coordinator, _ = pods.add(program(body), 0, workers=1)
    failed = pods.state(coordinator)["failed"]
    assert (failed["reason"], failed["step"]) == ("InvalidPipeline", "Greedy")
    assert f"a worker has {2**30}" in failed["message"]
