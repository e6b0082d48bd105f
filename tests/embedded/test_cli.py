import pytest
import yaml

from helpers import bag, chain, read_rows, step
from images import workspace_version

GREETING = chain(step("Create", elements=[{"to": "<{{ who }}>"}]), step("WriteToJson", path="out/hello"))


def manifest(**graph):
    return {
        "apiVersion": "weirline.dev/v1alpha1",
        "kind": "PipelineJob",
        "metadata": {"name": "hello"},
        "spec": {"graph": graph},
    }


def test_version_is_the_workspaces(weirline):
    assert workspace_version() in weirline.call("--version").stdout


def test_a_parameter_may_hold_an_equals_sign(weirline, tmp_path):
    weirline.run(GREETING, "--param", "who=a=b & c")
    assert read_rows(tmp_path / "out/hello") == [{"to": "<a=b & c>"}]


@pytest.mark.parametrize(("args", "to"), [([], "<spec>"), (["--param", "who=flag"], "<flag>")])
def test_a_manifests_parameters_are_used_unless_a_flag_overrides_them(weirline, tmp_path, args, to):
    weirline.run(yaml.safe_dump(manifest(yaml=GREETING, parameters={"who": "spec"})), *args)
    assert read_rows(tmp_path / "out/hello") == [{"to": to}]


def test_the_job_is_found_among_other_resources(weirline, tmp_path):
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}
    weirline.run(yaml.safe_dump_all([other, manifest(yaml=GREETING)]), "--param", "who=you")
    assert read_rows(tmp_path / "out/hello") == [{"to": "<you>"}]


@pytest.mark.parametrize("command", ["run", "validate"])
def test_a_missing_parameter_is_named(weirline, command):
    assert "who" in weirline.fail(GREETING, command=command)


@pytest.mark.parametrize("command", ["run", "validate"])
def test_a_missing_file_is_named(weirline, tmp_path, command):
    assert "absent.yaml" in weirline.fail(tmp_path / "absent.yaml", command=command)


@pytest.mark.parametrize("args", [["--param", "who"], ["--workers", "0"], ["--checkpoint-interval", "soon"]])
def test_a_bad_option_is_named(weirline, tmp_path, args):
    result = weirline.call("run", weirline.file(GREETING), "--param", "who=you", *args)
    assert result.returncode != 0
    assert args[0] in result.stderr
    assert not (tmp_path / "out").exists()


def test_jinja_loops_and_conditions_are_rendered(weirline, tmp_path):
    pipeline = """
pipeline:
  type: chain
  transforms:
    - type: Create
      config:
        elements:
{% for name in names.split(",") %}
          - {name: {{ name | upper }}, last: {% if loop.last %}true{% else %}false{% endif %}}
{% endfor %}
    - {type: WriteToJson, config: {path: out}}
"""
    weirline.run(pipeline, "--param", "names=a,b")
    assert bag(read_rows(tmp_path / "out")) == bag([{"name": "A", "last": False}, {"name": "B", "last": True}])


def test_log_for_testing_prints_each_record(weirline):
    printed = weirline.run(
        chain(step("Create", elements=[{"n": 4711}, {"n": 4712}]), step("LogForTesting", prefix="at:"))
    )
    lines = [line for line in printed.splitlines() if "at:" in line]
    assert sorted("4711" in line for line in lines) == [False, True]
    assert sorted("4712" in line for line in lines) == [False, True]
