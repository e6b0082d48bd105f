//! What a ParDo may ask for, and the steps that give it: the parts of a splittable one, and stable input.

use weirline_model::Merging;
use weirline_proto::urns::transform::{PAIR_WITH_RESTRICTION, PAR_DO, PROCESS_RESTRICTIONS, SPLIT_AND_SIZE};
use weirline_proto::urns::{coder, side_input, user_state};

use super::catalog::{Catalog, urn_of};
use super::flow::{Flow, Node, Op, Sdk};
use super::{refusal, strategy};
use crate::error::Result;

pub fn check(sdk: &Sdk, inputs: &[String], catalog: &Catalog) -> Result<()> {
    if sdk.par_do.requires_time_sorted_input && !sdk.is_stateful() {
        return Err(refusal("time-sorted input is sorted within each key, and so needs a DoFn with state or timers"));
    }
    if sdk.is_stateful() && !sdk.par_do.restriction_coder_id.is_empty() {
        return Err(refusal("a splittable DoFn cannot have state or timers; move them to a DoFn of their own"));
    }
    if sdk.is_stateful() && strategy::strategy(catalog.strategy_of(&inputs[0])?)?.merging != Merging::None {
        return Err(refusal(
            "state and timers in merging windows are not supported; put the input in windows that do not merge",
        ));
    }
    for (id, state) in &sdk.par_do.state_specs {
        let urn = urn_of(&state.protocol);
        if ![user_state::BAG, user_state::MULTIMAP, user_state::ORDERED_LIST].contains(&urn) {
            return Err(refusal(format!("state `{id}` is a `{urn}`, which is not supported; use a bag or a map")));
        }
    }
    for (id, side) in &sdk.par_do.side_inputs {
        let urn = urn_of(&side.access_pattern);
        if ![side_input::ITERABLE, side_input::MULTIMAP].contains(&urn) {
            let advice = "use an iterable or a multimap";
            return Err(refusal(format!("side input `{id}` is a `{urn}`, which is not supported; {advice}")));
        }
    }
    Ok(())
}

pub fn expand(Flow { nodes, mut catalog }: Flow) -> Result<Flow> {
    let mut expanded = Vec::new();
    for mut node in nodes {
        let before = preparation(&node, &mut catalog).map_err(|error| error.in_step(&node.step))?;
        if let (Some(last), Op::Sdk(sdk)) = (before.last(), &mut node.op) {
            node.inputs[0] = last.outputs[0].clone();
            if !sdk.par_do.restriction_coder_id.is_empty() {
                sdk.spec.urn = PROCESS_RESTRICTIONS.to_owned();
            }
        }
        expanded.extend(before);
        expanded.push(node);
    }
    Ok(Flow { nodes: expanded, catalog })
}

/// The chain that a node's main input goes through first. It ends in a Reshuffle, whose output is stable.
fn preparation(node: &Node, catalog: &mut Catalog) -> Result<Vec<Node>> {
    let sdk = match &node.op {
        Op::Sdk(sdk) if sdk.spec.urn == PAR_DO => sdk,
        _ => return Ok(Vec::new()),
    };
    let mut chain = Vec::new();
    let mut input = node.inputs[0].clone();
    let mut element = catalog.collection(&input)?.coder_id.clone();
    if !sdk.par_do.restriction_coder_id.is_empty() {
        let size = catalog.standard(coder::DOUBLE, &[]);
        for (name, urn, added) in [
            ("PairWithRestriction", PAIR_WITH_RESTRICTION, &sdk.par_do.restriction_coder_id),
            ("SplitAndSizeRestrictions", SPLIT_AND_SIZE, &size),
        ] {
            element = catalog.standard(coder::KV, &[&element, added]);
            let output = catalog.derive(&input, element.clone())?;
            let mut sdk = sdk.clone();
            sdk.spec.urn = urn.to_owned();
            sdk.output_tags = vec!["out".to_owned()];
            let mut part = node.part(name, Op::Sdk(sdk), &input, &output);
            part.inputs.extend_from_slice(&node.inputs[1..]);
            chain.push(part);
            input = output;
        }
    }
    if !chain.is_empty() || sdk.par_do.requires_stable_input {
        chain.push(node.part("Reshuffle", Op::Reshuffle, &input, &catalog.derive(&input, element)?));
    }
    Ok(chain)
}
