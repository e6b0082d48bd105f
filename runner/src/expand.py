"""Builds the steps of a Beam YAML pipeline that are not native, and submits them to Weirline.

The file in `argv[1]` holds the planner's request; runner/plan/src/foreign describes it and reads the answer. Rows reach
and leave these steps as bytes in Beam's row coder. If Beam refuses a step, its message replaces the request.
"""

# ruff: noqa: E402
from __future__ import annotations

import base64
import datetime
import decimal
import json
import logging
import numbers
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

# Until its providers are loaded, Beam warns of each optional library that is missing, whether a step needs it or not.
logging.disable(logging.WARNING)

import apache_beam as beam
from apache_beam.coders.row_coder import RowCoder
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.portability.api import schema_pb2
from apache_beam.transforms import trigger, window
from apache_beam.typehints import schemas
from apache_beam.utils.timestamp import Duration, Timestamp
from apache_beam.yaml import yaml_provider, yaml_transform

WIDENED = {"BYTE": "INT64", "INT16": "INT64", "INT32": "INT64", "FLOAT": "DOUBLE"}
CLASSES: dict[str, Any] = {
    "BOOLEAN": bool,
    "INT64": (int, numbers.Integral),
    "DOUBLE": (float, numbers.Real),
    "STRING": str,
    "BYTES": bytes,
}


class Untyped(Exception):
    """Its text says what is wrong with an output."""


def field_type(described: Any) -> Any:
    if isinstance(described, str):
        return schema_pb2.FieldType(nullable=True, atomic_type=described)
    if "array" in described:
        return schema_pb2.FieldType(nullable=True, array_type={"element_type": field_type(described["array"])})
    return schema_pb2.FieldType(nullable=True, row_type={"schema": schema(described)})


def schema(row: Any) -> Any:
    fields = [schema_pb2.Field(name=name, type=field_type(described)) for name, described in row["row"]]
    return schema_pb2.Schema(id=str(uuid.uuid4()), fields=fields)


def describe(given: Any, field: str) -> Any:
    kind = given.WhichOneof("type_info")
    if kind == "atomic_type" and (name := schema_pb2.AtomicType.Name(given.atomic_type)) in {*CLASSES, *WIDENED}:
        return WIDENED.get(name, name)
    if kind in ("array_type", "iterable_type"):
        return {"array": describe(getattr(given, kind).element_type, field)}
    if kind == "row_type":
        return describe_row(given.row_type.schema, f"{field}.")
    raise Untyped(f"has no native type for `{field}`")


def describe_row(given: Any, prefix: str = "") -> Any:
    return {"row": [[field.name, describe(field.type, prefix + field.name)] for field in given.fields]}


def describe_output(output: Any) -> Any:
    try:
        return describe_row(schemas.schema_from_element_type(output.element_type))
    except Untyped as why:
        return str(why)
    except (TypeError, ValueError):
        return "has no schema"


def check(value: Any, described: Any, field: str) -> None:
    """Beam infers types without enforcing them, and its coders would turn 1.5 into 1, or a string into a list."""
    if value is None:
        return
    if isinstance(described, str):
        fits = isinstance(value, CLASSES[described])
    elif "row" in described:
        fits = True
        for name, inner in described["row"]:
            check(getattr(value, name), inner, name)
    elif fits := not isinstance(value, (str, bytes, dict)) and iter(value) is not value:
        for item in value:
            check(item, described["array"], field)
    if not fits:
        raise TypeError(f"`{field}` is a {type(value).__name__}, not what Beam inferred; give it an `output_type`")


