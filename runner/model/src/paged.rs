//! The write-back cache of a stage whose keys have state and timers.
//!
//! A key is resident, and then the stage's own structures have all of it, or it is only in the [`crate::Table`]. A stage
//! fetches a key before it touches it, and keys with a timer that is due are fetched for it. Each key group counts the
//! keys that are not resident, so while all fit in memory nothing is ever read, and a restore reads only what it needs.
//!
//! A key starts with its key group. These rows of the table, which follow the key group, are a stored format:
//!
//! | Row | Holds |
//! |---|---|
//! | `k`, key | Its [`Wakes`] as three big-endian numbers, then its state |
//! | `e`, `p` or `h`, a time that sorts as bytes, key | The whole key, if the row's name abbreviates it |

mod shelf;

use std::collections::HashMap;

use bytes::Bytes;
use foldhash::fast::RandomState;
use futures::future::try_join_all;
use xxhash_rust::xxh3::xxh3_128;

use self::shelf::{Index, Shelf};
use crate::{KeyGroup, Snapshot, StageError, State, Table, Times, Timestamp};

/// A longer key is abbreviated in the names of rows.
const LONG_KEY: usize = 256;
const SCANS_AT_ONCE: usize = 64;
const SCAN_BYTES: usize = 4 << 10;

/// When a key needs attention, and where it holds the watermark. `MAX` stands for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wakes {
    /// Due once the watermark is past it.
    pub event: Timestamp,
    /// Due once processing time reaches it, or the input ends.
    pub processing: Timestamp,
    pub hold: Timestamp,
}

impl Wakes {
    pub const NEVER: Self = Self { event: Timestamp::MAX, processing: Timestamp::MAX, hold: Timestamp::MAX };

    pub fn min(self, other: Self) -> Self {
        Self {
            event: self.event.min(other.event),
            processing: self.processing.min(other.processing),
            hold: self.hold.min(other.hold),
        }
    }
}

/// The resident keys of a stage.
pub trait Resident {
    /// Takes what `save` gave, for a key that has no state here.
    fn load(&mut self, key: &[u8], state: &[u8]) -> Result<(), StageError>;

    /// Gives each key that has any state, once.
    fn save(&self, each: &mut dyn FnMut(&[u8], &[u8], Wakes));

    fn clear(&mut self);
}

/// What the table has of a resident key. Comparing digests finds the changes, so no stage has to track them.
#[derive(Clone, Copy, PartialEq)]
struct Written {
    digest: u128,
    wakes: Wakes,
}

pub struct Paged<R> {
    pub resident: R,
    state: Box<dyn State>,
    /// The resident keys that the table has, and those that it was found not to have.
    known: HashMap<Box<[u8]>, Option<Written>, RandomState>,
    /// One for each of the thread's key groups.
    shelves: Vec<Shelf>,
    /// The earliest of all the shelves' times, and of those holds that may be stale.
    earliest: Wakes,
    stale_hold: Timestamp,
}

impl<R: Resident> Paged<R> {
    /// It keeps the field `shelf` of the state's values, and leaves the others to the stage.
    pub fn new(resident: R, state: Box<dyn State>) -> Result<Self, StageError> {
        let shelves = state.key_groups().map(|group| Shelf::restore(group, &*state)).collect::<Result<_, _>>()?;
        let (known, earliest, stale_hold) = (HashMap::default(), Wakes::NEVER, Timestamp::MAX);
        let mut paged = Self { resident, state, known, shelves, earliest, stale_hold };
        paged.survey();
        Ok(paged)
    }

    pub fn state(&mut self) -> &mut dyn State {
        &mut *self.state
    }

