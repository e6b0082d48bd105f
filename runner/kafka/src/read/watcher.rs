//! The thread that asks the broker, once a second, which partitions there are and where they begin and end.
//!
//! It has one way to recover from anything: it checks every position against the log, and fetches from there with a new
//! client, which also reads the secrets again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::{Cursor, Partition, Position, Shared, Start, Subscription, View};
use crate::Problem;
use crate::client::{self, Consumer, SKIP_VARIABLE, TIMEOUT, explain, lock};

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a partition that has records may go without getting any.
const FETCH_PATIENCE: Duration = Duration::from_secs(30);
/// What a reader's partitions may have fetched ahead, together.
const PREFETCH_BYTES: usize = 16 << 20;
const PREFETCH_RECORDS: usize = 100_000;

type Offsets = BTreeMap<Partition, i64>;

pub(super) struct Watcher {
    subscription: Subscription,
    shared: Arc<Shared>,
    /// Apart from the fetcher, whose connections are taken up by long polls.
    asker: Option<Arc<Consumer>>,
    fetcher: Option<Arc<Consumer>>,
}

/// What the broker said.
struct Look {
    at: Instant,
    /// The partitions that were being read when the look began. Their positions may be past what it saw.
    moving: BTreeSet<Partition>,
    logs: BTreeMap<Partition, Range<i64>>,
    /// Of the partitions that have no cursor yet.
    starts: Offsets,
    listed: usize,
    missing: Vec<String>,
}

impl Watcher {
    pub fn new(subscription: Subscription, shared: Arc<Shared>) -> Self {
        Self { subscription, shared, asker: None, fetcher: None }
    }

