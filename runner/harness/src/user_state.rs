//! The state that a stateful DoFn has for one key and window.
//!
//! Bags, multimaps and ordered lists are all lists of encoded values under an ordered entry key: none, the map's key, or
//! the sort key. The older values of a long list are chunks in the stage's table, so an append never reads them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weirline_model::coder::{Coder, read_varint};
use weirline_model::{Chunk, StageError, Table};
use weirline_proto::fn_api::StateGetResponse;
use weirline_proto::fn_api::state_key::Type as Key;

use crate::paging::{Page, page};

/// What an entry takes besides its bytes.
const ENTRY_BYTES: usize = 160;

/// The id of a state, and an entry key.
type Address = (String, Vec<u8>);

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UserState(BTreeMap<Address, List>);

/// Each chunk holds whole values, and so does the tail.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct List {
    chunks: Vec<Chunk>,
    #[serde(with = "serde_bytes")]
    tail: Vec<u8>,
}

/// What a state request is about.
pub(crate) struct Target {
    pub key: Vec<u8>,
    pub window: Vec<u8>,
    entries: Range<Address>,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Bag,
    MapEntry,
    MapKeys,
    OrderedList,
}

/// What a bundle did, with all that it takes to undo it.
pub(crate) enum Change {
    Appended(Address, usize),
    Cleared(Address, List),
}

impl Target {
    pub fn of(key: Key) -> Result<Self, StageError> {
        let exactly = |entry: Vec<u8>| (entry.clone(), Some([entry, vec![0]].concat()));
        let (kind, window, key, id, (first, end)) = match key {
            Key::BagUserState(at) => (Kind::Bag, at.window, at.key, at.user_state_id, exactly(Vec::new())),
            Key::MultimapUserState(at) => (Kind::MapEntry, at.window, at.key, at.user_state_id, exactly(at.map_key)),
            Key::MultimapKeysUserState(at) => (Kind::MapKeys, at.window, at.key, at.user_state_id, (Vec::new(), None)),
            Key::OrderedListUserState(at) => {
                let range = at.range.map(|range| (sortable(range.start), Some(sortable(range.end.max(range.start)))));
                (Kind::OrderedList, at.window, at.key, at.user_state_id, range.unwrap_or_default())
            }
            Key::MultimapEntriesUserState(_) => {
                return Err(StageError::permanent("MultimapState.entries() is not supported; use keys() and get()"));
            }
            _ => return Err(StageError::permanent("this kind of state request is not supported")),
        };
        let end = end.map_or_else(|| (format!("{id}\0"), Vec::new()), |entry| (id.clone(), entry));
        Ok(Self { key, window, entries: (id, first)..end, kind })
    }
}

enum Part<'a> {
    Stored(Chunk),
    Here(&'a [u8]),
}

impl UserState {
    pub async fn get(&self, at: &Target, token: &[u8], table: &dyn Table) -> Result<StateGetResponse, StageError> {
        let entries = self.0.range(at.entries.clone());
        if at.kind == Kind::MapKeys {
            return Ok(page(entries.map(|((_, entry), _)| entry), token));
        }
        let parts =
            entries.flat_map(|(_, list)| list.chunks.iter().copied().map(Part::Stored).chain([Part::Here(&list.tail)]));
        let length = |part: &Part| match part {
            Part::Stored(chunk) => chunk.bytes,
            Part::Here(bytes) => bytes.len(),
        };
        let page = Page::of(parts, length, token);
        let chunks = page.parts.iter().filter_map(|part| if let Part::Stored(it) = part { Some(*it) } else { None });
        let (mut read, mut data) = (Chunk::read(table, &Vec::from_iter(chunks)).await?.into_iter(), Vec::new());
        for part in &page.parts {
            match part {
                Part::Stored(_) => data.extend_from_slice(&read.next().unwrap_or_default()),
                Part::Here(bytes) => data.extend_from_slice(bytes),
            }
        }
        Ok(page.respond(data))
    }

    pub fn clear(&mut self, at: Target, changes: &mut Vec<Change>) {
        changes.extend(self.0.extract_if(at.entries, |_, _| true).map(|(at, list)| Change::Cleared(at, list)));
    }

