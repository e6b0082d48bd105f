"""Python programs under `weirline run`, fed from outside, killed and resumed."""

import base64
import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from apache_beam import coders

from helpers import ROOT, wait_until
from probes import Feed, Journal

PRELUDE = """\
import os, time, uuid, zlib
from pathlib import Path
import apache_beam as beam
from apache_beam.transforms import trigger, userstate, window
from probes import Collect, Feed, Journal, Trap

HERE = Path.cwd()
def journal(name):
    return Journal(HERE / f"{name}.journal")
def note(name):
    return name.title() >> Collect(journal(name))
def feed(name):
    return name >> beam.ptransform_fn(lambda begin: Feed(journal(name)).read(begin.pipeline))()

with beam.Pipeline(runner="PortableRunner") as pipeline:
"""


class Program:
    def __init__(self, weirline, body):
        self.weirline, self.folder = weirline, weirline.cwd
        (self.folder / "main.py").write_text(PRELUDE + textwrap.indent(textwrap.dedent(body), "    "))
        spec = {"graph": {"image": "example.test/graph", "command": ["python", "main.py"]}}
        manifest = {"apiVersion": "weirline.dev/v1alpha1", "kind": "PipelineJob", "spec": spec}
        (self.folder / "job.yaml").write_text(yaml.safe_dump(manifest))

    @contextmanager
    def running(self, workers, *flags):
        """Ends with a kill. No periodic checkpoint comes within a test."""
        command = [self.weirline.binary, "run", "job.yaml", "--state-dir", "state", "--workers", str(workers)]
        command += ["--checkpoint-interval", "1h", *flags]
        env = self.weirline.env | {"PYTHONPATH": str(ROOT / "tests/sdk"), "RUST_LOG": "info", "PIP_NO_INDEX": "1"}
        env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "TMPDIR": str(self.folder)}
        with (
            (self.folder / "log").open("a") as log,
            subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log) as self.process,
        ):
            try:
                yield
            finally:
                self.process.kill()

    def log(self):
        return (self.folder / "log").read_text()

    def feed(self, name):
        return Feed(Journal(self.folder / f"{name}.journal"))

    def notes(self, name):
        return Journal(self.folder / f"{name}.journal").read()

    def wait_until(self, probe, what):
        def probe_running():
            assert self.process.poll() is None, self.log()
            return probe()

        return wait_until(probe_running, what)

    def wait_for(self, name, count):
        """What was noted just before a kill may be noted again, and counts once."""

        def distinct():
            found = [json.loads(note) for note in sorted({json.dumps(note) for note in self.notes(name)})]
            return len(found) >= count and found

        return self.wait_until(distinct, f"{count} of {name}")

    def stages(self):
        """Those of the last checkpoint."""

        def read():
            try:
                return json.loads(max((self.folder / "state/manifests").glob("*.json")).read_text())
            except FileNotFoundError:
                return None

        return wait_until(read, "a manifest")["content"]["job"]["checkpoint"]["stages"]

    def stored_keys(self, step):
        return sum(value.get("shelf", {}).get("keys", 0) for value in self.stages()[step]["state"]["values"].values())

    def late_rows(self, step):
        files = (self.folder / "state/late").glob(f"{step}*/part*")
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]


@pytest.fixture
def program(weirline):
    yield lambda body: Program(weirline, body)
    assert "panicked" not in (weirline.cwd / "log").read_text()


STATE_AND_GROUPS = """
class Buffer(beam.DoFn):
    BAG = userstate.BagStateSpec("bag", beam.coders.BytesCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(self, pair, bag=beam.DoFn.StateParam(BAG), end=beam.DoFn.TimerParam(END), w=beam.DoFn.WindowParam):
        bag.add(pair[1])
        end.set(w.max_timestamp())
        if pair[0] == "last":
            yield beam.pvalue.TaggedOutput("taken", pair[1].decode())

    @userstate.on_timer(END)
    def flush(self, key=beam.DoFn.KeyParam, bag=beam.DoFn.StateParam(BAG)):
        yield key, bag.read()

def expand(order):
    prefix, keys, values, size = order
    for key in range(keys):
        for value in range(values):
            yield f"{prefix}{key}", bytes([value]) * size
    yield "last", prefix.encode()

def describe(group, w=beam.DoFn.WindowParam):
    return [int(w.start), group[0], sorted([value[0], len(value)] for value in group[1])]

pairs = pipeline | feed("orders") | beam.FlatMap(expand).with_output_types(tuple[str, bytes])
pairs |= beam.WindowInto(window.FixedWindows(10))
buffered = pairs | "Buffer" >> beam.ParDo(Buffer()).with_outputs("taken", main="groups")
buffered.taken | note("taken")
buffered.groups | "Describe bags" >> beam.Map(describe) | note("bags")
pairs | "Group" >> beam.GroupByKey() | "Describe groups" >> beam.Map(describe) | note("groups")
"""