    pub fn run(mut self, commits: &Receiver<Vec<(Partition, i64)>>) {
        loop {
            let problem = self.look().and_then(|look| self.follow(&look)).unwrap_or_else(|cause| {
                for cursor in lock(&self.shared.view).cursors.values_mut() {
                    cursor.halt();
                    cursor.starved_since = None;
                }
                self.asker.take().into_iter().chain(self.fetcher.take()).for_each(client::discard);
                Some(self.blocked(&cause))
            });
            lock(&self.shared.view).problem = problem;
            self.shared.has_news.store(true, Ordering::Release);
            self.shared.waker.get().into_iter().for_each(Waker::wake_by_ref);

            let next = Instant::now() + INTERVAL;
            loop {
                match commits.recv_timeout(next.saturating_duration_since(Instant::now())) {
                    Ok(offsets) => self.commit(&offsets),
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        }
    }

    fn blocked(&self, cause: &str) -> Problem {
        let Subscription { settings, topics, .. } = &self.subscription;
        Problem::blocked(settings, format_args!("read `{}` from Kafka", topics.join("`, `")), cause)
    }

    fn commit(&self, offsets: &[(Partition, i64)]) {
        let Some(asker) = self.asker.as_ref().filter(|_| !offsets.is_empty()) else { return };
        let offsets = list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))));
        if let Err(error) = offsets.and_then(|offsets| asker.commit(&offsets, CommitMode::Async)) {
            tracing::warn!("the consumer group's offsets are out of date: {error}");
        }
    }

    fn look(&mut self) -> Result<Look, String> {
        let Subscription { settings, topics, group, share } = &self.subscription;
        let asker = match &self.asker {
            Some(asker) => asker,
            None => self.asker.insert(Arc::new(client::consumer(settings, group, &[])?)),
        };
        self.fetcher.iter().chain([asker]).for_each(|consumer| client::serve(consumer));
        asker.context().forget();

        let (at, mut own, mut listed, mut missing) = (Instant::now(), Vec::new(), 0, Vec::new());
        for name in topics {
            let (count, topic) = (client::count_partitions(asker, name)?, Arc::<str>::from(name.as_str()));
            let partitions = (0..count as i32).map(|number| Partition { topic: Arc::clone(&topic), number });
            own.extend(partitions.filter_map(|partition| Some((share(&partition)?, partition))));
            listed += count;
            missing.extend((count == 0).then(|| name.clone()));
        }
        let view = lock(&self.shared.view);
        let moving = view.cursors.iter().filter(|(_, cursor)| cursor.queue.is_some());
        let moving = moving.map(|(partition, _)| partition.clone()).collect();
        let new = own.iter().filter(|(_, partition)| !view.cursors.contains_key(partition));
        let new =
            new.map(|(start, partition)| (if view.listed.is_some() { Start::Beginning } else { *start }, partition));
        let new = Vec::from_iter(new);
        drop(view);
        // Before the logs, so that these cannot be past their ends only because the logs have grown.
        let found = find_starts(asker, &new, settings.get("group.id").is_some())?;

        let ask = |offset| offsets_at(asker, own.iter().map(|(_, partition)| (partition, offset)));
        let (firsts, ends) = (ask(Offset::Beginning)?, ask(Offset::End)?);
        let log = |partition: &Partition| Some((partition.clone(), *firsts.get(partition)?..*ends.get(partition)?));
        let logs: Option<BTreeMap<_, _>> = own.iter().map(|(_, partition)| log(partition)).collect();
        let logs = logs.ok_or("a partition has no leader")?;

        let mut starts = Offsets::new();
        for (start, partition) in new {
            let found = found.get(partition).copied();
            let next = first_offset(start, found, &logs[partition]);
            if let Some(found) = found.filter(|found| *found != next) {
                let Partition { topic, number } = partition;
                tracing::warn!("partition {number} of `{topic}` no longer has offset {found}; starting at {next}");
            }
            starts.insert(partition.clone(), next);
        }
        Ok(Look { at, moving, logs, starts, listed, missing })
    }

    /// Brings the cursors up to date, and fetches for all that can be read.
    fn follow(&mut self, look: &Look) -> Result<Option<Problem>, String> {
        let passed = self.fetcher.as_ref().and_then(|fetcher| offsets(&fetcher.position().ok()?).ok());
        let shared = Arc::clone(&self.shared);
        let mut view = lock(&shared.view);
        let new = look.starts.iter().map(|(partition, &next)| (partition.clone(), Position { next, last: None }));
        view.cursors.extend(new.map(|(partition, position)| (partition, Cursor::new(position))));
        view.listed = Some(look.listed);

        let missing = look.missing.first().map(|topic| format!("the topic `{topic}` does not exist; create it"));
        let (mut problem, mut lost, mut readable) = (missing.map(|cause| self.blocked(&cause)), None, Vec::new());
        view.cursors.retain(|partition, cursor| {
            let log = look.logs.get(partition);
            if let Some(log) = log.filter(|_| cursor.queue.is_some()) {
                cursor.observe(passed.as_ref().and_then(|passed| passed.get(partition).copied()), log.end, look.at);
                if !cursor.is_starved(look.at) || look.at - cursor.fetching_since < FETCH_PATIENCE {
                    readable.push(partition.clone());
                    return true;
                }
            }
            cursor.halt();
            if look.moving.contains(partition) || look.missing.iter().any(|topic| **topic == *partition.topic) {
                return true;
            }
            let error = cursor.error.take();
            match loss(cursor, log)
                .map(|what| format!("partition {} of `{}` {what}", partition.number, partition.topic))
            {
                Some(loss) if !client::may_skip(&partition.topic) => {
                    lost.get_or_insert(Problem::OffsetsDeleted(format!(
                        "{loss}. To go on from the first record that is left, set the environment variable \
                         {SKIP_VARIABLE}={} for the workers; or else start a new job",
                        partition.topic
                    )));
                    return true;
                }
                Some(loss) => {
                    tracing::warn!("{loss}; going on from the first record that is left, as {SKIP_VARIABLE} asks");
                    let Some(log) = log else { return false };
                    *cursor = Cursor::new(Position { next: log.start, last: None });
                }
                None => problem = problem.take().or_else(|| error.map(|error| self.blocked(&error.to_string()))),
            }
            cursor.end = log.map_or(cursor.end, |log| log.end);
            readable.push(partition.clone());
            true
        });
        if readable.iter().any(|partition| view.cursors[partition].queue.is_none()) {
            self.fetch(&mut view, &readable, look)?;
        }
        let starved = view.cursors.iter().find(|(_, cursor)| cursor.is_starved(look.at)).map(|(partition, _)| {
            let Partition { topic, number } = partition;
            self.blocked(&format!("partition {number} of `{topic}` has records, but none arrive; check its leader"))
        });
        Ok(lost.or(problem).or(starved))
    }

    fn fetch(&mut self, view: &mut View, partitions: &[Partition], look: &Look) -> Result<(), String> {
        view.cursors.values_mut().for_each(|cursor| cursor.queue = None);
        self.fetcher.take().into_iter().for_each(client::discard);
        let bytes = (PREFETCH_BYTES / partitions.len()).max(16 << 10);
        let limits = [
            ("queued.max.messages.kbytes", &*(bytes >> 10).to_string()),
            ("queued.min.messages", &(PREFETCH_RECORDS / partitions.len()).max(100).to_string()),
            ("max.partition.fetch.bytes", &bytes.min(1 << 20).to_string()),
            ("fetch.max.bytes", &PREFETCH_BYTES.to_string()),
            // A partition whose queue was full is not fetched again until the long poll for the others has ended.
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let fetcher = Arc::new(client::consumer(&self.subscription.settings, &self.subscription.group, &limits)?);
        self.fetcher = Some(Arc::clone(&fetcher));
        let mut starts = Vec::new();
        for (partition, cursor) in view.cursors.iter_mut().filter(|(partition, _)| partitions.contains(partition)) {
            let queue = fetcher.split_partition_queue(&partition.topic, partition.number);
            let queue = cursor.queue.insert(queue.ok_or("the client has no queue for a partition")?);
            let (has_data, waker) = (Arc::clone(&cursor.has_data), Arc::clone(&self.shared.waker));
            queue.set_nonempty_callback(move || {
                if !has_data.swap(true, Ordering::AcqRel) {
                    waker.get().into_iter().for_each(Waker::wake_by_ref);
                }
            });
            (cursor.saw_end, cursor.fetching_since) = (false, Instant::now());
            let Position { next, last } = cursor.position;
            let last = last.map(|(offset, _)| offset).filter(|offset| look.logs[partition].contains(offset));
            starts.push((partition, Offset::Offset(last.unwrap_or(next))));
        }
        list(starts).and_then(|starts| fetcher.assign(&starts)).map_err(|error| error.to_string())
    }
}

