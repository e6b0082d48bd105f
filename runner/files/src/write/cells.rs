//! Writes the values of a column as JSON or as plain text, spelled as Python would. No value is dropped or rounded.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Fields, Float64Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiter::JsonWriter;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A column, downcast once for all its rows.
pub struct Cells<'a> {
    nulls: Option<NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Boolean(&'a BooleanArray),
    Integer(&'a [i64]),
    Float(&'a [f64]),
    String(&'a StringArray),
    Bytes(&'a BinaryArray),
    Decimal(ArrayFormatter<'a>),
    /// A timestamp or a date, which is written as in ISO 8601, or a column of nulls.
    Other(ArrayFormatter<'a>),
    List(&'a [i32], Box<Cells<'a>>),
    Struct(Vec<(&'a str, Cells<'a>)>),
    Map(&'a [i32], Box<[Cells<'a>; 2]>),
}

impl<'a> Cells<'a> {
    pub fn new(array: &'a ArrayRef) -> Result<Self, Failure> {
        const OPTIONS: FormatOptions<'static> = FormatOptions::new();
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean()),
            DataType::Int64 => Values::Integer(array.as_primitive::<Int64Type>().values()),
            DataType::Float64 => Values::Float(array.as_primitive::<Float64Type>().values()),
            DataType::Utf8 => Values::String(array.as_string()),
            DataType::Binary => Values::Bytes(array.as_binary()),
            DataType::Decimal128(..) => Values::Decimal(ArrayFormatter::try_new(array, &OPTIONS)?),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List(list.offsets(), Box::new(Self::new(list.values())?))
            }
            DataType::Struct(fields) => Values::Struct(Self::members(fields, array.as_struct().columns())?),
            DataType::Map(..) => {
                let map = array.as_map();
                Values::Map(map.offsets(), Box::new([Self::new(map.keys())?, Self::new(map.values())?]))
            }
            _ => Values::Other(ArrayFormatter::try_new(array, &OPTIONS)?),
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    pub fn members(fields: &'a Fields, columns: &'a [ArrayRef]) -> Result<Vec<(&'a str, Self)>, Failure> {
        fields.iter().zip(columns).map(|(field, column)| Ok((field.name().as_str(), Self::new(column)?))).collect()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not null.
    pub fn text(&self, row: usize, out: &mut String) -> Result<(), Failure> {
        match &self.values {
            Values::Boolean(values) => out.push_str(if values.value(row) { "True" } else { "False" }),
            Values::Integer(values) => write!(out, "{}", values[row])?,
            Values::Float(values) => float(values[row], out)?,
            Values::String(values) => out.push_str(values.value(row)),
            Values::Bytes(values) => BASE64_STANDARD.encode_string(values.value(row), out),
            Values::Decimal(values) | Values::Other(values) => {
                // Arrow's own error would quote the value.
                values.value(row).write(out).map_err(|_| "a timestamp or date is out of range; filter it out")?;
            }
            Values::List(..) | Values::Struct(_) | Values::Map(..) => {
                let mut json = Vec::new();
                let mut writer = JsonWriter::new(&mut json);
                self.json(row, &mut writer)?;
                writer.finish();
                out.push_str(str::from_utf8(&json)?);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn json(&self, row: usize, out: &mut JsonWriter) -> Result<(), Failure> {
        match &self.values {
            _ if self.is_null(row) => out.write_null()?,
            Values::Boolean(values) => out.write_bool(values.value(row))?,
            Values::Integer(values) => out.write_i64(values[row])?,
            Values::String(values) => out.write_str(values.value(row))?,
            // Outside this range Python has an exponent, which it spells in its own way.
            Values::Float(values) if values[row] == 0.0 || (1e-4..1e16).contains(&values[row].abs()) => {
                out.write_f64(values[row])?;
            }
            _ => self.uncommon_json(row, out)?,
        }
        Ok(())
    }

    fn uncommon_json(&self, row: usize, out: &mut JsonWriter) -> Result<(), Failure> {
        let text = |cells: &Self, row| {
            let mut text = String::new();
            cells.text(row, &mut text).map(|()| text)
        };
        match &self.values {
            Values::List(offsets, items) => {
                out.start_array()?;
                (offsets[row]..offsets[row + 1]).try_for_each(|item| items.json(item as usize, out))?;
                out.end_array()?;
            }
            Values::Struct(members) => object(members, row, out)?,
            Values::Map(offsets, halves) => {
                out.start_object()?;
                for entry in offsets[row] as usize..offsets[row + 1] as usize {
                    out.write_key(&text(&halves[0], entry)?)?;
                    halves[1].json(entry, out)?;
                }
                out.end_object()?;
            }
            Values::Float(values) if values[row].is_nan() => out.write_raw("NaN")?,
            Values::Float(values) if values[row] == f64::INFINITY => out.write_raw("Infinity")?,
            Values::Float(values) if values[row] == f64::NEG_INFINITY => out.write_raw("-Infinity")?,
            Values::Float(_) | Values::Decimal(_) => out.write_raw(&text(self, row)?)?,
            _ => out.write_str(&text(self, row)?)?,
        }
        Ok(())
    }
}

#[inline]
pub fn object(members: &[(&str, Cells)], row: usize, out: &mut JsonWriter) -> Result<(), Failure> {
    out.start_object()?;
    for (name, cells) in members {
        out.write_key(name)?;
        cells.json(row, out)?;
    }
    Ok(out.end_object()?)
}

/// Python's `repr`, which differs from Rust's `Debug` only in NaN and in giving an exponent a sign and two digits.
fn float(value: f64, out: &mut String) -> Result<(), Failure> {
    if value.is_nan() {
        out.push_str("nan");
        return Ok(());
    }
    let start = out.len();
    write!(out, "{value:?}")?;
    if let Some(at) = out[start..].find('e').map(|at| start + at + 1) {
        let exponent: i32 = out[at..].parse()?;
        out.truncate(at);
        write!(out, "{exponent:+03}")?;
    }
    Ok(())
}
