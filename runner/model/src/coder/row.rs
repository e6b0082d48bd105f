//! Beam's row coder, to and from Arrow, for booleans, 64-bit numbers, text, bytes, lists and rows.
//!
//! A field's `is_nullable` is Beam's too, and fields are encoded in their order.
//!
//! Stored state also uses it, and so it takes types that never reach an SDK: a map is a list of its entries, and any
//! other value of a fixed width is its little-endian bytes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, ListArray,
    MapArray, NullArray, NullBufferBuilder, StringBuilder, StructArray, make_array,
};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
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
            write_items(item, list.values(), &list.value_offsets()[row..], out)?;
        }
        DataType::Map(entry, _) => {
            let entries: ArrayRef = Arc::new(column.as_map().entries().clone());
            write_items(entry, &entries, &column.as_map().value_offsets()[row..], out)?;
        }
        other => {
            let (width, data) = (other.primitive_width().ok_or(UNKNOWN_TYPE)?, column.to_data());
            out.extend(&data.buffers()[0][(data.offset() + row) * width..][..width]);
        }
    }
    Ok(())
}

/// Writes the items between the first two `offsets`.
fn write_items(item: &FieldRef, items: &ArrayRef, offsets: &[i32], out: &mut Vec<u8>) -> Result<(), CoderError> {
    out.extend((offsets[1] - offsets[0]).to_be_bytes());
    for index in offsets[0] as usize..offsets[1] as usize {
        let is_there = !is_null(items, index);
        if item.is_nullable() {
            out.push(is_there.into());
        }
        if is_there {
            write_value(items, index, out)?;
        }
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
    List {
        item: FieldRef,
        items: Box<Column>,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
    },
    Row(RowReader),
    /// Holds the list of its entries.
    Map(Box<Column>, bool),
    Fixed {
        data_type: DataType,
        width: usize,
        bytes: MutableBuffer,
        nulls: NullBufferBuilder,
    },
    Null(usize),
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
            DataType::Map(entry, sorted) => {
                Self::Map(Box::new(Self::new(&DataType::List(Arc::clone(entry)))?), *sorted)
            }
            DataType::Null => Self::Null(0),
            other => {
                let (width, nulls) = (other.primitive_width().ok_or(UNKNOWN_TYPE)?, NullBufferBuilder::new(0));
                Self::Fixed { data_type: other.clone(), width, bytes: MutableBuffer::new(0), nulls }
            }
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
            Self::Map(entries, _) => entries.read(input)?,
            Self::Fixed { width, bytes, nulls, .. } => {
                bytes.extend_from_slice(input.split_off(..*width).ok_or(CoderError::Truncated)?);
                nulls.append_non_null();
            }
            Self::Null(_) => return Err(CoderError::Invalid("null")),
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
            Self::Map(entries, _) => entries.push_null(),
            Self::Fixed { width, bytes, nulls, .. } => {
                bytes.extend_zeros(*width);
                nulls.append_null();
            }
            Self::Null(length) => *length += 1,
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
            Self::Map(entries, sorted) => {
                let (entry, offsets, entries, nulls) = entries.finish()?.as_list::<i32>().clone().into_parts();
                Arc::new(MapArray::try_new(entry, offsets, entries.as_struct().clone(), nulls, sorted)?)
            }
            Self::Fixed { data_type, bytes, mut nulls, .. } => make_array(
                ArrayData::builder(data_type)
                    .len(nulls.len())
                    .nulls(nulls.finish())
                    .add_buffer(bytes.into())
                    .build()?,
            ),
            Self::Null(length) => Arc::new(NullArray::new(length)),
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Decimal128Array, MapBuilder, TimestampMicrosecondArray};

    use super::*;

    #[test]
    fn stored_rows_keep_the_types_that_beams_coder_lacks() {
        let mut maps = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
        maps.append(false).unwrap();
        maps.keys().append_value("k");
        maps.values().append_null();
        maps.append(true).unwrap();
        let columns: [(_, ArrayRef); _] = [
            ("date", Arc::new(Date32Array::from(vec![Some(1), None, Some(-3)]).slice(1, 2))),
            ("time", Arc::new(TimestampMicrosecondArray::from(vec![Some(7), None]).with_timezone("UTC"))),
            ("decimal", Arc::new(Decimal128Array::from(vec![i128::from(u64::MAX) * 9, -1]))),
            ("map", Arc::new(maps.finish())),
            ("null", Arc::new(NullArray::new(2))),
        ];
        let rows = StructArray::try_from(columns.to_vec()).unwrap();
        let (mut reader, mut bytes) = (RowReader::new(rows.fields()).unwrap(), Vec::new());
        (0..2).for_each(|row| write_row(rows.columns(), row, &mut bytes).unwrap());
        let mut rest = &bytes[..];
        (0..2).for_each(|_| reader.read(&mut rest).unwrap());
        assert_eq!(reader.finish().unwrap(), rows);
    }
}
