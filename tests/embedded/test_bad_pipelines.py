"""A wrong pipeline is refused with its line, its step and a suggestion, by `run` and `validate` alike."""

import re

import pytest

from helpers import files_under

# The step under test is on line 5.
PIPELINE = """\
pipeline:
  transforms:
    - {type: Create, name: Orders, config: {elements: [{amount: 1, customer: ada}]}}
    - {type: WriteToJson, name: Copy, input: Orders, config: {path: out/copy}}
    - {name: Wrong, %s}
"""


def python(expression):
    return f'type: MapToFields, input: Orders, config: {{language: python, fields: {{x: "{expression}"}}}}'


# The wrong step, and what the message must offer.
CASES = {
    "transform": ("type: MapToField, input: Orders, config: {fields: {x: amount}}", "MapToFields"),
    "config key": ("type: Filter, input: Orders, config: {kep: amount > 0}", "keep"),
    "missing key": ("type: WriteToJson, input: Orders, config: {}", "path"),
    "input": ("type: LogForTesting, input: Ordres", "Orders"),
    "field": (python("amuont + 1"), "amount"),
    "method": (python("customer.uper()"), "upper"),
    "python syntax": (python("amount +"), "character 9"),
    "outside the python subset": (python("__import__('os').getpid()"), "__import__"),
    "callable": (
        "type: MapToFields, input: Orders, config: {language: python, fields: {x: {callable: 'lambda row: 1'}}}",
        "callable",
    ),
    "arithmetic in generic": ("type: MapToFields, input: Orders, config: {fields: {x: amount + 1}}", "python"),
    "language": ("type: Filter, input: Orders, config: {language: pyton, keep: amount > 0}", "python"),
    "sql field": ("type: Filter, input: Orders, config: {language: sql, keep: amuont > 0}", "amount"),
    "group_by": ("type: Combine, input: Orders, config: {group_by: custmer, combine: {amount: sum}}", "customer"),
    "combine fn": ("type: Combine, input: Orders, config: {group_by: customer, combine: {amount: meen}}", "mean"),
    "window type": ("type: WindowInto, input: Orders, windowing: {type: sesions, gap: 1s}", "sessions"),
    "window size": ("type: WindowInto, input: Orders, windowing: {type: fixed, size: 0s}", "size"),
    "explode of a scalar": ("type: Explode, input: Orders, config: {fields: amount}", "amount"),
    "unread error output": (
        "type: Filter, input: Orders, config: {language: python, keep: amount > 0, error_handling: {output: bad}}",
        "bad",
    ),
}


@pytest.mark.parametrize("command", ["run", "validate"])
@pytest.mark.parametrize(("wrong", "suggestion"), CASES.values(), ids=CASES)
def test_a_wrong_step_is_refused_before_anything_runs(weirline, tmp_path, command, wrong, suggestion):
    weirline.env["PATH"] = str(tmp_path)  # With no SDK to fall back on
    message = weirline.fail(PIPELINE % wrong, command=command)
    assert re.search(r"line 5\b", message), message
    assert "Wrong" in message
    assert suggestion in message
    assert files_under(tmp_path) == ["pipeline.yaml"]


def test_broken_yaml_gives_its_line(weirline):
    message = weirline.fail("pipeline:\n  type: chain\n  transforms: a: b\n")
    assert re.search(r"line 3\b", message), message


def test_a_cycle_names_its_steps(weirline):
    message = weirline.fail(
        "pipeline:\n  transforms:\n"
        "    - {type: LogForTesting, name: Chicken, input: Egg}\n"
        "    - {type: LogForTesting, name: Egg, input: Chicken}\n"
    )
    assert "Chicken" in message
    assert "Egg" in message


def test_an_empty_file_is_refused(weirline):
    assert "pipeline" in weirline.fail("").replace("pipeline.yaml", "")
