//! What follows from an unbounded collection is unbounded. A step that took it for bounded would wait for its end.
//!
//! Python does not always say so: it marks the tagged outputs of an endless splittable DoFn as bounded.

use super::catalog::Catalog;
use super::flow::{Flow, Node, Op};
use crate::error::Result;

pub fn propagate(mut flow: Flow) -> Result<Flow> {
    for node in &flow.nodes {
        mark(node, &mut flow.catalog).map_err(|error| error.in_step(&node.step))?;
    }
    Ok(flow)
}

fn mark(node: &Node, catalog: &mut Catalog) -> Result<()> {
    let main_inputs = if matches!(node.op, Op::Sdk(_)) { &node.inputs[..1] } else { &node.inputs[..] };
    for collection in main_inputs.iter().chain(&node.outputs) {
        if !catalog.is_bounded(collection)? {
            return node.outputs.iter().try_for_each(|output| catalog.mark_unbounded(output));
        }
    }
    Ok(())
}
