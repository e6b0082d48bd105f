//! Beam YAML's expressions, compiled to run on Arrow batches.
//!
//! Every language compiles to the same typed tree. Evaluating it never fails as a whole: a row on which the
//! expression fails is reported, and the other rows get their values.

mod arithmetic;
mod control;
mod convert;
mod diagnostics;
mod generic;
mod json_schema;
mod names;
mod python;
mod rows;
mod sql;
mod tree;
mod types;
mod value;

use std::borrow::Cow;
use std::thread;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;

pub use crate::diagnostics::{CompileError, suggest};
use crate::diagnostics::{Result, refuse};
pub use crate::names::{looks_like_name, shown_name, withheld_fields};
pub use crate::tree::Expr;
pub use crate::types::type_name;

const MAX_SOURCE_BYTES: usize = 32 * 1024;

/// Holds the deepest syntax tree that [`MAX_SOURCE_BYTES`] can spell. Only the pages in use cost memory.
const COMPILER_STACK_BYTES: usize = 128 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Generic,
    Python,
    Sql,
}

#[derive(Clone, Debug)]
pub struct Evaluated {
    /// One for each row, of exactly [`Expr::data_type`]. Those of failed rows mean nothing.
    pub values: ArrayRef,
    /// In ascending order of rows, at most one for each.
    pub errors: Vec<RowError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowError {
    pub row: usize,
    /// Like Python's `repr` of the exception. It may quote values, so it is only for the dead-letter row.
    pub msg: String,
    /// For the job's status. It never holds a record's contents.
    pub reason: Cow<'static, str>,
}

impl Expr {
    pub fn compile(language: Language, source: &str, input: &Schema) -> Result<Expr> {
        within_limits(source, || match language {
            Language::Generic => generic::compile(source, input),
            Language::Python => python::compile(source, input),
            Language::Sql => sql::compile(source, input),
        })
    }

    /// Boolean and never null: Python's truthiness for Python and generic, null as false for SQL.
    pub fn predicate(language: Language, source: &str, input: &Schema) -> Result<Expr> {
        within_limits(source, || match language {
            Language::Generic => generic::compile(source, input).map(Expr::truthy),
            Language::Python => python::predicate(source, input),
            Language::Sql => sql::predicate(source, input),
        })
    }
}

/// Parsers recurse as deep as their input nests, so they get a bounded input and a stack of a known size.
fn within_limits(source: &str, compile: impl FnOnce() -> Result<Expr> + Send) -> Result<Expr> {
    if source.trim().is_empty() {
        refuse!("the expression is empty; write a field's name or a formula");
    }
    if source.len() > MAX_SOURCE_BYTES {
        refuse!("the expression is longer than {MAX_SOURCE_BYTES} bytes; split it over several steps");
    }
    thread::scope(|scope| match thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, compile) {
        Ok(compiler) => compiler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => refuse!("cannot start a thread to compile the expression: {error}"),
    })
}
