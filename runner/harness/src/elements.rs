//! Batches of encoded elements: one binary column, in which each value is a whole windowed value.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, BinaryArray, RecordBatch, UInt16Array};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use weirline_model::coder::{Coder, Header};
use weirline_model::{Batch, KeyGroup, StageError, Timestamp, key_group_of};
use weirline_plan::{ENCODED_FIELD, Encoding};

pub(crate) const BATCH_ELEMENTS: usize = 8192;
pub(crate) const BATCH_BYTES: usize = 1 << 20;

static SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new(ENCODED_FIELD, DataType::Binary, true)])));

pub(crate) fn of(batch: &Batch) -> &BinaryArray {
    batch.rows.column(0).as_binary()
}

pub(crate) fn values(elements: &BinaryArray) -> impl Iterator<Item = &[u8]> {
    (0..elements.len()).map(|row| elements.value(row))
}

/// All the elements, one after another, as the Fn API carries them.
pub(crate) fn bytes(elements: &BinaryArray) -> &[u8] {
    let offsets = elements.value_offsets();
    &elements.value_data()[offsets[0] as usize..offsets[elements.len()] as usize]
}

pub(crate) fn batch(elements: BinaryArray) -> Batch {
    Batch::new(RecordBatch::try_new(Arc::clone(&SCHEMA), vec![Arc::new(elements)]).expect("the column fits the schema"))
}

/// Puts all of a batch in one key group.
pub(crate) fn in_group(batch: Batch, group: KeyGroup) -> Batch {
    Batch { key_groups: Some(UInt16Array::from_value(group, batch.len())), ..batch }
}

/// Cuts a stream of windowed values into batches, which share its bytes.
pub(crate) fn split(stream: Vec<u8>, encoding: &Encoding) -> Result<Vec<Batch>, StageError> {
    let stream = Buffer::from_vec(stream);
    let (mut rest, mut batches) = (stream.as_slice(), Vec::new());
    while !rest.is_empty() {
        let (before, mut ends) = (rest.len(), vec![0]);
        while !rest.is_empty() && ends.len() <= BATCH_ELEMENTS && before - rest.len() < BATCH_BYTES {
            Header::decode(encoding.window, &mut rest)?;
            encoding.element.take(&mut rest)?;
            ends.push(i32::try_from(before - rest.len()).map_err(|_| too_large())?);
        }
        let bytes = stream.slice_with_length(stream.len() - before, before - rest.len());
        batches.push(batch(BinaryArray::new(OffsetBuffer::new(ends.into()), bytes, None)));
    }
    Ok(batches)
}

fn too_large() -> StageError {
    StageError::permanent("an element takes over 2 GiB. Split it into several.")
}

/// The earliest timestamp. A windowed value starts with it, big-endian and offset so that bytes sort as times do.
pub(crate) fn earliest(elements: &BinaryArray) -> Timestamp {
    let earliest =
        values(elements).filter_map(|value| value.first_chunk()).map(|bytes| u64::from_be_bytes(*bytes)).min();
    earliest.map_or(Timestamp::MAX, |shifted| Timestamp((shifted as i64).wrapping_add(i64::MIN)))
}

/// The parts of a windowed `Kv`.
pub(crate) struct Keyed<'a> {
    pub header: Header,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

pub(crate) fn key_coder(encoding: &Encoding) -> Result<&Coder, StageError> {
    match &encoding.element {
        Coder::Kv(key, _) => Ok(key),
        _ => Err(StageError::permanent("its input is not of key-value pairs. Give it a KV coder or type hint.")),
    }
}

pub(crate) fn keyed<'a>(mut value: &'a [u8], encoding: &Encoding) -> Result<Keyed<'a>, StageError> {
    let header = Header::decode(encoding.window, &mut value)?;
    Ok(Keyed { header, key: key_coder(encoding)?.take(&mut value)?, value })
}

/// Gives each element the key group of its key.
pub(crate) fn by_key(batch: Batch, encoding: &Encoding) -> Result<Batch, StageError> {
    let groups = values(of(&batch)).map(|value| keyed(value, encoding).map(|element| key_group_of(element.key)));
    Ok(Batch { key_groups: Some(groups.collect::<Result<Vec<_>, _>>()?.into()), ..batch })
}

/// Joins the many small batches that bags give, one for each key group.
pub(crate) fn coalesce(batches: Vec<Batch>) -> Result<Vec<Batch>, StageError> {
    let mut size = 0;
    let parts = batches.iter().chunk_by(|batch| {
        size += bytes(of(batch)).len();
        size / BATCH_BYTES
    });
    let join = |part: Vec<&dyn Array>| Ok(batch(concat(&part)?.as_binary().clone()));
    parts.into_iter().map(|(_, part)| join(part.map(|batch| of(batch) as _).collect())).collect()
}
