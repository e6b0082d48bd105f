"""Transforms that let a test watch and steer a job from outside, through files. Harnesses import this module."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp


@dataclass(frozen=True)
class Journal:
    """A list of JSON values that any process can add to. What a failed bundle adds stays in it."""

    path: Path

    def note(self, value):
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(value).encode() + b"\n")

    def read(self):
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]] if self.path.exists() else []

    def is_first(self):
        """True for only one caller."""
        try:
            self.path.touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


class Collect(beam.PTransform):
    """Notes each element that the runner has taken from the stage before, and so none from a bundle that failed."""

    def __init__(self, journal):
        self.journal = journal

    def expand(self, elements):
        return elements | beam.Reshuffle() | beam.Map(self.journal.note)


class Number(beam.DoFn):
    """Numbers each key's values from 0, in state, and gives (key, number, value)."""

    COUNT = beam.DoFn.StateParam(ReadModifyWriteStateSpec("count", beam.coders.VarIntCoder()))

    def process(self, keyed, count=COUNT):
        number = count.read() or 0
        count.write(number + 1)
        yield keyed[0], number, keyed[1]


class Offsets(beam.RestrictionProvider):
    """The offsets below the element."""

    def initial_restriction(self, stop):
        return OffsetRange(0, stop)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, _, restriction):
        return restriction.size()


TRACKER = beam.DoFn.RestrictionParam(Offsets())
ESTIMATOR = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class Tail(beam.DoFn):
    def __init__(self, journal):
        self.journal = journal

    @beam.DoFn.unbounded_per_element()
    def process(self, _, tracker=TRACKER, estimator=ESTIMATOR):
        if estimator.current_watermark() is None:
            estimator.set_watermark(Timestamp(0))
        for offset, event in list(enumerate(self.journal.read()))[tracker.current_restriction().start :]:
            if not tracker.try_claim(offset):
                return
            match event:
                case ["element", at, value]:
                    yield TimestampedValue(value, at)
                case ["watermark", at]:
                    estimator.set_watermark(Timestamp(at))
                case ["end"]:
                    tracker.try_claim(tracker.current_restriction().stop)
                    return
        tracker.defer_remainder(Duration(0.05))


class Feed:
    """An endless source, a splittable DoFn as a Kafka read is, that gives what the test sends while the job runs."""

    def __init__(self, journal):
        self.journal = journal

    def read(self, pipeline):
        return pipeline | "Topic" >> beam.Create([2**62]) | "Tail" >> beam.ParDo(Tail(self.journal))

    def send(self, value, at=0):
        self.journal.note(["element", at, value])

    def advance_watermark(self, to):
        self.journal.note(["watermark", to])

    def end(self):
        self.journal.note(["end"])


@dataclass(frozen=True)
class Trap:
    """Holds the first caller at the point that is armed, until its process is killed."""

    journal: Journal
    armed: str

    def at(self, point):
        if point == self.armed and self.journal.is_first():
            self.journal.note(point)
            time.sleep(600)


def pane(group, window=beam.DoFn.WindowParam, info=beam.DoFn.PaneInfoParam):
    """The start of a group's window, its timing and its sorted values."""
    return [float(window.start), ["early", "on time", "late", "unknown"][info.timing], sorted(group[1])]
