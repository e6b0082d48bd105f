"""Each transform, window type and combine function gives what Beam gives."""

import json

import pytest

from helpers import bag, chain, composite, step, window

ORDERS = step(
    "Create",
    elements=[
        {"id": 1, "user": "ada", "n": 3, "price": 1.5, "paid": True, "note": "x", "tags": ["a", "b"], "lots": [1, 2]},
        {"id": 2, "user": "bob", "n": 0, "price": 2.25, "paid": False, "note": None, "tags": [], "lots": [3]},
        {"id": 3, "user": "ada", "n": -7, "price": 0.5, "paid": False, "note": "y", "tags": ["c"], "lots": [4, 5]},
        {"id": 4, "user": "cy", "n": 12, "price": 8.0, "paid": True, "note": None, "tags": ["a", "a"], "lots": []},
        {"id": 5, "user": "ada", "n": 3, "price": 4.0, "paid": True, "note": "x", "tags": ["d"], "lots": [6]},
    ],
)
OUT = step("Collect", path="out")
TO_ERRORS = {"output": "errors"}


def collect(*outputs):
    return [step("Collect", f"Keep{n}", output, path=f"out{n}") for n, output in enumerate(outputs)]


CREATES = {
    "integers": [1, 2, 2],
    "strings": ["a", "", "水"],
    "floats": [0.1, -2.0, 1e300],
    "rows with nulls": [{"a": 1, "b": None}, {"a": None, "b": "x"}],
    "rows with different fields": [{"a": 1}, {"a": 2, "b": "x"}],
    "nested rows": [{"a": {"b": 1, "c": ["x"]}}, {"a": {"b": 2, "c": []}}],
}


@pytest.mark.parametrize("elements", CREATES.values(), ids=CREATES)
def test_create(agree, elements):
    agree(chain(step("Create", elements=elements), OUT))


STEPS = {
    "map generic": step("MapToFields", fields={"who": "user", "one": 1, "half": 0.5, "text": '"hi"', "big": "n >= 3"}),
    "map generic of two fields": step("MapToFields", language="generic", fields={"same": "id == n", "to": '"bob"'}),
    "map append": step("MapToFields", language="python", append=True, fields={"total": "n * price"}),
    "map drop": step("MapToFields", language="python", append=True, drop=["n", "tags"], fields={"n": "str(n)"}),
    "map expression key": step("MapToFields", language="python", fields={"m": {"expression": "n + 1"}}),
    "map output_type": step(
        "MapToFields", language="python", fields={"m": {"expression": "n", "output_type": "integer"}}
    ),
    "map sees only its input": step("MapToFields", language="python", fields={"n": "id", "id": "n"}),
    "filter generic field": step("Filter", keep="paid"),
    "filter generic number": step("Filter", keep="price < 2.25"),
    "filter generic string": step("Filter", keep='user != "ada"'),
    "filter python": step("Filter", language="python", keep="n > 0 and user.startswith('a')"),
    "filter truthy number": step("Filter", language="python", keep="n"),
    "filter truthy null": step("Filter", language="python", keep="note"),
    "filter truthy list": step("Filter", language="python", keep="tags"),
    "explode": step("Explode", fields="tags"),
    "explode cross product": step("Explode", fields=["tags", "lots"], cross_product=True),
    "explode zip": step("Explode", fields=["tags", "lots"], cross_product=False),
    "log": step("LogForTesting", level="DEBUG", prefix="seen "),
}


@pytest.mark.parametrize("transform", STEPS.values(), ids=STEPS)
def test_one_step(agree, transform):
    agree(chain(ORDERS, transform, OUT))


def validate(required=(), **properties):
    return {
        "type": "ValidateWithSchema",
        "schema": {"type": "object", "properties": properties, "required": list(required)},
    }


FAILING = {
    "map": {"type": "MapToFields", "language": "python", "fields": {"id": "id", "each": "price / n", "c": "tags[0]"}},
    "filter": {"type": "Filter", "language": "python", "keep": "note > 'x'"},
    "timestamps": {"type": "AssignTimestamps", "language": "python", "timestamp": "60 // n"},
    "validate range": validate(n={"type": "integer", "minimum": 0, "exclusiveMaximum": 12}),
    "validate enum": validate(user={"type": "string", "enum": ["ada", "cy"]}),
    "validate pattern": validate(user={"type": "string", "pattern": "^[ac]", "minLength": 3}),
    "validate required": validate(["note"], note={"type": "string"}),
    "validate null as absent": validate(note={"type": "string", "const": "x"}),
    "validate items": validate(lots={"type": "array", "minItems": 1, "items": {"type": "integer", "maximum": 4}}),
}


def failing(config, **more):
    config = config | more
    return step(config.pop("type"), "Check", "Create", **config)


@pytest.mark.parametrize("config", FAILING.values(), ids=FAILING)
def test_error_output(agree, config):
    agree(composite(ORDERS, failing(config, error_handling=TO_ERRORS), *collect("Check", "Check.errors")))


