//! What is refused, what errors say, and the generic language.

use arrow::array::RecordBatch;
use serde_json::json;
use weirline_expr::Language::{self, Generic, Python, Sql};
use weirline_expr::{Expr, suggest};

use crate::{batch, failure, outcomes};

fn rows() -> RecordBatch {
    batch(json!([
        {"cents": 5, "price": 1.5, "name": "secret", "user-id": 7, "tags": ["a"], "user": {"age": 3}},
        {"cents": null, "price": 0.0, "name": "a=b", "user-id": 8},
    ]))
}

fn compile(language: Language, source: &str) -> Expr {
    Expr::compile(language, source, &rows().schema()).unwrap()
}

#[test]
fn a_refusal_names_the_cause() {
    for (language, source, cause) in [
        (Python, "cent + 1", "did you mean `cents`?"),
        (Python, "user.aeg", "did you mean `age`?"),
        (Python, "name.uper()", "did you mean `upper`?"),
        (Python, "lenn(name)", "did you mean `len`?"),
        (Python, "isinstance(name, str)", "function `isinstance`"),
        (Python, "cents +* 1", "at character 8"),
        (Python, "cents) + (1", "not a valid Python expression"),
        (Python, "name + 1", "for +: 'str' and 'int'"),
        (Python, "name == 200", "never equals"),
        (Python, "'5' != cents", "never equals"),
        (Python, "name in (1, 2.5)", "never equals"),
        (Python, "cents not in tags", "never equals"),
        (Generic, "name == 200", "`schema`"),
        (Python, "price or 0", "give number and integer"),
        (Python, "max(price, 0)", "0.0 for 0"),
        (Python, "name if cents else 1", "the branches of `if`"),
        (Python, "2 ** cents", "float(base)"),
        (Python, "[t for t in tags]", "a comprehension"),
        (Python, "math.sqrt(price)", "the module `math`"),
        (Python, "name.split(sep=',')", "a keyword argument"),
        (Python, "f'{price:#x}'", "format spec `#x`"),
        (Python, "str(user)", "into a string"),
        (Python, "cents is 5", "`is`"),
        (Python, "9223372036854775808", "64-bit"),
        (Python, " ", "empty"),
        (Generic, "cents + 1", "language: python"),
        (Generic, "name == 'a'", "not a generic expression"),
        (Generic, "cents = 5", "not a generic expression"),
        (Generic, "0 < cents < 9", "not a generic expression"),
        (Generic, "2147483648", "not a generic expression"),
        (Generic, "cent > 1", "did you mean `cents`?"),
        (Sql, "Cents + 1", "did you mean `cents`?"),
        (Sql, "name = \"bob\"", "single quotes"),
        (Sql, "UPER(name)", "did you mean `upper`?"),
        (Sql, "SUM(cents)", "Combine"),
        (Sql, "random()", "retried"),
        (Sql, "CURRENT_TIMESTAMP", "retried"),
        (Sql, "cents FROM x", "not a valid SQL expression"),
        (Sql, "(SELECT 1)", "query"),
        (Sql, "tags[1]", "language: python"),
        (Sql, "INTERVAL '1' DAY", "a field cannot hold"),
        (Sql, "tags + 1", "cannot use this SQL expression"),
    ] {
        let message = Expr::compile(language, source, &rows().schema()).expect_err(source).message;
        assert!(message.contains(cause), "{source}: {message}");
    }
}

#[test]
fn huge_and_deep_expressions_are_refused() {
    let nested = |open: &str, close: &str, times| format!("{}cents{}", open.repeat(times), close.repeat(times));
    for (language, source) in [
        (Python, nested("", "+1", 16_000)),
        (Python, nested("-", "", 32_000)),
        (Python, nested("[", "]", 16_000)),
        (Python, nested("(0 < ", " < 9)", 40)),
        (Python, nested("", " ", 40_000)),
        (Sql, nested("", "+1", 16_000)),
        (Sql, nested("(", ")", 16_000)),
        (Sql, nested("CASE ", " WHEN 1 THEN 1 WHEN 2 THEN 2 WHEN 3 THEN 3 END", 15)),
        (Sql, format!("CAST(cents AS INT{})", "[]".repeat(16_000))),
    ] {
        let message = Expr::compile(language, &source, &rows().schema()).map(drop).expect_err(&source[..20]).message;
        assert!(message.contains("split it"), "{message}");
    }
}

