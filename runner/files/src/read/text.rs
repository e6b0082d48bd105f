//! Text: every line is a row, a blank one too.

use std::ops::Range;

use super::columns::{Column, Values};
use super::lines;
use super::records::{Fault, Parse};

pub const FIELD: &str = "line";

pub struct Parser;

impl Parse for Parser {
    fn next(&mut self, bytes: &[u8], at: &mut usize) -> Option<Range<usize>> {
        lines::next(bytes, at)
    }

    fn parse(&mut self, record: &[u8], columns: &mut [Column], _row: usize) -> Result<(), Fault> {
        let line = str::from_utf8(record).map_err(|_| Fault::not_utf8())?;
        if let [Column { values: Values::String(strings), validity, .. }] = columns {
            strings.push(line);
            validity.append_non_null();
        }
        Ok(())
    }
}