@pytest.mark.parametrize("config", FAILING.values(), ids=FAILING)
def test_both_fail_without_an_error_output(weirline, run_beam, config):
    pipeline = composite(ORDERS, failing(config))
    with pytest.raises(Exception, match="while running"):
        run_beam(pipeline)
    assert "Check" in weirline.fail(pipeline)


def test_the_error_output_can_be_processed(agree):
    fields = {"id": "element.id", "user": "element.user.upper()"}
    retry = step("MapToFields", "Retry", "Check.errors", language="python", fields=fields)
    agree(composite(ORDERS, failing(FAILING["map"], error_handling=TO_ERRORS), retry, *collect("Retry")))


PARTITIONS = {
    "by a field": ({"by": "user", "outputs": ["ada", "bob", "cy", "nobody"]}, []),
    "by python": ({"by": "'big' if n > 2 else 'small'", "language": "python", "outputs": ["big", "small"]}, []),
    "unknown output": ({"by": "note", "outputs": ["x"], "unknown_output": "other"}, ["other"]),
    "error output": ({"by": "user", "outputs": ["ada"], "error_handling": TO_ERRORS}, ["errors"]),
}


@pytest.mark.parametrize(("config", "more"), PARTITIONS.values(), ids=PARTITIONS)
def test_partition(agree, config, more):
    outputs = [f"Split.{name}" for name in config["outputs"] + more]
    agree(composite(ORDERS, step("Partition", "Split", "Create", **config), *collect(*outputs)))


def test_flatten(agree):
    paid = step("Filter", "Paid", "Create", keep="paid")
    agree(composite(ORDERS, paid, step("Flatten", "All", ["Create", "Paid"]), *collect("All")))


def each(value, *functions):
    return {f"{function}_of": {"value": value, "fn": function} for function in functions}


COMBINES = {
    "integers": {"group_by": "user", "combine": each("n", "sum", "min", "max", "mean", "count")},
    "floats": {"group_by": "user", "combine": each("price", "sum", "min", "max", "mean", "count")},
    "strings": {"group_by": "paid", "combine": each("user", "min", "max", "count")},
    "booleans": {"group_by": "user", "combine": each("paid", "any", "all")},
    "count with nulls": {"group_by": "user", "combine": each("note", "count")},
    "null key": {"group_by": "note", "combine": {"n": "sum"}},
    "two keys": {"group_by": ["user", "paid"], "combine": {"n": {"fn": {"type": "sum"}}}},
    "truth and sum of other types": {"group_by": "user", "combine": each("n", "any", "all") | each("paid", "sum")},
    "no key": {"group_by": [], "combine": {"n": "sum"}},
    "python value": {"group_by": "user", "language": "python", "combine": each("n * price", "sum")},
}


@pytest.mark.parametrize("config", COMBINES.values(), ids=COMBINES)
def test_combine(agree, config):
    agree(chain(ORDERS, step("Combine", **config), OUT))


def test_combine_into_lists(agree):
    combine = {"id": "group", "note": "group", "tags": "concat"}
    agree(chain(ORDERS, step("Combine", group_by="user", combine=combine), OUT), unordered=combine)


def test_both_fail_to_take_the_maximum_of_a_null(weirline, run_beam):
    pipeline = chain(ORDERS, step("Combine", "Most", group_by="paid", combine={"note": "max"}))
    with pytest.raises(Exception, match="NoneType"):
        run_beam(pipeline)
    assert "Most" in weirline.fail(pipeline)


