//! Joins the native steps and the SDK's into one graph. A `ToSdk` or `FromSdk` step is in both, under one name.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use weirline_model::WindowFn;
use weirline_model::coder::WindowCoder;
use weirline_proto::pipeline as beam;

use super::{BOUNDARY_URN, Label};
use crate::error::{Error, Result};
use crate::names::Names;
use crate::spec::describe_windowing;
use crate::{Collection, Port, Portable, Step, Transform, from_beam};

/// Among the native `steps`, a `FromSdk` has no input yet. `foreign` has the name and line of each foreign step.
pub(crate) fn splice(
    mut steps: Vec<Step>,
    expansion: &beam::Pipeline,
    foreign: &[Error],
    names: &mut Names,
) -> Result<Vec<Step>> {
    let boundaries: HashMap<_, _> = steps
        .iter()
        .enumerate()
        .filter(|(_, step)| is_boundary(step))
        .map(|(at, step)| (step.name.clone(), at))
        .collect();
    let owner = |part: &str| {
        let owners = foreign.iter().filter(|owner| owner.step.as_ref().is_some_and(|name| is_part(part, name)));
        owners.max_by_key(|owner| owner.step.as_ref().map(String::len)).cloned().unwrap_or_else(|| Error::new(""))
    };
    let refusal = |part: &str, message| Error { message, needs_sdk: false, ..owner(part) };
    if let Some(part) = unbounded(expansion) {
        let message = "its output is unbounded, which in Beam YAML only a native read may be; use a bounded transform";
        return Err(refusal(part, message.to_owned()));
    }
    let lowered = from_beam(&as_needed(expansion, &boundaries))?.steps;
    let mut positions = Vec::new();
    for step in &lowered {
        let inputs = step.inputs.iter().map(|port| Port { step: positions[port.step], ..*port }).collect();
        let position = boundaries.get(&step.name).copied().filter(|_| is_boundary(step));
        positions.push(position.unwrap_or(steps.len()));
        match position.map(|position| &mut steps[position]) {
            Some(to_sdk) if step.inputs.is_empty() => to_sdk.outputs = step.outputs.clone(),
            Some(from_sdk) => {
                let (given, assumed) = (&step.outputs[0], from_sdk.outputs[0].window_fn);
                if !is_windowed_by(given, assumed) {
                    return Err(refusal(
                        &step.name,
                        format!(
                            "it changes the windowing, but the native steps after it expect {}; set the windowing in a \
                         WindowInto step or with `windowing` instead",
                            describe_windowing(assumed)
                        ),
                    ));
                }
                from_sdk.inputs = inputs;
            }
            None => steps.push(Step {
                name: names.claim(step.name.clone()),
                line: owner(&step.name).line.unwrap_or(0),
                inputs,
                ..step.clone()
            }),
        }
    }
    Ok(sorted(&steps))
}

/// The name of a primitive that makes an unbounded collection from bounded ones.
fn unbounded(expansion: &beam::Pipeline) -> Option<&str> {
    let components = expansion.components.as_ref()?;
    let is_unbounded = |id: &String| {
        components.pcollections.get(id).is_some_and(|it| it.is_bounded() == beam::is_bounded::Enum::Unbounded)
    };
    let is_own = |it: &&beam::PTransform| it.spec.as_ref().is_none_or(|spec| spec.urn != BOUNDARY_URN);
    let mut primitives = components.transforms.values().filter(|it| it.subtransforms.is_empty()).filter(is_own);
    let first = primitives.find(|it| it.outputs.values().any(is_unbounded) && !it.inputs.values().any(is_unbounded))?;
    Some(&first.unique_name)
}

fn is_boundary(step: &Step) -> bool {
    matches!(step.transform, Transform::Portable(Portable::ToSdk | Portable::FromSdk))
}

fn is_part(name: &str, whole: &str) -> bool {
    name.strip_prefix(whole).is_some_and(|rest| rest.starts_with('/'))
}

/// A function that only the SDK knows passes for the global one, but its windows do not.
fn is_windowed_by(collection: &Collection, window_fn: WindowFn) -> bool {
    let coder = if window_fn == WindowFn::Global { WindowCoder::Global } else { WindowCoder::Interval };
    collection.window_fn == window_fn && collection.encoding.as_ref().is_some_and(|encoding| encoding.window == coder)
}

/// The SDK offers every typed output to native steps. This drops the offers that none took, and gives the rest of the
/// transforms the names of the user's steps.
fn as_needed(expansion: &beam::Pipeline, boundaries: &HashMap<String, usize>) -> beam::Pipeline {
    let (mut pipeline, mut unused) = (expansion.clone(), HashSet::new());
    let transforms = &mut pipeline.components.get_or_insert_default().transforms;
    for (id, transform) in transforms.iter_mut() {
        let Some(Label { step, feeds, .. }) = Label::of(transform) else { continue };
        transform.unique_name = step;
        if feeds.is_some_and(|name| !boundaries.contains_key(&name)) {
            unused.insert(id.clone());
        }
    }
    let lists = transforms.values_mut().map(|transform| &mut transform.subtransforms);
    lists.chain([&mut pipeline.root_transform_ids]).for_each(|ids| ids.retain(|id| !unused.contains(id)));
    pipeline
}

/// Puts each step after its inputs.
fn sorted(steps: &[Step]) -> Vec<Step> {
    let (mut positions, mut sorted) = (vec![None; steps.len()], Vec::new());
    let mut path = (0..steps.len()).rev().collect_vec();
    while let Some(index) = path.pop() {
        let step = &steps[index];
        if let Some(waited_for) = step.inputs.iter().find(|port| positions[port.step].is_none()) {
            path.extend([index, waited_for.step]);
        } else if positions[index].is_none() {
            let inputs = step.inputs.iter().filter_map(|port| Some(Port { step: positions[port.step]?, ..*port }));
            sorted.push(Step { inputs: inputs.collect(), ..step.clone() });
            positions[index] = Some(sorted.len() - 1);
        }
    }
    sorted
}
