//! The latest that each thread of an attempt has said about itself, and what that means for the job.

use std::collections::BTreeMap;

use itertools::Itertools;
use weirline_control::{Backlog, Failure};
use weirline_model::{EventTime, Reading, Stall, Timestamp};
use weirline_state::Checkpoint;

use crate::protocol::Pulse;

pub struct Pulses {
    threads: usize,
    latest: BTreeMap<usize, Pulse>,
}

impl Pulses {
    pub fn new(threads: usize) -> Self {
        Self { threads, latest: BTreeMap::new() }
    }

    pub fn insert(&mut self, pulse: Pulse) {
        self.latest.insert(pulse.thread, pulse);
    }

    /// The counts of the `restored` checkpoint, and those since.
    pub fn counts(&self, restored: &Checkpoint) -> Checkpoint {
        let mut total = restored.clone();
        for (name, counts) in self.latest.values().flat_map(|pulse| &pulse.stages) {
            total.stages.entry(name.clone()).or_default().counts.add(counts);
        }
        total
    }

    pub fn backlog(&self) -> Option<Backlog> {
        let add = |a: Backlog, b: Backlog| Backlog { records: a.records + b.records, bytes: a.bytes + b.bytes };
        self.readings().filter_map(|(_, reading)| reading.backlog).reduce(add)
    }

    /// Of each unbounded source, once all its threads have said.
    pub fn watermarks(&self) -> BTreeMap<String, Option<Timestamp>> {
        let times = self.readings().filter_map(|(step, reading)| Some((step.clone(), reading.event_time?)));
        let of_source = |all: &[EventTime]| EventTime::of_source(all).filter(|_| all.len() == self.threads);
        times.into_group_map().into_iter().map(|(step, all)| (step, of_source(&all))).collect()
    }

    pub fn stall(&self) -> Option<Failure> {
        self.readings().find_map(|(name, reading)| {
            let Stall { reason, step, message, count } = reading.stall.clone()?;
            Some(Failure { reason, step: step.or_else(|| Some(name.clone())), message, count })
        })
    }

    /// A step that a barrier is waiting for.
    pub fn in_the_way(&self) -> Option<&str> {
        self.latest.values().find_map(|pulse| pulse.in_the_way.as_deref())
    }

    fn readings(&self) -> impl Iterator<Item = (&String, &Reading)> {
        self.latest.values().flat_map(|pulse| &pulse.readings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(thread: usize, slowest: i64) -> Pulse {
        let event_time = EventTime { slowest: Some(Timestamp(slowest)), furthest: Timestamp(slowest), round: 0 };
        let backlog = Some(Backlog { records: 7, bytes: 0 });
        let readings = [("Read".into(), Reading { backlog, stall: None, event_time: Some(event_time) })].into();
        Pulse { thread, stages: Vec::new(), readings, in_the_way: None }
    }

    #[test]
    fn a_source_has_no_watermark_until_all_its_threads_have_said() {
        let mut pulses = Pulses::new(2);
        pulses.insert(reading(0, 50));
        assert_eq!(pulses.watermarks()["Read"], None);
        pulses.insert(reading(1, 20));
        pulses.insert(reading(1, 30));
        assert_eq!(pulses.watermarks()["Read"], Some(Timestamp(30)));
        assert_eq!(pulses.backlog(), Some(Backlog { records: 14, bytes: 0 }));
    }
}