# Out of order, before the epoch, on window edges, and exactly one session gap apart.
SECONDS = [30, -61, 0, 9.999, 10, 59.999, 60, -0.001, 125, 20, 70, 3600, 115.5, 106]
EVENTS = step("Create", elements=[{"id": n, "key": "ab"[n % 3 // 2], "at": float(at)} for n, at in enumerate(SECONDS)])
STAMP = step("AssignTimestamps", timestamp="at")
GROUP = step("Combine", "Group", group_by="key", combine={"id": "group"})
UNWINDOW = window(type="global") | {"name": "Unwindow"}
WINDOWS = {
    "global": {"type": "global"},
    "fixed": {"type": "fixed", "size": "1m"},
    "fixed in bare seconds": {"type": "fixed", "size": 10},
    "fixed in milliseconds": {"type": "fixed", "size": "20500ms"},
    "fixed with an offset": {"type": "fixed", "size": "1h", "offset": "15s"},
    "sliding": {"type": "sliding", "size": "60s", "period": "20s"},
    "sliding unevenly": {"type": "sliding", "size": "50s", "period": "20s", "offset": "5s"},
    "sliding with gaps": {"type": "sliding", "size": "10s", "period": "30s"},
    "sessions": {"type": "sessions", "gap": "10s"},
    "long sessions": {"type": "sessions", "gap": "1m"},
}


@pytest.mark.parametrize("windowing", WINDOWS.values(), ids=WINDOWS)
def test_windows_hold_the_same_records(agree, windowing):
    agree(chain(EVENTS, STAMP, window(**windowing), GROUP, UNWINDOW, OUT), unordered=["id"])


@pytest.mark.parametrize("first", ["fixed", "sliding", "sessions"])
def test_a_combined_record_gets_the_same_timestamp(agree, first):
    total = step("Combine", "Total", group_by="key", combine={"id": "sum"})
    again = window(type="fixed", size="40s") | {"name": "Again"}
    # Beam's Python coder rounds times towards zero, which before 1970 moves a window's last instant out of it.
    later = step("AssignTimestamps", language="python", timestamp="at + 1200")
    agree(chain(EVENTS, later, window(**WINDOWS[first]), total, again, GROUP, UNWINDOW, OUT), unordered=["id"])


@pytest.mark.parametrize("first", ["fixed", "sliding"])
def test_windows_last_through_two_combines(agree, first):
    parity = step("MapToFields", language="python", append=True, fields={"odd": "id % 2"})
    total = step("Combine", "Total", group_by=["key", "odd"], combine={"id": "sum"})
    agree(chain(EVENTS, STAMP, window(**WINDOWS[first]), parity, total, GROUP, UNWINDOW, OUT), unordered=["id"])


@pytest.mark.parametrize("windowing", ["fixed", "sessions"])
def test_new_timestamps_move_records_to_other_windows(agree, windowing):
    again = step("AssignTimestamps", "Restamp", language="python", timestamp="at * 3")
    agree(chain(EVENTS, STAMP, window(**WINDOWS[windowing]), again, GROUP, UNWINDOW, OUT), unordered=["id"])


def test_a_record_in_several_windows_is_repeated_when_they_are_dropped(agree):
    agree(chain(EVENTS, STAMP, window(**WINDOWS["sliding"]), UNWINDOW, OUT))


def test_windowing_may_be_given_on_the_step(agree):
    agree(chain(EVENTS, STAMP, GROUP | {"windowing": WINDOWS["fixed"]}, UNWINDOW, OUT), unordered=["id"])


def test_timestamps_may_be_text(agree):
    times = ["2026-03-01T08:00:00Z", "2026-03-01T08:00:59.999Z", "2026-03-01T09:00:30+01:00", "2026-03-01T08:01:00Z"]
    events = step("Create", elements=[{"id": n, "key": "a", "at": at} for n, at in enumerate(times)])
    agree(chain(events, STAMP, window(**WINDOWS["fixed"]), GROUP, UNWINDOW, OUT), unordered=["id"])


def test_windowed_files_have_the_same_names_and_rows(weirline, run_beam, tmp_path):
    def by_window(folder):
        rows = {}
        for shard in (tmp_path / folder).glob("out*"):
            rows.setdefault(shard.name[: -len("-00000-of-00001")], []).extend(shard.read_text().splitlines())
        return {name: bag(map(json.loads, lines)) for name, lines in rows.items()}

    pipeline = chain(EVENTS, STAMP, window(**WINDOWS["fixed"]), step("WriteToJson", path="{{ folder }}/out"))
    run_beam(pipeline, folder="beam")
    weirline.run(pipeline, "--param", "folder=ours")
    assert len(by_window("beam")) == 6
    assert by_window("ours") == by_window("beam")


ASSERTIONS = {"same": ([2, 1, 2], True), "missing": ([1, 2], False), "extra": ([1, 2, 2, 3], False)}


@pytest.mark.parametrize(("expected", "holds"), ASSERTIONS.values(), ids=ASSERTIONS)
def test_assert_equal(weirline, run_beam, expected, holds):
    pipeline = chain(
        step("Create", elements=[{"n": n} for n in [1, 2, 2]]),
        step("AssertEqual", "Check", elements=[{"n": n} for n in expected]),
    )
    if holds:
        run_beam(pipeline)
        weirline.run(pipeline)
    else:
        with pytest.raises(Exception, match="Failed assert"):
            run_beam(pipeline)
        assert "Check" in weirline.fail(pipeline)


@pytest.mark.parametrize("format", ["Text", "Json", "Csv", "Parquet"])
@pytest.mark.parametrize("writer", ["beam", "weirline"])
def test_both_read_the_same_from_files_that_either_wrote(agree, weirline, run_beam, tmp_path, format, writer):
    rows = [{"line": "a, b", "n": 1, "x": 0.5, "ok": True}, {"line": 'say "水"', "n": -2, "x": 3.0, "ok": False}]
    rows = [{"line": row["line"]} for row in rows] if format == "Text" else rows
    write = chain(step("Create", elements=rows), step(f"WriteTo{format}", path=str(tmp_path / "data")))
    run_beam(write) if writer == "beam" else weirline.run(write)
    agree(chain(step(f"ReadFrom{format}", path=str(tmp_path / "data-*")), OUT))
