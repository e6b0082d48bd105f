//! Column types written as JSON Schema. Keywords that constrain values are refused, as nothing here would check them.

use arrow::datatypes::{DataType, Field};

use crate::error::{Error, Result};
use crate::yaml::{Mapping, Node, Value};

const ANNOTATIONS: &[&str] = &["$schema", "$id", "$comment", "title", "description"];
const NAMES: &[&str] = &["boolean", "integer", "number", "string", "array", "object"];

/// Takes a schema, or just a type's name.
pub(super) fn parse(node: &Node) -> Result<DataType> {
    let schema = node.as_mapping();
    let name = type_name(schema.map_or(Ok(node), |schema| schema.require("type"))?)?;
    let part = |key: &str| match schema {
        Some(schema) => schema.require(key),
        None => Err(node.error(format!("this type needs `{key}`; write it as a mapping with `type` and `{key}`"))),
    };
    let (data_type, key) = match name.text("a type")? {
        "boolean" => (DataType::Boolean, "type"),
        "integer" => (DataType::Int64, "type"),
        "number" => (DataType::Float64, "type"),
        "string" => (DataType::Utf8, "type"),
        "array" => (DataType::new_list(parse(part("items")?)?, true), "items"),
        "object" => {
            let properties = part("properties")?.mapping("`properties`")?.entries();
            let fields = properties.map(|(name, entry)| Ok(Field::new(name, parse(&entry.node)?, true)));
            (DataType::Struct(fields.collect::<Result<_>>()?), "properties")
        }
        other => return Err(Error::unknown(name.line, "JSON Schema type", other, NAMES.iter().copied())),
    };
    schema.map_or(Ok(()), |schema| refuse_constraints(schema, key))?;
    Ok(data_type)
}

/// Whether the schema says that the value itself may be null.
pub(super) fn is_nullable(node: &Node) -> bool {
    node.as_mapping().is_some_and(|schema| {
        schema.get("nullable").is_some()
            || schema.get("type").is_some_and(|names| names.one_or_many().iter().any(is_null))
    })
}

fn is_null(node: &Node) -> bool {
    node.is_null() || matches!(&node.value, Value::Text(text) if &**text == "null")
}

/// The column type of `[string, "null"]` is that of `string`.
fn type_name(node: &Node) -> Result<&Node> {
    match node.one_or_many().iter().filter(|node| !is_null(node)).collect::<Vec<_>>()[..] {
        [name] => Ok(name),
        _ => Err(node.error("a field has one type; name exactly one besides `null`")),
    }
}

fn refuse_constraints(schema: Mapping, used: &str) -> Result<()> {
    for (key, entry) in schema.entries() {
        let says_nullable = key == "nullable" && matches!(entry.node.value, Value::Boolean(true));
        if key != "type" && key != used && !says_nullable && !ANNOTATIONS.contains(&key) {
            let reason = "is not checked here, where a schema gives only types; move it to a ValidateWithSchema step";
            schema.refuse(key, reason)?;
        }
    }
    Ok(())
}
