//! The format specs of f-strings: `[[fill]align][sign][0][width][,|_][.precision][type]`.

use std::fmt::Write;
use std::iter::repeat_n;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Float64Type, Int64Type};
use itertools::Itertools;

use super::item::class_name;
use super::operands::Operands;
use super::repr::{self, write_exponent, write_float};
use super::unsupported;
use crate::Expr;
use crate::diagnostics::Result;

/// The greatest width or precision.
const MAX_COUNT: usize = 10_000;

pub(super) fn format(value: Expr, text: &str) -> Result<Expr> {
    if text.is_empty() {
        return repr::str(value);
    }
    let refusal = unsupported(&format!("the format spec `{text}` for {}", class_name(value.data_type())));
    let complaint =
        |classes: &[&str]| format!("TypeError: unsupported format string passed to {}.__format__", classes[0]);
    let operands = Operands::new(vec![value], complaint).bools_as_ints();
    let data_type = operands.types().swap_remove(0);
    let Some(spec) = Spec::parse(text, &data_type) else { return Err(refusal) };
    match (data_type, spec.kind) {
        (Null, _) => operands.mismatch(),
        (Utf8, None | Some('s')) if spec.sign.is_none() && spec.separator.is_none() && spec.align != '=' => operands
            .kernel(Utf8, move |v, rows| {
                let text = v[0].texts();
                rows.map_texts(|row, out| {
                    let text = text(row);
                    let cut = spec.precision.and_then(|precision| text.char_indices().nth(precision));
                    spec.pad(out, "", cut.map_or(text, |(end, _)| &text[..end]));
                    Ok(())
                })
            }),
        (Int64, None | Some('d' | 'b' | 'o' | 'x' | 'X'))
            if spec.precision.is_none() && (spec.separator.is_none() || matches!(spec.kind, None | Some('d'))) =>
        {
            operands.kernel(Utf8, move |v, rows| {
                let (int, mut digits) = (v[0].numbers::<Int64Type>(), String::new());
                rows.map_texts(|row, out| {
                    spec.write_int(&mut digits, int(row).unsigned_abs());
                    spec.finish_number(out, int(row) < 0, &mut digits);
                    Ok(())
                })
            })
        }
        (Float64, None) | (Int64 | Float64, Some('e' | 'E' | 'f' | 'F' | 'g' | 'G' | '%')) => {
            operands.widen(&Float64).kernel(Utf8, move |v, rows| {
                let (float, mut digits) = (v[0].numbers::<Float64Type>(), String::new());
                rows.map_texts(|row, out| {
                    let float = float(row);
                    spec.write_float(&mut digits, float.abs());
                    spec.finish_number(out, float.is_sign_negative() && !float.is_nan(), &mut digits);
                    Ok(())
                })
            })
        }
        _ => Err(refusal),
    }
}

#[derive(Clone, Copy)]
struct Spec {
    fill: char,
    align: char,
    sign: Option<char>,
    width: usize,
    separator: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

impl Spec {
    fn parse(text: &str, data_type: &DataType) -> Option<Self> {
        let is_align = |c: &char| "<>^=".contains(*c);
        let mut chars = text.chars().peekable();
        let fill = chars.next_if(|_| text.chars().nth(1).as_ref().is_some_and(is_align));
        let align = chars.next_if(is_align);
        let sign = chars.next_if(|c| "+- ".contains(*c));
        let zero = chars.next_if(|&c| c == '0' && fill.is_none());
        let count = |chars: &mut std::iter::Peekable<std::str::Chars>| {
            chars.peeking_take_while(char::is_ascii_digit).collect::<String>().parse().ok().filter(|&n| n <= MAX_COUNT)
        };
        let width = if chars.peek().is_some_and(char::is_ascii_digit) { count(&mut chars)? } else { 0 };
        let separator = chars.next_if(|c| ",_".contains(*c));
        let precision = if chars.next_if_eq(&'.').is_some() { Some(count(&mut chars)?) } else { None };
        let kind = chars.at_most_one().ok()?;
        let align = align.unwrap_or(match (data_type, zero) {
            (Utf8, _) => '<',
            (_, Some(_)) => '=',
            (_, None) => '>',
        });
        Some(Self { fill: fill.or(zero).unwrap_or(' '), align, sign, width, separator, precision, kind })
    }

