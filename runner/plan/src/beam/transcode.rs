//! The runner moves bytes and never re-encodes them. After this pass, each of its steps makes just what its output's
//! coder reads. Where the SDK's coders disagree, the SDK re-encodes, in a Flatten with one input.

use weirline_proto::pipeline::PCollection;
use weirline_proto::urns::{coder, transform};

use super::catalog::Catalog;
use super::flow::{Flow, Node, Op};
use super::refusal;
use crate::error::Result;

pub fn align_coders(Flow { nodes, mut catalog }: Flow) -> Result<Flow> {
    let mut aligned = Vec::new();
    for node in nodes {
        let step = node.step.clone();
        aligned.extend(align(node, &mut catalog).map_err(|error| error.in_step(&step))?);
    }
    Ok(Flow { nodes: aligned, catalog })
}

fn align(mut node: Node, catalog: &mut Catalog) -> Result<Vec<Node>> {
    let transcoder = |node: &Node, from: &str, to: &str| {
        node.part("Transcode", Op::simple(transform::FLATTEN, Vec::new()), from, to)
    };
    let (mut before, mut after) = (Vec::new(), None);
    match &node.op {
        Op::Sdk(_) | Op::Boundary | Op::Kafka(_) => {}
        Op::Impulse => {
            let bytes = catalog.standard(coder::BYTES, &[]);
            catalog.retype(&node.outputs[0], bytes)?;
        }
        // Retyping loses nothing: the elements are still pairs, and the key's coder is one that can be grouped by.
        Op::GroupByKey => {
            let not_pairs = || refusal("the input of a GroupByKey must be key-value pairs; give it a KV coder");
            let (key, value) = catalog.key_and_value(&node.inputs[0])?.ok_or_else(not_pairs)?;
            let grouped = catalog.grouped(&key, &value);
            catalog.retype(&node.outputs[0], grouped)?;
        }
        // These keep their output's coder, since a later step may need its pairs or its deterministic keys.
        Op::Flatten | Op::Reshuffle | Op::ReshuffleByKey => {
            let output = node.outputs[0].clone();
            let wanted = catalog.wire(&output)?;
            for index in 0..node.inputs.len() {
                if catalog.wire(&node.inputs[index])? != wanted {
                    let is_bounded = catalog.collection(&node.inputs[index])?.is_bounded;
                    let transcoded =
                        catalog.add_collection(PCollection { is_bounded, ..catalog.collection(&output)?.clone() });
                    before.push(transcoder(&node, &node.inputs[index], &transcoded));
                    node.inputs[index] = transcoded;
                }
            }
        }
        Op::TestStream { coder, .. } => {
            let given = catalog.standard(coder::LENGTH_PREFIX, &[coder]);
            if catalog.wire_coder(&given)?.0 != catalog.wire(&node.outputs[0])?.element_id {
                let raw = catalog.derive(&node.outputs[0], given)?;
                after = Some(transcoder(&node, &raw, &node.outputs[0]));
                node.outputs[0] = raw;
            }
        }
    }
    Ok(before.into_iter().chain([node]).chain(after).collect())
}