#[test]
fn the_deepest_expressions_run_on_an_ordinary_stack() {
    let sum = format!("cents{}", " + 1".repeat(99));
    assert_eq!(outcomes(&compile(Python, &sum), &rows()), json!([104, failure("TypeError")]));
    assert_eq!(outcomes(&compile(Sql, &sum), &rows()), json!([104, null]));
    let branches = format!("{}1", "0 if cents == 0 else ".repeat(97));
    assert_eq!(outcomes(&compile(Python, &branches), &rows()), json!([1, 1]));
}

#[test]
fn a_huge_string_fails_its_row() {
    for source in ["name * 9999999999999", "name.zfill(9999999999999)"] {
        assert_eq!(outcomes(&compile(Python, source), &rows())[0], failure("MemoryError"));
    }
}

#[test]
fn a_result_that_its_field_cannot_hold_fails_the_row() {
    for (source, class) in [
        ("9223372036854775807 + 1 - 1", "OverflowError"),
        ("(-1.0) ** 0.5", "ValueError"),
        ("round(price, cents)", "TypeError"),
        ("sorted([price, float('nan')])", "ValueError"),
    ] {
        assert_eq!(outcomes(&compile(Python, source), &rows())[1], failure(class), "{source}");
    }
}

#[test]
fn only_the_dead_letter_message_quotes_the_record() {
    for (language, source) in [(Python, "int(name)"), (Sql, "CAST(name AS BIGINT)"), (Sql, "to_timestamp(name)")] {
        let error = &compile(language, source).evaluate(&rows()).errors[0];
        assert!(error.msg.contains("secret") && !error.reason.contains("secret"), "{error:?}");
    }
    let error = &compile(Python, "int(name)").evaluate(&rows()).errors[0];
    assert_eq!(error.msg, r#"ValueError("invalid literal for int() with base 10: 'secret'")"#);
}

#[test]
fn generic_is_a_field_a_literal_or_one_comparison() {
    for (source, expected) in [
        ("user-id", json!([7, 8])),
        ("-3", json!([-3, -3])),
        ("2.", json!([2.0, 2.0])),
        ("\"a=b\"", json!(["a=b", "a=b"])),
        ("name == \"a=b\"", json!([false, true])),
        ("cents>=price", json!([true, failure("TypeError")])),
        ("cents != 5", json!([false, true])),
    ] {
        assert_eq!(outcomes(&compile(Generic, source), &rows()), expected, "{source}");
    }
}

#[test]
fn a_python_predicate_may_mix_types_and_span_lines() {
    let keep = Expr::predicate(Python, "  name and\n cents # paid\n", &rows().schema()).unwrap();
    assert_eq!(outcomes(&keep, &rows()), json!([true, false]));
}

#[test]
fn an_expression_needs_only_the_columns_that_it_reads() {
    for language in [Python, Sql] {
        let expr = compile(language, "cents * cents + 1");
        assert_eq!((expr.columns(), expr.as_column()), (vec!["cents"], None));
        assert_eq!(outcomes(&expr, &batch(json!([{"other": "x", "cents": 3}]))), json!([10]));
        assert_eq!(compile(language, "cents").as_column(), Some("cents"));
        assert_eq!(outcomes(&compile(language, "1 + 2"), &rows().project(&[]).unwrap()), json!([3, 3]));
    }
}

#[test]
fn only_a_close_name_is_suggested() {
    assert_eq!(suggest("MapToFeilds", ["Filter", "MapToFields"]), Some("MapToFields"));
    assert_eq!(suggest("x", ["y", "cents"]), None);
}
