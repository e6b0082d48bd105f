//! What is known of one key group's keys that are not resident, without reading them.
//!
//! Each index has a cursor, before which all its rows are of resident keys. So the cursor's time is a lower bound.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{LONG_KEY, SCAN_BYTES, Wakes, row_name};
use crate::{KeyGroup, StageError, State, Table, Times, Timestamp};

const FIELD: &str = "shelf";
/// The key group, the index's letter and the time.
const HEAD: usize = 11;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Index {
    Event,
    Processing,
    Hold,
}

impl Index {
    pub const ALL: [Self; 3] = [Self::Event, Self::Processing, Self::Hold];

    pub fn is_due(self, time: Timestamp, now: Times) -> bool {
        time < Timestamp::MAX
            && match self {
                Self::Processing => time <= now.processing || now.watermark == Timestamp::MAX,
                Self::Event | Self::Hold => time < now.watermark,
            }
    }

    /// An event timer also holds the watermark, so most keys need no row for their hold.
    fn time_of(self, wakes: Wakes) -> Timestamp {
        match self {
            Self::Event => wakes.event,
            Self::Processing => wakes.processing,
            Self::Hold if wakes.hold < wakes.event => wakes.hold,
            Self::Hold => Timestamp::MAX,
        }
    }

    fn infix(self, time: Timestamp) -> Vec<u8> {
        [&[b"eph"[self as usize]][..], &(time.0.cast_unsigned() ^ 1 << 63).to_be_bytes()].concat()
    }
}

pub(super) fn reindex(table: &mut dyn Table, key: &[u8], before: Wakes, after: Wakes) {
    for index in Index::ALL {
        let (before, after) = (index.time_of(before), index.time_of(after));
        if before != after && before < Timestamp::MAX {
            table.delete(row_name(key, &index.infix(before)));
        }
        if before != after && after < Timestamp::MAX {
            let whole = if key.len() > LONG_KEY { Bytes::copy_from_slice(key) } else { Bytes::new() };
            table.put(row_name(key, &index.infix(after)), whole);
        }
    }
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct Stored {
    keys: u64,
    ids: u64,
    earliest: [Timestamp; 3],
}

#[derive(Clone)]
pub(super) struct Shelf {
    pub group: KeyGroup,
    /// How many keys are not resident.
    pub absent: u64,
    ids: u64,
    /// For each index, the time and what follows it in a row's name.
    cursors: [(Timestamp, Vec<u8>); 3],
    /// Whether the cursor of the holds may be at a key that has become resident.
    is_stale: bool,
}

impl Shelf {
    pub fn restore(group: KeyGroup, state: &dyn State) -> Result<Self, StageError> {
        let Stored { keys, ids, earliest } = match state.value(group).and_then(|value| value.get(FIELD)) {
            Some(value) => Stored::deserialize(value).map_err(StageError::damaged)?,
            None => Stored { keys: 0, ids: 0, earliest: [Timestamp::MAX; 3] },
        };
        Ok(Self { group, absent: keys, ids, cursors: earliest.map(|time| (time, Vec::new())), is_stale: true })
    }

    pub fn store(&self, state: &mut dyn State) {
        let value = state.value(self.group).cloned();
        if self.absent > 0 || self.ids > 0 || value.is_some() {
            let earliest = self.cursors.each_ref().map(|(time, _)| *time);
            let mut value = value.unwrap_or_default();
            value[FIELD] = json!(Stored { keys: self.absent, ids: self.ids, earliest });
            state.set_value(self.group, value);
        }
    }

    pub fn fresh_id(&mut self) -> u64 {
        self.ids += 1;
        u64::from(self.group) << 48 | self.ids
    }

    /// A key stops being resident.
    pub fn put(&mut self, wakes: Wakes) {
        self.absent += 1;
        for (index, cursor) in Index::ALL.into_iter().zip(&mut self.cursors) {
            if index.time_of(wakes) <= cursor.0 {
                *cursor = (index.time_of(wakes), Vec::new());
            }
        }
    }

    /// A key becomes resident.
    pub fn take(&mut self, wakes: Wakes) {
        self.absent = self.absent.saturating_sub(1);
        self.is_stale |= Index::Hold.time_of(wakes) == self.cursors[Index::Hold as usize].0;
        if self.absent == 0 {
            self.cursors.fill((Timestamp::MAX, Vec::new()));
        }
    }

    pub fn earliest(&self) -> Wakes {
        let [event, processing, hold] = self.cursors.each_ref().map(|(time, _)| *time);
        Wakes { event, processing, hold }
    }

    pub fn stale_hold(&self) -> Option<Timestamp> {
        self.is_stale.then(|| self.earliest().hold)
    }

    pub fn is_due(&self, index: Index, now: Times) -> bool {
        index.is_due(self.cursors[index as usize].0, now) && (index != Index::Hold || self.is_stale)
    }

    /// The rows from the cursor on.
    pub fn unseen(&self, index: Index) -> Range<Vec<u8>> {
        let (time, rest) = &self.cursors[index as usize];
        let name = |time, rest: &[u8]| [&self.group.to_be_bytes()[..], &index.infix(time), rest].concat();
        name(*time, rest)..name(Timestamp::MAX, &[])
    }

    /// Moves the cursor over a `page` of those rows, and adds the keys that are due to `keys`.
    pub fn walk(
        &mut self,
        index: Index,
        page: &[(Bytes, Bytes)],
        now: Times,
        is_resident: impl Fn(&[u8]) -> bool,
        keys: &mut Vec<Vec<u8>>,
    ) -> Result<(), StageError> {
        let cursor = &mut self.cursors[index as usize];
        for (name, whole) in page {
            let (head, rest) = name.split_first_chunk::<HEAD>().ok_or_else(|| StageError::damaged("a timer's row"))?;
            let [_, _, _, time @ ..] = *head;
            let time = Timestamp((u64::from_be_bytes(time) ^ 1 << 63).cast_signed());
            let key = if whole.is_empty() { [&head[..2], rest].concat() } else { whole.to_vec() };
            if !is_resident(&key) {
                if index == Index::Hold || !index.is_due(time, now) {
                    *cursor = (time, rest.to_vec());
                    self.is_stale &= index != Index::Hold;
                    return Ok(());
                }
                keys.push(key);
            }
            *cursor = (time, [rest, &[0]].concat());
        }
        if page.iter().map(|(name, whole)| name.len() + whole.len()).sum::<usize>() < SCAN_BYTES {
            *cursor = (Timestamp::MAX, Vec::new());
        }
        Ok(())
    }
}
