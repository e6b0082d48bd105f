//! Which rows of a batch are still being evaluated, and how the others failed.
//!
//! A row is live until it fails, and only inside the branches that it takes. Only a live row can fail, so kernels may
//! compute on every row, a branch not taken raises nothing, and a row keeps its first error.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, BooleanArray, BooleanBufferBuilder, PrimitiveArray, StringArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::error::ArrowError;

use crate::RowError;
use crate::python::write_quoted;

/// The longest string that an expression may build.
const MAX_TEXT_BYTES: usize = 16 * 1024 * 1024;

/// A kernel's values. An `Err` fails every live row.
pub(crate) type Output = Result<ArrayRef, ArrowError>;

#[derive(Clone, Debug)]
pub(crate) struct Exception {
    /// `Class: text`, free of any record's contents.
    reason: Cow<'static, str>,
    /// Follows the text in the dead-letter row.
    detail: Option<String>,
}

impl Exception {
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        Self { reason: reason.into(), detail: None }
    }

    pub fn with_detail(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    pub fn quoting(self, text: &str) -> Self {
        let mut quoted = String::new();
        write_quoted(&mut quoted, text);
        Self { detail: Some(quoted), ..self }
    }

    fn at(self, row: usize) -> RowError {
        let (class, text) = self.reason.split_once(": ").unwrap_or(("RuntimeError", &self.reason));
        let mut msg = format!("{class}(");
        match self.detail {
            Some(detail) => write_quoted(&mut msg, &format!("{text}: {detail}")),
            None => write_quoted(&mut msg, text),
        }
        msg.push(')');
        RowError { row, msg, reason: self.reason }
    }
}

impl From<&'static str> for Exception {
    fn from(reason: &'static str) -> Self {
        Self::new(reason)
    }
}

/// Fails if a string of this many bytes may not be built.
pub(crate) fn check_text_size(bytes: usize) -> Result<(), Exception> {
    if bytes > MAX_TEXT_BYTES { Err("MemoryError: the string would be longer than 16 MiB".into()) } else { Ok(()) }
}

pub(crate) struct Rows {
    live: BooleanBufferBuilder,
    errors: Vec<RowError>,
}

impl Rows {
    pub fn new(len: usize) -> Self {
        Self::of(&BooleanBuffer::new_set(len))
    }

    fn of(mask: &BooleanBuffer) -> Self {
        let mut live = BooleanBufferBuilder::new(mask.len());
        live.append_buffer(mask);
        Self { live, errors: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.live.len()
    }

    pub fn live(&self) -> BooleanBuffer {
        self.live.finish_cloned()
    }

    pub fn into_errors(mut self) -> Vec<RowError> {
        self.errors.sort_by_key(|error| error.row);
        self.errors
    }

    /// Runs a branch that only the rows in `mask` take.
    pub fn within<T>(&mut self, mask: &BooleanBuffer, branch: impl FnOnce(&mut Rows) -> T) -> T {
        let mut inner = Rows::of(&(&self.live() & mask));
        let result = branch(&mut inner);
        for error in &inner.errors {
            self.live.set_bit(error.row, false);
        }
        self.errors.append(&mut inner.errors);
        result
    }

    /// Runs `attempt` if the row is live, and fails the row if that fails.
    #[inline]
    pub fn attempt<T>(&mut self, row: usize, attempt: impl FnOnce() -> Result<T, Exception>) -> Option<T> {
        if !self.live.get_bit(row) {
            return None;
        }
        attempt().map_err(|exception| self.record(row, exception)).ok()
    }

    #[cold]
    fn record(&mut self, row: usize, exception: Exception) {
        self.live.set_bit(row, false);
        self.errors.push(exception.at(row));
    }

    pub fn fail_where(&mut self, mask: &BooleanBuffer, exception: impl Fn(usize) -> Exception) {
        for row in (&self.live() & mask).set_indices() {
            self.record(row, exception(row));
        }
    }

    pub fn fail_all(&mut self, exception: &Exception) {
        self.fail_where(&self.live(), |_| exception.clone());
    }

    pub fn map_numbers<T: ArrowPrimitiveType>(
        &mut self,
        mut number: impl FnMut(usize) -> Result<T::Native, Exception>,
    ) -> Output {
        let values = (0..self.len()).map(|row| self.attempt(row, || number(row)).unwrap_or_default());
        Ok(Arc::new(PrimitiveArray::<T>::new(values.collect(), None)))
    }

    pub fn map_bits(&mut self, mut test: impl FnMut(usize) -> Result<bool, Exception>) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.len(), |row| self.attempt(row, || test(row)).unwrap_or_default())
    }

    /// `write` appends a row's string to the buffer that all rows share.
    pub fn map_texts(&mut self, mut write: impl FnMut(usize, &mut String) -> Result<(), Exception>) -> Output {
        let mut buffer = String::new();
        let mut offsets = Vec::with_capacity(self.len() + 1);
        let mut end = 0;
        offsets.push(end);
        for row in 0..self.len() {
            let start = buffer.len();
            let written = self.attempt(row, || {
                write(row, &mut buffer)?;
                check_text_size(buffer.len() - start)?;
                i32::try_from(buffer.len()).map_err(|_| "MemoryError: the strings of one batch exceed 2 GiB".into())
            });
            match written {
                Some(offset) => end = offset,
                None => buffer.truncate(start),
            }
            offsets.push(end);
        }
        Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), buffer.into_bytes().into(), None)?))
    }
}

pub(crate) fn booleans(bits: BooleanBuffer) -> Output {
    Ok(Arc::new(BooleanArray::new(bits, None)))
}
