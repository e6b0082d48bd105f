//! The bytes of a [`Batch`], between workers and in stored state.
//!
//! A batch is packed into one record batch: a struct column `rows`, then those of `timestamp`, `window_start`,
//! `window_end` and `key_group` that it has. That is written as an Arrow IPC stream. This is a stored format.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::buffer::Buffer;
use arrow::error::{ArrowError, Result};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use crate::{Batch, Windows};

pub fn pack(batch: Batch) -> Result<RecordBatch> {
    let Batch { rows, timestamps, windows, key_groups, .. } = batch.assign_windows()?;
    let mut columns: Vec<(&str, ArrayRef)> = vec![("rows", Arc::new(StructArray::from(rows)))];
    columns.extend(timestamps.map(|column| ("timestamp", Arc::new(column) as _)));
    if let Windows::Assigned { starts, ends } = windows {
        columns.extend([("window_start", Arc::new(starts) as _), ("window_end", Arc::new(ends) as _)]);
    }
    columns.extend(key_groups.map(|column| ("key_group", Arc::new(column) as _)));
    RecordBatch::try_from_iter(columns)
}

pub fn unpack(packed: &RecordBatch) -> Result<Batch> {
    let times = |name| packed.column_by_name(name).and_then(|column| column.as_primitive_opt().cloned());
    let rows = packed.column_by_name("rows").and_then(|column| column.as_struct_opt());
    Ok(Batch {
        rows: rows.ok_or_else(|| ArrowError::IpcError("not a packed batch".into()))?.into(),
        timestamps: times("timestamp"),
        windows: match (times("window_start"), times("window_end")) {
            (Some(starts), Some(ends)) => Windows::Assigned { starts, ends },
            _ => Windows::Global,
        },
        key_groups: packed.column_by_name("key_group").and_then(|column| column.as_primitive_opt().cloned()),
        origin: None,
    })
}

/// Appends a packed batch to `bytes`, in a multiple of eight bytes.
pub fn encode(packed: &RecordBatch, bytes: &mut Vec<u8>) -> Result<()> {
    let mut writer = StreamWriter::try_new(bytes, packed.schema_ref())?;
    writer.write(packed)?;
    writer.finish()
}

/// The batch shares `bytes`.
pub fn decode(mut bytes: Buffer) -> Result<Batch> {
    let packed = StreamDecoder::new().decode(&mut bytes)?;
    unpack(&packed.ok_or_else(|| ArrowError::IpcError("the batch is cut short".into()))?)
}

#[cfg(test)]
mod tests {
    use arrow::array::RecordBatchOptions;
    use arrow::datatypes::Schema;

    use super::*;
    use crate::{IntervalWindow, WindowFn};

    #[test]
    fn rows_without_fields_keep_their_count_and_windows() {
        let options = RecordBatchOptions::new().with_row_count(Some(2));
        let rows = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options).unwrap();
        let batch = Batch { timestamps: Some(vec![1, 12].into()), ..Batch::new(rows) };
        let mut bytes = Vec::new();
        encode(&pack(batch.window_into(WindowFn::Fixed { size: 10, offset: 0 }).unwrap()).unwrap(), &mut bytes)
            .unwrap();

        assert_eq!(bytes.len() % 8, 0);
        let decoded = decode(bytes.into()).unwrap();
        assert_eq!(decoded.len(), 2);
        assert_eq!(decoded.windows.interval(1), Some(IntervalWindow { start: 10, end: 20 }));
    }
}
