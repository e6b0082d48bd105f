"""Small inputs that become many or large rows."""

import itertools
import json
import random
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import bag, chain, read_rows, step, window, write_rows

JSON = step("ReadFromJson", path="in.json")
OUT = step("WriteToJson", path="out/o")
STAMP = step("AssignTimestamps", timestamp="t")
MAX_MIB = 300

# A small process of its own, since a child's peak starts at that of the process that forks it.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == "darwin" else 10))"""


def peak_mib(weirline, pipeline):
    command = [sys.executable, "-c", MEASURE, weirline.binary, "run", weirline.file(pipeline), "--workers", "2"]
    result = subprocess.run(command, cwd=weirline.cwd, env=weirline.env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1])


def test_a_sliding_combine_does_not_hold_every_slice_in_every_window(weirline, tmp_path):
    minutes, overlap = 6000, 1440
    write_rows(tmp_path / "in.json", [{"t": minute * 60, "k": 1} for minute in range(minutes)])
    count = step("Combine", group_by="k", combine={"t": "count"})
    pipeline = chain(JSON, STAMP, window(type="sliding", size="1d", period="1m"), count, window(type="global"), OUT)
    assert peak_mib(weirline, pipeline) < MAX_MIB
    expected = [min(start + overlap, minutes) - max(start, 0) for start in range(1 - overlap, minutes)]
    assert sorted(row["t"] for row in read_rows(tmp_path / "out/o")) == sorted(expected)


def test_each_of_many_windows_gets_one_file(weirline, tmp_path):
    times = random.Random(1).choices(range(600 * 60), k=100_000)
    write_rows(tmp_path / "in.json", [{"t": t} for t in times])
    weirline.run(chain(JSON, STAMP, window(type="fixed", size="60s"), OUT), "--workers", 2)
    files = [[json.loads(line)["t"] for line in shard.open()] for shard in sorted(tmp_path.glob("out/o-*"))]
    assert [{t // 60 for t in file} for file in files] == [{minute} for minute in range(600)]
    assert Counter(itertools.chain(*files)) == Counter(times)


def test_wide_rows_reach_each_of_their_sliding_windows(weirline, tmp_path):
    rows = [{"t": t, "text": str(t) * width} for t, width in [(0, 1), (1, 50_000), (2, 1), (3, 200_000)]]
    write_rows(tmp_path / "in.json", rows)
    weirline.run(chain(JSON, STAMP, window(type="sliding", size="5s", period="1s"), OUT))
    files = [bag(map(json.loads, shard.open())) for shard in sorted(tmp_path.glob("out/o-*"))]
    assert files == [bag(row for row in rows if start <= row["t"] < start + 5) for start in range(-4, 4)]


def test_a_long_text_can_be_exploded_beside_its_words(weirline, tmp_path):
    texts = ["a b", " ".join(f"word{n}" for n in range(18_000)), "", "c"]
    write_rows(tmp_path / "in.json", [{"text": text} for text in texts])
    pipeline = chain(
        JSON,
        step("MapToFields", language="python", append=True, fields={"word": "text.split()"}),
        step("Explode", fields="word"),
        step("MapToFields", language="python", fields={"word": "word", "first": "text.startswith('a')"}),
        OUT,
    )
    assert peak_mib(weirline, pipeline) < MAX_MIB
    expected = [{"word": word, "first": text.startswith("a")} for text in texts for word in text.split()]
    assert bag(read_rows(tmp_path / "out/o")) == bag(expected)


@pytest.mark.parametrize("size_statistics", [True, False])
def test_wide_parquet_rows_are_decoded_a_few_at_a_time(weirline, tmp_path, size_statistics):
    rows, width = 8192, 270_000
    column = pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int32()), ["x" * width])
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"text": column}), path, store_schema=False, write_statistics=False)
    if not size_statistics:
        forget_unencoded_size(path, rows * width)
    pipeline = chain(
        step("ReadFromParquet", path="in.parquet"),
        step("MapToFields", language="python", fields={"x": "text.startswith('x')"}),
        OUT,
    )
    assert peak_mib(weirline, pipeline) < MAX_MIB
    assert read_rows(tmp_path / "out/o") == [{"x": True}] * rows


def forget_unencoded_size(path, size):
    """Makes the file like an older writer's, by giving that Thrift field a number that Parquet does not use."""
    groups = [(size << 1) >> shift & 0x7F for shift in range(0, (size << 1).bit_length(), 7)]
    varint = bytes(group | 0x80 for group in groups[:-1]) + bytes(groups[-1:])
    data = path.read_bytes()
    assert data.count(b"\x16" + varint) == 1
    path.write_bytes(data.replace(b"\x16" + varint, b"\x96" + varint))
