//! Run files: rows sorted by key group, so that any range of groups is one range of bytes. This is a stored format.
//!
//! A file starts with `KEY_GROUPS + 1` offsets, as little-endian `u64`. Between offset `g` and the next lie the rows
//! of group `g`: nothing, or one batch as [`ipc`] encodes it, without its `key_group` column. The offsets, and each
//! batch, are followed by their XXH3 hash as a little-endian `u64`.

use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::UInt16Type;
use arrow::error::ArrowError;
use bytes::Bytes;
use object_store::ObjectStoreExt;
use uuid::Uuid;
use weirline_model::{Batch, KEY_GROUPS, KeyGroup, ipc};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, JobStore};

pub(crate) const FOLDER: &str = "runs";
const CHECKSUM_BYTES: usize = size_of::<u64>();
const INDEX_BYTES: usize = (KEY_GROUPS + 1) * size_of::<u64>() + CHECKSUM_BYTES;

/// Says who wrote a run and when, from which clean-up can tell whether it may still be committed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RunName {
    pub attempt: u64,
    pub epoch: u64,
}

impl RunName {
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.splitn(3, '-');
        let parsed = Self { attempt: parts.next()?.parse().ok()?, epoch: parts.next()?.parse().ok()? };
        Uuid::try_parse(parts.next()?).is_ok().then_some(parsed)
    }

    pub fn fresh(self) -> String {
        format!("{}-{}-{}", self.attempt, self.epoch, Uuid::new_v4().simple())
    }
}

pub(crate) fn path(name: &str) -> String {
    format!("{FOLDER}/{name}")
}

/// Where each key group lies in a file.
#[derive(Clone, Debug)]
pub(crate) struct Index(Vec<u64>);

impl Index {
    pub async fn read(store: &JobStore, name: &str) -> Result<Self, Error> {
        let bytes = read_range(store, name, 0..INDEX_BYTES as u64).await?;
        let offsets = &bytes[..verify(store, name, &bytes)?];
        Ok(Self(offsets.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()))
    }

    pub fn bytes_of(&self, groups: Range<KeyGroup>) -> Range<u64> {
        self.0[usize::from(groups.start)]..self.0[usize::from(groups.end)]
    }

    /// The offsets that bound `groups`, which is all that [`read`] needs.
    pub fn bounds_of(&self, groups: Range<KeyGroup>) -> Vec<u64> {
        self.0[usize::from(groups.start)..=usize::from(groups.end)].to_vec()
    }
}

/// Sorts packed batches, whose last column is the key group, into a file of about `size` bytes.
pub(crate) fn encode(packed: &[RecordBatch], size: usize) -> Result<(Bytes, Index), ArrowError> {
    let mut rows_by_group = vec![Vec::new(); KEY_GROUPS];
    let mut batches = packed.to_vec();
    for (position, batch) in batches.iter_mut().enumerate() {
        let groups = batch.remove_column(batch.num_columns() - 1);
        for (row, group) in groups.as_primitive::<UInt16Type>().values().iter().enumerate() {
            rows_by_group[usize::from(*group)].push((position, row));
        }
    }
    let batches: Vec<_> = batches.iter().collect();

    let mut bytes = Vec::with_capacity(size + size / 8);
    bytes.resize(INDEX_BYTES, 0);
    let mut offsets = vec![INDEX_BYTES as u64];
    for rows in rows_by_group {
        if !rows.is_empty() {
            let start = bytes.len();
            ipc::encode(&interleave_record_batch(&batches, &rows)?, &mut bytes)?;
            bytes.extend(xxh3_64(&bytes[start..]).to_le_bytes());
        }
        offsets.push(bytes.len() as u64);
    }
    let index: Vec<_> = offsets.iter().flat_map(|offset| offset.to_le_bytes()).collect();
    bytes[..INDEX_BYTES].copy_from_slice(&[&index[..], &xxh3_64(&index).to_le_bytes()].concat());
    Ok((bytes.into(), Index(offsets)))
}

/// Reads the batches between consecutive `bounds`, in one request.
pub(crate) async fn read(store: JobStore, name: String, bounds: Vec<u64>) -> Result<Vec<Batch>, Error> {
    let (start, end) = (bounds[0], bounds[bounds.len() - 1]);
    let bytes = Buffer::from(read_range(&store, &name, start..end).await?);
    let sections = bounds.windows(2).filter(|section| section[0] < section[1]);
    sections
        .map(|section| bytes.slice_with_length((section[0] - start) as usize, (section[1] - section[0]) as usize))
        .map(|section| {
            let batch = section.slice_with_length(0, verify(&store, &name, &section)?);
            ipc::decode(batch).map_err(|error| store.damaged(&path(&name), error))
        })
        .collect()
}

async fn read_range(store: &JobStore, name: &str, range: Range<u64>) -> Result<Bytes, Error> {
    match store.objects.get_range(&store.path(&path(name)), range.clone()).await {
        Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
        Ok(_) => Err(store.damaged(&path(name), "it is cut short")),
        Err(error) => Err(store.explain(&path(name), range.end, error).await),
    }
}

/// The length of a section without its checksum.
fn verify(store: &JobStore, name: &str, section: &[u8]) -> Result<usize, Error> {
    match section.split_last_chunk() {
        Some((content, checksum)) if xxh3_64(content).to_le_bytes() == *checksum => Ok(content.len()),
        _ => Err(store.damaged(&path(name), "it does not match its checksum")),
    }
}
