//! One element of an array as Python sees it, for the operations that look inside lists.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, AsArray, ListArray};
use arrow::datatypes::{DataType, Float64Type, Int64Type};

use crate::rows::Exception;
use crate::value::Value;

pub(super) fn class_name(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Null => "NoneType",
        DataType::Boolean => "bool",
        DataType::Int64 => "int",
        DataType::Float64 => "float",
        DataType::Utf8 => "str",
        DataType::Binary => "bytes",
        DataType::List(_) => "list",
        DataType::Struct(_) => "Row",
        DataType::Map(..) => "dict",
        DataType::Timestamp(..) => "datetime",
        DataType::Date32 => "date",
        DataType::Decimal128(..) => "Decimal",
        _ => "object",
    }
}

/// Whether [`Item`] can represent the values of a type.
pub(super) fn is_plain(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        List(item) => is_plain(item.data_type()),
        other => matches!(other, Null | Boolean | Int64 | Float64 | Utf8 | Binary),
    }
}

#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'a str),
    Bytes(&'a [u8]),
    List(&'a ListArray, usize),
}

impl<'a> Item<'a> {
    /// The array's type [`is_plain`].
    pub fn at(array: &'a dyn Array, index: usize) -> Self {
        match array.data_type() {
            _ if array.is_null(index) => Item::None,
            DataType::Boolean => Item::Bool(array.as_boolean().value(index)),
            DataType::Int64 => Item::Int(array.as_primitive::<Int64Type>().value(index)),
            DataType::Float64 => Item::Float(array.as_primitive::<Float64Type>().value(index)),
            DataType::Utf8 => Item::Str(array.as_string::<i32>().value(index)),
            DataType::Binary => Item::Bytes(array.as_binary::<i32>().value(index)),
            DataType::List(_) => Item::List(array.as_list(), index),
            _ => Item::None,
        }
    }

    pub fn of(value: &'a Value, row: usize) -> Self {
        Self::at(&*value.array, value.index(row))
    }

    pub fn equals(self, other: Item) -> bool {
        matches!((self, other), (Item::None, Item::None)) || matches!(self.order(other), Ok(Some(Ordering::Equal)))
    }

    /// `None` if either is NaN.
    pub fn order(self, other: Item) -> Result<Option<Ordering>, Exception> {
        Ok(match (self, other) {
            (Item::Bool(a), _) => Item::Int(a.into()).order(other)?,
            (_, Item::Bool(b)) => self.order(Item::Int(b.into()))?,
            (Item::Int(a), Item::Int(b)) => Some(a.cmp(&b)),
            (Item::Int(a), Item::Float(b)) => order_int_float(a, b),
            (Item::Float(a), Item::Int(b)) => order_int_float(b, a).map(Ordering::reverse),
            (Item::Float(a), Item::Float(b)) => a.partial_cmp(&b),
            (Item::Str(a), Item::Str(b)) => Some(a.cmp(b)),
            (Item::Bytes(a), Item::Bytes(b)) => Some(a.cmp(b)),
            (Item::List(a, i), Item::List(b, j)) => match items(a, i).zip(items(b, j)).find(|&(a, b)| !a.equals(b)) {
                Some((a, b)) => a.order(b)?,
                None => Some(span(a, i).len().cmp(&span(b, j).len())),
            },
            _ => return Err("TypeError: a list holds None, or values that have no order".into()),
        })
    }
}

/// Exact, though the integer may have no equal among the floats.
#[inline]
pub(super) fn order_int_float(int: i64, float: f64) -> Option<Ordering> {
    match (int as f64).partial_cmp(&float)? {
        Ordering::Equal => Some(i128::from(int).cmp(&(float as i128))),
        unequal => Some(unequal),
    }
}

/// Where a list's items are in `lists.values()`.
pub(super) fn span(lists: &ListArray, index: usize) -> Range<usize> {
    lists.offsets()[index] as usize..lists.offsets()[index + 1] as usize
}

pub(super) fn items(lists: &ListArray, index: usize) -> impl Iterator<Item = Item<'_>> {
    span(lists, index).map(|item| Item::at(&**lists.values(), item))
}
