"""Counts the words of text files. Nothing in it is particular to Weirline."""

import argparse
import re

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def find_words(line: str) -> list[str]:
    return re.findall(r"[a-z']+", line.lower())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True, help="the files to read")
    parser.add_argument("--output", required=True, help="the prefix of the files to write")
    args, beam_args = parser.parse_known_args()

    with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
        _ = (
            pipeline
            | "Read" >> beam.io.ReadFromText(args.input)
            | "FindWords" >> beam.FlatMap(find_words)
            | "Count" >> beam.combiners.Count.PerElement()
            | "Format" >> beam.MapTuple(lambda word, count: f"{word} {count}")
            | "Write" >> beam.io.WriteToText(args.output)
        )


if __name__ == "__main__":
    main()
