//! Where native steps meet an SDK's. On the SDK's side, an element is the bytes of a row in Beam's row coder.

use std::sync::Arc;

use arrow::array::{BinaryBuilder, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use weirline_model::coder::{Header, RowReader, WindowCoder, read_bytes, write_bytes, write_row};
use weirline_model::{Batch, Now, Output, PaneInfo, Stage, StageError, Timestamp, Window, Windows};

use crate::elements::{self, BATCH_BYTES, BATCH_ELEMENTS};

pub(crate) struct ToSdk;

#[async_trait(?Send)]
impl Stage for ToSdk {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        let mut element = Vec::new();
        emit_encoded(&batch, output, |row, out| {
            element.clear();
            write_row(batch.rows.columns(), row, &mut element)?;
            write_bytes(&element, out);
            Ok(())
        })
    }
}

/// Emits a windowed value for each row, whose element `encode` appends.
pub(super) fn emit_encoded(
    batch: &Batch,
    output: &mut Output,
    mut encode: impl FnMut(usize, &mut Vec<u8>) -> Result<(), StageError>,
) -> Result<(), StageError> {
    let (mut values, mut value) = (BinaryBuilder::new(), Vec::new());
    for row in 0..batch.len() {
        let windows = match &batch.windows {
            Windows::Pending { window_fn, timestamps } => {
                window_fn.assign(timestamps.value(row)).map(Window::Interval).collect()
            }
            windows => [windows.interval(row).map_or(Window::Global, Window::Interval)].into(),
        };
        let timestamp = batch.timestamps.as_ref().map_or(Timestamp::MIN, |times| Timestamp(times.value(row)));
        value.clear();
        Header { timestamp, windows, pane: PaneInfo::NO_FIRING }.encode(&mut value);
        encode(row, &mut value)?;
        values.append_value(&value);
        if values.values_slice().len() >= BATCH_BYTES || row + 1 == batch.len() {
            output.emit(0, elements::batch(values.finish()));
        }
    }
    Ok(())
}

/// Gives a row once for each of its windows.
pub(crate) struct FromSdk {
    pub schema: SchemaRef,
    pub window: WindowCoder,
}

#[async_trait(?Send)]
impl Stage for FromSdk {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        let mut reader = RowReader::new(self.schema.fields())?;
        let (mut timestamps, mut placed) = (Vec::new(), Vec::new());
        for (row, mut value) in (0..).zip(elements::values(elements::of(&batch))) {
            let header = Header::decode(self.window, &mut value)?;
            reader.read(&mut read_bytes(&mut value)?)?;
            timestamps.push(header.timestamp.0);
            placed.extend(header.windows.into_iter().map(|window| match window {
                Window::Interval(interval) => (row, Some(interval)),
                Window::Global | Window::Custom { .. } => (row, None),
            }));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
        let columns = reader.finish()?.into_parts().1;
        let rows = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        let rows = Batch { timestamps: Some(Int64Array::from(timestamps)), ..Batch::new(rows) };
        if self.window != WindowCoder::Interval {
            output.emit(0, rows);
            return Ok(());
        }
        for part in placed.chunks(BATCH_ELEMENTS) {
            let repeated = rows.take(&part.iter().map(|(row, _)| *row).collect::<Vec<u32>>().into())?;
            let windows = Windows::assigned(part.iter().filter_map(|(_, window)| *window));
            output.emit(0, Batch { windows, ..repeated });
        }
        Ok(())
    }
}
