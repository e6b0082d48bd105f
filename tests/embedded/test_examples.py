import csv
import re
from collections import Counter

import pytest

from expected import check_dead_letter, check_windowed
from helpers import EXAMPLES, files_under, shards


def test_every_example_has_a_test():
    tested = {name.removeprefix("test_").replace("_", "-") for name in globals()}
    # Programs need an image, so the cluster tier runs those.
    in_pods = "".join(test.read_text() for test in (EXAMPLES.parent / "tests/cluster").glob("*.py"))
    assert {folder.name for folder in EXAMPLES.iterdir() if f'"{folder.name}' not in in_pods} <= tested


def test_dead_letter(weirline, tmp_path):
    weirline.run(EXAMPLES / "dead-letter/job.yaml")
    check_dead_letter(tmp_path / "out")


def test_windowed(weirline, tmp_path):
    weirline.run(EXAMPLES / "windowed/pipeline.yaml", "--param", "window=10m")
    check_windowed(tmp_path / "out")


@pytest.mark.parametrize(("args", "least"), [([], 1), (["--param", "min_count=3"], 3)])
def test_word_count(weirline, tmp_path, args, least):
    text = EXAMPLES / "word-count/weir.txt"
    weirline.run(EXAMPLES / "word-count/pipeline.yaml", "--param", f"input={text}", "--param", "output=counts", *args)
    counts = Counter(re.findall("[a-z]+", text.read_text().lower()))
    rows = [row for shard in shards(tmp_path / "counts") for row in csv.DictReader(shard.read_text().splitlines())]
    assert sorted((row["word"], int(row["count"])) for row in rows) == sorted(
        (word, count) for word, count in counts.items() if count >= least
    )


def test_validate_accepts_an_example_and_writes_nothing(weirline, tmp_path):
    weirline.run(EXAMPLES / "dead-letter/job.yaml", command="validate")
    assert files_under(tmp_path) == []
