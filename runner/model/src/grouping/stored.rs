//! The state of a key as checkpoints store it: its groups, one after another. A group is its window in Beam's encoding,
//! its [`WindowState`], whether it is touched, the count of its values, and the values behind a length prefix.

use super::{Bytes, Group, Grouping};
use crate::coder::{CoderError, read_bool, read_bytes, read_varint, write_bytes, write_varint};
use crate::{Merging, WindowState};

impl Grouping {
    /// Calls `each` with every key and its whole state, in order of keys.
    pub fn save(&self, mut each: impl FnMut(&[u8], &[u8])) {
        let mut groups: Vec<&Group> = self.groups.iter().map(|(_, group)| group).collect();
        groups.sort_by_key(|&group| (&group.key, &group.window));
        let mut out = Vec::new();
        for of_key in groups.chunk_by(|a, b| a.key == b.key) {
            out.clear();
            for group in of_key {
                group.window.encode(&mut out);
                group.state.encode(&mut out);
                out.push(group.is_touched.into());
                write_varint(group.count as u64, &mut out);
                write_bytes(&group.values, &mut out);
            }
            each(&of_key[0].key, &out);
        }
    }

    /// Takes what [`Self::save`] gave under the same strategy, for a key that has no state here. After an error, nothing
    /// has changed.
    pub fn load(&mut self, key: &[u8], mut state: &[u8]) -> Result<(), CoderError> {
        let mut groups = Vec::new();
        while !state.is_empty() {
            groups.push(self.decode_group(key, &mut state)?);
        }
        for (group, is_touched) in groups {
            if !is_touched {
                let id = self.insert(group);
                self.schedule(id);
            } else if self.is_session(&group.window) {
                let id = self.groups.insert(group);
                self.unsettled.push(id);
                self.touch(id);
            } else {
                if self.strategy.merging == Merging::Custom {
                    self.unmerged.insert(group.key.clone());
                }
                let id = self.insert(group);
                self.touch(id);
            }
        }
        Ok(())
    }

    fn decode_group(&self, key: &[u8], input: &mut &[u8]) -> Result<(Group, bool), CoderError> {
        let window = self.window_coder.decode(input)?;
        let mut group = Group::new(Bytes::from_slice(key), window, WindowState::decode(&self.strategy, input)?);
        let is_touched = read_bool(input)?;
        group.count = usize::try_from(read_varint(input)?).map_err(|_| CoderError::Invalid("count of values"))?;
        group.values = Bytes::from_slice(read_bytes(input)?);
        Ok((group, is_touched))
    }
}
