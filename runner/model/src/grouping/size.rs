//! How much memory a grouping takes, and how the values of its large groups leave it.

use serde::{Deserialize, Serialize};

use super::{Bytes, Group, Grouping, Id};
use crate::StageError;

/// A group with this many bytes of values is offered for shrinking, and again whenever they have doubled.
const LARGE_BYTES: usize = 1 << 10;
/// A group, with its entries in the indexes and the agenda.
const GROUP_BYTES: usize = size_of::<Group>() + 160;

/// Some values of a group, which are kept elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub(crate) id: u64,
    pub bytes: usize,
}

pub(crate) enum Shrunk {
    Kept,
    Folded(Vec<u8>),
    Moved(Chunk),
}

impl Grouping {
    #[inline]
    pub(super) fn push_value(&mut self, id: Id, value: &[u8]) {
        let group = &mut self.groups[id];
        let before = group.values.len();
        group.count += 1;
        group.values.extend_from_slice(value);
        self.most_bytes += group.key.len() + value.len();
        if group.values.len() >= LARGE_BYTES && group.values.len().leading_zeros() < before.leading_zeros() {
            self.large.push(id);
        }
    }

    /// It may also say so from three quarters of `bytes` on, which keeps it from measuring again and again.
    pub(crate) fn takes_over(&mut self, bytes: usize) -> bool {
        let fixed = self.groups.len() * GROUP_BYTES;
        if fixed + self.most_bytes <= bytes {
            return false;
        }
        let bytes_of = |group: &Group| group.key.len() + group.values.len() + size_of_val(&group.chunks[..]);
        self.most_bytes = self.groups.iter().map(|(_, group)| bytes_of(group)).sum();
        fixed + self.most_bytes > bytes / 4 * 3
    }

    /// Offers the key and values of the groups that have grown since the last call, or of all large ones.
    pub(crate) fn shrink(
        &mut self,
        everywhere: bool,
        mut shrink: impl FnMut(&[u8], &[u8]) -> Result<Shrunk, StageError>,
    ) -> Result<(), StageError> {
        let grown = std::mem::take(&mut self.large);
        let ids = if everywhere { self.groups.iter().map(|(id, _)| id).collect() } else { grown };
        for id in ids {
            let Some(group) = self.groups.get_mut(id).filter(|group| group.values.len() >= LARGE_BYTES) else {
                continue;
            };
            match shrink(&group.key, &group.values)? {
                Shrunk::Kept => {}
                Shrunk::Folded(value) => (group.count, group.values) = (1, Bytes::from_vec(value)),
                Shrunk::Moved(chunk) => {
                    group.chunks.push(chunk);
                    group.values = Bytes::new();
                }
            }
        }
        Ok(())
    }

    /// The chunks that no group has any more.
    pub(crate) fn take_freed(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.freed)
    }
}
