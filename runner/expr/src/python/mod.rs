//! The everyday subset of Python. What compiles gives CPython's result or its exception; the rest is refused by name.

mod builtins;
mod compare;
mod format;
mod item;
mod lists;
mod methods;
mod numbers;
mod operands;
mod repr;
mod subscript;
mod unicode;

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, NullArray, StringArray};
use arrow::datatypes::{DataType, Schema};
use itertools::Itertools;
use ruff_python_ast::{self as ast, BoolOp, CmpOp, ConversionFlag, Expr as Syntax, Number, UnaryOp};
use ruff_text_size::{TextRange, TextSize};

pub(crate) use self::compare::compare;
use self::operands::{Operands, same_type};
pub(crate) use self::repr::write_quoted;
use crate::control::{case, short_circuit, truth};
use crate::diagnostics::{Result, find_field, refuse, unknown};
use crate::rows::booleans;
use crate::tree::check_depth;
use crate::{CompileError, Expr};

pub(crate) fn compile(source: &str, input: &Schema) -> Result<Expr> {
    Compiler { input, depth: 0 }.value(&parse(source)?)
}

pub(crate) fn predicate(source: &str, input: &Schema) -> Result<Expr> {
    Compiler { input, depth: 0 }.condition(&parse(source)?)
}

/// Beam puts the source in parentheses, so it may span lines.
fn parse(source: &str) -> Result<Syntax> {
    let whole = TextRange::up_to(TextSize::of(source));
    match ruff_python_parser::parse_parenthesized_expression_range(source, whole) {
        Ok(parsed) => Ok(parsed.into_expr()),
        Err(error) => {
            let offset = usize::from(error.location.start());
            let position = source.char_indices().take_while(|&(index, _)| index < offset).count() + 1;
            refuse!("not a valid Python expression, at character {position}: {}", error.error)
        }
    }
}

fn unsupported(construct: &str) -> CompileError {
    let message = format!(
        "{construct} is outside the supported subset of Python; rewrite it with what docs/expressions.md lists"
    );
    CompileError { message, needs_sdk: true }
}

/// Refuses a name that is not in the `subset`. It needs the SDK if it is among Python's `others`.
fn unknown_here<'a>(kind: &str, name: &str, subset: impl IntoIterator<Item = &'a str>, others: &str) -> CompileError {
    CompileError { needs_sdk: others.split(' ').any(|other| other == name), ..unknown(kind, name, subset) }
}

#[derive(Clone, Copy)]
struct Compiler<'a> {
    input: &'a Schema,
    depth: usize,
}

