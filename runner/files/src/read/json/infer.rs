//! Infers the types of JSON fields from a sample.
//!
//! A field with several kinds of value takes the commonest kind, and the other values become bad records. To make it a
//! string instead would let one stray `"n/a"` turn every sum over the field into a concatenation.

use indexmap::IndexMap;
use jiter::{Jiter, Peek};

use super::{check, float, integer, is_integer, jiter, next_record};
use crate::Error;
use crate::read::records::{Fault, Piece};
use crate::types::{Members, Type};

/// Counting nested ones. More are a sign of objects whose keys are data.
const MAX_FIELDS: usize = 10_000;

/// Takes pieces with the URLs of their files.
pub fn infer(sample: &[(Piece, String)]) -> Result<Members, Error> {
    let (mut records, mut fields, mut first_fault) = (Seen::default(), 0, None);
    for (piece, url) in sample {
        let mut at = 0;
        while let Some(range) = next_record(&piece.bytes, &mut at) {
            let offset = piece.offset + range.start as u64;
            let record = &piece.bytes[range];
            // Checked first, so that a malformed line does not add its first few fields to the schema.
            let result = check(record).and_then(|()| records.observe(&mut jiter(record), &mut fields));
            if let Err(fault) = result {
                first_fault.get_or_insert_with(|| fault.reason(url, offset, false));
            }
            if fields > MAX_FIELDS {
                let advice = "declare `schema` on the read with those that the pipeline needs";
                return Err(Error::cannot("read", url, format_args!("it has over {MAX_FIELDS} fields; {advice}")));
            }
        }
    }
    match first_fault {
        Some(reason) if records.objects == 0 => Err(Error::new(format!("the input has no JSON records: {reason}"))),
        _ => Ok(records.members()),
    }
}

/// The values that a field has had.
#[derive(Default)]
struct Seen {
    booleans: usize,
    numbers: usize,
    strings: usize,
    arrays: usize,
    objects: usize,
    beyond_integer: bool,
    has_fraction: bool,
    beyond_float: bool,
    items: Option<Box<Seen>>,
    members: IndexMap<String, Seen>,
}

impl Seen {
    fn observe(&mut self, parser: &mut Jiter, fields: &mut usize) -> Result<(), Fault> {
        match parser.peek()? {
            Peek::Null => parser.known_null()?,
            peek @ (Peek::True | Peek::False) => {
                parser.known_bool(peek)?;
                self.booleans += 1;
            }
            Peek::String => {
                parser.known_bytes()?;
                self.strings += 1;
            }
            Peek::Array => {
                self.arrays += 1;
                let mut next = parser.known_array()?;
                while next.is_some() {
                    self.items.get_or_insert_default().observe(parser, fields)?;
                    next = parser.array_step()?;
                }
            }
            Peek::Object => {
                self.objects += 1;
                let mut next = parser.known_object()?;
                while let Some(name) = next {
                    let member = self.members.get_index_of(name).unwrap_or_else(|| {
                        *fields += 1;
                        self.members.insert_full(name.to_owned(), Self::default()).0
                    });
                    self.members[member].observe(parser, fields)?;
                    next = parser.next_key()?;
                }
            }
            peek => {
                let number = parser.known_number_bytes(peek)?;
                self.numbers += 1;
                self.has_fraction |= !is_integer(number);
                self.beyond_integer |= integer(&mut jiter(number), peek).is_none();
                self.beyond_float |= float(number).is_none();
            }
        }
        Ok(())
    }

    fn kind(&self) -> Type {
        match self.objects.max(self.arrays).max(self.numbers).max(self.booleans).max(self.strings) {
            0 => Type::Null,
            most if most == self.objects => Type::Struct(self.members()),
            most if most == self.arrays => Type::List(Box::new(self.items.as_deref().map_or(Type::Null, Self::kind))),
            most if most == self.numbers && !self.beyond_integer => Type::Integer,
            most if most == self.numbers && self.has_fraction && !self.beyond_float => Type::Float,
            most if most == self.numbers => Type::Verbatim,
            most if most == self.booleans => Type::Boolean,
            _ => Type::String,
        }
    }

    fn members(&self) -> Members {
        self.members.iter().map(|(name, seen)| (name.clone(), seen.kind())).collect()
    }
}
