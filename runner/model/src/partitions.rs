//! The watermarks of one thread's partitions of an unbounded source, and which partition to read next.
//!
//! A thread's watermark is the least among its partitions that are not idle. A thread with no such partition follows
//! the whole source, so an idle partition holds nothing back. When all are idle, event time stands still.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::{EventTime, Gauge, Timestamp};

/// How many records a thread may have read beyond the source's watermark. It bounds the windows that a fast partition
/// opens while a slow one keeps them from closing. Counting records, and not time, suits a replay as well as live data.
const MAX_LEAD: u64 = 2_000_000;

/// The watermark of the partition that a batch came from. The step that gives the rows their timestamps advances it.
#[derive(Clone, Debug)]
pub struct Origin(Arc<AtomicI64>);

impl Origin {
    pub fn advance(&self, to: Timestamp) {
        self.0.fetch_max(to.min(Timestamp::END_OF_GLOBAL_WINDOW).0, Ordering::Relaxed);
    }

    pub fn watermark(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Relaxed))
    }
}

struct Partition {
    origin: Origin,
    is_idle: bool,
}

pub struct Partitions<K> {
    partitions: BTreeMap<K, Partition>,
    gauge: Gauge,
    /// Of the partitions that are gone.
    furthest: Timestamp,
    round: u64,
    read: u64,
    /// How many records had been read when the furthest watermark was last at each of these times, which ascend.
    milestones: VecDeque<(Timestamp, u64)>,
}

impl<K: Ord> Partitions<K> {
    /// Nothing moves the source's watermark until every thread has called [`Self::report`].
    pub fn new(gauge: Gauge) -> Self {
        let (partitions, milestones) = Default::default();
        Self { partitions, gauge, furthest: Timestamp::MIN, round: 0, read: 0, milestones }
    }

    /// A partition holds the watermark from when it is known, at `watermark` until it has been read.
    pub fn add(&mut self, key: K, watermark: Timestamp) {
        let origin = Origin(Arc::new(AtomicI64::new(watermark.0)));
        self.partitions.entry(key).or_insert(Partition { origin, is_idle: false });
    }

    /// Its last batch must have been emitted by an earlier call of the stage, so that its timestamps have been seen.
    pub fn remove(&mut self, key: &K) {
        if let Some(partition) = self.partitions.remove(key) {
            self.furthest = self.furthest.max(partition.origin.watermark());
        }
    }

    pub fn origin(&self, key: &K) -> Option<&Origin> {
        self.partitions.get(key).map(|partition| &partition.origin)
    }

    /// Only a partition that is known to have nothing to read may be idle.
    pub fn set_idle(&mut self, key: &K, is_idle: bool) {
        self.partitions.get_mut(key).into_iter().for_each(|partition| partition.is_idle = is_idle);
    }

    pub fn set_round(&mut self, round: u64) {
        self.round = round;
    }

    /// Of the partitions that `has_data`, the one that is furthest behind, unless even that is too far ahead.
    pub fn next(&self, has_data: impl Fn(&K) -> bool) -> Option<&K> {
        let ready = self.partitions.iter().filter(|(key, _)| has_data(key));
        let (key, partition) = ready.min_by_key(|(_, partition)| partition.origin.watermark())?;
        let source = self.gauge.source_watermark();
        let behind = self.milestones.iter().find(|(time, _)| *time > source).map_or(self.read, |(_, read)| *read);
        (partition.origin.watermark() <= source || self.read - behind < MAX_LEAD).then_some(key)
    }

    /// Notes that `records` are being emitted.
    pub fn count(&mut self, records: usize) {
        let (source, furthest) = (self.gauge.source_watermark(), self.furthest());
        while self.milestones.pop_front_if(|(time, _)| *time <= source).is_some() {}
        if self.milestones.back().is_none_or(|(time, read)| *time < furthest && self.read - read >= MAX_LEAD / 64) {
            self.milestones.push_back((furthest, self.read));
        }
        self.read += records as u64;
    }

    /// Tells the coordinator how far this thread is, and gives its watermark hold.
    pub fn report(&self) -> Timestamp {
        let active = self.partitions.values().filter(|partition| !partition.is_idle);
        let slowest = active.map(|partition| partition.origin.watermark()).min();
        self.gauge.set_event_time(EventTime { slowest, furthest: self.furthest(), round: self.round });
        slowest.unwrap_or_else(|| self.gauge.source_watermark())
    }

    fn furthest(&self) -> Timestamp {
        self.partitions.values().map(|partition| partition.origin.watermark()).fold(self.furthest, Timestamp::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two threads, with one partition each at these watermarks.
    fn threads(watermarks: [i64; 2]) -> [Partitions<u8>; 2] {
        watermarks.map(|watermark| {
            let mut thread = Partitions::new(Gauge::default());
            thread.add(0, Timestamp(watermark));
            thread
        })
    }

    /// Plays the coordinator, and gives the watermark of the source's output.
    fn exchange(threads: &[Partitions<u8>]) -> i64 {
        let reported = |thread: &Partitions<u8>| (thread.report(), thread.gauge.reading().event_time.unwrap()).1;
        if let Some(watermark) = EventTime::of_source(&threads.iter().map(reported).collect::<Vec<_>>()) {
            threads.iter().for_each(|thread| thread.gauge.set_source_watermark(watermark));
        }
        threads.iter().map(|thread| thread.report().0).min().unwrap()
    }

    #[test]
    fn an_idle_partition_follows_the_others_and_time_stands_still_when_all_are_idle() {
        let mut threads = threads([5, 90]);
        assert_eq!(exchange(&threads), 5);
        threads[0].set_idle(&0, true);
        assert_eq!(exchange(&threads), 90);
        threads[1].set_idle(&0, true);
        assert_eq!(exchange(&threads), 90);
    }

    #[test]
    fn a_thread_that_has_not_heard_of_the_newest_partitions_holds_the_watermark() {
        let mut threads = threads([5, 5]);
        threads[0].remove(&0);
        assert_eq!(exchange(&threads), 5);
        threads[1].set_round(1);
        threads[1].origin(&0).unwrap().advance(Timestamp(90));
        assert_eq!(exchange(&threads), 5);
        threads[0].set_round(1);
        assert_eq!(exchange(&threads), 90);
    }

    #[test]
    fn a_fast_partition_waits_for_a_slow_one_on_another_thread_which_never_waits() {
        let mut threads = threads([0, 0]);
        exchange(&threads);
        let mut batches = 0;
        while threads[1].next(|_| true).is_some() {
            batches += 1;
            threads[1].count(10_000);
            threads[1].origin(&0).unwrap().advance(Timestamp(batches));
            assert!(batches < 300);
        }
        assert!(batches >= 200);
        threads[0].count(10 * MAX_LEAD as usize);
        assert!(threads[0].next(|_| true).is_some());
        threads[0].origin(&0).unwrap().advance(Timestamp(100));
        exchange(&threads);
        assert!(threads[1].next(|_| true).is_some());
    }
}
