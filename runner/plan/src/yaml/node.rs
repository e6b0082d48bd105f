//! YAML values, and ways to take them apart whose errors say what was expected and where.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub line: usize,
    pub value: Value,
    /// Whether an anchor is defined on it or in it.
    pub has_anchor: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
    List(Arc<[Node]>),
    /// Keys are text, as they were written.
    Mapping(Arc<IndexMap<String, Entry>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// The key's line.
    pub line: usize,
    pub node: Node,
}

/// In each method, `what` is the subject of the error's sentence.
impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null => "null",
            Value::Boolean(_) => "a boolean",
            Value::Integer(_) => "an integer",
            Value::Float(_) => "a float",
            Value::Text(_) => "text",
            Value::Bytes(_) => "bytes",
            Value::List(_) => "a list",
            Value::Mapping(_) => "a mapping",
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::at(self.line, message)
    }

    pub fn expected(&self, what: &str, expected: &str) -> Error {
        self.error(format!("{what} is {}; make it {expected}", self.kind()))
    }

    pub fn text(&self, what: &str) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected(what, "text, in quotes if need be")),
        }
    }

    /// Text that is not blank.
    pub fn name(&self, what: &str) -> Result<&str> {
        Some(self.text(what)?)
            .filter(|text| !text.trim().is_empty())
            .ok_or_else(|| self.error(format!("{what} is empty; give it a value")))
    }

    pub fn boolean(&self, what: &str) -> Result<bool> {
        match self.value {
            Value::Boolean(value) => Ok(value),
            _ => Err(self.expected(what, "`true` or `false`")),
        }
    }

    /// A scalar as Python's `str` writes it, which is how Beam reads expressions and durations.
    pub fn python_text(&self) -> Option<String> {
        match &self.value {
            Value::Text(text) => Some(text.to_string()),
            Value::Integer(value) => Some(value.to_string()),
            Value::Float(value) => Some(format!("{value:?}")),
            Value::Boolean(value) => Some(if *value { "True" } else { "False" }.to_owned()),
            _ => None,
        }
    }

    pub fn list(&self, what: &str) -> Result<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.expected(what, "a list")),
        }
    }

    /// A list's items, or else the value itself.
    pub fn one_or_many(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn as_mapping(&self) -> Option<Mapping<'_>> {
        match &self.value {
            Value::Mapping(entries) => Some(Mapping { line: self.line, entries: Some(entries) }),
            _ => None,
        }
    }

    pub fn mapping(&self, what: &str) -> Result<Mapping<'_>> {
        self.as_mapping().ok_or_else(|| self.expected(what, "a mapping of `key: value`"))
    }

    /// The value that this text names among `choices`.
    pub fn choice<T: Copy>(&self, kind: &str, choices: &[(&str, T)]) -> Result<T> {
        let name = self.text(&format!("the {kind}"))?;
        let chosen = choices.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        chosen.ok_or_else(|| Error::unknown(self.line, kind, name, choices.iter().map(|(known, _)| *known)))
    }

    pub fn to_json(&self) -> Result<serde_json::Value> {
        Ok(match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Boolean(value) => (*value).into(),
            Value::Integer(value) => (*value).into(),
            Value::Float(value) if value.is_finite() => (*value).into(),
            Value::Float(_) | Value::Bytes(_) => return Err(self.error("JSON has no such value; remove it")),
            Value::Text(text) => text.as_ref().into(),
            Value::List(items) => items.iter().map(Node::to_json).collect::<Result<_>>()?,
            Value::Mapping(entries) => {
                entries.iter().map(|(key, entry)| Ok((key, entry.node.to_json()?))).collect::<Result<_>>()?
            }
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Mapping<'a> {
    pub line: usize,
    entries: Option<&'a IndexMap<String, Entry>>,
}

impl<'a> Mapping<'a> {
    pub fn entries(self) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        self.entries.into_iter().flatten().map(|(key, entry)| (key.as_str(), entry))
    }

    /// A key whose value is null counts as absent.
    pub fn get(self, key: &str) -> Option<&'a Node> {
        Some(&self.entries?.get(key)?.node).filter(|node| !node.is_null())
    }

    pub fn require(self, key: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| Error::at(self.line, format!("`{key}` is missing or has no value; add it")))
    }

    /// The mapping under `key`, which is empty if the key is absent.
    pub fn nested(self, key: &str) -> Result<Mapping<'a>> {
        self.get(key).map_or(Ok(Self { line: self.line, entries: None }), |node| node.mapping(&format!("`{key}`")))
    }

    pub fn only(self, known: &[&str]) -> Result<Self> {
        match self.entries().find(|(key, _)| !known.contains(key)) {
            Some((key, entry)) => Err(Error::unknown(entry.line, "key", key, known.iter().copied())),
            None => Ok(self),
        }
    }

    /// Refuses a key that Beam knows. `reason` continues a sentence that starts with the key.
    pub fn refuse(self, key: &str, reason: &str) -> Result<Self> {
        match self.entries.and_then(|entries| entries.get(key)) {
            Some(entry) => Err(Error::at(entry.line, format!("`{key}` {reason}"))),
            None => Ok(self),
        }
    }
}
