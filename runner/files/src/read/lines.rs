//! Cuts a file into lines. A line belongs to the range in which it starts.

use std::ops::Range;

use bytes::Bytes;
use memchr::memchr;

use super::records::Piece;
use crate::Error;
use crate::listing::File;

const MAX_LINE_BYTES: usize = 16 << 20;
/// Fetched with a range, so that its last record seldom needs a request of its own.
pub const LOOKAHEAD: u64 = 16 << 10;

/// The lines that start in `range`.
pub async fn fetch(file: &File, range: Range<u64>) -> Result<Piece, Error> {
    // The byte before the range says whether a line starts with it.
    let offset = range.start.saturating_sub(1);
    let bytes = file.read(offset..range.end + LOOKAHEAD).await?;
    let owned = bytes.len().min((range.end - offset) as usize);
    let start = match range.start {
        0 => text_start(file, &bytes)?,
        _ => memchr(b'\n', &bytes[..owned]).map_or(owned, |newline| newline + 1),
    };
    if range.start > 0 && start >= owned {
        return Ok(Piece::default());
    }
    let last = memchr::memrchr(b'\n', &bytes[..owned - 1]).map_or(0, |newline| newline + 1);
    let find_end = |bytes: &[u8]| memchr(b'\n', bytes).map(|newline| newline + 1);
    let bytes = complete(file, Piece { offset, bytes }, last, MAX_LINE_BYTES, find_end).await?;
    Ok(Piece { offset: offset + start as u64, bytes: bytes.slice(start..) })
}

/// Cuts or extends `piece` to the end of the record that starts at its index `last`. `find_end` is given the bytes from
/// there on.
pub async fn complete(
    file: &File,
    piece: Piece,
    last: usize,
    limit: usize,
    find_end: impl Fn(&[u8]) -> Option<usize>,
) -> Result<Bytes, Error> {
    let Piece { offset, mut bytes } = piece;
    loop {
        let (end, fetched) = (find_end(&bytes[last..]), offset + bytes.len() as u64);
        let length = end.unwrap_or(bytes.len() - last);
        if length > limit {
            return Err(too_long(&file.url, offset + last as u64, limit));
        }
        if end.is_some() || fetched == file.size {
            return Ok(bytes.slice(..last + length));
        }
        let more = file.read(fetched..fetched + (4 * length).clamp(LOOKAHEAD as usize, limit) as u64).await?;
        bytes = [bytes, more].concat().into();
    }
}

pub fn too_long(url: &str, offset: u64, limit: usize) -> Error {
    let advice = "check the file's format, its line breaks and that its quotes are closed";
    Error::cannot(
        "read",
        url,
        format_args!("the record at byte {offset} is over the limit of {} MiB; {advice}", limit >> 20),
    )
}

/// Where the text starts in a file that begins with `head`, which is after any byte-order mark.
pub fn text_start(file: &File, head: &[u8]) -> Result<usize, Error> {
    let cause = match head {
        [0xef, 0xbb, 0xbf, ..] => return Ok(3),
        [0x1f, 0x8b, ..] => "it is compressed with gzip; decompress it first",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed with zstd; decompress it first",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive or a spreadsheet; extract it or save it as text",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "it is a Parquet file; use ReadFromParquet",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "it is UTF-16; save it as UTF-8",
        _ => return Ok(0),
    };
    Err(Error::cannot("read", &file.url, cause))
}

/// The line at `*at` without its line break. Moves `*at` to the next.
#[inline]
pub fn next(bytes: &[u8], at: &mut usize) -> Option<Range<usize>> {
    let start = *at;
    let rest = bytes.get(start..).filter(|rest| !rest.is_empty())?;
    let Some(length) = memchr(b'\n', rest) else {
        *at = bytes.len();
        return Some(start..bytes.len());
    };
    *at += length + 1;
    Some(start..start + length - usize::from(rest[..length].ends_with(b"\r")))
}
