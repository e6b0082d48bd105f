//! Comparisons, `in` and `is`. `None` equals only itself and has no order, and NaN equals nothing.

use std::cmp::Ordering;

use arrow::array::AsArray;
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Float64Type, Int64Type};
use arrow::error::ArrowError;
use ruff_python_ast::CmpOp;

use super::item::{Item, class_name, is_plain, items, order_int_float};
use super::operands::{Operands, bool_as_int, same_type};
use super::{not, unsupported};
use crate::Expr;
use crate::control::select;
use crate::diagnostics::{Result, refuse};
use crate::rows::{Rows, booleans};
use crate::value::Value;

#[derive(Clone, Copy)]
enum Relation {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Relation {
    #[inline]
    fn holds(self, ordering: Option<Ordering>) -> bool {
        ordering.is_some_and(match self {
            Relation::Equal => Ordering::is_eq,
            Relation::Less => Ordering::is_lt,
            Relation::LessOrEqual => Ordering::is_le,
            Relation::Greater => Ordering::is_gt,
            Relation::GreaterOrEqual => Ordering::is_ge,
        })
    }

    /// Tests each row, where the operands' types are [`ordered`]. The bits of null rows mean nothing.
    fn test(self, left: &Value, right: &Value, rows: &mut Rows) -> Result<BooleanBuffer, ArrowError> {
        let len = rows.len();
        let (int, float) = (Value::numbers::<Int64Type>, Value::numbers::<Float64Type>);
        // Arrow's kernels put NaN and -0.0 in a total order, which Python does not.
        Ok(match (left.data_type(), right.data_type()) {
            (Float64, Float64) => self.each(len, float(left), float(right), |a, b| a.partial_cmp(&b)),
            (Int64, Float64) => self.each(len, int(left), float(right), order_int_float),
            (Float64, Int64) => {
                self.each(len, float(left), int(right), |a, b| order_int_float(b, a).map(Ordering::reverse))
            }
            (List(_), _) => rows.map_bits(|row| {
                let (a, b) = (Item::of(left, row), Item::of(right, row));
                Ok(if let Relation::Equal = self { a.equals(b) } else { self.holds(a.order(b)?) })
            }),
            _ => {
                let kernel = match self {
                    Relation::Equal => cmp::eq,
                    Relation::Less => cmp::lt,
                    Relation::LessOrEqual => cmp::lt_eq,
                    Relation::Greater => cmp::gt,
                    Relation::GreaterOrEqual => cmp::gt_eq,
                };
                let bits = kernel(left, right)?.into_parts().0;
                if left.is_constant() && right.is_constant() { left.spread(bits, len) } else { bits }
            }
        })
    }

