//! The state of a stateful DoFn, in memory. What a bundle changes is undone if the bundle fails.
//!
//! Bags, multimaps and ordered lists are all lists of encoded values under an ordered entry key: none, the map's key, or
//! the sort key.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};
use weirline_model::coder::{Coder, WindowCoder, read_varint};
use weirline_model::{StageError, Window};
use weirline_proto::fn_api::state_key::Type as Key;
use weirline_proto::fn_api::state_request::Request;
use weirline_proto::fn_api::state_response::Response;
use weirline_proto::fn_api::{StateAppendResponse, StateClearResponse};

use crate::paging::page;

/// This and [`Entry`] are stored formats.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Address {
    #[serde(skip)]
    pub key: Vec<u8>,
    pub id: String,
    pub entry: Vec<u8>,
}

/// Each part holds whole values.
pub(crate) type Entry = Vec<Vec<u8>>;

pub(crate) struct UserState {
    window: WindowCoder,
    pub windows: BTreeMap<Window, BTreeMap<Address, Entry>>,
    undo: Vec<(Window, Address, Undo)>,
}

enum Undo {
    Append,
    Clear(Entry),
}

impl UserState {
    pub fn new(window: WindowCoder) -> Self {
        Self { window, windows: BTreeMap::new(), undo: Vec::new() }
    }

    pub fn serve(&mut self, key: Key, request: Request) -> Result<Response, StageError> {
        let exactly = |entry: Vec<u8>| (entry.clone(), Some([entry, vec![0]].concat()));
        let lists_keys = matches!(key, Key::MultimapKeysUserState(_));
        let is_map_entry = matches!(key, Key::MultimapUserState(_));
        let is_ordered = matches!(key, Key::OrderedListUserState(_));
        let (window, key, id, (first, end)) = match key {
            Key::BagUserState(at) => (at.window, at.key, at.user_state_id, exactly(Vec::new())),
            Key::MultimapUserState(at) => (at.window, at.key, at.user_state_id, exactly(at.map_key)),
            Key::MultimapKeysUserState(at) => (at.window, at.key, at.user_state_id, (Vec::new(), None)),
            Key::OrderedListUserState(at) => {
                let range = at.range.map(|range| (sortable(range.start), Some(sortable(range.end.max(range.start)))));
                (at.window, at.key, at.user_state_id, range.unwrap_or_default())
            }
            _ => return Err(StageError::permanent("this kind of state request is not supported")),
        };
        let window = self.window.decode(&mut &window[..])?;
        let start = Address { key, id, entry: first };
        let end = match end {
            Some(entry) => Address { entry, ..start.clone() },
            None => Address { key: start.key.clone(), id: format!("{}\0", start.id), entry: Vec::new() },
        };
        let entries = self.windows.entry(window.clone()).or_default();
        let range = (Bound::Included(&start), Bound::Excluded(&end));

        Ok(match request {
            Request::Get(get) if lists_keys => {
                Response::Get(page(entries.range(range).map(|(at, _)| &at.entry), &get.continuation_token))
            }
            Request::Get(get) => {
                Response::Get(page(entries.range(range).flat_map(|(_, parts)| parts), &get.continuation_token))
            }
            Request::Clear(_) => {
                let cleared = entries.extract_if(range, |_, _| true);
                self.undo.extend(cleared.map(|(at, entry)| (window.clone(), at, Undo::Clear(entry))));
                Response::Clear(StateClearResponse {})
            }
            Request::Append(mut append) => {
                // Java keeps a set as a map to values of no bytes, and on reading skips one byte for such a value.
                if is_map_entry && append.data.is_empty() {
                    append.data.push(0);
                }
                let parts =
                    if is_ordered { by_sort_key(&append.data)? } else { vec![[start.entry.clone(), append.data]] };
                for [entry, part] in parts.into_iter().filter(|[_, part]| !part.is_empty()) {
                    let at = Address { entry, ..start.clone() };
                    entries.entry(at.clone()).or_default().push(part);
                    self.undo.push((window.clone(), at, Undo::Append));
                }
                Response::Append(StateAppendResponse {})
            }
        })
    }

