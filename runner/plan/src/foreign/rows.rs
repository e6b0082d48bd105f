//! The types of rows, as the planner and `expand.py` tell them to each other.
//!
//! A type is the name of one of Beam's atomic types, `{"array": TYPE}` or `{"row": [[NAME, TYPE], ...]}`. All are nullable.

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value, json};
use weirline_expr::{shown_name, type_name};

const ATOMIC: [(&str, DataType); 5] = [
    ("BOOLEAN", DataType::Boolean),
    ("INT64", DataType::Int64),
    ("DOUBLE", DataType::Float64),
    ("STRING", DataType::Utf8),
    ("BYTES", DataType::Binary),
];

/// The error is a whole message.
pub(crate) fn describe_row(fields: &Fields) -> Result<Value, String> {
    let described = fields.iter().map(|field| {
        describe(field.data_type()).map(|described| json!([field.name(), described])).ok_or_else(|| {
            format!(
                "the field `{}` has the type {}, which cannot be passed to Beam's Python SDK; drop it, or cast it with \
                 `language: sql`, in an earlier MapToFields",
                shown_name(field.name(), fields.iter().map(|field| field.name())),
                type_name(field.data_type())
            )
        })
    });
    Ok(json!({"row": described.collect::<Result<Vec<_>, _>>()?}))
}

fn describe(data_type: &DataType) -> Option<Value> {
    match data_type {
        // Beam has no type for a field that is always null, and any will do.
        DataType::Null => describe(&DataType::Utf8),
        DataType::List(item) if item.is_nullable() => Some(json!({"array": describe(item.data_type())?})),
        DataType::Struct(fields) => describe_row(fields).ok(),
        _ => ATOMIC.iter().find(|(_, known)| known == data_type).map(|(name, _)| json!(name)),
    }
}

pub(crate) fn parse_row(row: &Value) -> Option<Fields> {
    let fields = row["row"].as_array()?.iter();
    fields.map(|field| Some(Field::new(field[0].as_str()?, parse(&field[1])?, true))).collect()
}

fn parse(described: &Value) -> Option<DataType> {
    match (described.as_str(), described.get("array")) {
        (Some(name), _) => ATOMIC.into_iter().find(|(known, _)| *known == name).map(|(_, data_type)| data_type),
        (_, Some(item)) => Some(DataType::new_list(parse(item)?, true)),
        _ => parse_row(described).map(DataType::Struct),
    }
}
