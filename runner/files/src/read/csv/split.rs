//! Cuts a CSV file into pieces. A record belongs to the range in which it starts, as a parse from the top would find.
//!
//! Whether a line break is inside quotes depends on all that comes before it. So the parser is run up to the range from
//! a little way back, once from each state that it could be in there. The runs soon agree, or all but one meet a record
//! that is over the limit. Failing that it goes further back, at worst to the header, where the state is known. If a
//! record really is over the limit, the range in which it starts fails the job.

use std::ops::Range;

use super::Header;
use super::syntax::{Dialect, State};
use crate::Error;
use crate::listing::File;
use crate::read::lines::{self, LOOKAHEAD};
use crate::read::records::Piece;

/// A file without quotes is read this far back for each range, to be sure that none is open.
pub const MAX_RECORD_BYTES: usize = 1 << 20;
const SCAN_BYTES: u64 = 2 << 20;

/// The records that start in `range`.
pub async fn fetch(file: &File, header: &Header, range: Range<u64>) -> Result<Piece, Error> {
    let (offset, end) = (range.start.max(header.end), range.end.min(file.size));
    if offset >= end {
        return Ok(Piece::default());
    }
    let dialect = header.dialect;
    let (state, bytes) = futures::try_join!(state_at(file, header, offset), file.read(offset..end + LOOKAHEAD))?;
    let owned = (end - offset) as usize;
    let (Some(first), (_, Some(last))) =
        (dialect.next_start(state, &bytes[..owned - 1]), dialect.advance(state, &bytes[..owned - 1]))
    else {
        return Ok(Piece::default());
    };
    let find_end = |bytes: &[u8]| {
        let (state, _) = dialect.advance(State::RecordStart, bytes.get(..1)?);
        dialect.next_start(state, &bytes[1..]).map(|end| end + 1)
    };
    let bytes = lines::complete(file, Piece { offset, bytes }, last, MAX_RECORD_BYTES, find_end).await?;
    let piece = Piece { offset: offset + first as u64, bytes: bytes.slice(first..) };
    check_lengths(file, dialect, &piece)?;
    Ok(piece)
}

/// Holds every record to the limit, and not only those that cross the end of a range.
fn check_lengths(file: &File, dialect: Dialect, piece: &Piece) -> Result<(), Error> {
    let mut at = 0;
    while piece.bytes.len() - at > MAX_RECORD_BYTES {
        match dialect.advance(State::RecordStart, &piece.bytes[at..at + MAX_RECORD_BYTES]) {
            (_, Some(last)) if last > 0 => at += last,
            _ => return Err(lines::too_long(&file.url, piece.offset + at as u64, MAX_RECORD_BYTES)),
        }
    }
    Ok(())
}

async fn state_at(file: &File, header: &Header, offset: u64) -> Result<State, Error> {
    use State::*;
    let dialect = header.dialect;
    let mut distance = LOOKAHEAD;
    loop {
        let from = offset.saturating_sub(distance).max(header.end);
        let states: &[State] = match from == header.end {
            true => &[RecordStart],
            false => &[RecordStart, FieldStart, Padding, Unquoted, Quoted, AfterQuote, Comment],
        };
        // Each run's state, and where its record started at the latest.
        let mut runs: Vec<_> = states.iter().map(|state| (*state, from)).collect();
        for at in (from..offset).step_by(SCAN_BYTES as usize) {
            let bytes = file.read(at..offset.min(at + SCAN_BYTES)).await?;
            // In short steps, so that runs which have met are soon run only once.
            for (step, at) in bytes.chunks(LOOKAHEAD as usize).zip((at..).step_by(LOOKAHEAD as usize)) {
                for (state, start) in &mut runs {
                    let (after, last) = dialect.advance(*state, step);
                    (*state, *start) = (after, last.map_or(*start, |last| at + last as u64));
                }
                runs.retain(|(_, start)| at + step.len() as u64 - start <= MAX_RECORD_BYTES as u64);
                runs.sort_unstable_by_key(|(state, start)| (*state, std::cmp::Reverse(*start)));
                runs.dedup_by_key(|(state, _)| *state);
            }
        }
        match runs[..] {
            [(state, _)] => return Ok(state),
            [] => return Err(lines::too_long(&file.url, from, MAX_RECORD_BYTES)),
            _ => distance = (distance * 4).max(MAX_RECORD_BYTES as u64 + LOOKAHEAD),
        }
    }
}
