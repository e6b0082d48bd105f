//! Reads some partitions of some topics, from positions that the caller keeps.
//!
//! Each partition has its own bounded queue, which the caller empties without ever waiting. All that waits for a broker
//! is done by the [`watcher`]. A position moves only over records that the caller was given, and over offsets that hold
//! nothing for it, such as transaction markers.

mod watcher;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::Message as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use serde::{Deserialize, Serialize};

use self::watcher::Watcher;
use crate::client::{Context, lock};
use crate::{Problem, Settings};

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

/// This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub next: i64,
    /// The offset and timestamp of the last record read. Another record there means that the log has been replaced.
    last: Option<(i64, Option<i64>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At the start of the partition.
    Beginning,
    /// At the consumer group's offset, or if it has none at the start or the end.
    Group { earliest: bool },
    /// At the first record from this time on.
    Time(i64),
}

pub type Share = Box<dyn Fn(&Partition) -> Option<Start> + Send>;

pub struct Subscription {
    pub settings: Settings,
    pub topics: Vec<String>,
    /// Used unless the settings name one.
    pub group: String,
    /// Whether a partition is this reader's, and where it starts if it is there at the first look and has no position.
    /// Those that come later start at their beginning.
    pub share: Share,
}

pub struct Reader {
    shared: Arc<Shared>,
    commits: mpsc::Sender<Vec<(Partition, i64)>>,
}

struct Shared {
    view: Mutex<View>,
    has_news: AtomicBool,
    waker: Arc<OnceLock<Waker>>,
}

#[derive(Default)]
pub struct View {
    pub cursors: BTreeMap<Partition, Cursor>,
    /// How many partitions the topics have in all, once each of this reader's has a cursor.
    pub listed: Option<usize>,
    pub problem: Option<Problem>,
}

impl View {
    /// Whether the broker has yet to answer or to fail.
    pub fn is_blank(&self) -> bool {
        self.listed.is_none() && self.problem.is_none()
    }
}

impl Reader {
    pub fn start(subscription: Subscription, positions: Vec<(Partition, Position)>) -> Self {
        let cursors = positions.into_iter().map(|(partition, position)| (partition, Cursor::new(position))).collect();
        let view = Mutex::new(View { cursors, ..View::default() });
        let shared = Arc::new(Shared { view, has_news: AtomicBool::new(false), waker: Arc::default() });
        let (commits, received) = mpsc::channel();
        let watcher = Watcher::new(subscription, Arc::clone(&shared));
        std::thread::spawn(move || watcher.run(&received));
        Self { shared, commits }
    }

    /// It is woken when there are records or news.
    pub fn attach(&self, waker: Waker) {
        self.shared.waker.get_or_init(|| waker);
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        lock(&self.shared.view)
    }

    /// Whether the broker has been asked again since [`Self::take_news`].
    pub fn has_news(&self) -> bool {
        self.shared.has_news.load(Ordering::Acquire)
    }

    pub fn take_news(&self) -> bool {
        self.shared.has_news.swap(false, Ordering::AcqRel)
    }

    /// Tells the consumer group, in the background. Nothing depends on its success.
    pub fn commit(&self, offsets: Vec<(Partition, i64)>) {
        let _ = self.commits.send(offsets);
    }
}

pub struct Cursor {
    pub position: Position,
    /// None until the position is known to be in the log, and after an error.
    queue: Option<PartitionQueue<Context>>,
    has_data: Arc<AtomicBool>,
    error: Option<KafkaError>,
    is_replaced: bool,
    /// The end of the partition, at the last look.
    end: i64,
    /// Whether the last thing fetched was the end of the partition, and that has not moved since.
    saw_end: bool,
    /// Whether a record has been read since the last look.
    has_read: bool,
    /// When the queue was made.
    fetching_since: Instant,
    /// The last look, if it found the cursor caught up.
    caught_up_at: Option<Instant>,
    /// The first of the looks in a row at which the broker had records and none had come.
    starved_since: Option<Instant>,
}

impl Cursor {
    fn new(position: Position) -> Self {
        Self {
            position,
            queue: None,
            has_data: Arc::default(),
            error: None,
            is_replaced: false,
            end: position.next,
            saw_end: false,
            has_read: false,
            fetching_since: Instant::now(),
            caught_up_at: None,
            starved_since: None,
        }
    }

    pub fn has_data(&self) -> bool {
        self.queue.is_some() && self.has_data.load(Ordering::Acquire)
    }

    /// Counts offsets, so also transaction markers and records that were compacted away.
    pub fn backlog(&self) -> u64 {
        if self.saw_end { 0 } else { (self.end - self.position.next).max(0) as u64 }
    }

    /// From when fetching began to the last look, if that found the cursor caught up.
    pub fn caught_up(&self) -> Option<Range<Instant>> {
        self.caught_up_at.map(|at| self.fetching_since..at)
    }

    /// Gives `take` the records that have been fetched, for as long as it returns true.
    pub fn read(&mut self, mut take: impl FnMut(&Message) -> bool) {
        let Some(queue) = self.queue.take() else { return };
        // Cleared first, because it is set only when the queue stops being empty.
        self.has_data.store(false, Ordering::Release);
        while let Some(polled) = queue.poll(Duration::ZERO) {
            match polled.map(Message) {
                Ok(message) => {
                    let (offset, timestamp) = (message.offset(), message.timestamp());
                    if offset < self.position.next {
                        self.is_replaced =
                            self.position.last.is_some_and(|last| last.0 == offset && last.1 != timestamp);
                        if self.is_replaced {
                            return;
                        }
                        continue;
                    }
                    self.position = Position { next: offset + 1, last: Some((offset, timestamp)) };
                    (self.saw_end, self.has_read) = (false, true);
                    if !take(&message) {
                        self.has_data.store(true, Ordering::Release);
                        break;
                    }
                }
                Err(KafkaError::PartitionEOF(_)) => self.saw_end = true,
                Err(error) => return self.error = Some(error),
            }
        }
        self.queue = Some(queue);
    }
}

pub struct Message<'a>(BorrowedMessage<'a>);

impl Message<'_> {
    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.0.payload()
    }

    pub fn timestamp(&self) -> Option<i64> {
        self.0.timestamp().to_millis()
    }

    /// As Kafka numbers it.
    pub fn timestamp_type(&self) -> i64 {
        match self.0.timestamp() {
            rdkafka::Timestamp::NotAvailable => -1,
            rdkafka::Timestamp::CreateTime(_) => 0,
            rdkafka::Timestamp::LogAppendTime(_) => 1,
        }
    }

    /// rdkafka panics at a key that is not UTF-8, and has no safe way to get at its bytes.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.0.headers().into_iter().flat_map(Headers::iter).map(|header| (header.key, header.value))
    }
}
