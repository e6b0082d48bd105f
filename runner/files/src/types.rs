//! The few types that a column can have. Every Arrow type that is accepted widens to one of them without loss.

use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// How deep lists and objects may nest, counting the record itself.
pub const MAX_DEPTH: usize = 32;

pub type Members = IndexMap<String, Type>;

/// Stored with a job, so it does not follow Arrow's own serialised form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Null,
    Boolean,
    Integer,
    Float,
    String,
    /// A string that also takes a JSON number, as it is written.
    Verbatim,
    Bytes,
    List(Box<Type>),
    Struct(Members),
    Map(Box<Type>, Box<Type>),
    /// The digits after the second's decimal point, and the time zone.
    Timestamp(u8, Option<Arc<str>>),
    Date,
    Decimal(u8, i8),
}

impl Type {
    fn widen(from: &DataType, depth: usize) -> Result<Self, String> {
        use DataType::*;
        let child = |field: &FieldRef| Self::widen(field.data_type(), depth + 1).map(Box::new);
        Ok(match from {
            _ if from.is_nested() && depth >= MAX_DEPTH => return Err(format!("nests deeper than {MAX_DEPTH} levels")),
            Null => Self::Null,
            Boolean => Self::Boolean,
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | Duration(_) => Self::Integer,
            UInt64 => Self::Decimal(20, 0),
            Float16 | Float32 | Float64 => Self::Float,
            Utf8 | LargeUtf8 | Utf8View | Time32(_) | Time64(_) | Interval(_) | Decimal256(..) => Self::String,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytes,
            Timestamp(unit, zone) => Self::Timestamp(
                match unit {
                    // Parquet has no timestamps in seconds.
                    TimeUnit::Second | TimeUnit::Millisecond => 3,
                    TimeUnit::Microsecond => 6,
                    TimeUnit::Nanosecond => 9,
                },
                zone.clone(),
            ),
            Date32 => Self::Date,
            Date64 => Self::Timestamp(3, None),
            Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) => {
                Self::Decimal(*digits, *scale)
            }
            Dictionary(_, values) => Self::widen(values, depth)?,
            List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
                Self::List(child(item)?)
            }
            Struct(fields) => Self::Struct(
                fields.iter().map(|field| Ok((field.name().clone(), *child(field)?))).collect::<Result<_, String>>()?,
            ),
            Map(entries, _) => match entries.data_type() {
                Struct(pair) if pair.len() == 2 => Self::Map(child(&pair[0])?, child(&pair[1])?),
                _ => return Err("is a map without keys and values".to_owned()),
            },
            Union(..) | RunEndEncoded(..) => return Err(format!("has the unsupported type {from}")),
        })
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::String | Self::Verbatim => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::List(item) => DataType::new_list(item.arrow(), true),
            Self::Struct(members) => DataType::Struct(fields(members)),
            Self::Map(key, value) => {
                let pair = vec![Field::new("key", key.arrow(), false), Field::new("value", value.arrow(), true)];
                DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
            }
            Self::Timestamp(3, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
            Self::Timestamp(6, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            Self::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()),
            Self::Date => DataType::Date32,
            Self::Decimal(digits, scale) => DataType::Decimal128(*digits, *scale),
        }
    }

    /// Those of an object, or of the objects in a list.
    pub fn members(&self) -> Option<&Members> {
        match self {
            Self::Struct(members) => Some(members),
            Self::List(item) => item.members(),
            _ => None,
        }
    }

    /// The type that holds the values of both, if one does.
    pub fn union(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Null, kind) | (kind, Self::Null) => Some(kind.clone()),
            (Self::List(ours), Self::List(theirs)) => Some(Self::List(Box::new(ours.union(theirs)?))),
            (Self::Struct(ours), Self::Struct(theirs)) => {
                let mut members = ours.clone();
                merge(&mut members, theirs).ok()?;
                Some(Self::Struct(members))
            }
            _ => (self == other).then(|| self.clone()),
        }
    }

    /// For a message, in JSON Schema's words where it has them.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Integer => "a 64-bit integer",
            Self::Float => "a number that a 64-bit float holds",
            Self::String | Self::Verbatim => "a string",
            Self::Bytes => "bytes",
            Self::List(_) => "an array",
            Self::Struct(_) => "an object",
            Self::Map(..) => "a map",
            Self::Timestamp(..) => "a timestamp",
            Self::Date => "a date",
            Self::Decimal(..) => "a decimal",
        }
    }
}

/// Adds `theirs` to `ours`, or names a member whose types have no union.
pub fn merge<'a>(ours: &mut Members, theirs: &'a Members) -> Result<(), &'a str> {
    for (name, kind) in theirs {
        let known = ours.entry(name.clone()).or_insert(Type::Null);
        *known = known.union(kind).ok_or(name.as_str())?;
    }
    Ok(())
}

pub fn widen(schema: &Schema) -> Result<Members, String> {
    let mut members = Members::new();
    for field in schema.fields() {
        let name = field.name();
        let kind = Type::widen(field.data_type(), 1).map_err(|cause| format!("field `{name}` {cause}"))?;
        if members.insert(name.clone(), kind).is_some() {
            return Err(format!("two fields are named `{name}`"));
        }
    }
    Ok(members)
}

pub fn fields(members: &Members) -> Fields {
    members.iter().map(|(name, kind)| Field::new(name, kind.arrow(), true)).collect()
}

/// Gives `rows` a widened schema. Fields are found by name, and those that are absent are null.
pub fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = conform_members(|name| rows.column_by_name(name), schema.fields(), rows.num_rows())?;
    batch(schema, columns, rows.num_rows())
}

pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(schema.clone(), columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
}

fn conform_members<'a>(
    column: impl Fn(&str) -> Option<&'a ArrayRef>,
    fields: &Fields,
    rows: usize,
) -> Result<Vec<ArrayRef>, ArrowError> {
    let member = |field: &FieldRef| match column(field.name()) {
        Some(array) => conform_array(array, field.data_type()),
        None => Ok(new_null_array(field.data_type(), rows)),
    };
    fields.iter().map(member).collect()
}

/// Arrow's own cast would do but for structs, to which it adds no members.
fn conform_array(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    let cast = |to: &DataType| cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() });
    Ok(match (array.data_type(), to) {
        (from, _) if from == to => array.clone(),
        (Null, _) => new_null_array(to, array.len()),
        (Struct(_), Struct(fields)) => {
            let members = conform_members(|name| array.as_struct().column_by_name(name), fields, array.len())?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), members, array.nulls().cloned(), array.len())?)
        }
        (List(_), List(item)) => {
            let list = array.as_list::<i32>();
            let items = conform_array(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, list.nulls().cloned())?)
        }
        (LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item), List(_)) => {
            conform_array(&cast(&List(item.clone()))?, to)?
        }
        (Map(..), Map(entries, _)) if let Struct(pair) = entries.data_type() => {
            let map = array.as_map();
            let halves = [map.keys(), map.values()].into_iter().zip(pair);
            let halves =
                halves.map(|(half, field)| conform_array(half, field.data_type())).collect::<Result<_, _>>()?;
            let pairs = StructArray::try_new(pair.clone(), halves, None)?;
            Arc::new(MapArray::try_new(entries.clone(), map.offsets().clone(), pairs, map.nulls().cloned(), false)?)
        }
        _ => cast(to)?,
    })
}
