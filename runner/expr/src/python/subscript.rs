//! Indexing and slicing of lists, and of strings by code point.

use arrow::array::{Array, AsArray, Int64Array};
use arrow::datatypes::DataType::*;
use arrow::datatypes::Int64Type;

use super::item::span;
use super::operands::Operands;
use super::{lists, unsupported};
use crate::Expr;
use crate::diagnostics::{Result, refuse};
use crate::rows::Exception;
use crate::value::Value;

fn operands(sequence: Expr, keys: impl IntoIterator<Item = Expr>) -> Result<Operands> {
    match sequence.data_type() {
        Struct(_) => refuse!("a row cannot be indexed; write row.name"),
        Map(..) => refuse!("indexing a map is not supported in Python; write map['key'] with `language: sql`"),
        Binary => Err(unsupported("indexing bytes")),
        _ => Ok(Operands::new([sequence].into_iter().chain(keys).collect(), |classes| match classes[0] {
            class @ ("str" | "list") => format!("TypeError: {class} indices must be integers"),
            class => format!("TypeError: '{class}' object is not subscriptable"),
        })
        .bools_as_ints()),
    }
}

pub(super) fn index(sequence: Expr, index: Expr) -> Result<Expr> {
    let operands = operands(sequence, [index])?;
    match &operands.types()[..] {
        [Utf8, Int64] => operands.kernel(Utf8, |v, rows| {
            let (text, index) = (v[0].texts(), v[1].numbers::<Int64Type>());
            rows.map_texts(|row, out| {
                let found = match usize::try_from(index(row)) {
                    Ok(from_start) => text(row).chars().nth(from_start),
                    Err(_) => text(row).chars().nth_back(!index(row) as usize),
                };
                out.push(found.ok_or("IndexError: string index out of range")?);
                Ok(())
            })
        }),
        [List(item), Int64] => operands.kernel(item.data_type().clone(), |v, rows| {
            let (lists, index) = (v[0].array.as_list(), v[1].numbers::<Int64Type>());
            lists::pick(lists, rows, |row| {
                let mut positions = span(lists, v[0].index(row));
                let found = match usize::try_from(index(row)) {
                    Ok(from_start) => positions.nth(from_start),
                    Err(_) => positions.nth_back(!index(row) as usize),
                };
                Ok(found.ok_or("IndexError: list index out of range")?)
            })
        }),
        _ => operands.mismatch(),
    }
}

/// `bounds` are the start, the stop and the step.
pub(super) fn slice(sequence: Expr, bounds: [Expr; 3]) -> Result<Expr> {
    let operands = operands(sequence, bounds)?.optional(1, &Int64).optional(2, &Int64).optional(3, &Int64);
    match &operands.types()[..] {
        [Utf8, Int64, Int64, Int64] => operands.kernel(Utf8, |v, rows| {
            let (text, slice) = (v[0].texts(), slices(&v[1..]));
            let is_ascii = v[0].array.as_string::<i32>().is_ascii();
            let mut chars = Vec::new();
            rows.map_texts(|row, out| {
                let text = text(row);
                let slice = slice(row, if is_ascii { text.len() } else { text.chars().count() })?;
                if is_ascii && slice.step == 1 {
                    out.push_str(&text[slice.start as usize..][..slice.count as usize]);
                } else {
                    chars.clear();
                    chars.extend(text.chars());
                    out.extend(slice.positions().map(|position| chars[position]));
                }
                Ok(())
            })
        }),
        [list @ List(_), Int64, Int64, Int64] => operands.kernel(list.clone(), |v, rows| {
            let (lists, slice) = (v[0].array.as_list(), slices(&v[1..]));
            lists::gather(lists, rows, |row, positions| {
                let span = span(lists, v[0].index(row));
                positions.extend(slice(row, span.len())?.positions().map(|position| (span.start + position) as u32));
                Ok(())
            })
        }),
        _ => operands.mismatch(),
    }
}

struct Slice {
    start: i64,
    step: i64,
    count: i64,
}

impl Slice {
    fn new([start, stop, step]: [Option<i64>; 3], len: i64) -> Result<Self, Exception> {
        let step = step.unwrap_or(1).max(-i64::MAX);
        let (first, last) = match step {
            0 => return Err("ValueError: slice step cannot be zero".into()),
            1.. => (0, len),
            _ => (len - 1, -1),
        };
        let place = |bound: i64| (if bound < 0 { bound + len } else { bound }).clamp(first.min(last), first.max(last));
        let (start, stop) = (start.map_or(first, place), stop.map_or(last, place));
        let distance = ((stop - start) * step.signum()).max(0).unsigned_abs();
        Ok(Self { start, step, count: distance.div_ceil(step.unsigned_abs()) as i64 })
    }

    fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |n| (self.start + n * self.step) as usize)
    }
}

/// Gives a row's slice of a sequence of some length.
fn slices(bounds: &[Value]) -> impl Fn(usize, usize) -> Result<Slice, Exception> {
    let bounds = [0, 1, 2].map(|n| (&bounds[n], bounds[n].array.as_primitive::<Int64Type>()));
    move |row, len| {
        let bound = |(value, ints): (&Value, &Int64Array)| {
            let index = value.index(row);
            ints.is_valid(index).then(|| ints.value(index))
        };
        Slice::new(bounds.map(bound), len as i64)
    }
}
