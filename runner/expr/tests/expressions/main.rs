//! The crate's tests, in one binary because each takes long to link.
#![allow(clippy::unwrap_used)]

mod cpython;
mod refusals;
mod schemas;
mod sql;

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use arrow::util::display::array_value_to_string;
use serde_json::{Value, json};
use weirline_expr::Expr;

/// A batch from an array of JSON objects.
fn batch(rows: Value) -> RecordBatch {
    let rows = rows.as_array().unwrap();
    let schema = infer_json_schema_from_iterator(rows.iter().map(Ok)).unwrap();
    let mut decoder = ReaderBuilder::new(Arc::new(schema)).build_decoder().unwrap();
    decoder.serialize(rows).unwrap();
    decoder.flush().unwrap().unwrap()
}

fn to_json(array: &dyn Array, row: usize) -> Value {
    match array.data_type() {
        _ if array.data_type().is_null() || array.is_null(row) => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Float64 => match array.as_primitive::<Float64Type>().value(row) {
            finite if finite.is_finite() && finite.to_bits() != (-0.0_f64).to_bits() => finite.into(),
            special => json!({"float": format!("{special:?}").to_lowercase()}),
        },
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| to_json(&items, item)).collect()
        }
        DataType::Struct(fields) => (fields.iter().zip(array.as_struct().columns()))
            .map(|(field, column)| (field.name().clone(), to_json(column, row)))
            .collect(),
        _ => array_value_to_string(array, row).unwrap().into(),
    }
}

/// Each row's value, or `{"error": class}`.
fn outcomes(expr: &Expr, rows: &RecordBatch) -> Value {
    let evaluated = expr.evaluate(rows);
    assert_eq!((evaluated.values.data_type(), evaluated.values.len()), (expr.data_type(), rows.num_rows()));
    assert!(evaluated.errors.is_sorted_by(|a, b| a.row < b.row));
    let mut outcomes: Vec<_> = (0..rows.num_rows()).map(|row| to_json(&evaluated.values, row)).collect();
    for error in evaluated.errors {
        outcomes[error.row] = failure(error.msg.split_once('(').unwrap().0);
    }
    outcomes.into()
}

fn failure(class: &str) -> Value {
    json!({"error": class})
}
