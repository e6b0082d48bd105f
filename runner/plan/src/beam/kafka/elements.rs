//! Which coders can stand for Kafka's records in an SDK, and the fields of the records on the native side.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use weirline_proto::pipeline::field_type::TypeInfo;
use weirline_proto::pipeline::{self, ArrayType, AtomicType, FieldType, RowType};
use weirline_proto::urns::coder as urn;

use crate::beam::catalog::{Catalog, payload_of, urn_of};
use crate::beam::{decode, refusal};
use crate::error::Result;
use crate::{KafkaElements, KafkaPart, KafkaSerde};

pub const ROW_CODER: &str = "beam:coder:row:v1";

impl KafkaSerde {
    /// `argument` names a class of Kafka's Java client, and ends in `_serializer` or `_deserializer`.
    pub(super) fn parse(argument: &str, class: &str) -> Result<Self> {
        let suffix = if argument.ends_with("_deserializer") { "Deserializer" } else { "Serializer" };
        match class.strip_prefix("org.apache.kafka.common.serialization.").and_then(|name| name.strip_suffix(suffix)) {
            Some("ByteArray") => Ok(Self::Bytes),
            Some("String") => Ok(Self::String),
            Some("Long") => Ok(Self::Long),
            Some("Integer") => Ok(Self::Integer),
            _ => Err(refusal(format!(
                "`{argument}` is `{class}`, which is not supported; use Kafka's own ByteArray{suffix}, \
                 String{suffix}, Long{suffix} or Integer{suffix}"
            ))),
        }
    }

    /// The URN of its coder, and its type in Python.
    pub(super) fn coder(self) -> (&'static str, &'static str) {
        match self {
            Self::Bytes => (urn::BYTES, "bytes"),
            Self::String => (urn::STRING, "str"),
            Self::Long | Self::Integer => (urn::VARINT, "int"),
        }
    }
}

pub fn pairs(serdes: [KafkaSerde; 2], collection: &str, catalog: &Catalog) -> Result<KafkaElements> {
    let part = |serde: KafkaSerde, id: &str| {
        let coder = catalog.coder(id).ok()?;
        let is_nullable = urn_of(&coder.spec) == urn::NULLABLE;
        let inner = if is_nullable { catalog.coder(coder.component_coder_ids.first()?).ok()? } else { coder };
        (urn_of(&inner.spec) == serde.coder().0).then_some(KafkaPart { serde, is_nullable })
    };
    let parts = catalog.key_and_value(collection)?.and_then(|ids| part(serdes[0], &ids.0).zip(part(serdes[1], &ids.1)));
    parts.map(|(key, value)| KafkaElements::Pairs { key, value }).ok_or_else(|| {
        let [key, value] = serdes.map(|serde| serde.coder().1);
        refusal(format!(
            "its elements must be known to be pairs of `{key}` and `{value}`; say so with \
             `.with_output_types(tuple[{key}, {value}])` on a Map before the write, with `Optional` for nulls"
        ))
    })
}

/// Of a read with metadata.
pub fn read_rows(collection: &str, catalog: &Catalog) -> Result<KafkaElements> {
    let wanted = fields(&metadata_schema(String::new()));
    match row_schema(collection, catalog)?.and_then(|schema| fields(&schema)).filter(|it| Some(it) == wanted.as_ref()) {
        Some(fields) => Ok(KafkaElements::Rows(fields)),
        None => Err(refusal("`with_metadata` fixes the type of its rows; remove `with_output_types`")),
    }
}

/// Of a write with headers.
pub fn written_rows(collection: &str, catalog: &Catalog) -> Result<KafkaElements> {
    let schema = row_schema(collection, catalog)?.unwrap_or_default();
    let is_known = |name: &str| ["key", "value", "headers"].contains(&name);
    if let Some(field) = schema.fields.iter().find(|field| !is_known(&field.name)) {
        return Err(refusal(format!(
            "the field `{}` is not supported; give only `key`, `value` and `headers`",
            field.name
        )));
    }
    let fits = |fields: &Fields| {
        let of = |name| fields.find(name).map(|(_, field)| field.data_type());
        let is_headers = |it: &DataType| matches!(it, DataType::List(item) if *item.data_type() == header());
        [of("key"), of("value")] == [Some(&DataType::Binary); 2] && of("headers").is_none_or(is_headers)
    };
    fields(&schema).filter(fits).map(KafkaElements::Rows).ok_or_else(|| {
        refusal(
            "`with_headers` takes rows whose `key` and `value` are known to be `bytes`, and whose `headers` are a list \
             of rows of a `str` `key` and then a `bytes` `value`; give the step that makes them a NamedTuple as its type, \
             and register `RowCoder` for that",
        )
    })
}