    /// Makes keys resident, until the next call of [`Self::evict`] or [`Self::snapshot`].
    pub async fn fetch(&mut self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<(), StageError> {
        if self.shelves.iter().all(|shelf| shelf.absent == 0) {
            return Ok(());
        }
        let mut wanted = Vec::new();
        for key in keys {
            let key = key.as_ref();
            if self.shelf(key).absent > 0 && !self.known.contains_key(key) {
                self.known.insert(key.into(), None);
                wanted.push(key.to_vec());
            }
        }
        let rows: Vec<_> = wanted.iter().map(|key| row_name(key, b"k")).collect();
        for (key, row) in wanted.into_iter().zip(self.state.table().get(&rows).await?) {
            let Some(row) = row else { continue };
            let (wakes, state) = decode(&row)?;
            self.resident.load(&key, state)?;
            self.shelf(&key).take(wakes);
            self.known.insert(key.into(), Some(Written { digest: xxh3_128(state), wakes }));
        }
        self.survey();
        Ok(())
    }

    /// Whether [`Self::fetch_due`] has anything to do.
    pub fn has_due(&self, now: Times) -> bool {
        Index::Event.is_due(self.earliest.event, now)
            || Index::Processing.is_due(self.earliest.processing, now)
            || self.stale_hold < now.watermark
    }

    /// Fetches some of the keys that have a timer due, and finds out where the others hold the watermark.
    pub async fn fetch_due(&mut self, now: Times) -> Result<(), StageError> {
        let indexes = (0..self.shelves.len()).flat_map(|shelf| Index::ALL.map(|index| (shelf, index)));
        let due = indexes.filter(|(shelf, index)| self.shelves[*shelf].is_due(*index, now));
        let due: Vec<_> = due.take(SCANS_AT_ONCE).collect();
        let table: &dyn Table = self.state.table();
        let scans = due.iter().map(|(shelf, index)| table.scan(self.shelves[*shelf].unseen(*index), SCAN_BYTES));
        let pages = try_join_all(scans).await?;
        let mut keys = Vec::new();
        for ((shelf, index), page) in due.into_iter().zip(pages) {
            self.shelves[shelf].walk(index, &page, now, |key| self.known.contains_key(key), &mut keys)?;
        }
        self.survey();
        self.fetch(keys).await
    }

    /// The hold of the keys that are not resident. While one has a timer, that is short of the end of time.
    pub fn hold(&self) -> Timestamp {
        match self.earliest {
            Wakes::NEVER => Timestamp::MAX,
            Wakes { event, hold, .. } => event.min(hold).min(Timestamp::END_OF_GLOBAL_WINDOW),
        }
    }

    /// About how much memory the cache itself takes.
    pub fn bytes(&self) -> usize {
        self.known.len() * 128
    }

    /// Moves every key to the table.
    pub async fn evict(&mut self) -> Result<(), StageError> {
        self.write_back();
        self.resident.clear();
        for (key, written) in std::mem::take(&mut self.known) {
            written.into_iter().for_each(|written| self.shelf(&key).put(written.wakes));
        }
        self.survey();
        self.state.table().make_room().await
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot, StageError> {
        self.write_back();
        let (mut shelves, first) = (self.shelves.clone(), self.state.key_groups().start);
        for (key, written) in &self.known {
            written.iter().for_each(|written| shelves[usize::from(group_of(key) - first)].put(written.wakes));
        }
        shelves.iter().for_each(|shelf| shelf.store(&mut *self.state));
        self.state.snapshot().await
    }

    /// The function gives numbers that the stage has never had, each of which starts with the group of a key.
    pub fn split_for_writing(&mut self) -> (&mut R, &mut dyn Table, impl FnMut(&[u8]) -> u64) {
        let (first, shelves) = (self.state.key_groups().start, &mut self.shelves);
        (&mut self.resident, self.state.table(), move |key| shelves[usize::from(group_of(key) - first)].fresh_id())
    }

    fn write_back(&mut self) {
        let (mut gone, table) = (std::mem::take(&mut self.known), self.state.table());
        self.resident.save(&mut |key, state, wakes| {
            let (key, before) = gone.remove_entry(key).unwrap_or_else(|| (key.into(), None));
            let written = Some(Written { digest: xxh3_128(state), wakes });
            if before != written {
                table.put(row_name(&key, b"k"), encode(wakes, state));
                shelf::reindex(table, &key, before.map_or(Wakes::NEVER, |before| before.wakes), wakes);
            }
            self.known.insert(key, written);
        });
        for (key, before) in gone {
            if let Some(before) = before {
                table.delete(row_name(&key, b"k"));
                shelf::reindex(table, &key, before.wakes, Wakes::NEVER);
            }
        }
    }

    fn shelf(&mut self, key: &[u8]) -> &mut Shelf {
        let first = self.shelves[0].group;
        &mut self.shelves[usize::from(group_of(key) - first)]
    }

    fn survey(&mut self) {
        self.earliest = self.shelves.iter().map(Shelf::earliest).fold(Wakes::NEVER, Wakes::min);
        self.stale_hold = self.shelves.iter().filter_map(Shelf::stale_hold).min().unwrap_or(Timestamp::MAX);
    }
}

fn group_of(key: &[u8]) -> KeyGroup {
    KeyGroup::from_be_bytes([key[0], key[1]])
}

/// The key's group, `infix`, and the rest of the key. A long key is cut, and ends with its hash instead.
pub fn row_name(key: &[u8], infix: &[u8]) -> Vec<u8> {
    match key.len() {
        ..=LONG_KEY => [&key[..2], infix, &key[2..]].concat(),
        _ => [&key[..2], infix, &key[2..LONG_KEY], &xxh3_128(key).to_be_bytes()].concat(),
    }
}

fn encode(wakes: Wakes, state: &[u8]) -> Bytes {
    let times = [wakes.event, wakes.processing, wakes.hold].map(|time| time.0.to_be_bytes());
    [times.as_flattened(), state].concat().into()
}

fn decode(row: &[u8]) -> Result<(Wakes, &[u8]), StageError> {
    let (times, state) =
        row.split_first_chunk::<24>().ok_or_else(|| StageError::damaged("a key's row is cut short"))?;
    let time = |nth: usize| Timestamp(i64::from_be_bytes(times.as_chunks().0[nth]));
    Ok((Wakes { event: time(0), processing: time(1), hold: time(2) }, state))
}
