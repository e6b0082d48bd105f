"""Works out each order's unit price. A line that cannot be priced goes to a second output, and the job goes on."""

import argparse
import json
from collections.abc import Iterator
from decimal import Decimal

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


class Price(beam.DoFn):
    def process(self, line: str) -> Iterator[object]:
        try:
            order = json.loads(line)
            priced = {"id": order["id"], "unit_cents": int(Decimal(order["amount"]) * 100) // order["quantity"]}
        except (ArithmeticError, KeyError, TypeError, ValueError) as error:
            yield beam.pvalue.TaggedOutput("errors", {"line": line, "error": type(error).__name__})
        else:
            yield priced


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True, help="files with one order in JSON on each line")
    parser.add_argument("--output", required=True, help="the folder to write in")
    args, beam_args = parser.parse_known_args()

    with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
        orders = (
            pipeline
            | "Read" >> beam.io.ReadFromText(args.input)
            | "Price" >> beam.ParDo(Price()).with_outputs("errors", main="valid")
        )
        for name in ["valid", "errors"]:
            _ = (
                orders[name]
                | f"Format {name}" >> beam.Map(json.dumps)
                | f"Write {name}" >> beam.io.WriteToText(f"{args.output}/{name}", file_name_suffix=".jsonl")
            )


if __name__ == "__main__":
    main()
