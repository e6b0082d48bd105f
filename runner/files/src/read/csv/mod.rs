//! CSV as in RFC 4180, with any line ending, and with a quote inside an unquoted field taken as text.

mod cells;
mod header;
mod split;
mod syntax;

use std::ops::Range;

use weirline_expr::{looks_like_name, suggest};

pub use self::header::Header;
pub use self::split::fetch;
use self::syntax::Tokenizer;
use super::columns::{Column, Values};
use super::records::{Cause, Fault, Parse, Piece, Projection};
use crate::Error;
use crate::types::{Members, Type};

/// Each column takes its commonest kind of value, and the columns are those of all the headers.
pub fn infer(sample: &[(Piece, Header)]) -> Result<Members, Error> {
    let first = sample.iter().map(|(_, header)| &header.names).find(|names| !names.is_empty());
    let first = first.into_iter().flat_map(|names| names.iter()).map(|name| (name.clone(), Type::Null)).collect();
    let mut seen = indexmap::IndexMap::<&String, cells::Seen>::new();
    for (piece, header) in sample {
        header.check_against(&first)?;
        let mut index = |name| {
            let entry = seen.entry(name);
            let index = entry.index();
            entry.or_default();
            index
        };
        let columns: Vec<_> = header.names.iter().map(&mut index).collect();
        let (mut tokenizer, mut at) = (header.tokenizer(), 0);
        while let Some(record) = tokenizer.next(&piece.bytes, &mut at) {
            if let Ok(record) = tokenizer.check(&piece.bytes[record], columns.len()) {
                columns
                    .iter()
                    .enumerate()
                    .for_each(|(field, column)| seen[*column].add(&tokenizer.field(record, field)));
            }
        }
    }
    Ok(seen.into_iter().map(|(name, seen)| (name.clone(), seen.kind())).collect())
}

/// Refuses a declared column that is in none of the input's `headers`, as it would only ever be null.
pub fn check_declared(declared: &Members, headers: &[&Header]) -> Result<(), Error> {
    let names: indexmap::IndexSet<_> =
        headers.iter().flat_map(|header| header.names.iter().map(String::as_str)).collect();
    let is_added = |name: &String| headers.iter().any(|header| header.options.filename_column.as_ref() == Some(name));
    let missing = declared.keys().find(|name| !names.contains(name.as_str()) && !is_added(name));
    let Some(missing) = missing.filter(|_| !names.is_empty()) else { return Ok(()) };
    let unused = names.into_iter().filter(|name| !declared.contains_key(*name) && looks_like_name(name));
    let advice = match suggest(missing, unused) {
        Some(close) => format!("did you mean `{close}`?"),
        None => "spell it as the header does, or remove it".to_owned(),
    };
    Err(Error::new(format!("the read's `schema` has the column `{missing}`, which no file's header has; {advice}")))
}

pub struct Parser {
    tokenizer: Tokenizer,
    names: Vec<String>,
    /// For each column.
    origins: Vec<Origin>,
    /// The fields of this file that the schema lacks, if they are wanted.
    unknown: Vec<usize>,
    declared: bool,
}

enum Origin {
    Field(usize),
    FileName(String),
    Absent,
}

impl Parser {
    pub fn new(header: &Header, projection: &Projection) -> Self {
        let names = header.names.to_vec();
        let origin = |wanted: &String| match names.iter().position(|name| name == wanted) {
            Some(field) => Origin::Field(field),
            None if header.options.filename_column.as_ref() == Some(wanted) => Origin::FileName(header.url.clone()),
            None => Origin::Absent,
        };
        let is_unknown =
            |field: &usize| projection.wants_unknown_fields() && !projection.known.contains_key(&names[*field]);
        Self {
            tokenizer: header.tokenizer(),
            origins: projection.wanted.keys().map(origin).collect(),
            unknown: (0..names.len()).filter(is_unknown).collect(),
            declared: projection.declared,
            names,
        }
    }
}

impl Parse for Parser {
    fn next(&mut self, bytes: &[u8], at: &mut usize) -> Option<Range<usize>> {
        self.tokenizer.next(bytes, at)
    }

    fn parse(&mut self, record: &[u8], columns: &mut [Column], _row: usize) -> Result<(), Fault> {
        let record = self.tokenizer.check(record, self.names.len())?;
        if let Some(field) = self.unknown.iter().find(|field| !self.tokenizer.field(record, **field).is_empty()) {
            return Err(Fault::new(Cause::UnknownField).within(&self.names[*field]));
        }
        for (column, origin) in columns.iter_mut().zip(&self.origins) {
            match origin {
                Origin::Field(field) => push(column, &self.tokenizer.field(record, *field), self.declared)
                    .map_err(|kind| Fault::mismatch(kind).within(&self.names[*field]))?,
                Origin::FileName(url) => push(column, url, true).map_err(Fault::mismatch)?,
                Origin::Absent => column.push_null(),
            }
        }
        Ok(())
    }
}

/// Gives the column's type if the cell is not of it. Only a declared type lets a number shed a `+` or leading zeros.
fn push<'a>(column: &'a mut Column, cell: &str, declared: bool) -> Result<(), &'a Type> {
    let trimmed = cell.trim_ascii();
    let number = || Some(trimmed).filter(|number| declared || !cells::is_code(number));
    match &mut column.values {
        Values::String(strings) if !cell.is_empty() => strings.push(cell),
        _ if trimmed.is_empty() => {
            column.push_null();
            return Ok(());
        }
        Values::Integer(values) => values.push(number().and_then(|number| number.parse().ok()).ok_or(&column.kind)?),
        Values::Float(values) => values.push(number().and_then(cells::float).ok_or(&column.kind)?),
        Values::Boolean(values) => values.push(cells::boolean(trimmed).ok_or(&column.kind)?),
        _ => return Err(&column.kind),
    }
    column.validity.append_non_null();
    Ok(())
}
