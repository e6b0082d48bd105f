//! Expressions as a pipeline writes them, and their compilation with errors that point back at the text.

use arrow::datatypes::{DataType, Schema};
use weirline_expr::{CompileError, Expr, Language};

use super::json_type;
use crate::error::{Error, Result};
use crate::yaml::{Mapping, Node};

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pub language: Language,
    pub source: String,
    /// The type, and whether the value may be null.
    pub output_type: Option<(DataType, bool)>,
    pub line: usize,
}

impl Expression {
    /// Takes the source, or a mapping with `expression` and `output_type`.
    pub(super) fn parse(node: &Node, language: Language) -> Result<Self> {
        let (node, output_type) = match node.as_mapping() {
            Some(config) => {
                for key in ["callable", "path", "name"] {
                    config.refuse(key, "needs Beam's Python SDK").map_err(Error::for_sdk)?;
                }
                config.only(&["expression", "output_type"])?;
                let output_type = |node| Ok((json_type::parse(node)?, json_type::is_nullable(node)));
                (config.require("expression")?, config.get("output_type").map(output_type).transpose()?)
            }
            None => (node, None),
        };
        let source = node.python_text().ok_or_else(|| node.expected("the expression", "text, in quotes"))?;
        Ok(Self { language, source, output_type, line: node.line })
    }

    pub fn compile(&self, input: &Schema) -> Result<Expr> {
        let expr = self.located(Expr::compile(self.language, &self.source, input))?;
        match &self.output_type {
            Some((data_type, true)) => self.located(expr.convert(data_type)),
            Some((data_type, false)) => self.located(expr.convert(data_type)).map(Expr::non_null),
            None => Ok(expr),
        }
    }

    pub fn predicate(&self, input: &Schema) -> Result<Expr> {
        match self.output_type {
            Some(_) => Ok(self.compile(input)?.truthy()),
            None => self.located(Expr::predicate(self.language, &self.source, input)),
        }
    }

    pub fn located(&self, compiled: Result<Expr, CompileError>) -> Result<Expr> {
        compiled.map_err(|error| Error { needs_sdk: error.needs_sdk, ..Error::at(self.line, error.message) })
    }

    /// The expression compiled to `expr`, whose type its step cannot use.
    pub fn wrong_type(&self, expr: &Expr, advice: &str) -> Error {
        let found = weirline_expr::type_name(expr.data_type());
        Error::at(self.line, format!("`{}` has the type {found}; {advice}", self.source.trim()))
    }
}

pub(super) fn language(config: Mapping) -> Result<Language> {
    let Some(node) = config.get("language") else { return Ok(Language::Generic) };
    match node.text("`language`")? {
        "java" => return Err(node.error("the language `java` is not supported; use `python`, `sql` or `generic`")),
        "javascript" => return Err(node.error("the language `javascript` needs Beam's Python SDK").for_sdk()),
        _ => {}
    }
    let languages = [
        ("generic", Language::Generic),
        ("python", Language::Python),
        ("sql", Language::Sql),
        ("calcite", Language::Sql),
    ];
    node.choice("language", &languages)
}
