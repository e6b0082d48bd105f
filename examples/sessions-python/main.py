"""Groups each user's clicks into sessions, and writes one record for each session once it has ended."""

import argparse
import json
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.io.kafka import ReadFromKafka, WriteToKafka
from apache_beam.options.pipeline_options import PipelineOptions

# Kafka's keys and values may be null.
Field = bytes | None


def summarize(session: tuple[Field, Iterable[Field]], window: Any = beam.DoFn.WindowParam) -> tuple[Field, bytes]:
    user, pages = session[0], list(session[1])
    summary = {"start": window.start.to_rfc3339(), "clicks": len(pages), "pages": len(set(pages))}
    return user, json.dumps(summary).encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", required=True, help="Kafka's bootstrap servers")
    parser.add_argument("--clicks", required=True, help="the topic to read")
    parser.add_argument("--sessions", required=True, help="the topic to write")
    parser.add_argument("--gap", type=int, required=True, help="the seconds without a click that end a session")
    args, beam_args = parser.parse_known_args()

    cluster = {"bootstrap.servers": args.servers}
    with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
        clicks = pipeline | "Read" >> ReadFromKafka(
            cluster | {"auto.offset.reset": "earliest"},
            [args.clicks],
            timestamp_policy=ReadFromKafka.create_time_policy,
        )
        _ = (
            clicks
            | "Drop anonymous" >> beam.Filter(lambda click: click[0] is not None)
            | "Sessions" >> beam.WindowInto(beam.window.Sessions(args.gap))
            | "By user" >> beam.GroupByKey()
            | "Summarize" >> beam.Map(summarize)
            | "Write" >> WriteToKafka(cluster, args.sessions)
        )


if __name__ == "__main__":
    main()
