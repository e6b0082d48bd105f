"""Jobs that the Python SDK, in the test's own process, submits to `weirline serve`."""

import copy
from contextlib import ExitStack
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from beam_boot import process_flags
from helpers import clean_env, wait_until
from job_server import serve
from probes import Feed, Journal


class Service:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder

    def pipeline(self, *flags, processes=False):
        """Its harnesses are threads of the test, unless they are to be `processes` that the runner starts."""
        environment = (
            process_flags(self.folder, Path(__file__).parent) if processes else ["--environment_type=LOOPBACK"]
        )
        common = ["--runner=PortableRunner", f"--job_endpoint={self.server.endpoint}", "--no_save_main_session"]
        # This saves a run of `pip freeze` for each job.
        common.append("--experiments=disable_logging_submission_environment")
        return beam.Pipeline(options=PipelineOptions([*common, *environment, *flags]))

    def wait_until(self, job, probe, what):
        """Waits for something that must happen while the job runs."""

        def probe_running():
            if job.state in ("DONE", "FAILED", "CANCELLED"):
                pytest.fail(f"the job was {job.wait_until_finish()} before {what}")
            return probe()

        return wait_until(probe_running, what)

    def wait_for_checkpoint(self, job):
        def checkpoints():
            return self.server.log.read_text().count("checkpoint committed")

        before = checkpoints()
        self.wait_until(job, lambda: checkpoints() > before, "a checkpoint")

    def wait_for_commit(self, job, counter):
        """Waits for a checkpoint that holds a bundle in which this counter was raised."""

        def committed():
            # A result would go on giving its first answer, so a copy asks.
            found = copy.copy(job).metrics().query(beam.metrics.MetricsFilter().with_name(counter))["counters"]
            return any(result.committed for result in found)

        self.wait_until(job, committed, f"a checkpoint with {counter}")

    def attempts(self):
        children = self.server.process.children()
        return [child for child in children if "attempt" in child.as_dict(["cmdline"], [])["cmdline"]]

    def kill_attempt(self):
        [attempt] = self.attempts()
        attempt.kill()


@pytest.fixture
def start_service(bin_dir, tmp_path):
    log = tmp_path / "serve.log"
    env = clean_env() | {"RUST_LOG": "info"}
    with ExitStack() as stack:
        yield lambda workers: Service(stack.enter_context(serve(bin_dir / "weirline", workers, log, env)), tmp_path)
    assert "panicked" not in log.read_text()


@pytest.fixture
def service(start_service):
    return start_service(workers=2)


@pytest.fixture
def journal(tmp_path):
    """Call it with a name."""
    return lambda name: Journal(tmp_path / f"{name}.journal")


@pytest.fixture
def seen(journal):
    return journal("seen")


@pytest.fixture
def feed(journal):
    return Feed(journal("feed"))
