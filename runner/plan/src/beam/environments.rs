//! Where each transform runs, and what its resource hints ask for.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZero;
use std::str::FromStr;
use std::sync::Arc;

use weirline_proto::pipeline::{
    self, AnyOfEnvironmentPayload, Components, DockerPayload, ExternalPayload, ProcessPayload,
};
use weirline_proto::urns::environment::{ANY_OF, DEFAULT, DOCKER, EXTERNAL, PROCESS};
use weirline_proto::urns::resource;

use super::catalog::find;
use super::flow::Flow;
use super::{decode, refusal};
use crate::error::Result;
use crate::{Environment, EnvironmentKind, Need};

/// Gives a node with no environment that of the nearest node before it, or else after it, or else the pipeline's first.
pub fn inherit(mut flow: Flow, components: &Components) -> Flow {
    let mut made_in = HashMap::new();
    for node in &mut flow.nodes {
        if node.environment.is_empty() {
            node.environment = node.inputs.iter().find_map(|id| made_in.get(id)).cloned().unwrap_or_default();
        }
        if !node.environment.is_empty() {
            made_in.extend(node.outputs.iter().map(|id| (id.clone(), node.environment.clone())));
        }
    }
    let mut read_in = HashMap::new();
    for node in flow.nodes.iter_mut().rev() {
        if node.environment.is_empty() {
            let after = node.outputs.iter().find_map(|id| read_in.get(id));
            node.environment = after.or(components.environments.keys().next()).cloned().unwrap_or_default();
        }
        read_in.extend(node.inputs.iter().map(|id| (id.clone(), node.environment.clone())));
    }
    flow
}

/// What one of the pipeline's environments comes to.
pub struct Placement {
    pub environment: Arc<Environment>,
    pub needs: Vec<Need>,
    pub max_active_bundles: Option<usize>,
}

/// An environment that cannot run is an error only for a step that uses it.
pub struct Environments(BTreeMap<String, Result<Placement>>);

impl Environments {
    pub fn new(components: &Components) -> Self {
        let mut distinct = Vec::new();
        let all = components.environments.iter().map(|(id, proto)| (id.clone(), placement(id, proto, &mut distinct)));
        Self(all.collect())
    }

    pub fn get(&self, id: &str) -> Result<&Placement> {
        find(&self.0, "environment", id)?.as_ref().map_err(Clone::clone)
    }
}

fn placement(id: &str, proto: &pipeline::Environment, distinct: &mut Vec<Arc<Environment>>) -> Result<Placement> {
    let proto = chosen(proto)?;
    let (kind, capabilities, dependencies) = (kind(&proto)?, proto.capabilities, proto.dependencies);
    let same = distinct
        .iter()
        .find(|other| (&other.kind, &other.capabilities, &other.dependencies) == (&kind, &capabilities, &dependencies));
    let environment = same.cloned().unwrap_or_else(|| {
        let environment = Arc::new(Environment { id: id.to_owned(), kind, capabilities, dependencies });
        distinct.push(environment.clone());
        environment
    });
    let mut placement = Placement { environment, needs: Vec::new(), max_active_bundles: None };
    for (urn, value) in &proto.resource_hints {
        match urn.as_str() {
            resource::MIN_RAM_BYTES => placement.needs.push(Need::MemoryBytes(number(urn, value, "a whole number")?)),
            resource::CPU_COUNT => placement.needs.push(Need::Cpus(number(urn, value, "a whole number")?)),
            resource::ACCELERATOR => placement.needs.push(Need::Accelerator(String::from_utf8_lossy(value).into())),
            resource::MAX_ACTIVE_BUNDLES => {
                placement.max_active_bundles = Some(number::<NonZero<usize>>(urn, value, "1 or more")?.get());
            }
            _ => return Err(refusal(format!("the resource hint `{urn}` is not supported; remove it"))),
        }
    }
    Ok(placement)
}

fn number<T: FromStr>(urn: &str, value: &[u8], wanted: &str) -> Result<T> {
    let text = String::from_utf8_lossy(value);
    text.parse().map_err(|_| refusal(format!("the resource hint `{urn}` is `{text}`; give {wanted}")))
}

/// Of an `anyof`, the alternative that is cheapest to start, with what they all share.
fn chosen(proto: &pipeline::Environment) -> Result<pipeline::Environment> {
    if proto.urn != ANY_OF {
        return Ok(proto.clone());
    }
    let all = decode::<AnyOfEnvironmentPayload>(&proto.payload, "an environment")?.environments;
    let best = [EXTERNAL, PROCESS, DOCKER, DEFAULT].iter().find_map(|urn| all.iter().find(|one| one.urn == *urn));
    let mut best = best.or(all.first()).unwrap_or(proto).clone();
    if best.capabilities.is_empty() {
        best.capabilities.clone_from(&proto.capabilities);
    }
    if best.dependencies.is_empty() {
        best.dependencies.clone_from(&proto.dependencies);
    }
    best.resource_hints.extend(proto.resource_hints.clone());
    Ok(best)
}

fn kind(proto: &pipeline::Environment) -> Result<EnvironmentKind> {
    Ok(match proto.urn.as_str() {
        EXTERNAL => {
            let pool: ExternalPayload = decode(&proto.payload, "an environment")?;
            EnvironmentKind::External { endpoint: pool.endpoint.unwrap_or_default().url, parameters: pool.params }
        }
        PROCESS => {
            let process: ProcessPayload = decode(&proto.payload, "an environment")?;
            EnvironmentKind::Process { command: process.command, variables: process.env }
        }
        DOCKER => {
            let image = decode::<DockerPayload>(&proto.payload, "an environment")?.container_image;
            EnvironmentKind::Image(Some(image).filter(|image| !image.is_empty()))
        }
        DEFAULT => EnvironmentKind::Image(None),
        urn => {
            let advice = "set the environment type to LOOPBACK, EXTERNAL, PROCESS or DOCKER";
            return Err(refusal(format!("the environment `{urn}` is not supported; {advice}")));
        }
    })
}
