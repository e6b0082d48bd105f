"""Input, output and state on a real S3 server."""

import pytest

from helpers import bag, chain, read_rows, shards, step, write_rows

ROWS = [{"id": n, "text": f"row {n}"} for n in range(1000)]


def copy(source, sink, read="Json", write="Json"):
    return chain(step(f"ReadFrom{read}", "Read", path=source), step(f"WriteTo{write}", "Write", path=sink))


@pytest.mark.parametrize("format", ["Json", "Csv", "Parquet"])
def test_rows_go_through_a_bucket(weirline, s3, tmp_path, format):
    for part in range(2):
        write_rows(tmp_path / "part", ROWS[part::2])
        s3.put(f"in/part-{part}.json", tmp_path / "part")
    s3.put("in/not-matched.json", tmp_path / "part")

    weirline.run(copy(f"{s3.url}/in/part-*.json", f"{s3.url}/out/rows", write=format), "--workers", 3)
    published = shards(s3.download("out/", tmp_path) / "rows")
    assert s3.keys("out/") == ["out/_rows.SUCCESS", *(f"out/{shard.name}" for shard in published)]

    weirline.run(copy(f"{s3.url}/out/rows*", "back", read=format))
    assert bag(read_rows(tmp_path / "back")) == bag(ROWS)


def test_a_large_object_is_read_and_written_whole(weirline, s3, tmp_path):
    rows = [{"id": n, "text": f"{n:<1000}"} for n in range(30_000)]
    write_rows(tmp_path / "in", rows)
    s3.put("in", tmp_path / "in")
    weirline.run(copy(f"{s3.url}/in", f"{s3.url}/out/rows"), "--workers", 2, "--checkpoint-interval", "200ms")
    assert bag(read_rows(s3.download("out/", tmp_path) / "rows")) == bag(rows)


def test_a_job_that_finished_is_not_run_again_from_its_state(weirline, s3, tmp_path):
    write_rows(tmp_path / "in", ROWS)
    weirline.run(copy("in", "out"), "--state-dir", f"{s3.url}/state")
    assert s3.keys("state/manifests/")
    published = {shard: shard.stat().st_mtime_ns for shard in shards(tmp_path / "out")}

    weirline.run(copy("in", "out"), "--state-dir", f"{s3.url}/state")
    assert {shard: shard.stat().st_mtime_ns for shard in shards(tmp_path / "out")} == published
    assert bag(read_rows(tmp_path / "out")) == bag(ROWS)


def test_a_glob_that_matches_no_object_is_an_error(weirline, s3):
    assert "in/*.json" in weirline.fail(copy(f"{s3.url}/in/*.json", "out"))


@pytest.mark.parametrize("use", ["input", "output", "state"])
def test_a_missing_bucket_is_named(weirline, s3, tmp_path, use):
    write_rows(tmp_path / "in", ROWS)
    paths = {"input": "in", "output": "out", "state": "state"} | {use: "s3://no-such-bucket/path"}
    assert "no-such-bucket" in weirline.fail(copy(paths["input"], paths["output"]), "--state-dir", paths["state"])


def test_a_wrong_password_fails_the_job_and_is_not_printed(weirline, s3):
    weirline.env["AWS_SECRET_ACCESS_KEY"] = "the-wrong-password"
    message = weirline.fail(copy(f"{s3.url}/in/*.json", "out"))
    assert s3.name in message
    assert "the-wrong-password" not in message
