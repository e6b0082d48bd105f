"""A Python expression gives Python's value for each row, and fails on the rows where Python does."""

import pytest

from helpers import composite, step

FIELDS = ["a", "b", "x", "s", "num", "flag", "maybe", "items"]
VALUES = [
    (7, 2, 2.5, "Hello, World", "12", True, 1, [3, 1, 2]),
    (-7, 2, -0.5, "  padded\t", " -3 ", False, None, []),
    (7, -3, 1e16, "", "1.5", True, 0, [5]),
    (0, 0, 0.0, "straße İ 水🌊", "1_000", False, None, [0, -1]),
    (1234567, 5, 0.125, "a,b,,c", "abc", True, -4, [2, 2]),
    (-1, 1, 1e-5, "it's o'clock", "1e3", False, 3, [9, 8, 7, 6]),
    (25, 3, 2.675, "123", "", True, 25, [1]),
]
ROWS = [
    dict(zip(FIELDS, values, strict=True), id=n, place={"city": f"town {n}", "zip": n})
    for n, values in enumerate(VALUES)
]

# Each line is one pipeline, with one step for each expression.
EXPRESSIONS = {
    "arithmetic": ["a + b", "a - b * 2", "-a", "a + x", "a * x", "a + flag", "maybe + 1"],
    "division": ["a / b", "a // b", "a % b", "x / b", "x // b", "x % b", "a / x"],
    "powers": ["a ** 2", "x ** 2", "2.0 ** b"],
    "comparison": ["a < b", "a == x", "0 <= a < 10", "s < 'a'", "maybe > 0", "maybe == 1", "maybe != a"],
    "none": ["maybe is None", "maybe is not None and maybe > 0", "maybe or 9", "a if maybe is None else maybe"],
    "logic": ["flag and a > 0", "not s", "a and b", "s or 'empty'", "b != 0 and a / b > 1", "b == 0 or a % b == 1"],
    "conditionals": ["a // b if b else -1", "'neg' if a < 0 else 'zero' if a == 0 else 'pos'", "s if flag else None"],
    "membership": ["a in [0, 7]", "maybe not in (1, 3)", "'o' in s", "'' in s", "b in items"],
    "rounding": ["round(x)", "round(x, 2)", "round(a / 2)", "round(a, -1)", "int(x)", "abs(a)", "abs(x)"],
    "conversion": ["int(num)", "float(num)", "float(a)", "int(flag)", "bool(s)", "bool(maybe)"],
    "str": ["str(a)", "str(x)", "str(flag)", "str(maybe)", "str(a / 3)"],
    "f-strings": ["f'{s}:{a}'", "f'{x} {flag} {maybe}'", "f'{x:.2f}'", "f'{a:05d}'", "f'{a:,}'", "f'{s:>12}|'"],
    "concatenation": ["s + '!'", "s + str(a)", "'-' * b", "'-'.join(s.split(','))"],
    "indexing": ["s[0]", "s[-1]", "s[b]", "items[0]", "items[-1]", "items[b]", "place.city", "place.zip + 1"],
    "slicing": ["s[1:4]", "s[-3:]", "s[:b]", "s[::-1]", "items[1:]"],
    "case": ["s.upper()", "s.lower()", "s.title()", "s.capitalize()"],
    "trimming": ["s.strip()", "s.lstrip()", "s.rstrip('dc')", "num.zfill(5)", "s.removeprefix('a,')"],
    "splitting": ["s.split()", "s.split(',')", "s.split(',', 1)", "s.split(',')[1]"],
    "searching": ["s.startswith('a')", "s.endswith(('d', 'c'))", "s.find('水')", "s.count('l')", "s.replace(',', ';')"],
    "classes": ["s.isdigit()", "num.isalpha()", "s.isalnum()"],
    "builtins": ["len(s)", "len(items)", "min(a, b)", "max(a, b, 3)", "sum(items)", "max(items)", "[a, b]"],
}


@pytest.mark.parametrize("expressions", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_python(agree, expressions):
    steps = [step("Create", elements=ROWS)]
    for n, expression in enumerate(expressions):
        fields = {"id": "id", "value": expression}
        steps += [
            step(
                "MapToFields", f"Map{n}", "Create", language="python", fields=fields, error_handling={"output": "bad"}
            ),
            step("Collect", f"Values{n}", f"Map{n}", path=f"values{n}"),
            step("Collect", f"Errors{n}", f"Map{n}.bad", path=f"errors{n}"),
        ]
    agree(composite(*steps))