def plain(value: Any) -> Any:
    """A value in the types that `json` writes, spelt as a native sink would."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Timestamp):
        return value.to_rfc3339()
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (decimal.Decimal, uuid.UUID)):
        return str(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Iterable):
        return [plain(item) for item in value]
    raise TypeError(f"a {type(value).__name__} cannot be written to a file; turn it into text first")


def as_json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"))


def as_cell(value: Any) -> str | None:
    value = plain(value)
    return as_json(value) if isinstance(value, (dict, list)) else None if value is None else str(value)


def window_fn(described: Any) -> Any:
    name, *millis = described
    lengths = [Duration(micros=1000 * length) for length in millis]
    if len(lengths) > 1:
        lengths[-1] = Timestamp(micros=lengths[-1].micros)
    return getattr(window, name)(*lengths)


def trigger_fn(described: Any) -> Any:
    name, *arguments = described
    return getattr(trigger, name)(*(trigger_fn(part) if isinstance(part, list) else part for part in arguments))


def windowing(described: Any) -> Any:
    modes = trigger.AccumulationMode
    return beam.Windowing(
        window_fn(described["window_fn"]),
        trigger_fn(described["trigger"]),
        modes.ACCUMULATING if described["accumulates"] else modes.DISCARDING,
        allowed_lateness=Duration(micros=1000 * described["allowed_lateness"]),
    )


class Boundary(beam.PTransform):
    """Stands for the native step of this name."""

    def __init__(self, name: str, windowing: Any, is_bounded: bool) -> None:
        super().__init__()
        self.name, self.windowing, self.is_bounded = name, windowing, is_bounded

    def expand(self, given: Any) -> Any:
        return beam.PCollection(
            given.pipeline, element_type=bytes, windowing=self.windowing, is_bounded=self.is_bounded
        )

    def infer_output_type(self, _: Any) -> Any:
        return bytes

    def to_runner_api_parameter(self, _: Any) -> tuple[str, bytes]:
        return "weirline:transform:boundary:v1", self.name.encode()


class Labelled(beam.PTransform):
    """Tells the planner which of the user's steps its parts belong to."""

    def __init__(self, pipeline: Any, build: Callable[[Any], Any], **facts: Any) -> None:
        super().__init__()
        self.stack, self.build, self.facts = pipeline.transforms_stack, build, facts

    def expand(self, given: Any) -> Any:
        result = self.build(given)
        # Beam asks for `annotations()` before this, when the outputs are not yet known.
        self.stack[-1].annotations["weirline_step"] = json.dumps(self.facts).encode()
        return result


def receive(pipeline: Any, step: str, source: Any) -> Any:
    row = schema(source["type"])
    coder = RowCoder(row)
    decode = beam.Map(lambda encoded: coder.decode(encoded)).with_output_types(schemas.named_tuple_from_schema(row))
    boundary = Boundary(source["boundary"], windowing(source["windowing"]), source["bounded"])
    return pipeline | source["boundary"] >> Labelled(
        pipeline, lambda begin: begin | boundary | "Decode" >> decode, step=step
    )


def as_text(output: Any, form: str) -> tuple[Any, Callable[[Any], Any]] | None:
    """For a sink whose rows have no native types: the row of text that it gets, and how to make one."""
    try:
        names = [field.name for field in schemas.schema_from_element_type(output.element_type).fields]
    except (TypeError, ValueError):
        return None
    if form == "json":
        return {"row": [["line", "STRING"]]}, lambda row: beam.Row(
            line=as_json({name: getattr(row, name) for name in names})
        )
    return {"row": [[name, "STRING"] for name in names]}, lambda row: beam.Row(
        **{name: as_cell(getattr(row, name)) for name in names}
    )


def offer(output: Any, step: str, name: str, row: Any, convert: Callable[[Any], Any] = lambda row: row) -> None:
    coder = RowCoder(schema(row))

    def encode(element: Any) -> bytes:
        element = convert(element)
        check(element, row, "")
        return bytes(coder.encode(element))

    parts = "Encode" >> beam.Map(encode), Boundary(name, output.windowing, output.is_bounded)
    _ = output | name >> Labelled(output.pipeline, lambda rows: rows | parts[0] | parts[1], step=step, feeds=name)


