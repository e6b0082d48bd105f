//! The arguments of a cross-language transform, which come as a schema and one encoded row.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use weirline_model::coder::{CoderError, read_bytes, read_varint};
use weirline_proto::pipeline::field_type::TypeInfo;
use weirline_proto::pipeline::{AtomicType, ExternalConfigurationPayload, FieldType};

use crate::beam::{decode, malformed, refusal};
use crate::error::Result;

const UNKNOWN_TYPE: CoderError = CoderError::Invalid("value of a type that Kafka's transforms take");

/// Those that are not null, and have not been taken yet.
pub struct Arguments(BTreeMap<String, Value>);

impl Arguments {
    pub fn parse(payload: &[u8]) -> Result<Self> {
        let ExternalConfigurationPayload { schema, payload } = decode(payload, "a Kafka transform")?;
        let (fields, input) = (schema.unwrap_or_default().fields, &mut payload.as_slice());
        let unreadable = |error| malformed(format_args!("a Kafka transform's arguments cannot be read ({error})"));
        let nulls = read_varint(input).and_then(|_| read_bytes(input)).map_err(unreadable)?;
        let is_null = |index: usize| nulls.get(index / 8).is_some_and(|bits| bits >> (index % 8) & 1 == 1);
        let given = fields.into_iter().enumerate().filter(|(index, _)| !is_null(*index));
        let given = given.map(|(_, field)| Ok((field.name, value(field.r#type.as_ref(), input)?)));
        given.collect::<Result<_, _>>().map(Self).map_err(unreadable)
    }

    pub fn take(&mut self, name: &str) -> Value {
        self.0.remove(name).unwrap_or_default()
    }

    pub fn text(&mut self, name: &str) -> Result<String> {
        self.take(name).as_str().map(str::to_owned).ok_or_else(|| refusal(format!("`{name}` is missing; give it")))
    }

    /// Refuses any argument that is left, unless it has the value by which Beam says that it was not given.
    pub fn finish(self) -> Result<()> {
        let is_unset = |name: &str, value: &Value| match name {
            "consumer_polling_timeout" => *value == 2,
            "redistribute_num_keys" => *value == 0,
            _ => *value == false,
        };
        let Some((name, _)) = self.0.iter().find(|(name, value)| !is_unset(name, value)) else { return Ok(()) };
        let advice = match name.as_str() {
            "max_num_records" | "max_read_time" => ", as a read of Kafka never ends; remove it",
            "redistribute" | "redistribute_num_keys" | "allow_duplicates" => "; use `beam.Reshuffle()` after the read",
            "dynamic_read_poll_interval_seconds" => ", as new partitions are always found; remove it",
            "consumer_factory_fn_class" | "consumer_factory_fn_params" => ", as no Java runs; use `consumer_config`",
            _ => "; remove it",
        };
        Err(refusal(format!("`{name}` is not supported{advice}")))
    }
}

fn value(of: Option<&FieldType>, input: &mut &[u8]) -> Result<Value, CoderError> {
    let is_true = |input: &mut &[u8]| input.split_off_first().map(|byte| *byte != 0).ok_or(CoderError::Truncated);
    let count = |input: &mut &[u8]| {
        let (count, rest) = input.split_first_chunk().ok_or(CoderError::Truncated)?;
        *input = rest;
        Ok::<_, CoderError>(0..u32::from_be_bytes(*count))
    };
    let item = |of: Option<&FieldType>, input: &mut &[u8]| match of.is_some_and(|of| of.nullable) && !is_true(input)? {
        true => Ok(Value::Null),
        false => value(of, input),
    };
    Ok(match of.and_then(|of| of.type_info.as_ref()).ok_or(UNKNOWN_TYPE)? {
        TypeInfo::AtomicType(atomic) => match AtomicType::try_from(*atomic) {
            Ok(AtomicType::Boolean) => is_true(input)?.into(),
            Ok(AtomicType::Int32 | AtomicType::Int64) => read_varint(input)?.cast_signed().into(),
            Ok(AtomicType::String) => String::from_utf8_lossy(read_bytes(input)?).into(),
            _ => return Err(UNKNOWN_TYPE),
        },
        TypeInfo::ArrayType(array) => {
            count(input)?.map(|_| item(array.element_type.as_deref(), input)).collect::<Result<_, _>>()?
        }
        TypeInfo::MapType(map) => {
            let mut entries = Map::new();
            for _ in count(input)? {
                let Value::String(key) = item(map.key_type.as_deref(), input)? else { return Err(UNKNOWN_TYPE) };
                entries.insert(key, item(map.value_type.as_deref(), input)?);
            }
            entries.into()
        }
        _ => return Err(UNKNOWN_TYPE),
    })
}
