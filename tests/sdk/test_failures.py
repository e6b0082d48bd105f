"""Bundles that fail, and harnesses that die or hang."""

import ctypes
import os
import signal
import time

import apache_beam as beam
import psutil
import pytest

from helpers import wait_until
from probes import Collect, Number, Trap


def test_a_flaky_bundle_is_retried_without_its_output_state_and_metrics(service, seen, journal):
    failures = journal("failures")

    # In a fused stage this finishes after the stateful step, which has by then sent its state to the runner.
    class Flaky(beam.DoFn):
        def process(self, numbered):
            beam.metrics.Metrics.counter("test", "elements").inc()
            yield numbered

        def finish_bundle(self):
            if len(failures.read()) < 3:
                failures.note("failure")
                time.sleep(0.5)
                raise OSError("not this time")

    # The option sends output while the bundle runs.
    pipeline = service.pipeline("--experiments=data_buffer_time_limit_ms=10")
    keyed = pipeline | beam.Create([(0, n) for n in range(100)])
    keyed | beam.ParDo(Number()) | beam.ParDo(Flaky()) | Collect(seen)
    job = pipeline.run()
    job.wait_until_finish()
    assert len(failures.read()) == 3
    assert sorted(number for _, number, _ in seen.read()) == list(range(100))
    assert sorted(value for _, _, value in seen.read()) == list(range(100))
    [counter] = job.metrics().query(beam.metrics.MetricsFilter().with_name("elements"))["counters"]
    assert counter.committed == 100


@pytest.mark.parametrize("processes", [False, True], ids=["loopback", "process"])
def test_the_fourth_failure_fails_the_job_with_the_users_step_and_traceback(service, seen, processes):
    def divide_by(n):
        seen.note(n)
        return 1 // n

    pipeline = service.pipeline(processes=processes)
    before = pipeline | beam.Create([0]) | "Before" >> beam.Map(abs)
    before | "Invert" >> beam.Map(divide_by) | "After" >> beam.Map(str)
    with pytest.raises(RuntimeError, match="FAILED") as failure:
        pipeline.run().wait_until_finish()
    heading, traceback = str(failure.value).split("Traceback (most recent call last)", 1)
    assert "Invert" in heading
    assert "Before" not in heading
    assert "After" not in heading
    assert "in divide_by\n    return 1 // n" in traceback
    assert "ZeroDivisionError" in traceback
    assert seen.read() == [0] * 4


def run_with(service, seen, action):
    """Starts a job that calls `action` in its harness, halfway through the numbers below 100."""

    def step(n):
        if n == 50:
            action()
        return n

    pipeline = service.pipeline(processes=True)
    pipeline | beam.Create(range(100)) | "Halfway" >> beam.Map(step) | Collect(seen)
    return pipeline.run()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_harness_is_replaced(start_service, seen, journal, blow):
    service, pids, trap = start_service(workers=1), journal("pids"), Trap(journal("trap"), "halfway")
    job = run_with(service, seen, lambda: (pids.note(os.getpid()), trap.at("halfway")))
    service.wait_until(job, trap.journal.read, "the harness to be halfway")
    harness = psutil.Process(pids.read()[0])
    harness.send_signal(blow)
    job.wait_until_finish()
    assert sorted(seen.read()) == list(range(100))
    assert len(set(pids.read())) == len(pids.read()) == 2
    wait_until(lambda: not harness.is_running(), "the old harness to be gone")


def test_a_harness_that_holds_the_gil_for_45_seconds_is_left_to_work(start_service, seen, journal):
    pids = journal("pids")
    # Unlike CDLL, PyDLL keeps the lock during a call.
    job = run_with(start_service(workers=1), seen, lambda: (pids.note(os.getpid()), ctypes.PyDLL(None).sleep(45)))
    job.wait_until_finish()
    assert sorted(seen.read()) == list(range(100))
    assert len(pids.read()) == 1


def test_a_harness_that_always_dies_fails_the_job_with_its_last_words(start_service, seen, journal):
    deaths = journal("deaths")
    job = run_with(start_service(workers=1), seen, lambda: (deaths.note(1), os.write(2, b"farewell\n"), os._exit(7)))
    with pytest.raises(RuntimeError, match=r"(?s)FAILED.*harness.*farewell"):
        job.wait_until_finish()
    assert len(deaths.read()) == 4
