//! Beam's row coder, to and from Arrow, for booleans, 64-bit numbers, text, bytes, lists and rows.
//!
//! A field's `is_nullable` is Beam's too, and fields are encoded in their order.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, ListArray,
    NullBufferBuilder, StringBuilder, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields, Float64Type, Int64Type};
use arrow::error::ArrowError;

use super::{CoderError, for_each_item, read_array, read_bool, read_bytes, read_varint, write_bytes, write_varint};

const UNKNOWN_TYPE: CoderError = CoderError::Invalid("value of a type that the row coder knows");

/// Writes one row of `columns`.
pub fn write_row(columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) -> Result<(), CoderError> {
    write_varint(columns.len() as u64, out);
    // One bit for each field, without the zero bytes at the end.
    let length = columns.iter().rposition(|column| is_null(column, row)).map_or(0, |last| last / 8 + 1);
    write_varint(length as u64, out);
    for eight in columns.chunks(8).take(length) {
        out.push(eight.iter().rev().fold(0, |bits, column| bits << 1 | u8::from(is_null(column, row))));
    }
    columns.iter().filter(|column| !is_null(column, row)).try_for_each(|column| write_value(column, row, out))
}

fn is_null(column: &ArrayRef, row: usize) -> bool {
    column.is_null(row) || column.data_type().is_null()
}

fn write_value(column: &ArrayRef, row: usize, out: &mut Vec<u8>) -> Result<(), CoderError> {
    match column.data_type() {
        DataType::Boolean => out.push(column.as_boolean().value(row).into()),
        DataType::Int64 => write_varint(column.as_primitive::<Int64Type>().value(row).cast_unsigned(), out),
        DataType::Float64 => out.extend(column.as_primitive::<Float64Type>().value(row).to_be_bytes()),
        DataType::Utf8 => write_bytes(column.as_string::<i32>().value(row).as_bytes(), out),
        DataType::Binary => write_bytes(column.as_binary::<i32>().value(row), out),
        DataType::Struct(_) => write_row(column.as_struct().columns(), row, out)?,
        DataType::List(item) => {
            let list = column.as_list::<i32>();
            out.extend(list.value_length(row).to_be_bytes());
            for index in list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize {
                let is_there = !is_null(list.values(), index);
                if item.is_nullable() {
                    out.push(is_there.into());
                }
                if is_there {
                    write_value(list.values(), index, out)?;
                }
            }
        }
        _ => return Err(UNKNOWN_TYPE),
    }
    Ok(())
}

/// Gathers encoded rows into columns. After an error it is of no more use.
pub struct RowReader {
    fields: Fields,
    columns: Vec<Column>,
    nulls: NullBufferBuilder,
}

impl RowReader {
    pub fn new(fields: &Fields) -> Result<Self, CoderError> {
        let columns = fields.iter().map(|field| Column::new(field.data_type())).collect::<Result<_, _>>()?;
        Ok(Self { fields: fields.clone(), columns, nulls: NullBufferBuilder::new(0) })
    }

    pub fn read(&mut self, input: &mut &[u8]) -> Result<(), CoderError> {
        if read_varint(input)? != self.columns.len() as u64 {
            return Err(CoderError::Invalid("row of its schema"));
        }
        let nulls = read_bytes(input)?;
        for (index, column) in self.columns.iter_mut().enumerate() {
            match nulls.get(index / 8).is_some_and(|bits| bits >> (index % 8) & 1 == 1) {
                true => column.push_null(),
                false => column.read(input)?,
            }
        }
        self.nulls.append_non_null();
        Ok(())
    }

    pub fn finish(mut self) -> Result<StructArray, ArrowError> {
        let (columns, length) = (self.columns.into_iter().map(Column::finish), self.nulls.len());
        StructArray::try_new_with_length(self.fields, columns.collect::<Result<_, _>>()?, self.nulls.finish(), length)
    }
}

enum Column {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    List { item: FieldRef, items: Box<Column>, lengths: Vec<usize>, nulls: NullBufferBuilder },
    Row(RowReader),
}

impl Column {
    fn new(data_type: &DataType) -> Result<Self, CoderError> {
        Ok(match data_type {
            DataType::Boolean => Self::Boolean(BooleanBuilder::new()),
            DataType::Int64 => Self::Integer(Int64Builder::new()),
            DataType::Float64 => Self::Float(Float64Builder::new()),
            DataType::Utf8 => Self::Text(StringBuilder::new()),
            DataType::Binary => Self::Bytes(BinaryBuilder::new()),
            DataType::List(item) => {
                let items = Box::new(Self::new(item.data_type())?);
                Self::List { item: Arc::clone(item), items, lengths: Vec::new(), nulls: NullBufferBuilder::new(0) }
            }
            DataType::Struct(fields) => Self::Row(RowReader::new(fields)?),
            _ => return Err(UNKNOWN_TYPE),
        })
    }

    fn read(&mut self, input: &mut &[u8]) -> Result<(), CoderError> {
        match self {
            Self::Boolean(values) => values.append_value(read_bool(input)?),
            Self::Integer(values) => values.append_value(read_varint(input)?.cast_signed()),
            Self::Float(values) => values.append_value(f64::from_be_bytes(read_array(input)?)),
            Self::Text(values) => {
                values.append_value(str::from_utf8(read_bytes(input)?).map_err(|_| CoderError::Invalid("string"))?)
            }
            Self::Bytes(values) => values.append_value(read_bytes(input)?),
            Self::List { item, items, lengths, nulls } => {
                let mut length = 0;
                for_each_item(input, |input| {
                    length += 1;
                    if !item.is_nullable() || read_bool(input)? {
                        return items.read(input);
                    }
                    items.push_null();
                    Ok(())
                })?;
                lengths.push(length);
                nulls.append_non_null();
            }
            Self::Row(rows) => rows.read(input)?,
        }
        Ok(())
    }

    fn push_null(&mut self) {
        match self {
            Self::Boolean(values) => values.append_null(),
            Self::Integer(values) => values.append_null(),
            Self::Float(values) => values.append_null(),
            Self::Text(values) => values.append_null(),
            Self::Bytes(values) => values.append_null(),
            Self::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            Self::Row(rows) => {
                rows.columns.iter_mut().for_each(Self::push_null);
                rows.nulls.append_null();
            }
        }
    }

    fn finish(self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Boolean(mut values) => Arc::new(values.finish()),
            Self::Integer(mut values) => Arc::new(values.finish()),
            Self::Float(mut values) => Arc::new(values.finish()),
            Self::Text(mut values) => Arc::new(values.finish()),
            Self::Bytes(mut values) => Arc::new(values.finish()),
            Self::List { item, items, lengths, mut nulls } => Arc::new(ListArray::try_new(
                item,
                OffsetBuffer::from_lengths(lengths),
                items.finish()?,
                nulls.finish(),
            )?),
            Self::Row(rows) => Arc::new(rows.finish()?),
        })
    }
}