    /// Returns no less than the memory that it adds.
    pub fn append(&mut self, at: Target, mut data: Vec<u8>, changes: &mut Vec<Change>) -> Result<usize, StageError> {
        // Java keeps a set as a map to values of no bytes, and on reading skips one byte for such a value.
        if at.kind == Kind::MapEntry && data.is_empty() {
            data.push(0);
        }
        let ((id, entry), mut added) = (at.entries.start, 0);
        let parts = if at.kind == Kind::OrderedList { by_sort_key(&data)? } else { vec![(entry, &data[..])] };
        for (entry, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
            added += ENTRY_BYTES + entry.len() + part.len();
            let at = (id.clone(), entry);
            let list = self.0.entry(at.clone()).or_default();
            changes.push(Change::Appended(at, list.tail.len()));
            list.tail.extend_from_slice(part);
        }
        Ok(added)
    }

    pub fn undo(&mut self, change: Change) {
        match change {
            Change::Cleared(at, list) => drop(self.0.insert(at, list)),
            Change::Appended(at, length) => {
                if let Some(mut list) = self.0.remove(&at).filter(|list| length > 0 || !list.chunks.is_empty()) {
                    list.tail.truncate(length);
                    self.0.insert(at, list);
                }
            }
        }
    }

    /// Takes in a change whose bundle has succeeded.
    pub fn settle(&mut self, change: Change, chunk_bytes: usize, table: &mut dyn Table, id: impl FnMut() -> u64) {
        match change {
            Change::Cleared(_, list) => list.delete(table),
            Change::Appended(at, _) => {
                if let Some(list) = self.0.get_mut(&at) {
                    list.shrink(chunk_bytes, table, id);
                }
            }
        }
    }

    /// Makes a chunk of each tail that has `chunk_bytes`.
    pub fn shrink(&mut self, chunk_bytes: usize, table: &mut dyn Table, mut id: impl FnMut() -> u64) {
        self.0.values_mut().for_each(|list| list.shrink(chunk_bytes, table, &mut id));
    }

    pub fn delete(&mut self, table: &mut dyn Table) {
        std::mem::take(&mut self.0).into_values().for_each(|list| list.delete(table));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let of_list = |list: &List| list.tail.len() + size_of_val(&list.chunks[..]);
        self.0.iter().map(|((_, entry), list)| ENTRY_BYTES + entry.len() + of_list(list)).sum()
    }
}

impl List {
    fn shrink(&mut self, chunk_bytes: usize, table: &mut dyn Table, mut id: impl FnMut() -> u64) {
        if self.tail.len() >= chunk_bytes {
            self.chunks.push(Chunk::write(table, id(), &std::mem::take(&mut self.tail)));
        }
    }

    fn delete(self, table: &mut dyn Table) {
        self.chunks.iter().for_each(|chunk| chunk.delete(table));
    }
}

/// Bytes that sort as the numbers do.
fn sortable(sort_key: i64) -> Vec<u8> {
    (sort_key as u64 ^ 1 << 63).to_be_bytes().into()
}

type Item<'a> = (Vec<u8>, &'a [u8]);

