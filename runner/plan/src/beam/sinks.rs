//! Where an SDK's file sinks write, as far as their display data tells.

use prost::Message;
use weirline_proto::pipeline::labelled_payload::Value;
use weirline_proto::pipeline::{LabelledPayload, PTransform, Pipeline};

/// Python's `Write` and Java's `WriteFiles` both have this item. A source has a pattern too, but not this.
const SINK: &str = "sink";
/// Of Python's `FileBasedSink`, of Java's `DefaultFilenamePolicy`, and of `WriteToFiles`' temporary files.
const PATTERNS: [&str; 3] = ["file_pattern", "filenamePattern", "temp_pattern"];

/// The name of each file sink, with each pattern of its files' paths.
pub fn file_sinks(pipeline: &Pipeline) -> Vec<(&str, String)> {
    let transforms = pipeline.components.iter().flat_map(|components| components.transforms.values());
    transforms.flat_map(|transform| patterns(transform).map(|found| (transform.unique_name.as_str(), found))).collect()
}

fn patterns(transform: &PTransform) -> impl Iterator<Item = String> {
    let items = transform.display_data.iter().filter_map(|item| LabelledPayload::decode(&item.payload[..]).ok());
    let is_sink = items.clone().any(|item| item.key == SINK);
    items.filter(move |item| is_sink && PATTERNS.contains(&item.key.as_str())).filter_map(|item| match item.value? {
        Value::StringValue(pattern) => Some(pattern),
        _ => None,
    })
}
