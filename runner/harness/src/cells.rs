//! The part of a stateful DoFn's state and timers that is in memory.
//!
//! A cell is one window of one key. Its name is its key group, its window and its key, the last two as Beam encodes them.
//! Each timer holds the watermark until it has fired. A cell without timers wakes when its window expires, to be deleted.
//! In a stream, processing-time timers lapse when their window expires.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use weirline_model::coder::{TimerSetting, WindowCoder};
use weirline_model::{Resident, StageError, Times, Timestamp, Wakes, Window, key_group_of};
use weirline_plan::TimeDomain;

use crate::user_state::UserState;

/// What a cell and a timer take besides their names.
const CELL_BYTES: usize = 512;
const TIMER_BYTES: usize = 160;

pub(crate) type Name = Rc<[u8]>;

pub(crate) fn name(key: &[u8], window: &Window) -> Vec<u8> {
    let mut name = key_group_of(key).to_be_bytes().to_vec();
    window.encode(&mut name);
    name.extend_from_slice(key);
    name
}

pub(crate) fn key_and_window(name: &[u8], coder: WindowCoder) -> Result<(&[u8], Window), StageError> {
    let mut key = &name[2..];
    let window = coder.decode(&mut key).map_err(StageError::damaged)?;
    Ok((key, window))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TimerId {
    pub family: String,
    pub tag: String,
    pub domain: TimeDomain,
}

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Cell {
    pub state: UserState,
    timers: BTreeMap<TimerId, TimerSetting>,
    /// Processing-time timers that fired at the end of the input. They do so without waiting, so one that could be set
    /// again would never stop.
    spent: BTreeSet<TimerId>,
    /// What the agenda has of it.
    #[serde(skip)]
    wakes: Option<Wakes>,
}

impl Cell {
    pub fn set_timer(&mut self, id: TimerId, setting: Option<TimerSetting>) {
        match setting.filter(|_| !self.spent.contains(&id)) {
            Some(setting) => self.timers.insert(id, setting),
            None => self.timers.remove(&id),
        };
    }

    /// Only one, since it may set or clear the others. At the end of the input every timer is due: a batch job does not
    /// wait for the clock. A window's expiration comes after the user's own timers. `lapse` is [`Cells::lapse`].
    pub fn take_due_timer(&mut self, now: Times, lapse: Timestamp) -> Option<(TimerId, TimerSetting)> {
        let is_end = now.watermark == Timestamp::MAX;
        if lapse < now.watermark && !is_end {
            self.timers.retain(|id, _| id.domain != TimeDomain::Processing);
        }
        let turn = |id: &TimerId, at: Timestamp| match id.domain {
            TimeDomain::Processing if at <= now.processing => Some(0),
            TimeDomain::Event => (at < now.watermark || is_end).then_some(1),
            TimeDomain::Processing => is_end.then_some(2),
            TimeDomain::WindowExpiration => (at < now.watermark).then_some(3),
        };
        let due = self.timers.iter().filter_map(|(id, set)| Some((turn(id, set.fire_at)?, set.fire_at, id)));
        let id = due.min()?.2.clone();
        if is_end && id.domain == TimeDomain::Processing {
            self.spent.insert(id.clone());
        }
        self.timers.remove_entry(&id)
    }

    pub fn has_timers(&self) -> bool {
        !self.timers.is_empty()
    }

    fn wakes(&self, expiry: Timestamp, lapse: Timestamp) -> Wakes {
        let of_timer = |(id, set): (&TimerId, &TimerSetting)| {
            // The end of time stands for never, and the stages downstream would take such a hold for the input's end.
            let (at, hold) = (set.fire_at.min(Timestamp(Timestamp::MAX.0 - 1)), set.hold);
            let wakes = Wakes { hold: hold.min(Timestamp::END_OF_GLOBAL_WINDOW), ..Wakes::NEVER };
            match id.domain {
                TimeDomain::Processing => Wakes { processing: at, event: lapse, ..wakes },
                TimeDomain::Event | TimeDomain::WindowExpiration => Wakes { event: at, ..wakes },
            }
        };
        self.timers.iter().map(of_timer).reduce(Wakes::min).unwrap_or(Wakes { event: expiry, ..Wakes::NEVER })
    }

    fn bytes(&self) -> usize {
        CELL_BYTES + self.state.bytes() + self.timers.keys().map(|id| TIMER_BYTES + id.tag.len()).sum::<usize>()
    }
}

pub(crate) struct Cells {
    window: WindowCoder,
    allowed_lateness: i64,
    is_bounded: bool,
    cells: HashMap<Name, Cell>,
    /// By event time, by processing time, and by hold.
    agenda: [BTreeSet<(Timestamp, Name)>; 3],
    /// No less than the memory of all cells.
    most_bytes: usize,
}

impl Cells {
    pub fn new(window: WindowCoder, allowed_lateness: i64, is_bounded: bool) -> Self {
        Self { window, allowed_lateness, is_bounded, cells: HashMap::new(), agenda: Default::default(), most_bytes: 0 }
    }

    /// Past this watermark the window's processing-time timers are dropped, or one that sets itself again would keep it
    /// for ever. Those of bounded input and of the global window wait for the end, whatever the watermark does before.
    pub fn lapse(&self, window: &Window) -> Timestamp {
        let expiry = window.expiry(self.allowed_lateness);
        if self.is_bounded || expiry == Timestamp::END_OF_GLOBAL_WINDOW { Timestamp::MAX } else { expiry }
    }

    pub fn get(&self, name: &[u8]) -> Option<&Cell> {
        self.cells.get(name)
    }

    /// The cell must have been fetched. [`Self::schedule`] comes after a change.
    pub fn open(&mut self, name: &Name) -> &mut Cell {
        self.cells.entry(Rc::clone(name)).or_insert_with(|| {
            self.most_bytes += CELL_BYTES + name.len();
            Cell::default()
        })
    }

    pub fn set_timer(&mut self, name: &Name, id: TimerId, setting: Option<TimerSetting>) {
        self.grow(TIMER_BYTES + id.tag.len());
        self.open(name).set_timer(id, setting);
    }

    pub fn grow(&mut self, bytes: usize) {
        self.most_bytes += bytes;
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Name, &mut Cell)> {
        self.cells.iter_mut()
    }

    /// Brings the agenda up to date, and forgets a cell that has nothing.
    pub fn schedule(&mut self, name: &Name) -> Result<(), StageError> {
        let window = key_and_window(name, self.window)?.1;
        let (expiry, lapse) = (window.expiry(self.allowed_lateness), self.lapse(&window));
        let Some(cell) = self.cells.get_mut(name) else { return Ok(()) };
        let new = (cell.has_timers() || !cell.state.is_empty()).then(|| cell.wakes(expiry, lapse));
        let old = std::mem::replace(&mut cell.wakes, new);
        let times = |wakes: Option<Wakes>| wakes.map_or([Timestamp::MAX; 3], |it| [it.event, it.processing, it.hold]);
        for ((queue, old), new) in self.agenda.iter_mut().zip(times(old)).zip(times(new)) {
            if old != new {
                queue.remove(&(old, Rc::clone(name)));
                queue.extend((new < Timestamp::MAX).then(|| (new, Rc::clone(name))));
            }
        }
        if new.is_none() {
            self.cells.remove(name);
        }
        Ok(())
    }

    pub fn hold(&self) -> Timestamp {
        self.agenda[2].first().map_or(Timestamp::MAX, |(hold, _)| *hold)
    }

    /// The cells that wake, earliest first. One may come twice.
    pub fn due(&self, now: Times) -> impl Iterator<Item = &Name> {
        let [event, processing, _] = &self.agenda;
        let processing =
            processing.iter().take_while(move |(at, _)| *at <= now.processing || now.watermark == Timestamp::MAX);
        processing.chain(event.iter().take_while(move |(at, _)| *at < now.watermark)).map(|(_, name)| name)
    }

    /// It may also say so from three quarters of `bytes` on, which keeps it from measuring again and again.
    pub fn takes_over(&mut self, bytes: usize) -> bool {
        if self.most_bytes <= bytes {
            return false;
        }
        self.most_bytes = self.cells.iter().map(|(name, cell)| name.len() + cell.bytes()).sum();
        self.most_bytes > bytes / 4 * 3
    }
}

impl Resident for Cells {
    fn load(&mut self, key: &[u8], state: &[u8]) -> Result<(), StageError> {
        let (name, cell): (Name, Cell) = (key.into(), postcard::from_bytes(state).map_err(StageError::damaged)?);
        self.grow(name.len() + cell.bytes());
        self.cells.insert(Rc::clone(&name), cell);
        self.schedule(&name)
    }

    fn save(&self, each: &mut dyn FnMut(&[u8], &[u8], Wakes)) {
        for (name, cell) in &self.cells {
            // The global window expires with the job, and reading all state only to delete it would gain nothing.
            let is_worth_waking = |wakes: &Wakes| cell.has_timers() || wakes.event < Timestamp::END_OF_GLOBAL_WINDOW;
            let state = postcard::to_stdvec(cell).expect("the length of all that a cell has is known");
            each(name, &state, cell.wakes.filter(is_worth_waking).unwrap_or(Wakes::NEVER));
        }
    }

    fn clear(&mut self) {
        *self = Self::new(self.window, self.allowed_lateness, self.is_bounded);
    }
}

#[cfg(test)]
mod tests {
    use weirline_model::{IntervalWindow, PaneInfo};

    use super::*;

    const WINDOW: Window = Window::Interval(IntervalWindow { start: 0, end: 100 });

    fn set(cells: &mut Cells, key: u8, tag: &str, at: Option<i64>) {
        set_in(TimeDomain::Event, cells, key, tag, at);
    }

    fn set_in(domain: TimeDomain, cells: &mut Cells, key: u8, tag: &str, at: Option<i64>) {
        let id = TimerId { family: "family".into(), tag: tag.into(), domain };
        let setting = at.map(Timestamp).map(|at| TimerSetting { fire_at: at, hold: at, pane: PaneInfo::NO_FIRING });
        let name = name(&[key], &WINDOW).into();
        cells.set_timer(&name, id, setting);
        cells.schedule(&name).unwrap();
    }

    fn fire(cells: &mut Cells, watermark: i64) -> Vec<String> {
        let now = Times { watermark: Timestamp(watermark), processing: Timestamp(0) };
        let due = Vec::from_iter(cells.due(now).cloned());
        let lapse = cells.lapse(&WINDOW);
        let take = |name: Name| {
            let timer = cells.open(&name).take_due_timer(now, lapse);
            cells.schedule(&name).unwrap();
            timer.map(|(id, _)| id.tag)
        };
        due.into_iter().filter_map(take).collect()
    }

    #[test]
    fn processing_time_timers_of_a_stream_lapse_with_their_window() {
        let mut cells = Cells::new(WindowCoder::Interval, 10, false);
        set_in(TimeDomain::Processing, &mut cells, 1, "again", Some(0));
        assert_eq!(fire(&mut cells, 109), ["again"]);
        set_in(TimeDomain::Processing, &mut cells, 1, "again", Some(0));
        set_in(TimeDomain::WindowExpiration, &mut cells, 1, "expiration", Some(109));
        set_in(TimeDomain::Processing, &mut cells, 2, "not due", Some(50));
        assert_eq!(fire(&mut cells, 110), ["expiration"]);
        assert!(cells.hold() == Timestamp::MAX && cells.cells.is_empty());
    }

    #[test]
    fn processing_time_timers_of_bounded_input_wait_for_its_end() {
        let mut cells = Cells::new(WindowCoder::Interval, 0, true);
        set_in(TimeDomain::Processing, &mut cells, 1, "t", Some(50));
        assert!(fire(&mut cells, 200).is_empty());
        assert_eq!(fire(&mut cells, Timestamp::MAX.0), ["t"]);
    }

    #[test]
    fn only_the_earliest_timer_of_a_key_is_due_and_only_once_the_watermark_is_past_it() {
        let mut cells = Cells::new(WindowCoder::Interval, 0, false);
        set(&mut cells, 1, "a later one", Some(7));
        set(&mut cells, 1, "first", Some(5));
        set(&mut cells, 2, "other", Some(9));
        assert_eq!(fire(&mut cells, 9), ["first"]);
        assert_eq!(fire(&mut cells, 10), ["a later one", "other"]);
    }

    #[test]
    fn setting_a_timer_again_or_clearing_it_lets_go_of_its_hold() {
        let mut cells = Cells::new(WindowCoder::Interval, 0, false);
        set(&mut cells, 1, "t", Some(5));
        set(&mut cells, 1, "t", Some(8));
        assert_eq!((cells.hold(), fire(&mut cells, 7)), (Timestamp(8), vec![]));
        set(&mut cells, 1, "t", None);
        assert!(cells.hold() == Timestamp::MAX && cells.cells.is_empty());
    }
}
