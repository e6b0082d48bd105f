"""Goes wrong in the way that its first argument names."""

import sys

import apache_beam as beam


def divide(n):
    return 1 // n


def descend(n, depth=40):
    """With two call sites, so that Python does not fold the frames."""
    if depth % 2:
        return descend(n, depth - 1)
    return descend(n, depth - 1) if depth else divide(n)


def hoard(_):
    return len(b"x" * 2**31)


steps = {
    "raise": "Invert" >> beam.Map(descend),
    "hoard": "Hoard" >> beam.Map(hoard),
    "relative": "Write" >> beam.io.WriteToText("out/numbers"),
}
with beam.Pipeline() as pipeline:
    pipeline | beam.Create([1, 0]) | "Before" >> beam.Map(abs) | steps[sys.argv[1]] | "After" >> beam.Map(str)
