//! What all clients share: how they are made, and how they come to know why a request failed.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use crate::Settings;

/// How long a broker may take to answer before the step shows as stalled.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);

/// Lists the topics in which the user accepts that records are gone.
pub(crate) const SKIP_VARIABLE: &str = "WEIRLINE_KAFKA_SKIP_DELETED";

pub(crate) type Consumer = BaseConsumer<Context>;

/// Why a step cannot go on for now. It never holds a secret or a record's contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    Blocked(String),
    OffsetsDeleted(String),
}

impl Problem {
    pub(crate) fn blocked(settings: &Settings, action: impl Display, cause: impl Display) -> Self {
        let servers = settings.get("bootstrap.servers").unwrap_or_default();
        Self::Blocked(format!("cannot {action} at {servers}: {cause}"))
    }
}

pub(crate) fn may_skip(topic: &str) -> bool {
    std::env::var(SKIP_VARIABLE).is_ok_and(|topics| topics.split(',').any(|listed| listed.trim() == topic))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(crate) struct Context {
    /// A request only times out. That the connection or the login was refused is told apart from it.
    cause: Mutex<Option<String>>,
    /// The records that were not delivered, by the numbers that they were sent with.
    pub undelivered: Mutex<Vec<(usize, KafkaError)>>,
}

impl Context {
    pub fn explain(&self, error: impl Display) -> String {
        lock(&self.cause).clone().unwrap_or_else(|| error.to_string())
    }

    pub fn forget(&self) {
        lock(&self.cause).take();
    }
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "{message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // The rest says how long the connection lasted, and so differs each time.
            *lock(&self.cause) = reason.split(" (after ").next().map(str::to_owned);
        }
    }
}

impl ConsumerContext for Context {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result {
            tracing::warn!("the consumer group's offsets are out of date: {error}");
        }
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        if let Err((error, _)) = result {
            lock(&self.undelivered).push((number, error.clone()));
        }
    }
}

pub(crate) fn create<T: FromClientConfigAndContext<Context>>(config: &ClientConfig) -> Result<T, String> {
    config.create_with_context(Context::default()).map_err(|error| error.to_string())
}

/// A consumer that neither commits nor moves unless it is told to.
pub(crate) fn consumer(settings: &Settings, group: &str, defaults: &[(&str, &str)]) -> Result<Consumer, String> {
    let fixed = [
        ("group.id", group),
        ("isolation.level", "read_committed"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("enable.partition.eof", "true"),
        ("auto.offset.reset", "error"),
        ("check.crcs", "true"),
    ];
    create(&settings.resolve(&[&fixed, defaults].concat())?)
}

/// Serves the events of a consumer whose records go elsewhere.
pub(crate) fn serve(consumer: &Consumer) {
    // Polling gives nothing both for a log line and for an empty queue, unless it may wait.
    while consumer.poll(Duration::from_millis(1)).is_some() {}
}

pub(crate) fn explain(consumer: &Consumer, error: KafkaError) -> String {
    serve(consumer);
    consumer.context().explain(error)
}

/// How many partitions a topic has, which is none if it does not exist.
pub(crate) fn count_partitions(consumer: &Consumer, topic: &str) -> Result<usize, String> {
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).map_err(|error| explain(consumer, error))?;
    let Some(found) = metadata.topics().first() else { return Ok(0) };
    match found.error().map(RDKafkaErrorCode::from) {
        None => Ok(found.partitions().len()),
        Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(0),
        Some(code) => Err(format!("topic `{topic}`: {code}")),
    }
}

/// Closing a client may wait long for a broker that is gone.
pub(crate) fn discard(client: impl Send + 'static) {
    std::thread::spawn(move || drop(client));
}
