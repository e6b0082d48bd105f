//! Python's ReadFromKafka and WriteToKafka, which Beam would have Java expand and run.
//!
//! [`expand`] leaves each as one primitive, with its own URN and payload. That becomes a native step, and a conversion
//! between its records and the SDK's elements.

mod arguments;
mod elements;

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use serde_json::Value;
use weirline_kafka::Role;
use weirline_model::WindowFn;
use weirline_proto::expansion::ExpansionRequest;
use weirline_proto::pipeline::{Coder, Components, FunctionSpec, PCollection, PTransform, is_bounded};
use weirline_proto::urns::coder;

use self::arguments::Arguments;
use super::catalog::{Catalog, payload_of, urn_of};
use super::flow::{Node, Op};
use super::{malformed, refusal, steps};
use crate::error::Result;
use crate::spec::kafka::{AUTO_OFFSET_RESET, DEFAULT_IDLE_TIMEOUT, check_topic};
use crate::{
    Collection, KafkaCluster, KafkaElements, KafkaFormat, KafkaRead, KafkaSerde, KafkaStart, KafkaTimestamps,
    KafkaWrite, Port, Portable, Step, Transform,
};

const READ: &str = "beam:transform:org.apache.beam:kafka_read_without_metadata:v1";
const READ_ROWS: &str = "beam:transform:org.apache.beam:kafka_read_with_metadata:v1";
const WRITE: &str = "beam:transform:org.apache.beam:kafka_write:v1";
const WRITE_ROWS: &str = "beam:transform:org.apache.beam:kafka_write_with_headers:v1";

pub fn is_kafka(urn: &str) -> bool {
    [READ, READ_ROWS, WRITE, WRITE_ROWS].contains(&urn)
}

#[derive(Clone)]
pub struct Kafka {
    pub native: Transform,
    elements: KafkaElements,
}

impl Kafka {
    pub fn parse(transform: &PTransform, catalog: &Catalog) -> Result<Self> {
        let (native, serdes) = configure(transform)?;
        let urn = urn_of(&transform.spec);
        let ends = (Vec::from_iter(transform.inputs.values()), Vec::from_iter(transform.outputs.values()));
        let elements = match (urn, &ends.0[..], &ends.1[..]) {
            (READ, [], [collection]) | (WRITE, [collection], _) => elements::pairs(serdes, collection, catalog)?,
            (READ_ROWS, [], [collection]) => elements::read_rows(collection, catalog)?,
            (WRITE_ROWS, [collection], _) => elements::written_rows(collection, catalog)?,
            _ => {
                return Err(refusal(
                    "a read of Kafka takes no input and a write takes one; apply it to the right thing",
                ));
            }
        };
        Ok(Self { native, elements })
    }

    /// Nothing reads the output that [`expand`] gave a write.
    pub fn into_node(self, node: Node) -> Node {
        let outputs = if node.inputs.is_empty() { node.outputs } else { Vec::new() };
        Node { op: Op::Kafka(Box::new(self)), outputs, ..node }
    }

    /// `step` is the native one, with the SDK's inputs and outputs. The second of the two steps gets those outputs.
    pub fn push_with_conversion(self, step: Step, steps: &mut Vec<Step>) {
        let bounded = step.inputs.first().is_some_and(|port| steps[port.step].outputs[port.output].bounded);
        let schema = elements::record_schema(&self.elements);
        let records = vec![Collection { schema, window_fn: WindowFn::Global, bounded, encoding: None }];
        let (native, elements) = ((step.name.clone(), self.native), self.elements);
        let convert = |role, portable| (format!("{}/{role}", step.name), Transform::Portable(portable));
        let (first, second) = match step.inputs.is_empty() {
            true => (native, convert("ToSdk", Portable::FromKafka(elements))),
            false => (convert("FromSdk", Portable::ToKafka(elements)), native),
        };
        let between = vec![Port { step: steps.len(), output: 0 }];
        steps.push(Step { name: first.0, transform: first.1, outputs: records, ..step.clone() });
        steps.push(Step { name: second.0, transform: second.1, inputs: between, ..step });
    }
}

