"""Sources and sinks, with Python's own libraries and pyarrow as the other party."""

import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import bag, chain, files_under, marker, read_lines, read_rows, shards, step, write_rows

TEXTS = ["plain", "comma, inside", 'a "quote"', "two\nlines", "naïve 水 🌊", " padded ", "back\\slash", "NA"]
FLAT = [{"id": n, "text": text, "ratio": n + 0.25, "even": n % 2 == 0} for n, text in enumerate(TEXTS)]
NESTED = [
    {"id": 2**53 + 1, "tags": ["a", "b"], "place": {"city": "Oslo", "zip": "00501"}},
    {"id": None, "tags": [], "place": {"city": None, "zip": "1"}},
    {"id": -(2**63), "tags": None, "place": None},
]


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read_csv(path):
    parse = {"id": int, "text": str, "ratio": float, "even": lambda text: {"true": True, "false": False}[text.lower()]}
    return [
        {name: parse[name](text) for name, text in row.items()}
        for shard in shards(path)
        for row in csv.DictReader(io.StringIO(shard.read_bytes().decode(), newline=""))
    ]


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=10_000)


def read_parquet(path):
    return [row for shard in shards(path) for row in pq.read_table(shard).to_pylist()]


WRITERS = {"Json": write_rows, "Csv": write_csv, "Parquet": write_parquet}
READERS = {"Json": read_rows, "Csv": read_csv, "Parquet": read_parquet}


def copy(source="Json", sink="Json", path="in", **config):
    return chain(step(f"ReadFrom{source}", path=path, **config), step(f"WriteTo{sink}", path="out/rows"))


@pytest.mark.parametrize("sink", READERS)
@pytest.mark.parametrize("source", WRITERS)
def test_rows_survive_any_pair_of_formats(weirline, tmp_path, source, sink):
    WRITERS[source](tmp_path / "in", FLAT)
    weirline.run(copy(source, sink))
    assert bag(READERS[sink](tmp_path / "out/rows")) == bag(FLAT)


@pytest.mark.parametrize("sink", ["Json", "Parquet"])
@pytest.mark.parametrize("source", ["Json", "Parquet"])
def test_lists_objects_and_nulls_survive(weirline, tmp_path, source, sink):
    WRITERS[source](tmp_path / "in", NESTED)
    weirline.run(copy(source, sink))
    assert bag(READERS[sink](tmp_path / "out/rows")) == bag(NESTED)


def test_text_is_read_by_lines_whatever_ends_them(weirline, tmp_path):
    (tmp_path / "in").write_bytes('unix\nwindows\r\n\n水, "as is"\nno end'.encode())
    weirline.run(copy("Text", "Text"))
    assert sorted(read_lines(tmp_path / "out/rows")) == sorted(["unix", "windows", "", '水, "as is"', "no end"])


def test_csv_as_a_spreadsheet_saves_it(weirline, tmp_path):
    (tmp_path / "in").write_bytes("zip;count;town\r\n00501;1;NA\r\n10001;;Köln\r\n".encode("utf-8-sig"))
    weirline.run(copy("Csv", delimiter=";"))
    assert bag(read_rows(tmp_path / "out/rows")) == bag(
        [{"zip": "00501", "count": 1, "town": "NA"}, {"zip": "10001", "count": None, "town": "Köln"}]
    )


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("format", [*WRITERS, "Text"])
def test_a_large_file_is_split_with_no_record_lost_or_repeated(weirline, tmp_path, format, workers):
    # About 40 MB. The line breaks inside values must not be taken for the start of a record.
    count = 40_000
    if format == "Text":
        (tmp_path / "in").write_text("".join(f"{n:<1000}\n" for n in range(count)))
        fields = {"id": "int(line)", "size": "len(line)"}
    else:
        WRITERS[format](tmp_path / "in", [{"id": n, "text": f"{n:<498}\n7,{n:<499}"} for n in range(count)])
        fields = {"id": "id", "size": "len(text)"}
    pipeline = chain(
        step(f"ReadFrom{format}", path="in"),
        step("MapToFields", language="python", fields=fields),
        step("WriteToJson", path="out/rows"),
    )
    weirline.run(pipeline, "--workers", workers)
    assert bag(read_rows(tmp_path / "out/rows")) == bag({"id": n, "size": 1000} for n in range(count))


FILES = ["a-1.json", "a-2.json", "a-10.json", "b-1.json", "a-1.txt", "deep/a-3.json", "deep/er/a-4.json", "a b%20.json"]
GLOBS = {
    "a-*.json": ["a-1.json", "a-2.json", "a-10.json"],
    "a-?.json": ["a-1.json", "a-2.json"],
    "[ab]-1.json": ["a-1.json", "b-1.json"],
    "*/a-*.json": ["deep/a-3.json"],
    "deep/**": ["deep/a-3.json", "deep/er/a-4.json"],
    "a b%20.json": ["a b%20.json"],
}


@pytest.mark.parametrize(("glob", "matches"), GLOBS.items(), ids=GLOBS)
def test_a_glob_reads_exactly_its_matches(weirline, tmp_path, glob, matches):
    for name in FILES:
        write_rows(tmp_path / "data" / name, [{"file": name}])
    weirline.run(copy(path=f"data/{glob}"))
    assert bag(read_rows(tmp_path / "out/rows")) == bag({"file": name} for name in matches)


@pytest.mark.parametrize("format", [*WRITERS, "Text"])
@pytest.mark.parametrize("glob", ["nothing-*.json", "absent/*.json", "absent.json"])
def test_a_glob_that_matches_nothing_is_an_error(weirline, tmp_path, format, glob):
    assert glob in weirline.fail(copy(format, path=glob))
    assert files_under(tmp_path) == ["pipeline.yaml"]


def test_the_marker_comes_last_and_nothing_else_is_left(weirline, tmp_path):
    write_rows(tmp_path / "in", FLAT)
    weirline.run(copy(), "--workers", 3)
    out = tmp_path / "out/rows"
    assert sorted(out.parent.iterdir()) == sorted([marker(out), *shards(out)])
    assert marker(out).stat().st_mtime_ns >= max(shard.stat().st_mtime_ns for shard in shards(out))


def test_an_empty_result_is_still_published(weirline, tmp_path):
    weirline.run(chain(step("Create", elements=FLAT), step("Filter", keep="id < 0"), step("WriteToJson", path="out")))
    assert read_rows(tmp_path / "out") == []


def test_a_rerun_replaces_the_old_shards_and_spares_other_files(weirline, tmp_path):
    for n in range(6):
        write_rows(tmp_path / f"old-{n}", [{"old": n}])
    weirline.run(copy(path="old-*"), "--workers", 3)
    bystanders = [tmp_path / "out/notes.txt", tmp_path / "out/rows-of-mine.txt"]
    for bystander in bystanders:
        bystander.write_text("mine")

    write_rows(tmp_path / "in", FLAT)
    weirline.run(copy(), "--workers", 1)
    for bystander in bystanders:
        assert bystander.read_text() == "mine"
        bystander.unlink()
    assert bag(read_rows(tmp_path / "out/rows")) == bag(FLAT)


def test_one_jobs_output_is_the_next_ones_input(weirline, tmp_path):
    weirline.run(chain(step("Create", elements=FLAT), step("WriteToParquet", path="first/rows")), "--workers", 3)
    weirline.run(copy("Parquet", path="first/rows*"))
    assert bag(read_rows(tmp_path / "out/rows")) == bag(FLAT)