    fn each<A, B>(
        self,
        len: usize,
        left: impl Fn(usize) -> A,
        right: impl Fn(usize) -> B,
        order: impl Fn(A, B) -> Option<Ordering>,
    ) -> BooleanBuffer {
        BooleanBuffer::collect_bool(len, |row| self.holds(order(left(row), right(row))))
    }
}

/// Whether `<` works between two types, once booleans are integers.
fn ordered(a: &DataType, b: &DataType) -> bool {
    match (a, b) {
        (Int64 | Float64, Int64 | Float64) => true,
        (List(_), List(_)) => is_plain(a) && is_plain(b),
        _ => a == b && !a.is_nested() && !a.is_null(),
    }
}

pub(crate) fn compare(op: CmpOp, left: Expr, right: Expr) -> Result<Expr> {
    let relation = match op {
        CmpOp::Eq => return one_of(left, vec![right]),
        CmpOp::NotEq => return one_of(left, vec![right]).map(not),
        CmpOp::In => return contains(left, right),
        CmpOp::NotIn => return contains(left, right).map(not),
        CmpOp::Is => return identical(left, right),
        CmpOp::IsNot => return identical(left, right).map(not),
        CmpOp::Lt => Relation::Less,
        CmpOp::LtE => Relation::LessOrEqual,
        CmpOp::Gt => Relation::Greater,
        CmpOp::GtE => Relation::GreaterOrEqual,
    };
    let complaint = move |classes: &[&str]| {
        format!("TypeError: '{op}' not supported between instances of '{}' and '{}'", classes[0], classes[1])
    };
    let operands = Operands::new(vec![left, right], complaint).bools_as_ints();
    match &operands.types()[..] {
        [a, b] if ordered(a, b) => {
            operands.kernel(Boolean, move |v, rows| booleans(relation.test(&v[0], &v[1], rows)?))
        }
        _ => operands.mismatch(),
    }
}

/// Python finds a string unequal to every number, so a field of the wrong type would silently match nothing.
fn check_can_equal(a: &DataType, b: &DataType) -> Result<()> {
    match (a, b) {
        (Utf8, other @ (Int64 | Float64 | Boolean)) | (other @ (Int64 | Float64 | Boolean), Utf8) => refuse!(
            "a string never equals a value of type {}; quote or unquote the constant, convert one side with `str`, \
             `int` or `float` in Python, or declare the field's type in the read's `schema`",
            crate::type_name(other)
        ),
        _ => Ok(()),
    }
}

/// Whether `value` equals any of `choices`.
pub(super) fn one_of(value: Expr, choices: Vec<Expr>) -> Result<Expr> {
    if value.as_literal().is_none() || choices.iter().any(|choice| choice.as_literal().is_none()) {
        // One choice that can be equal is enough, as in `code in ('7', 7)`.
        let types = choices.iter().map(Expr::data_type).filter(|choice| !choice.is_null());
        types.map(|choice| check_can_equal(value.data_type(), choice)).reduce(Result::or).transpose()?;
    }
    let operands: Vec<_> = [value].into_iter().chain(choices).map(bool_as_int).collect();
    let a = operands[0].data_type();
    for b in operands[1..].iter().map(Expr::data_type) {
        if !(a.is_null() || b.is_null() || ordered(a, b) || is_plain(a) && is_plain(b)) {
            return Err(unsupported(&format!("`==` between {} and {}", class_name(a), class_name(b))));
        }
    }
    Ok(Expr::call(operands, Boolean, |operands, rows| {
        let (value, len) = (&operands[0], rows.len());
        let mut found = BooleanBuffer::new_unset(len);
        for choice in &operands[1..] {
            let mut equal = match ordered(value.data_type(), choice.data_type()) {
                true => Relation::Equal.test(value, choice, rows)?,
                false => BooleanBuffer::new_unset(len),
            };
            if value.array.is_nullable() || choice.array.is_nullable() {
                let (a, b) = (value.present(len), choice.present(len));
                equal = &(&equal & &(&a & &b)) | &!&(&a | &b);
            }
            found = &found | &equal;
        }
        booleans(found)
    }))
}

/// `is`, which has a defined result only for `None`, `True` and `False`.
fn identical(left: Expr, right: Expr) -> Result<Expr> {
    match (left.data_type(), right.data_type()) {
        (Null, _) | (_, Null) | (Boolean, Boolean) => one_of(left, vec![right]),
        (Boolean, _) | (_, Boolean) => Ok(Expr::call(vec![left, right], Boolean, |v, rows| {
            booleans(!&(&v[0].present(rows.len()) | &v[1].present(rows.len())))
        })),
        _ => Err(unsupported("`is` with anything but None, True or False")),
    }
}

fn contains(needle: Expr, haystack: Expr) -> Result<Expr> {
    if let List(item) = haystack.data_type() {
        check_can_equal(needle.data_type(), item.data_type())?;
    }
    let operands = Operands::new(vec![needle, haystack], |classes| {
        format!("TypeError: 'in' cannot look for '{}' in '{}'", classes[0], classes[1])
    });
    match &operands.types()[..] {
        [Utf8, Utf8] => operands.kernel(Boolean, |v, rows| {
            let (needle, haystack) = (v[0].texts(), v[1].texts());
            booleans(rows.map_bits(|row| Ok(haystack(row).contains(needle(row)))))
        }),
        [needle, list @ List(_)] if is_plain(needle) && is_plain(list) => {
            operands.optional(0, needle).kernel(Boolean, |v, rows| {
                let lists = v[1].array.as_list();
                booleans(rows.map_bits(|row| {
                    let needle = Item::of(&v[0], row);
                    Ok(items(lists, v[1].index(row)).any(|item| item.equals(needle)))
                }))
            })
        }
        [needle, List(_) | Map(..) | Struct(_) | Binary] => {
            Err(unsupported(&format!("`in` with {} in {}", class_name(needle), crate::type_name(&operands.types()[1]))))
        }
        _ => operands.mismatch(),
    }
}

/// `min` or `max` of two or more arguments. The first of equals wins.
pub(super) fn extreme(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let beats = if name == "min" { Relation::Less } else { Relation::Greater };
    let operands = Operands::function(name, same_type(&format!("the arguments of {name}()"), arguments)?);
    let data_type = operands.types().swap_remove(0);
    if !ordered(&data_type, &data_type) {
        return operands.mismatch();
    }
    operands.kernel(data_type, move |operands, rows| {
        let mut best = operands[0].clone();
        for next in &operands[1..] {
            best = Value::column(select(&beats.test(next, &best, rows)?, next, &best)?);
        }
        Ok(best.array)
    })
}
