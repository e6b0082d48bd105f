"""Inputs and pipelines that could give a wrong result, or show a record's contents, without a word."""

import json

import pytest

from helpers import bag, chain, composite, files_under, read_rows, step, window, write_rows

CSV = step("ReadFromCsv", path="in.csv")
JSON = step("ReadFromJson", path="in.json")
OUT = step("WriteToJson", path="out/o")
STAMP = step("AssignTimestamps", timestamp="t")


def keep(condition):
    return step("Filter", language="python", keep=condition)


def declared(**types):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in types.items()}}


def test_a_stray_word_among_csv_numbers_is_a_bad_record(weirline, tmp_path):
    (tmp_path / "in.csv").write_text("status,zip\n200,10001\nn/a,10002\n404,00501\n200,n/a\n")
    assert "field `status`" in weirline.fail(chain(CSV, keep("status == 200"), OUT))
    weirline.run(
        composite(
            step("ReadFromCsv", "Read", path="in.csv", error_handling={"output": "bad"}),
            step("Filter", input="Read", keep="status == 200"),
            step("WriteToJson", "Good", "Filter", path="out/o"),
            step("WriteToJson", "Bad", "Read.bad", path="out/bad"),
        )
    )
    assert bag(read_rows(tmp_path / "out/o")) == bag([{"status": 200, "zip": "10001"}, {"status": 200, "zip": "n/a"}])
    assert [row["element"] for row in read_rows(tmp_path / "out/bad")] == ["n/a,10002"]


@pytest.mark.parametrize("condition", ["zip == 501", "zip != 501", "zip in (501, 502)", "n == '1'"])
def test_comparing_a_string_with_a_number_is_refused(weirline, tmp_path, condition):
    (tmp_path / "in.csv").write_text("zip,n\n00501,1\n")
    assert "never equals" in weirline.fail(chain(CSV, keep(condition), OUT), command="validate")


def test_spaces_after_the_delimiter_are_skipped_if_the_header_has_them(weirline, tmp_path):
    rows = 'Anna, Paris\nBo,   "Paris, TX"\nCy, "a\nb"\n' * 5000
    (tmp_path / "in.csv").write_text('name, "city"\n' + rows)
    weirline.run(chain(CSV, OUT))
    cities = {"Anna": "Paris", "Bo": "Paris, TX", "Cy": "a\nb"}
    assert bag(read_rows(tmp_path / "out/o")) == bag([{"name": n, "city": c} for n, c in cities.items()] * 5000)

    (tmp_path / "in.csv").write_text("name,city\nAnna, Paris\n")
    weirline.run(chain(CSV, OUT))
    assert read_rows(tmp_path / "out/o") == [{"name": "Anna", "city": " Paris"}]


def test_a_declared_column_that_no_header_has_is_refused(weirline, tmp_path):
    (tmp_path / "in.csv").write_text("id,amount\n1,2\n")
    read = step("ReadFromCsv", path="in.csv", schema=declared(id="integer", amuont="integer"))
    assert "did you mean `amount`?" in weirline.fail(chain(read, OUT))


@pytest.mark.parametrize(("kind", "text"), [("ReadFromCsv", "n\n"), ("ReadFromJson", ""), ("ReadFromJson", "\n")])
def test_an_input_without_records_asks_for_a_schema(weirline, tmp_path, kind, text):
    (tmp_path / "in").write_text(text)
    message = weirline.fail(chain(step(kind, path="in"), keep("True"), keep("n > 1"), OUT))
    assert "no records" in message and "declare `schema`" in message
    weirline.run(chain(step(kind, path="in", schema=declared(n="integer")), keep("n > 1"), OUT))
    assert read_rows(tmp_path / "out/o") == []


HEADLESS = "Alice,alice@example.com,4111111111111111\n1,bo@example.com,1\n2,cy@example.com,2\nCy,d@example.com,3\n"
KEYED = '{"by": {"alice@example.com": 1, "Alice": 2}}\n' * 2 + '{"by": {"Alice": "x"}}\n'


