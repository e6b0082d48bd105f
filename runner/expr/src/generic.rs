//! Beam's `generic` language: a field, a literal, or one comparison of those. Beam runs it as Python.

use arrow::datatypes::Schema;
use ruff_python_ast::CmpOp;

use crate::diagnostics::{Result, find_field, refuse};
use crate::{Expr, python};

const OPERATOR_CHARS: [char; 4] = ['<', '>', '=', '!'];

pub(crate) fn compile(source: &str, input: &Schema) -> Result<Expr> {
    if let Some(atom) = atom(source, input) {
        return atom;
    }
    let operand = |text: &str| atom(text, input).unwrap_or_else(|| not_generic(text, source, input));
    match comparison(source) {
        Some((left, op, right)) => python::compare(op, operand(left.trim())?, operand(right.trim())?),
        None => not_generic(source, source, input),
    }
}

fn atom(text: &str, input: &Schema) -> Option<Result<Expr>> {
    if is_literal(text) {
        return Some(python::compile(text, input));
    }
    input.fields().find(text).map(|(_, field)| Ok(Expr::column(field)))
}

fn is_literal(text: &str) -> bool {
    if let Some(content) = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        return !content.contains(['"', '\\']);
    }
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    match magnitude.split_once('.') {
        Some((whole, fraction)) => !whole.is_empty() && digits(whole) && digits(fraction),
        None => digits(magnitude) && magnitude.parse::<i32>().is_ok(),
    }
}

fn comparison(source: &str) -> Option<(&str, CmpOp, &str)> {
    let (left, rest) = source.split_at(source.find(OPERATOR_CHARS)?);
    let right = rest.trim_start_matches(OPERATOR_CHARS);
    let op = match &rest[..rest.len() - right.len()] {
        "==" => CmpOp::Eq,
        "!=" => CmpOp::NotEq,
        "<" => CmpOp::Lt,
        "<=" => CmpOp::LtE,
        ">" => CmpOp::Gt,
        ">=" => CmpOp::GtE,
        _ => return None,
    };
    (!source.contains('\n')).then_some((left, op, right))
}

fn not_generic(part: &str, source: &str, input: &Schema) -> Result<Expr> {
    let is_name = part.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && part.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !matches!(part, "True" | "False" | "None");
    if is_name {
        find_field(input.fields(), part)?;
    }
    refuse!(
        "`{source}` is not a generic expression, which is a field, a small number, a \"string\" or one comparison of \
         those; set `language: python` or `language: sql`"
    )
}
