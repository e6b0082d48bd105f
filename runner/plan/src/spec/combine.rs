//! Combine's config, with its shorthands written out.

use weirline_expr::Language;

use super::{Expression, Name, expression, names};
use crate::error::{Error, Result, listed};
use crate::graph::CombineFn;
use crate::yaml::{Mapping, Node};

const BUILT_IN: &[(&str, CombineFn)] = &[
    ("sum", CombineFn::Sum),
    ("min", CombineFn::Min),
    ("max", CombineFn::Max),
    ("mean", CombineFn::Mean),
    ("count", CombineFn::Count),
    ("any", CombineFn::Any),
    ("all", CombineFn::All),
    ("group", CombineFn::Group),
    ("concat", CombineFn::Concat),
];

const SQL: &[(&str, CombineFn)] = &[
    ("sum", CombineFn::Sum),
    ("min", CombineFn::Min),
    ("max", CombineFn::Max),
    ("avg", CombineFn::Mean),
    ("count", CombineFn::Count),
];

#[derive(Clone, Debug)]
pub(crate) struct CombineSpec {
    pub group_by: Vec<Name>,
    pub aggregates: Vec<AggregateSpec>,
    pub is_sql: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct AggregateSpec {
    pub name: String,
    pub function: CombineFn,
    pub value: Expression,
}

impl CombineSpec {
    pub(super) fn parse(config: Mapping) -> Result<Self> {
        let language = expression::language(config)?;
        let is_sql = language == Language::Sql;
        let group_by = names(config.require("group_by")?, "a field in `group_by`")?;
        let combine = config.require("combine")?;
        let mut aggregates = Vec::new();
        for (name, entry) in combine.mapping("`combine`")?.entries() {
            if group_by.iter().any(|key| key.text == name) {
                return Err(Error::at(entry.line, format!("`{name}` is also in `group_by`; rename the aggregate")));
            }
            let (function, value) = function_and_value(&entry.node)?;
            let (function, value) = if is_sql {
                sql(function, value)?
            } else {
                built_in(name, function, value, language == Language::Python)?
            };
            aggregates.push(AggregateSpec { name: name.to_owned(), function, value });
        }
        if group_by.is_empty() && aggregates.is_empty() {
            return Err(combine.error("`group_by` and `combine` are both empty; add a field to one"));
        }
        Ok(Self { group_by, aggregates, is_sql })
    }
}

/// An aggregate is `FN`, `{fn: FN}` or `{fn: {type: FN}}`, and the mappings may have a `value`.
fn function_and_value(node: &Node) -> Result<(&Node, Option<&Node>)> {
    let Some(aggregate) = node.as_mapping() else { return Ok((node, None)) };
    let mut function = aggregate.only(&["fn", "value"])?.require("fn")?;
    if let Some(long_form) = function.as_mapping() {
        let reason = "is for a custom CombineFn, which needs Beam's Python SDK";
        function = long_form.refuse("config", reason).map_err(Error::for_sdk)?.only(&["type"])?.require("type")?;
    }
    Ok((function, aggregate.get("value")))
}

/// Beam evaluates `value` as Python even where the language is `generic`.
fn built_in(name: &str, function: &Node, value: Option<&Node>, is_python: bool) -> Result<(CombineFn, Expression)> {
    let text = function.text("the combine fn")?;
    if text.contains(['.', '(', ':']) {
        let error = function.error(format!(
            "the combine fn `{text}` is not built in, and a custom one needs a Beam SDK and `language: python`; the \
             native ones are {}, or with `language: sql`, SQL's",
            listed(BUILT_IN.iter().map(|(name, _)| *name))
        ));
        return Err(Error { needs_sdk: is_python, ..error });
    }
    let value = match value {
        Some(node) => Expression::parse(node, Language::Python)?,
        None => Expression { language: Language::Python, source: name.into(), output_type: None, line: function.line },
    };
    Ok((function.choice("combine fn", BUILT_IN)?, value))
}

fn sql(function: &Node, value: Option<&Node>) -> Result<(CombineFn, Expression)> {
    let text = function.text("the combine fn")?.trim();
    let (name, mut value) = match value {
        Some(node) => (text, Expression::parse(node, Language::Sql)?),
        None => {
            let advice = "write one call such as `sum(price)`, and compute with its result in a later MapToFields";
            let (name, source) =
                call(text).ok_or_else(|| function.error(format!("`{text}` is not one aggregate call; {advice}")))?;
            (
                name,
                Expression { language: Language::Sql, source: source.into(), output_type: None, line: function.line },
            )
        }
    };
    let Some((_, combine_fn)) = SQL.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        return Err(Error::unknown(function.line, "SQL aggregate", name, SQL.iter().map(|(name, _)| *name)));
    };
    let first_word = value.source.split([' ', '\n', '(']).next().unwrap_or_default();
    if first_word.eq_ignore_ascii_case("distinct") {
        return Err(function.error("`DISTINCT` is not supported; group by that field too in an earlier Combine"));
    }
    if *combine_fn == CombineFn::Count && value.source == "*" {
        value.source = "1".to_owned();
    }
    Ok((*combine_fn, value))
}

/// Splits `name(argument)`, unless the first bracket closes before the end, as in `sum(a) / sum(b)`.
fn call(text: &str) -> Option<(&str, &str)> {
    let (name, argument) = text.strip_suffix(')')?.split_once('(')?;
    let (mut depth, mut quote) = (0_usize, None);
    for character in argument.chars() {
        match (quote, character) {
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.checked_sub(1)?,
            (None, '\'' | '"' | '`') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
    }
    Some((name.trim(), argument.trim()))
}
