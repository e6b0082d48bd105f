//! SQL gives nulls for nulls, and fails only the rows that are at fault.

use arrow::array::RecordBatch;
use serde_json::{Value, json};
use weirline_expr::{Expr, Language};

use crate::{batch, failure, outcomes};

fn rows() -> RecordBatch {
    batch(json!([
        {"a": -7, "b": 2, "userName": "Ann", "my col": "12", "day": "2024-03-01", "user": {"Age": 3}, "x": 1.5},
        {"a": i64::MAX, "b": 0, "userName": "é", "my col": "x", "day": "soon", "user": {"Age": null}, "x": 0.0},
        {"b": 0},
    ]))
}

fn check(cases: &[(&str, Value)]) {
    let rows = rows();
    let faults = cases.iter().filter_map(|(source, expected)| {
        let actual = Expr::compile(Language::Sql, source, &rows.schema()).map(|expr| {
            assert_eq!(outcomes(&expr, &rows.slice(0, 0)), json!([]));
            outcomes(&expr, &rows)
        });
        (actual.as_ref() != Ok(expected)).then(|| format!("{source}: {actual:?}"))
    });
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn operators_and_functions_give_standard_results() {
    check(&[
        ("a / 2", json!([-3, i64::MAX / 2, null])),
        ("a % 2", json!([-1, 1, null])),
        ("-b + x * 2", json!([1.0, 0.0, null])),
        ("UPPER(userName) || '!'", json!(["ANN!", "É!", null])),
        ("`my col`", json!(["12", "x", null])),
        ("PCOLLECTION.b", json!([2, 0, 0])),
        ("`user`.Age + `user`['Age']", json!([6, null, null])),
        ("CHAR_LENGTH(userName)", json!([3, 1, null])),
        ("SUBSTRING(userName FROM 2 FOR 1)", json!(["n", "", null])),
        ("TRIM(BOTH 'n' FROM userName)", json!(["A", "é", null])),
        ("POSITION('n' IN userName)", json!([2, 0, null])),
        ("userName LIKE 'A%'", json!([true, false, null])),
        ("a IN (-7, 1, 2, 3, 4)", json!([true, false, null])),
        ("x BETWEEN 1 AND 2", json!([true, false, null])),
        ("a IS NULL", json!([false, false, true])),
        ("NOT a > 0", json!([true, false, null])),
        ("a > 0 OR b = 0", json!([false, true, true])),
        ("a > 0 AND b = 0", json!([false, true, null])),
        ("COALESCE(userName, 'none')", json!(["Ann", "é", "none"])),
        ("NULLIF(b, 0)", json!([2, null, null])),
        ("CASE b WHEN 2 THEN 'two' END", json!(["two", null, null])),
        ("CASE WHEN b > 0 THEN 1 ELSE 0.5 END", json!([1.0, 0.5, 0.5])),
        ("ROUND(x) + FLOOR(x) + POWER(b, 2)", json!([7.0, 0.0, null])),
        ("MOD(a, 4)", json!([-3, 3, null])),
        ("CAST(b AS VARCHAR)", json!(["2", "0", "0"])),
        ("TRY_CAST(`my col` AS INT)", json!([12, null, null])),
        ("EXTRACT(MONTH FROM DATE '2024-03-01' + INTERVAL '31' DAY)", json!([4, 4, 4])),
        ("named_struct('n', CHAR_LENGTH(userName))", json!([{"n": 3}, {"n": 1}, {"n": null}])),
        ("-x = 0", json!([false, true, null])),
        ("b IN (2, NULL)", json!([true, null, null])),
        ("a IS DISTINCT FROM -7", json!([false, true, true])),
        ("CAST(x AS BIGINT)", json!([1, 0, null])),
        ("CEIL(x)", json!([2.0, 0.0, null])),
        ("CONCAT(userName, '-', b)", json!(["Ann-2", "é-0", "-0"])),
        ("REGEXP_REPLACE(userName, 'n+', 'b')", json!(["Ab", "é", null])),
        ("GREATEST(b, 1)", json!([2, 1, 1])),
        ("NULL AND b = 0", json!([false, null, null])),
        ("NOT NULL", json!([null, null, null])),
        ("NULL + b", json!([null, null, null])),
        ("-NULL", json!([null, null, null])),
        ("CASE WHEN NULL THEN NULL END", json!([null, null, null])),
        ("NULL", json!([null, null, null])),
    ]);
}

#[test]
fn a_bad_value_fails_only_its_row() {
    let [overflow, zero, value] = ["OverflowError", "ZeroDivisionError", "ValueError"].map(failure);
    check(&[
        ("a + 1", json!([-6, overflow, null])),
        ("a / b", json!([-3, zero, null])),
        ("3 / x", json!([2.0, zero, null])),
        ("9223372036854775807 + 1", json!([overflow, overflow, overflow])),
        ("CAST(a AS INT)", json!([-7, overflow, null])),
        ("CAST(b AS TINYINT) * CAST(100 AS TINYINT)", json!([overflow, 0, 0])),
        ("CAST(`my col` AS BIGINT)", json!([12, value, null])),
        ("EXTRACT(YEAR FROM CAST(`day` AS TIMESTAMP))", json!([2024, value, null])),
        ("to_date(`day`)", json!(["2024-03-01", value, null])),
        ("ABS(-a - 1)", json!([6, value, null])),
        ("-(-a - 1)", json!([-6, overflow, null])),
        ("MOD(x, b)", json!([1.5, zero, null])),
        ("ABS(a / b)", json!([3, zero, null])),
        ("CAST(5 AS DECIMAL(5, 2)) / b > 2", json!([true, value, value])),
    ]);
}

#[test]
fn a_guard_keeps_rows_from_what_would_fail() {
    check(&[
        ("CASE WHEN b <> 0 THEN a / b ELSE 0 END", json!([-3, 0, 0])),
        ("b <> 0 AND a / b < 0", json!([true, false, false])),
        ("b = 0 OR to_date(`day`) > DATE '2025-01-01'", json!([false, true, true])),
        ("COALESCE(b, 1 / 0)", json!([2, 0, 0])),
    ]);
}

#[test]
fn a_predicate_is_boolean_and_takes_null_as_false() {
    let predicate = |source| Expr::predicate(Language::Sql, source, &rows().schema());
    assert_eq!(outcomes(&predicate("a < 0").unwrap(), &rows()), json!([true, false, false]));
    assert!(predicate("a").unwrap_err().message.contains("must give a boolean"));
}