    pub fn commit(&mut self) {
        self.undo.clear();
    }

    pub fn roll_back(&mut self) {
        while let Some((window, at, undo)) = self.undo.pop() {
            let entries = self.windows.entry(window).or_default();
            let mut entry = entries.remove(&at).unwrap_or_default();
            match undo {
                Undo::Append => drop(entry.pop()),
                Undo::Clear(before) => entry = before,
            }
            if !entry.is_empty() {
                entries.insert(at, entry);
            }
        }
    }
}

/// Bytes that sort as the numbers do.
fn sortable(sort_key: i64) -> Vec<u8> {
    (sort_key as u64 ^ 1 << 63).to_be_bytes().into()
}

/// The items of an ordered list are each a varint sort key and a length-prefixed value.
fn by_sort_key(mut items: &[u8]) -> Result<Vec<[Vec<u8>; 2]>, StageError> {
    let mut parts = Vec::new();
    while !items.is_empty() {
        let before = items;
        let sort_key = read_varint(&mut items)? as i64;
        Coder::LengthPrefixed.take(&mut items)?;
        parts.push([sortable(sort_key), before[..before.len() - items.len()].to_vec()]);
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use weirline_proto::fn_api::state_key::{MultimapKeysUserState, MultimapUserState, OrderedListUserState};
    use weirline_proto::fn_api::{OrderedListRange, StateAppendRequest, StateClearRequest, StateGetRequest};

    use super::*;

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

    fn append(state: &mut UserState, key: Key, data: &[u8]) {
        state.serve(key, Request::Append(StateAppendRequest { data: data.into() })).unwrap();
    }

    fn get(state: &mut UserState, key: Key) -> Vec<u8> {
        let Response::Get(page) = state.serve(key, Request::Get(StateGetRequest::default())).unwrap() else { panic!() };
        page.data
    }

    #[test]
    fn a_failed_bundle_leaves_the_state_as_it_found_it() {
        let mut state = UserState::new(WindowCoder::Global);
        append(&mut state, map("m", "a"), b"1");
        append(&mut state, map("more", "z"), b"9");
        state.commit();

        append(&mut state, map("m", "a"), b"2");
        state.serve(keys("m"), Request::Clear(StateClearRequest {})).unwrap();
        append(&mut state, map("m", "ab"), b"3");
        assert_eq!((get(&mut state, keys("m")), get(&mut state, map("m", "a"))), (b"ab".into(), vec![]));
        state.roll_back();
        assert_eq!((get(&mut state, keys("m")), get(&mut state, map("m", "a"))), (b"a".into(), b"1".into()));
        assert_eq!(get(&mut state, keys("more")), b"z");
    }

    #[test]
    fn a_member_of_a_java_set_is_kept_though_its_value_has_no_bytes() {
        let mut state = UserState::new(WindowCoder::Global);
        append(&mut state, map("set", "a"), b"");
        assert_eq!((get(&mut state, keys("set")), get(&mut state, map("set", "a"))), (b"a".into(), vec![0]));
    }

    #[test]
    fn an_ordered_list_is_read_in_order_within_a_half_open_range() {
        let list = |range| Key::OrderedListUserState(OrderedListUserState { range, ..Default::default() });
        let minus_one = [[0xff; 9].as_slice(), &[1, 1, b'n']].concat();
        let mut state = UserState::new(WindowCoder::Global);
        append(&mut state, list(None), &[[7, 1, b'c', 2, 1, b'b'].as_slice(), &minus_one].concat());
        assert_eq!(
            get(&mut state, list(Some(OrderedListRange { start: -5, end: 7 }))),
            [minus_one, vec![2, 1, b'b']].concat()
        );
    }
}
