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
    any: bool,
    not_boolean: bool,
    not_integer: bool,
    not_float: bool,
    has_fraction: bool,
}

impl Seen {
    pub fn add(&mut self, cell: &str) {
        let cell = cell.trim_ascii();
        if cell.is_empty() {
            return;
        }
        self.any = true;
        self.not_boolean |= boolean(cell).is_none();
        self.not_integer |= is_code(cell) || cell.parse::<i64>().is_err();
        self.not_float |= is_code(cell) || float(cell).is_none();
        self.has_fraction |= !is_integer(cell);
    }

    /// A column with no values in the sample is a string, which holds whatever comes later.
    pub fn kind(&self) -> Type {
        match self {
            Self { any: false, .. } => Type::String,
            Self { not_boolean: false, .. } => Type::Boolean,
            Self { not_integer: false, .. } => Type::Integer,
            Self { not_float: false, has_fraction: true, .. } => Type::Float,
            _ => Type::String,
        }
    }
}
