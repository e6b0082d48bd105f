//! Python's operators, and its rounding and parsing of numbers. An integer that leaves 64 bits fails its row.

use std::fmt::Write;

use arrow::array::AsArray;
use arrow::datatypes::DataType::*;
use arrow::datatypes::{Float64Type, Int64Type};
use ruff_python_ast::{Operator, UnaryOp};

use super::operands::Operands;
use super::{lists, methods, unicode, unsupported};
use crate::Expr;
use crate::arithmetic::{Checked, OVERFLOW, add, binary, divisor, multiply, quotient, remainder, subtract, unary};
use crate::diagnostics::{Result, refuse};
use crate::rows::Exception;
use crate::types::common_type;

/// Every integer up to this magnitude is also a float.
const EXACT_FLOAT_LIMIT: u64 = 1 << f64::MANTISSA_DIGITS;

pub(super) fn operator(op: Operator, left: Expr, right: Expr) -> Result<Expr> {
    let exponent = right.as_literal().and_then(|literal| Some(literal.as_primitive_opt::<Int64Type>()?.value(0)));
    let both_bools = *left.data_type() == Boolean && *right.data_type() == Boolean;
    let operands = Operands::new(vec![left, right], move |classes| {
        format!("TypeError: unsupported operand type(s) for {op}: '{}' and '{}'", classes[0], classes[1])
    });
    let operands = operands.bools_as_ints();
    match (op, &operands.types()[..]) {
        (Operator::Add, [Int64, Int64]) => ints(operands, add),
        (Operator::Sub, [Int64, Int64]) => ints(operands, subtract),
        (Operator::Mult, [Int64, Int64]) => ints(operands, multiply),
        (Operator::Div, [Int64, Int64]) => operands.kernel(Float64, binary::<Int64Type, Float64Type>(divide_ints)),
        (Operator::FloorDiv, [Int64, Int64]) => {
            ints(operands, |a, b| Ok(quotient(a, b)? - i64::from(rounds_up(a, b)?)))
        }
        (Operator::Mod, [Int64, Int64]) => {
            ints(operands, |a, b| Ok(remainder(a, b)? + if rounds_up(a, b)? { b } else { 0 }))
        }
        (Operator::Pow, [Int64, Int64]) => match exponent {
            Some(0..) => ints(operands, power_ints),
            Some(_) => floats(operands, power),
            None => refuse!("int ** int gives an int or a float by the exponent's sign; write float(base) ** exponent"),
        },
        (Operator::BitAnd | Operator::BitOr | Operator::BitXor, [Int64, Int64]) => {
            let bits = match op {
                Operator::BitAnd => ints(operands, |a, b| Ok(a & b)),
                Operator::BitOr => ints(operands, |a, b| Ok(a | b)),
                _ => ints(operands, |a, b| Ok(a ^ b)),
            };
            if both_bools { bits.map(Expr::truthy) } else { bits }
        }
        (Operator::RShift, [Int64, Int64]) => ints(operands, |a, b| Ok(a >> shift_count(b)?.min(63))),
        (Operator::LShift, [Int64, Int64]) => {
            ints(operands, |a, b| (i128::from(a) << shift_count(b)?.min(64)).try_into().map_err(|_| OVERFLOW))
        }
        (_, [Int64 | Float64, Int64 | Float64]) => match op {
            Operator::Add => floats(operands, |a, b| Ok(a + b)),
            Operator::Sub => floats(operands, |a, b| Ok(a - b)),
            Operator::Mult => floats(operands, |a, b| Ok(a * b)),
            Operator::Div => floats(operands, |a, b| Ok(a / divisor(b)?)),
            Operator::FloorDiv => floats(operands, |a, b| Ok(divmod(a, divisor(b)?).0)),
            Operator::Mod => floats(operands, |a, b| Ok(divmod(a, divisor(b)?).1)),
            Operator::Pow => floats(operands, power),
            _ => operands.mismatch(),
        },
        (Operator::Add, [Utf8, Utf8]) => operands.kernel(Utf8, methods::concatenate),
        (Operator::Add, [a @ List(_), b @ List(_)]) => match common_type(a, b) {
            Some(list) => operands.widen(&list).kernel(list, lists::concatenate),
            None => Err(unsupported("`+` of lists whose items differ in type")),
        },
        (Operator::Mult, [Utf8, Int64]) => operands.kernel(Utf8, |v, rows| methods::repeat(&v[0], &v[1], rows)),
        (Operator::Mult, [Int64, Utf8]) => operands.kernel(Utf8, |v, rows| methods::repeat(&v[1], &v[0], rows)),
        (Operator::Mult, [List(_), Int64] | [Int64, List(_)]) => Err(unsupported("repeating a list with `*`")),
        (Operator::Mod, [Utf8, _]) => {
            let message = "formatting with `%` is not supported natively; use an f-string".into();
            Err(crate::CompileError { message, needs_sdk: true })
        }
        _ => operands.mismatch(),
    }
}