    fn write_int(self, digits: &mut String, int: u64) {
        let _ = match self.kind {
            Some('b') => write!(digits, "{int:b}"),
            Some('o') => write!(digits, "{int:o}"),
            Some('x' | 'X') => write!(digits, "{int:x}"),
            _ => write!(digits, "{int}"),
        };
    }

    fn write_float(self, digits: &mut String, float: f64) {
        let float = if self.kind == Some('%') { float * 100.0 } else { float };
        let precision = self.precision.unwrap_or(6);
        match self.kind {
            _ if !float.is_finite() => write_float(digits, float),
            None if self.precision.is_none() => write_float(digits, float),
            Some('f' | 'F' | '%') => drop(write!(digits, "{float:.precision$}")),
            Some('e' | 'E') => {
                let exponent = write_mantissa(digits, float, precision);
                write_exponent(digits, exponent);
            }
            _ => write_general(digits, float, precision.max(1), self.kind.is_none()),
        }
        digits.extend(self.kind.filter(|&kind| kind == '%'));
    }

    /// Moves a number's `digits` to `out`, with its sign, separators and padding.
    fn finish_number(self, out: &mut String, is_negative: bool, digits: &mut String) {
        let sign = match self.sign {
            _ if is_negative => "-",
            Some('+') => "+",
            Some(' ') => " ",
            _ => "",
        };
        if self.kind.is_some_and(char::is_uppercase) {
            digits.make_ascii_uppercase();
        }
        let mut whole = digits.bytes().take_while(u8::is_ascii_digit).count();
        if let Some(separator) = self.separator.filter(|_| whole > 0) {
            // Zeros that pad a number are grouped with its digits.
            while (self.fill, self.align) == ('0', '=') && sign.len() + digits.len() + (whole - 1) / 3 < self.width {
                digits.insert(0, '0');
                whole += 1;
            }
            for group in 1..=(whole - 1) / 3 {
                digits.insert(whole - 3 * group, separator);
            }
        }
        self.pad(out, sign, digits);
        digits.clear();
    }

    fn pad(self, out: &mut String, sign: &str, text: &str) {
        let missing = self.width.saturating_sub(sign.len() + text.chars().count());
        let (before, between) = match self.align {
            '>' => (missing, 0),
            '^' => (missing / 2, 0),
            '=' => (0, missing),
            _ => (0, 0),
        };
        for (fill, part) in [(before, sign), (between, text), (missing - before - between, "")] {
            out.extend(repeat_n(self.fill, fill));
            out.push_str(part);
        }
    }
}

/// Writes scientific notation up to the `e`, and returns the exponent.
fn write_mantissa(digits: &mut String, float: f64, decimals: usize) -> i32 {
    let _ = write!(digits, "{float:.decimals$e}");
    let (end, exponent) = digits.split_once('e').map_or((0, 0), |(m, e)| (m.len(), e.parse().unwrap_or_default()));
    digits.truncate(end);
    exponent
}

/// The type `g`, or with `keeps_point` a precision with no type.
fn write_general(digits: &mut String, float: f64, significant: usize, keeps_point: bool) {
    let exponent = write_mantissa(digits, float, significant - 1);
    let is_fixed = (-4..significant as i32 - i32::from(keeps_point)).contains(&exponent);
    if is_fixed {
        digits.clear();
        let _ = write!(digits, "{float:.*}", (significant as i32 - 1 - exponent) as usize);
    }
    if digits.contains('.') {
        digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
    }
    if !is_fixed {
        write_exponent(digits, exponent);
    } else if keeps_point && !digits.contains('.') {
        digits.push_str(".0");
    }
}