/// The items of an ordered list are each a varint sort key and a length-prefixed value.
fn by_sort_key(mut items: &[u8]) -> Result<Vec<Item<'_>>, StageError> {
    let mut parts = Vec::new();
    while !items.is_empty() {
        let before = items;
        let sort_key = read_varint(&mut items)? as i64;
        Coder::LengthPrefixed.take(&mut items)?;
        parts.push((sortable(sort_key), &before[..before.len() - items.len()]));
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use bytes::Bytes;
    use futures::executor::block_on;
    use weirline_proto::fn_api::OrderedListRange;
    use weirline_proto::fn_api::state_key::{MultimapKeysUserState, MultimapUserState, OrderedListUserState};

    use super::*;

    #[derive(Default)]
    struct Rows(BTreeMap<Vec<u8>, Bytes>);

    #[async_trait(?Send)]
    impl Table for Rows {
        async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Bytes>>, StageError> {
            Ok(keys.iter().map(|key| self.0.get(key).cloned()).collect())
        }

        async fn scan(&self, range: Range<Vec<u8>>, _: usize) -> Result<Vec<(Bytes, Bytes)>, StageError> {
            Ok(self.0.range(range).map(|(key, value)| (key.clone().into(), value.clone())).collect())
        }

        fn put(&mut self, key: Vec<u8>, value: Bytes) {
            self.0.insert(key, value);
        }

        fn delete(&mut self, key: Vec<u8>) {
            self.0.remove(&key);
        }

        async fn make_room(&mut self) -> Result<(), StageError> {
            Ok(())
        }
    }

    #[derive(Default)]
    struct Bundle {
        state: UserState,
        changes: Vec<Change>,
        table: Rows,
        ids: u64,
    }

    impl Bundle {
        fn append(&mut self, key: Key, data: &[u8]) {
            self.state.append(Target::of(key).unwrap(), data.into(), &mut self.changes).unwrap();
        }

        fn clear(&mut self, key: Key) {
            self.state.clear(Target::of(key).unwrap(), &mut self.changes);
        }

        fn get(&self, key: Key) -> Vec<u8> {
            block_on(self.state.get(&Target::of(key).unwrap(), &[], &self.table)).unwrap().data
        }

        fn commit(&mut self) {
            for change in self.changes.drain(..) {
                self.ids += 1;
                self.state.settle(change, 2, &mut self.table, || self.ids);
            }
        }
    }

    fn map(id: &str, map_key: &str) -> Key {
        Key::MultimapUserState(MultimapUserState {
            user_state_id: id.into(),
            map_key: map_key.into(),
            ..Default::default()
        })
    }

    fn keys(id: &str) -> Key {
        Key::MultimapKeysUserState(MultimapKeysUserState { user_state_id: id.into(), ..Default::default() })
    }

    #[test]
    fn a_failed_bundle_leaves_the_state_as_it_found_it() {
        let mut bundle = Bundle::default();
        bundle.append(map("m", "a"), b"01");
        bundle.append(map("more", "z"), b"9");
        bundle.commit();

        bundle.append(map("m", "a"), b"2");
        assert_eq!(bundle.get(map("m", "a")), b"012");
        bundle.clear(keys("m"));
        bundle.append(map("m", "ab"), b"3");
        assert_eq!((bundle.get(keys("m")), bundle.get(map("m", "a"))), (b"ab".into(), vec![]));
        bundle.changes.drain(..).rev().for_each(|change| bundle.state.undo(change));
        assert_eq!((bundle.get(keys("m")), bundle.get(map("m", "a"))), (b"a".into(), b"01".into()));
        assert_eq!(bundle.get(keys("more")), b"z");
    }

    #[test]
    fn clearing_a_list_deletes_its_chunks_once_the_bundle_has_succeeded() {
        let mut bundle = Bundle::default();
        bundle.append(map("m", "a"), b"01");
        bundle.commit();
        bundle.clear(map("m", "a"));
        assert_eq!(bundle.table.0.len(), 1);
        bundle.commit();
        assert!(bundle.table.0.is_empty() && bundle.state.is_empty());
    }

    #[test]
    fn a_member_of_a_java_set_is_kept_though_its_value_has_no_bytes() {
        let mut bundle = Bundle::default();
        bundle.append(map("set", "a"), b"");
        assert_eq!((bundle.get(keys("set")), bundle.get(map("set", "a"))), (b"a".into(), vec![0]));
    }

    #[test]
    fn an_ordered_list_is_read_in_order_within_a_half_open_range() {
        let list = |range| Key::OrderedListUserState(OrderedListUserState { range, ..Default::default() });
        let minus_one = [[0xff; 9].as_slice(), &[1, 1, b'n']].concat();
        let mut bundle = Bundle::default();
        bundle.append(list(None), &[[7, 1, b'c', 2, 1, b'b'].as_slice(), &minus_one].concat());
        let within = list(Some(OrderedListRange { start: -5, end: 7 }));
        assert_eq!(bundle.get(within), [minus_one, vec![2, 1, b'b']].concat());
    }
}
