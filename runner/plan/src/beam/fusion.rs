//! Greedy fusion. All of a stage's inputs are those of its first transform, so stages never form a cycle, and they
//! come in topological order.

use std::collections::{HashMap, HashSet};

use super::environments::Environments;
use super::flow::{Node, Op};
use crate::error::Result;

/// What becomes one step: a node that the runner executes, or some that one SDK does.
pub struct Fused {
    pub first: Node,
    pub rest: Vec<Node>,
    /// Of an SDK's collections, only those that another step reads.
    pub outputs: Vec<String>,
}

pub fn fuse(nodes: Vec<Node>, environments: &Environments) -> Result<Vec<Fused>> {
    let mut steps: Vec<Fused> = Vec::new();
    // The stage that a plain transform joins, by its input and its environment.
    let mut open = HashMap::new();
    for node in nodes {
        let Op::Sdk(sdk) = &node.op else {
            steps.push(Fused { outputs: node.outputs.clone(), first: node, rest: Vec::new() });
            continue;
        };
        let environment = &environments.get(&node.environment).map_err(|error| error.in_step(&node.step))?.environment;
        let index = match sdk.starts_stage() {
            true => steps.len(),
            false => *open.entry((node.inputs[0].clone(), &environment.id)).or_insert(steps.len()),
        };
        open.extend(node.outputs.iter().map(|output| ((output.clone(), &environment.id), index)));
        match steps.get_mut(index) {
            Some(stage) => stage.rest.push(node),
            None => steps.push(Fused { first: node, rest: Vec::new(), outputs: Vec::new() }),
        }
    }
    let read: HashSet<_> = steps.iter().flat_map(|step| step.first.inputs.clone()).collect();
    for stage in steps.iter_mut().filter(|step| matches!(step.first.op, Op::Sdk(_))) {
        let made = [&stage.first].into_iter().chain(&stage.rest).flat_map(|node| &node.outputs);
        stage.outputs = made.filter(|&output| read.contains(output)).cloned().collect();
    }
    Ok(steps)
}
