//! A CSV file's header. A first line that is unlikely to be one is refused, since every row would be misread by it.

use std::collections::HashMap;
use std::sync::Arc;

use super::split::MAX_RECORD_BYTES;
use super::syntax::{Dialect, State, Tokenizer};
use crate::listing::File;
use crate::read::lines::{self, LOOKAHEAD};
use crate::types::Members;
use crate::{CsvOptions, Error};

/// How many of the rows below it a header is compared with.
const ROWS_COMPARED: usize = 20;

#[derive(Clone)]
pub struct Header {
    pub url: String,
    pub options: CsvOptions,
    pub(super) dialect: Dialect,
    /// Empty if the file has no records.
    pub names: Arc<[String]>,
    /// Where the rows start.
    pub end: u64,
}

impl Header {
    /// A header whose names are all `known` is taken on trust. One that has none of them is refused.
    pub async fn read(file: &File, options: &CsvOptions, known: &Members) -> Result<Self, Error> {
        for length in [LOOKAHEAD, MAX_RECORD_BYTES as u64] {
            let head = file.read(0..length).await?;
            let start = lines::text_start(file, &head)?;
            let is_whole = file.size <= length;
            let (_, last) = Dialect::new(options, false).advance(State::RecordStart, &head[start..]);
            let records = if is_whole { &head[..] } else { &head[..start + last.unwrap_or(0)] };
            let header = Self::parse(&file.url, records, start, options, known)?;
            if is_whole || !header.names.is_empty() {
                header.check_against(known)?;
                return Ok(header);
            }
        }
        Err(lines::too_long(&file.url, 0, MAX_RECORD_BYTES))
    }

    fn parse(url: &str, bytes: &[u8], mut at: usize, options: &CsvOptions, known: &Members) -> Result<Self, Error> {
        let mut trial = Tokenizer::new(Dialect::new(options, true), true);
        let padded = trial.next(bytes, &mut { at }).is_some_and(|line| trial.is_padded(&bytes[line]));
        let dialect = Dialect::new(options, padded);
        let mut tokenizer = Tokenizer::new(dialect, true);
        let Some(range) = tokenizer.next(bytes, &mut at) else {
            return Ok(Self {
                url: url.to_owned(),
                options: options.clone(),
                dialect,
                names: Arc::default(),
                end: bytes.len() as u64,
            });
        };
        let end = bytes.len().min(range.end + 1) as u64;
        let (line, width) = (&bytes[range.clone()], tokenizer.width());
        let names = tokenizer.check(line, width).map(|line| {
            (0..width).map(|field| tokenizer.field(line, field).trim_ascii().to_owned()).collect::<Vec<_>>()
        });
        if !names.as_ref().is_ok_and(|names| names.iter().all(|name| known.contains_key(name))) {
            let rows = std::iter::from_fn(|| tokenizer.next(bytes, &mut at).map(|_| tokenizer.width()));
            let widths: Vec<_> = rows.take(ROWS_COMPARED).collect();
            let doubt = other_delimiter(line, width, names.is_ok(), options.delimiter)
                .or_else(|| title(names.as_deref().ok()?, &widths));
            if let Some(cause) = doubt {
                return Err(Error::cannot("read", url, cause));
            }
        }
        let names = names.map_err(|fault| Error::new(fault.reason(url, range.start as u64, false)))?;
        let name = |(index, name): (usize, String)| if name.is_empty() { format!("Unnamed: {index}") } else { name };
        let names: Arc<[String]> = names.into_iter().enumerate().map(name).collect();
        let mut columns = HashMap::new();
        for (column, name) in (1..).zip(names.iter()) {
            if let Some(first) = columns.insert(name, column) {
                let cause = format!("columns {first} and {column} of the header have the same name; rename one");
                return Err(Error::cannot("read", url, cause));
            }
            if options.filename_column.as_ref() == Some(name) {
                return Err(Error::cannot("read", url, format!("it has a column `{name}`; change `filename_column`")));
            }
        }
        Ok(Self { url: url.to_owned(), options: options.clone(), dialect, names, end })
    }

    /// Refuses a header that has none of the `known` names, as it is likely to be a row.
    pub fn check_against(&self, known: &Members) -> Result<(), Error> {
        if known.is_empty() || self.names.is_empty() || self.names.iter().any(|name| known.contains_key(name)) {
            return Ok(());
        }
        let cause = "its first line names none of the read's fields; check that it is the header, and the `delimiter`";
        Err(Error::cannot("read", &self.url, cause))
    }

    pub fn tokenizer(&self) -> Tokenizer {
        Tokenizer::new(self.dialect, self.names.len() > 1)
    }
}

/// Looks for a separator outside quotes in a header that has one field, or whose quotes make no sense.
fn other_delimiter(line: &[u8], width: usize, well_formed: bool, delimiter: u8) -> Option<String> {
    let unquoted = || line.split(|byte| *byte == b'"').step_by(2).flatten();
    let other = unquoted().find(|byte| b",;\t|".contains(byte) && **byte != delimiter)?;
    let (other, delimiter) = (other.escape_ascii(), delimiter.escape_ascii());
    (width == 1 || !well_formed).then(|| {
        format!(
            "its first line is separated by \"{other}\", not by \"{delimiter}\"; set `delimiter: \"{other}\"` on the \
             read, or remove the line if it is not the header"
        )
    })
}

/// Takes the fields of the first line, and the widths of the rows below it.
fn title(names: &[String], widths: &[usize]) -> Option<String> {
    let wider = widths.iter().filter(|width| **width > names.len()).count();
    let sign = if wider * 2 > widths.len() && (names.len() == 1 || wider > 1) {
        "has fewer fields than the rows below it"
    } else if names.len() > 1 && names[1..].iter().all(String::is_empty) {
        // As a spreadsheet pads a title.
        "leaves the columns unnamed"
    } else {
        return None;
    };
    Some(format!(
        "its first line {sign}, so it looks like a title; remove the lines above the header or skip them by `comment`"
    ))
}