def groups_of(*orders):
    """`orders` are all in the window that starts at 10."""
    groups = {"last": [[ord(prefix[0]), len(prefix)] for prefix, *_ in orders]}
    for prefix, keys, values, size in orders:
        for key in range(keys):
            groups.setdefault(f"{prefix}{key}", []).extend([value, size] for value in range(values))
    return sorted([10, key, sorted(values)] for key, values in groups.items())


def test_state_timers_groups_and_the_watermark_outlive_a_kill_and_a_rescale(program):
    job = program(STATE_AND_GROUPS)
    orders = job.feed("orders")
    # The first is more than a stateful step keeps in memory, and the second more than a page of one bag.
    before, after = [["many", 90, 1, 200_000], ["long", 1, 15, 100_000]], [["many", 120, 2, 5], ["long", 1, 2, 7]]
    with job.running(1, "--streaming"):
        orders.send(["early", 0, 0, 0], at=1)
        orders.advance_watermark(10)
        job.wait_for("bags", 1)
        job.wait_for("groups", 1)
        for order in before:
            orders.send(order, at=12)
        job.wait_for("taken", 3)

    with job.running(2, "--streaming"):
        orders.send(["too late", 0, 0, 0], at=2)
        for order in after:
            orders.send(order, at=13)
        orders.advance_watermark(20)
        expected = [[0, "last", [[ord("e"), 5]]], *groups_of(*before, *after)]
        assert sorted(job.wait_for("bags", len(expected))) == expected
        assert sorted(job.wait_for("groups", len(expected))) == expected

        for step in ["Buffer", "Group"]:
            [row] = job.wait_until(lambda step=step: job.late_rows(step), f"the late data of {step}")
            assert [row[time] for time in ["timestamp", "window_start", "window_end"]] == [2000, 0, 10_000]
            pair = base64.b64decode(row["key"]) + base64.b64decode(row["value"])
            coder = coders.TupleCoder([coders.StrUtf8Coder(), coders.BytesCoder()])
            assert coder.get_impl().decode_nested(pair) == ("last", b"too late")

        def only_the_next_window_is_stored():
            orders.send(["brings about a checkpoint", 0, 0, 0], at=21)
            return job.stored_keys("Buffer/ParDo(Buffer)") == job.stored_keys("Group") == 1

        job.wait_until(only_the_next_window_is_stored, "the bags, which the DoFn never clears, to expire")


@pytest.mark.parametrize("source", ["beam.Create([40])", 'feed("sizes")'], ids=["bounded", "unbounded"])
def test_the_values_of_a_large_key_are_read_a_page_at_a_time(program, source):
    job = program(f"""
        def describe(group):
            key, values = group
            return [key, isinstance(values, list), sorted(value[0] for value in values), sum(map(len, values))]

        def expand(count):
            yield "small", b"\\1"
            yield from (("large", bytes([n]) * 2**20) for n in range(count))

        pairs = pipeline | {source} | beam.FlatMap(expand).with_output_types(tuple[str, bytes])
        pairs | beam.WindowInto(window.FixedWindows(10)) | beam.GroupByKey() | beam.Map(describe) | note("groups")
    """)
    job.feed("sizes").send(40)
    job.feed("sizes").end()
    with job.running(1):
        assert job.process.wait() == 0, job.log()
    assert sorted(job.notes("groups")) == [["large", False, list(range(40)), 40 * 2**20], ["small", True, [1], 1]]


