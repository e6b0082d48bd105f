//! Combiner lifting: a bundle's values are combined before they are shuffled, wherever no one could tell.

use weirline_model::{Merging, OutputTime, Trigger, WindowingStrategy};
use weirline_proto::pipeline::{CombinePayload, Components, PTransform};
use weirline_proto::urns::coder::KV;
use weirline_proto::urns::transform::*;

use super::catalog::{Catalog, urn_of};
use super::flow::{Node, Op};
use super::{decode, strategy};
use crate::error::Result;

/// Those whose payload is a `CombinePayload`.
pub const PARTS: [&str; 5] =
    [PRECOMBINE, MERGE_ACCUMULATORS, EXTRACT_OUTPUTS, CONVERT_TO_ACCUMULATORS, COMBINE_GROUPED_VALUES];

/// Whether this is a combine that its SDK has lifted already, as Python does in batch.
pub fn is_lifted(transform: &PTransform, components: &Components) -> bool {
    let mut children = transform.subtransforms.iter().filter_map(|id| components.transforms.get(id));
    urn_of(&transform.spec) == COMBINE_PER_KEY && children.any(|child| urn_of(&child.spec) == PRECOMBINE)
}

/// The parts of a `combine_per_key` with one input and one output, if it can be lifted.
pub fn lift(combine: &Node, payload: &[u8], catalog: &mut Catalog) -> Result<Option<Vec<Node>>> {
    let (input, output) = (&combine.inputs[0], &combine.outputs[0]);
    let accumulator = decode::<CombinePayload>(payload, "a combine")?.accumulator_coder_id;
    let Some((key, _)) = catalog.key_and_value(input)? else { return Ok(None) };
    if accumulator.is_empty() || !allows_lifting(&strategy::strategy(catalog.strategy_of(input)?)?) {
        return Ok(None);
    }
    let (pair, group) = (catalog.standard(KV, &[&key, &accumulator]), catalog.grouped(&key, &accumulator));
    let partial = catalog.derive(input, pair.clone())?;
    let grouped = catalog.derive(output, group)?;
    let merged = catalog.derive(output, pair)?;
    let phase = |urn| Op::simple(urn, payload.to_vec());
    Ok(Some(vec![
        combine.part("Precombine", phase(PRECOMBINE), input, &partial),
        combine.part("Group", Op::GroupByKey, &partial, &grouped),
        combine.part("Merge", phase(MERGE_ACCUMULATORS), &grouped, &merged),
        combine.part("ExtractOutputs", phase(EXTRACT_OUTPUTS), &merged, output),
    ]))
}

/// An accumulator has lost its elements' count and timestamps. And many a CombineFn fails to merge no accumulators,
/// which is what an empty pane would ask of it.
fn allows_lifting(strategy: &WindowingStrategy) -> bool {
    let has_one_pane = matches!(strategy.trigger, Trigger::Default | Trigger::Never) && strategy.allowed_lateness == 0;
    let forces_panes = strategy.always_fires_on_time || strategy.always_fires_on_close;
    strategy.merging == Merging::None
        && strategy.output_time == OutputTime::EndOfWindow
        && !counts_elements(&strategy.trigger)
        && (has_one_pane || strategy.accumulates || !forces_panes)
}

fn counts_elements(trigger: &Trigger) -> bool {
    match trigger {
        Trigger::ElementCount(count) => *count > 1,
        Trigger::AfterEndOfWindow { early, late } => early.iter().chain(late).any(|inner| counts_elements(inner)),
        Trigger::AfterAll(all) | Trigger::AfterAny(all) | Trigger::AfterEach(all) => all.iter().any(counts_elements),
        Trigger::Repeat(inner) => counts_elements(inner),
        Trigger::OrFinally { main, finally } => counts_elements(main) || counts_elements(finally),
        Trigger::Default
        | Trigger::Always
        | Trigger::Never
        | Trigger::AfterProcessingTime(_)
        | Trigger::AfterSynchronizedProcessingTime => false,
    }
}
