//! What the line-based formats share: a parser fills columns one record at a time, and a bad record leaves no trace in
//! them.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use weirline_expr::shown_name;

use super::columns::Column;
use super::{BadRecord, CHUNK_ROWS, Chunk};
use crate::Error;
use crate::types::{self, Members, Type};

/// Whole records of a file.
#[derive(Default)]
pub struct Piece {
    /// Where `bytes` start in the file.
    pub offset: u64,
    pub bytes: Bytes,
}

/// The fields that a reader gives.
pub struct Projection {
    pub schema: SchemaRef,
    pub wanted: Members,
    /// All of the input's fields.
    pub known: Arc<Members>,
    /// Whether the user declared the types.
    pub declared: bool,
}

impl Projection {
    pub fn new(known: &Members, schema: SchemaRef, declared: bool) -> Result<Self, Error> {
        let wanted = schema.fields().iter().map(|field| match known.get(field.name()) {
            Some(kind) if kind.arrow() == *field.data_type() => Ok((field.name().clone(), kind.clone())),
            _ => Err(Error::new(format!("the input has no field `{}` of type {}", field.name(), field.data_type()))),
        });
        Ok(Self { wanted: wanted.collect::<Result<_, _>>()?, known: Arc::new(known.clone()), schema, declared })
    }

    /// Whether to pass over a field that the schema lacks would lose something that was asked for.
    pub fn wants_unknown_fields(&self) -> bool {
        !self.declared && self.wanted.len() == self.known.len()
    }
}

/// Why a record is bad. It is boxed so that the parsers' results stay small.
pub struct Fault(Box<(Vec<String>, Cause)>);

pub enum Cause {
    /// With the cause and the next step.
    Malformed(String),
    Mismatch(&'static str),
    UnknownField,
}

impl Fault {
    #[cold]
    pub fn new(cause: Cause) -> Self {
        Self(Box::new((Vec::new(), cause)))
    }

    pub fn malformed(cause: impl Into<String>) -> Self {
        Self::new(Cause::Malformed(cause.into()))
    }

    pub fn not_utf8() -> Self {
        Self::malformed("it is not valid UTF-8; save the file as UTF-8")
    }

    pub fn mismatch(expected: &Type) -> Self {
        Self::new(Cause::Mismatch(expected.name()))
    }

    /// Places the fault inside the field `name`.
    #[cold]
    pub fn within(mut self, name: &str) -> Self {
        self.0.0.insert(0, name.to_owned());
        self
    }

    /// Takes out of the field's path the names that may be a record's contents.
    fn withhold_names(&mut self, inferred: &Members) {
        let mut members = Some(inferred);
        for name in &mut self.0.0 {
            let shown = shown_name(name, members.into_iter().flat_map(Members::keys)).to_owned();
            members = members.and_then(|members| members.get(name)?.members());
            *name = shown;
        }
    }

    /// The field and the cause, without the advice that is for files. The schema must have been declared.
    pub fn of_lone_record(&self) -> String {
        let (path, cause) = &*self.0;
        let field = if path.is_empty() { String::new() } else { format!("field `{}`: ", path.join(".")) };
        match cause {
            Cause::Malformed(cause) => {
                format!("{field}{}", cause.rsplit_once("; ").map_or(&**cause, |(cause, _)| cause))
            }
            Cause::Mismatch(expected) => format!("{field}the value is not {expected}, as the read's `schema` says"),
            Cause::UnknownField => format!("{field}it is not in the read's `schema`"),
        }
    }

    pub fn reason(&self, url: &str, offset: u64, declared: bool) -> String {
        let (path, cause) = &*self.0;
        let field = if path.is_empty() { String::new() } else { format!(", field `{}`", path.join(".")) };
        let cause = match cause {
            Cause::Malformed(cause) => cause.clone(),
            Cause::Mismatch(expected) if declared => {
                format!("the value is not {expected}; correct the record or the read's `schema`")
            }
            Cause::Mismatch(expected) => format!(
                "the value is not {expected}, as inferred from a sample; correct it or declare `schema` on the read"
            ),
            Cause::UnknownField => {
                "the field is not in the sample that the schema was inferred from; declare `schema` on the read".into()
            }
        };
        format!("{url}, record at byte {offset}{field}: {cause}")
    }
}

pub trait Parse {
    /// Finds the next record at or after `*at`, and moves `*at` past it.
    fn next(&mut self, bytes: &[u8], at: &mut usize) -> Option<Range<usize>>;

    /// Adds the record that `next` has just found to the columns, each of which has `row` rows.
    fn parse(&mut self, record: &[u8], columns: &mut [Column], row: usize) -> Result<(), Fault>;
}

pub struct Chunks<P> {
    parser: P,
    url: String,
    piece: Piece,
    at: usize,
    columns: Vec<Column>,
    schema: SchemaRef,
    known: Arc<Members>,
    declared: bool,
}

impl<P> Chunks<P> {
    pub fn new(parser: P, url: &str, piece: Piece, projection: &Projection) -> Self {
        let columns = projection.wanted.values().map(Column::new).collect();
        let (schema, declared) = (projection.schema.clone(), projection.declared);
        Self { parser, url: url.to_owned(), piece, at: 0, columns, schema, known: projection.known.clone(), declared }
    }
}

impl<P: Parse> Iterator for Chunks<P> {
    type Item = Result<Chunk, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = &self.piece.bytes[..];
        let (mut rows, mut bad) = (0, Vec::new());
        while rows + bad.len() < CHUNK_ROWS
            && let Some(record) = self.parser.next(bytes, &mut self.at)
        {
            match self.parser.parse(&bytes[record.clone()], &mut self.columns, rows) {
                Ok(()) => rows += 1,
                Err(mut fault) => {
                    if !self.declared {
                        fault.withhold_names(&self.known);
                    }
                    self.columns.iter_mut().for_each(|column| column.truncate(rows));
                    let reason = fault.reason(&self.url, self.piece.offset + record.start as u64, self.declared);
                    bad.push(BadRecord { text: String::from_utf8_lossy(&bytes[record]).into_owned(), reason });
                }
            }
        }
        if rows + bad.len() == 0 {
            return None;
        }
        let columns = self.columns.iter_mut().map(Column::finish).collect::<Result<_, _>>();
        let rows = columns.and_then(|columns| types::batch(&self.schema, columns, rows));
        Some(rows.map(|rows| Chunk { rows, bad }).map_err(|error| Error::cannot("read", &self.url, error)))
    }
}
