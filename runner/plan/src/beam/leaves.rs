//! From the tree of transforms to the primitives that run, in topological order.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;
use weirline_proto::pipeline::{Components, PTransform, ParDoPayload};
use weirline_proto::urns::transform::*;

use super::catalog::{Catalog, find, payload_of, urn_of};
use super::flow::{Flow, Node, Op, Sdk};
use super::{combine, decode, kafka, malformed, par_do, refusal, test_stream};
use crate::error::{Error, Result};
use crate::foreign::{ANNOTATION, BOUNDARY_URN};

/// Those whose payload is a `ParDoPayload`.
const PAR_DOS: [&str; 4] = [PAR_DO, PAIR_WITH_RESTRICTION, SPLIT_AND_SIZE, PROCESS_RESTRICTIONS];
/// With the ParDos and the parts of a combine, what every SDK runs without listing it as a capability.
const WINDOWING_AND_TEXT: [&str; 4] = [WINDOW_INTO, MAP_WINDOWS, MERGE_WINDOWS, TO_STRING];

pub fn leaves(components: &Components, roots: &[String]) -> Result<Flow> {
    let mut flow = Flow { nodes: Vec::new(), catalog: Catalog::new(components) };
    // With each transform goes the step that it is a part of, if it is not the user's own.
    let mut pending = roots.iter().rev().map(|id| (id, None)).collect_vec();
    let mut seen = HashSet::new();
    while let Some((id, whole)) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        let transform = find(&components.transforms, "transform", id)?;
        let name = if transform.unique_name.is_empty() { id } else { &transform.unique_name };
        let step = whole.unwrap_or(name);
        let node = Node {
            name: name.clone(),
            step: step.clone(),
            environment: transform.environment_id.clone(),
            inputs: transform.inputs.values().cloned().collect(),
            outputs: transform.outputs.values().cloned().collect(),
            op: Op::Flatten,
        };
        match primitives(node, transform, components, &mut flow.catalog).map_err(|error| error.in_step(step))? {
            Some(nodes) => flow.nodes.extend(nodes),
            None => {
                let is_whole =
                    combine::is_lifted(transform, components) || transform.annotations.contains_key(ANNOTATION);
                let whole = is_whole.then_some(step).or(whole);
                pending.extend(transform.subtransforms.iter().rev().map(|child| (child, whole)));
            }
        }
    }
    Ok(Flow { nodes: sorted(flow.nodes)?, ..flow })
}

/// What runs in a transform's place, or None if its children do. `node` is the transform but for its `op`.
fn primitives(
    node: Node,
    transform: &PTransform,
    components: &Components,
    catalog: &mut Catalog,
) -> Result<Option<Vec<Node>>> {
    let urn = urn_of(&transform.spec);
    let op = match (urn, &node.inputs[..], &node.outputs[..]) {
        (RESHUFFLE | REDISTRIBUTE_BY_KEY | REDISTRIBUTE_ARBITRARILY, [input], [output]) if input != output => {
            // Java's Reshuffle is by key, and Python's, which has the same URN, is not.
            let by_key = urn == REDISTRIBUTE_BY_KEY || urn == RESHUFFLE && is_from_java(components);
            let is_keyed = catalog.key_and_value(input)?.is_some() && catalog.key_and_value(output)?.is_some();
            if by_key && is_keyed { Op::ReshuffleByKey } else { Op::Reshuffle }
        }
        (COMBINE_PER_KEY, [_], [_]) if !combine::is_lifted(transform, components) => {
            match combine::lift(&node, payload_of(&transform.spec), catalog)? {
                None if transform.subtransforms.is_empty() => return Err(unsupported(urn)),
                lifted => return Ok(lifted),
            }
        }
        _ if !transform.subtransforms.is_empty() => return Ok(None),
        (BOUNDARY_URN, [] | [_], [_]) => {
            let name = String::from_utf8_lossy(payload_of(&transform.spec)).into_owned();
            return Ok(Some(vec![Node { name, op: Op::Boundary, ..node }]));
        }
        _ if kafka::is_kafka(urn) => return Ok(Some(vec![kafka::Kafka::parse(transform, catalog)?.into_node(node)])),
        (IMPULSE, [], [_]) => Op::Impulse,
        (GROUP_BY_KEY, [_], [_]) => Op::GroupByKey,
        (FLATTEN, inputs, [output]) if !inputs.contains(output) => Op::Flatten,
        (IMPULSE | GROUP_BY_KEY, ..) => return Err(malformed(format_args!("`{urn}` has the wrong inputs or outputs"))),
        (TEST_STREAM, [], _) => return test_stream::outputs(&node, transform).map(Some),
        _ if runs_in_sdk(transform, components) => return Ok(Some(vec![in_sdk(node, transform, catalog)?])),
        // Only its URN tells a composite that does nothing from a sink that the runner is meant to provide.
        ("" | PYTHON_COMPOSITE | PYTHON_PICKLED, _, []) => return Ok(None),
        (_, inputs, outputs @ [_, ..]) if outputs.iter().all(|output| inputs.contains(output)) => return Ok(None),
        _ => return Err(unsupported(urn)),
    };
    Ok(Some(vec![Node { op, ..node }]))
}