def apply(step: Any, given: Any, providers: Any) -> Any:
    if step["type"] == "WindowInto":
        wanted = windowing(step["windowing"])
        return given | beam.WindowInto(wanted, allowed_lateness=wanted.allowed_lateness)
    spec = {"type": step["type"], "name": step["name"].replace(".", "_"), "config": json.loads(step["config"]) or {}}
    spec |= {"__line__": step["line"], "__uuid__": step["name"]} | ({} if step["inputs"] else {"input": {}})
    return yaml_transform.YamlTransform(spec, providers).expand(given)


def pick(result: Any, wanted: Any, config: Any) -> Any:
    outputs = result if isinstance(result, dict) else {result.tag or "out": result}
    if wanted["name"] in outputs:
        return outputs[wanted["name"]]
    errors = (config.get("error_handling") or {}).get("output")
    others = [output for name, output in outputs.items() if name != errors]
    if wanted["is_main"] and len(others) == 1:
        return others[0]
    if not outputs:
        raise ValueError("it has no output; read from the step before it")
    raise ValueError(f"it has the outputs {', '.join(f'`{name}`' for name in outputs)}; name one of those in `input`")


def add(pipeline: Any, step: Any, providers: Any, outputs: dict[tuple[str, str], Any]) -> None:
    name, config = step["name"], json.loads(step["config"]) or {}
    inputs = {
        source["key"]: outputs[source["step"], source["output"]]
        if "step" in source
        else receive(pipeline, name, source)
        for source in step["inputs"]
    }
    described: dict[str, Any] = {}
    offers: list[Any] = []

    def build(given: Any) -> Any:
        result = apply(step, given, providers)
        for wanted in step["outputs"]:
            outputs[name, wanted["name"]] = output = pick(result, wanted, config)
            described[wanted["name"]] = row = describe_output(output)
            if isinstance(row, dict):
                offers.append((output, name, wanted["boundary"], row))
                continue
            for sink in wanted["texts"]:
                if text := as_text(output, sink["form"]):
                    described[sink["boundary"]] = text[0]
                    offers.append((output, name, sink["boundary"], *text))
        return result

    given = inputs if len(inputs) > 1 else next(iter(inputs.values()), pipeline)
    _ = given | name >> Labelled(pipeline, build, step=name, outputs=described)
    for offered in offers:
        offer(*offered)


def refuse_other_sdks(provider: Any) -> None:
    """These providers would download and start an expansion service, whose steps need a harness of their own."""
    reason = "Weirline runs only transforms that are written in Python and installed beside Beam"
    provider.available = lambda _: yaml_provider.NotAvailableWithReason(reason)
    for kind in provider.__subclasses__():
        refuse_other_sdks(kind)


def main(path: Path) -> None:
    request = json.loads(path.read_text(encoding="utf-8"))
    refuse_other_sdks(yaml_provider.ExternalProvider)
    yaml_provider.standard_providers()
    logging.disable(logging.NOTSET)
    # Unbounded input may end. The planner knows whether it does, and refuses a grouping that could never fire.
    logging.getLogger("apache_beam.transforms.core").addFilter(lambda log: "is unbounded" not in str(log.msg))
    options = PipelineOptions(
        ["--runner=PortableRunner", "--experiments=pre_optimize=none"],
        pickle_library="cloudpickle",
        save_main_session=False,
        allow_unsafe_triggers=True,
        yaml_experimental_features=request["features"],
    )
    pipeline = beam.Pipeline(options=options)
    outputs: dict[tuple[str, str], Any] = {}
    try:
        providers = yaml_provider.merge_providers(
            yaml_provider.parse_providers("", json.loads(request["providers"]) or [])
        )
        for step in request["steps"]:
            add(pipeline, step, providers, outputs)
    except Exception as error:
        path.write_text(f"Beam's Python SDK refuses it: {error}", encoding="utf-8")
        sys.exit(1)
    # Beam YAML sets this option for Dataflow, and the user would be warned of it.
    pipeline.options.view_as(GoogleCloudOptions).labels = None
    pipeline.run().wait_until_finish()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
