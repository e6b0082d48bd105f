"""Runs one pipeline on Beam's own YAML implementation, in this process, and on Weirline."""

import json

import apache_beam as beam
import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.yaml import yaml_provider, yaml_transform

from helpers import bag, read_rows


def plain(value):
    if hasattr(value, "_asdict"):
        return {name: plain(field) for name, field in value._asdict().items()}
    if isinstance(value, dict):
        return {name: plain(field) for name, field in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


class Collect(beam.PTransform):
    """Stands in for Beam's WriteToJson, which goes through pandas and so changes types and rounds floats."""

    def __init__(self, path):
        self.path = path

    def expand(self, rows):
        path = self.path
        path.touch()

        def append(row):
            with path.open("a") as file:
                file.write(json.dumps(plain(row)) + "\n")

        return rows | beam.Map(append)


def comparable(row, unordered):
    if "stack" in row:
        # An error's wording differs: Weirline's never quotes the record.
        assert row["msg"]
        return {name: value if name == "element" else "..." for name, value in row.items()}
    return row | {name: sorted(row[name], key=json.dumps) for name in unordered}


@pytest.fixture
def run_beam(tmp_path, monkeypatch):
    """Runs a pipeline's text in `tmp_path`. `Collect` steps write into its folder `beam`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "beam").mkdir()
    provider = yaml_provider.InlineProvider({"Collect": lambda path: Collect(tmp_path / "beam" / path)})

    def run(pipeline, **parameters):
        spec = yaml.load(yaml_transform.expand_jinja(pipeline, parameters), Loader=yaml_transform.SafeLineLoader)
        with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"])) as root:
            yaml_transform.expand_pipeline(root, spec, {"Collect": [provider]}, validate_schema=None)

    return run


@pytest.fixture
def agree(weirline, run_beam, tmp_path):
    """Fails unless each `Collect` step gets the same rows in both. Lists in `unordered` fields may differ in order."""

    def check(pipeline, unordered=()):
        run_beam(pipeline)
        want = {
            path.name: [json.loads(line) for line in path.read_text().splitlines()]
            for path in (tmp_path / "beam").iterdir()
        }
        assert any(want.values()), "Beam wrote nothing, so the case compares nothing"
        weirline.run(pipeline.replace("Collect", "WriteToJson"), "--workers", 3)
        got = {name: read_rows(tmp_path / name) for name in want}
        ours, beams = (
            {name: bag(comparable(row, unordered) for row in rows) for name, rows in outputs.items()}
            for outputs in (got, want)
        )
        assert ours == beams

    return check
