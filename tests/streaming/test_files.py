"""Files as a stream: watching for them, and rolling and windowed output."""

import json
import re
import subprocess
from collections import defaultdict
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import bag, chain, composite, marker, step, wait_until, window, write_rows

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}, "at": {"type": "integer"}}}
TIMED = step("AssignTimestamps", timestamp="at", max_out_of_order="0s")
FLAGS = ["--streaming", "--checkpoint-interval", "100ms"]


class Run:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def wait(self, probe, what):
        def check():
            was_running, found = self.process.poll() is None, probe()
            assert found or was_running, self.log.read_text()
            return found

        return wait_until(check, what, every=0.02)

    def says(self, pattern):
        self.wait(lambda: re.search(pattern, self.log.read_text()), pattern)

    def writes(self, path, expected):
        """Waits for as many rows, which must be exactly these."""
        self.wait(lambda: len(rows(path)) >= len(expected), f"{len(expected)} rows in {path}")
        assert bag(rows(path)) == bag(expected)


@contextmanager
def running(weirline, pipeline, workers=2, state="state"):
    """Kills the run at the end."""
    command = [weirline.binary, "run", weirline.file(pipeline), *FLAGS, "--state-dir", state, "--workers", str(workers)]
    env = weirline.env | {"RUST_LOG": "info"}
    with (
        (weirline.cwd / "log").open("w") as log,
        subprocess.Popen(command, cwd=weirline.cwd, env=env, stderr=log) as run,
    ):
        try:
            yield Run(run, weirline.cwd / "log")
        finally:
            children = psutil.Process(run.pid).children() if run.poll() is None else []
            for process in (run, *children):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def files(path):
    return sorted(path.parent.glob(f"{path.name}-*"))


def rows(path):
    return [json.loads(line) for file in files(path) for line in file.read_text().splitlines()]


def by_window(path):
    """The rows of each file, under the start of its window in seconds."""
    found = defaultdict(list)
    for file in files(path):
        start = datetime.fromisoformat(file.name.removeprefix(f"{path.name}-")[:19]).replace(tzinfo=UTC)
        found[int(start.timestamp())].append([json.loads(line) for line in file.read_text().splitlines()])
    return found


def drop(folder, name, records):
    """Puts a whole file in the watched folder."""
    write_rows(folder / "in" / f".{name}", records)
    (folder / "in" / f".{name}").rename(folder / "in" / name)


def events(*times):
    return [{"n": at, "at": at} for at in times]


def watch(path="in/*", **config):
    return step("ReadFromJson", "Read", path=path, schema=SCHEMA, watch_interval="100ms", **config)


def write(path="out/part"):
    return step("WriteToJson", path=path)


