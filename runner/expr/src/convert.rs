//! Beam's `output_type`, which checks values and never changes what they mean.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;

use crate::diagnostics::{Result, refuse};
use crate::rows::Exception;
use crate::{Expr, type_name};

impl Expr {
    /// Widens values where nothing is lost, and fails the rows where something would be. Nulls pass.
    pub fn convert(self, to: &DataType) -> Result<Expr> {
        self.fit_to(to, false)
    }

    /// As [`Self::convert`], and nested fields that the value lacks become null.
    pub fn extend_to(self, to: &DataType) -> Result<Expr> {
        self.fit_to(to, true)
    }

    fn fit_to(self, to: &DataType, adds_fields: bool) -> Result<Expr> {
        if self.data_type() == to {
            return Ok(self);
        }
        if !can_fit(self.data_type(), to, adds_fields) {
            let (from, to) = (type_name(self.data_type()), type_name(to));
            refuse!("the expression gives {from}, not {to}; convert the value in the expression, or change the type");
        }
        let to = to.clone();
        Ok(self.map(to.clone(), move |array, rows| {
            let (values, inexact) = fit(array, &to)?;
            rows.fail_where(&inexact, |_| "TypeError: the integer is too large to be held exactly as a number".into());
            Ok(values)
        }))
    }

    /// Fails the rows whose value is null, as an `output_type` that is not nullable does.
    pub fn non_null(self) -> Expr {
        let exception = Exception::new(format!("TypeError: None violates schema {}", type_name(self.data_type())));
        self.clone().map(self.data_type().clone(), move |array, rows| {
            if let Some(nulls) = array.logical_nulls() {
                rows.fail_where(&!nulls.inner(), |_| exception.clone());
            }
            Ok(array.clone())
        })
    }
}

fn can_fit(from: &DataType, to: &DataType, adds_fields: bool) -> bool {
    match (from, to) {
        (Null, _) | (Boolean, Int64 | Float64) | (Int64, Float64) => true,
        (List(from), List(to)) => can_fit(from.data_type(), to.data_type(), adds_fields),
        (Struct(from), Struct(to)) => to.iter().all(|to| {
            from.find(to.name()).map_or(adds_fields, |(_, from)| can_fit(from.data_type(), to.data_type(), adds_fields))
        }),
        _ => from == to,
    }
}

/// The converted values, and which of them were rounded.
fn fit(array: &ArrayRef, to: &DataType) -> Result<(ArrayRef, BooleanBuffer), ArrowError> {
    let len = array.len();
    let mut inexact = BooleanBuffer::new_unset(len);
    let values: ArrayRef = match (array.data_type(), to) {
        (Null, _) => new_null_array(to, len),
        (Int64, Float64) => {
            let ints = array.as_primitive::<Int64Type>().values();
            inexact = BooleanBuffer::collect_bool(len, |i| ints[i] as f64 as i128 != i128::from(ints[i]));
            cast(array, to)?
        }
        (List(_), List(item)) => {
            let lists = array.as_list::<i32>();
            let (items, inexact_items) = fit(lists.values(), item.data_type())?;
            let offsets = lists.offsets();
            let any_inexact = |i: usize| (offsets[i]..offsets[i + 1]).any(|item| inexact_items.value(item as usize));
            inexact = BooleanBuffer::collect_bool(len, any_inexact);
            Arc::new(ListArray::try_new(item.clone(), offsets.clone(), items, lists.nulls().cloned())?)
        }
        (Struct(from), Struct(fields)) => {
            let mut columns = Vec::new();
            for field in fields {
                let Some((index, _)) = from.find(field.name()) else {
                    columns.push(new_null_array(field.data_type(), len));
                    continue;
                };
                let (column, inexact_column) = fit(array.as_struct().column(index), field.data_type())?;
                inexact = &inexact | &inexact_column;
                columns.push(column);
            }
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), len)?)
        }
        _ => cast(array, to)?,
    };
    Ok((values, array.nulls().map_or_else(|| inexact.clone(), |nulls| &inexact & nulls.inner())))
}
