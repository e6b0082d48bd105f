//! The `elements` of Create and AssertEqual as Arrow rows. A value that its column cannot hold exactly is refused.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, RecordBatch,
    RecordBatchOptions, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use indexmap::IndexMap;
use itertools::Itertools;
use weirline_expr::type_name;

use crate::error::{Error, Result};
use crate::yaml::{Entry, Node, Value};

/// Rows with different keys make a sparse table, far larger than its text.
const MAX_CELLS: usize = 10_000_000;

/// Rows in the narrowest schema that holds them all.
pub(crate) fn infer_rows(elements: &[Node]) -> Result<RecordBatch> {
    let rows = elements.iter().map(as_row).collect_vec();
    let fields = infer_fields(&rows.iter().collect_vec())?;
    self::rows(&rows, Arc::new(Schema::new(fields)))
}

/// Rows in a given schema. Fields that an element lacks are null.
pub(crate) fn rows(elements: &[Node], schema: SchemaRef) -> Result<RecordBatch> {
    let rows = elements.iter().map(as_row).collect_vec();
    let columns = columns(&rows.iter().map(Some).collect_vec(), schema.fields())?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(schema, columns, &options).map_err(unbuildable)
}

/// An element that is not a mapping is the field `element`.
fn as_row(node: &Node) -> Node {
    if node.as_mapping().is_some() {
        return node.clone();
    }
    let entries = IndexMap::from([("element".to_owned(), Entry { line: node.line, node: node.clone() })]);
    Node { value: Value::Mapping(Arc::new(entries)), ..*node }
}

fn infer_fields(rows: &[&Node]) -> Result<Fields> {
    let mut values = IndexMap::<&str, Vec<&Node>>::new();
    for (name, entry) in rows.iter().filter_map(|row| row.as_mapping()).flat_map(|row| row.entries()) {
        values.entry(name).or_default().push(&entry.node);
    }
    values.iter().map(|(name, values)| Ok(Field::new(*name, infer_type(name, values)?, true))).collect()
}

fn infer_type(name: &str, values: &[&Node]) -> Result<DataType> {
    let values = values.iter().copied().filter(|node| !node.is_null()).collect_vec();
    let Some(first) = values.first() else { return Ok(DataType::Null) };
    let is_number = |node: &Node| matches!(node.value, Value::Integer(_) | Value::Float(_));
    if let Some(other) =
        values.iter().find(|node| node.kind() != first.kind() && !(is_number(node) && is_number(first)))
    {
        return Err(other.error(format!(
            "`{name}` is {} here and {} on line {}; give a field one type, quoting values such as `NO` and `007` that \
             are meant as text",
            other.kind(),
            first.kind(),
            first.line
        )));
    }
    Ok(match first.value {
        Value::Null => DataType::Null,
        Value::Boolean(_) => DataType::Boolean,
        Value::Integer(_) if values.iter().all(|node| matches!(node.value, Value::Integer(_))) => DataType::Int64,
        Value::Integer(_) | Value::Float(_) => DataType::Float64,
        Value::Text(_) => DataType::Utf8,
        Value::Bytes(_) => DataType::Binary,
        Value::List(_) => DataType::new_list(
            infer_type(name, &values.iter().flat_map(|node| node.one_or_many()).collect_vec())?,
            true,
        ),
        Value::Mapping(_) => DataType::Struct(infer_fields(&values)?),
    })
}

/// Each of `rows` is a mapping, or None for null.
fn columns(rows: &[Option<&Node>], fields: &Fields) -> Result<Vec<ArrayRef>> {
    if let Some(row) = rows.iter().flatten().next().filter(|_| rows.len() * leaves(fields) > MAX_CELLS) {
        return Err(row.error(format!("`elements` makes a table of over {MAX_CELLS} values; read them from a file")));
    }
    let names: indexmap::IndexSet<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    let mappings = rows.iter().map(|row| row.and_then(Node::as_mapping)).collect_vec();
    let mut entries = mappings.iter().flatten().flat_map(|row| row.entries());
    if let Some((name, entry)) = entries.find(|(name, entry)| !entry.node.is_null() && !names.contains(name)) {
        return Err(Error::unknown_field(entry.line, name, names));
    }
    let values = |name: &str| mappings.iter().map(|row| row.and_then(|row| row.get(name))).collect_vec();
    fields.iter().map(|field| column(field.name(), &values(field.name()), field.data_type())).collect()
}