def test_a_stream_that_is_killed_resumes_with_other_threads_and_loses_and_doubles_nothing(weirline, tmp_path):
    records = [{"n": n, "at": n // 100} for n in range(300_000)]
    broken = [f'{{"n": broken-{n}' for n in range(60)]
    for part in range(2):
        lines = [json.dumps(record) for record in records[part::2]]
        for n, line in enumerate(broken[part::2]):
            lines.insert(n * 5000, line)
        (tmp_path / f"in-{part}").write_text("\n".join(lines) + "\n")
    pipeline = composite(
        step("ReadFromJson", "Read", path="in-*", error_handling={"output": "bad"}),
        step("WriteToJson", "Copy", "Read", path="out/copy"),
        step("WriteToJson", "Broken", "Read.bad", path="out/broken"),
        step("AssignTimestamps", "Time", "Read", timestamp="at", max_out_of_order="0s"),
        window(type="fixed", size="100s") | {"name": "Fixed", "input": "Time"},
        step("WriteToJson", "Windows", "Fixed", path="out/windows"),
    )
    out = tmp_path / "out"
    for workers in (2, 3):
        before = set(files(out / "copy"))
        with running(weirline, pipeline, workers) as run:
            run.wait(lambda: set(files(out / "copy")) - before or marker(out / "copy").exists(), "more files")  # noqa: B023
    weirline.run(pipeline, *FLAGS, "--state-dir", "state", "--workers", 1)

    assert sorted(rows(out / "copy"), key=lambda row: row["n"]) == records
    assert sorted(row["element"] for row in rows(out / "broken")) == sorted(broken)
    windows = {
        start: sorted(row["n"] for file in found for row in file) for start, found in by_window(out / "windows").items()
    }
    assert windows == {start: list(range(start * 100, (start + 100) * 100)) for start in range(0, 3000, 100)}
    for sink in ("copy", "broken", "windows"):
        assert marker(out / sink).read_text().splitlines() == [file.name for file in files(out / sink)]
        assert all(file.stat().st_size for file in files(out / sink))
    assert list(out.glob(".*")) == []


def test_a_window_gets_one_file_when_it_ends_and_a_late_row_another(weirline, tmp_path):
    pipeline, out = chain(watch(), TIMED, window(type="fixed", size="10s"), write()), tmp_path / "out/part"
    with running(weirline, pipeline) as run:
        drop(tmp_path, "a", events(1, 11))
        run.writes(out, events(1))
    with running(weirline, pipeline, workers=3) as run:
        drop(tmp_path, "b", events(12, 25))
        run.writes(out, events(1, 11, 12))
        drop(tmp_path, "c", events(2))
        run.writes(out, events(1, 2, 11, 12))
    found = {start: sorted(sorted(row["n"] for row in file) for file in some) for start, some in by_window(out).items()}
    assert found == {0: [[1], [2]], 10: [[11, 12]]}


def test_an_early_pane_does_not_wait_for_the_end_of_its_window(weirline, tmp_path):
    drop(tmp_path, "a", events(1))
    pipeline = chain(
        watch(),
        TIMED,
        window(type="fixed", size="10s", triggering={"early": {"count": 1}}, accumulation="discarding"),
        step("Combine", group_by="at", combine={"n": "sum"}),
        write(),
    )
    with running(weirline, pipeline) as run:
        run.writes(tmp_path / "out/part", events(1))
    assert list(by_window(tmp_path / "out/part")) == [0]


def test_rows_without_timestamps_are_windowed_by_the_time_of_reading(weirline, tmp_path):
    drop(tmp_path, "a", events(1))
    began = int(datetime.now(UTC).timestamp())
    with running(weirline, chain(watch(), window(type="fixed", size="1s"), write())) as run:
        run.writes(tmp_path / "out/part", events(1))
    [start] = by_window(tmp_path / "out/part")
    assert began <= start <= datetime.now(UTC).timestamp()


def test_files_that_cannot_be_taken_are_named_while_the_others_go_on(weirline, tmp_path):
    out = tmp_path / "out/part"
    drop(tmp_path, "a", events(1))
    for hidden in ("in/.b", "in/_b"):
        write_rows(tmp_path / hidden, events(99))
    (tmp_path / "in/array").write_text(json.dumps(events(2)))
    (tmp_path / "in/misfit").write_text('{"n": "text"}\n')
    pipeline = composite(
        watch(error_handling={"output": "bad"}),
        step("WriteToJson", "Good", "Read", path="out/part"),
        step("WriteToJson", "Bad", "Read.bad", path="out/bad"),
    )
    with running(weirline, pipeline) as run:
        run.says("in/array: it is a JSON array")
        run.writes(out, events(1))
        drop(tmp_path, "array", events(2))
        drop(tmp_path, "a", events(1, 3))
        run.says("in/a has changed since it was taken")
        run.writes(out, events(1, 2))
        run.wait(lambda: rows(tmp_path / "out/bad"), "the misfit")
    assert [row["element"] for row in rows(tmp_path / "out/bad")] == ['{"n": "text"}']


def test_the_rest_of_a_file_that_cannot_be_read_is_skipped_only_when_asked(weirline, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/long").write_text("\n" * 100_000 + "x" * (17 << 20) + "\n")
    with running(weirline, chain(watch(), write())) as run:
        run.says(r"over the limit .* create the file in/_long\.SKIP")
        (tmp_path / "in/_long.SKIP").touch()
        drop(tmp_path, "next", events(1))
        run.says("a part of in/long cannot be read, and is skipped")
        run.writes(tmp_path / "out/part", events(1))


def test_a_parquet_file_that_does_not_fit_the_first_is_not_cut_to_fit(weirline, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "in/a", row_group_size=1)
    with running(weirline, chain(step("ReadFromParquet", path="in/*", watch_interval="100ms"), write())) as run:
        run.says("attempt started")
        pq.write_table(pa.table({"n": [3.5]}), tmp_path / "in/b")
        pq.write_table(pa.table({"n": pa.array([4], pa.int8())}), tmp_path / "in/c")
        run.says("in/b: field `n` does not fit")
        run.writes(tmp_path / "out/part", [{"n": n} for n in (1, 2, 4)])


@pytest.mark.parametrize(("path", "advice"), [("in/*", "declare `schema`"), ("in", "needs a wildcard")])
def test_a_watch_that_cannot_work_is_refused_with_advice(weirline, path, advice):
    assert advice in weirline.fail(chain(step("ReadFromJson", path=path, watch_interval="1s"), write()), "--streaming")


def test_streams_add_to_a_folder_and_a_batch_replaces_it(weirline, tmp_path):
    write_rows(tmp_path / "in", events(1))
    pipeline = chain(step("ReadFromJson", path="in"), TIMED, write())
    for runs in (1, 2):
        weirline.run(pipeline, "--streaming")
        assert rows(tmp_path / "out/part") == events(1) * runs
    weirline.run(pipeline)
    assert rows(tmp_path / "out/part") == events(1)


def test_a_bucket_is_watched_and_written_exactly_once_through_kills(weirline, s3, tmp_path):
    pipeline, expected = chain(watch(f"{s3.url}/in/*"), write(f"{s3.url}/out/part")), []

    def put(count):
        for _ in range(count):
            new = events(*range(len(expected), len(expected) + 100))
            write_rows(tmp_path / "next", new)
            s3.put(f"in/{len(expected)}", tmp_path / "next")
            expected.extend(new)

    def published():
        texts = (s3.client.get_object(s3.name, key).data for key in s3.keys("out/part"))
        return [json.loads(line) for text in texts for line in text.splitlines()]

    for workers in (2, 3):
        before = len(s3.keys("out/"))
        with running(weirline, pipeline, workers, f"{s3.url}/state") as run:
            put(10)
            run.wait(lambda: len(s3.keys("out/")) > before, "a staged or published file")  # noqa: B023
    with running(weirline, pipeline, 1, f"{s3.url}/state") as run:
        put(1)
        run.wait(
            lambda: len(published()) >= len(expected) and not s3.keys("out/.weirline"), "all rows, and no staged files"
        )
    assert bag(published()) == bag(expected)
