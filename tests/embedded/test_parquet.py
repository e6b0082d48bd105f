"""Parquet as other tools write it."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import chain, shards, step


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_outside_the_range_of_nanoseconds_are_exact_at_any_depth(weirline, tmp_path, store_schema):
    last, first = datetime(9999, 12, 31), datetime(1, 1, 2)
    rows = [{"n": 1, "at": last, "valid": {"note": "a", "until": last}, "history": [first, last]}]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema)

    weirline.run(chain(step("ReadFromParquet", path="in.parquet"), step("WriteToParquet", path="out")))
    assert pq.read_table(shards(tmp_path / "out")).to_pylist() == rows