fn row_schema(collection: &str, catalog: &Catalog) -> Result<Option<pipeline::Schema>> {
    let spec = &catalog.coder(&catalog.collection(collection)?.coder_id)?.spec;
    (urn_of(spec) == ROW_CODER).then(|| decode(payload_of(spec), "a row coder")).transpose()
}

/// In the order of their encoding.
fn fields(schema: &pipeline::Schema) -> Option<Fields> {
    let mut fields: Vec<_> = schema.fields.iter().collect();
    fields.sort_by_key(|field| schema.encoding_positions_set.then_some(field.encoding_position));
    fields.iter().map(|field| Some(Field::new(&field.name, data_type(field.r#type.as_ref()?)?, true))).collect()
}

fn data_type(of: &FieldType) -> Option<DataType> {
    let list = |item: &FieldType| Some(DataType::new_list(data_type(item)?, item.nullable));
    match of.type_info.as_ref()? {
        TypeInfo::AtomicType(atomic) => match AtomicType::try_from(*atomic).ok()? {
            AtomicType::Bytes => Some(DataType::Binary),
            AtomicType::String => Some(DataType::Utf8),
            AtomicType::Int32 | AtomicType::Int64 => Some(DataType::Int64),
            _ => None,
        },
        TypeInfo::ArrayType(array) => list(array.element_type.as_ref()?),
        TypeInfo::IterableType(iterable) => list(iterable.element_type.as_ref()?),
        TypeInfo::RowType(row) => fields(row.schema.as_ref()?).map(DataType::Struct),
        _ => None,
    }
}

/// The rows that Beam's Java transform gives.
pub fn metadata_schema(id: String) -> pipeline::Schema {
    let typed = |info, nullable| FieldType { nullable, type_info: Some(info) };
    let atomic = |atomic: AtomicType| typed(TypeInfo::AtomicType(atomic.into()), atomic == AtomicType::Bytes);
    let schema = |id, fields: Vec<(&str, FieldType)>| {
        let field =
            |(name, of): (&str, _)| pipeline::Field { name: name.into(), r#type: Some(of), ..Default::default() };
        pipeline::Schema { id, fields: fields.into_iter().map(field).collect(), ..Default::default() }
    };
    let header = vec![("key", atomic(AtomicType::String)), ("value", atomic(AtomicType::Bytes))];
    let header = typed(TypeInfo::RowType(RowType { schema: Some(schema(format!("{id}_header"), header)) }), true);
    let headers = TypeInfo::ArrayType(Box::new(ArrayType { element_type: Some(Box::new(header)) }));
    let fields = vec![
        ("topic", atomic(AtomicType::String)),
        ("partition", atomic(AtomicType::Int32)),
        ("offset", atomic(AtomicType::Int64)),
        ("timestamp", atomic(AtomicType::Int64)),
        ("key", atomic(AtomicType::Bytes)),
        ("value", atomic(AtomicType::Bytes)),
        ("headers", typed(headers, true)),
        ("timestampTypeId", atomic(AtomicType::Int32)),
        ("timestampTypeName", atomic(AtomicType::String)),
    ];
    schema(id, fields)
}

fn header() -> DataType {
    DataType::Struct(vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)].into())
}

/// The fields of [`crate::KafkaFormat::Record`] that these elements have a use for.
pub fn record_schema(elements: &KafkaElements) -> SchemaRef {
    let mut fields = vec![("key", DataType::Binary), ("value", DataType::Binary)];
    if let KafkaElements::Rows(given) = elements {
        fields.extend(given.find("headers").map(|_| ("headers", DataType::new_list(header(), true))));
        if given.find("offset").is_some() {
            fields.push(("topic", DataType::Utf8));
            fields.extend(["partition", "offset", "timestamp", "timestamp_type"].map(|name| (name, DataType::Int64)));
        }
    }
    Arc::new(Schema::new(fields.into_iter().map(|(name, of)| Field::new(name, of, true)).collect::<Fields>()))
}
