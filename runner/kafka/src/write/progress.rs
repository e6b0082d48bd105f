//! The topic that says how many of each shard's records are published.
//!
//! It is compacted, so a shard's last marker stays for ever. A consumer group's offsets would expire after a week.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::{admin_options, topic_setting};
use crate::Settings;
use crate::client::{self, Consumer, Context, TIMEOUT, explain};

/// Its key is the shard's transactional id. This is a stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Marker {
    pub published: u64,
    pub attempt: u64,
}

pub(super) fn topic_for(output: &str) -> String {
    format!("weirline-progress-{output}")
}

/// Makes the topic if need be, and reads the last marker of each of `ids`. Their transactions must have been fenced.
pub(super) fn read(settings: &Settings, topic: &str, ids: &[String]) -> Result<BTreeMap<String, Marker>, String> {
    let reader = client::consumer(settings, "weirline", &[("fetch.wait.max.ms", "10")])?;
    let markers = prepare(settings, &reader, topic).and_then(|()| settle(settings, &reader, topic));
    let markers = markers.and_then(|()| scan(&reader, topic, ids));
    client::discard(reader);
    markers.map_err(|cause| format!("its progress topic `{topic}`: {cause}"))
}

fn prepare(settings: &Settings, reader: &Consumer, topic: &str) -> Result<(), String> {
    let admin: AdminClient<Context> = client::create(&settings.resolve(&[])?)?;
    let advice = "give it one partition and `cleanup.policy=compact`";
    let prepared = match client::count_partitions(reader, topic)? {
        0 => {
            // Only closed segments are compacted, and all the rest is read at each start.
            let new = NewTopic::new(topic, 1, TopicReplication::Fixed(-1));
            let new = new.set("cleanup.policy", "compact").set("segment.bytes", "4194304");
            match block_on(admin.create_topics([&new], &admin_options())).map_err(|error| error.to_string())?.pop() {
                Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                    Err(format!("it cannot be created ({code}); create it, and {advice}"))
                }
                _ => wait_for("it has not appeared", || Ok(client::count_partitions(reader, topic)? > 0)),
            }
        }
        1 if topic_setting(&admin, topic, "cleanup.policy").is_none_or(|policy| policy == "compact") => Ok(()),
        _ => Err(format!("it could lose a marker; {advice}")),
    };
    client::discard(admin);
    prepared
}

/// Waits until all that the topic has now is committed or aborted. An open transaction hides the markers behind it.
fn settle(settings: &Settings, reader: &Consumer, topic: &str) -> Result<(), String> {
    let end = |consumer: &Consumer| match consumer.fetch_watermarks(topic, 0, TIMEOUT) {
        Ok((_, end)) => Ok(end),
        Err(error) => Err(explain(consumer, error)),
    };
    let uncommitted = client::consumer(settings, "weirline", &[("isolation.level", "read_uncommitted")])?;
    let written = end(&uncommitted);
    client::discard(uncommitted);
    let written = written?;
    wait_for("another writer has left a transaction open, which Kafka will abort", || Ok(end(reader)? >= written))
}

fn wait_for(otherwise: &str, is_so: impl Fn() -> Result<bool, String>) -> Result<(), String> {
    let began = Instant::now();
    while !is_so()? {
        if began.elapsed() > TIMEOUT {
            return Err(otherwise.to_owned());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

fn scan(reader: &Consumer, topic: &str, ids: &[String]) -> Result<BTreeMap<String, Marker>, String> {
    let mut start = TopicPartitionList::new();
    let assigned = start.add_partition_offset(topic, 0, Offset::Beginning).and_then(|()| reader.assign(&start));
    assigned.map_err(|error| error.to_string())?;
    let mut markers = BTreeMap::new();
    loop {
        let record = match reader.poll(TIMEOUT).ok_or("the broker does not answer")? {
            Ok(record) => record,
            Err(KafkaError::PartitionEOF(_)) => return Ok(markers),
            // Markers are not read through the group's coordinator, so the user needs no right to a group.
            Err(KafkaError::MessageConsumption(RDKafkaErrorCode::GroupAuthorizationFailed)) => continue,
            Err(error) => return Err(reader.context().explain(error)),
        };
        if let Some(id) = ids.iter().find(|id| record.key() == Some(id.as_bytes())) {
            let marker = serde_json::from_slice(record.payload().unwrap_or_default());
            markers.insert(id.clone(), marker.map_err(|_| format!("offset {} is not a marker", record.offset()))?);
        }
    }
}
