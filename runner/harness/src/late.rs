//! Elements that came too late, as plain rows that the job keeps.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, BinaryArray, BinaryBuilder, Int64Builder, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use base64::prelude::{BASE64_STANDARD, Engine};
use weirline_model::coder::Header;
use weirline_model::{Batch, Output, StageError, Timestamp, Window};
use weirline_plan::Encoding;

use crate::elements;

/// Times are in milliseconds. The key and the value are as Beam encodes them, in Base64.
pub(crate) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("timestamp", DataType::Int64, false),
        Field::new("window_start", DataType::Int64, true),
        Field::new("window_end", DataType::Int64, false),
        Field::new("key", DataType::Utf8, true),
        Field::new("value", DataType::Utf8, false),
    ]))
});

/// One row for each element and window.
#[derive(Default)]
pub(crate) struct Late(Option<Box<Columns>>);

#[derive(Default)]
struct Columns {
    times: [Int64Builder; 3],
    bytes: [StringBuilder; 2],
}

impl Late {
    pub fn push(&mut self, timestamp: Timestamp, window: &Window, key: Option<&[u8]>, value: &[u8]) {
        let Columns { times: [timestamps, starts, ends], bytes: [keys, values] } =
            &mut **self.0.get_or_insert_default();
        timestamps.append_value(timestamp.0);
        starts.append_option(if let Window::Interval(interval) = window { Some(interval.start) } else { None });
        ends.append_value(window.max_timestamp().0.saturating_add(1));
        keys.append_option(key.map(|key| BASE64_STANDARD.encode(key)));
        values.append_value(BASE64_STANDARD.encode(value));
    }

    /// Takes elements out of the windows that have expired.
    pub fn admit(
        &mut self,
        all: &BinaryArray,
        input: &Encoding,
        watermark: Timestamp,
    ) -> Result<BinaryArray, StageError> {
        if watermark == Timestamp::MIN {
            return Ok(all.clone());
        }
        let (mut admitted, mut bytes) = (BinaryBuilder::new(), Vec::new());
        for mut element in elements::values(all) {
            let mut header = Header::decode(input.window, &mut element)?;
            let mut value = element;
            let key = elements::key_coder(input).ok().map(|coder| coder.take(&mut value)).transpose()?;
            header.windows.retain(|window| {
                let is_open = window.expiry(input.strategy.allowed_lateness) >= watermark;
                if !is_open {
                    self.push(header.timestamp, window, key, value);
                }
                is_open
            });
            if !header.windows.is_empty() {
                bytes.clear();
                header.encode(&mut bytes);
                bytes.extend_from_slice(element);
                admitted.append_value(&bytes);
            }
        }
        Ok(admitted.finish())
    }

    pub fn emit(self, port: usize, output: &mut Output) -> Result<(), StageError> {
        if let Some(mut columns) = self.0 {
            let times = columns.times.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef);
            let bytes = columns.bytes.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef);
            output.emit(port, Batch::new(RecordBatch::try_new(Arc::clone(&SCHEMA), times.chain(bytes).collect())?));
        }
        Ok(())
    }
}
