//! Folds a column of values into slots. Every fold skips nulls, and does not depend on how its input is grouped.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, ListArray, PrimitiveArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use weirline_model::StageError;

#[derive(Clone, Copy, Debug)]
pub(super) enum Monoid {
    Sum,
    Min,
    Max,
    Concat,
}

pub(super) trait Fold {
    /// Folds each value into its slot, of which there are now `total`.
    fn add(&mut self, slots: &[u32], total: usize, values: &ArrayRef) -> Result<(), StageError>;

    /// The memory that it holds beyond a fixed amount for each slot.
    fn bytes(&self) -> usize {
        0
    }

    /// One value for each slot.
    fn finish(self: Box<Self>) -> Result<ArrayRef, StageError>;
}

pub(super) fn new_fold(monoid: Monoid, data_type: &DataType) -> Result<Box<dyn Fold>, StageError> {
    Ok(match (monoid, data_type) {
        (Monoid::Sum, DataType::Int64) => Numbers::<Int64Type, _>::boxed(i64::checked_add),
        (Monoid::Min, DataType::Int64) => Numbers::<Int64Type, _>::boxed(|a, b| Some(a.min(b))),
        (Monoid::Max, DataType::Int64) => Numbers::<Int64Type, _>::boxed(|a, b| Some(a.max(b))),
        (Monoid::Sum, DataType::Float64) => Numbers::<Float64Type, _>::boxed(|a, b| Some(a + b)),
        (Monoid::Min, DataType::Float64) => Numbers::<Float64Type, _>::boxed(|a, b| Some(a.min(b))),
        (Monoid::Max, DataType::Float64) => Numbers::<Float64Type, _>::boxed(|a, b| Some(a.max(b))),
        (Monoid::Min, _) => Box::new(Extreme::new(Ordering::Less, data_type)?),
        (Monoid::Max, _) => Box::new(Extreme::new(Ordering::Greater, data_type)?),
        (Monoid::Concat, DataType::List(item)) => Box::new(Lists::new(item)),
        _ => return Err(StageError::permanent(format!("values of type {data_type} have no {monoid:?}"))),
    })
}

struct Numbers<T: ArrowPrimitiveType, F> {
    /// Gives `None` on overflow.
    operation: F,
    slots: Vec<Option<T::Native>>,
}

impl<T: ArrowPrimitiveType, F: Fn(T::Native, T::Native) -> Option<T::Native> + 'static> Numbers<T, F> {
    fn boxed(operation: F) -> Box<dyn Fold> {
        Box::new(Self { operation, slots: Vec::new() })
    }
}

impl<T: ArrowPrimitiveType, F: Fn(T::Native, T::Native) -> Option<T::Native>> Fold for Numbers<T, F> {
    fn add(&mut self, slots: &[u32], total: usize, values: &ArrayRef) -> Result<(), StageError> {
        self.slots.resize(total, None);
        let overflow = || StageError::permanent("a sum does not fit in a 64-bit integer. Sum the values as floats.");
        for (slot, value) in slots.iter().zip(values.as_primitive::<T>()) {
            let slot = &mut self.slots[*slot as usize];
            *slot = match (*slot, value) {
                (Some(sum), Some(value)) => Some((self.operation)(sum, value).ok_or_else(overflow)?),
                (sum, value) => sum.or(value),
            };
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef, StageError> {
        Ok(Arc::new(self.slots.into_iter().collect::<PrimitiveArray<T>>()))
    }
}

/// The least or greatest of values of any type, compared in Arrow's row format.
struct Extreme {
    wins: Ordering,
    converter: RowConverter,
    null: Vec<u8>,
    slots: Vec<Option<Vec<u8>>>,
    bytes: usize,
}

impl Extreme {
    fn new(wins: Ordering, data_type: &DataType) -> Result<Self, StageError> {
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
        let null = converter.convert_columns(&[new_null_array(data_type, 1)])?.row(0).data().to_vec();
        Ok(Self { wins, converter, null, slots: Vec::new(), bytes: 0 })
    }
}

impl Fold for Extreme {
    fn add(&mut self, slots: &[u32], total: usize, values: &ArrayRef) -> Result<(), StageError> {
        self.slots.resize(total, None);
        for (slot, value) in slots.iter().zip(&self.converter.convert_columns(std::slice::from_ref(values))?) {
            let (slot, value) = (&mut self.slots[*slot as usize], value.data());
            if value != self.null && slot.as_deref().is_none_or(|best| value.cmp(best) == self.wins) {
                let best = slot.get_or_insert_default();
                self.bytes += value.len().saturating_sub(best.capacity());
                value.clone_into(best);
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef, StageError> {
        let parser = self.converter.parser();
        let rows = self.slots.iter().map(|best| parser.parse(best.as_ref().unwrap_or(&self.null)));
        Ok(self.converter.convert_rows(rows)?.remove(0))
    }
}

/// Keeps the lists as they came, and copies their items once, at the end.
struct Lists {
    item: FieldRef,
    parts: Vec<(Vec<u32>, ListArray)>,
    total: usize,
    bytes: usize,
}

impl Lists {
    fn new(item: &FieldRef) -> Self {
        Self { item: Arc::clone(item), parts: Vec::new(), total: 0, bytes: 0 }
    }
}

impl Fold for Lists {
    fn add(&mut self, slots: &[u32], total: usize, values: &ArrayRef) -> Result<(), StageError> {
        self.total = total;
        self.bytes += values.to_data().get_slice_memory_size()?;
        self.parts.push((slots.to_vec(), values.as_list().clone()));
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef, StageError> {
        let mut items_by_slot = vec![Vec::new(); self.total];
        for (part, (slots, lists)) in self.parts.iter().enumerate() {
            for (row, slot) in slots.iter().enumerate().filter(|(row, _)| lists.is_valid(*row)) {
                let items = lists.value_offsets()[row]..lists.value_offsets()[row + 1];
                items_by_slot[*slot as usize].extend(items.map(|item| (part, item as usize)));
            }
        }
        let sources: Vec<_> = self.parts.iter().map(|(_, lists)| lists.values().as_ref()).collect();
        let offsets = OffsetBuffer::from_lengths(items_by_slot.iter().map(Vec::len));
        Ok(Arc::new(ListArray::try_new(self.item, offsets, interleave(&sources, &items_by_slot.concat())?, None)?))
    }
}
