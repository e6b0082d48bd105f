//! Small operations on rows that several stages share.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::{ArrowError, Result};
use weirline_model::{Batch, Output};

use crate::BATCH_ROWS;

/// Unlike Arrow's own constructor, this allows rows that have no fields.
pub(crate) fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )
}

pub(crate) fn field(rows: &RecordBatch, name: &str) -> Result<ArrayRef> {
    rows.column_by_name(name).cloned().ok_or_else(|| ArrowError::SchemaError(format!("no field `{name}`")))
}

/// The fields of `schema`, in its order.
pub(crate) fn project(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|wanted| field(rows, wanted.name())).collect::<Result<_>>()?;
    assemble(schema, columns, rows.num_rows())
}

/// Emits a batch of any size in parts of the usual one.
pub(crate) fn emit_in_parts(batch: &Batch, output: &mut Output) -> Result<()> {
    for offset in (0..batch.len()).step_by(BATCH_ROWS) {
        output.emit(0, batch.slice(offset, BATCH_ROWS.min(batch.len() - offset))?);
    }
    Ok(())
}
