//! `GroupByKey` in memory, for any keys and windows, with no I/O and no clock.
//!
//! A group is one window of one key. Each is either touched, and so waits for the next `fire`, or has its timers and
//! its hold in the agenda. So adding an element costs one hash lookup, and trees are used only when firing or merging.

mod agenda;
mod index;
mod merging;
mod size;
mod stored;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use slab::Slab;
use smallvec::SmallVec;

use self::agenda::Agenda;
use self::index::Index;
pub use self::size::Chunk;
pub(crate) use self::size::Shrunk;
use crate::coder::WindowCoder;
use crate::{Firing, Merging, PaneInfo, Times, Timestamp, Wakes, Window, WindowState, WindowingStrategy};

/// The place of a group. It is used again once the group is gone.
type Id = usize;

/// As many bytes as fit beside the length are kept inline.
type Bytes = SmallVec<[u8; 23]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pane<'a> {
    pub key: &'a [u8],
    pub window: &'a Window,
    pub timestamp: Timestamp,
    pub info: PaneInfo,
    pub count: usize,
    /// The first of the values, if a [`crate::StoredGrouping`] has moved any.
    pub chunks: &'a [Chunk],
    /// Concatenated. They are in the order of arrival, unless windows have merged.
    pub values: &'a [u8],
}

struct Group {
    key: Bytes,
    window: Window,
    state: WindowState,
    count: usize,
    chunks: Vec<Chunk>,
    values: Bytes,
    is_touched: bool,
    entry: Wakes,
}

impl Group {
    fn new(key: Bytes, window: Window, state: WindowState) -> Self {
        let (chunks, values) = Default::default();
        Self { key, window, state, count: 0, chunks, values, is_touched: false, entry: Wakes::NEVER }
    }
}

pub struct Grouping {
    strategy: WindowingStrategy,
    window_coder: WindowCoder,
    groups: Slab<Group>,
    /// By key and window: every group but the open sessions.
    by_window: Index,
    /// If windows merge, the open groups, but for those in `unsettled`. No two sessions of a key in here intersect.
    open: BTreeMap<(Bytes, Window), Id>,
    /// Sessions that have not been compared with those in `open`.
    unsettled: Vec<Id>,
    /// By key: the newest of `unsettled`.
    newest: Index,
    /// The keys with windows that the SDK has not been asked to merge.
    unmerged: BTreeSet<Bytes>,
    /// It may also name groups that are gone, or no longer touched.
    touched: VecDeque<Id>,
    /// No later than the hold of any touched group.
    touched_hold: Timestamp,
    agenda: Agenda,
    /// Like `touched`, it may name groups that are gone.
    large: Vec<Id>,
    freed: Vec<Chunk>,
    /// No less than the bytes of all keys and values.
    most_bytes: usize,
}

impl Grouping {
    pub fn new(strategy: WindowingStrategy, window: WindowCoder) -> Self {
        Self {
            strategy,
            window_coder: window,
            groups: Slab::new(),
            by_window: Index::default(),
            open: BTreeMap::new(),
            unsettled: Vec::new(),
            newest: Index::default(),
            unmerged: BTreeSet::new(),
            touched: VecDeque::new(),
            touched_hold: Timestamp::MAX,
            agenda: Agenda::default(),
            large: Vec::new(),
            freed: Vec::new(),
            most_bytes: 0,
        }
    }

    /// Returns false if the element is dropped as too late: its window has expired, or its trigger has finished.
    /// Triggers are not evaluated until [`Self::fire`].
    pub fn add(&mut self, key: &[u8], window: Window, timestamp: Timestamp, value: &[u8], now: Times) -> bool {
        if now.watermark > window.expiry(self.strategy.allowed_lateness) {
            return false;
        }
        let id = match window {
            Window::Interval(interval) if self.is_session(&window) => self.session_for(key, interval, now),
            _ => self.find(key, &window).unwrap_or_else(|| {
                if self.strategy.merging == Merging::Custom {
                    self.unmerged.insert(Bytes::from_slice(key));
                }
                let state = WindowState::new(&window, now);
                self.insert(Group::new(Bytes::from_slice(key), window, state))
            }),
        };
        let group = &mut self.groups[id];
        if group.state.is_closed() {
            return false;
        }
        group.state.on_element(&self.strategy, &group.window, timestamp, now);
        self.push_value(id, value);
        self.touch(id);
        true
    }

    /// Whether [`Self::fire`] has anything to do.
    pub fn is_due(&self, now: Times) -> bool {
        self.has_touched() || self.has_timers_due(now)
    }

    pub(crate) fn has_timers_due(&self, now: Times) -> bool {
        self.agenda.due(now).is_some()
    }