impl Cursor {
    /// `passed` is how far the client has come, which unlike the last record's offset counts transaction markers.
    fn observe(&mut self, passed: Option<i64>, end: i64, at: Instant) {
        self.position.next = self.position.next.max(passed.unwrap_or(0));
        let (next, has_read) = (self.position.next, std::mem::take(&mut self.has_read));
        // Compaction can leave nothing at all at the last offsets.
        self.saw_end &= self.end == end;
        let is_empty = next >= end || self.saw_end && !self.has_data();
        // A busy partition may never be at its very end.
        self.caught_up_at = (is_empty || has_read && next >= self.end).then_some(at);
        self.starved_since = (!is_empty && !has_read && !self.has_data()).then(|| self.starved_since.unwrap_or(at));
        self.end = end;
    }

    fn is_starved(&self, at: Instant) -> bool {
        self.starved_since.is_some_and(|since| at - since >= FETCH_PATIENCE)
    }

    /// Keeps the position still until a later look has checked it.
    fn halt(&mut self) {
        (self.queue, self.caught_up_at, self.saw_end) = (None, None, false);
    }
}

/// The offsets that the broker has for these times, and for the group if the user has named one.
fn find_starts(asker: &Consumer, new: &[(Start, &Partition)], has_group: bool) -> Result<Offsets, String> {
    let timed = new.iter().filter_map(|&(start, partition)| match start {
        Start::Time(time) => Some((partition, Offset::Offset(time.max(0)))),
        _ => None,
    });
    // A time with no record yet starts at the end. That is asked first, or records could come in between.
    let mut found = offsets_at(asker, timed.clone().map(|(partition, _)| (partition, Offset::End)))?;
    found.extend(offsets_at(asker, timed)?);
    let grouped: Vec<_> = new.iter().filter(|(start, _)| matches!(start, Start::Group { .. })).collect();
    if has_group && !grouped.is_empty() {
        let asked = list(grouped.iter().map(|(_, partition)| (*partition, Offset::Invalid)));
        let committed = asked.and_then(|asked| offsets(&asker.committed_offsets(asked, TIMEOUT)?));
        found.extend(committed.map_err(|error| format!("the group's offsets: {}", explain(asker, error)))?);
    }
    Ok(found)
}

