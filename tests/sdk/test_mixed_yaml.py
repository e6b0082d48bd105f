"""Beam YAML whose steps are partly native, and partly run in the Python SDK."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import duckdb
import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.yaml import yaml_transform

from helpers import bag, chain, composite, files_under, read_lines, read_rows, shards, step, wait_until, window

ORDERS = step("Create", "Orders", elements=[{"k": "a", "n": 1}, {"k": "a", "n": 2}, {"k": "b", "n": 0}])
TOP = {"fn": {"type": "apache_beam.transforms.combiners.TopCombineFn", "config": {"n": 1}}}
SINK = step("WriteToJson", path="out/rows")


@pytest.fixture(autouse=True)
def with_sdk(weirline):
    weirline.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def call(source, output_type=None):
    return {"callable": source} | ({"output_type": output_type} if output_type else {})


def python(name, input=None, **config):
    return step("MapToFields", name, input, language="python", **config)


def py_transform(name, source, input=None):
    return step("PyTransform", name, input, constructor="__callable__", kwargs={"source": source})


def test_a_callable_runs_between_native_steps(weirline, tmp_path):
    pipeline = chain(
        ORDERS,
        step("Filter", "Some", language="python", keep="n > 0"),
        python("Square", fields={"k": "k", "n": call("lambda row: row.n ** 2", "integer")}),
        step("Combine", "Total", group_by="k", combine={"n": "sum"}),
        SINK,
    )
    listing = weirline.run(pipeline, command="validate")
    assert "WARN" not in listing
    assert "in the SDK:\n    Square\n" in listing
    assert [line for line in listing.splitlines() if line.startswith("In the SDK")] == [
        "In the SDK: line 26, step Square: `callable` needs Beam's Python SDK"
    ]
    printed = weirline.run(pipeline)
    assert "records read" not in printed
    assert "WARN" not in printed
    assert read_rows(tmp_path / "out/rows") == [{"k": "a", "n": 5}]


def test_every_type_and_null_comes_back_as_it_went(weirline, tmp_path):
    full = {"b": True, "i": -(2**63), "f": 0.5, "s": "é\0", "xs": [1, None], "row": {"ys": [[1.5], []], "t": "x"}}
    full |= {f"pad{n}": n for n in range(4)}
    rows = [full, dict.fromkeys(full), full | {"row": {"ys": None, "t": None}, "pad3": None}]
    keep = step("Filter", language="python", keep=call("lambda row: row.row is None or row.xs[0] == 1"))
    weirline.run(chain(step("Create", elements=rows), keep, SINK))
    assert bag(read_rows(tmp_path / "out/rows")) == bag(rows)


def test_an_expression_outside_the_subset_has_an_error_output(weirline, tmp_path):
    fields = {"q": {"expression": "divmod(6, n)[0]", "output_type": "integer"}}
    weirline.run(
        composite(
            ORDERS,
            python("Divide", "Orders", fields=fields, error_handling={"output": "bad"}),
            SINK | {"input": "Divide"},
            python("Why", "Divide.bad", fields={"k": "element.k", "zero": "'ZeroDivisionError' in msg"}),
            step("WriteToJson", "Dead", "Why", path="out/dead"),
        )
    )
    assert bag(read_rows(tmp_path / "out/rows")) == bag([{"q": 6}, {"q": 3}])
    assert read_rows(tmp_path / "out/dead") == [{"k": "b", "zero": True}]


def test_a_failure_names_the_step_and_publishes_nothing(weirline, tmp_path):
    pipeline = composite(
        ORDERS,
        step("WriteToJson", "Copy", "Orders", path="out/copy"),
        python("Invert", "Orders", fields={"q": call("lambda row: 6 // row.n", "integer")}),
        SINK | {"input": "Invert"},
    )
    message = weirline.fail(pipeline)
    assert "step Invert:" in message
    assert "ZeroDivisionError" in message
    assert files_under(tmp_path / "out") == []


def test_a_value_that_belies_its_inferred_type_fails_the_step(weirline):
    source = "lambda rows: rows | beam.Map(lambda row: beam.Row(n=1.5)).with_output_types(rows.element_type)"
    lie = py_transform("Lie", f"import apache_beam as beam\nlie = {source}\ndef go(rows):\n  return lie(rows)")
    message = weirline.fail(chain(step("Create", elements=[{"n": 1}]), lie, SINK))
    assert "step Lie:" in message
    assert "`n` is a float" in message


def test_steps_stay_in_the_sdk_until_their_fields_have_types(weirline, tmp_path):
    (tmp_path / "udf.py").write_text("import json\ndef parse(row):\n  return json.loads(str(row.n))\n")
    pipeline = composite(
        ORDERS,
        python("Parse", "Orders", fields={"v": {"path": "udf.py", "name": "parse"}}),
        python("Type", ["Parse", "Parse"], fields={"v": {"expression": "v + 1", "output_type": "integer"}}),
        SINK | {"input": "Type"},
    )
    weirline.run(pipeline)
    assert bag(read_rows(tmp_path / "out/rows")) == bag([{"v": 1}, {"v": 2}, {"v": 3}] * 2)


def test_a_killed_run_resumes_without_expanding_again(weirline, tmp_path):
    source = (
        "import os, time\nif 'WEIRLINE_JOB_ENDPOINT' in os.environ: open('expansions', 'a').write('.')\n"
        "def held(row):\n  open('started', 'w')\n  while not os.path.exists('go'): time.sleep(0.1)\n  return row.n"
    )
    file = weirline.file(chain(ORDERS, python("Held", fields={"n": call(source, "integer")}), SINK))
    with subprocess.Popen([weirline.binary, "run", file, "--state-dir=state"], cwd=tmp_path, env=weirline.env) as first:
        try:
            wait_until((tmp_path / "started").exists, "the callable to start")
        finally:
            first.kill()
    expansions = (tmp_path / "expansions").read_text()
    (tmp_path / "go").touch()
    weirline.run(file, "--state-dir=state")
    assert bag(read_rows(tmp_path / "out/rows")) == bag({"n": n} for n in range(3))
    assert (tmp_path / "expansions").read_text() == expansions


def test_sinks_stay_native_after_fields_that_have_no_type(weirline, tmp_path):
    day = "import datetime\ndef day(row):\n  return datetime.date(2020, 1, row.n)"
    fields = {"v": call("lambda row: {'é': [2 / row.n, None, b'ab']}"), "day": call(day)}
    weirline.run(
        composite(
            ORDERS,
            python("Any", "Orders", fields=fields, error_handling={"output": "bad"}),
            SINK | {"input": "Any"},
            step("WriteToCsv", "Table", "Any", path="out/table"),
            step("WriteToJson", "Dead", "Any.bad", path="out/dead"),
        )
    )
    rows = [{"v": {"é": [2 / n, None, "YWI="]}, "day": f"2020-01-0{n}"} for n in (1, 2)]
    assert bag(read_rows(tmp_path / "out/rows")) == bag(rows)
    table = [row for shard in shards(tmp_path / "out/table") for row in csv.DictReader(shard.read_text().splitlines())]
    assert bag(row | {"v": json.loads(row["v"])} for row in table) == bag(rows)
    assert [row["element"] for row in read_rows(tmp_path / "out/dead")] == [{"k": "b", "n": 0}]


def test_javascript_runs_and_its_rows_can_be_logged(weirline, tmp_path):
    fields = {"k": "k.toUpperCase()", "big": call("function big(row) { return row.n > 1 }")}
    log = step("LogForTesting", prefix="seen ")
    printed = weirline.run(chain(ORDERS, step("MapToFields", language="javascript", fields=fields), log, SINK))
    assert printed.count('seen {"k": "B", "big": false}') == 1
    assert bag(read_rows(tmp_path / "out/rows")) == bag(
        [{"k": "A", "big": False}, {"k": "A", "big": True}, {"k": "B", "big": False}]
    )


def test_an_included_yaml_provider_takes_its_config(weirline, tmp_path):
    body = python(None, fields={"n": {"expression": "n + {{ by }}", "output_type": "integer"}})
    add = {"config_schema": {"properties": {"by": {"type": "integer"}}}, "body": body}
    (tmp_path / "library.yaml").write_text(yaml.safe_dump([{"type": "yaml", "transforms": {"Add": add}}]))
    weirline.run(chain(ORDERS, step("Add", by=10), SINK) + yaml.safe_dump({"providers": [{"include": "library.yaml"}]}))
    assert bag(read_rows(tmp_path / "out/rows")) == bag({"n": n} for n in (10, 11, 12))


@pytest.mark.parametrize(
    ("windowing", "totals"),
    [
        ({"type": "fixed", "size": "10s", "offset": "2s"}, [1, 8, 30]),
        ({"type": "sliding", "size": "20s", "period": "10s"}, [9, 9, 30, 30]),
        ({"type": "sessions", "gap": "8s"}, [9, 30]),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_timestamps_and_windows_pass_through_the_sdk(weirline, windowing, totals):
    weirline.run(
        chain(
            step("Create", elements=[{"t": 1}, {"t": 8}, {"t": 30}]),
            step("AssignTimestamps", timestamp="t"),
            window(**windowing),
            step("Filter", language="python", keep=call("lambda row: True")),
            step("Combine", group_by=[], combine={"t": "sum"}),
            step("AssertEqual", elements=[{"t": total} for total in totals]),
        )
    )


def test_a_provider_gives_a_source_and_a_transform_has_named_outputs(weirline, tmp_path):
    count = "import apache_beam as beam\ndef count(to):\n  return beam.Create([beam.Row(n=n) for n in range(to)])"
    split = (
        "import apache_beam as beam\ndef split(rows):\n"
        "  return {name: rows | name >> beam.Filter(lambda row, r: row.n % 2 == r, r) "
        "for r, name in enumerate(['even', 'odd'])}"
    )
    pipeline = composite(
        step("Count", to=4),
        py_transform("Split", split, "Count"),
        step("MapToFields", "Tens", "Split.odd", language="sql", fields={"n": "n * 10"}),
        SINK | {"input": ["Split.even", "Tens"]},
    )
    providers = [{"type": "python", "config": {}, "transforms": {"Count": count}}]
    weirline.run(pipeline + yaml.safe_dump({"providers": providers}))
    assert bag(read_rows(tmp_path / "out/rows")) == bag({"n": n} for n in (0, 2, 10, 30))


def test_the_file_gives_what_beams_own_runner_does(weirline, tmp_path):
    pipeline = composite(
        ORDERS,
        step(
            "Partition", "Sign", "Orders", language="python", by="['no', 'yes'][pow(n, 2) > 0]", outputs=["no", "yes"]
        ),
        step("Combine", "Top", "Sign.yes", language="python", group_by="k", combine={"n": TOP}),
        step("Explode", "Each", "Top", fields="n"),
        python(
            "Line", ["Each", "Sign.no"], fields={"line": {"expression": "'%s=%d' % (k, n)", "output_type": "string"}}
        ),
        step("WriteToText", input="Line", path="{{ folder }}/lines"),
    )
    weirline.run(pipeline, "--param", "folder=ours")
    with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"])) as root:
        yaml_transform.expand_pipeline(root, pipeline.replace("{{ folder }}", str(tmp_path / "beam")))
    beams = sorted(line for path in (tmp_path / "beam").iterdir() for line in path.read_text().splitlines())
    assert sorted(read_lines(tmp_path / "ours/lines")) == beams == ["a=2", "b=0"]


def test_a_manifest_can_run_the_whole_file_as_a_program(weirline, tmp_path):
    double = python("Double", fields={"n": call("lambda row: row.n * 2")})
    weirline.file(chain(ORDERS, double, step("AssertEqual", elements=[{"n": 2}, {"n": 4}, {"n": 0}])))
    graph = {"command": ["python3", "-m", "apache_beam.yaml.main", "--yaml_pipeline_file=pipeline.yaml"]}
    graph["args"] = ["--runner=PortableRunner"]
    (tmp_path / "job.yaml").write_text(yaml.safe_dump({"kind": "PipelineJob", "spec": {"graph": graph}}))
    weirline.run(tmp_path / "job.yaml")


REWINDOW = "import apache_beam as beam\ndef go(rows):\n  return rows | beam.WindowInto(beam.window.FixedWindows(5))"
ENDLESS = (
    "from apache_beam.transforms.periodicsequence import PeriodicImpulse\n"
    "def go(rows):\n  return rows.pipeline | PeriodicImpulse()"
)
JAVA = [{"type": "javaJar", "config": {"jar": "empty.jar"}, "transforms": {"FromJava": "urn"}}]


@pytest.mark.parametrize(
    ("steps", "providers", "cause"),
    [
        ([py_transform("Bad", REWINDOW), SINK], [], "it changes the windowing"),
        ([py_transform("Bad", ENDLESS)], [], "its output is unbounded"),
        ([python("Bad", fields={"x": call("lambda row: (")}), SINK], [], "Beam's Python SDK refuses it"),
        ([step("FromJava", "Bad"), SINK], JAVA, "only transforms that are written in Python"),
        ([python("Bad", fields={"x": "lenn(k)"}), SINK], [], "did you mean `len`?"),
    ],
    ids=["windowing", "unbounded", "syntax", "java", "typo"],
)
def test_what_cannot_run_is_refused_by_name(weirline, tmp_path, steps, providers, cause):
    (tmp_path / "empty.jar").touch()
    message = weirline.fail(chain(ORDERS, *steps) + yaml.safe_dump({"providers": providers}), command="validate")
    assert "step Bad:" in message
    assert cause in message


def test_a_field_with_no_native_type_is_written_to_parquet_by_beams_own_sink(weirline, tmp_path):
    counts = {"type": "object", "additionalProperties": {"type": "integer"}}
    mapped = python("Map", fields={"v": call("lambda row: {'a': 1}") | {"output_type": counts}})
    pipeline = chain(step("Create", elements=[{"n": 1}]), mapped, step("WriteToParquet", path="out"))
    assert "Beam's own sink writes no success marker" in weirline.run(pipeline, command="validate")
    weirline.run(pipeline)
    assert duckdb.sql("FROM read_parquet(?)", params=[f"{tmp_path}/out*"]).fetchall() == [({"a": 1},)]


def test_without_an_sdk_the_refusal_names_the_step(weirline, tmp_path):
    weirline.env["PATH"] = str(tmp_path)
    message = weirline.fail(chain(ORDERS, python("Mine", fields={"x": call("lambda row: 1")}), SINK))
    assert "step Mine:" in message
    assert "`callable` needs Beam's Python SDK" in message
    assert "no `python3` on PATH has it" in message