fn is_from_java(components: &Components) -> bool {
    let capabilities = components.environments.values().flat_map(|environment| &environment.capabilities);
    let mut bases = capabilities.filter_map(|urn| urn.strip_prefix("beam:version:sdk_base:")).peekable();
    bases.peek().is_some() && bases.all(|base| base.contains("java"))
}

fn runs_in_sdk(transform: &PTransform, components: &Components) -> bool {
    let urn = urn_of(&transform.spec);
    let environment = components.environments.get(&transform.environment_id);
    [&PAR_DOS[..], &WINDOWING_AND_TEXT, &combine::PARTS].iter().any(|urns| urns.contains(&urn))
        || environment.is_some_and(|environment| environment.capabilities.iter().any(|capability| capability == urn))
}

fn in_sdk(node: Node, transform: &PTransform, catalog: &Catalog) -> Result<Node> {
    let spec = transform.spec.clone().unwrap_or_default();
    let par_do = match PAR_DOS.contains(&spec.urn.as_str()) {
        true => ParDoPayload { do_fn: None, ..decode(&spec.payload, "a ParDo")? },
        false => ParDoPayload::default(),
    };
    let main = transform.inputs.keys().filter(|tag| !par_do.side_inputs.contains_key(*tag)).exactly_one();
    let main = main.map_err(|_| malformed(format_args!("`{}` must have one main input", spec.urn)))?;
    let input_tags = [main].into_iter().chain(par_do.side_inputs.keys()).cloned().collect_vec();
    let inputs: Vec<_> = input_tags.iter().map(|tag| find(&transform.inputs, "input", tag).cloned()).try_collect()?;
    let sdk = Sdk { spec, par_do, input_tags, output_tags: transform.outputs.keys().cloned().collect() };
    par_do::check(&sdk, &inputs, catalog)?;
    Ok(Node { inputs, op: Op::Sdk(Box::new(sdk)), ..node })
}

fn unsupported(urn: &str) -> Error {
    refusal(match urn {
        PUBSUB_READ | PUBSUB_WRITE | PUBSUB_WRITE_V2 => {
            format!("Dataflow's built-in Pub/Sub transform `{urn}` is not supported; use a connector that is a DoFn")
        }
        READ => format!("the deprecated `{urn}` is not supported; remove the `use_deprecated_read` experiment"),
        "" => "a transform with no URN and no parts cannot run; build its output from Beam's transforms".to_owned(),
        _ => format!("the primitive transform `{urn}` is not supported; replace it with one made of Beam's transforms"),
    })
}

/// Keeps the SDK's order as far as it can.
fn sorted(nodes: Vec<Node>) -> Result<Vec<Node>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        if let Some(output) = node.outputs.iter().find(|&output| producers.insert(output, index).is_some()) {
            return Err(malformed(format_args!("two transforms make the collection `{output}`")).in_step(&node.step));
        }
    }
    let mut consumers = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for input in &node.inputs {
            let missing = || malformed(format_args!("nothing makes the collection `{input}`")).in_step(&node.step);
            consumers[*producers.get(input).ok_or_else(missing)?].push(index);
        }
    }
    let mut waiting = nodes.iter().map(|node| node.inputs.len()).collect_vec();
    let mut ready: BTreeSet<_> = waiting.iter().positions(|&count| count == 0).collect();
    let mut nodes = nodes.into_iter().map(Some).collect_vec();
    let mut sorted = Vec::new();
    while let Some(index) = ready.pop_first() {
        sorted.extend(nodes[index].take());
        for &consumer in &consumers[index] {
            waiting[consumer] -= 1;
            if waiting[consumer] == 0 {
                ready.insert(consumer);
            }
        }
    }
    match nodes.into_iter().flatten().next() {
        Some(node) => Err(malformed("its transforms form a cycle").in_step(&node.step)),
        None => Ok(sorted),
    }
}
