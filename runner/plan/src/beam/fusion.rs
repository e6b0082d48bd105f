//! Greedy fusion. Stages never form a cycle, and they come in topological order.
//!
//! A stage waits for the side inputs of all its transforms. So a transform that has any joins the stage before it only
//! if they are sure to end, and to do so without that stage.

use std::collections::{HashMap, HashSet};

use super::catalog::Catalog;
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

impl Fused {
    /// Those of the first node, and then the side inputs of the rest.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        self.first.inputs.iter().chain(self.rest.iter().flat_map(|node| &node.inputs[1..]))
    }
}

pub fn fuse(nodes: Vec<Node>, catalog: &Catalog, environments: &Environments) -> Result<Vec<Fused>> {
    // What lies between two boundaries is not seen here, and could close a cycle.
    let is_closed_batch = nodes.iter().all(|node| {
        !matches!(node.op, Op::Boundary) && node.outputs.iter().all(|id| matches!(catalog.is_bounded(id), Ok(true)))
    });
    let mut steps: Vec<Fused> = Vec::new();
    let (mut makers, mut order) = (HashMap::new(), Vec::new());
    // The stage that a transform may join, by its main input and its environment.
    let mut open = HashMap::new();
    for node in nodes {
        let mut index = steps.len();
        if let Op::Sdk(sdk) = &node.op {
            let placement = environments.get(&node.environment).map_err(|error| error.in_step(&node.step))?;
            let environment = &placement.environment.id;
            let (main, side_inputs) = ((node.inputs[0].clone(), environment), &node.inputs[1..]);
            if !sdk.starts_stage() && side_inputs.is_empty() {
                index = *open.entry(main).or_insert(index);
            } else if let Some(&stage) = open.get(&main).filter(|_| is_closed_batch && !sdk.starts_stage()) {
                let needed = upstream(side_inputs, &steps, &makers);
                // A key's values may be too many for memory, and could then not wait for a side input.
                let reads_groups = matches!(steps[makers[&steps[stage].first.inputs[0]]].first.op, Op::GroupByKey);
                if !needed.contains(&stage) && !reads_groups {
                    order.sort_by_key(|step| !needed.contains(step));
                    index = stage;
                }
            }
            open.extend(node.outputs.iter().map(|output| ((output.clone(), environment), index)));
        }
        makers.extend(node.outputs.iter().map(|output| (output.clone(), index)));
        match steps.get_mut(index) {
            Some(stage) => stage.rest.push(node),
            None => {
                order.push(index);
                steps.push(Fused { outputs: node.outputs.clone(), first: node, rest: Vec::new() });
            }
        }
    }
    let read: HashSet<_> = steps.iter().flat_map(Fused::inputs).cloned().collect();
    for stage in steps.iter_mut().filter(|step| matches!(step.first.op, Op::Sdk(_))) {
        let made = [&stage.first].into_iter().chain(&stage.rest).flat_map(|node| &node.outputs);
        stage.outputs = made.filter(|&output| read.contains(output)).cloned().collect();
    }
    let mut steps: Vec<_> = steps.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|index| steps[index].take()).collect())
}

/// The steps that make these collections, and all that they follow from.
fn upstream(collections: &[String], steps: &[Fused], makers: &HashMap<String, usize>) -> HashSet<usize> {
    let (mut found, mut pending) = (HashSet::new(), Vec::from_iter(collections));
    while let Some(collection) = pending.pop() {
        if found.insert(makers[collection]) {
            pending.extend(steps[makers[collection]].inputs());
        }
    }
    found
}
