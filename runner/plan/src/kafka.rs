//! What a pipeline says about reading from Kafka and writing to it.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use weirline_kafka::{Role, Settings};

#[derive(Clone, Debug)]
pub struct KafkaCluster {
    pub bootstrap_servers: String,
    /// As the pipeline gives them: those of Kafka's Java client, or of librdkafka.
    pub properties: BTreeMap<String, String>,
}

impl KafkaCluster {
    /// Names the first property that cannot be honoured, if there is one.
    pub fn settings(&self, role: Role) -> Result<Settings, String> {
        Settings::new(role, &self.bootstrap_servers, &self.properties)
    }
}

#[derive(Clone, Debug)]
pub enum KafkaFormat {
    /// The value's bytes, in the field `payload`. A write takes its input's only field, whatever its name.
    Raw,
    /// The value as UTF-8, in the field `payload`.
    String,
    /// The value is one JSON object. A read has the schema that the pipeline declares.
    Json(SchemaRef),
    /// For an SDK: the fields `key` and `value`, as bytes. A read also offers `topic`, `partition`, `offset`,
    /// `timestamp` in milliseconds, `timestamp_type` as Kafka numbers it, and `headers`, a list of `key` and `value`.
    /// A write may have `headers` too.
    Record,
}

/// It gives only the fields that its main output has.
#[derive(Clone, Debug)]
pub struct KafkaRead {
    pub cluster: KafkaCluster,
    pub topics: Vec<String>,
    pub format: KafkaFormat,
    pub start: KafkaStart,
    pub timestamps: KafkaTimestamps,
    /// How long a partition must have had nothing to read before it stops holding the watermark, in milliseconds.
    pub idle_timeout: i64,
}

/// Where a partition is first read, unless a checkpoint or the consumer group has an offset for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaStart {
    Earliest,
    Latest,
    /// At the first record from this time on, in milliseconds, whatever the group has.
    At(i64),
}

/// Where records get their timestamps, and partitions their watermarks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaTimestamps {
    /// Both are the time at which the record is read.
    ProcessingTime,
    /// The record's own timestamp. A partition's watermark is the greatest so far.
    Record,
    /// A later step assigns them, and advances each batch's [`weirline_model::Origin`].
    Reassigned,
}

#[derive(Clone, Debug)]
pub struct KafkaWrite {
    pub cluster: KafkaCluster,
    pub topic: String,
    pub format: KafkaFormat,
    /// Otherwise records are sent at once, and may be sent again after a failure.
    pub exactly_once: bool,
}
