//! Arithmetic that can fail, at the speed of arithmetic that cannot: one pass computes every row and notes whether any
//! failed, and only then does a second pass find out which.

use std::sync::Arc;

use arrow::array::{ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::buffer::NullBuffer;

use crate::rows::{Exception, Output, Rows};
use crate::value::Value;

/// The error is an [`Exception`]'s reason.
pub(crate) type Checked<T> = Result<T, &'static str>;

pub(crate) const OVERFLOW: &str = "OverflowError: the result does not fit in a 64-bit integer";
pub(crate) const ZERO_DIVISOR: &str = "ZeroDivisionError: division by zero";

pub(crate) fn add(a: i64, b: i64) -> Checked<i64> {
    a.checked_add(b).ok_or(OVERFLOW)
}

pub(crate) fn subtract(a: i64, b: i64) -> Checked<i64> {
    a.checked_sub(b).ok_or(OVERFLOW)
}

pub(crate) fn multiply(a: i64, b: i64) -> Checked<i64> {
    a.checked_mul(b).ok_or(OVERFLOW)
}

pub(crate) fn divisor<T: Default + PartialEq>(b: T) -> Checked<T> {
    if b == T::default() { Err(ZERO_DIVISOR) } else { Ok(b) }
}

/// Rounds towards zero.
pub(crate) fn quotient(a: i64, b: i64) -> Checked<i64> {
    a.checked_div(divisor(b)?).ok_or(OVERFLOW)
}

/// Has the sign of `a`.
pub(crate) fn remainder(a: i64, b: i64) -> Checked<i64> {
    Ok(a.wrapping_rem(divisor(b)?))
}

/// The kernel that applies `op` to two operands. A null gives a null.
pub(crate) fn binary<I: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    op: impl Fn(I::Native, I::Native) -> Checked<O::Native>,
) -> impl Fn(&[Value], &mut Rows) -> Output {
    move |operands, rows| {
        let (left, right) = (&operands[0], &operands[1]);
        let nulls = NullBuffer::union(left.nulls(rows.len()).as_ref(), right.nulls(rows.len()).as_ref());
        let [a, b] = [left, right].map(|operand| &operand.array.as_primitive::<I>().values()[..]);
        let op = &op;
        match (left.is_constant(), right.is_constant(), a, b) {
            (true, _, &[a], _) => collect::<O>(b.iter().map(move |&b| op(a, b)), nulls, rows),
            (_, true, _, &[b]) => collect::<O>(a.iter().map(move |&a| op(a, b)), nulls, rows),
            _ => collect::<O>(a.iter().zip(b).map(|(&a, &b)| op(a, b)), nulls, rows),
        }
    }
}

/// The kernel that applies `op` to one operand. A null gives a null.
pub(crate) fn unary<I: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    op: impl Fn(I::Native) -> Checked<O::Native>,
) -> impl Fn(&[Value], &mut Rows) -> Output {
    move |operands, rows| {
        let results = operands[0].array.as_primitive::<I>().values().iter().map(|&a| op(a));
        collect::<O>(results, operands[0].nulls(rows.len()), rows)
    }
}

fn collect<O: ArrowPrimitiveType>(
    results: impl Iterator<Item = Checked<O::Native>> + Clone,
    nulls: Option<NullBuffer>,
    rows: &mut Rows,
) -> Output {
    let mut any_failed = false;
    let values = results.clone().map(|result| {
        any_failed |= result.is_err();
        result.unwrap_or_default()
    });
    let values: Vec<_> = values.collect();
    if any_failed {
        for (row, result) in results.enumerate() {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                rows.attempt(row, || result.map_err(Exception::new));
            }
        }
    }
    Ok(Arc::new(PrimitiveArray::<O>::new(values.into(), nulls)))
}
