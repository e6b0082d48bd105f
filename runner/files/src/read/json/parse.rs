//! Decodes JSON objects straight into columns.
//!
//! The lines of a file nearly always have the same keys in the same order and spelling. So each key remembers the one
//! that followed it, as the exact bytes between two values, and the usual cost of a key is to compare those.

use std::collections::HashMap;
use std::mem::take;
use std::ops::Range;

use jiter::{Jiter, Peek};

use super::{check, float, integer, jiter, next_record, not_an_object};
use crate::read::columns::{Column, Values};
use crate::read::records::{Cause, Fault, Parse, Projection};
use crate::types::{Members, Type};

/// Bounds what is remembered about objects whose keys never repeat.
const MAX_KEYS: usize = 16_384;

pub struct Parser {
    record: Object,
    /// Scratch space for unescaping strings.
    tape: Vec<u8>,
}

impl Parser {
    pub fn new(projection: &Projection) -> Self {
        let record = Object::new(&projection.wanted, projection.wants_unknown_fields(), !projection.declared);
        Self { record, tape: Vec::new() }
    }
}

impl Parse for Parser {
    #[inline]
    fn next(&mut self, bytes: &[u8], at: &mut usize) -> Option<Range<usize>> {
        next_record(bytes, at)
    }

    #[inline]
    fn parse(&mut self, record: &[u8], columns: &mut [Column], row: usize) -> Result<(), Fault> {
        let record = record.trim_ascii_start();
        if !record.starts_with(b"{") {
            return Err(not_an_object());
        }
        // To blame the schema for a record that no schema would fit would send the user the wrong way.
        let length = self
            .record
            .parse(record, columns, row, &mut self.tape)
            .map_err(|fault| check(record).err().unwrap_or(fault))?;
        if length < record.len() {
            jiter(&record[length..]).finish()?;
        }
        Ok(())
    }
}

struct Object {
    members: Members,
    /// For each member, the decoder of the objects in it, if it has any.
    nested: Vec<Option<Object>>,
    refuses_unknown_keys: bool,
    /// The first stands for the start of an object, and is never matched.
    keys: Vec<Key>,
    by_lead: HashMap<Box<[u8]>, usize>,
}

struct Key {
    /// From the `{` or the end of the value before, to the colon.
    lead: Box<[u8]>,
    member: Option<usize>,
    next: Option<usize>,
}

impl Object {
    fn new(members: &Members, refuses_unknown_keys: bool, nested_refuse: bool) -> Self {
        let nested = |mut kind: &Type| {
            while let Type::List(item) = kind {
                kind = item;
            }
            let Type::Struct(members) = kind else { return None };
            Some(Self::new(members, nested_refuse, nested_refuse))
        };
        Self {
            members: members.clone(),
            nested: members.values().map(nested).collect(),
            refuses_unknown_keys,
            keys: vec![Key { lead: Box::default(), member: None, next: None }],
            by_lead: HashMap::new(),
        }
    }

    /// Adds the object that `bytes` start with to `columns`, each of which has `row` rows, and gives its length.
    fn parse(&mut self, bytes: &[u8], columns: &mut [Column], row: usize, tape: &mut Vec<u8>) -> Result<usize, Fault> {
        if self.keys.len() > MAX_KEYS {
            self.keys.truncate(1);
            self.keys[0].next = None;
            self.by_lead.clear();
        }
        let (mut at, mut previous, mut filled) = (0, 0, 0);
        let length = loop {
            let rest = &bytes[at..];
            previous = match self.keys[previous].next {
                _ if rest.first() == Some(&b'}') => break at + 1,
                Some(next) if rest.starts_with(&self.keys[next].lead) => next,
                _ => match self.learn(rest, previous)? {
                    Lead::Key(key) => key,
                    Lead::End(length) => break at + length,
                },
            };
            let key = &self.keys[previous];
            at += key.lead.len();
            let Some(member) = key.member else {
                at += skip(&bytes[at..])?;
                continue;
            };
            let column = &mut columns[member];
            if column.len() > row {
                // Of a repeated key the last value counts, as in Python.
                column.truncate(row);
            } else {
                filled += 1;
            }
            at += value(&bytes[at..], column, &mut self.nested[member], tape)
                .map_err(|fault| fault.within(self.members.get_index(member).map_or("", |(name, _)| name)))?;
        };
        if filled < columns.len() {
            columns.iter_mut().filter(|column| column.len() == row).for_each(Column::push_null);
        }
        Ok(length)
    }

