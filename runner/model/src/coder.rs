//! Beam's standard coders, as far as a runner needs them: where each value ends.
//!
//! Decoding advances its input past what it read. No input makes it panic, or allocate for items that are not there.

mod row;
mod windowed;

pub use row::{RowReader, write_row};
pub use windowed::{Header, Timer, TimerSetting};

use crate::{StageError, Timestamp};

/// The most items of no bytes in one iterable. The input's length does not bound these, as it does all others.
const MAX_EMPTY_ITEMS: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CoderError {
    #[error("the bytes end in the middle of a value")]
    Truncated,
    #[error("the bytes are not a valid {0}")]
    Invalid(&'static str),
    #[error("an iterable has more than {MAX_EMPTY_ITEMS} items that take no bytes")]
    TooManyEmptyItems,
}

impl From<CoderError> for StageError {
    fn from(error: CoderError) -> Self {
        Self::permanent(format!("Cannot decode an element: {error}. Check that the step's output matches its coder."))
    }
}

/// Every value is in Beam's nested context. What the runner does not know is length-prefixed, and stays bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coder {
    /// `bytes`, `string_utf8` and `length_prefix`, which all start with their length.
    LengthPrefixed,
    Bool,
    VarInt,
    Double,
    Kv(Box<Coder>, Box<Coder>),
    Iterable(Box<Coder>),
    Nullable(Box<Coder>),
    ShardedKey(Box<Coder>),
    Window(WindowCoder),
    WindowedValue(Box<Coder>, WindowCoder),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowCoder {
    Global,
    Interval,
    /// `custom_window` around `length_prefix`: the window's last instant, then bytes that only the SDK can read.
    Custom,
}

impl Coder {
    /// The bytes of the next value.
    #[inline]
    pub fn take<'a>(&self, input: &mut &'a [u8]) -> Result<&'a [u8], CoderError> {
        let start = *input;
        self.skip(input)?;
        Ok(&start[..start.len() - input.len()])
    }

    fn skip(&self, input: &mut &[u8]) -> Result<(), CoderError> {
        match self {
            Self::LengthPrefixed => read_bytes(input).map(drop),
            Self::Bool => read_bool(input).map(drop),
            Self::VarInt => read_varint(input).map(drop),
            Self::Double => read_array::<8>(input).map(drop),
            Self::Kv(key, value) => key.skip(input).and_then(|()| value.skip(input)),
            Self::Iterable(item) => for_each_item(input, |input| item.skip(input)),
            Self::Nullable(value) => read_bool(input).and_then(|some| if some { value.skip(input) } else { Ok(()) }),
            Self::ShardedKey(key) => read_bytes(input).and_then(|_| key.skip(input)),
            Self::Window(window) => window.skip(input),
            Self::WindowedValue(value, window) => Header::skip(*window, input).and_then(|()| value.skip(input)),
        }
    }
}

/// The bytes of each item of the next iterable.
pub fn take_items<'a>(item: &Coder, input: &mut &'a [u8]) -> Result<Vec<&'a [u8]>, CoderError> {
    let mut items = Vec::new();
    for_each_item(input, |input| item.take(input).map(|item| items.push(item)))?;
    Ok(items)
}

/// An iterable is a count and its items, or -1 and then counted chunks up to an empty one.
#[inline]
fn for_each_item<'a>(
    input: &mut &'a [u8],
    mut read: impl FnMut(&mut &'a [u8]) -> Result<(), CoderError>,
) -> Result<(), CoderError> {
    let mut empty_items = 0;
    let mut read_chunk = |count: i64, input: &mut &'a [u8]| {
        for _ in 0..u64::try_from(count).map_err(|_| CoderError::Invalid("length of an iterable"))? {
            let before = input.len();
            read(input)?;
            empty_items += u32::from(input.len() == before);
            if empty_items > MAX_EMPTY_ITEMS {
                return Err(CoderError::TooManyEmptyItems);
            }
        }
        Ok(())
    };
    match i32::from_be_bytes(read_array(input)?) {
        -1 => loop {
            match read_varint(input)?.cast_signed() {
                0 => return Ok(()),
                count => read_chunk(count, input)?,
            }
        },
        count => read_chunk(count.into(), input),
    }
}

#[inline]
pub fn read_varint(input: &mut &[u8]) -> Result<u64, CoderError> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = read_array(input)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && (shift < 63 || byte < 2) {
            return Ok(value);
        }
    }
    Err(CoderError::Invalid("64-bit varint"))
}

#[inline]
pub fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// What lies inside a length prefix.
#[inline]
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], CoderError> {
    let length = usize::try_from(read_varint(input)?).map_err(|_| CoderError::Truncated)?;
    input.split_off(..length).ok_or(CoderError::Truncated)
}

/// Writes `bytes` behind a length prefix.
#[inline]
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn read_bool(input: &mut &[u8]) -> Result<bool, CoderError> {
    match read_array(input)? {
        [0] => Ok(false),
        [1] => Ok(true),
        _ => Err(CoderError::Invalid("boolean")),
    }
}

/// Beam flips the sign bit, so that the bytes sort as the times do.
#[inline]
pub(crate) fn read_timestamp(input: &mut &[u8]) -> Result<Timestamp, CoderError> {
    Ok(Timestamp(i64::from_be_bytes(read_array(input)?) ^ i64::MIN))
}

#[inline]
pub(crate) fn write_timestamp(timestamp: Timestamp, out: &mut Vec<u8>) {
    out.extend_from_slice(&(timestamp.0 ^ i64::MIN).to_be_bytes());
}

#[inline]
fn read_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], CoderError> {
    let (array, rest) = input.split_first_chunk().ok_or(CoderError::Truncated)?;
    *input = rest;
    Ok(*array)
}