impl Compiler<'_> {
    fn deeper(self) -> Result<Self> {
        check_depth(self.depth + 1)?;
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// Only the truth of a condition matters, so its parts need not be of one type.
    fn condition(self, syntax: &Syntax) -> Result<Expr> {
        let inner = self.deeper()?;
        match syntax {
            Syntax::BoolOp(ast::ExprBoolOp { op, values, .. }) => {
                short_circuit(values.iter().map(|value| inner.condition(value)).try_collect()?, *op == BoolOp::Or)
            }
            Syntax::If(ast::ExprIf { test, body, orelse, .. }) => {
                case(vec![(inner.condition(test)?, inner.condition(body)?)], inner.condition(orelse)?)
            }
            _ => self.value(syntax)?.truthy(),
        }
        .check_size()
    }

    fn value(self, syntax: &Syntax) -> Result<Expr> {
        self.deeper()?.node(syntax)?.check_size()
    }

    fn values<'s>(self, syntax: impl IntoIterator<Item = &'s Syntax>) -> Result<Vec<Expr>> {
        syntax.into_iter().map(|syntax| self.value(syntax)).collect()
    }

    fn node(self, syntax: &Syntax) -> Result<Expr> {
        match syntax {
            Syntax::NoneLiteral(_) => Ok(none()),
            Syntax::BooleanLiteral(literal) => Ok(Expr::literal(Arc::new(BooleanArray::from(vec![literal.value])))),
            Syntax::NumberLiteral(literal) => number(&literal.value, 1),
            Syntax::StringLiteral(literal) => Ok(text(literal.value.to_str())),
            Syntax::BytesLiteral(literal) => {
                Ok(Expr::literal(Arc::new(BinaryArray::from_iter_values([literal.value.bytes().collect_vec()]))))
            }
            Syntax::FString(literal) => self.f_string(&literal.value),
            Syntax::Name(name) => Ok(Expr::column(find_field(self.input.fields(), &name.id)?.1)),
            Syntax::Attribute(access) => attribute(self.value(&access.value)?, &access.attr),
            Syntax::List(list) => lists::literal(self.values(&list.elts)?),
            Syntax::Subscript(subscript) => self.subscript(subscript),
            Syntax::Call(call) => self.call(call),
            Syntax::Compare(chain) => self.comparison(chain),
            Syntax::BinOp(binary) => {
                numbers::operator(binary.op, self.value(&binary.left)?, self.value(&binary.right)?)
            }
            Syntax::UnaryOp(ast::ExprUnaryOp { op, operand, .. }) => match (op, &**operand) {
                (UnaryOp::Not, _) => Ok(not(self.condition(operand)?)),
                (UnaryOp::USub, Syntax::NumberLiteral(literal)) => number(&literal.value, -1),
                _ => numbers::sign_operator(*op, self.value(operand)?),
            },
            Syntax::BoolOp(ast::ExprBoolOp { op, values, .. }) => {
                let operands = same_type(&format!("the operands of `{op}`"), self.values(values)?)?;
                Ok(short_circuit(operands, *op == BoolOp::Or))
            }
            Syntax::If(ast::ExprIf { test, body, orelse, .. }) => {
                let results = same_type("the branches of `if`", self.values([&**body, &**orelse])?)?;
                Ok(case(vec![(self.condition(test)?, results[0].clone())], results[1].clone()))
            }
            Syntax::Tuple(_) => Err(unsupported("a tuple as a value")),
            Syntax::Set(_) => Err(unsupported("a set as a value")),
            Syntax::Dict(_) => Err(unsupported("a dict")),
            Syntax::Lambda(_) => Err(unsupported("`lambda`")),
            Syntax::Named(_) => Err(unsupported("`:=`")),
            Syntax::Starred(_) => Err(unsupported("unpacking with `*`")),
            Syntax::ListComp(_) | Syntax::SetComp(_) | Syntax::DictComp(_) => Err(unsupported("a comprehension")),
            Syntax::Generator(_) => Err(unsupported("a generator expression")),
            Syntax::Await(_) | Syntax::Yield(_) | Syntax::YieldFrom(_) => Err(unsupported("`await` or `yield`")),
            Syntax::TString(_) => Err(unsupported("a t-string")),
            Syntax::EllipsisLiteral(_) => Err(unsupported("`...`")),
            Syntax::Slice(_) | Syntax::IpyEscapeCommand(_) => Err(unsupported("this syntax")),
        }
    }

    fn comparison(self, chain: &ast::ExprCompare) -> Result<Expr> {
        let mut links = Vec::new();
        let mut left = self.value(&chain.left)?;
        for (index, (&op, right)) in chain.ops.iter().zip(&chain.comparators).enumerate() {
            let is_last = index + 1 == chain.ops.len();
            if let (CmpOp::In | CmpOp::NotIn, Some(choices), true) = (op, display_elements(right), is_last) {
                let found = compare::one_of(left.clone(), self.values(choices)?)?;
                links.push(if op == CmpOp::In { found } else { not(found) });
            } else {
                let right = self.value(right)?;
                links.push(compare(op, std::mem::replace(&mut left, right.clone()), right)?);
            }
        }
        Ok(links.into_iter().exactly_one().unwrap_or_else(|links| short_circuit(links.collect(), false)))
    }

    fn subscript(self, subscript: &ast::ExprSubscript) -> Result<Expr> {
        let sequence = self.value(&subscript.value)?;
        let Syntax::Slice(slice) = &*subscript.slice else {
            return subscript::index(sequence, self.value(&subscript.slice)?);
        };
        let [start, stop, step] = [&slice.lower, &slice.upper, &slice.step]
            .map(|bound| bound.as_deref().map_or_else(|| Ok(none()), |bound| self.value(bound)));
        subscript::slice(sequence, [start?, stop?, step?])
    }

    fn call(self, call: &ast::ExprCall) -> Result<Expr> {
        let ast::Arguments { args, keywords, .. } = &call.arguments;
        let is_field = |name: &str| self.input.fields().find(name).is_some();
        match (&*call.func, &args[..], &keywords[..]) {
            (Syntax::Name(name), ..) if is_field(&name.id) => {
                refuse!("the field `{0}` hides the function `{0}`; rename the field in an earlier step", name.id)
            }
            (Syntax::Name(name), [list], [keyword])
                if name.id == "sorted" && keyword.arg.as_deref() == Some("reverse") =>
            {
                lists::sorted(self.value(list)?, self.condition(&keyword.value)?)
            }
            (_, _, [_, ..]) => Err(unsupported("a keyword argument")),
            (Syntax::Name(name), [operand], _) if name.id == "bool" => self.condition(operand),
            (Syntax::Name(name), ..) => builtins::call(&name.id, || self.values(args)),
            (Syntax::Attribute(method), ..) => {
                if let Syntax::Name(name) = &*method.value
                    && matches!(name.id.as_str(), "datetime" | "json" | "math" | "random" | "re" | "time" | "uuid")
                    && !is_field(&name.id)
                {
                    // Nor does Beam import any for an expression.
                    return Err(CompileError::new(unsupported(&format!("the module `{}`", name.id)).message));
                }
                let receiver = self.value(&method.value)?;
                match (method.attr.as_str(), &args[..]) {
                    (name @ ("startswith" | "endswith"), [Syntax::Tuple(affixes)]) if !affixes.is_empty() => {
                        let tests =
                            affixes.iter().map(|affix| methods::call(receiver.clone(), name, self.values([affix])?));
                        Ok(short_circuit(tests.try_collect()?, true))
                    }
                    (name, _) => methods::call(receiver, name, self.values(args)?),
                }
            }
            _ => Err(unsupported("calling anything but a built-in function or a method")),
        }
    }

    fn f_string(self, literal: &ast::FStringValue) -> Result<Expr> {
        let mut pieces = Vec::new();
        for part in literal.iter() {
            match part {
                ast::FStringPart::Literal(literal) => pieces.push(text(&literal.value)),
                ast::FStringPart::FString(inner) => {
                    for element in &inner.elements {
                        pieces.push(match element {
                            ast::InterpolatedStringElement::Literal(literal) => text(&literal.value),
                            ast::InterpolatedStringElement::Interpolation(field) => self.replacement(field)?,
                        });
                    }
                }
            }
        }
        Ok(Expr::call(pieces, DataType::Utf8, methods::concatenate))
    }

    fn replacement(self, field: &ast::InterpolatedElement) -> Result<Expr> {
        if field.debug_text.is_some() {
            return Err(unsupported("`=` in an f-string"));
        }
        let value = self.value(&field.expression)?;
        let value = match field.conversion {
            ConversionFlag::None => value,
            ConversionFlag::Str => repr::str(value)?,
            ConversionFlag::Repr => repr::repr(value)?,
            ConversionFlag::Ascii => return Err(unsupported("`!a` in an f-string")),
        };
        let mut spec = String::new();
        for element in field.format_spec.iter().flat_map(|spec| &spec.elements) {
            spec += &element.as_literal().ok_or_else(|| unsupported("a field inside a format spec"))?.value;
        }
        Ok(format::format(value, &spec)?.widen(&DataType::Utf8))
    }
}

