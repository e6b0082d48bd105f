"""Native windows on unbounded input: the batch answer, panes, late data and stored checkpoints."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

import clickstream
from helpers import bag, chain, step, wait_until, window, write_rows

SCHEMA = {
    "type": "object",
    "properties": {"key": {"type": "string"}, "ts": {"type": "integer"}, "n": {"type": "integer"}},
}


def published(path):
    return [json.loads(line) for file in path.parent.glob(f"{path.name}*") for line in file.read_text().splitlines()]


class Watching:
    """Sums `n` by key and window, over the files that the test drops."""

    def __init__(self, weirline, **windowing):
        self.weirline, self.folder, self.files, self.expected = weirline, weirline.cwd, 0, []
        (self.folder / "in").mkdir(exist_ok=True)
        self.pipeline = chain(
            step("ReadFromJson", path="in/*", schema=SCHEMA, watch_interval="100ms"),
            step("AssignTimestamps", timestamp="ts", max_out_of_order="0s"),
            window(**windowing),
            step("Combine", "Sum", group_by="key", combine={"n": "sum"}),
            window(type="global"),
            step("WriteToJson", path="out"),
        )

    @contextmanager
    def running(self, workers=2):
        flags = ["--streaming", "--state-dir", "state", "--checkpoint-interval", "100ms", "--workers", str(workers)]
        command = [self.weirline.binary, "run", self.weirline.file(self.pipeline), *flags]
        with subprocess.Popen(command, cwd=self.folder, env=self.weirline.env, stderr=subprocess.PIPE) as self.process:
            try:
                yield self
            finally:
                self.process.kill()

    def feed(self, *rows):
        self.files += 1
        write_rows(self.folder / "next", ({"key": key, "ts": ts, "n": n} for key, ts, n in rows))
        (self.folder / "next").rename(self.folder / f"in/{self.files}")

    def wait_for(self, path, count):
        def rows():
            assert self.process.poll() is None, self.process.stderr.read()
            return found if len(found := published(self.folder / path)) >= count else None

        return wait_until(rows, f"{count} rows in {path}")

    def expect(self, *panes):
        """Exactly these have come out since the last call."""
        self.expected += [{"key": key, "n": n} for key, n in panes]
        assert bag(self.wait_for("out", len(self.expected))) == bag(self.expected)


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    clickstream.make(folder, 200_000)
    return folder


@pytest.mark.parametrize(("query", "workers"), [("fixed", 1), ("sliding", 2), ("sessions", 3)])
def test_a_stream_gives_the_answer_that_duckdb_gives_for_a_batch(weirline, tmp_path, events, query, workers):
    flags = ["--param", f"input={events}/events-*.jsonl", "--param", "output=out", "--workers", workers]
    weirline.run(clickstream.PIPELINES / f"{query}.yaml", *flags, "--streaming", "--checkpoint-interval", "100ms")
    clickstream.check(query, events, list(tmp_path.glob("out*")))


def test_late_rows_fire_panes_until_the_allowed_lateness_and_are_then_counted_and_kept(weirline):
    job = Watching(weirline, type="fixed", size="10s", allowed_lateness="20s", accumulation="accumulating")
    with job.running():
        job.feed(("a", 1, 1), ("a", 2, 2), ("b", 25, 50))
        job.expect(("a", 3))
        job.feed(("a", 3, 4))
        job.expect(("a", 7))
        job.feed(("b", 100, 60))
        job.expect(("b", 50))
        job.feed(("a", 4, 8))
        kept = {"element": {"key": "a", "n": 8}, "timestamp": 4000, "window_start": 0, "window_end": 10000}
        assert job.wait_for("state/late/Sum/part", 1) == [kept]
        job.feed(("b", 200, 70))
        job.expect(("b", 60))
        job.process.send_signal(signal.SIGINT)
        assert "1 records came after their window's allowed lateness" in job.process.stderr.read().decode()


def test_a_row_that_is_late_for_one_sliding_window_still_counts_in_the_other(weirline):
    with Watching(weirline, type="sliding", size="20s", period="10s").running() as job:
        job.feed(("a", 15, 1), ("b", 25, 50))
        job.expect(("a", 1))
        job.feed(("a", 16, 2))
        assert [row["window_end"] for row in job.wait_for("state/late/Sum/part", 1)] == [20000]
        job.feed(("c", 35, 60))
        job.expect(("a", 3), ("b", 50))


@pytest.mark.parametrize(("accumulation", "panes"), [("discarding", [3, 12, 16]), ("accumulating", [3, 15, 31])])
def test_early_panes_come_before_the_window_ends(weirline, accumulation, panes):
    job = Watching(weirline, type="fixed", size="10s", triggering={"early": {"count": 2}}, accumulation=accumulation)
    with job.running():
        job.feed(("a", 1, 1), ("a", 2, 2))
        job.expect(("a", panes[0]))
        job.feed(("a", 3, 4))
        job.feed(("a", 4, 8))
        job.expect(("a", panes[1]))
        job.feed(("a", 5, 16), ("b", 50, 50))
        job.expect(("a", panes[2]))


def test_the_global_window_fires_on_processing_time_and_keeps_its_sum_through_a_kill(weirline):
    job = Watching(weirline, type="global", triggering={"repeat": {"delay": "200ms"}}, accumulation="accumulating")
    with job.running(workers=3):
        job.feed(*[("a", 1, 1)] * 1000)
        job.expect(("a", 1000))
    with job.running(workers=1):
        job.feed(("a", 2, 7))
        job.expect(("a", 1007))


def test_sessions_merge_across_a_kill_and_another_number_of_workers(weirline):
    job = Watching(weirline, type="sessions", gap="10s")
    with job.running(workers=1):
        job.feed(("b", 0, 50), ("a", 20, 1), ("a", 28, 2))
        job.expect(("b", 50))
    with job.running(workers=3):
        job.feed(("a", 44, 4), ("a", 36, 8), ("b", 99, 60))
        job.expect(("a", 15))
