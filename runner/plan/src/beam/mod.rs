//! A pipeline that a Beam SDK built, to a [`Graph`], with no I/O.
//!
//! Each pass takes a [`flow::Flow`] and gives another. The same pipeline gives the same graph on every worker.

mod boundedness;
mod catalog;
mod combine;
mod environments;
mod flow;
mod fusion;
mod kafka;
mod leaves;
mod par_do;
mod sinks;
mod stage;
mod steps;
mod strategy;
mod test_stream;
#[cfg(test)]
mod tests;
mod transcode;

use itertools::Itertools;
use weirline_proto::pipeline::Pipeline;
use weirline_proto::urns::requirement;

use self::environments::Environments;
use self::flow::{Flow, Op};
pub use self::kafka::expand;
pub use self::sinks::file_sinks;
use crate::error::{Error, Result};
use crate::{Graph, Need};

pub fn from_beam(pipeline: &Pipeline) -> Result<Graph> {
    let (flow, environments) = placed(pipeline)?;
    let flow = par_do::expand(boundedness::propagate(flow)?)?;
    let flow = transcode::align_coders(flow)?.with_unique_names();
    steps::graph(fusion::fuse(flow.nodes, &flow.catalog, &environments)?, flow.catalog, &environments)
}

/// What each step asks of a worker, through its resource hints.
pub fn needs(pipeline: &Pipeline) -> Result<Vec<(String, Need)>> {
    let (flow, environments) = placed(pipeline)?;
    let mut needs = Vec::new();
    for node in flow.nodes.iter().filter(|node| matches!(node.op, Op::Sdk(_))).unique_by(|node| &node.step) {
        let placement = environments.get(&node.environment).map_err(|error| error.in_step(&node.step))?;
        needs.extend(placement.needs.iter().map(|need| (node.step.clone(), need.clone())));
    }
    Ok(needs)
}

fn placed(pipeline: &Pipeline) -> Result<(Flow, Environments)> {
    let components = pipeline.components.as_ref().ok_or_else(|| malformed("it has no components"))?;
    // The steps are checked first, since their errors can say where a requirement comes from.
    let flow = leaves::leaves(components, &pipeline.root_transform_ids)?;
    use requirement::*;
    let met = [STATEFUL, FINALIZATION, STABLE_INPUT, SPLITTABLE, ON_WINDOW_EXPIRATION, TIME_SORTED_INPUT];
    if let Some(urn) = pipeline.requirements.iter().find(|urn| !met.contains(&urn.as_str())) {
        return Err(refusal(format!("the pipeline requires `{urn}`, which is not supported; remove what needs it")));
    }
    Ok((environments::inherit(flow, components), Environments::new(components)))
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(message)
}

/// The pipeline breaks a rule of Beam's model, which no released SDK is known to do.
fn malformed(cause: impl std::fmt::Display) -> Error {
    refusal(format!("the pipeline is malformed: {cause}; build it with a released Beam SDK"))
}

fn decode<M: prost::Message + Default>(payload: &[u8], what: &str) -> Result<M> {
    M::decode(payload).map_err(|error| malformed(format_args!("the payload of {what} cannot be read ({error})")))
}
