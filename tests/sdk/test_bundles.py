"""Splitting, finalization and metrics."""

import itertools
import time

import apache_beam as beam
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.utils.timestamp import Duration

from probes import TRACKER, Collect


def test_a_splittable_dofn_that_runs_long_is_split_for_a_checkpoint(service, seen, journal):
    starts = journal("starts")

    class Crawl(beam.DoFn):
        """Unless it is split, it takes a minute."""

        def process(self, _, tracker=TRACKER):
            start = tracker.current_restriction().start
            starts.note(start)
            for offset in itertools.takewhile(tracker.try_claim, itertools.count(start)):
                time.sleep(0 if start else 0.02)
                yield offset

    with service.pipeline() as pipeline:
        pipeline | beam.Create([3000]) | beam.ParDo(Crawl()) | Collect(seen)
    assert starts.read()[0] == 0
    assert 0 < starts.read()[1] < 3000
    assert sorted(seen.read()) == list(range(3000))


def test_a_splittable_dofn_that_checkpoints_itself_resumes_after_its_delay(service, seen):
    class Poll(beam.DoFn):
        def process(self, stop, tracker=TRACKER):
            offset = tracker.current_restriction().start
            if tracker.try_claim(offset):
                yield offset, time.monotonic()
                if offset + 1 < stop:
                    tracker.defer_remainder(Duration(1))

    with service.pipeline() as pipeline:
        pipeline | beam.Create([4]) | beam.ParDo(Poll()) | Collect(seen)
    offsets, times = zip(*sorted(seen.read()), strict=True)
    assert offsets == (0, 1, 2, 3)
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) > 0.99


def test_a_bundle_that_has_been_finalized_is_never_run_again(service, feed, seen):
    class Acknowledge(beam.DoFn):
        def process(self, word, finalizer=beam.DoFn.BundleFinalizerParam):
            seen.note(f"processed {word}")
            finalizer.register(lambda: seen.note(f"finalized {word}"))

    pipeline = service.pipeline("--streaming")
    feed.read(pipeline) | beam.Reshuffle() | beam.ParDo(Acknowledge())
    job = pipeline.run()
    feed.send("a")
    service.wait_until(job, lambda: "finalized a" in seen.read(), "the finalization")
    service.kill_attempt()
    feed.send("b")
    feed.end()
    job.wait_until_finish()
    assert seen.read() == ["processed a", "finalized a", "processed b", "finalized b"]


def test_every_kind_of_user_metric_is_added_up_over_the_workers(start_service):
    """Python keeps its histograms in the harness, and never reports them."""

    def measure(n):
        Metrics.counter("test", "counter").inc(n)
        Metrics.distribution("test", "distribution").update(n)
        Metrics.gauge("test", "gauge").set(42)
        Metrics.string_set("test", "set").add(str(n % 3))
        Metrics.bounded_trie("test", "trie").add(("root", str(n % 2)))

    pipeline = start_service(workers=3).pipeline()
    pipeline | beam.Create(range(-10, 390)) | "Measure" >> beam.Map(measure)
    job = pipeline.run()
    job.wait_until_finish()

    kinds = job.metrics().query(MetricsFilter().with_step("Measure").with_namespace("test"))
    got = {result.key.metric.name: result.committed for results in kinds.values() for result in results}
    total, spread = sum(range(-10, 390)), got["distribution"]
    assert got["counter"] == total
    assert (spread.count, spread.sum, spread.min, spread.max) == (400, total, -10, 389)
    assert got["gauge"].value == 42
    assert got["set"] == {"0", "1", "2"}
    assert set(got["trie"].flattened()) == {("root", "0", False), ("root", "1", False)}
