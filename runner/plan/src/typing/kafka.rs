//! The fields that Kafka's formats give and take.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weirline_files::{Format, WriteSpec};

use crate::error::{Error, Result};
use crate::{KafkaFormat, KafkaWrite};

pub(super) fn schema(format: &KafkaFormat) -> SchemaRef {
    let data_type = match format {
        KafkaFormat::Json(schema) => return Arc::clone(schema),
        KafkaFormat::String => DataType::Utf8,
        KafkaFormat::Raw | KafkaFormat::Record => DataType::Binary,
    };
    Arc::new(Schema::new(vec![Field::new("payload", data_type, true)]))
}

pub(super) fn type_write(write: &KafkaWrite, input: &SchemaRef) -> Result<KafkaWrite> {
    let (name, kind) = match write.format {
        KafkaFormat::Json(_) => {
            let as_file = WriteSpec { path: format!("{}.json", write.topic), format: Format::Json };
            weirline_files::check_schema(&as_file, input).map_err(|error| Error::new(error.message))?;
            return Ok(KafkaWrite { format: KafkaFormat::Json(Arc::clone(input)), ..write.clone() });
        }
        KafkaFormat::String => ("STRING", "text"),
        KafkaFormat::Raw | KafkaFormat::Record => ("RAW", "bytes"),
    };
    match &input.fields()[..] {
        [only] if only.data_type() == schema(&write.format).field(0).data_type() => Ok(write.clone()),
        _ => Err(Error::new(format!(
            "the format {name} writes rows of one field, which holds {kind}; make them in a MapToFields, \
             or use `format: JSON`"
        ))),
    }
}
