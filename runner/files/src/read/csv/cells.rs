//! What the text of a cell stands for. It is a number only if that loses nothing.

use crate::read::columns::keeps_digits;
use crate::types::Type;

pub fn boolean(cell: &str) -> Option<bool> {
    match cell {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Whether the cell starts as a postal code or a telephone number may, but a quantity does not.
pub fn is_code(cell: &str) -> bool {
    matches!(cell.trim_start_matches('-').as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..])
}

pub fn float(cell: &str) -> Option<f64> {
    let float: f64 = cell.parse().ok()?;
    let fits = match float.is_finite() {
        true => !is_integer(cell) || keeps_digits(float, cell.as_bytes()),
        // Rust would also take an overflow, and the name Nan.
        false => matches!(cell.trim_start_matches('-'), "nan" | "NaN" | "inf" | "Inf" | "Infinity"),
    };
    fits.then_some(float)
}

fn is_integer(number: &str) -> bool {
    number.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+'))
}

/// The cells that a column has had.
#[derive(Default)]
pub struct Seen {
    booleans: usize,
    numbers: usize,
    strings: usize,
    has_code: bool,
    has_fraction: bool,
    beyond_integer: bool,
    beyond_float: bool,
}

impl Seen {
    pub fn add(&mut self, cell: &str) {
        let cell = cell.trim_ascii();
        if cell.is_empty() {
            return;
        }
        self.has_code |= is_code(cell);
        let fits_float = float(cell).is_some();
        if boolean(cell).is_some() {
            self.booleans += 1;
        } else if fits_float || (is_integer(cell) && cell.parse::<f64>().is_ok()) {
            self.numbers += 1;
            self.has_fraction |= !is_integer(cell);
            self.beyond_integer |= cell.parse::<i64>().is_err();
            self.beyond_float |= !fits_float;
        } else {
            self.strings += 1;
        }
    }

    /// The commonest kind, as in JSON, so that a stray `n/a` is a bad record and does not turn numbers into text. A
    /// column with no values in the sample is a string, which holds whatever comes later.
    pub fn kind(&self) -> Type {
        match self.numbers.max(self.booleans).max(self.strings) {
            most if most == 0 || self.has_code => Type::String,
            most if most == self.numbers && !self.beyond_integer => Type::Integer,
            most if most == self.numbers && self.has_fraction && !self.beyond_float => Type::Float,
            most if most == self.booleans => Type::Boolean,
            _ => Type::String,
        }
    }
}
