//! Repeats rows, for Explode and for sliding windows, in batches that are bounded in rows and in bytes.
//!
//! A stage holds all that it emits until its call returns. So the copies of a row that would take much memory are made
//! once, as a small batch that is emitted again and again.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use arrow::error::Result;
use weirline_model::{Batch, WindowFn, Windows};

use crate::BATCH_ROWS;

const PART_BYTES: usize = 8 << 20;
/// The most that the copies of one row take, unless the row itself is larger.
const COPIES_BYTES: usize = 128 << 10;

/// Each row as often as `count_of` says, in order. The caller will add up to `added_bytes` to each copy of a row.
pub(crate) fn repeat(
    batch: &Batch,
    count_of: impl Fn(usize) -> usize,
    added_bytes: impl Fn(usize) -> usize,
) -> Result<Vec<Batch>> {
    let mut parts = Vec::new();
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for row in 0..batch.len() {
        let own: usize = batch.rows.columns().iter().map(|column| bytes_of(column, row..row + 1)).sum();
        let (count, size) = (count_of(row), (own + added_bytes(row)).max(1));
        let fit = (COPIES_BYTES / size).clamp(1, BATCH_ROWS);
        if !rows.is_empty() && (count > fit || rows.len() + count > BATCH_ROWS || bytes + count * size > PART_BYTES) {
            parts.push(batch.take(&std::mem::take(&mut rows).into())?);
            bytes = 0;
        }
        if count > fit {
            let copies = batch.take(&vec![row as u32; fit].into())?;
            for done in (0..count).step_by(fit) {
                parts.push(copies.slice(0, fit.min(count - done))?);
            }
        } else {
            rows.extend(std::iter::repeat_n(row as u32, count));
            bytes += count * size;
        }
    }
    if !rows.is_empty() {
        parts.push(batch.take(&rows.into())?);
    }
    Ok(parts)
}

/// Gives one row for each element and window if sliding windows are pending, and else the batch as it is.
pub(crate) fn assign_sliding_windows(batch: Batch) -> Result<Vec<Batch>> {
    let Windows::Pending { window_fn: window_fn @ WindowFn::Sliding { .. }, timestamps } = &batch.windows else {
        return Ok(vec![batch]);
    };
    let unwindowed = Batch { windows: Windows::Global, ..batch.clone() };
    let parts = repeat(&unwindowed, |row| window_fn.assign(timestamps.value(row)).count(), |_| 0)?;
    let mut windows = timestamps.values().iter().flat_map(|timestamp| window_fn.assign(*timestamp));
    let assign = |part: Batch| Batch { windows: Windows::assigned(windows.by_ref().take(part.len())), ..part };
    Ok(parts.into_iter().map(assign).collect())
}

/// About how much memory a copy of some rows takes.
pub(crate) fn bytes_of(array: &dyn Array, rows: Range<usize>) -> usize {
    let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let within = match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().offsets()).len(),
        DataType::Binary => span(array.as_binary::<i32>().offsets()).len(),
        DataType::List(_) => bytes_of(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets())),
        DataType::Map(..) => bytes_of(array.as_map().entries(), span(array.as_map().offsets())),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|member| bytes_of(member, rows.clone())).sum(),
        _ => 0,
    };
    within + 8 * rows.len()
}
