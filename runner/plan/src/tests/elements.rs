use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, TimeUnit};

use super::*;

fn create(elements: &str) -> String {
    format!("{{type: Create, config: {{elements: {elements}}}}}")
}

fn json_lines(rows: &RecordBatch) -> Vec<String> {
    let mut writer = arrow::json::LineDelimitedWriter::new(Vec::new());
    writer.write(rows).unwrap();
    String::from_utf8(writer.into_inner()).unwrap().lines().map(str::to_owned).collect()
}

fn created(elements: &str) -> (String, Vec<String>) {
    let graph = graph(&chain(&[&create(elements), LOG]));
    let Transform::Create(rows) = &graph.steps[0].transform else { panic!() };
    (fields(&graph, "Create", 0), json_lines(rows))
}

#[test]
fn create_takes_the_union_of_its_elements_fields() {
    let (fields, rows) = created("[{a: 9007199254740993, s: {xs: [1, null]}}, {s: {xs: [], t: x}, z: null}, 1.5, 2]");
    assert_eq!(fields, "a:Int64 s:{xs:[Int64] t:Utf8} z:Null element:Float64");
    let first = r#"{"a":9007199254740993,"s":{"xs":[1,null]}}"#;
    assert_eq!(rows, [first, r#"{"s":{"xs":[],"t":"x"}}"#, r#"{"element":1.5}"#, r#"{"element":2.0}"#]);
}

#[test]
fn create_keeps_bytes_and_rows_without_fields() {
    assert_eq!(created("[!!binary /wA=]"), ("element:Binary".into(), vec![r#"{"element":"ff00"}"#.into()]));
    assert_eq!(created("[{}, {}]").1, ["{}", "{}"]);
    assert_eq!(created("[{s: {}}, {}]").1, [r#"{"s":{}}"#, "{}"]);
}

#[test]
fn create_refuses_values_that_one_column_would_change() {
    refused(
        &chain(&[&create("[{c: SE},\n    {c: NO}]")]),
        &["line 5, step Create", "a boolean here and text on line 4"],
    );
    refused(&chain(&[&create("[0.5, 9007199254740993]")]), &["cannot hold"]);
    refused(&chain(&[&create("[[1, a]]")]), &["one type"]);
    let sparse = (0..4000).map(|index| format!("{{f{index}: 1}}")).join(", ");
    refused(&chain(&[&create(&format!("[{sparse}]"))]), &["read them from a file"]);
}

#[test]
fn assert_equal_reads_its_rows_in_the_inputs_schema() {
    let asserting = |elements| chain(&[ROWS, &format!("{{type: AssertEqual, config: {{elements: {elements}}}}}")]);
    let graph = graph(&asserting("[{x: 1, n: 2.0, other: null}]"));
    let Transform::AssertEqual(rows) = &graph.steps[1].transform else { panic!() };
    assert_eq!(rows.schema(), graph.steps[0].outputs[0].schema);
    assert_eq!(json_lines(rows), [r#"{"n":2,"x":1.0}"#]);
    refused(&asserting("[{n: 2.5}]"), &["line 5, step AssertEqual", "`n`", "cannot hold"]);
    refused(&asserting("[{k: 1}]"), &["`k`", "cannot hold"]);
    refused(&asserting("[{xss: []}]"), &["unknown field `xss`"]);
}

#[test]
fn expected_dates_timestamps_and_decimals_are_not_rounded() {
    let schema = Arc::new(Schema::new(vec![
        Field::new("day", DataType::Date32, true),
        Field::new("at", DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), true),
        Field::new("price", DataType::Decimal128(10, 2), true),
    ]));
    let rows = |text| crate::elements::rows(&[crate::yaml::parse(text).unwrap()], schema.clone());
    assert_eq!(
        json_lines(&rows("{day: 2020-01-02, at: 2020-01-02T03:04:05.678+01:00, price: 19.99}").unwrap()),
        [r#"{"day":"2020-01-02","at":"2020-01-02T02:04:05.678Z","price":19.99}"#]
    );
    for wrong in ["{price: 19.999}", "{at: 2020-01-02T03:04:05.6789Z}", "{day: 2020-01-02T03:00:00}", "{day: soon}"] {
        assert!(rows(wrong).is_err(), "{wrong}");
    }
}
