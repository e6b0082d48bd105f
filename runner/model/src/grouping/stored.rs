//! The state of a key as checkpoints store it: its groups, one after another. A group is its window in Beam's encoding,
//! its [`WindowState`], whether it is touched, the count of its values, the number of its chunks and the id and size of
//! each, and the other values behind a length prefix.

use super::{Bytes, Chunk, Group, Grouping};
use crate::coder::{CoderError, read_bool, read_bytes, read_varint, write_bytes, write_varint};
use crate::{Merging, Resident, StageError, Wakes, WindowState};

impl Resident for Grouping {
    fn save(&self, each: &mut dyn FnMut(&[u8], &[u8], Wakes)) {
        let mut groups: Vec<&Group> = self.groups.iter().map(|(_, group)| group).collect();
        groups.sort_unstable_by_key(|&group| (&group.key, &group.window));
        let mut out = Vec::new();
        for of_key in groups.chunk_by(|a, b| a.key == b.key) {
            out.clear();
            for group in of_key {
                group.window.encode(&mut out);
                group.state.encode(&mut out);
                out.push(group.is_touched.into());
                write_varint(group.count as u64, &mut out);
                write_varint(group.chunks.len() as u64, &mut out);
                group.chunks.iter().for_each(|chunk| {
                    write_varint(chunk.id, &mut out);
                    write_varint(chunk.bytes as u64, &mut out);
                });
                write_bytes(&group.values, &mut out);
            }
            each(&of_key[0].key, &out, of_key.iter().map(|group| self.wakes(group)).fold(Wakes::NEVER, Wakes::min));
        }
    }

    /// After an error, no group has changed.
    fn load(&mut self, key: &[u8], mut state: &[u8]) -> Result<(), StageError> {
        self.most_bytes += key.len() + state.len();
        let mut groups = Vec::new();
        while !state.is_empty() {
            groups.push(self.decode_group(key, &mut state).map_err(StageError::damaged)?);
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

    fn clear(&mut self) {
        self.reset();
    }
}

impl Grouping {
    fn decode_group(&self, key: &[u8], input: &mut &[u8]) -> Result<(Group, bool), CoderError> {
        let window = self.window_coder.decode(input)?;
        let mut group = Group::new(Bytes::from_slice(key), window, WindowState::decode(&self.strategy, input)?);
        let is_touched = read_bool(input)?;
        group.count = usize::try_from(read_varint(input)?).map_err(|_| CoderError::Invalid("count of values"))?;
        for _ in 0..read_varint(input)? {
            group.chunks.push(Chunk { id: read_varint(input)?, bytes: read_varint(input)? as usize });
        }
        group.values = Bytes::from_slice(read_bytes(input)?);
        Ok((group, is_touched))
    }
}
