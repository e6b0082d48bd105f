//! Merging the open windows of a key. As in Beam's Java runners, a closed window merges with nothing, and drops only
//! what ends up in exactly that window.

use smallvec::{SmallVec, smallvec};

use super::index::Index;
use super::{Bytes, Group, Grouping, Id};
use crate::{IntervalWindow, Merging, Times, Window, WindowState};

/// How many unsettled sessions are never worth settling before the next firing.
const FEW_SESSIONS: usize = 4096;

impl Grouping {
    /// For [`Merging::Custom`]: the keys that got a new window since the last call, each with all its open windows.
    /// Ask the SDK about them and call [`Self::merge`] before [`Self::fire`].
    pub fn take_unmerged(&mut self) -> Vec<(Vec<u8>, Vec<Window>)> {
        let with_windows = |key: Bytes| {
            let names = self.open.range((key.clone(), Window::Global)..).map(|(name, _)| name);
            (key.to_vec(), names.take_while(|(other, _)| *other == key).map(|(_, window)| window.clone()).collect())
        };
        std::mem::take(&mut self.unmerged).into_iter().map(with_windows).collect()
    }

    /// `into` may be a new window or an open one, and need not be among `from`.
    pub fn merge(&mut self, key: &[u8], from: &[Window], into: Window, now: Times) {
        let key = Bytes::from_slice(key);
        let open = |window: &Window| self.open.get(&(key.clone(), window.clone())).copied();
        let mut ids: Vec<Id> = from.iter().chain([&into]).filter_map(open).collect();
        ids.sort_unstable();
        ids.dedup();
        if self.is_closed(&key, &into) {
            ids.into_iter().for_each(|id| drop(self.discard(id)));
        } else if !ids.is_empty() {
            self.join(key, &ids, into, now);
        }
    }

    #[inline]
    pub(super) fn is_session(&self, window: &Window) -> bool {
        self.strategy.merging == Merging::Intersecting && matches!(window, Window::Interval(_))
    }

    /// A session that covers `interval`: the key's newest one, widened, if they intersect.
    pub(super) fn session_for(&mut self, key: &[u8], interval: IntervalWindow, now: Times) -> Id {
        if let Some(id) = self.newest.find(key, |id| *self.groups[id].key == *key) {
            let group = &mut self.groups[id];
            if let Window::Interval(session) = group.window
                && session.intersects(interval)
            {
                let wider = Window::Interval(session.span(interval));
                group.state = WindowState::merge(&self.strategy, &[(&group.window, &group.state)], &wider, now);
                group.window = wider;
                return id;
            }
            self.newest.remove(key, id);
        }
        // Input that is out of order would otherwise cost a group for each element.
        if self.unsettled.len() > FEW_SESSIONS + 2 * (self.newest.len() + self.open.len()) {
            self.settle(now);
        }
        let window = Window::Interval(interval);
        let state = WindowState::new(&window, now);
        let id = self.groups.insert(Group::new(Bytes::from_slice(key), window, state));
        self.unsettled.push(id);
        self.newest.insert(key, id);
        id
    }

    /// Merges each unsettled session with the open ones that it intersects.
    pub(super) fn settle(&mut self, now: Times) {
        self.newest = Index::default();
        for id in std::mem::take(&mut self.unsettled) {
            let Group { key, window: Window::Interval(session), .. } = &self.groups[id] else { continue };
            let (key, mut span, mut ids): (_, _, SmallVec<[Id; 4]>) = (key.clone(), *session, smallvec![id]);
            let after = Window::Interval(IntervalWindow { start: session.end, end: i64::MIN });
            for ((other_key, window), &other) in self.open.range(..(key.clone(), after)).rev() {
                match window {
                    Window::Interval(window) if *other_key == key && window.intersects(*session) => {
                        span = span.span(*window);
                        ids.push(other);
                    }
                    _ => break,
                }
            }
            if ids.len() == 1 {
                self.open.insert((key, Window::Interval(span)), id);
            } else {
                ids.reverse();
                self.join(key, &ids, Window::Interval(span), now);
            }
        }
    }

    /// Whether an open session has grown into exactly one that is closed.
    pub(super) fn repeats_closed_window(&self, id: Id) -> bool {
        let Group { key, window, state, .. } = &self.groups[id];
        self.is_session(window) && !state.is_closed() && self.is_closed(key, window)
    }

    fn is_closed(&self, key: &[u8], window: &Window) -> bool {
        self.find(key, window).is_some_and(|id| self.groups[id].state.is_closed())
    }

    fn join(&mut self, key: Bytes, ids: &[Id], into: Window, now: Times) {
        let parts: SmallVec<[Group; 2]> = ids.iter().map(|&id| self.remove(id)).collect();
        let states: SmallVec<[_; 4]> = parts.iter().map(|part| (&part.window, &part.state)).collect();
        let state = WindowState::merge(&self.strategy, &states, &into, now);
        drop(states);
        let mut joined = Group::new(key, into, state);
        for mut part in parts {
            // Copying the shorter keeps a session that merges again and again from taking quadratic time.
            if part.values.len() > joined.values.len() {
                std::mem::swap(&mut part.values, &mut joined.values);
            }
            joined.values.extend_from_slice(&part.values);
            joined.chunks.append(&mut part.chunks);
            joined.count += part.count;
        }
        let id = self.insert(joined);
        self.touch(id);
    }
}
