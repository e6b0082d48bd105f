//! The timers and watermark holds of all groups, each kind in order of time.

use std::collections::BTreeSet;

use super::Id;
use crate::{Times, Timestamp};

/// What one group has in the agenda. `MAX` stands for nothing.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub event_timer: Timestamp,
    pub processing_timer: Timestamp,
    pub hold: Timestamp,
}

impl Entry {
    pub const NONE: Self = Self { event_timer: Timestamp::MAX, processing_timer: Timestamp::MAX, hold: Timestamp::MAX };
}

#[derive(Default)]
pub(super) struct Agenda {
    event_timers: BTreeSet<(Timestamp, Id)>,
    processing_timers: BTreeSet<(Timestamp, Id)>,
    holds: BTreeSet<(Timestamp, Id)>,
}

impl Agenda {
    pub fn replace(&mut self, id: Id, old: Entry, new: Entry) {
        for (times, old, new) in [
            (&mut self.event_timers, old.event_timer, new.event_timer),
            (&mut self.processing_timers, old.processing_timer, new.processing_timer),
            (&mut self.holds, old.hold, new.hold),
        ] {
            if old != new {
                times.remove(&(old, id));
                if new != Timestamp::MAX {
                    times.insert((new, id));
                }
            }
        }
    }

    /// A group with a timer that is due.
    pub fn due(&self, now: Times) -> Option<Id> {
        let event = self.event_timers.first().filter(|(time, _)| *time < now.watermark);
        event.or(self.processing_timers.first().filter(|(time, _)| *time <= now.processing)).map(|&(_, id)| id)
    }

    pub fn hold(&self) -> Timestamp {
        self.holds.first().map_or(Timestamp::MAX, |&(time, _)| time)
    }
}