/// Answers a request of Beam's expansion API with the transform, and all the components that it needs.
pub fn expand(request: ExpansionRequest) -> Result<(PTransform, Components)> {
    let mut transform = request.transform.ok_or_else(|| malformed("the request has no transform"))?;
    let (mut components, urn) = (request.components.unwrap_or_default(), urn_of(&transform.spec).to_owned());
    if !is_kafka(&urn) {
        return Err(refusal(format!(
            "Weirline expands only Python's ReadFromKafka and WriteToKafka, not `{urn}`; give it another expansion service"
        )));
    }
    let name = transform.unique_name.clone();
    let (_, serdes) = configure(&transform).map_err(|error| error.in_step(&name))?;
    // An SDK keeps only the new components whose ids start with the namespace.
    let id = |role: &str| format!("{}_{role}", request.namespace);
    if matches!(&*urn, READ | READ_ROWS) {
        let mut add = |role: &str, urn: &str, payload: Vec<u8>, component_coder_ids: Vec<String>| {
            let spec = Some(FunctionSpec { urn: urn.to_owned(), payload });
            components.coders.insert(id(role), Coder { spec, component_coder_ids });
            id(role)
        };
        let coder_id = match &*urn {
            READ_ROWS => {
                add("row", elements::ROW_CODER, elements::metadata_schema(id("record")).encode_to_vec(), Vec::new())
            }
            _ => {
                let parts = ["key", "value"].into_iter().zip(serdes).map(|(role, serde)| {
                    let inner = add(role, serde.coder().0, Vec::new(), Vec::new());
                    add(&format!("nullable_{role}"), coder::NULLABLE, Vec::new(), vec![inner])
                });
                let parts = parts.collect();
                add("pair", coder::KV, Vec::new(), parts)
            }
        };
        let strategy = steps::global_strategy(add("window", coder::GLOBAL_WINDOW, Vec::new(), Vec::new()));
        components.windowing_strategies.insert(id("windowing"), strategy);
        let output = PCollection {
            unique_name: format!("{name}.output"),
            coder_id,
            is_bounded: is_bounded::Enum::Unbounded.into(),
            windowing_strategy_id: id("windowing"),
            ..Default::default()
        };
        components.pcollections.insert(id("output"), output);
        transform.outputs = [("output".to_owned(), id("output"))].into();
    }
    Kafka::parse(&transform, &Catalog::new(&components)).map_err(|error| error.in_step(&name))?;
    let Some(input) = transform.inputs.values().next().and_then(|id| components.pcollections.get(id)) else {
        return Ok((transform, components));
    };
    // Python's optimizer drops a primitive that has no output. So a write has one, which its composite hides.
    let unused = PCollection { unique_name: format!("{name}/Write.unused"), ..input.clone() };
    components.pcollections.insert(id("unused"), unused);
    let outputs = [("unused".to_owned(), id("unused"))].into();
    let write = PTransform { unique_name: format!("{name}/Write"), outputs, ..transform.clone() };
    components.transforms.insert(id("write"), write);
    Ok((PTransform { spec: None, subtransforms: vec![id("write")], ..transform }, components))
}

/// The native transform, and how keys and values are serialized.
fn configure(transform: &PTransform) -> Result<(Transform, [KafkaSerde; 2])> {
    let (urn, mut arguments) = (urn_of(&transform.spec), Arguments::parse(payload_of(&transform.spec))?);
    let (native, names) = match urn {
        READ | READ_ROWS => (read(&mut arguments)?, ["key_deserializer", "value_deserializer"]),
        _ => (write(&mut arguments)?, ["key_serializer", "value_serializer"]),
    };
    let [key, value] = names.map(|name| KafkaSerde::parse(name, &arguments.text(name)?));
    let serdes = [key?, value?];
    if matches!(urn, READ_ROWS | WRITE_ROWS) && serdes != [KafkaSerde::Bytes; 2] {
        return Err(refusal(format!("rows hold bytes, as in Beam; remove `{}` and `{}`", names[0], names[1])));
    }
    arguments.finish()?;
    Ok((native, serdes))
}

fn read(arguments: &mut Arguments) -> Result<Transform> {
    let mut cluster = cluster(arguments, "consumer_config", Role::Consumer)?;
    let listed = arguments.take("topics");
    let topics: Vec<_> = listed.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect();
    if topics.is_empty() {
        return Err(refusal("`topics` is empty; name one"));
    }
    topics.iter().try_for_each(|topic| check_topic(topic)).map_err(refusal)?;
    if arguments.take("commit_offset_in_finalize") == true && !cluster.properties.contains_key("group.id") {
        return Err(refusal("`commit_offset_in_finalize` needs a group; give `group.id` in `consumer_config`"));
    }
    let reset = match cluster.properties.remove(AUTO_OFFSET_RESET).as_deref() {
        Some(place) if place.eq_ignore_ascii_case("earliest") => KafkaStart::Earliest,
        _ => KafkaStart::Latest,
    };
    Ok(Transform::ReadFromKafka(Arc::new(KafkaRead {
        cluster,
        topics,
        format: KafkaFormat::Record,
        start: arguments.take("start_read_time").as_i64().map_or(reset, KafkaStart::At),
        timestamps: match &*arguments.text("timestamp_policy")? {
            "ProcessingTime" => KafkaTimestamps::ProcessingTime,
            "CreateTime" | "LogAppendTime" => KafkaTimestamps::Record,
            other => return Err(refusal(format!("the `timestamp_policy` `{other}` is not supported; use another"))),
        },
        idle_timeout: DEFAULT_IDLE_TIMEOUT,
    })))
}

fn write(arguments: &mut Arguments) -> Result<Transform> {
    let (cluster, topic) = (cluster(arguments, "producer_config", Role::Producer)?, arguments.text("topic")?);
    check_topic(&topic).map_err(refusal)?;
    Ok(Transform::WriteToKafka(Arc::new(KafkaWrite {
        cluster,
        topic,
        format: KafkaFormat::Record,
        exactly_once: true,
    })))
}

fn cluster(arguments: &mut Arguments, name: &str, role: Role) -> Result<KafkaCluster> {
    let mut properties: BTreeMap<String, String> = serde_json::from_value(arguments.take(name))
        .map_err(|_| refusal(format!("`{name}` must map text to text; put each value in quotes")))?;
    let servers = properties.remove("bootstrap.servers").filter(|servers| !servers.trim().is_empty());
    let bootstrap_servers = servers.ok_or_else(|| refusal(format!("`{name}` has no `bootstrap.servers`; add it")))?;
    let cluster = KafkaCluster { bootstrap_servers, properties };
    cluster.settings(role).map(|_| cluster).map_err(refusal)
}
