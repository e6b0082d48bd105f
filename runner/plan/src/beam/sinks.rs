//! Where an SDK's file sinks write, as far as their display data tells.

use prost::Message;
use weirline_proto::pipeline::labelled_payload::Value;
use weirline_proto::pipeline::{LabelledPayload, PTransform, Pipeline};

/// Python's `Write` and Java's `WriteFiles` both have this item. A source has a pattern too, but not this.
const SINK: &str = "sink";
/// Of Python's `FileBasedSink`, and of Java's `DefaultFilenamePolicy`.
const PATTERNS: [&str; 2] = ["file_pattern", "filenamePattern"];

/// The name of each file sink, and the pattern of its files' paths.
pub fn file_sinks(pipeline: &Pipeline) -> Vec<(&str, String)> {
    let transforms = pipeline.components.iter().flat_map(|components| components.transforms.values());
    transforms.filter_map(|transform| Some((transform.unique_name.as_str(), pattern(transform)?))).collect()
}

fn pattern(transform: &PTransform) -> Option<String> {
    let mut items = transform.display_data.iter().filter_map(|item| LabelledPayload::decode(&item.payload[..]).ok());
    items.clone().find(|item| item.key == SINK)?;
    match items.find(|item| PATTERNS.contains(&item.key.as_str()))?.value? {
        Value::StringValue(pattern) => Some(pattern),
        _ => None,
    }
}
