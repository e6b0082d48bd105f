//! SQL expressions: DataFusion parses, resolves and coerces them, and [`lower`] makes their failures per row.

mod catalog;
mod lower;

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion_common::{DFSchema, DataFusionError, TableReference};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast::{self, Visit, Visitor, visit_expressions_mut};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::{Token, Tokenizer};

use self::catalog::CATALOG;
use crate::diagnostics::{Result, find_field, refuse};
use crate::tree::check_depth;
use crate::types::list_of;
use crate::{CompileError, Expr, type_name};

/// Beam's name for the input.
const TABLE: &str = "PCOLLECTION";

pub(crate) fn compile(source: &str, input: &Schema) -> Result<Expr> {
    let mut syntax = match parse(source) {
        Ok(syntax) => syntax,
        Err(ParserError::RecursionLimitExceeded) => {
            refuse!("the expression nests too deep for the SQL parser; split it over several steps")
        }
        Err(ParserError::ParserError(error) | ParserError::TokenizerError(error)) => {
            refuse!("not a valid SQL expression: {error}")
        }
    };
    if let ControlFlow::Break(error) = syntax.visit(&mut Checker { input, depth: 0 }) {
        return Err(error);
    }
    let _ = visit_expressions_mut(&mut syntax, |syntax| {
        if let Some(remainder) = mod_as_operator(syntax) {
            *syntax = remainder;
        }
        ControlFlow::<()>::Continue(())
    });
    let schema = Arc::new(DFSchema::try_from_qualified_schema(TableReference::bare(TABLE), input)?);
    let options = ParserOptions::new().with_enable_ident_normalization(false).with_map_string_types_to_utf8view(false);
    let logical =
        SqlToRel::new_with_options(&*CATALOG, options).sql_to_expr(syntax, &schema, &mut PlannerContext::new())?;
    let context = SimplifyContext::builder().with_schema(schema.clone()).build();
    let logical = ExprSimplifier::new(context.clone()).coerce(logical, &schema)?;
    let expr = lower::lower(&logical, &context)?;
    let column_type = column_type(expr.data_type())?;
    lower::cast(expr, &column_type)
}

pub(crate) fn predicate(source: &str, input: &Schema) -> Result<Expr> {
    let expr = compile(source, input)?;
    match expr.data_type() {
        DataType::Boolean | DataType::Null => Ok(expr.truthy()),
        other => refuse!("a SQL condition must give a boolean, not {}; compare it with a value", type_name(other)),
    }
}

fn parse(source: &str) -> Result<ast::Expr, ParserError> {
    let tokens = Tokenizer::new(&GenericDialect, source).tokenize_with_location()?;
    // The parser does not count the levels of a type such as INT[][], and DataFusion recurses on them.
    if check_depth(tokens.iter().filter(|token| token.token == Token::LBracket).count()).is_err() {
        return Err(ParserError::RecursionLimitExceeded);
    }
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let syntax = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    Ok(syntax)
}

fn is_mod(function: &ast::Function) -> bool {
    function.name.to_string().eq_ignore_ascii_case("mod")
}

/// Calcite's `MOD(a, b)`, which DataFusion knows only as `a % b`.
fn mod_as_operator(syntax: &ast::Expr) -> Option<ast::Expr> {
    let ast::Expr::Function(function @ ast::Function { args: ast::FunctionArguments::List(list), .. }) = syntax else {
        return None;
    };
    let operand = |argument: &ast::FunctionArg| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(operand)) => Some(Box::new(operand.clone())),
        _ => None,
    };
    match &list.args[..] {
        [left, right] if is_mod(function) => {
            Some(ast::Expr::BinaryOp { left: operand(left)?, op: ast::BinaryOperator::Modulo, right: operand(right)? })
        }
        _ => None,
    }
}

/// Refuses what DataFusion would explain poorly or recurse on without bound.
struct Checker<'a> {
    input: &'a Schema,
    depth: usize,
}

impl Checker<'_> {
    fn check(&self, syntax: &ast::Expr) -> Result<()> {
        check_depth(self.depth)?;
        let field = match syntax {
            ast::Expr::Identifier(name) => name,
            ast::Expr::CompoundIdentifier(path) => &path[usize::from(path[0].value == TABLE)],
            ast::Expr::Function(function) if is_mod(function) => return Ok(()),
            ast::Expr::Function(function) => return CATALOG.check_function(&function.name.to_string()),
            _ => return Ok(()),
        };
        match find_field(self.input.fields(), &field.value) {
            Err(error) if field.quote_style == Some('"') => refuse!("{error} (SQL strings take single quotes)"),
            found => found.map(drop),
        }
    }
}

impl Visitor for Checker<'_> {
    type Break = CompileError;

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<CompileError> {
        ControlFlow::Break(CompileError::new("an expression cannot hold a query; use only its own row".into()))
    }

    fn pre_visit_expr(&mut self, syntax: &ast::Expr) -> ControlFlow<CompileError> {
        self.depth += 1;
        self.check(syntax).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<CompileError> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

/// The type in which a column holds one of DataFusion's.
fn column_type(data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match data_type {
        Null | Boolean | Timestamp(..) | Date32 | Decimal128(..) | Map(..) => data_type.clone(),
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Timestamp(TimeUnit::Millisecond, None),
        Dictionary(_, values) => column_type(values)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) => list_of(column_type(item.data_type())?),
        Struct(fields) => {
            let fields = fields.iter().map(|field| Ok(Field::new(field.name(), column_type(field.data_type())?, true)));
            Struct(fields.collect::<Result<_>>()?)
        }
        other if other.is_integer() => Int64,
        other if other.is_floating() => Float64,
        other => refuse!("a field cannot hold {}; CAST it to a number or to VARCHAR", type_name(other)),
    })
}

impl From<DataFusionError> for CompileError {
    fn from(error: DataFusionError) -> Self {
        Self::new(format!("cannot use this SQL expression: {}", error.find_root().message()))
    }
}
