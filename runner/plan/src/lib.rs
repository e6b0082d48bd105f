//! Beam YAML to a checked [`Graph`], with no I/O. [`from_beam`] gives one for a pipeline that a Beam SDK built.
//!
//! [`render`] fills in the template. [`Pipeline::parse`] checks all that can be checked without data. The caller then
//! finds the files of each of [`Pipeline::reads`], and [`Pipeline::graph`] types the steps against their schemas.

mod beam;
mod document;
mod elements;
mod error;
mod graph;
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

use weirline_files::{Input, ReadSpec};

pub use crate::beam::{from_beam, needs};
pub use crate::error::Error;
pub use crate::graph::*;
use crate::names::Names;
pub use crate::portable::*;
use crate::spec::Spec;
pub use crate::template::render;
use crate::wiring::Wired;

/// A pipeline whose structure, names, wiring and config keys are valid.
#[derive(Clone, Debug)]
pub struct Pipeline {
    steps: Vec<Wired>,
    names: Names,
}

impl Pipeline {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (steps, names) = wiring::wire(document::pipeline(&yaml::parse(text)?)?)?;
        Ok(Self { steps, names })
    }

    /// The full name, the line and the config of each step that reads files.
    pub fn reads(&self) -> Vec<(&str, usize, &ReadSpec)> {
        let reads = self.steps.iter().filter_map(|step| match &step.spec {
            Spec::Read(spec) => Some((step.name.as_str(), step.line, spec)),
            _ => None,
        });
        reads.collect()
    }

    /// `inputs` has what was found for each of [`Self::reads`], under the step's full name.
    pub fn graph(&self, inputs: &BTreeMap<String, Arc<Input>>) -> Result<Graph, Error> {
        let mut names = self.names.clone();
        let mut steps = typing::type_steps(&self.steps, inputs, &mut names)?;
        prune::prune(&mut steps);
        Ok(Graph { steps: typing::realign_flattens(steps, &mut names)? })
    }
}
