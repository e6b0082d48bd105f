"""The benchmark's queries, at a small size, against DuckDB."""

import pytest

import clickstream
from helpers import shards


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    # 100 s of event time: more than one fixed window, and more than one session for many users.
    folder = tmp_path_factory.mktemp("events")
    clickstream.make(folder, 200_000)
    return folder


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("query", clickstream.QUERIES)
def test_the_answer_is_duckdbs(weirline, tmp_path, events, query, workers):
    parameters = ["--param", f"input={events}/events-*.jsonl", "--param", "output=out"]
    weirline.run(clickstream.PIPELINES / f"{query}.yaml", *parameters, "--workers", workers)
    clickstream.check(query, events, shards(tmp_path / "out"))
