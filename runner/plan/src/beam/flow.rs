//! What the passes work on: primitive transforms, each after those that make its inputs.

use std::collections::HashSet;

use weirline_proto::pipeline::{FunctionSpec, ParDoPayload};
use weirline_proto::urns::transform;

use super::catalog::Catalog;
use crate::TestEvent;

pub struct Flow {
    pub nodes: Vec<Node>,
    pub catalog: Catalog,
}

impl Flow {
    /// A node keeps its name unless an earlier one has it.
    pub fn with_unique_names(mut self) -> Self {
        let mut taken = HashSet::new();
        for node in &mut self.nodes {
            node.name = fresh(&node.name, |name| taken.contains(name));
            taken.insert(node.name.clone());
        }
        self
    }
}

/// `wanted`, with a number after it if that is taken.
pub fn fresh(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut name, mut number) = (wanted.to_owned(), 1);
    while is_taken(&name) {
        number += 1;
        name = format!("{wanted} #{number}");
    }
    name
}

pub struct Node {
    /// It is also the transform's id in a descriptor, since SDKs label metrics with ids and errors with names.
    pub name: String,
    /// The user's transform that this is, or is a part of.
    pub step: String,
    /// The id of its environment. That of a node which the runner executes is for the parts that an SDK must run.
    pub environment: String,
    /// Ids of collections. The main input of an [`Op::Sdk`] comes first, and then its side inputs.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub op: Op,
}

impl Node {
    /// Another part of the same step.
    pub fn part(&self, name: &str, op: Op, input: &str, output: &str) -> Self {
        Self {
            name: format!("{}/{name}", self.name),
            step: self.step.clone(),
            environment: self.environment.clone(),
            inputs: vec![input.to_owned()],
            outputs: vec![output.to_owned()],
            op,
        }
    }
}

/// Only a `Flatten` and an `Sdk` can have several inputs, and only an `Sdk` or a write has other than one output.
pub enum Op {
    Impulse,
    /// The elements are encoded with `length_prefix` around `coder`.
    TestStream {
        coder: String,
        events: Vec<TestEvent>,
    },
    GroupByKey,
    Flatten,
    Reshuffle,
    ReshuffleByKey,
    /// Where elements come from native steps, or if it has an input, go to them.
    Boundary,
    Kafka(Box<super::kafka::Kafka>),
    Sdk(Box<Sdk>),
}

impl Op {
    /// A transform with one input and one output, which is not a ParDo.
    pub fn simple(urn: &str, payload: Vec<u8>) -> Self {
        Self::Sdk(Box::new(Sdk {
            spec: FunctionSpec { urn: urn.to_owned(), payload },
            par_do: ParDoPayload::default(),
            input_tags: vec!["in".to_owned()],
            output_tags: vec!["out".to_owned()],
        }))
    }
}

#[derive(Clone)]
pub struct Sdk {
    pub spec: FunctionSpec,
    /// The payload of a ParDo or a part of one, without its DoFn. Of another transform, it is empty.
    pub par_do: ParDoPayload,
    /// The transform's own names for the node's inputs and outputs, in their order.
    pub input_tags: Vec<String>,
    pub output_tags: Vec<String>,
}

impl Sdk {
    pub fn is_stateful(&self) -> bool {
        !self.par_do.state_specs.is_empty() || !self.par_do.timer_family_specs.is_empty()
    }

    pub fn processes_restrictions(&self) -> bool {
        self.spec.urn == transform::PROCESS_RESTRICTIONS
    }

    /// Whether the runner must see its main input: to key it, or to take residuals.
    pub fn starts_stage(&self) -> bool {
        self.is_stateful() || self.processes_restrictions()
    }
}
