"""Each way to lay out a pipeline file means what it means to Beam."""

import pytest

NUMBERS = "{type: Create, name: Numbers, config: {elements: [{n: 1}, {n: 2}, {n: 0}]}}"
DOUBLE = "type: MapToFields, config: {language: python, fields: {n: n * 2}}"
INVERT = "type: MapToFields, config: {language: python, fields: {n: 6 // n}, error_handling: {output: bad}}"
OUT = "type: Collect, config: {path: out}"
OTHER = "type: Collect, name: Other, config: {path: other}"

PIPELINES = {
    "chain with a source and a sink": """
        type: chain
        source: NUMBERS
        transforms: [{DOUBLE}]
        sink: {OUT}
    """,
    "chain with extra transforms": """
        type: chain
        transforms: [NUMBERS, {name: Invert, INVERT}, {OUT}]
        extra_transforms: [{input: Invert.bad, OTHER}]
    """,
    "chain with unnamed steps of one type": """
        type: chain
        transforms: [NUMBERS, {DOUBLE}, {DOUBLE}, {OUT}]
    """,
    "composite in any order": """
        type: composite
        transforms: [{input: Double, OUT}, {name: Double, input: Numbers, DOUBLE}, NUMBERS]
    """,
    "composite with a source and a sink": """
        source: NUMBERS
        transforms: [{input: Numbers, DOUBLE}]
        sink: {input: MapToFields, OUT}
    """,
    "several inputs are flattened": """
        transforms: [NUMBERS, {name: Double, input: Numbers, DOUBLE}, {input: [Numbers, Double], OUT}]
    """,
    "flatten with named inputs": """
        transforms:
          - NUMBERS
          - {name: Double, input: Numbers, DOUBLE}
          - {type: Flatten, input: {left: Numbers, right: Double}}
          - {input: Flatten, OUT}
    """,
    "chain inside a composite": """
        transforms:
          - NUMBERS
          - {type: chain, name: Twice, input: Numbers, transforms: [{name: A, DOUBLE}, {name: B, DOUBLE}]}
          - {input: Twice, OUT}
    """,
    "chain inside a chain": """
        type: chain
        transforms:
          - NUMBERS
          - {type: chain, name: Inner, transforms: [{DOUBLE}]}
          - {OUT}
    """,
    "composite inside a composite": """
        transforms:
          - NUMBERS
          - type: composite
            name: Inner
            input: Numbers
            transforms: [{name: Double, input: input, DOUBLE}]
            output: Double
          - {input: Inner, OUT}
    """,
    "composite with named inputs and outputs": """
        transforms:
          - NUMBERS
          - type: composite
            name: Inner
            input: {rows: Numbers}
            transforms: [{name: Invert, input: rows, INVERT}]
            output: {fine: Invert, broken: Invert.bad}
          - {input: Inner.fine, OUT}
          - {input: Inner.broken, OTHER}
    """,
    "windowing on the pipeline": """
        type: chain
        windowing: {type: fixed, size: 2s}
        transforms:
          - NUMBERS
          - {type: AssignTimestamps, config: {timestamp: n}}
          - {type: MapToFields, config: {append: true, fields: {key: 1}}}
          - {type: Combine, config: {group_by: key, combine: {n: sum}}}
          - {type: WindowInto, windowing: {type: global}}
          - {OUT}
    """,
    "windowing under config": """
        type: chain
        transforms:
          - NUMBERS
          - {type: AssignTimestamps, config: {timestamp: n}}
          - {type: WindowInto, config: {windowing: {type: fixed, size: 2s}}}
          - {type: MapToFields, config: {append: true, fields: {key: 1}}}
          - {type: Combine, config: {group_by: key, combine: {n: sum}}}
          - {type: WindowInto, name: Unwindow, windowing: {type: global}}
          - {OUT}
    """,
    "scalars of YAML 1.1": """
        type: chain
        transforms:
          - {type: Create, config: {elements: [{a: NO, b: 010, c: 1_000, d: 0x1f, e: y, f: "on", g: 1e3}]}}
          - {OUT}
    """,
    "anchors": """
        type: chain
        transforms:
          - NUMBERS
          - {type: MapToFields, name: A, config: &more {language: python, fields: {n: n + 1}}}
          - {type: MapToFields, name: B, config: *more}
          - {OUT}
    """,
    "jinja": """
        type: chain
        transforms:
          - NUMBERS
          {% for factor in [2, 5] %}
          - {type: MapToFields, name: By{{ factor }}, config: {language: python, fields: {n: "n * {{ factor }}"}}}
          {% endfor %}
          - {OUT}
    """,
}


@pytest.mark.parametrize("body", PIPELINES.values(), ids=PIPELINES)
def test_structure(agree, body):
    for name, text in {"NUMBERS": NUMBERS, "DOUBLE": DOUBLE, "INVERT": INVERT, "OUT": OUT, "OTHER": OTHER}.items():
        body = body.replace(name, text)
    agree(f"pipeline:{body}")
