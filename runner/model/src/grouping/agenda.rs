//! The timers and watermark holds of all groups, each kind in order of time.

use std::collections::BTreeSet;

use super::Id;
use crate::{Times, Timestamp, Wakes};

#[derive(Default)]
pub(super) struct Agenda {
    event_timers: BTreeSet<(Timestamp, Id)>,
    processing_timers: BTreeSet<(Timestamp, Id)>,
    holds: BTreeSet<(Timestamp, Id)>,
}

impl Agenda {
    pub fn replace(&mut self, id: Id, old: Wakes, new: Wakes) {
        for (times, old, new) in [
            (&mut self.event_timers, old.event, new.event),
            (&mut self.processing_timers, old.processing, new.processing),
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
