"""Pipelines that could not work as streams are refused before any data is read."""

import os
import sys
from pathlib import Path

import pytest

from helpers import chain, files_under, step, window, write_rows

SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}, "ts": {"type": "integer"}}}
WATCH = step("ReadFromJson", "In", path="in/*", schema=SCHEMA, watch_interval="1s")
STAMP = step("AssignTimestamps", "Stamp", timestamp="ts")
COUNT = step("Combine", "Count", group_by="key", combine={"ts": "count"})
MINUTES = window(type="fixed", size="1m")
OUT = step("WriteToJson", path="out/o")
IN_PYTHON = {"callable": "lambda row: row.ts", "output_type": "integer"}


@pytest.fixture(autouse=True)
def rows(weirline, tmp_path):
    write_rows(tmp_path / "in/rows.json", [{"key": "a", "ts": ts} for ts in (1, 2, 61)])
    weirline.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{weirline.env['PATH']}"


def test_an_endless_read_is_refused_in_batch_and_valid_as_a_stream(weirline):
    message = weirline.fail(chain(WATCH, OUT))
    assert "`mode: Streaming`" in message and "`--streaming`" in message
    weirline.run(chain(WATCH, OUT), "--streaming", command="validate")


@pytest.mark.parametrize(
    ("steps", "parts"),
    [
        ([COUNT], ["Count", "would never give a row", "triggering"]),
        ([STAMP, MINUTES, COUNT], ["Count", "`Stamp`", "`max_out_of_order`"]),
        (
            [step("AssignTimestamps", language="python", timestamp=IN_PYTHON, max_out_of_order="1s")],
            ["`max_out_of_order` works only in a native step", "`callable`"],
        ),
        (
            [step("AssignTimestamps", "Stamp", language="python", timestamp=IN_PYTHON), MINUTES, COUNT],
            ["Count", "`Stamp`", "`max_out_of_order`"],
        ),
        ([step("PyTransform", "Group", constructor="apache_beam.GroupBy", args=["key"])], ["Group", "never fire"]),
    ],
)
def test_a_stream_that_would_give_nothing_or_lose_rows_is_refused(weirline, tmp_path, steps, parts):
    message = weirline.fail(chain(WATCH, *steps, step("LogForTesting")), "--streaming")
    assert all(part in message for part in parts), message
    assert files_under(tmp_path) == ["in/rows.json", "pipeline.yaml"]


def test_a_stream_may_be_grouped_in_the_sdk(weirline):
    pipeline = chain(
        step("ReadFromJson", path="in/*"),
        step("AssignTimestamps", timestamp="ts", max_out_of_order="1m"),
        window(type="fixed", size="1m", triggering={"early": {"count": 9, "delay": "1h"}}, allowed_lateness="1m"),
        step("Combine", language="python", group_by="key", combine={"ts": {"fn": "lambda values: sum(values)"}}),
        step("MapToFields", language="python", fields={"ts": IN_PYTHON}),
        step("AssertEqual", elements=[{"ts": 3}, {"ts": 61}]),
    )
    weirline.run(pipeline, "--streaming")
