//! CSV's syntax as one state machine, which both finds where splits start and cuts records into fields, so that the two
//! cannot disagree. The `csv` crate hides its state, and accepts an unclosed or stray quote without a word.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memrchr};

use crate::CsvOptions;
use crate::read::records::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    RecordStart,
    FieldStart,
    /// In the spaces after a delimiter, in a file that has them.
    Padding,
    Unquoted,
    Quoted,
    /// After a quote that either closes a field or is the first of a pair.
    AfterQuote,
    Comment,
}

use State::*;

#[derive(Clone, Copy)]
pub struct Dialect {
    delimiter: u8,
    comment: Option<u8>,
    /// Whether spaces after a delimiter belong to it, as in `name, city`.
    padded: bool,
}

impl Dialect {
    pub fn new(options: &CsvOptions, padded: bool) -> Self {
        Self { delimiter: options.delimiter, comment: options.comment, padded }
    }

    #[inline]
    fn step(self, state: State, byte: u8) -> State {
        match (state, byte) {
            (Quoted, b'"') => AfterQuote,
            (Quoted, _) => Quoted,
            (_, b'\n' | b'\r') => RecordStart,
            (Comment, _) => Comment,
            _ if byte == self.delimiter => FieldStart,
            (FieldStart | Padding, b' ') if self.padded => Padding,
            (RecordStart | FieldStart | Padding | AfterQuote, b'"') => Quoted,
            (RecordStart, _) if Some(byte) == self.comment => Comment,
            _ => Unquoted,
        }
    }

    /// The state after `bytes`, and the last index in them, or their length, at which a record could start.
    pub fn advance(self, mut state: State, bytes: &[u8]) -> (State, Option<usize>) {
        let (mut at, mut start) = (0, (state == RecordStart).then_some(0));
        while at < bytes.len() {
            // Up to the next quote, a quoted field goes on, and otherwise only the last line matters.
            let quote = memchr(b'"', &bytes[at..]).map_or(bytes.len(), |distance| at + distance);
            at = match state {
                Quoted => quote,
                _ => memrchr(b'\n', &bytes[at..quote]).map_or(at, |distance| at + distance),
            };
            while at < bytes.len() && at <= quote {
                state = self.step(state, bytes[at]);
                at += 1;
                if state == RecordStart {
                    start = Some(at);
                }
            }
        }
        (state, start)
    }

    /// The first index in `bytes`, or their length, at which a record could start.
    pub fn next_start(self, mut state: State, bytes: &[u8]) -> Option<usize> {
        if state == RecordStart {
            return Some(0);
        }
        let end = bytes.iter().position(|byte| {
            state = self.step(state, *byte);
            state == RecordStart
        });
        end.map(|end| end + 1)
    }
}

pub struct Tokenizer {
    dialect: Dialect,
    /// Where a record has several fields, a line of spaces cannot be one.
    skips_spaces: bool,
    /// Where each field of the last record ends, from the record's start.
    ends: Vec<usize>,
    misquoted: bool,
}

impl Tokenizer {
    pub fn new(dialect: Dialect, skips_spaces: bool) -> Self {
        Self { dialect, skips_spaces, ends: Vec::new(), misquoted: false }
    }

    /// Finds the next record, passing over blank lines and comments, and moves `*at` to its line break.
    pub fn next(&mut self, bytes: &[u8], at: &mut usize) -> Option<Range<usize>> {
        loop {
            let start = *at;
            let mut state = self.dialect.step(RecordStart, *bytes.get(start)?);
            *at += 1;
            if state == RecordStart {
                continue;
            }
            self.ends.clear();
            self.ends.extend((state == FieldStart).then_some(0));
            self.misquoted = false;
            for byte in &bytes[*at..] {
                match (state, self.dialect.step(state, *byte)) {
                    (_, RecordStart) => break,
                    (_, FieldStart) => {
                        self.ends.push(*at - start);
                        state = FieldStart;
                    }
                    (before, after) => {
                        self.misquoted |= before == AfterQuote && after == Unquoted;
                        state = after;
                    }
                }
                *at += 1;
            }
            self.ends.push(*at - start);
            self.misquoted |= state == Quoted;
            let blank = self.skips_spaces && self.ends.len() == 1 && bytes[start..*at].trim_ascii().is_empty();
            if state != Comment && !blank {
                return Some(start..*at);
            }
        }
    }

    /// The number of fields in the last record.
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// Whether the last record has a space after its delimiters, wherever a field is not empty.
    pub fn is_padded(&self, record: &[u8]) -> bool {
        let mut starts = self.ends.windows(2).filter_map(|ends| record[ends[0] + 1..ends[1]].first()).peekable();
        starts.peek().is_some() && starts.all(|byte| *byte == b' ')
    }

    /// The last record as text, if it is well formed and has `width` fields.
    pub fn check<'a>(&self, record: &'a [u8], width: usize) -> Result<&'a str, Fault> {
        if self.misquoted {
            return Err(Fault::malformed(
                "a quoted field is not closed, or has text after its closing quote; write a quote inside one as \"\"",
            ));
        }
        if self.width() != width {
            let found = self.width();
            return Err(Fault::malformed(format!(
                "it has {found} fields where the header has {width}; correct it, and quote any delimiter in a value"
            )));
        }
        str::from_utf8(record).map_err(|_| Fault::not_utf8())
    }

    /// A field of the text that `check` gave.
    pub fn field<'a>(&self, record: &'a str, index: usize) -> Cow<'a, str> {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] + 1);
        let field = &record[start..self.ends[index]];
        let field = if self.dialect.padded && index > 0 { field.trim_start_matches(' ') } else { field };
        match field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(inner) if inner.contains('"') => inner.replace("\"\"", "\"").into(),
            Some(inner) => inner.into(),
            None => field.into(),
        }
    }
}
