//! What a node of the tree evaluates to: a column, or one constant that stands for every row.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, Datum, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub array: ArrayRef,
    /// All ones for a column and zero for a constant, so that finding a row takes no branch.
    row_mask: usize,
}

impl Value {
    pub fn column(array: ArrayRef) -> Self {
        Self { array, row_mask: usize::MAX }
    }

    pub fn constant(array: ArrayRef) -> Self {
        Self { array, row_mask: 0 }
    }

    pub fn is_constant(&self) -> bool {
        self.row_mask == 0
    }

    pub fn data_type(&self) -> &DataType {
        self.array.data_type()
    }

    /// Where `array` holds a row's value.
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        row & self.row_mask
    }

    pub fn expand(&self, len: usize) -> Result<ArrayRef, ArrowError> {
        if self.is_constant() {
            take(&self.array, &UInt32Array::from_value(0, len), None)
        } else {
            Ok(self.array.clone())
        }
    }

    /// Turns one bit for each element of `array` into one for each row.
    pub fn spread(&self, bits: BooleanBuffer, len: usize) -> BooleanBuffer {
        match self.is_constant() {
            false => bits,
            true if bits.value(0) => BooleanBuffer::new_set(len),
            true => BooleanBuffer::new_unset(len),
        }
    }

    pub fn nulls(&self, len: usize) -> Option<NullBuffer> {
        let nulls = self.array.logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(NullBuffer::new(self.spread(nulls.into_inner(), len)))
    }

    /// The rows that are not null.
    pub fn present(&self, len: usize) -> BooleanBuffer {
        self.nulls(len).map_or_else(|| BooleanBuffer::new_set(len), NullBuffer::into_inner)
    }

    /// Reads numbers by row, without regard to nulls.
    pub fn numbers<T: ArrowPrimitiveType>(&self) -> impl Fn(usize) -> T::Native + Copy {
        let (values, mask) = (&self.array.as_primitive::<T>().values()[..], self.row_mask);
        move |row| values[row & mask]
    }

    /// Reads strings by row, without regard to nulls.
    pub fn texts<'a>(&'a self) -> impl Fn(usize) -> &'a str + Copy {
        let (texts, mask) = (self.array.as_string::<i32>(), self.row_mask);
        move |row| texts.value(row & mask)
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.data_type().is_null() || self.array.is_null(self.index(row))
    }
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant())
    }
}