    /// Parses what follows the key `previous` and its value, and expects the same from now on.
    #[inline(never)]
    fn learn(&mut self, bytes: &[u8], previous: usize) -> Result<Lead, Fault> {
        let mut parser = jiter(bytes);
        let name = if previous == 0 { parser.known_object()? } else { parser.next_key()? };
        let member = match name {
            None => return Ok(Lead::End(parser.current_index())),
            Some(name) => match self.members.get_index_of(name) {
                None if self.refuses_unknown_keys => return Err(Fault::new(Cause::UnknownField).within(name)),
                member => member,
            },
        };
        let lead = parser.slice_to_current(0);
        let key = self.by_lead.get(lead).copied().unwrap_or_else(|| {
            self.by_lead.insert(lead.into(), self.keys.len());
            self.keys.push(Key { lead: lead.into(), member, next: None });
            self.keys.len() - 1
        });
        self.keys[previous].next = Some(key);
        Ok(Lead::Key(key))
    }
}

enum Lead {
    Key(usize),
    /// The object ends after this many bytes.
    End(usize),
}

#[inline]
fn skip(bytes: &[u8]) -> Result<usize, Fault> {
    let mut parser = jiter(bytes);
    match parser.peek()? {
        Peek::String => drop(parser.known_bytes()?),
        peek if peek.is_num() => drop(parser.known_number_bytes(peek)?),
        peek => parser.known_skip(peek)?,
    }
    Ok(parser.current_index())
}

/// Adds the value that `bytes` start with to `column`, and gives its length.
#[inline(always)]
fn value(bytes: &[u8], column: &mut Column, object: &mut Option<Object>, tape: &mut Vec<u8>) -> Result<usize, Fault> {
    let mut parser = jiter(bytes);
    let peek = parser.peek()?;
    let mismatch = || skip(bytes).err().unwrap_or_else(|| Fault::mismatch(&column.kind));
    let length = match (&mut column.values, peek) {
        (Values::Integer(values), _) if peek.is_num() => {
            values.push(integer(&mut parser, peek).ok_or_else(mismatch)?);
            parser.current_index()
        }
        (Values::String(strings), Peek::String) => {
            let start = parser.current_index();
            let mut parser = Jiter::with_tape(&bytes[start..], take(tape));
            strings.push(parser.known_str()?);
            let length = start + parser.current_index();
            *tape = parser.into_tape();
            length
        }
        (Values::Float(values), _) if peek.is_num() => {
            values.push(float(parser.known_number_bytes(peek)?).ok_or_else(mismatch)?);
            parser.current_index()
        }
        (Values::Boolean(values), Peek::True | Peek::False) => {
            values.push(parser.known_bool(peek)?);
            parser.current_index()
        }
        (_, Peek::Null) => {
            parser.known_null()?;
            column.push_null();
            return Ok(parser.current_index());
        }
        (Values::String(strings), _) if peek.is_num() && column.kind == Type::Verbatim => {
            strings.push(&String::from_utf8_lossy(parser.known_number_bytes(peek)?));
            parser.current_index()
        }
        (Values::List { offsets, items }, Peek::Array) => {
            let start = parser.current_index();
            let length = array(&bytes[start..], items, object, tape)?;
            offsets.push(items.len() as i32);
            start + length
        }
        (Values::Struct(members), Peek::Object) if let Some(object) = object => {
            let start = parser.current_index();
            start + object.parse(&bytes[start..], members, column.validity.len(), tape)?
        }
        _ => return Err(mismatch()),
    };
    column.validity.append_non_null();
    Ok(length)
}

fn array(bytes: &[u8], items: &mut Column, object: &mut Option<Object>, tape: &mut Vec<u8>) -> Result<usize, Fault> {
    let mut parser = jiter(bytes);
    let mut more = parser.known_array()?.is_some();
    let mut at = parser.current_index();
    while more {
        at += value(&bytes[at..], items, object, tape)?;
        let mut parser = jiter(&bytes[at..]);
        more = parser.array_step()?.is_some();
        at += parser.current_index();
    }
    Ok(at)
}