    pub(crate) fn has_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    /// Evaluates the triggers of the windows that got elements or whose timers are due, and expires windows. It stops
    /// early once `emit` returns false; the pane that `emit` was given then counts as emitted.
    pub fn fire(&mut self, now: Times, mut emit: impl FnMut(Pane<'_>) -> bool) {
        self.settle(now);
        while let Some(id) = self.next_touched().or_else(|| self.agenda.due(now)) {
            if !self.fire_group(id, now, &mut emit) {
                break;
            }
        }
        if self.touched.is_empty() {
            self.touched_hold = Timestamp::MAX;
        }
        if self.groups.is_empty() {
            self.reset();
        }
    }

    /// Drops all groups, and gives back the memory of the tables.
    fn reset(&mut self) {
        *self = Self { freed: self.take_freed(), ..Self::new(self.strategy.clone(), self.window_coder) };
    }

    /// How far the output watermark may go, or `MAX`.
    pub fn hold(&self) -> Timestamp {
        self.touched_hold.min(self.agenda.hold())
    }

    fn next_touched(&mut self) -> Option<Id> {
        std::iter::from_fn(|| self.touched.pop_front())
            .find(|&id| self.groups.get(id).is_some_and(|group| group.is_touched))
    }

    /// Returns whether to go on.
    fn fire_group(&mut self, id: Id, now: Times, emit: &mut impl FnMut(Pane<'_>) -> bool) -> bool {
        if self.repeats_closed_window(id) {
            self.discard(id);
            return true;
        }
        let group = &mut self.groups[id];
        group.is_touched = false;
        let firing = group.state.fire(&self.strategy, &group.window, now);
        let goes_on = firing.is_none_or(|Firing { timestamp, info }| {
            let Group { key, window, count, chunks, values, .. } = &*group;
            emit(Pane { key, window, timestamp, info, count: *count, chunks, values })
        });
        let is_closed = group.state.is_closed();
        if now.watermark > group.window.expiry(self.strategy.allowed_lateness) {
            self.discard(id);
        } else if is_closed {
            // What stays drops the window's elements until it expires, and merges with nothing.
            let Group { key, window, state, .. } = self.discard(id);
            let id = self.insert(Group::new(key, window, state));
            self.schedule(id);
        } else {
            if firing.is_some() && !self.strategy.accumulates {
                (group.count, group.values) = (0, Bytes::new());
                self.freed.append(&mut group.chunks);
            }
            self.schedule(id);
        }
        goes_on
    }

    #[inline]
    fn touch(&mut self, id: Id) {
        let group = &mut self.groups[id];
        self.touched_hold = self.touched_hold.min(group.state.hold(&self.strategy, &group.window));
        if !std::mem::replace(&mut group.is_touched, true) {
            self.touched.push_back(id);
        }
    }

    fn schedule(&mut self, id: Id) {
        let new = self.wakes(&self.groups[id]);
        self.agenda.replace(id, std::mem::replace(&mut self.groups[id].entry, new), new);
    }

    /// A touched group is due at once.
    fn wakes(&self, Group { state, window, is_touched, .. }: &Group) -> Wakes {
        Wakes {
            event: state.event_timer(&self.strategy, window),
            processing: if *is_touched { Timestamp::MIN } else { state.processing_timer() },
            hold: state.hold(&self.strategy, window),
        }
    }

    #[inline]
    fn find(&self, key: &[u8], window: &Window) -> Option<Id> {
        self.by_window.find((key, window), |id| *self.groups[id].key == *key && self.groups[id].window == *window)
    }

    fn insert(&mut self, group: Group) -> Id {
        let id = self.groups.insert(group);
        let Group { key, window, state, .. } = &self.groups[id];
        if self.strategy.merging != Merging::None && !state.is_closed() {
            self.open.insert((key.clone(), window.clone()), id);
        }
        if !self.is_session(window) || state.is_closed() {
            self.by_window.insert((&**key, window), id);
        }
        id
    }

    fn discard(&mut self, id: Id) -> Group {
        let mut group = self.remove(id);
        self.freed.append(&mut group.chunks);
        group
    }

    fn remove(&mut self, id: Id) -> Group {
        let group = self.groups.remove(id);
        self.by_window.remove((&*group.key, &group.window), id);
        if self.strategy.merging != Merging::None {
            let name = (group.key.clone(), group.window.clone());
            // A closed or unsettled group may have the name of an open one.
            if let Some(other) = self.open.remove(&name).filter(|&other| other != id) {
                self.open.insert(name, other);
            }
        }
        self.agenda.replace(id, group.entry, Wakes::NEVER);
        group
    }
}
