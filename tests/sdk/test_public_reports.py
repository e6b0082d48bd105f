"""Faults that have been reported against other portable runners. Each test gives the address of its report."""

import hashlib
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from collections import defaultdict

import apache_beam as beam
import grpc
import pytest
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.transforms import trigger, userstate, window
from apache_beam.transforms.periodicsequence import PeriodicImpulse

from probes import Collect, pane


@pytest.fixture
def remote_pool(unavailable):
    """Beam's own worker pool, behind a virtual cable that goes with its network namespace."""
    if os.geteuid() != 0 or not all(map(shutil.which, ["ip", "unshare", "nsenter"])):
        unavailable("a network namespace needs root, iproute2 and util-linux")
    serve = """if True:
        import sys, grpc
        from concurrent.futures import ThreadPoolExecutor
        from apache_beam.runners.worker import worker_pool_main as pool
        server, servicer = grpc.server(ThreadPoolExecutor()), pool.BeamFnExternalWorkerPoolServicer()
        pool.beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(servicer, server)
        server.add_insecure_port("0.0.0.0:50000")
        server.start()
        print(flush=True)
        sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", sys.executable, "-c", serve], **pipes) as pool:
        assert pool.stdout.readline()
        cable, inside = f"wl{pool.pid}", f"nsenter --target {pool.pid} --net"
        for command in [
            f"ip link add {cable} type veth peer name pool netns {pool.pid}",
            f"ip address add 198.51.100.1/30 dev {cable}",
            f"ip link set {cable} up",
            f"{inside} ip address add 198.51.100.2/30 dev pool",
            f"{inside} ip link set pool up",
        ]:
            subprocess.run(command.split(), check=True)
        yield "198.51.100.2:50000"
        pool.kill()


def group_and_note(elements, seen):
    return elements | beam.WithKeys("key") | beam.GroupByKey() | beam.Map(pane) | "Note" >> beam.Map(seen.note)


def test_an_endless_source_gives_output_while_the_job_runs(service, feed, seen):
    """https://github.com/apache/beam/issues/32709, with a splittable DoFn in Kafka's place."""
    pipeline = service.pipeline("--streaming")
    feed.read(pipeline) | beam.Map(str.upper) | Collect(seen)
    job = pipeline.run()
    for word in ["one", "two", "three"]:
        feed.send(word)
        service.wait_until(job, lambda word=word: word.upper() in seen.read(), word)
    feed.end()
    job.wait_until_finish()
    assert seen.read() == ["ONE", "TWO", "THREE"]


def test_a_second_environment_that_needs_docker_is_refused_by_its_step_and_image(service, seen):
    """https://github.com/apache/beam/issues/30663. The environment is that which an expansion service gives back."""
    pipeline = service.pipeline()
    pipeline | beam.Create([1]) | "Note" >> beam.Map(seen.note) | "FromJava" >> beam.Map(str)
    proto = pipeline.to_runner_api(default_environment=pipeline.runner.default_environment(pipeline.options))
    java = proto.components.environments["java"]
    java.urn = "beam:env:docker:v1"
    java.payload = beam_runner_api_pb2.DockerPayload(container_image="images.test/beam-java").SerializeToString()
    [step] = [step for step in proto.components.transforms.values() if step.unique_name == "FromJava"]
    step.environment_id = "java"
    with pytest.raises(grpc.RpcError, match=r"FromJava.*DOCKER.*images\.test/beam-java"):
        pipeline.runner.run_portable_pipeline(proto, pipeline.options)
    assert seen.read() == []


def test_a_worker_pool_that_cannot_be_reached_fails_the_job_with_its_address(service):
    """https://github.com/apache/beam/issues/23932."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        pool = f"127.0.0.1:{reserved.getsockname()[1]}"
        pipeline = service.pipeline("--environment_type=EXTERNAL", f"--environment_config={pool}")
        pipeline | beam.Create([1]) | beam.Map(str)
        with pytest.raises(RuntimeError, match=f"FAILED.*worker pool at {pool}"):
            pipeline.run().wait_until_finish()


def test_a_worker_pool_in_another_network_namespace_fails_the_job_at_once(service, remote_pool):
    """https://github.com/apache/beam/issues/23932. Its workers would dial their own loopback for ever."""
    pipeline = service.pipeline("--environment_type=EXTERNAL", f"--environment_config={remote_pool}")
    pipeline | beam.Create([1]) | beam.Map(str)
    with pytest.raises(RuntimeError, match=f"FAILED.*worker pool at {remote_pool}: it is on another machine"):
        pipeline.run().wait_until_finish()


def test_sliding_windows_fire_once_each_and_complete(service, seen):
    """https://github.com/apache/beam/issues/35384"""
    start = int(time.time())
    with service.pipeline("--streaming") as pipeline:
        ticks = pipeline | PeriodicImpulse(start, start + 10, fire_interval=0.5) | beam.Map(float)
        group_and_note(ticks | beam.WindowInto(window.SlidingWindows(5, 3)), seen)
    windows = defaultdict(list)
    for tick in (start + n / 2 for n in range(20)):
        for begin in range(start - 5, start + 10):
            if begin % 3 == 0 and begin <= tick < begin + 5:
                windows[begin].append(tick)
    assert sorted(seen.read()) == [[begin, "on time", ticks] for begin, ticks in sorted(windows.items())]


