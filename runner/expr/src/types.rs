//! The types of columns: their names, and which of them can share a column.

use arrow::datatypes::DataType::{self, *};
use itertools::Itertools;

/// A type as messages name it, in JSON Schema's words where it has them.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        Null => "null".into(),
        Boolean => "boolean".into(),
        Utf8 => "string".into(),
        Binary => "bytes".into(),
        Timestamp(..) => "timestamp".into(),
        Date32 => "date".into(),
        Decimal128(precision, scale) => format!("decimal({precision}, {scale})"),
        Map(..) => "map".into(),
        List(item) => format!("array of {}", type_name(item.data_type())),
        Struct(fields) if !fields.iter().all(|field| crate::looks_like_name(field.name())) => {
            format!("object with {} fields whose names look like data", fields.len())
        }
        Struct(fields) => {
            let mut fields = fields.iter().map(|field| format!("{}: {}", field.name(), type_name(field.data_type())));
            format!("object {{{}}}", fields.join(", "))
        }
        other if other.is_integer() => "integer".into(),
        other if other.is_floating() => "number".into(),
        other => other.to_string().to_lowercase(),
    }
}

pub(crate) fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

/// The type that holds the values of both unchanged.
pub(crate) fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    match (a, b) {
        (Null, other) | (other, Null) => Some(other.clone()),
        (List(a), List(b)) => common_type(a.data_type(), b.data_type()).map(list_of),
        _ => (a == b).then(|| a.clone()),
    }
}
