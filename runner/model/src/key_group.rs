//! Keys hash to a fixed number of key groups, and each thread owns a range of them.
//!
//! All state is stored by key group, so a checkpoint restores at any number of threads. That makes the hash part of the
//! stored format: it depends only on a key's values, and never changes.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt16Array};
use arrow::datatypes::DataType;
use arrow::error::{ArrowError, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub type KeyGroup = u16;

/// Also the most threads that a job can have.
pub const KEY_GROUPS: usize = 1024;

/// One thread's part of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub index: usize,
    pub threads: usize,
}

impl Share {
    pub fn owner(group: KeyGroup, threads: usize) -> usize {
        usize::from(group) * threads / KEY_GROUPS
    }

    pub fn key_groups(self) -> Range<KeyGroup> {
        let first_of = |index: usize| (index * KEY_GROUPS).div_ceil(self.threads) as KeyGroup;
        first_of(self.index)..first_of(self.index + 1)
    }
}

/// Deals things over the key groups. Reversing the bits spreads even a few in a row evenly over any ranges of groups.
pub fn nth_key_group(nth: usize) -> KeyGroup {
    ((nth % KEY_GROUPS) as KeyGroup).reverse_bits() >> (KeyGroup::BITS - KEY_GROUPS.ilog2())
}

/// The key group of each of `rows` keys, given their fields.
pub fn key_groups(fields: &[ArrayRef], rows: usize) -> Result<UInt16Array> {
    let hashes = hash_rows(fields, rows)?;
    Ok(UInt16Array::from_iter_values(hashes.into_iter().map(|hash| (hash % KEY_GROUPS as u64) as KeyGroup)))
}

/// The key group of a key whose only field is these bytes.
#[inline]
pub fn key_group_of(key: &[u8]) -> KeyGroup {
    (chain(0, xxh3_64(key)) % KEY_GROUPS as u64) as KeyGroup
}

fn chain(hash: u64, next: u64) -> u64 {
    xxh3_64_with_seed(&next.to_le_bytes(), hash)
}

fn hash_rows(fields: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    for field in fields {
        hashes.iter_mut().zip(hash_values(field)?).for_each(|(hash, next)| *hash = chain(*hash, next));
    }
    Ok(hashes)
}

fn hash_values(values: &dyn Array) -> Result<Vec<u64>> {
    let rows = 0..values.len();
    let mut hashes: Vec<u64> = match values.data_type() {
        DataType::Null => vec![0; values.len()],
        DataType::Boolean => values.as_boolean().values().iter().map(|value| xxh3_64(&[value.into()])).collect(),
        DataType::Utf8 => {
            let strings = values.as_string::<i32>();
            rows.map(|row| xxh3_64(strings.value(row).as_bytes())).collect()
        }
        DataType::Binary => rows.map(|row| xxh3_64(values.as_binary::<i32>().value(row))).collect(),
        DataType::Struct(_) => hash_rows(values.as_struct().columns(), values.len())?,
        DataType::List(_) => hash_lists(values.as_list::<i32>().values(), values.as_list::<i32>().offsets())?,
        DataType::Map(..) => hash_lists(values.as_map().entries(), values.as_map().offsets())?,
        other => {
            let unhashable = || ArrowError::InvalidArgumentError(format!("a value of type {other} cannot be a key"));
            let width = other.primitive_width().ok_or_else(unhashable)?;
            let data = values.to_data();
            data.buffers()[0][data.offset() * width..].chunks(width).take(values.len()).map(xxh3_64).collect()
        }
    };
    // What lies under a null is arbitrary.
    if let Some(nulls) = values.nulls() {
        hashes.iter_mut().zip(nulls).filter(|(_, valid)| !valid).for_each(|(hash, _)| *hash = 0);
    }
    Ok(hashes)
}

fn hash_lists(items: &dyn Array, offsets: &[i32]) -> Result<Vec<u64>> {
    let items = hash_values(items)?;
    let hash_list = |ends: &[i32]| items[ends[0] as usize..ends[1] as usize].iter().copied().fold(1, chain);
    Ok(offsets.windows(2).map(hash_list).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};

    use super::*;

    #[test]
    fn shares_cover_every_key_group_once_and_agree_with_the_owner() {
        for threads in [1, 2, 3, 7, 200, KEY_GROUPS] {
            let owned = (0..threads).flat_map(|index| Share { index, threads }.key_groups().map(move |g| (g, index)));
            assert!(owned.eq((0..KEY_GROUPS as KeyGroup).map(|group| (group, Share::owner(group, threads)))));
        }
    }

    #[test]
    fn a_few_splits_spread_evenly_over_any_number_of_threads() {
        for threads in 1..=12 {
            let mut shares = vec![0; threads];
            (0..64).for_each(|split| shares[Share::owner(nth_key_group(split), threads)] += 1);
            assert!(
                shares.iter().all(|share| (64 / threads..=64_usize.div_ceil(threads)).contains(share)),
                "{shares:?}"
            );
        }
    }

    /// The expected groups were computed with Python's `xxhash`.
    #[test]
    fn stored_keys_stay_in_their_groups() {
        let names: ArrayRef = Arc::new(StringArray::from(vec![Some("alice"), Some(""), None]));
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![0, 7, -1, 3]).slice(1, 3));
        assert_eq!(key_groups(&[names, numbers], 3).unwrap().values(), &[194, 263, 678]);
    }

    #[test]
    fn null_keys_share_a_group_whatever_lies_under_them() {
        let nulls: ArrayRef = Arc::new(Int64Array::new(vec![1, 2].into(), Some(vec![false, false].into())));
        let groups = key_groups(&[nulls], 2).unwrap();
        assert_eq!(groups.value(0), groups.value(1));
    }
}