def test_a_failing_bundle_stalls_a_stream_until_it_succeeds_and_a_pane_comes_again_unchanged(program):
    job = program("""
        class Name(beam.DoFn):
            TRIES = userstate.BagStateSpec("tries", beam.coders.VarIntCoder())

            def process(self, pair, tries=beam.DoFn.StateParam(TRIES)):
                tries.add(1)
                # This sends the write to the runner before the bundle fails.
                tries.commit()
                journal("tries").note(len(list(tries.read())))
                if not (HERE / "mended").exists():
                    raise ValueError("the service is down")
                yield "files", uuid.uuid4().hex

        def publish(group):
            journal("published").note(list(group[1]))
            Trap(journal("trap"), "published").at("published")

        pairs = pipeline | feed("events") | beam.Map(lambda n: ("key", n)).with_output_types(tuple[str, int])
        names = pairs | "Call the service" >> beam.ParDo(Name()) | beam.WindowInto(window.FixedWindows(10))
        names | beam.GroupByKey() | beam.Map(publish)
    """)
    job.feed("events").send(1)
    job.feed("events").advance_watermark(10)
    with job.running(1, "--streaming"):
        job.wait_until(lambda: len(job.notes("tries")) > 4, "more tries than a batch has")
        job.wait_until(lambda: "stalled: step Call the service: Traceback" in job.log(), "the stall")
        (job.folder / "mended").touch()
        job.wait_until(lambda: job.notes("trap"), "the pane")
        job.wait_until(lambda: "no longer stalled" in job.log(), "the stall to clear")
    assert len(set(job.notes("tries"))) == 1, "a try saw the writes of one that had failed"

    with job.running(1, "--streaming"):
        job.wait_until(lambda: len(job.notes("published")) == 2, "the pane to come again")
    before, after = job.notes("published")
    assert before == after


def test_endless_side_inputs_keep_only_what_is_needed_and_leave_an_idle_job_alone(program):
    job = program("""
        class Tick(beam.DoFn):
            NEXT = userstate.TimerSpec("next", userstate.TimeDomain.WATERMARK)

            def process(self, _, timer=beam.DoFn.TimerParam(NEXT)):
                timer.set(1000)

            @userstate.on_timer(NEXT)
            def tick(self, at=beam.DoFn.TimestampParam, timer=beam.DoFn.TimerParam(NEXT)):
                journal("ticks").note(int(at))
                timer.set(at + 1)

        each = trigger.Repeatedly(trigger.AfterCount(1))
        events = pipeline | feed("events") | beam.WindowInto(window.FixedWindows(10))
        side = pipeline | feed("side")
        side | beam.Map(lambda n: (0, n)).with_output_types(tuple[int, int]) | beam.ParDo(Tick())
        latest = side | "Each" >> beam.WindowInto(
            window.GlobalWindows(), trigger=each, accumulation_mode=trigger.AccumulationMode.DISCARDING
        )
        windowed = side | "Windowed" >> beam.WindowInto(window.FixedWindows(10))
        views = beam.pvalue.AsSingleton(latest), beam.pvalue.AsList(windowed), beam.pvalue.AsList(side)
        events | "Join" >> beam.Map(lambda *all: journal("joined").note(all), *views)
    """)
    events, side = job.feed("events"), job.feed("side")

    def checkpoints():
        return job.log().count("checkpoint committed")

    def join(number):
        side.send(number, at=number * 10)
        side.advance_watermark(number * 10 + 10)
        events.send("event", at=number * 10)
        events.advance_watermark(number * 10 + 10)
        job.wait_until(lambda: len(job.notes("joined")) > number, f"event {number}")

    with job.running(2, "--streaming"):
        for number in range(20):
            join(number)
        for number, (_, latest, windowed, all_so_far) in enumerate(job.notes("joined")):
            # Nothing makes the main input wait for the next pane of a global window.
            assert latest in (number - 1, number) and windowed == [number]
            assert sorted(all_so_far) in (list(range(number)), list(range(number + 1)))
        stored = [stage["state"]["runs"] for name, stage in job.stages().items() if "(side input" in name]
        assert [len(runs) < 10 for runs in stored] == [True, True, True]

        events.send("straggler", at=5)
        join(20)
        join(21)
        [row] = job.wait_until(lambda: job.late_rows("Join"), "the straggler")
        assert (row["timestamp"], row["key"]) == (5000, None)

        before = checkpoints()
        for second in range(1000, 1020):
            side.advance_watermark(second + 1)
            job.wait_until(lambda second=second: second in job.notes("ticks"), "the watermark")
        assert checkpoints() - before < 5
