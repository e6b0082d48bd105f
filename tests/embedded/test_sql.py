"""Beam runs `sql` in Java, with a jar that it downloads, so these expected values are worked out from SQL's rules."""

from helpers import bag, chain, read_rows, step


def test_sql_expressions_filter_and_map(weirline, tmp_path):
    rows = [{"name": "ada", "n": 7}, {"name": "bob", "n": None}, {"name": "cy", "n": 1}, {"name": "di", "n": -7}]
    fields = {"name": "UPPER(name) || '!'", "half": "n / 2", "sign": "CASE WHEN n > 0 THEN 'plus' ELSE 'minus' END"}
    weirline.run(
        chain(
            step("Create", elements=rows),
            step("Filter", language="sql", keep="n <> 1"),
            step("MapToFields", language="sql", fields=fields),
            step("WriteToJson", path="out"),
        )
    )
    assert bag(read_rows(tmp_path / "out")) == bag(
        [{"name": "ADA!", "half": 3, "sign": "plus"}, {"name": "DI!", "half": -3, "sign": "minus"}]
    )


def test_sql_aggregates_skip_nulls(weirline, tmp_path):
    rows = [{"key": "a", "n": 1}, {"key": "a", "n": None}, {"key": "a", "n": 4}, {"key": "b", "n": None}]
    combine = {"all_rows": "count(*)", "known": "count(n)", "twice": "sum(n * 2)"}
    weirline.run(
        chain(
            step("Create", elements=rows),
            step("Combine", language="sql", group_by="key", combine=combine),
            step("WriteToJson", path="out"),
        )
    )
    assert bag(read_rows(tmp_path / "out")) == bag(
        [{"key": "a", "all_rows": 3, "known": 2, "twice": 10}, {"key": "b", "all_rows": 1, "known": 0, "twice": None}]
    )
