//! Elements of a PCollection, in columns. Every column of a [`Batch`] has one entry for each row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, UInt16Array, UInt32Array,
};
use arrow::compute::{FilterBuilder, take};
use arrow::error::Result;

use crate::{IntervalWindow, Origin, Timestamp, WindowFn};

#[derive(Clone, Debug)]
pub struct Batch {
    pub rows: RecordBatch,
    /// Without them, every row is at [`Timestamp::MIN`].
    pub timestamps: Option<Int64Array>,
    pub windows: Windows,
    /// Only on the way into a keyed stage, where it decides which thread gets each row.
    pub key_groups: Option<UInt16Array>,
    /// Only between a source and the step that gives its partitions their watermarks.
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug)]
pub enum Windows {
    Global,
    /// Each row is in all the windows that `window_fn` gives for its entry in `timestamps`. Rows stay like this until
    /// a stage needs the windows, so that sliding windows do not multiply the work of the steps in between.
    Pending {
        window_fn: WindowFn,
        timestamps: Int64Array,
    },
    /// Each row is in one window.
    Assigned {
        starts: Int64Array,
        ends: Int64Array,
    },
}

impl Windows {
    pub fn assigned(windows: impl IntoIterator<Item = IntervalWindow>) -> Self {
        let (starts, ends): (Vec<_>, Vec<_>) = windows.into_iter().map(|window| (window.start, window.end)).unzip();
        Self::Assigned { starts: starts.into(), ends: ends.into() }
    }

    /// The window of a row, if it has been assigned an interval.
    #[inline]
    pub fn interval(&self, row: usize) -> Option<IntervalWindow> {
        match self {
            Self::Assigned { starts, ends } => Some(IntervalWindow { start: starts.value(row), end: ends.value(row) }),
            Self::Global | Self::Pending { .. } => None,
        }
    }
}

impl Batch {
    /// Rows as a bounded source gives them: without timestamps, in the global window.
    pub fn new(rows: RecordBatch) -> Self {
        Self { rows, timestamps: None, windows: Windows::Global, key_groups: None, origin: None }
    }

    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Other values for the same elements.
    pub fn with_rows(&self, rows: RecordBatch) -> Self {
        let (timestamps, windows, origin) = (self.timestamps.clone(), self.windows.clone(), self.origin.clone());
        Self { rows, timestamps, windows, key_groups: None, origin }
    }

    pub fn take(&self, indices: &UInt32Array) -> Result<Self> {
        self.map_columns(indices.len(), |column| take(column, indices, None))
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let predicate = FilterBuilder::new(keep).optimize().build();
        self.map_columns(predicate.count(), |column| predicate.filter(column))
    }

    pub fn slice(&self, offset: usize, length: usize) -> Result<Self> {
        self.map_columns(length, |column| Ok(column.slice(offset, length)))
    }

    /// Beam's `WindowInto`. An element that was in several windows stays that many elements.
    pub fn window_into(self, window_fn: WindowFn) -> Result<Self> {
        let batch = match self.windows {
            Windows::Pending { window_fn: WindowFn::Sliding { .. }, .. } => self.assign_windows()?,
            _ => self,
        };
        let windows = match window_fn {
            WindowFn::Global => Windows::Global,
            _ => {
                let untimed = || Int64Array::from_value(Timestamp::MIN.0, batch.len());
                Windows::Pending { window_fn, timestamps: batch.timestamps.clone().unwrap_or_else(untimed) }
            }
        };
        Ok(Self { windows, ..batch })
    }

    /// Resolves pending windows, giving one row for each element and window.
    pub fn assign_windows(self) -> Result<Self> {
        match &self.windows {
            Windows::Pending { window_fn, timestamps } => self.rewindow(|row| window_fn.assign(timestamps.value(row))),
            _ => Ok(self),
        }
    }

    /// Repeats each row once for each window that `windows_of` gives it.
    pub fn rewindow<I: Iterator<Item = IntervalWindow>>(&self, windows_of: impl Fn(usize) -> I) -> Result<Self> {
        let mut rows = Vec::with_capacity(self.len());
        let mut windows = Vec::with_capacity(self.len());
        for row in 0..self.len() {
            for window in windows_of(row) {
                rows.push(row as u32);
                windows.push(window);
            }
        }
        let unwindowed = Self { windows: Windows::Global, ..self.clone() };
        let one_each = rows.iter().copied().eq(0..self.len() as u32);
        let repeated = if one_each { unwindowed } else { unwindowed.take(&rows.into())? };
        Ok(Self { windows: Windows::assigned(windows), ..repeated })
    }

    fn map_columns(&self, length: usize, map: impl Fn(&dyn Array) -> Result<ArrayRef>) -> Result<Self> {
        let times = |column: &Int64Array| map(column).map(|mapped| mapped.as_primitive().clone());
        let columns = self.rows.columns().iter().map(|column| map(column)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(length));
        Ok(Self {
            rows: RecordBatch::try_new_with_options(Arc::clone(self.rows.schema_ref()), columns, &options)?,
            timestamps: self.timestamps.as_ref().map(times).transpose()?,
            windows: match &self.windows {
                Windows::Global => Windows::Global,
                Windows::Pending { window_fn, timestamps } => {
                    Windows::Pending { window_fn: *window_fn, timestamps: times(timestamps)? }
                }
                Windows::Assigned { starts, ends } => Windows::Assigned { starts: times(starts)?, ends: times(ends)? },
            },
            key_groups: match &self.key_groups {
                Some(groups) => Some(map(groups)?.as_primitive().clone()),
                None => None,
            },
            origin: self.origin.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Int64Type;

    use super::*;

    fn at(timestamps: Vec<i64>) -> Batch {
        let timestamps = Int64Array::from(timestamps);
        let rows = RecordBatch::try_from_iter([("t", Arc::new(timestamps.clone()) as ArrayRef)]).unwrap();
        Batch { timestamps: Some(timestamps), ..Batch::new(rows) }
    }

    fn values(batch: &Batch) -> &[i64] {
        batch.rows.column(0).as_primitive::<Int64Type>().values()
    }

    #[test]
    fn rewindowing_keeps_one_element_for_each_sliding_window() {
        let sliding = at(vec![4, 5]).window_into(WindowFn::Sliding { size: 5, period: 3, offset: 0 }).unwrap();
        assert_eq!(values(&sliding.window_into(WindowFn::Global).unwrap()), [4, 4, 5]);
    }

    #[test]
    fn pending_windows_are_those_of_the_timestamps_at_window_into() {
        let mut batch = at(vec![4]).window_into(WindowFn::Fixed { size: 10, offset: 0 }).unwrap();
        batch.timestamps = Some(vec![25].into());
        assert_eq!(batch.assign_windows().unwrap().windows.interval(0), Some(IntervalWindow { start: 0, end: 10 }));
    }
}
