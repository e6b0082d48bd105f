//! `output_type` and ValidateWithSchema.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Decimal128Array, MapArray, RecordBatch, StringArray, TimestampSecondArray};
use arrow::datatypes::{DataType, Field};
use serde_json::{Value, json};
use weirline_expr::{CompileError, Expr, Language};

use crate::{batch, failure, outcomes};

fn rows() -> RecordBatch {
    batch(json!([
        {"id": 1, "name": "Ann", "scores": [1, 2], "user": {"age": 3, "city": "Oslo"}},
        {"id": i64::MAX, "name": "secret", "scores": [i64::MAX], "user": {"age": -1}},
        {"scores": []},
    ]))
}

fn column(name: &str) -> Expr {
    Expr::column(rows().schema().field_with_name(name).unwrap())
}

fn converted(name: &str, to: DataType) -> Result<Value, CompileError> {
    column(name).convert(&to).map(|expr| outcomes(&expr, &rows()))
}

fn failing_rows(schema: Value) -> Result<Vec<usize>, CompileError> {
    let errors = Expr::json_schema(&schema, &rows().schema())?.evaluate(&rows()).errors;
    Ok(errors.iter().map(|error| error.row).collect())
}

#[test]
fn convert_widens_only_what_it_can_keep_exact() {
    let inexact = failure("TypeError");
    assert_eq!(converted("id", DataType::Float64), Ok(json!([1.0, inexact, null])));
    assert_eq!(converted("scores", DataType::new_list(DataType::Float64, true)), Ok(json!([[1.0, 2.0], inexact, []])));
    let ages = DataType::Struct(vec![Field::new("age", DataType::Float64, true)].into());
    assert_eq!(converted("user", ages), Ok(json!([{"age": 3.0}, {"age": -1.0}, null])));
    assert!(converted("id", DataType::Utf8).unwrap_err().message.contains("gives integer, not string"));
}

#[test]
fn non_null_fails_the_null_rows() {
    assert_eq!(outcomes(&column("name").non_null(), &rows()), json!(["Ann", "secret", failure("TypeError")]));
}

#[test]
fn rows_that_break_a_json_schema_fail_and_null_is_absent() {
    for (schema, expected) in [
        (json!({}), vec![]),
        (json!({"required": ["name"]}), vec![2]),
        (
            json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 3, "format": "email"}}}),
            vec![1],
        ),
        (json!({"properties": {"scores": {"minItems": 1, "items": {"maximum": 9}}}}), vec![1, 2]),
        (json!({"properties": {"user": {"required": ["city"]}}}), vec![1]),
        (json!({"$ref": "#/$defs/row", "$defs": {"row": {"properties": {"id": {"const": 1}}}}}), vec![1]),
        (json!({"minProperties": 2}), vec![2]),
    ] {
        assert_eq!(failing_rows(schema.clone()), Ok(expected), "{schema}");
    }
}

#[test]
fn validation_reads_only_named_fields_and_keeps_them_out_of_the_reason() {
    let expr = Expr::json_schema(&json!({"properties": {"name": {"enum": ["Ann"]}}}), &rows().schema()).unwrap();
    assert_eq!(expr.columns(), ["name"]);
    let error = &expr.evaluate(&rows()).errors[0];
    assert_eq!(error.reason, "ValidationError: the record breaks #/properties/name/enum");
    assert!(error.msg.contains("secret"));
}

#[test]
fn a_json_schema_that_cannot_be_met_is_refused() {
    for (schema, cause) in [
        (json!({"required": ["nmae"]}), "did you mean `name`?"),
        (json!({"properties": {"id": {"type": "string"}}}), "field `id`"),
        (json!({"properties": {}, "additionalProperties": false}), "forbids the field"),
        (json!({"type": "thing"}), "not valid"),
        (json!({"$ref": "urn:example:elsewhere"}), "within the schema"),
    ] {
        let message = failing_rows(schema).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn parquet_types_pass_through_and_work_in_sql() {
    let labels = MapArray::new_from_strings(["k"].into_iter(), &StringArray::from(vec!["v"]), &[0, 1]).unwrap();
    let columns: [(_, ArrayRef); 4] = [
        ("seen", Arc::new(TimestampSecondArray::from(vec![86_400]).with_timezone("UTC"))),
        ("born", Arc::new(Date32Array::from(vec![1]))),
        ("price", Arc::new(Decimal128Array::from(vec![1050]).with_precision_and_scale(6, 2).unwrap())),
        ("labels", Arc::new(labels)),
    ];
    let rows = RecordBatch::try_from_iter(columns.clone()).unwrap();
    let compile = |language, source: &str| Expr::compile(language, source, &rows.schema()).unwrap();
    for (name, column) in columns {
        assert_eq!(&compile(Language::Python, &format!("{name} or None")).evaluate(&rows).values, &column);
        assert_eq!(&compile(Language::Sql, name).evaluate(&rows).values, &column);
    }
    for (language, source, expected) in [
        (Language::Sql, "EXTRACT(DAY FROM seen)", json!(2)),
        (Language::Sql, "born < DATE '1971-01-01'", json!(true)),
        (Language::Sql, "price * 2", json!("21.00")),
        (Language::Sql, "labels['k']", json!("v")),
        (Language::Python, "float(price) + len(labels)", json!(11.5)),
    ] {
        assert_eq!(outcomes(&compile(language, source), &rows), json!([expected]), "{source}");
    }
    let schema = json!({"properties": {"price": {"maximum": 11}, "labels": {"required": ["k"]}, "born": {"const": "1970-01-02"}}});
    assert_eq!(Expr::json_schema(&schema, &rows.schema()).unwrap().evaluate(&rows).errors, []);
}
