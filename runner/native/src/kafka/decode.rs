//! Turns Kafka's records into rows.

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, Int64Builder, ListArray, RecordBatch, StringBuilder, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, SchemaRef};
use weirline_files::JsonObjects;
use weirline_kafka::{Message, Partition};
use weirline_model::StageError;
use weirline_plan::KafkaFormat;

use crate::rows::assemble;
use crate::values::file_error;

pub(super) struct Decoder {
    fields: SchemaRef,
    values: Values,
}

enum Values {
    Raw(BinaryBuilder),
    String(StringBuilder),
    Json(JsonObjects),
    /// One for each field.
    Record(Vec<Part>),
}

enum Part {
    Key(BinaryBuilder),
    Value(BinaryBuilder),
    Topic(StringBuilder),
    Number(Int64Builder, fn(&Partition, &Message) -> Option<i64>),
    Headers { counts: Vec<usize>, keys: StringBuilder, values: BinaryBuilder },
}

impl Decoder {
    pub fn new(format: &KafkaFormat, fields: &SchemaRef) -> Result<Self, StageError> {
        let values = match format {
            KafkaFormat::Raw => Values::Raw(BinaryBuilder::new()),
            KafkaFormat::String => Values::String(StringBuilder::new()),
            KafkaFormat::Json(schema) => {
                Values::Json(JsonObjects::new(schema, Arc::clone(fields)).map_err(file_error)?)
            }
            KafkaFormat::Record => {
                Values::Record(fields.fields().iter().map(|field| Part::new(field.name())).collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { fields: Arc::clone(fields), values })
    }

    /// Adds a row, or says what is wrong with the record, without its contents.
    pub fn push(&mut self, partition: &Partition, message: &Message) -> Result<(), String> {
        let value = || message.value().ok_or("it is a tombstone, which has no value");
        match &mut self.values {
            Values::Raw(payloads) => payloads.append_value(value()?),
            Values::String(payloads) => {
                payloads.append_value(str::from_utf8(value()?).map_err(|_| "it is not valid UTF-8")?);
            }
            Values::Json(objects) => objects.push(value()?)?,
            Values::Record(parts) => parts.iter_mut().for_each(|part| part.push(partition, message)),
        }
        Ok(())
    }

    /// Takes the `rows` rows so far.
    pub fn finish(&mut self, rows: usize) -> Result<RecordBatch, StageError> {
        let mut columns = match &mut self.values {
            Values::Raw(payloads) => vec![ArrayBuilder::finish(payloads)],
            Values::String(payloads) => vec![ArrayBuilder::finish(payloads)],
            Values::Json(objects) => return objects.finish().map_err(file_error),
            Values::Record(parts) => parts.iter_mut().map(Part::finish).collect(),
        };
        // Nothing may read the payload, and an SDK may want a narrower integer.
        columns.truncate(self.fields.fields().len());
        let typed = columns.iter().zip(self.fields.fields()).map(|(column, field)| cast(column, field.data_type()));
        Ok(assemble(&self.fields, typed.collect::<Result<_, _>>()?, rows)?)
    }
}

impl Part {
    fn new(name: &str) -> Result<Self, StageError> {
        let number = |get| Self::Number(Int64Builder::new(), get);
        Ok(match name {
            "key" => Self::Key(BinaryBuilder::new()),
            "value" => Self::Value(BinaryBuilder::new()),
            "topic" => Self::Topic(StringBuilder::new()),
            "partition" => number(|partition, _| Some(partition.number.into())),
            "offset" => number(|_, message| Some(message.offset())),
            "timestamp" => number(|_, message| message.timestamp().or(Some(-1))),
            "timestamp_type" => number(|_, message| Some(message.timestamp_type())),
            "headers" => Self::Headers { counts: Vec::new(), keys: StringBuilder::new(), values: BinaryBuilder::new() },
            other => return Err(StageError::permanent(format!("a Kafka record has no field `{other}`"))),
        })
    }

    fn push(&mut self, partition: &Partition, message: &Message) {
        match self {
            Self::Key(keys) => keys.append_option(message.key()),
            Self::Value(values) => values.append_option(message.value()),
            Self::Topic(topics) => topics.append_value(&partition.topic),
            Self::Number(numbers, get) => numbers.append_option(get(partition, message)),
            Self::Headers { counts, keys, values } => {
                let before = keys.len();
                for (key, value) in message.headers() {
                    keys.append_value(key);
                    values.append_option(value);
                }
                counts.push(keys.len() - before);
            }
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Key(bytes) | Self::Value(bytes) => Arc::new(bytes.finish()),
            Self::Topic(topics) => Arc::new(topics.finish()),
            Self::Number(numbers, _) => Arc::new(numbers.finish()),
            Self::Headers { counts, keys, values } => {
                let fields = vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)];
                let item = Arc::new(Field::new_list_field(DataType::Struct(fields.clone().into()), true));
                let headers =
                    StructArray::new(fields.into(), vec![Arc::new(keys.finish()), Arc::new(values.finish())], None);
                Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(counts.drain(..)), Arc::new(headers), None))
            }
        }
    }
}