def test_elements_between_windows_that_are_shorter_than_their_period_are_dropped(service, seen):
    """https://github.com/apache/beam/issues/36609"""
    with service.pipeline() as pipeline:
        timed = pipeline | beam.Create(range(1, 11)) | beam.Map(lambda n: window.TimestampedValue(n, n))
        group_and_note(timed | beam.WindowInto(window.SlidingWindows(5, 10)), seen)
    assert sorted(seen.read()) == [[0, "on time", [1, 2, 3, 4]], [10, "on time", [10]]]


def test_an_early_pane_reaches_the_next_step_before_its_window_ends(service, feed, seen):
    """https://github.com/apache/beam/issues/36128"""
    pipeline = service.pipeline("--streaming")
    windowing = beam.WindowInto(
        window.FixedWindows(10),
        trigger=trigger.AfterWatermark(early=trigger.AfterCount(2)),
        accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
    )
    group_and_note(feed.read(pipeline) | windowing, seen)
    job = pipeline.run()
    feed.send("a", at=1)
    feed.send("b", at=2)
    assert service.wait_until(job, seen.read, "the early pane") == [[0, "early", ["a", "b"]]]
    feed.send("c", at=3)
    feed.end()
    job.wait_until_finish()
    assert seen.read()[1:] == [[0, "on time", ["a", "b", "c"]]]


def test_an_impulse_beside_an_endless_source_ends_and_is_not_replayed_after_a_restore(service, feed, seen, journal):
    """https://github.com/apache/beam/issues/29558"""
    pipeline, fed = service.pipeline("--streaming"), journal("fed")
    feed.read(pipeline) | Collect(fed)
    groups = pipeline | beam.Create([("key", 1), ("key", 2)]) | beam.GroupByKey()
    groups | beam.MapTuple(lambda _, values: seen.note(sorted(values)))
    job = pipeline.run()
    service.wait_until(job, seen.read, "the bounded result")
    # The first may have begun before the result.
    service.wait_for_checkpoint(job)
    service.wait_for_checkpoint(job)
    service.kill_attempt()
    feed.send("after")
    feed.end()
    job.wait_until_finish()
    assert seen.read() == [[1, 2]]
    assert fed.read() == ["after"]


class Alarm(beam.DoFn):
    TIMER = userstate.TimerSpec("alarm", userstate.TimeDomain.WATERMARK)
    TIMER_PARAM = beam.DoFn.TimerParam(TIMER)

    def process(self, _, timer=TIMER_PARAM):
        timer.set(5)

    @userstate.on_timer(TIMER)
    def ring(self, key=beam.DoFn.KeyParam):
        yield key


def test_a_timers_output_is_not_late_when_the_watermark_leaps_past_it(service, feed, seen):
    """https://github.com/apache/beam/issues/24662, without its stable input, which Python cannot ask for."""
    pipeline, keys = service.pipeline("--streaming"), list("abcdefgh")
    keyed = feed.read(pipeline) | beam.Map(lambda key: (key, 1)).with_output_types(tuple[str, int])
    group_and_note(keyed | beam.WindowInto(window.FixedWindows(10)) | beam.ParDo(Alarm()), seen)
    for key in keys:
        feed.send(key, at=1)
    feed.advance_watermark(100)
    job = pipeline.run()
    service.wait_until(job, seen.read, "the window's pane")
    feed.end()
    job.wait_until_finish()
    assert seen.read() == [[0, "on time", keys]]


def test_a_graph_of_ten_megabytes_runs(service, seen):
    """https://github.com/apache/beam/issues/29147"""
    blobs = [random.Random(seed).randbytes(1 << 20) for seed in range(10)]

    def digest(blob):
        return hashlib.sha256(blob).hexdigest()

    with service.pipeline() as pipeline:
        pipeline | beam.Create(blobs) | beam.Map(digest) | Collect(seen)
    assert sorted(seen.read()) == sorted(map(digest, blobs))


def test_inputs_with_different_coders_are_flattened_into_a_group_and_a_side_input(service, seen):
    """https://github.com/apache/beam/issues/19365"""

    def note(_, values):
        seen.note(sorted(values, key=str))

    with service.pipeline() as pipeline:
        numbers = pipeline | "Numbers" >> beam.Create([1, 2]).with_output_types(int)
        words = pipeline | "Words" >> beam.Create(["a", "b"]).with_output_types(str)
        both = (numbers, words) | beam.Flatten()
        both | beam.WithKeys("key") | beam.GroupByKey() | "Grouped" >> beam.MapTuple(note)
        pipeline | beam.Impulse() | "Beside" >> beam.Map(note, beam.pvalue.AsList(both))
    assert seen.read() == [[1, 2, "a", "b"]] * 2
