//! Python's `str` and `repr`.

use std::fmt::Write;

use arrow::datatypes::DataType::{self, *};

use super::item::{Item, items};
use super::{unicode, unsupported};
use crate::diagnostics::Result;
use crate::rows::{Output, Rows};
use crate::value::Value;
use crate::{Expr, type_name};

pub(super) fn str(value: Expr) -> Result<Expr> {
    match value.data_type() {
        Utf8 => Ok(Expr::call(vec![value], Utf8, |v, rows| match v[0].array.null_count() {
            0 => Ok(v[0].array.clone()),
            _ => write_each(&v[0], rows, |out, item| match item {
                Item::Str(text) => out.push_str(text),
                none => write_repr(out, none),
            }),
        })),
        _ => repr(value),
    }
}

pub(super) fn repr(value: Expr) -> Result<Expr> {
    fn is_printable(data_type: &DataType) -> bool {
        match data_type {
            List(item) => is_printable(item.data_type()),
            other => matches!(other, Null | Boolean | Int64 | Float64 | Utf8),
        }
    }
    if !is_printable(value.data_type()) {
        return Err(unsupported(&format!("turning {} into a string", type_name(value.data_type()))));
    }
    Ok(Expr::call(vec![value], Utf8, |v, rows| write_each(&v[0], rows, write_repr)))
}

fn write_each(value: &Value, rows: &mut Rows, write: impl Fn(&mut String, Item)) -> Output {
    rows.map_texts(|row, out| {
        write(out, Item::of(value, row));
        Ok(())
    })
}

fn write_repr(out: &mut String, item: Item) {
    match item {
        Item::None => out.push_str("None"),
        Item::Bool(truth) => out.push_str(if truth { "True" } else { "False" }),
        Item::Int(int) => out.push_str(itoa::Buffer::new().format(int)),
        Item::Float(float) => write_float(out, float),
        Item::Str(text) => write_quoted(out, text),
        Item::Bytes(_) => unreachable!("`repr` refuses bytes"),
        Item::List(lists, index) => {
            out.push('[');
            for (n, item) in items(lists, index).enumerate() {
                out.push_str(if n == 0 { "" } else { ", " });
                write_repr(out, item);
            }
            out.push(']');
        }
    }
}

/// Ryu has Python's digits. It differs in how it spells exponents, and in starting them one power of ten later.
pub(super) fn write_float(out: &mut String, float: f64) {
    if float.is_nan() {
        return out.push_str("nan");
    }
    out.push_str(if float.is_sign_negative() { "-" } else { "" });
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format(float.abs());
    if let Some((mantissa, exponent)) = text.split_once('e') {
        out.push_str(mantissa);
        write_exponent(out, exponent.parse().unwrap_or_default());
    } else if let Some(digits) = text.strip_prefix("0.0000") {
        let (first, rest) = digits.split_at(1);
        out.extend([first, if rest.is_empty() { "" } else { "." }, rest]);
        write_exponent(out, -5);
    } else {
        out.push_str(text);
    }
}

pub(super) fn write_exponent(out: &mut String, exponent: i32) {
    let _ = write!(out, "e{exponent:+03}");
}

pub(crate) fn write_quoted(out: &mut String, text: &str) {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    out.push(quote);
    for c in text.chars() {
        match c {
            '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if c == quote => out.extend(['\\', c]),
            _ if c.is_ascii_graphic() || unicode::is_printable(c) => out.push(c),
            _ => {
                let _ = match u32::from(c) {
                    code @ ..=0xff => write!(out, "\\x{code:02x}"),
                    code @ ..=0xffff => write!(out, "\\u{code:04x}"),
                    code => write!(out, "\\U{code:08x}"),
                };
            }
        }
    }
    out.push(quote);
}
