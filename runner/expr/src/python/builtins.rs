//! Python's built-in functions.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType::*;
use arrow::datatypes::{Float64Type, Int64Type};

use super::item::span;
use super::numbers::{float_to_int, parse_float, parse_int, round_float, round_int};
use super::operands::Operands;
use super::{compare, lists, repr, unknown_here};
use crate::Expr;
use crate::arithmetic::{OVERFLOW, binary, unary};
use crate::diagnostics::Result;

const NAMES: [&str; 14] =
    ["abs", "all", "any", "bool", "float", "int", "len", "max", "min", "repr", "round", "sorted", "str", "sum"];
const OTHERS: &str = "__import__ ascii bin bytearray bytes callable chr complex dict divmod enumerate eval filter format \
    frozenset getattr hasattr hash hex isinstance iter list map next oct ord pow range reversed set slice tuple type zip";

/// The name is checked first, since the arguments of an unknown function, as in `isinstance(x, int)`, may be no values.
pub(super) fn call(name: &str, arguments: impl FnOnce() -> Result<Vec<Expr>>) -> Result<Expr> {
    if !NAMES.contains(&name) {
        return Err(unknown_here("or unsupported function", name, NAMES, OTHERS));
    }
    let mut arguments = arguments()?;
    match (name, &arguments[..]) {
        ("str", [value]) => return repr::str(value.clone()),
        ("repr", [value]) => return repr::repr(value.clone()),
        ("min" | "max", [_, _, ..]) => return compare::extreme(name, arguments),
        ("sorted", [list]) => {
            return lists::sorted(list.clone(), Expr::literal(Arc::new(BooleanArray::from(vec![false]))));
        }
        ("round", [_, digits]) if digits.data_type().is_null() && digits.as_literal().is_some() => {
            arguments.truncate(1)
        }
        _ => {}
    }
    let operands = Operands::function(name, arguments).bools_as_ints();
    match (name, &operands.types()[..]) {
        ("int" | "round", [Int64]) => operands.kernel(Int64, |v, _| Ok(v[0].array.clone())),
        ("int", [Float64]) => operands.kernel(Int64, unary::<Float64Type, Int64Type>(float_to_int)),
        ("int", [Utf8]) => operands.kernel(Int64, |v, rows| {
            let text = v[0].texts();
            rows.map_numbers::<Int64Type>(|row| parse_int(text(row)))
        }),
        ("float", [Int64 | Float64]) => operands.widen(&Float64).kernel(Float64, |v, _| Ok(v[0].array.clone())),
        // A decimal goes by its digits, so that it is rounded only once.
        ("float", [Utf8 | Decimal128(..)]) => operands.widen(&Utf8).kernel(Float64, |v, rows| {
            let text = v[0].texts();
            rows.map_numbers::<Float64Type>(|row| parse_float(text(row)))
        }),
        ("abs", [Int64]) => operands.kernel(Int64, unary::<Int64Type, Int64Type>(|a| a.checked_abs().ok_or(OVERFLOW))),
        ("abs", [Float64]) => operands.kernel(Float64, unary::<Float64Type, Float64Type>(|a| Ok(a.abs()))),
        ("round", [Float64]) => {
            operands.kernel(Int64, unary::<Float64Type, Int64Type>(|a| float_to_int(a.round_ties_even())))
        }
        ("round", [Int64, Int64]) => operands.kernel(Int64, binary::<Int64Type, Int64Type>(round_int)),
        ("round", [Float64, Int64]) => operands.kernel(Float64, |v, rows| {
            let (float, digits) = (v[0].numbers::<Float64Type>(), v[1].numbers::<Int64Type>());
            let mut scratch = String::new();
            rows.map_numbers::<Float64Type>(|row| Ok(round_float(float(row), digits(row), &mut scratch)?))
        }),
        ("len", [Utf8]) => operands.kernel(Int64, |v, rows| {
            let (text, is_ascii) = (v[0].texts(), v[0].array.as_string::<i32>().is_ascii());
            rows.map_numbers::<Int64Type>(|row| {
                Ok(if is_ascii { text(row).len() } else { text(row).chars().count() } as i64)
            })
        }),
        ("len", [Binary]) => operands.kernel(Int64, |v, rows| {
            let bytes = v[0].array.as_binary::<i32>();
            rows.map_numbers::<Int64Type>(|row| Ok(bytes.value_length(row).into()))
        }),
        ("len", [Map(..)]) => operands.kernel(Int64, |v, rows| {
            let maps = v[0].array.as_map();
            rows.map_numbers::<Int64Type>(|row| Ok(maps.value_length(row).into()))
        }),
        ("len", [List(_)]) => operands.kernel(Int64, |v, rows| {
            let lists = v[0].array.as_list();
            rows.map_numbers::<Int64Type>(|row| Ok(span(lists, row).len() as i64))
        }),
        ("any" | "all", [List(_)]) => lists::any_or_all(operands, name == "all"),
        ("sum", [List(item)]) => lists::sum(operands, item.data_type()),
        ("min" | "max", [List(item)]) => lists::extreme(operands, item.data_type(), name == "max"),
        _ => operands.mismatch(),
    }
}
