//! JSON Lines: one object on each line that is not blank.

mod infer;
mod parse;

use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, NumberAny, NumberInt, Peek};

pub use self::infer::infer;
pub use self::parse::Parser;
use super::columns::keeps_digits;
use super::lines;
use super::records::{Fault, Piece};
use crate::Error;
use crate::listing::File;
use crate::types::MAX_DEPTH;

/// Refuses a file that is one JSON document, since some of its lines might pass for records.
pub async fn fetch(file: &File, range: Range<u64>) -> Result<Piece, Error> {
    let is_head = range.start == 0;
    let piece = lines::fetch(file, range).await?;
    let cause = match piece.bytes.trim_ascii_start() {
        _ if !is_head => return Ok(piece),
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => "it is a JSON array; `jq -c '.[]'`",
        [b'{', rest @ ..] if rest.starts_with(b"\n") || rest.starts_with(b"\r\n") => {
            "its objects span several lines; `jq -c .`"
        }
        _ => return Ok(piece),
    };
    Err(Error::cannot("read", &file.url, format_args!("{cause} converts it to JSON Lines, one object on each line")))
}

#[inline]
fn next_record(bytes: &[u8], at: &mut usize) -> Option<Range<usize>> {
    std::iter::from_fn(|| lines::next(bytes, at)).find(|line| !bytes[line.clone()].iter().all(u8::is_ascii_whitespace))
}

/// Accepts `NaN` and `Infinity`, which Python writes.
#[inline]
fn jiter(bytes: &[u8]) -> Jiter<'_> {
    Jiter::new(bytes).with_allow_inf_nan()
}

/// Not by `known_int`, which refuses an `i64` of 19 digits.
#[inline]
fn integer(parser: &mut Jiter, peek: Peek) -> Option<i64> {
    match parser.known_number(peek) {
        Ok(NumberAny::Int(NumberInt::Int(integer))) => Some(integer),
        _ => None,
    }
}

fn is_integer(number: &[u8]) -> bool {
    number.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-'))
}

/// The float that a JSON number stands for, unless it would overflow or an integer would lose digits.
fn float(number: &[u8]) -> Option<f64> {
    let float = jiter(number).next_float().ok()?;
    let fits =
        if is_integer(number) { keeps_digits(float, number) } else { !float.is_infinite() || number.ends_with(b"y") };
    fits.then_some(float)
}

/// Finds what is wrong with a record whatever the schema.
fn check(record: &[u8]) -> Result<(), Fault> {
    str::from_utf8(record).map_err(|_| Fault::not_utf8())?;
    let mut parser = jiter(record);
    if parser.peek()? != Peek::Object {
        return Err(not_an_object());
    }
    check_value(&mut parser, 0)?;
    Ok(parser.finish()?)
}

fn check_value(parser: &mut Jiter, depth: usize) -> Result<(), Fault> {
    match parser.peek()? {
        Peek::Array | Peek::Object if depth == MAX_DEPTH => {
            return Err(Fault::malformed(format!("it nests deeper than the limit of {MAX_DEPTH} levels; flatten it")));
        }
        Peek::Array => {
            let mut more = parser.known_array()?.is_some();
            while more {
                check_value(parser, depth + 1)?;
                more = parser.array_step()?.is_some();
            }
        }
        Peek::Object => {
            let mut more = parser.known_object()?.is_some();
            while more {
                check_value(parser, depth + 1)?;
                more = parser.next_key()?.is_some();
            }
        }
        peek => parser.known_skip(peek)?,
    }
    Ok(())
}

fn not_an_object() -> Fault {
    Fault::malformed("it is not a JSON object; put one object on each line")
}

impl From<JiterError> for Fault {
    #[cold]
    fn from(error: JiterError) -> Self {
        match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => Self::not_utf8(),
            cause => Self::malformed(format!("it is not valid JSON ({cause}); put one whole object on each line")),
        }
    }
}
