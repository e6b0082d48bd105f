//! Turns rows into the bytes of one file, with no I/O.

use std::mem::take;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use jiter::JsonWriter;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::cells::{self, Cells, Failure};
use crate::Format;
use crate::types::{Members, Type};

/// A row group is held in memory until it is full.
const ROW_GROUP_BYTES: usize = 32 << 20;

/// Says why the format cannot hold these fields, and what to do about it.
pub fn check(format: &Format, members: &Members) -> Result<(), String> {
    let find = |test: fn(&Type) -> bool| {
        members.iter().find(|(_, kind)| test(kind)).map(|(name, _)| weirline_expr::shown_name(name, members.keys()))
    };
    match format {
        Format::Text if members.len() != 1 => {
            let count = members.len();
            Err(format!(
                "WriteToText needs exactly one field, not {count}; make one with MapToFields, or use WriteToJson"
            ))
        }
        Format::Csv(_) | Format::Parquet if members.is_empty() => {
            Err("the rows have no fields; add one with MapToFields".to_owned())
        }
        Format::Csv(_) if let Some(name) = find(|kind| kind.arrow().is_nested()) => {
            Err(format!("field `{name}` is nested, which CSV cannot hold; flatten it, or use WriteToJson"))
        }
        Format::Parquet if let Some(name) = find(has_empty_struct) => {
            Err(format!("field `{name}` has an object with no fields, which Parquet cannot hold; drop it"))
        }
        _ => Ok(()),
    }
}

fn has_empty_struct(kind: &Type) -> bool {
    match kind {
        Type::Struct(members) => members.is_empty() || members.values().any(has_empty_struct),
        Type::List(inner) | Type::Map(_, inner) => has_empty_struct(inner),
        _ => false,
    }
}

pub enum Encoder {
    Text,
    Json {
        /// Of the last batch, to size the buffer for the next.
        bytes_per_row: usize,
    },
    Csv {
        delimiter: u8,
        /// Empty once it has been written.
        header: Vec<u8>,
    },
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl Encoder {
    pub fn new(format: &Format, schema: &SchemaRef) -> Result<Self, Failure> {
        Ok(match format {
            Format::Text => Self::Text,
            Format::Json => Self::Json { bytes_per_row: 0 },
            Format::Csv(options) => {
                let mut header = csv_writer(options.delimiter, Vec::new());
                header.write_record(schema.fields().iter().map(|field| field.name()))?;
                Self::Csv { delimiter: options.delimiter, header: header.into_inner()? }
            }
            Format::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
                    .build();
                Self::Parquet(Box::new(ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?))
            }
        })
    }

    /// The next bytes of the file.
    pub fn encode(&mut self, rows: &RecordBatch) -> Result<Vec<u8>, Failure> {
        let members = || Cells::members(rows.schema_ref().fields(), rows.columns());
        match self {
            Self::Text => text(&Cells::new(rows.column(0))?, rows.num_rows()),
            Self::Json { bytes_per_row } => {
                let bytes = json(&members()?, rows.num_rows(), *bytes_per_row)?;
                *bytes_per_row = bytes.len() / rows.num_rows().max(1) + 1;
                Ok(bytes)
            }
            Self::Csv { delimiter, header } => csv(csv_writer(*delimiter, take(header)), &members()?, rows.num_rows()),
            Self::Parquet(writer) => {
                writer.write(rows)?;
                Ok(take(writer.inner_mut()))
            }
        }
    }

    /// The last bytes of the file.
    pub fn finish(self) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Text | Self::Json { .. } => Ok(Vec::new()),
            Self::Csv { header, .. } => Ok(header),
            Self::Parquet(writer) => Ok(writer.into_inner()?),
        }
    }
}

fn text(cells: &Cells, rows: usize) -> Result<Vec<u8>, Failure> {
    let mut text = String::new();
    for row in 0..rows {
        match cells.is_null(row) {
            true => text.push_str("None"),
            false => cells.text(row, &mut text)?,
        }
        text.push('\n');
    }
    Ok(text.into_bytes())
}

fn json(members: &[(&str, Cells)], rows: usize, bytes_per_row: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::with_capacity(rows * bytes_per_row.min(1024));
    // A JSON writer zeroes the spare room of its buffer, so it is given a small one.
    let mut line = Vec::new();
    for row in 0..rows {
        line.clear();
        let mut writer = JsonWriter::new(&mut line);
        cells::object(members, row, &mut writer)?;
        writer.finish();
        bytes.extend_from_slice(&line);
        bytes.push(b'\n');
    }
    Ok(bytes)
}

fn csv_writer(delimiter: u8, bytes: Vec<u8>) -> csv::Writer<Vec<u8>> {
    csv::WriterBuilder::new().delimiter(delimiter).from_writer(bytes)
}

fn csv(mut writer: csv::Writer<Vec<u8>>, members: &[(&str, Cells)], rows: usize) -> Result<Vec<u8>, Failure> {
    let mut cell = String::new();
    for row in 0..rows {
        for (_, cells) in members {
            cell.clear();
            if !cells.is_null(row) {
                cells.text(row, &mut cell)?;
            }
            writer.write_field(&cell)?;
        }
        writer.write_record(None::<&[u8]>)?;
    }
    Ok(writer.into_inner()?)
}
