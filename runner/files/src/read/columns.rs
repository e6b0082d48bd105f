//! Builders of Arrow columns that, unlike Arrow's own, can take back a row that turns out to be bad.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, NullBufferBuilder};
use arrow::array::{StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use arrow::error::ArrowError;

use crate::types::{self, Type};

pub struct Column {
    pub kind: Type,
    /// Whoever adds to `values` adds to this too.
    pub validity: NullBufferBuilder,
    pub values: Values,
}

/// Offsets fit in `i32` because a split and its last record are far below 2 GiB.
pub enum Values {
    Null,
    Boolean(Vec<bool>),
    Integer(Vec<i64>),
    Float(Vec<f64>),
    String(Strings),
    List { offsets: Vec<i32>, items: Box<Column> },
    Struct(Vec<Column>),
}

pub struct Strings {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

impl Strings {
    #[inline]
    pub fn push(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
        self.offsets.push(self.bytes.len() as i32);
    }
}

impl Column {
    pub fn new(kind: &Type) -> Self {
        let values = match kind {
            Type::Boolean => Values::Boolean(Vec::new()),
            Type::Integer => Values::Integer(Vec::new()),
            Type::Float => Values::Float(Vec::new()),
            Type::String | Type::Verbatim => Values::String(Strings { offsets: vec![0], bytes: Vec::new() }),
            Type::List(item) => Values::List { offsets: vec![0], items: Box::new(Self::new(item)) },
            Type::Struct(members) => Values::Struct(members.values().map(Self::new).collect()),
            // No line-based format has the other types.
            _ => Values::Null,
        };
        Self { kind: kind.clone(), validity: NullBufferBuilder::new(0), values }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.validity.len()
    }

    pub fn push_null(&mut self) {
        self.validity.append_null();
        match &mut self.values {
            Values::Null => {}
            Values::Boolean(values) => values.push(false),
            Values::Integer(values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::String(strings) => strings.push(""),
            Values::List { offsets, items } => offsets.push(items.len() as i32),
            Values::Struct(members) => members.iter_mut().for_each(Self::push_null),
        }
    }

    /// Drops the rows from `rows` on, with whatever part of one has been added.
    pub fn truncate(&mut self, rows: usize) {
        self.validity.truncate(rows);
        match &mut self.values {
            Values::Null => {}
            Values::Boolean(values) => values.truncate(rows),
            Values::Integer(values) => values.truncate(rows),
            Values::Float(values) => values.truncate(rows),
            Values::String(Strings { offsets, bytes }) => {
                offsets.truncate(rows + 1);
                bytes.truncate(offsets[rows] as usize);
            }
            Values::List { offsets, items } => {
                offsets.truncate(rows + 1);
                items.truncate(offsets[rows] as usize);
            }
            Values::Struct(members) => members.iter_mut().for_each(|member| member.truncate(rows)),
        }
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let rows = self.len();
        let nulls = self.validity.finish();
        Ok(match (&mut self.values, &self.kind) {
            (Values::Boolean(values), _) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            (Values::Integer(values), _) => Arc::new(Int64Array::new(renew(values).into(), nulls)),
            (Values::Float(values), _) => Arc::new(Float64Array::new(renew(values).into(), nulls)),
            (Values::String(Strings { offsets, bytes }), _) => {
                Arc::new(StringArray::try_new(renew_offsets(offsets), renew(bytes).into(), nulls)?)
            }
            (Values::List { offsets, items }, _) => {
                let item = Arc::new(Field::new_list_field(items.kind.arrow(), true));
                Arc::new(ListArray::try_new(item, renew_offsets(offsets), items.finish()?, nulls)?)
            }
            (Values::Struct(columns), Type::Struct(members)) => {
                let arrays = columns.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(types::fields(members), arrays, nulls, rows)?)
            }
            _ => Arc::new(NullArray::new(rows)),
        })
    }
}

/// The next chunk is likely to be about as large as this one.
fn renew<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 8))
}

fn renew_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = renew(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}

/// Whether `float` has every digit of the integer that it was parsed from.
pub fn keeps_digits(float: f64, integer: &[u8]) -> bool {
    const ALWAYS_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let significant = integer.iter().position(|digit| (b'1'..=b'9').contains(digit)).unwrap_or(0);
    float.abs() < ALWAYS_EXACT || format!("{:.0}", float.abs()).as_bytes() == &integer[significant..]
}