/// An offset that is no longer in the log means that none of what is left has been read.
fn first_offset(start: Start, found: Option<i64>, log: &Range<i64>) -> i64 {
    match (found, start) {
        (Some(offset), _) if (log.start..=log.end).contains(&offset) => offset,
        (Some(_), _) | (None, Start::Beginning | Start::Group { earliest: true }) => log.start,
        (None, _) => log.end,
    }
}

/// What has become of a partition, if it cannot be read from the cursor.
fn loss(cursor: &Cursor, log: Option<&Range<i64>>) -> Option<String> {
    let (next, replaced) = (cursor.position.next, "its log was truncated, or its topic was made again");
    match log {
        None => Some("is gone: its topic was made again".to_owned()),
        Some(log) if next < log.start => {
            Some(format!("has lost offsets {next} to {}, which Kafka deleted before they were read", log.start - 1))
        }
        Some(log) if next > log.end => Some(format!("ends at offset {}, but was read to {next}: {replaced}", log.end)),
        Some(_) => {
            cursor.is_replaced.then(|| format!("has other records before offset {next} than were read: {replaced}"))
        }
    }
}

fn list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}

/// Leaves out the partitions that have no offset.
fn offsets(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(Partition { topic: element.topic().into(), number: element.partition() }, offset);
        }
    }
    Ok(offsets)
}

/// Looks up times, among which Kafka counts the beginning and the end, with one request to each broker.
fn offsets_at<'a>(asker: &Consumer, times: impl Iterator<Item = (&'a Partition, Offset)>) -> Result<Offsets, String> {
    let found = list(times).and_then(|times| match times.count() {
        0 => Ok(Offsets::new()),
        _ => offsets(&asker.offsets_for_times(times, TIMEOUT)?),
    });
    found.map_err(|error| explain(asker, error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Role, Settings};

    fn cursor(next: i64) -> Cursor {
        Cursor::new(Position { next, last: None })
    }

    #[test]
    fn an_end_seen_before_the_log_grew_does_not_hide_a_stuck_fetcher() {
        let (mut cursor, at) = (Cursor { saw_end: true, end: 7, ..cursor(5) }, Instant::now());
        cursor.observe(None, 7, at);
        assert!(cursor.caught_up().is_some() && cursor.backlog() == 0);
        cursor.observe(None, 9, at);
        assert!(!cursor.is_starved(at));
        cursor.observe(None, 9, at + FETCH_PATIENCE);
        assert!(cursor.caught_up().is_none() && cursor.backlog() == 4 && cursor.is_starved(at + FETCH_PATIENCE));
    }

    #[test]
    fn a_busy_partition_is_caught_up_if_it_has_been_read_to_where_it_last_ended() {
        let caught_up = |next| {
            let mut cursor = Cursor { has_read: true, end: 100, ..cursor(next) };
            cursor.observe(None, 200, Instant::now());
            cursor.caught_up().is_some()
        };
        assert_eq!([99, 100, 199].map(caught_up), [false, true, true]);
    }

    #[test]
    fn a_group_offset_that_is_out_of_the_log_starts_at_the_first_record_left() {
        let first = |found| first_offset(Start::Group { earliest: false }, found, &(6..9));
        assert_eq!([None, Some(3), Some(7), Some(9), Some(10)].map(first), [9, 6, 7, 9, 6]);
    }

    #[test]
    fn a_position_past_the_end_is_a_loss_only_if_it_stood_still_during_the_look() {
        let partition = Partition { topic: "in".into(), number: 0 };
        let view = View { cursors: [(partition.clone(), cursor(12))].into(), ..View::default() };
        let shared = Arc::new(Shared { view: view.into(), has_news: false.into(), waker: Arc::default() });
        let settings = Settings::new(Role::Consumer, "127.0.0.1:1", &BTreeMap::new()).unwrap();
        let subscription =
            Subscription { settings, topics: Vec::new(), group: String::new(), share: Box::new(|_| None) };
        let mut watcher = Watcher::new(subscription, shared);
        let mut follow = |moving| {
            let (logs, starts) = ([(partition.clone(), 0..10)].into(), Offsets::new());
            watcher.follow(&Look { at: Instant::now(), moving, logs, starts, listed: 1, missing: Vec::new() }).unwrap()
        };
        assert_eq!(follow([partition.clone()].into()), None);
        assert!(matches!(follow(BTreeSet::new()), Some(Problem::OffsetsDeleted(_))));
    }
}
