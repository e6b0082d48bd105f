"""Evaluates expressions on rows with CPython. Reads JSON, and writes one line of outcomes for each expression."""

import json
import math
import sys
from types import SimpleNamespace


def decode(fields):
    return float(fields["float"]) if list(fields) == ["float"] else SimpleNamespace(**fields)


def encode(value):
    if isinstance(value, complex):
        raise ValueError("no field holds a complex number")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise OverflowError("no field holds this integer")
    if isinstance(value, float):
        is_json = math.isfinite(value) and repr(value) != "-0.0"
        # As text, so that the comparison does not rest on how exactly the reader parses floats.
        return {"finite" if is_json else "float": repr(value)}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, SimpleNamespace):
        return {name: encode(item) for name, item in vars(value).items()}
    return value


def outcome(code, row):
    try:
        return encode(eval(code, {}, vars(row)))
    except Exception as error:
        return {"error": type(error).__name__}


request = json.load(sys.stdin.buffer, object_hook=decode)
for source in request.expressions:
    code = compile(source, "<expression>", "eval")
    print(json.dumps([outcome(code, row) for row in request.rows]))
