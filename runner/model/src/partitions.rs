//! The watermarks of one thread's partitions of an unbounded source, and which partition to read next.
//!
//! A thread's watermark is the least among its partitions that are not idle. A thread with no such partition follows
//! the whole source, so an idle partition holds nothing back. When all are idle, event time stands still.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use crate::{EventTime, Gauge, Timestamp};

/// How many records a thread may have read beyond the source's watermark. It bounds the windows that a fast partition
/// opens while a slow one keeps them from closing. Counting records, and not time, suits a replay as well as live data.
const MAX_LEAD: u64 = 2_000_000;

/// The watermark of the partition that a batch came from. The step that gives the rows their timestamps advances it.
#[derive(Clone, Debug)]
pub struct Origin(Arc<Progress>);

#[derive(Debug)]
struct Progress {
    watermark: AtomicI64,
    /// Whether a row has been given its timestamp since idleness was last judged.
    has_news: AtomicBool,
    is_endless: bool,
}

impl Origin {
    /// Takes the greatest timestamp of some rows. In an endless source it counts for no more than the wall clock, or
    /// one row dated in the future would make all that follow it late.
    pub fn advance(&self, latest: Timestamp, max_out_of_order: i64) {
        let limit = if self.0.is_endless { Timestamp::now() } else { Timestamp::END_OF_GLOBAL_WINDOW };
        self.0.watermark.fetch_max(latest.min(limit).0.saturating_sub(max_out_of_order), Ordering::Relaxed);
        self.0.has_news.store(true, Ordering::Relaxed);
    }

    pub fn watermark(&self) -> Timestamp {
        Timestamp(self.0.watermark.load(Ordering::Relaxed))
    }
}

struct Partition {
    origin: Origin,
    /// No earlier than when a row of it was last given its timestamp.
    last_row: Option<Instant>,
    was_idle: bool,
}

impl Partition {
    fn is_idle(&self) -> bool {
        self.was_idle && !self.origin.0.has_news.load(Ordering::Relaxed)
    }
}

pub struct Partitions<K> {
    partitions: BTreeMap<K, Partition>,
    gauge: Gauge,
    is_endless: bool,
    /// Of the partitions that are gone.
    furthest: Timestamp,
    round: u64,
    read: u64,
    /// How many records had been read when the furthest watermark was last at each of these times, which ascend.
    milestones: VecDeque<(Timestamp, u64)>,
}

impl<K: Ord> Partitions<K> {
    /// Nothing moves the source's watermark until every thread has called [`Self::report`].
    pub fn new(gauge: Gauge, is_endless: bool) -> Self {
        let (partitions, milestones) = Default::default();
        Self { partitions, gauge, is_endless, furthest: Timestamp::MIN, round: 0, read: 0, milestones }
    }

    /// A partition holds the watermark from when it is known, at `watermark` until it has been read.
    pub fn add(&mut self, key: K, watermark: Timestamp) {
        let (watermark, is_endless) = (AtomicI64::new(watermark.0), self.is_endless);
        let origin = Origin(Arc::new(Progress { watermark, has_news: AtomicBool::new(false), is_endless }));
        self.partitions.entry(key).or_insert(Partition { origin, last_row: None, was_idle: false });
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

    /// A partition is idle if it is caught up and has given no row a timestamp for `timeout`, and until it gives one.
    /// Rows that are filtered out or bad do not count, since they cannot move its watermark.
    ///
    /// `caught_up` runs from when the partition became readable to when it was last found to be caught up.
    pub fn judge_idleness(&mut self, key: &K, caught_up: Option<Range<Instant>>, timeout: Duration) {
        let Some(partition) = self.partitions.get_mut(key) else { return };
        if partition.origin.0.has_news.swap(false, Ordering::Relaxed) {
            partition.last_row = Some(Instant::now());
        }
        let quiet = |Range { start, end }: Range<Instant>| {
            end.checked_duration_since(partition.last_row.map_or(start, |last_row| last_row.max(start)))
        };
        partition.was_idle = caught_up.and_then(quiet).is_some_and(|quiet| quiet >= timeout);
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
        let active = self.partitions.values().filter(|partition| !partition.is_idle());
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

    const TIMEOUT: Duration = Duration::from_secs(3600);

    /// The partition is readable from now, and is found to be caught up this much later.
    fn catch_up(thread: &mut Partitions<u8>, after: Duration) {
        let now = Instant::now();
        thread.judge_idleness(&0, Some(now..now + after), TIMEOUT);
    }

    /// Two threads, with one partition each at these watermarks.
    fn threads(watermarks: [i64; 2]) -> [Partitions<u8>; 2] {
        watermarks.map(|watermark| {
            let mut thread = Partitions::new(Gauge::default(), true);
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
        catch_up(&mut threads[0], TIMEOUT);
        assert_eq!(exchange(&threads), 90);
        catch_up(&mut threads[1], TIMEOUT);
        assert_eq!(exchange(&threads), 90);
    }

    #[test]
    fn a_partition_whose_rows_get_no_timestamps_is_idle_only_while_it_is_caught_up() {
        let mut threads = threads([5, 90]);
        threads[0].judge_idleness(&0, None, TIMEOUT);
        assert_eq!(exchange(&threads), 5);
        catch_up(&mut threads[0], TIMEOUT / 2);
        assert_eq!(exchange(&threads), 5);
        catch_up(&mut threads[0], TIMEOUT);
        threads[0].count(1000);
        assert_eq!(exchange(&threads), 90);
        threads[0].origin(&0).unwrap().advance(Timestamp(95), 0);
        threads[1].origin(&0).unwrap().advance(Timestamp(200), 0);
        assert_eq!(exchange(&threads), 95);
    }

    #[test]
    fn a_timestamp_in_the_future_moves_only_a_stream_that_ends_past_the_clock() {
        let (before, future) = (Timestamp::now().0, Timestamp::now().0 * 1000);
        let [endless, ending] = [true, false].map(|is_endless| {
            let mut thread = Partitions::new(Gauge::default(), is_endless);
            thread.add(0, Timestamp::MIN);
            thread.origin(&0).unwrap().advance(Timestamp(future), 60_000);
            thread.report().0 + 60_000
        });
        assert!((before..=Timestamp::now().0).contains(&endless));
        assert_eq!(ending, future);
    }

    #[test]
    fn a_thread_that_has_not_heard_of_the_newest_partitions_holds_the_watermark() {
        let mut threads = threads([5, 5]);
        threads[0].remove(&0);
        assert_eq!(exchange(&threads), 5);
        threads[1].set_round(1);
        threads[1].origin(&0).unwrap().advance(Timestamp(90), 0);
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
            threads[1].origin(&0).unwrap().advance(Timestamp(batches), 0);
            assert!(batches < 300);
        }
        assert!(batches >= 200);
        threads[0].count(10 * MAX_LEAD as usize);
        assert!(threads[0].next(|_| true).is_some());
        threads[0].origin(&0).unwrap().advance(Timestamp(100), 0);
        exchange(&threads);
        assert!(threads[1].next(|_| true).is_some());
    }
}
