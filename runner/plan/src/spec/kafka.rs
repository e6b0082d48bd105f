//! The config of ReadFromKafka and WriteToKafka.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use weirline_kafka::Role;

use super::{files, windowing};
use crate::error::Result;
use crate::yaml::{self, Mapping, Node, Value};
use crate::{KafkaCluster, KafkaFormat, KafkaRead, KafkaStart, KafkaTimestamps, KafkaWrite};

pub(crate) const DEFAULT_IDLE_TIMEOUT: i64 = 30_000;
pub(crate) const AUTO_OFFSET_RESET: &str = "auto.offset.reset";

const NO_REGISTRY: &str = "is not supported, nor is a schema registry; use `format: JSON` with `schema`, or `RAW`";
const NO_PROTO: &str = "is for the format PROTO, which is not supported; use `format: JSON`, `STRING` or `RAW`";
const NO_PLACING: &str = "is not supported, as Weirline finds the partitions and places the rows itself; remove it";

/// Beam's keys that cannot be honoured, and why.
pub(super) const REFUSED: &[(&str, &str)] = &[
    ("confluent_schema_registry_url", NO_REGISTRY),
    ("confluent_schema_registry_subject", NO_REGISTRY),
    ("file_descriptor_path", NO_PROTO),
    ("message_name", NO_PROTO),
    ("max_read_time_seconds", "is not supported, as a read of Kafka never ends; remove it"),
    ("with_gcp_adc", "is not supported; give the credentials as SASL properties"),
    ("num_partitions", NO_PLACING),
    ("redistributed", NO_PLACING),
    ("allow_duplicates", NO_PLACING),
    ("redistribute_num_keys", NO_PLACING),
    ("offset_deduplication", NO_PLACING),
    ("redistribute_by_record_key", NO_PLACING),
];

pub(super) fn read(config: Mapping) -> Result<KafkaRead> {
    let mut cluster = cluster(config, "consumer_config", Role::Consumer)?;
    let format = match format(config)? {
        KafkaFormat::Json(_) => KafkaFormat::Json(files::schema(&unquoted(config.require("schema")?)?)?),
        other => config.refuse("schema", "is only for `format: JSON`; remove it").map(|_| other)?,
    };
    // As in Beam, the client's own property wins.
    let start = config.nested("consumer_config")?.get(AUTO_OFFSET_RESET).or(config.get("auto_offset_reset_config"));
    let starts = [("earliest", KafkaStart::Earliest), ("latest", KafkaStart::Latest)];
    cluster.properties.remove(AUTO_OFFSET_RESET);
    Ok(KafkaRead {
        cluster,
        topics: vec![topic(config)?],
        format,
        start: start.map_or(Ok(KafkaStart::Latest), |node| node.choice("place to start", &starts))?,
        timestamps: KafkaTimestamps::ProcessingTime,
        idle_timeout: match config.get("idle_timeout") {
            Some(_) => windowing::length(config, "idle_timeout")?,
            None => DEFAULT_IDLE_TIMEOUT,
        },
    })
}

/// Typing fills in the schema of [`KafkaFormat::Json`].
pub(super) fn write(config: Mapping) -> Result<KafkaWrite> {
    let deliveries = [("exactly_once", true), ("at_least_once", false)];
    Ok(KafkaWrite {
        cluster: cluster(config, "producer_config_updates", Role::Producer)?,
        topic: topic(config)?,
        format: format(config)?,
        exactly_once: config.get("delivery").map_or(Ok(true), |node| node.choice("delivery", &deliveries))?,
    })
}

/// Why Kafka would refuse this name, if it would.
pub(crate) fn check_topic(name: &str) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    match (1..=249).contains(&name.len()) && name.bytes().all(is_legal) && !matches!(name, "." | "..") {
        true => Ok(()),
        false => Err(format!("`{name}` is not a topic's name; use up to 249 ASCII letters, digits, `.`, `_` and `-`")),
    }
}

fn topic(config: Mapping) -> Result<String> {
    let node = config.require("topic")?;
    let name = node.name("`topic`")?;
    check_topic(name).map(|()| name.to_owned()).map_err(|message| node.error(message))
}

fn format(config: Mapping) -> Result<KafkaFormat> {
    let node = config.require("format")?;
    match node.text("`format`")? {
        "RAW" => Ok(KafkaFormat::Raw),
        "STRING" => Ok(KafkaFormat::String),
        "JSON" => Ok(KafkaFormat::Json(Arc::new(Schema::empty()))),
        other => Err(node.error(format!("the format `{other}` is not supported; use `JSON`, `STRING` or `RAW`"))),
    }
}

/// Beam takes the schema as JSON text.
fn unquoted(node: &Node) -> Result<Node> {
    let Value::Text(text) = &node.value else { return Ok(node.clone()) };
    let checked = yaml::parse(text).and_then(|inner| files::schema(&inner).map(|_| inner));
    checked.map_err(|error| node.error(error.message))
}

fn cluster(config: Mapping, key: &str, role: Role) -> Result<KafkaCluster> {
    let given = config.nested(key)?.refuse("bootstrap.servers", "is set by `bootstrap_servers`; remove it here")?;
    let properties = given.entries().map(|(name, entry)| {
        let value = match entry.node.value {
            Value::Boolean(value) => Some(value.to_string()),
            _ => entry.node.python_text(),
        };
        Ok((name.to_owned(), value.ok_or_else(|| entry.node.expected(&format!("`{name}`"), "text or a number"))?))
    });
    let cluster = KafkaCluster {
        bootstrap_servers: config.require("bootstrap_servers")?.name("`bootstrap_servers`")?.to_owned(),
        properties: properties.collect::<Result<BTreeMap<_, _>>>()?,
    };
    let at = config.get(key).unwrap_or(config.require("bootstrap_servers")?);
    cluster.settings(role).map(|_| cluster).map_err(|message| at.error(message))
}