/// The elements of a list, tuple or set that is written out.
fn display_elements(syntax: &Syntax) -> Option<&[Syntax]> {
    match syntax {
        Syntax::List(list) => Some(&list.elts),
        Syntax::Tuple(tuple) => Some(&tuple.elts),
        Syntax::Set(set) => Some(&set.elts),
        _ => None,
    }
}

fn attribute(row: Expr, name: &str) -> Result<Expr> {
    let operands = Operands::method(row, name, Vec::new());
    let (index, data_type) = match &operands.types()[0] {
        DataType::Struct(fields) => {
            find_field(fields, name).map(|(index, field)| (index, field.data_type().clone()))?
        }
        DataType::Null => return operands.mismatch(),
        DataType::Utf8 => return Err(unsupported(&format!("`.{name}` of a string without a call"))),
        other => return Err(unknown(&format!("attribute of {}:", item::class_name(other)), name, [])),
    };
    operands.kernel(data_type, move |row, _| Ok(row[0].array.as_struct().column(index).clone()))
}

fn number(number: &Number, sign: i8) -> Result<Expr> {
    match number {
        Number::Int(magnitude) => {
            let int =
                magnitude.as_u64().and_then(|magnitude| i64::try_from(i128::from(sign) * i128::from(magnitude)).ok());
            let Some(int) = int else { refuse!("{magnitude} does not fit in a 64-bit integer; write it as a float") };
            Ok(Expr::literal(Arc::new(Int64Array::from(vec![int]))))
        }
        Number::Float(float) => Ok(Expr::literal(Arc::new(Float64Array::from(vec![f64::from(sign) * float])))),
        Number::Complex { .. } => Err(unsupported("a complex number")),
    }
}

fn none() -> Expr {
    Expr::literal(Arc::new(NullArray::new(1)))
}

fn text(text: &str) -> Expr {
    Expr::literal(Arc::new(StringArray::from(vec![text])))
}

fn not(expr: Expr) -> Expr {
    expr.map(DataType::Boolean, |array, _| booleans(!&truth(array)))
}
