//! A TestStream, as one node for each of its outputs.

use weirline_model::Timestamp;
use weirline_proto::pipeline::test_stream_payload::TimestampedElement;
use weirline_proto::pipeline::test_stream_payload::event::Event;
use weirline_proto::pipeline::{PTransform, TestStreamPayload};

use super::catalog::payload_of;
use super::flow::{Node, Op};
use super::{decode, malformed, refusal};
use crate::TestEvent;
use crate::error::Result;

pub fn outputs(stream: &Node, transform: &PTransform) -> Result<Vec<Node>> {
    let payload: TestStreamPayload = decode(payload_of(&transform.spec), "a TestStream")?;
    if payload.endpoint.is_some_and(|endpoint| !endpoint.url.is_empty()) {
        return Err(refusal("a TestStream that reads from an endpoint is not supported; list its events in it"));
    }
    let is_only = transform.outputs.len() == 1;
    let mut nodes = Vec::new();
    for (own, output) in &transform.outputs {
        // Java leaves the tag out, since its streams have one output.
        let is_own = |tag: &String| tag == own || (is_only && tag.is_empty());
        let events = payload.events.iter().map(|event| {
            Ok(match event.event.as_ref().ok_or_else(|| malformed("a TestStream has an event of no known kind"))? {
                Event::ProcessingTimeEvent(event) => TestEvent::ProcessingTime(event.advance_duration),
                Event::WatermarkEvent(event) if is_own(&event.tag) => TestEvent::Watermark(time(event.new_watermark)),
                Event::ElementEvent(event) if is_own(&event.tag) => {
                    TestEvent::Elements(event.elements.iter().map(length_prefixed).collect())
                }
                Event::WatermarkEvent(_) | Event::ElementEvent(_) => TestEvent::Elsewhere,
            })
        });
        nodes.push(Node {
            name: if is_only { stream.name.clone() } else { format!("{}/{own}", stream.name) },
            step: stream.step.clone(),
            environment: stream.environment.clone(),
            inputs: Vec::new(),
            outputs: vec![output.clone()],
            op: Op::TestStream { coder: payload.coder_id.clone(), events: events.collect::<Result<_>>()? },
        });
    }
    Ok(nodes)
}

/// Python and Java encode an element in the outer context, which is just what `length_prefix` puts after the length.
fn length_prefixed(element: &TimestampedElement) -> (Timestamp, Vec<u8>) {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(element.encoded_element.len() as u64, &mut bytes);
    bytes.extend_from_slice(&element.encoded_element);
    (time(element.timestamp), bytes)
}

fn time(millis: i64) -> Timestamp {
    Timestamp(millis).clamp(Timestamp::MIN, Timestamp::MAX)
}
