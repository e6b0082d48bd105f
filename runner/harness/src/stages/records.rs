//! Between Kafka's records, as [`weirline_plan::KafkaFormat::Record`] has them, and an SDK's elements.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{Fields, Int64Type, SchemaRef};
use async_trait::async_trait;
use weirline_model::coder::{
    CoderError, Header, RowReader, WindowCoder, read_bytes, read_varint, write_bytes, write_row, write_varint,
};
use weirline_model::{Batch, Now, Output, Stage, StageError};
use weirline_plan::{KafkaElements, KafkaPart, KafkaSerde};

use super::rows::emit_encoded;
use crate::elements;

pub(crate) struct FromKafka(pub KafkaElements);

#[async_trait(?Send)]
impl Stage for FromKafka {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        match &self.0 {
            KafkaElements::Pairs { key, value } => {
                let (keys, values) = (column(&batch.rows, "key")?, column(&batch.rows, "value")?);
                let parts = [("key", *key, keys.as_binary::<i32>()), ("value", *value, values.as_binary())];
                emit_encoded(&batch, output, |row, out| {
                    parts.iter().try_for_each(|(name, part, column)| {
                        let bytes = column.is_valid(row).then(|| column.value(row));
                        deserialize(*part, bytes, out).map_err(|why| unfit(name, why))
                    })
                })
            }
            KafkaElements::Rows(fields) => {
                let (columns, mut element) = (with_metadata(&batch.rows, fields)?, Vec::new());
                emit_encoded(&batch, output, |row, out| {
                    element.clear();
                    write_row(&columns, row, &mut element)?;
                    write_bytes(&element, out);
                    Ok(())
                })
            }
        }
    }
}

fn with_metadata(records: &RecordBatch, fields: &Fields) -> Result<Vec<ArrayRef>, StageError> {
    let types = column(records, "timestamp_type")?;
    let name = |id: Option<i64>| match id {
        Some(0) => "CreateTime",
        Some(1) => "LogAppendTime",
        _ => "NoTimestampType",
    };
    let columns = fields.iter().map(|field| match field.name().as_str() {
        "timestampTypeId" => Ok(Arc::clone(types)),
        "timestampTypeName" => {
            Ok(Arc::new(StringArray::from_iter_values(types.as_primitive::<Int64Type>().iter().map(name))) as _)
        }
        own => Ok(cast(column(records, own)?, field.data_type())?),
    });
    columns.collect()
}

/// As Kafka's Java class would read `bytes`, and Beam's coder then write them.
fn deserialize(part: KafkaPart, bytes: Option<&[u8]>, out: &mut Vec<u8>) -> Result<(), &'static str> {
    if part.is_nullable {
        out.push(bytes.is_some().into());
    }
    let number = match (part.serde, bytes) {
        (_, None) if part.is_nullable => return Ok(()),
        (_, None) => return Err("is null; make its type `Optional`"),
        (KafkaSerde::Bytes, Some(bytes)) => {
            write_bytes(bytes, out);
            return Ok(());
        }
        (KafkaSerde::String, Some(bytes)) => {
            write_bytes(String::from_utf8_lossy(bytes).as_bytes(), out);
            return Ok(());
        }
        (KafkaSerde::Long, Some(bytes)) => {
            i64::from_be_bytes(bytes.try_into().map_err(|_| "is not the 8 bytes of a long; read it as bytes")?)
        }
        (KafkaSerde::Integer, Some(bytes)) => {
            i32::from_be_bytes(bytes.try_into().map_err(|_| "is not the 4 bytes of an integer; read it as bytes")?)
                .into()
        }
    };
    write_varint(number.cast_unsigned(), out);
    Ok(())
}

/// Gives one record for each window of each element, as a DoFn would.
pub(crate) struct ToKafka {
    pub elements: KafkaElements,
    pub window: WindowCoder,
    pub schema: SchemaRef,
}

#[async_trait(?Send)]
impl Stage for ToKafka {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        let mut encoded = Vec::new();
        for mut value in elements::values(elements::of(&batch)) {
            let windows = Header::decode(self.window, &mut value)?.windows.len();
            encoded.extend(std::iter::repeat_n(value, windows));
        }
        let columns = match &self.elements {
            KafkaElements::Pairs { key, value } => {
                let mut parts = [("key", *key, BinaryBuilder::new()), ("value", *value, BinaryBuilder::new())];
                for mut pair in encoded {
                    for (name, part, column) in &mut parts {
                        column.append_option(serialize(name, *part, &mut pair)?);
                    }
                }
                parts.map(|(.., mut column)| Arc::new(column.finish()) as ArrayRef).into()
            }
            KafkaElements::Rows(fields) => {
                let mut reader = RowReader::new(fields)?;
                encoded.into_iter().try_for_each(|mut row| reader.read(&mut read_bytes(&mut row)?))?;
                let rows = RecordBatch::from(reader.finish()?);
                let fields = self.schema.fields().iter();
                let columns = fields.map(|field| Ok(cast(column(&rows, field.name())?, field.data_type())?));
                columns.collect::<Result<_, StageError>>()?
            }
        };
        output.emit(0, Batch::new(RecordBatch::try_new(Arc::clone(&self.schema), columns)?));
        Ok(())
    }
}

fn serialize<'a>(name: &str, part: KafkaPart, input: &mut &'a [u8]) -> Result<Option<Cow<'a, [u8]>>, StageError> {
    if part.is_nullable && *input.split_off_first().ok_or(CoderError::Truncated)? == 0 {
        return Ok(None);
    }
    Ok(Some(match part.serde {
        KafkaSerde::Bytes | KafkaSerde::String => read_bytes(input)?.into(),
        KafkaSerde::Long => read_varint(input)?.to_be_bytes().to_vec().into(),
        KafkaSerde::Integer => {
            let number = i32::try_from(read_varint(input)?.cast_signed());
            number
                .map_err(|_| unfit(name, "does not fit in 32 bits; use LongSerializer"))?
                .to_be_bytes()
                .to_vec()
                .into()
        }
    }))
}

fn column<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef, StageError> {
    Ok(rows.column(rows.schema_ref().index_of(name)?))
}

fn unfit(name: &str, why: &str) -> StageError {
    StageError::permanent(format!("a record's {name} {why}"))
}
