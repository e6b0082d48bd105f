//! Operations on lists. Those that keep items only choose positions, so they work on items of any type.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, take};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Float64Type, Int64Type};
use arrow::error::ArrowError;
use itertools::Itertools;

use super::item::{Item, is_plain, span};
use super::operands::{Operands, same_type};
use crate::Expr;
use crate::arithmetic::OVERFLOW;
use crate::control::{true_rows, truth};
use crate::diagnostics::Result;
use crate::rows::{Exception, Output, Rows, booleans};
use crate::types::list_of;
use crate::value::Value;

/// Builds a list for each row. `push` appends a row's entries, and `items` turns all rows' entries into values.
pub(super) fn build<T>(
    rows: &mut Rows,
    mut push: impl FnMut(usize, &mut Vec<T>) -> Result<(), Exception>,
    items: impl FnOnce(Vec<T>) -> Output,
) -> Output {
    let (mut entries, mut lengths) = (Vec::new(), Vec::with_capacity(rows.len()));
    for row in 0..rows.len() {
        let start = entries.len();
        if rows.attempt(row, || push(row, &mut entries)).is_none() {
            entries.truncate(start);
        }
        lengths.push(entries.len() - start);
    }
    let offsets =
        OffsetBuffer::try_from_lengths(lengths).map_err(|_| ArrowError::OffsetOverflowError(entries.len()))?;
    let items = items(entries)?;
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, items, None)?))
}

/// Builds lists from the positions that `push` chooses among the items of `lists`.
pub(super) fn gather(
    lists: &ListArray,
    rows: &mut Rows,
    push: impl FnMut(usize, &mut Vec<u32>) -> Result<(), Exception>,
) -> Output {
    build(rows, push, |positions| take(lists.values(), &UInt32Array::from(positions), None))
}

/// Takes for each row the item of `lists` at the position that `choose` gives.
pub(super) fn pick(lists: &ListArray, rows: &mut Rows, choose: impl Fn(usize) -> Result<usize, Exception>) -> Output {
    let positions = (0..rows.len()).map(|row| rows.attempt(row, || Ok(choose(row)? as u32)));
    take(lists.values(), &positions.collect::<UInt32Array>(), None)
}

fn merge<'a>(sources: impl Iterator<Item = &'a ArrayRef>, positions: &[(usize, usize)]) -> Output {
    match &sources.map(AsRef::as_ref).collect_vec()[..] {
        [] => Ok(new_empty_array(&Null)),
        sources => interleave(sources, positions),
    }
}

pub(super) fn literal(items: Vec<Expr>) -> Result<Expr> {
    let items = same_type("the items of the list", items)?;
    let data_type = list_of(items.first().map_or(Null, |item| item.data_type().clone()));
    Ok(Expr::call(items, data_type, |items, rows| {
        let push = |row, positions: &mut Vec<_>| {
            positions.extend(items.iter().map(|item| item.index(row)).enumerate());
            Ok(())
        };
        build(rows, push, |positions| merge(items.iter().map(|item| &item.array), &positions))
    }))
}

pub(super) fn concatenate(operands: &[Value], rows: &mut Rows) -> Output {
    let lists = operands.iter().map(|operand| operand.array.as_list::<i32>()).collect_vec();
    let push = |row, positions: &mut Vec<_>| {
        for (source, operand) in operands.iter().enumerate() {
            positions.extend(span(lists[source], operand.index(row)).map(|item| (source, item)));
        }
        Ok(())
    };
    build(rows, push, |positions| merge(lists.iter().map(|lists| lists.values()), &positions))
}

pub(super) fn any_or_all(operands: Operands, all: bool) -> Result<Expr> {
    operands.kernel(Boolean, move |v, rows| {
        let lists = v[0].array.as_list();
        let truth = truth(lists.values());
        booleans(rows.map_bits(|row| Ok(span(lists, row).any(|item| truth.value(item) != all) != all)))
    })
}

pub(super) fn sum(operands: Operands, item: &DataType) -> Result<Expr> {
    const NONE: &str = "TypeError: sum() cannot add None";
    match item {
        Null | Boolean | Int64 => operands.widen(&list_of(Int64)).kernel(Int64, |v, rows| {
            let lists = v[0].array.as_list();
            let ints = lists.values().as_primitive::<Int64Type>();
            rows.map_numbers::<Int64Type>(|row| {
                let items = span(lists, row).map(|item| ints.is_valid(item).then(|| i128::from(ints.value(item))));
                Ok(items.sum::<Option<i128>>().ok_or(NONE)?.try_into().map_err(|_| OVERFLOW)?)
            })
        }),
        Float64 => operands.kernel(Float64, |v, rows| {
            let lists = v[0].array.as_list();
            let floats = lists.values().as_primitive::<Float64Type>();
            rows.map_numbers::<Float64Type>(|row| {
                let add = |sum, item| floats.is_valid(item).then(|| sum + floats.value(item));
                Ok(span(lists, row).try_fold(0.0, add).ok_or(NONE)?)
            })
        }),
        _ => operands.mismatch(),
    }
}

pub(super) fn extreme(operands: Operands, item: &DataType, is_max: bool) -> Result<Expr> {
    if !is_plain(item) {
        return operands.mismatch();
    }
    let better = Some(if is_max { Ordering::Greater } else { Ordering::Less });
    operands.kernel(item.clone(), move |v, rows| {
        let lists = v[0].array.as_list::<i32>();
        let item = |position| Item::at(&**lists.values(), position);
        pick(lists, rows, |row| {
            let mut positions = span(lists, row);
            let first = positions.next().ok_or("ValueError: an empty list has no min() or max()")?;
            positions
                .try_fold(first, |best, next| Ok(if item(next).order(item(best))? == better { next } else { best }))
        })
    })
}

pub(super) fn sorted(list: Expr, reverse: Expr) -> Result<Expr> {
    let data_type = list.data_type().clone();
    let operands =
        Operands::new(vec![list, reverse], |classes| format!("TypeError: sorted() cannot take this {}", classes[0]));
    if !matches!(&data_type, List(item) if is_plain(&data_type) && !item.data_type().is_nested()) {
        return operands.mismatch();
    }
    operands.kernel(data_type, |v, rows| {
        let (lists, reverse) = (v[0].array.as_list::<i32>(), true_rows(&v[1], rows.len()));
        let item = |position: &u32| Item::at(&**lists.values(), *position as usize);
        gather(lists, rows, |row, positions| {
            let start = positions.len();
            positions.extend(span(lists, v[0].index(row)).map(|position| position as u32));
            let positions = &mut positions[start..];
            for (a, b) in positions.iter().tuple_windows() {
                item(a).order(item(b))?.ok_or("ValueError: a list that holds NaN has no order")?;
            }
            positions.sort_by(|a, b| {
                let ordering = item(a).order(item(b)).ok().flatten().unwrap_or(Ordering::Equal);
                if reverse.value(row) { ordering.reverse() } else { ordering }
            });
            Ok(())
        })
    })
}