/// `+x`, `-x` or `~x`.
pub(super) fn sign_operator(op: UnaryOp, operand: Expr) -> Result<Expr> {
    let complaint = move |classes: &[&str]| format!("TypeError: bad operand type for unary {op}: '{}'", classes[0]);
    let operands = Operands::new(vec![operand], complaint).bools_as_ints();
    match (op, &operands.types()[0]) {
        (UnaryOp::UAdd, number @ (Int64 | Float64)) => operands.kernel(number.clone(), |v, _| Ok(v[0].array.clone())),
        (UnaryOp::USub, Int64) => operands.kernel(Int64, unary::<Int64Type, Int64Type>(|a| subtract(0, a))),
        (UnaryOp::USub, Float64) => operands.kernel(Float64, unary::<Float64Type, Float64Type>(|a| Ok(-a))),
        (UnaryOp::Invert, Int64) => operands.kernel(Int64, unary::<Int64Type, Int64Type>(|a| Ok(!a))),
        _ => operands.mismatch(),
    }
}

fn ints(operands: Operands, op: impl Fn(i64, i64) -> Checked<i64> + Send + Sync + 'static) -> Result<Expr> {
    operands.kernel(Int64, binary::<Int64Type, Int64Type>(op))
}

fn floats(operands: Operands, op: impl Fn(f64, f64) -> Checked<f64> + Send + Sync + 'static) -> Result<Expr> {
    operands.widen(&Float64).kernel(Float64, binary::<Float64Type, Float64Type>(op))
}

/// Whether division towards zero gives more than the floor.
fn rounds_up(a: i64, b: i64) -> Checked<bool> {
    Ok(remainder(a, b)? != 0 && (a < 0) != (b < 0))
}

fn shift_count(count: i64) -> Checked<i64> {
    if count < 0 { Err("ValueError: negative shift count") } else { Ok(count) }
}

/// Rounds once, where converting large operands first would round twice.
#[inline]
fn divide_ints(a: i64, b: i64) -> Checked<f64> {
    let (dividend, by) = (a.unsigned_abs(), divisor(b)?.unsigned_abs());
    if dividend.max(by) <= EXACT_FLOAT_LIMIT {
        return Ok(a as f64 / b as f64);
    }
    let shift = 63 + dividend.leading_zeros();
    let (scaled, by) = (u128::from(dividend) << shift, u128::from(by));
    // The lowest bit stands for any remainder, so that a near tie is not taken for one.
    let magnitude = ((scaled / by) | u128::from(scaled % by != 0)) as f64 / (1_u128 << shift) as f64;
    Ok(if (a < 0) == (b < 0) { magnitude } else { -magnitude })
}

fn divmod(a: f64, b: f64) -> (f64, f64) {
    let mut rest = a % b;
    let mut times = (a - rest) / b;
    if rest == 0.0 {
        rest = 0.0_f64.copysign(b);
    } else if (rest < 0.0) != (b < 0.0) {
        rest += b;
        times -= 1.0;
    }
    // `times` is whole but for rounding error.
    let whole = times.floor() + f64::from(times - times.floor() > 0.5);
    (if times == 0.0 { 0.0_f64.copysign(a / b) } else { whole }, rest)
}

fn power_ints(base: i64, exponent: i64) -> Checked<i64> {
    // Past 64 only 0, 1 and -1 fit, and for those only the parity matters.
    base.checked_pow(exponent.min(64 + exponent % 2) as u32).ok_or(OVERFLOW)
}

