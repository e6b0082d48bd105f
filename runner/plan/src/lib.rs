//! Beam YAML to a checked [`Graph`], with no I/O. [`from_beam`] gives one for a pipeline that a Beam SDK built.
//!
//! [`render`] fills in the template. [`Pipeline::parse`] checks all that can be checked without data. The caller then
//! finds the files of each of [`Pipeline::reads`], and [`Pipeline::plan`] types the steps against their schemas.

mod beam;
mod boundedness;
mod document;
mod elements;
mod endless;
mod error;
mod foreign;
mod graph;
mod kafka;
mod names;
mod portable;
mod prune;
mod spec;
mod template;
#[cfg(test)]
mod tests;
mod typing;
mod wiring;
mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use weirline_control::Mode;
use weirline_files::{Input, ReadSpec};

pub use crate::beam::{expand, file_sinks, from_beam, needs};
use crate::document::Providers;
pub use crate::error::Error;
use crate::foreign::Expansion;
pub use crate::graph::*;
pub use crate::kafka::*;
pub use crate::portable::*;
use crate::spec::Spec;
pub use crate::template::render;
use crate::typing::Boundary;
use crate::wiring::Wired;
use crate::yaml::Node;

/// A pipeline whose structure, names, wiring and config keys are valid.
#[derive(Clone, Debug)]
pub struct Pipeline {
    body: Node,
    providers: Providers,
    mode: Mode,
    steps: Vec<Wired>,
}

pub enum Plan {
    /// With the graph goes the reason for each step that runs in Beam's Python SDK.
    Ready(Graph, Vec<Error>),
    /// The SDK must first answer `request`, for the sake of the step that `reason` names.
    Unexpanded { request: String, reason: Error },
}

impl Plan {
    pub fn graph(self) -> Result<Graph, Error> {
        match self {
            Self::Ready(graph, _) => Ok(graph),
            Self::Unexpanded { reason, .. } => Err(reason),
        }
    }
}

impl Pipeline {
    pub fn parse(text: &str, mode: Mode) -> Result<Self, Error> {
        let root = yaml::parse(text)?;
        let (body, providers) = (document::pipeline(&root, mode)?.clone(), Providers::parse(&root)?);
        let (mut steps, _) = wiring::wire(&body, &providers, &BTreeMap::new())?;
        boundedness::resolve(&mut steps, mode)?;
        Ok(Self { body, providers, mode, steps })
    }

    /// The full name, the line and the config of each step that reads files.
    pub fn reads(&self) -> Vec<(&str, usize, &ReadSpec)> {
        let reads = self.steps.iter().filter_map(|step| match &step.spec {
            Spec::Read { spec, .. } => Some((step.name.as_str(), step.line, spec)),
            _ => None,
        });
        reads.collect()
    }

    /// Whether one of [`Self::reads`] looks for new files as it runs.
    pub fn watches(&self, name: &str) -> bool {
        let is_watch = |spec: &Spec| matches!(spec, Spec::Read { watch_interval: Some(_), .. });
        self.steps.iter().any(|step| step.name == name && is_watch(&step.spec))
    }

    /// `inputs` has what was found for each of [`Self::reads`], under the step's full name.
    /// `expansion` is the SDK's answer to the last request.
    pub fn plan(
        &self,
        inputs: &BTreeMap<String, Arc<Input>>,
        expansion: Option<&weirline_proto::pipeline::Pipeline>,
    ) -> Result<Plan, Error> {
        let (expanded, mut reasons) = (Expansion::new(expansion), BTreeMap::new());
        loop {
            let (mut wired, mut names) = wiring::wire(&self.body, &self.providers, &reasons)?;
            boundedness::resolve(&mut wired, self.mode)?;
            let mut boundary = Boundary::new(&wired, &expanded);
            match typing::type_steps(&wired, inputs, &mut boundary, &mut names) {
                Ok(Some(mut steps)) => {
                    prune::prune(&mut steps);
                    steps = typing::realign_flattens(steps, &mut names)?;
                    if let Some(expansion) = expansion {
                        steps = foreign::splice(steps, expansion, &boundary.reasons, &mut names)?;
                    }
                    let graph = Graph { steps };
                    graph.check_endless(self.mode)?;
                    return Ok(Plan::Ready(graph, boundary.reasons));
                }
                Ok(None) => {
                    let providers = foreign::json_text(self.providers.written.as_ref())?;
                    let request =
                        json!({"steps": boundary.requests, "providers": providers, "features": document::FEATURES});
                    let reason = boundary.reasons.remove(boundary.reasons.len() - 1);
                    return Ok(Plan::Unexpanded { request: request.to_string(), reason });
                }
                // A foreign step has other implicit steps than a native one, so the wiring starts over.
                Err(error) => match error.step.clone().filter(|step| error.needs_sdk && !reasons.contains_key(step)) {
                    Some(step) => drop(reasons.insert(step, error)),
                    None => return Err(error),
                },
            }
        }
    }
}
