//! YAML as PyYAML reads it, with the line of every value.
//!
//! Aliases share their anchor's value, and a document's size and depth are limited as if they were written out. So
//! code that walks a [`Node`] may recurse and copy freely.

mod node;
mod scalar;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

pub(crate) use self::node::{Entry, Mapping, Node, Value};
use crate::error::{Error, Result};

pub(crate) const MAX_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 64;

/// The text without its byte order mark, if it is not too long.
pub(crate) fn checked_text(text: &str) -> Result<&str> {
    if text.len() > MAX_BYTES {
        let message = format!("the pipeline is over {} MiB; move its data to files and read those", MAX_BYTES >> 20);
        return Err(Error::new(message));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// Reads one document. An empty one is null.
pub(crate) fn parse(text: &str) -> Result<Node> {
    let mut loader = Loader { parser: Parser::new_from_str(checked_text(text)?), anchors: HashMap::new() };
    let mut root = Node { line: 1, value: Value::Null, has_anchor: false };
    loop {
        match loader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => match loader.node(event, line, 0)?.node {
                Node { value: Value::Null, .. } => {}
                node if root.is_null() => root = node,
                _ => return Err(Error::at(line, "a second YAML document starts here; keep one pipeline in a file")),
            },
        }
    }
}

/// A node, with its size and height once aliases are written out.
#[derive(Clone)]
struct Measured {
    node: Node,
    size: usize,
    height: usize,
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Measured>,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                let advice = "check the indentation, and quote values that hold `: ` or ` #` or start with a symbol";
                Err(Error::at(error.marker().line(), format!("invalid YAML: {}; {advice}", error.info())))
            }
            None => Ok((Event::StreamEnd, 1)),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Measured> {
        check_limits(line, 0, depth)?;
        let mut this = Measured { node: Node { line, value: Value::Null, has_anchor: false }, size: 1, height: 0 };
        let anchor = match event {
            Event::Scalar(text, style, anchor, tag) => {
                this.size += text.len();
                this.node.value = scalar::resolve(&text, style == ScalarStyle::Plain, tag.as_deref())
                    .map_err(|message| Error::at(line, message))?;
                anchor
            }
            Event::SequenceStart(anchor, tag) => {
                check_tag(line, tag.as_deref(), "seq")?;
                this.node.value = self.list(&mut this, depth)?;
                anchor
            }
            Event::MappingStart(anchor, tag) => {
                check_tag(line, tag.as_deref(), "map")?;
                this.node.value = self.mapping(&mut this, depth)?;
                anchor
            }
            Event::Alias(anchor) => {
                let inside = || Error::at(line, "this alias is inside its own anchor; a value cannot hold itself");
                let mut shared = self.anchors.get(&anchor).ok_or_else(inside)?.clone();
                shared.node.has_anchor = false;
                return Ok(shared);
            }
            _ => return Err(Error::at(line, "invalid YAML: a value is missing; check the indentation")),
        };
        if anchor != 0 {
            this.node.has_anchor = true;
            self.anchors.insert(anchor, this.clone());
        }
        Ok(this)
    }

    fn child(&mut self, parent: &mut Measured, (event, line): (Event<'a>, usize), depth: usize) -> Result<Node> {
        let child = self.node(event, line, depth + 1)?;
        parent.size += child.size;
        parent.height = parent.height.max(child.height + 1);
        parent.node.has_anchor |= child.node.has_anchor;
        check_limits(line, parent.size, parent.height)?;
        Ok(child.node)
    }

    fn list(&mut self, this: &mut Measured, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items.into())),
                next => items.push(self.child(this, next, depth)?),
            }
        }
    }

    fn mapping(&mut self, this: &mut Measured, depth: usize) -> Result<Value> {
        let mut own = IndexMap::<String, Entry>::new();
        let mut entries = IndexMap::new();
        loop {
            let (key, is_plain, line) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(text, style, 0, None), line) => (text.into_owned(), style == ScalarStyle::Plain, line),
                (_, line) => return Err(Error::at(line, "a key must be plain or quoted text; quote this one")),
            };
            this.size += key.len();
            let next = self.next()?;
            let node = self.child(this, next, depth)?;
            if is_plain && key == "<<" {
                // Of several merged mappings the first wins, and the mapping's own keys win over all.
                for merged in node.one_or_many().iter().rev() {
                    entries.extend(merged.mapping("what `<<` merges")?.entries().map(|(k, v)| (k.into(), v.clone())));
                }
            } else if let Some(first) = own.insert(key.clone(), Entry { line, node }) {
                return Err(Error::at(line, format!("the key `{key}` is also on line {}; remove one", first.line)));
            }
        }
        entries.extend(own);
        Ok(Value::Mapping(Arc::new(entries)))
    }
}

fn check_limits(line: usize, size: usize, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::at(line, format!("values are nested over {MAX_DEPTH} deep; flatten them")));
    }
    if size > 2 * MAX_BYTES {
        return Err(Error::at(line, format!("aliases expand to over {} MiB; use fewer", (2 * MAX_BYTES) >> 20)));
    }
    Ok(())
}

fn check_tag(line: usize, tag: Option<&Tag>, allowed: &str) -> Result<()> {
    match tag {
        Some(tag) if !(tag.is_yaml_core_schema() && tag.suffix == allowed) => {
            Err(Error::at(line, scalar::unsupported(tag)))
        }
        _ => Ok(()),
    }
}