fn power(base: f64, exponent: f64) -> Checked<f64> {
    match base.powf(exponent) {
        result if result.is_finite() || !base.is_finite() || !exponent.is_finite() => Ok(result),
        _ if base == 0.0 => Err("ZeroDivisionError: 0.0 cannot be raised to a negative power"),
        result if result.is_nan() => Err("ValueError: the power of a negative number would be complex"),
        _ => Err("OverflowError: the power is too large for a float"),
    }
}

/// Rounds towards zero.
pub(super) fn float_to_int(float: f64) -> Checked<i64> {
    if float.is_nan() {
        return Err("ValueError: cannot convert float NaN to integer");
    }
    let limit = -(i64::MIN as f64);
    if (-limit..limit).contains(&float) { Ok(float as i64) } else { Err(OVERFLOW) }
}

pub(super) fn round_int(int: i64, digits: i64) -> Checked<i64> {
    let unit = 10_i128.pow(digits.clamp(-20, 0).unsigned_abs() as u32);
    let (units, rest) = (i128::from(int).div_euclid(unit), i128::from(int).rem_euclid(unit));
    let goes_up = 2 * rest > unit || 2 * rest == unit && units % 2 != 0;
    ((units + i128::from(goes_up)) * unit).try_into().map_err(|_| OVERFLOW)
}

/// Rounds the float's exact value to a decimal, halves to even.
pub(super) fn round_float(float: f64, digits: i64, scratch: &mut String) -> Checked<f64> {
    if !float.is_finite() || digits > 323 {
        return Ok(float);
    }
    if let Ok(digits @ 0..=15) = u32::try_from(digits) {
        let scale = 10_u64.pow(digits) as f64;
        let scaled = float * scale;
        // Here the product is too close to the exact one to lie on the other side of a half.
        if scaled.abs() < 1e12 && (scaled.fract().abs() - 0.5).abs() > 1e-3 {
            return Ok(scaled.round() / scale);
        }
    }
    let mut print = |text: std::fmt::Arguments| {
        scratch.clear();
        let _ = scratch.write_fmt(text);
        (scratch.parse().unwrap_or(f64::NAN), scratch.len() as i64)
    };
    let magnitude = float.abs();
    let rounded = match usize::try_from(digits) {
        Ok(digits) => print(format_args!("{magnitude:.digits$}")).0,
        Err(_) => {
            let whole_digits = print(format_args!("{:.0}", magnitude.trunc())).1;
            match whole_digits + digits {
                kept @ 1.. => print(format_args!("{magnitude:.*e}", kept as usize - 1)).0,
                0 if magnitude > print(format_args!("5e{}", whole_digits - 1)).0 => {
                    print(format_args!("1e{whole_digits}")).0
                }
                _ => 0.0,
            }
        }
    };
    if rounded.is_finite() { Ok(rounded.copysign(float)) } else { Err("OverflowError: rounded value too large") }
}

pub(super) fn parse_int(text: &str) -> Result<i64, Exception> {
    let invalid = || Exception::new("ValueError: invalid literal for int() with base 10").quoting(text);
    text.parse().or_else(|_| {
        let plain = plain_number(text).ok_or_else(invalid)?;
        let digits = plain.strip_prefix(['+', '-']).unwrap_or(&plain);
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        plain.parse().map_err(|_| if is_number { OVERFLOW.into() } else { invalid() })
    })
}

pub(super) fn parse_float(text: &str) -> Result<f64, Exception> {
    let float = text.parse().ok().or_else(|| plain_number(text)?.parse().ok());
    float.ok_or_else(|| Exception::new("ValueError: could not convert string to float").quoting(text))
}

/// Takes out what Python allows and Rust does not: space around, underscores between digits, and other scripts' digits.
fn plain_number(text: &str) -> Option<String> {
    let ascii: Vec<char> = text.trim().chars().map(|c| unicode::ascii_digit(c).unwrap_or(c)).collect();
    let is_digit = |index: usize| ascii.get(index).is_some_and(char::is_ascii_digit);
    let well_placed = |index: usize| ascii[index] != '_' || index > 0 && is_digit(index - 1) && is_digit(index + 1);
    (0..ascii.len()).all(well_placed).then(|| ascii.iter().filter(|&&c| c != '_').collect())
}
