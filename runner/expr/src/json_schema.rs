//! ValidateWithSchema. A row is checked as the JSON object of its fields that are not null.

use std::sync::Arc;

use arrow::array::{Array, AsArray, NullArray};
use arrow::datatypes::{DataType, Fields, Float64Type, Int64Type, Schema};
use arrow::util::display::array_value_to_string;
use serde_json::{Map, Number, Value as Json};

use crate::diagnostics::{Result, find_field, refuse};
use crate::rows::Exception;
use crate::{CompileError, Expr, type_name};

impl Expr {
    /// Fails on the rows that break a JSON Schema. Its values mean nothing.
    pub fn json_schema(schema: &Json, input: &Schema) -> Result<Expr> {
        let validator = match jsonschema::options().offline().should_validate_formats(false).build(schema) {
            Ok(validator) => validator,
            Err(error) => refuse!(
                "the JSON Schema is not valid at `#{}`: {error}; correct it, and keep each `$ref` within the schema",
                error.instance_path()
            ),
        };
        check_compatible(schema, &DataType::Struct(input.fields().clone()))?;
        let (names, columns): (Vec<_>, _) = (input.fields().iter())
            .filter(|field| may_constrain(schema, field.name()))
            .map(|field| (field.name().clone(), Expr::column(field)))
            .unzip();
        Ok(Expr::call(columns, DataType::Null, move |columns, rows| {
            for row in 0..rows.len() {
                rows.attempt(row, || {
                    let record = object(names.iter().zip(columns.iter().map(|column| &*column.array)), row)?;
                    if validator.is_valid(&record) {
                        return Ok(());
                    }
                    // The place in the record would give away the keys of maps, so the reason has the schema's.
                    validator.validate(&record).map_err(|error| {
                        Exception::new(format!("ValidationError: the record breaks #{}", error.schema_path()))
                            .with_detail(error)
                    })
                });
            }
            Ok(Arc::new(NullArray::new(rows.len())))
        }))
    }
}

/// False only where the schema plainly says nothing of a field, which then need not be read.
fn may_constrain(schema: &Json, field: &str) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    keywords.iter().any(|(keyword, value)| match keyword.as_str() {
        "type" | "title" | "description" | "$schema" | "$id" | "$comment" => false,
        "properties" => value.get(field).is_some(),
        "required" => strings(value).any(|name| name == field),
        _ => true,
    })
}

/// The strings of a keyword that takes one or a list.
fn strings(value: &Json) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Json::as_str)
}

/// As Beam does, refuses a schema that values of this type can never meet.
fn check_compatible(schema: &Json, data_type: &DataType) -> Result<()> {
    let possible: &[&str] = match data_type {
        DataType::Null => return Ok(()),
        DataType::Boolean => &["boolean"],
        DataType::List(_) => &["array"],
        DataType::Struct(_) | DataType::Map(..) => &["object"],
        numeric if numeric.is_numeric() => &["integer", "number"],
        _ => &["string"],
    };
    if let Some(wanted) = schema.get("type")
        && !strings(wanted).any(|wanted| possible.contains(&wanted))
    {
        let actual = type_name(data_type);
        refuse!("the schema wants {wanted} but the input has {actual}; change the schema or convert the field first");
    }
    match data_type {
        DataType::List(item) => check_compatible(&schema["items"], item.data_type()),
        DataType::Struct(fields) => check_fields(schema, fields),
        _ => Ok(()),
    }
}

fn check_fields(schema: &Json, fields: &Fields) -> Result<()> {
    for name in strings(&schema["required"]) {
        find_field(fields, name).map_err(|error| CompileError::new(format!("the schema requires {error}")))?;
    }
    let is_closed = schema["additionalProperties"] == false && schema.get("patternProperties").is_none();
    for field in fields {
        let name = field.name();
        match schema["properties"].get(name) {
            Some(property) => check_compatible(property, field.data_type())
                .map_err(|error| CompileError::new(format!("field `{name}`: {error}")))?,
            None if is_closed => {
                let name = crate::shown_name(name, fields.iter().map(|field| field.name()));
                refuse!("the schema forbids the field `{name}`; add it to `properties` or drop it")
            }
            None => {}
        }
    }
    Ok(())
}

fn object<'a>(columns: impl Iterator<Item = (&'a String, &'a dyn Array)>, row: usize) -> Result<Json, Exception> {
    let mut object = Map::with_capacity(columns.size_hint().0);
    for (name, column) in columns {
        let value = json(column, row)?;
        if !value.is_null() {
            object.insert(name.clone(), value);
        }
    }
    Ok(object.into())
}

fn json(array: &dyn Array, row: usize) -> Result<Json, Exception> {
    const NOT_JSON: &str = "ValidationError: the record holds a value that JSON cannot, such as NaN";
    let text = |array, row| array_value_to_string(array, row).map_err(|_| Exception::new(NOT_JSON));
    Ok(match array.data_type() {
        DataType::Null => Json::Null,
        _ if array.is_null(row) => Json::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Float64 => Number::from_f64(array.as_primitive::<Float64Type>().value(row)).ok_or(NOT_JSON)?.into(),
        DataType::Decimal128(..) => text(array, row)?.parse::<Number>().map_err(|_| NOT_JSON)?.into(),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| json(&items, item)).collect::<Result<_, _>>()?
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(|column| &**column);
            object(fields.iter().map(|field| field.name()).zip(columns), row)?
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let entries = map.offsets()[row] as usize..map.offsets()[row + 1] as usize;
            let entries = entries.map(|entry| Ok((text(map.keys(), entry)?, json(map.values(), entry)?)));
            entries.collect::<Result<_, Exception>>()?
        }
        _ => text(array, row)?.into(),
    })
}