@pytest.mark.parametrize(
    ("read", "steps"),
    [
        (CSV, [keep("email")]),
        (CSV, [step("Filter", language="sql", keep="email = 'x'")]),
        (CSV, [step("Explode", fields="email")]),
        (CSV, [step("ValidateWithSchema", schema={"type": "object", "additionalProperties": False})]),
        (CSV, []),
        (JSON, [keep("by.email")]),
        (JSON, [step("Explode", fields="by")]),
        (JSON, []),
    ],
)
def test_field_names_that_are_data_stay_out_of_messages(weirline, tmp_path, read, steps):
    (tmp_path / "in.csv").write_text(HEADLESS)
    (tmp_path / "in.json").write_text(KEYED)
    message = weirline.fail(chain(read, *steps, OUT))
    assert "look like data" in message or "name withheld" in message
    assert "alice" not in message.lower() and "4111" not in message


@pytest.mark.parametrize("path", ["{}/out/o", "file://{}/out/o", "out/../out/o"])
def test_two_spellings_of_one_output_path_are_refused(weirline, tmp_path, path):
    sinks = [
        step("WriteToJson", name, "Create", path=at) for name, at in [("A", "out/o"), ("B", path.format(tmp_path))]
    ]
    assert "also writes" in weirline.fail(composite(step("Create", elements=[1]), *sinks))


@pytest.mark.parametrize("pattern", ["d/*", "{}/d/../d/*", "**"])
def test_a_pipeline_may_not_read_its_own_output(weirline, tmp_path, pattern):
    write_rows(tmp_path / "d/in.json", [{"n": 1}])
    sink = step("WriteToJson", path="d/out")
    assert "each run would read" in weirline.fail(chain(step("ReadFromJson", path=pattern.format(tmp_path)), sink))
    weirline.run(chain(step("ReadFromJson", path="d/*.json"), sink))


def test_a_pattern_for_only_some_of_its_own_shards_is_refused_once_it_matches(weirline, tmp_path):
    write_rows(tmp_path / "out/o-00001-of-00002", [{"n": 1}])
    assert "each run would read" in weirline.fail(chain(step("ReadFromJson", path="out/*2"), OUT))


def test_running_again_replaces_the_windows_that_overlap(weirline, tmp_path):
    def run(times, *steps):
        write_rows(tmp_path / "in.json", [{"t": t} for t in times])
        weirline.run(chain(JSON, STAMP, *steps, OUT))
        return sorted(json.loads(line)["t"] for shard in tmp_path.glob("out/o-1970*") for line in shard.open())

    sessions = [window(type="sessions", gap="10s"), step("Combine", group_by=[], combine={"t": "max"})]
    other_sink = "o-1-2-00000-of-00001"
    write_rows(tmp_path / "out" / other_sink, [])
    run([0])
    assert run([0, 100], *sessions) == [0, 100]
    assert not list(tmp_path.glob("out/o-0000*"))
    assert run([0, 5], *sessions) == [5, 100]
    assert run([15, 90], *sessions) == [5, 15, 90, 100]
    assert run([7]) == []
    assert other_sink in files_under(tmp_path / "out")


def test_logged_rows_are_spelled_as_in_json_output(weirline):
    fields = {"nan": "float('nan')", "inf": "float('inf')", "raw": "b'hi'"}
    steps = [step("Create", elements=[1]), step("MapToFields", language="python", fields=fields), step("LogForTesting")]
    assert '{"nan":NaN,"inf":Infinity,"raw":"aGk="}' in weirline.run(chain(*steps))


def test_a_value_that_flatten_cannot_convert_gets_advice_that_can_be_followed(weirline):
    sources = [step("Create", "A", elements=[{"n": 2**53 + 1}]), step("Create", "B", elements=[{"n": 0.5}])]
    message = weirline.fail(composite(*sources, step("WriteToJson", input=["A", "B"], path="out/o")))
    assert "MapToFields" in message and "error_handling" not in message


def test_a_parameter_that_the_template_never_mentions_is_refused(weirline, tmp_path):
    pipeline = "{% set day = day | default(0) %}\n" + chain(step("Create", elements=["{{ least | default(1) }}"]), OUT)
    assert "did you mean `least`?" in weirline.fail(pipeline, "--param", "laest=2")
    weirline.run(pipeline, "--param", "least=2", "--param", "day=1")
    assert read_rows(tmp_path / "out/o") == [{"element": "2"}]
