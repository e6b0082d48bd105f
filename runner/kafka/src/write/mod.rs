//! Writes records to a topic. Every call blocks until the broker has them, and tries again for as long as it may.

mod headers;
mod progress;
mod transactions;

use std::mem::take;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};

pub use self::headers::pack_header;
pub use self::transactions::{Identity, Publisher, Shard};
use crate::client::{self, Context, TIMEOUT, lock};
use crate::{Problem, Settings};

const POLL: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// librdkafka's own, which is just under what a topic takes by default.
const BATCH_BYTES: usize = 1_000_000;

type Producer = BaseProducer<Context>;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// As [`pack_header`] writes them.
    pub headers: Option<&'a [u8]>,
}

impl Record<'_> {
    pub fn size(self) -> usize {
        [self.key, self.value, self.headers].into_iter().flatten().map(<[u8]>::len).sum()
    }
}

pub struct Destination {
    pub settings: Settings,
    pub topic: String,
    /// Hears why a write is taking long, and then that it has ended.
    pub report: Box<dyn Fn(Option<Problem>) + Send + Sync>,
    /// How long a write may go on failing. Without it, for ever.
    pub patience: Option<Duration>,
}

enum Failure {
    /// With its cause.
    Passing(String),
    Final(String),
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Passing(cause)
    }
}

impl Destination {
    fn problem(&self, cause: &str) -> Problem {
        Problem::blocked(&self.settings, format_args!("write to `{}` in Kafka", self.topic), cause)
    }

    fn persist(&self, mut write: impl FnMut() -> Result<(), Failure>) -> Result<(), String> {
        let (began, mut backoff) = (Instant::now(), Duration::from_millis(100));
        loop {
            match write() {
                Ok(()) => break,
                Err(Failure::Final(message)) => return Err(message),
                Err(Failure::Passing(cause)) => match self.problem(&cause) {
                    Problem::Blocked(message) if self.patience.is_some_and(|most| began.elapsed() > most) => {
                        return Err(message);
                    }
                    // One failure is usual after a change of leader or a long pause.
                    problem if began.elapsed() > Duration::from_secs(1) => (self.report)(Some(problem)),
                    _ => tracing::debug!(self.topic, "trying again: {cause}"),
                },
            }
            std::thread::sleep(backoff);
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
        (self.report)(None);
        Ok(())
    }

    /// Waits for the topic, and gives the config of a producer for it.
    fn producer_config(&self) -> Result<ClientConfig, String> {
        let asker = client::consumer(&self.settings, "weirline", &[("allow.auto.create.topics", "true")])?;
        let partitions = client::count_partitions(&asker, &self.topic);
        client::discard(asker);
        if partitions? == 0 {
            return Err("the topic does not exist; create it".to_owned());
        }
        let admin = client::create(&self.settings.resolve(&[])?)?;
        let limit = topic_setting(&admin, &self.topic, "max.message.bytes").and_then(|limit| limit.parse().ok());
        client::discard(admin);
        self.settings.resolve(&[
            ("enable.idempotence", "true"),
            // Java's, so that a key goes to the same partition whoever writes it.
            ("partitioner", "murmur2_random"),
            ("linger.ms", "2"),
            // librdkafka does not split a batch that the topic refuses.
            ("batch.size", &BATCH_BYTES.min(limit.unwrap_or(BATCH_BYTES)).to_string()),
            // The topic decides what is too large, because its limit can be raised while the job waits.
            ("message.max.bytes", "1000000000"),
            // The caller bounds what is in flight.
            ("queue.buffering.max.messages", "0"),
            ("delivery.report.only.error", "true"),
        ])
    }

    /// Sends records and waits for the broker. Gives the indexes of those that it does not have, and why.
    fn deliver(&self, producer: &Producer, topic: &str, records: &[Record]) -> Result<(), (Vec<usize>, String)> {
        let context = producer.context();
        context.forget();
        for (index, Record { key, value, headers }) in records.iter().copied().enumerate() {
            let headers = headers.map(headers::unpack);
            let record = BaseRecord { key, payload: value, headers, ..BaseRecord::with_opaque_to(topic, index) };
            if let Err((error, _)) = producer.send(record) {
                lock(&context.undelivered).push((index, error));
            }
        }
        let (mut pending, mut since) = (producer.in_flight_count(), Instant::now());
        while pending > 0 {
            let is_slow = since.elapsed() > TIMEOUT;
            if is_slow {
                (self.report)(Some(self.problem(&context.explain("the broker does not answer"))));
            }
            producer.poll(if is_slow { POLL * 100 } else { POLL });
            // A transaction that has failed sends no more, and otherwise records would overtake the one that failed.
            if !lock(&context.undelivered).is_empty() {
                producer.purge(PurgeConfig::default().queue().inflight());
            }
            let left = producer.in_flight_count();
            if left < pending && !is_slow {
                since = Instant::now();
            }
            pending = left;
        }
        let mut undelivered = take(&mut *lock(&context.undelivered));
        let is_too_large =
            |error: &KafkaError| error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge);
        let too_large = undelivered.iter().filter(|(_, error)| is_too_large(error));
        let cause = match (too_large.map(|(index, _)| records[*index].size()).max(), undelivered.first()) {
            (Some(bytes), _) => {
                format!("a record of {bytes} bytes is too large; raise the topic's `max.message.bytes`")
            }
            (None, Some((_, error))) => context.explain(error),
            (None, None) => return Ok(()),
        };
        undelivered.sort_by_key(|(index, _)| *index);
        Err((undelivered.into_iter().map(|(index, _)| index).collect(), cause))
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

/// None also if the user may not see it.
fn topic_setting(admin: &AdminClient<Context>, topic: &str, name: &str) -> Option<String> {
    let described = block_on(admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &admin_options()));
    described.ok()?.pop()?.ok()?.get(name)?.value.clone()
}

/// Writes each record at least once.
pub struct Sender {
    destination: Destination,
    producer: Option<Producer>,
}

impl Sender {
    pub fn new(destination: Destination) -> Self {
        Self { destination, producer: None }
    }

    pub fn send(&mut self, mut records: Vec<Record>) -> Result<(), String> {
        let destination = &self.destination;
        destination.persist(|| {
            let producer = match self.producer.take() {
                Some(producer) => producer,
                None => client::create(destination.producer_config()?.set("message.timeout.ms", "60000"))?,
            };
            if let Err((undelivered, cause)) = destination.deliver(&producer, &destination.topic, &records) {
                records = undelivered.into_iter().map(|index| records[index]).collect();
                client::discard(producer);
                return Err(cause.into());
            }
            self.producer = Some(producer);
            Ok(())
        })
    }
}
