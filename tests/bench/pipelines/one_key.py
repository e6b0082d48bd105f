"""Groups COUNT values of a kilobyte under one key, and writes their total size: one_key.py COUNT OUTPUT."""

import json
import sys
from collections.abc import Iterable, Iterator

import apache_beam as beam

PART = 10_000


def values(start: int, count: int) -> Iterator[tuple[int, bytes]]:
    return ((0, n.to_bytes(8) * 128) for n in range(start, min(start + PART, count)))


def total(_: int, grouped: Iterable[bytes]) -> str:
    return json.dumps({"bytes": sum(map(len, grouped))})


if __name__ == "__main__":
    count = int(sys.argv[1])
    with beam.Pipeline(argv=["--runner=PortableRunner"]) as pipeline:
        grouped = pipeline | beam.Create(range(0, count, PART)) | beam.FlatMap(values, count) | beam.GroupByKey()
        grouped | beam.MapTuple(total) | beam.io.WriteToText(sys.argv[2])
