"""The attempt's process is killed, with its harnesses, after a checkpoint that holds part of the input."""

import time
import uuid
from collections import defaultdict
from unittest import mock

import apache_beam as beam
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.io.textio import _TextSink

from probes import Number, Trap

LINES = 20_000
POINTS = [
    "read",
    "stateful step",
    "side input",
    "before old files are deleted",
    "before the renames",
    "between renames",
    "after the renames",
]


def write_with_traps(path, trap):
    class Sink(_TextSink):
        def pre_finalize(self, *args):
            trap.at("before old files are deleted")
            return super().pre_finalize(*args)

        def finalize_write(self, *args):
            rename = FileSystems.rename

            def rename_singly(sources, destinations):
                for source, destination in zip(sources, destinations, strict=True):
                    rename([source], [destination])
                    trap.at("between renames")

            trap.at("before the renames")
            with mock.patch.object(FileSystems, "rename", rename_singly):
                names = list(super().finalize_write(*args))
            trap.at("after the renames")
            return names

    write = beam.io.WriteToText(str(path))
    write._sink = Sink(str(path))
    return write


def read_shards(path):
    found = sorted(path.parent.glob(f"{path.name}*"))
    assert [shard.name for shard in found] == [f"{path.name}-{n:05}-of-{len(found):05}" for n in range(len(found))]
    return [line for shard in found for line in shard.read_text().splitlines()]


@pytest.mark.parametrize("point", POINTS)
def test_a_kill_loses_and_doubles_nothing(service, tmp_path, journal, point):
    source, out = tmp_path / "numbers.txt", tmp_path / "out"
    source.write_text("".join(f"{n}\n" for n in range(LINES)))
    trap, starts, checkpointed = Trap(journal("trap"), point), journal("starts"), tmp_path / "checkpointed"

    def parse(line):
        if line == "0":
            starts.note(line)
            beam.metrics.Metrics.counter("test", "first line").inc()
        if not checkpointed.exists():
            time.sleep(0.005)
        elif line.endswith("999"):
            trap.at("read")
        beam.metrics.Metrics.counter("test", "lines").inc()
        return int(line)

    def show(numbered):
        if checkpointed.exists() and numbered[2] % 1000 == 999:
            trap.at("stateful step")
        return " ".join(map(str, numbered))

    def replay(_, numbers):
        for index, n in enumerate(numbers):
            if index == LINES // 2:
                trap.at("side input")
            yield n

    pipeline = service.pipeline(processes=True)
    numbers = pipeline | beam.io.ReadFromText(str(source)) | beam.Map(parse)
    numbers | "Copy" >> write_with_traps(out / "copy", trap)
    keyed = numbers | beam.Map(lambda n: (n % 7, n)).with_output_types(tuple[int, int])
    keyed | beam.ParDo(Number()) | beam.Map(show) | "Numbered" >> beam.io.WriteToText(str(out / "numbered"))
    beside = pipeline | beam.Impulse() | beam.FlatMap(replay, beam.pvalue.AsIter(numbers))
    beside | "Beside" >> beam.io.WriteToText(str(out / "beside"))

    job = pipeline.run()
    service.wait_for_commit(job, "first line")
    checkpointed.touch()
    service.wait_until(job, trap.journal.read, point)
    service.kill_attempt()
    job.wait_until_finish()

    assert sorted(map(int, read_shards(out / "copy"))) == list(range(LINES))
    assert sorted(map(int, read_shards(out / "beside"))) == list(range(LINES))
    numbered, numbers_of_key = (
        [list(map(int, line.split())) for line in read_shards(out / "numbered")],
        defaultdict(list),
    )
    assert sorted(value for _, _, value in numbered) == list(range(LINES))
    for key, number, _ in sorted(numbered):
        numbers_of_key[key].append(number)
    assert numbers_of_key == {key: list(range(len(range(key, LINES, 7)))) for key in range(7)}
    [counter] = job.metrics().query(beam.metrics.MetricsFilter().with_name("lines"))["counters"]
    assert counter.committed == LINES
    assert len(starts.read()) == 1, "the job began again, and did not resume"


def test_stored_input_waits_for_its_side_input_again_after_a_kill(service, tmp_path, journal):
    out, started, killed = tmp_path / "out", journal("started"), tmp_path / "killed"

    def add(n, side):
        started.note(n)
        if not killed.exists():
            time.sleep(0.2)
        return n + sum(side)

    pipeline = service.pipeline(processes=True)
    side = beam.pvalue.AsList(pipeline | "Side" >> beam.Create([1000, 2000, 3000]))
    pipeline | beam.Create(range(1000)) | beam.Map(add, side) | beam.io.WriteToText(str(out))
    job = pipeline.run()
    service.wait_until(job, started.read, "the step to start")
    service.wait_for_checkpoint(job)
    service.kill_attempt()
    killed.touch()
    job.wait_until_finish()

    assert sorted(map(int, read_shards(out))) == list(range(6000, 7000))


def test_a_group_that_has_been_seen_comes_again_unchanged_after_a_kill(service, journal, seen):
    """Beam's WriteToFiles renames the temporary files of a group, and relies on this."""
    trap = Trap(journal("trap"), "grouped")

    def publish(group):
        seen.note(sorted(group[1]))
        trap.at("grouped")

    pipeline = service.pipeline(processes=True)
    names = pipeline | beam.Impulse() | beam.FlatMap(lambda _: [("files", uuid.uuid4().hex) for _ in range(3)])
    names | beam.GroupByKey() | beam.Map(publish)
    job = pipeline.run()
    service.wait_until(job, trap.journal.read, "the group")
    service.kill_attempt()
    job.wait_until_finish()

    before, after = seen.read()
    assert before == after