fn leaves(fields: &Fields) -> usize {
    fields.iter().map(|field| if let DataType::Struct(inner) = field.data_type() { leaves(inner) } else { 1 }).sum()
}

fn column(name: &str, values: &[Option<&Node>], data_type: &DataType) -> Result<ArrayRef> {
    let column = Column { name, values, data_type };
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    Ok(match data_type {
        DataType::Boolean => Arc::new(BooleanArray::from(column.read(|node| node.boolean(name).ok())?)),
        DataType::Int64 => Arc::new(Int64Array::from(column.read(exact_integer)?)),
        DataType::Float64 => Arc::new(Float64Array::from(column.read(exact_float)?)),
        DataType::Utf8 => Arc::new(StringArray::from(column.read(|node| node.text(name).ok())?)),
        DataType::Binary => Arc::new(BinaryArray::from(column.read(|node| match &node.value {
            Value::Bytes(bytes) => Some(&**bytes),
            _ => None,
        })?)),
        DataType::List(item) => {
            let lists = column.read(|node| node.list(name).ok())?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.map_or(0, <[Node]>::len)));
            let items = lists.iter().flatten().copied().flatten().map(|node| Some(node).filter(|n| !n.is_null()));
            let items = self::column(name, &items.collect_vec(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls()).map_err(unbuildable)?)
        }
        DataType::Struct(fields) => {
            column.read(Node::as_mapping)?;
            let columns = columns(values, fields)?;
            Arc::new(
                StructArray::try_new_with_length(fields.clone(), columns, nulls(), values.len())
                    .map_err(unbuildable)?,
            )
        }
        DataType::Timestamp(_, zone) => column.parse(&DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()))?,
        DataType::Date32 => column.parse(&DataType::Timestamp(TimeUnit::Nanosecond, None))?,
        DataType::Decimal128(..) => column.parse(&DataType::Float64)?,
        _ => {
            column.read(|_| None::<()>)?;
            cast(&NullArray::new(values.len()), data_type).map_err(unbuildable)?
        }
    })
}

struct Column<'a> {
    name: &'a str,
    values: &'a [Option<&'a Node>],
    data_type: &'a DataType,
}

impl<'a> Column<'a> {
    fn read<T>(&self, read: impl Fn(&'a Node) -> Option<T>) -> Result<Vec<Option<T>>> {
        self.values
            .iter()
            .map(|value| value.map(|node| read(node).ok_or_else(|| self.misfit(node))).transpose())
            .collect()
    }

    /// Parses each value's text. Parsing rounds silently, so the result is checked against that in a `finer` type.
    fn parse(&self, finer: &DataType) -> Result<ArrayRef> {
        let cast = |array: &dyn Array, to: &DataType| cast(array, to).map_err(unbuildable);
        let text = StringArray::from(self.read(Node::python_text)?);
        let parsed = cast(&text, self.data_type)?;
        let (kept, written) = (cast(&parsed, finer)?, cast(&text, finer)?);
        for (row, node) in self.values.iter().enumerate() {
            if let Some(node) = node.filter(|_| parsed.is_null(row) || *kept.slice(row, 1) != *written.slice(row, 1)) {
                return Err(self.misfit(node));
            }
        }
        Ok(parsed)
    }

    fn misfit(&self, node: &Node) -> Error {
        let (name, data_type, kind) = (self.name, type_name(self.data_type), node.kind());
        node.error(format!(
            "`{name}` has the type {data_type}, which cannot hold this value ({kind}); change the value"
        ))
    }
}

fn exact_integer(node: &Node) -> Option<i64> {
    match node.value {
        Value::Integer(value) => Some(value),
        Value::Float(value) if value.fract() == 0.0 => i64::try_from(value as i128).ok(),
        _ => None,
    }
}

fn exact_float(node: &Node) -> Option<f64> {
    match node.value {
        Value::Float(value) => Some(value),
        Value::Integer(value) => Some(value as f64).filter(|float| *float as i128 == i128::from(value)),
        _ => None,
    }
}

fn unbuildable(error: ArrowError) -> Error {
    Error::new(format!("`elements` cannot be made into rows: {error}"))
}
