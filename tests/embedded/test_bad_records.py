"""A bad record goes to the error output, or else fails the job, which then publishes nothing."""

import pytest

from helpers import bag, chain, composite, files_under, read_rows, step, write_rows

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}, "name": {"type": "string"}}}
TO_ERRORS = {"output": "errors"}


def with_sinks(*steps):
    return composite(
        *steps,
        step("WriteToJson", "WriteGood", "Check", path="out/good"),
        step("WriteToJson", "WriteBad", "Check.errors", path="out/bad"),
    )


def test_a_bad_record_fails_the_job_and_no_sink_publishes(weirline, tmp_path):
    rows = [{"text": str(n)} for n in range(50_000)]
    write_rows(tmp_path / "in.json", [*rows, {"text": "private-value"}])
    message = weirline.fail(
        composite(
            step("ReadFromJson", "Read", path="in.json"),
            step("WriteToJson", "Copy", "Read", path="out/copy"),
            step("MapToFields", "ParseNumber", "Read", language="python", fields={"number": "int(text)"}),
            step("WriteToJson", "Write", "ParseNumber", path="out/numbers"),
        ),
        "--checkpoint-interval",
        "100ms",
    )
    assert "ParseNumber" in message
    assert "private-value" not in message
    assert files_under(tmp_path / "out") == []


def test_a_failed_run_leaves_the_last_output_as_it_was(weirline, tmp_path):
    def divide(by):
        return chain(
            step("Create", elements=[{"by": by}]),
            step("MapToFields", language="python", fields={"n": "6 // by"}),
            step("WriteToJson", path="out/n"),
        )

    weirline.run(divide(2))
    weirline.fail(divide(0))
    assert read_rows(tmp_path / "out/n") == [{"n": 3}]


def test_integer_overflow_is_an_error_and_never_wraps(weirline, tmp_path):
    weirline.run(
        with_sinks(
            step("Create", elements=[{"n": 1}, {"n": 2**62}]),
            step("MapToFields", "Check", "Create", language="python", fields={"n": "n * 2"}, error_handling=TO_ERRORS),
        )
    )
    assert read_rows(tmp_path / "out/good") == [{"n": 2}]
    assert [row["element"] for row in read_rows(tmp_path / "out/bad")] == [{"n": 2**62}]


def test_a_sum_that_overflows_fails_the_job(weirline):
    rows = [{"key": "a", "n": 2**62}] * 3
    pipeline = chain(
        step("Create", elements=rows),
        step("Combine", "Total", group_by="key", combine={"n": "sum"}),
        step("WriteToJson", path="out"),
    )
    assert "Total" in weirline.fail(pipeline)


# The good lines, and the bad lines that go after the second of them.
UNREADABLE = {
    "Json": (['{"id": 1, "name": "a"}', '{"id": 2, "name": "b"}'], ['{"id": "private", "name": "x"}', '{"id": 3, "na']),
    "Csv": (["id,name", "1,a", "2,b"], ["private,x", "3,y,extra"]),
}


@pytest.mark.parametrize("format", UNREADABLE)
def test_unreadable_records_go_to_the_reads_error_output(weirline, tmp_path, format):
    good, bad = UNREADABLE[format]
    (tmp_path / "in").write_text("\n".join([*good[:-1], *bad, good[-1]]) + "\n")
    weirline.run(with_sinks(step(f"ReadFrom{format}", "Check", path="in", schema=SCHEMA, error_handling=TO_ERRORS)))
    assert bag(read_rows(tmp_path / "out/good")) == bag([{"id": 1, "name": "a"}, {"id": 2, "name": "b"}])
    assert sorted(row["element"] for row in read_rows(tmp_path / "out/bad")) == sorted(bad)


@pytest.mark.parametrize("format", UNREADABLE)
def test_an_unreadable_record_fails_the_job_with_its_file_and_field(weirline, tmp_path, format):
    good, bad = UNREADABLE[format]
    (tmp_path / "orders").write_text("\n".join([*good, bad[0]]) + "\n")
    message = weirline.fail(
        chain(step(f"ReadFrom{format}", "Load", path="orders", schema=SCHEMA), step("WriteToJson", path="out/copy"))
    )
    assert "Load" in message
    assert "orders" in message
    assert "id" in message.replace("valid", "")
    assert "private" not in message
    assert files_under(tmp_path / "out") == []


def test_a_field_that_first_appears_late_is_never_silently_dropped(weirline, tmp_path):
    rows = [{"id": n} for n in range(300_000)]
    rows[200_000] = {"id": -1, "latecomer": "here"}
    write_rows(tmp_path / "in.json", rows)
    result = weirline.call(
        "run", weirline.file(chain(step("ReadFromJson", path="in.json"), step("WriteToJson", path="out")))
    )
    if result.returncode == 0:
        assert rows[200_000] in read_rows(tmp_path / "out")
    else:
        assert "schema" in result.stderr


@pytest.mark.parametrize(("threshold", "exit_code"), [(0.3, 0), (0.2, 1)])
def test_the_threshold_bounds_the_share_of_bad_records(weirline, tmp_path, threshold, exit_code):
    handling = TO_ERRORS | {"threshold": threshold}
    pipeline = with_sinks(
        step("Create", elements=[{"n": n} for n in range(4)]),
        step("MapToFields", "Check", "Create", language="python", fields={"n": "6 // n"}, error_handling=handling),
    )
    assert weirline.call("run", weirline.file(pipeline)).returncode == exit_code
    assert bool(files_under(tmp_path / "out")) == (exit_code == 0)
