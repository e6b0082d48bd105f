"""The examples are standard Beam YAML."""

import re

import jinja2
import pytest
import yaml

from helpers import EXAMPLES

PARAMETERS = {"input": EXAMPLES / "word-count/weir.txt", "output": "counts", "window": "10m"}
PIPELINES = {path.parent.name: path.read_text() for path in sorted(EXAMPLES.glob("*/pipeline.yaml"))} | {
    "dead-letter": yaml.safe_load((EXAMPLES / "dead-letter/job.yaml").read_text())["spec"]["graph"]["yaml"]
}


@pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)
def test_example(agree, pipeline):
    rendered = jinja2.Template(pipeline).render(PARAMETERS)
    agree(re.sub(r"WriteTo\w+", "Collect", rendered).replace("path: out/", "path: "))
