"""The benchmark's Beam programs, as their users would write them. They know nothing of the runner."""

import argparse
import json
import re
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import window
from apache_beam.utils.timestamp import Timestamp


def write(rows: Any, path: str) -> None:
    rows | beam.Map(json.dumps) | beam.io.WriteToText(path)


def word_count(lines: Any, output: str) -> None:
    words = lines | beam.FlatMap(lambda line: re.findall(r"[\w']+", line)).with_output_types(str)
    counts = words | beam.Map(lambda word: (word, 1)).with_output_types(tuple[str, int]) | beam.CombinePerKey(sum)
    write(counts | beam.MapTuple(lambda word, count: {"word": word, "count": count}), output)


def dead_letter(lines: Any, output: str) -> None:
    def validate(line: str) -> Iterator[Any]:
        try:
            event = json.loads(line)
            if event["status"] != 200:
                raise ValueError(f"status {event['status']}")
            yield {name: event[name] for name in ("ts", "user_id", "cents")}
        except ValueError as error:
            yield beam.pvalue.TaggedOutput("dead", json.dumps({"element": line, "error": str(error)}))

    valid, dead = lines | beam.FlatMap(validate).with_outputs("dead", main="valid")
    write(valid, output)
    dead | "WriteDead" >> beam.io.WriteToText(f"{output}.dead")


class Totals(beam.CombineFn):
    def create_accumulator(self) -> tuple[int, int]:
        return 0, 0

    def add_input(self, total: tuple[int, int], cents: int) -> tuple[int, int]:
        return total[0] + 1, total[1] + cents

    def merge_accumulators(self, totals: Any) -> tuple[int, int]:
        views, cents = zip(*totals, strict=True)
        return sum(views), sum(cents)

    def extract_output(self, total: tuple[int, int]) -> tuple[int, int]:
        return total


def totals(lines: Any, output: str, key: str, windows: Any) -> None:
    def parse(line: str) -> Any:
        event = json.loads(line)
        return window.TimestampedValue((event[key], event["cents"]), Timestamp(micros=event["ts"] * 1000))

    keyed = lines | beam.Map(parse).with_output_types(tuple[str, int]) | beam.WindowInto(windows)
    combined = keyed | beam.CombinePerKey(Totals()) | "Unwindow" >> beam.WindowInto(window.GlobalWindows())
    write(combined | beam.MapTuple(lambda name, total: {key: name, "views": total[0], "cents": total[1]}), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("--program", "--input", "--output"):
        parser.add_argument(name, required=True)
    args, flags = parser.parse_known_args()
    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        lines = pipeline | beam.io.ReadFromText(args.input)
        match args.program:
            case "word-count":
                word_count(lines, args.output)
            case "dead-letter":
                dead_letter(lines, args.output)
            case "fixed":
                totals(lines, args.output, "page", window.FixedWindows(60))
            case "sessions":
                totals(lines, args.output, "user_id", window.Sessions(30))


if __name__ == "__main__":
    main()
