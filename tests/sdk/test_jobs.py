"""What the job service takes and refuses, and how it runs and ends jobs."""

import itertools
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import grpc
import psutil
import pytest
from apache_beam.io.gcp.pubsub import ReadFromPubSub
from apache_beam.portability.api import beam_fn_api_pb2_grpc, beam_runner_api_pb2
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from helpers import wait_until
from probes import Collect, Feed, Number, Trap


@pytest.mark.parametrize(("limit", "most"), [(1, 1), (2, 2), (None, 3)])
def test_max_active_bundles_per_worker_limits_the_bundles_that_run_at_once(start_service, seen, limit, most):
    class Busy(beam.DoFn):
        def start_bundle(self):
            seen.note(+1)
            # However far apart the harnesses start, the bundles that may overlap do. The rest get time to show.
            wait_until(lambda: max(itertools.accumulate(seen.read())) >= most, "the other bundles")
            time.sleep(2)

        def process(self, _):
            pass

        def finish_bundle(self):
            seen.note(-1)

    busy = beam.ParDo(Busy())
    with start_service(workers=3).pipeline() as pipeline:
        hinted = busy.with_resource_hints(max_active_bundles_per_worker=str(limit)) if limit else busy
        pipeline | beam.Create(range(1000)) | hinted
    assert seen.read().count(+1) >= 3
    assert max(itertools.accumulate(seen.read())) == most


def test_hints_that_the_machine_meets_are_taken(service, seen):
    with service.pipeline() as pipeline:
        pipeline | beam.Create([-1]) | beam.Map(abs).with_resource_hints(min_ram="100MB", cpu_count="1") | Collect(seen)
    assert seen.read() == [1]


@pytest.mark.parametrize(
    ("hint", "value"), [("min_ram", "900TB"), ("cpu_count", "100000"), ("accelerator", "type:nvidia-l4;count:99")]
)
def test_a_hint_that_cannot_be_met_is_refused_by_name(service, hint, value):
    pipeline = service.pipeline()
    (
        pipeline
        | beam.Create([1])
        | "Light" >> beam.Map(abs)
        | "Heavy" >> beam.Map(abs).with_resource_hints(**{hint: value})
    )
    with pytest.raises(grpc.RpcError, match=f"Heavy.*`{hint}`"):
        pipeline.run()


def test_pubsub_is_refused_by_name(service):
    pipeline = service.pipeline("--streaming")
    # This builds only a leaf for the runner to fill in, and no client.
    pipeline | "Orders" >> ReadFromPubSub(subscription="projects/weirline-test/subscriptions/orders")
    with pytest.raises(grpc.RpcError, match="Orders.*Pub/Sub"):
        pipeline.run()


def test_a_step_that_requires_it_gets_its_input_sorted_by_time(service, seen):
    """Python has no way to ask for it, so this sets what Java's @RequiresTimeSortedInput does."""
    pipeline = service.pipeline()
    seconds = pipeline | beam.Create([n * 7 % 20 for n in range(20)])
    pairs = seconds | beam.Map(lambda n: beam.window.TimestampedValue((1, n), n)).with_output_types(tuple[int, int])
    pairs | "InOrder" >> beam.ParDo(Number()) | beam.Map(seen.note)
    proto = pipeline.to_runner_api(default_environment=pipeline.runner.default_environment(pipeline.options))
    [step] = [step for step in proto.components.transforms.values() if step.unique_name == "InOrder"]
    step.spec.payload += beam_runner_api_pb2.ParDoPayload(requires_time_sorted_input=True).SerializeToString()
    proto.requirements.append("beam:requirement:pardo:time_sorted_input:v1")
    pipeline.runner.run_portable_pipeline(proto, pipeline.options).wait_until_finish()
    assert seen.read() == [[1, n, n] for n in range(20)]


def test_cancel_ends_a_job_in_the_middle_of_a_bundle_with_its_processes(service, seen, journal):
    trap, pipeline = Trap(journal("trap"), "bundle"), service.pipeline(processes=True)
    pipeline | beam.Impulse() | beam.Map(lambda _: (seen.note(os.getpid()), trap.at("bundle")))
    job = pipeline.run()
    service.wait_until(job, trap.journal.read, "the bundle")
    harness = psutil.Process(seen.read()[0])
    job.cancel()
    with pytest.raises(RuntimeError, match="in state CANCELLED"):
        job.wait_until_finish()
    wait_until(lambda: not harness.is_running() and not service.server.process.children(), "its processes to end")
    assert len(seen.read()) == 1


def test_two_jobs_run_at_once_and_one_outlives_the_other(service, journal):
    def start(name):
        pipeline, feed, seen = service.pipeline("--streaming"), Feed(journal(f"{name}-feed")), journal(name)
        feed.read(pipeline) | Collect(seen)
        feed.send(name)
        return pipeline.run(), feed, seen

    (first, _, seen_by_first), (second, feed, seen_by_second) = start("first"), start("second")
    service.wait_until(first, seen_by_second.read, "the second job's output")
    service.wait_until(second, seen_by_first.read, "the first job's output")
    first.cancel()
    wait_until(lambda: first.state == "CANCELLED", "the first job to be cancelled")
    feed.send("more")
    feed.end()
    assert second.wait_until_finish() == "DONE"
    assert seen_by_first.read() == ["first"]
    assert sorted(seen_by_second.read()) == ["more", "second"]


def test_a_localhost_pool_is_found_when_another_program_has_its_port_on_ipv4(service, seen):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        pool = grpc.server(ThreadPoolExecutor())
        beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(BeamFnExternalWorkerPoolServicer(), pool)
        try:
            pool.add_insecure_port(f"[::1]:{port}")
        except RuntimeError:
            pytest.skip("this machine has no IPv6 loopback, or that port is taken on it")
        pool.start()
        with service.pipeline("--environment_type=EXTERNAL", f"--environment_config=localhost:{port}") as pipeline:
            pipeline | beam.Create([1]) | beam.Map(seen.note)
        pool.stop(None)
    assert seen.read() == [1]
