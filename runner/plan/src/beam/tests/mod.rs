//! Small pipelines, built as an SDK builds them, and ways to read what they lower to.

mod coders;
mod environments;
mod fusion;
mod leaves;
mod windowing;

// Beam has a message of this name.
use std::option::Option;

use itertools::Itertools;
use prost::Message;
use weirline_proto::fn_api::RemoteGrpcPort;
use weirline_proto::pipeline::*;
use weirline_proto::urns::{self, transform};

use super::from_beam;
use crate::{Encoding, Graph, Portable, SdkStage, Step, Transform};

/// A collection's id is `NAME:CODER` or `NAME:CODER:STRATEGY`, and a coder's is like `kv(string,pickle)`.
struct Builder {
    components: Components,
    roots: Vec<String>,
}

fn spec(urn: &str, payload: impl Message) -> Option<FunctionSpec> {
    Some(FunctionSpec { urn: urn.to_owned(), payload: payload.encode_to_vec() })
}

fn side_input(urn: &str) -> ParDoPayload {
    let side = SideInput { access_pattern: spec(urn, ()), ..Default::default() };
    ParDoPayload { side_inputs: [("1".to_owned(), side)].into(), ..Default::default() }
}

fn stateful() -> ParDoPayload {
    let state = StateSpec {
        protocol: spec(urns::user_state::BAG, ()),
        spec: Some(state_spec::Spec::BagSpec(BagStateSpec { element_coder_id: "double".to_owned() })),
    };
    ParDoPayload { state_specs: [("seen".to_owned(), state)].into(), ..Default::default() }
}

fn splittable() -> ParDoPayload {
    ParDoPayload { restriction_coder_id: "range".to_owned(), ..Default::default() }
}

impl Builder {
    /// Has the environment `sdk`, the strategy `global`, and a step `Impulse` that makes `start:bytes`.
    fn new() -> Self {
        let mut builder = Self { components: Components::default(), roots: Vec::new() };
        builder.environment("sdk", "python");
        builder.strategy("global", urns::window_fn::GLOBAL, "global_window");
        builder.coder("double");
        builder.coder("range");
        builder.add("Impulse", spec(transform::IMPULSE, ()), &[], &["start:bytes"]).environment_id.clear();
        builder
    }

    fn environment(&mut self, id: &str, image: &str) -> &mut Environment {
        let payload = DockerPayload { container_image: image.to_owned() }.encode_to_vec();
        let environment = Environment { urn: urns::environment::DOCKER.to_owned(), payload, ..Default::default() };
        self.components.environments.entry(id.to_owned()).insert_entry(environment).into_mut()
    }

    /// Filled in as Python does it.
    fn strategy(&mut self, id: &str, window_fn: &str, window_coder: &str) -> &mut WindowingStrategy {
        let strategy = WindowingStrategy {
            window_fn: spec(window_fn, ()),
            merge_status: merge_status::Enum::NonMerging.into(),
            window_coder_id: self.coder(window_coder),
            trigger: Some(Trigger { trigger: Some(trigger::Trigger::Default(trigger::Default {})) }),
            accumulation_mode: accumulation_mode::Enum::Discarding.into(),
            output_time: output_time::Enum::EndOfWindow.into(),
            closing_behavior: closing_behavior::Enum::EmitAlways.into(),
            on_time_behavior: on_time_behavior::Enum::FireAlways.into(),
            environment_id: "sdk".to_owned(),
            ..Default::default()
        };
        self.components.windowing_strategies.entry(id.to_owned()).insert_entry(strategy).into_mut()
    }

    fn coder(&mut self, id: &str) -> String {
        let (name, inner) = id.strip_suffix(')').and_then(|id| id.split_once('(')).unwrap_or((id, ""));
        let mut depth = 0;
        let is_separator = |c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        };
        let component_coder_ids = inner.split(is_separator).filter(|id| !id.is_empty()).map(|id| self.coder(id));
        let coder = Coder {
            component_coder_ids: component_coder_ids.collect(),
            spec: spec(&format!("beam:coder:{}:v1", name.replace("string", "string_utf8")), ()),
        };
        self.components.coders.insert(id.to_owned(), coder);
        id.to_owned()
    }

    fn add(&mut self, name: &str, spec: Option<FunctionSpec>, inputs: &[&str], outputs: &[&str]) -> &mut PTransform {
        for &id in outputs {
            let parts = id.split(':').collect_vec();
            let collection = PCollection {
                coder_id: self.coder(parts[1]),
                windowing_strategy_id: (*parts.get(2).unwrap_or(&"global")).to_owned(),
                is_bounded: is_bounded::Enum::Bounded.into(),
                ..Default::default()
            };
            self.components.pcollections.insert(id.to_owned(), collection);
        }
        let tagged = |ids: &[&str]| ids.iter().enumerate().map(|(tag, &id)| (tag.to_string(), id.to_owned())).collect();
        let transform = PTransform {
            unique_name: name.to_owned(),
            spec,
            inputs: tagged(inputs),
            outputs: tagged(outputs),
            environment_id: "sdk".to_owned(),
            ..Default::default()
        };
        let id = format!("ref_{}", self.components.transforms.len());
        match self.components.transforms.values_mut().find(|it| name.starts_with(&format!("{}/", it.unique_name))) {
            Some(parent) => parent.subtransforms.push(id.clone()),
            None => self.roots.push(id.clone()),
        }
        self.components.transforms.entry(id).or_insert(transform)
    }

    fn par_do(&mut self, name: &str, payload: ParDoPayload, inputs: &[&str], outputs: &[&str]) -> &mut PTransform {
        self.add(name, spec(transform::PAR_DO, payload), inputs, outputs)
    }

    fn map(&mut self, name: &str, input: &str, output: &str) -> &mut PTransform {
        self.par_do(name, ParDoPayload::default(), &[input], &[output])
    }

    fn runner(&mut self, name: &str, urn: &str, inputs: &[&str], output: &str) {
        self.add(name, spec(urn, ()), inputs, &[output]).environment_id.clear();
    }

    fn pipeline(&self) -> Pipeline {
        let components = Some(self.components.clone());
        Pipeline { components, root_transform_ids: self.roots.clone(), ..Default::default() }
    }

    fn graph(&self) -> Graph {
        from_beam(&self.pipeline()).unwrap()
    }

    fn refusal(&self) -> String {
        from_beam(&self.pipeline()).unwrap_err().to_string()
    }
}

/// Each step as `NAME`, or `NAME+NAME` if it is fused, with the steps that it reads.
fn outline(graph: &Graph) -> Vec<String> {
    let line = |step: &Step| {
        let name = match &step.transform {
            Transform::Portable(Portable::Sdk(stage)) => {
                let is_port = |id: &&String| **id == stage.source || stage.sinks.contains(id);
                stage.descriptor.transforms.keys().filter(|id| !is_port(id)).join("+")
            }
            _ => step.name.clone(),
        };
        format!("{name}({})", step.inputs.iter().map(|port| &graph.steps[port.step].name).join(","))
    };
    graph.steps.iter().map(line).collect()
}

fn step<'a>(graph: &'a Graph, name: &str) -> &'a Step {
    graph.steps.iter().find(|step| step.name == name).unwrap_or_else(|| panic!("no {name} in {:?}", outline(graph)))
}

fn stage<'a>(graph: &'a Graph, name: &str) -> &'a SdkStage {
    let Transform::Portable(Portable::Sdk(stage)) = &step(graph, name).transform else { panic!("{name} is no stage") };
    stage
}

fn encoding<'a>(graph: &'a Graph, name: &str) -> &'a Encoding {
    step(graph, name).outputs[0].encoding.as_ref().unwrap()
}

/// As [`Builder::coder`] takes it. Panics if the descriptor lacks a part of it.
fn coder_text(stage: &SdkStage, id: &str) -> String {
    let coder = &stage.descriptor.coders[id];
    let name = coder.spec.as_ref().unwrap().urn.split(':').nth(2).unwrap().replace("string_utf8", "string");
    match coder.component_coder_ids.iter().map(|id| coder_text(stage, id)).join(",") {
        inner if inner.is_empty() => name,
        inner => format!("{name}({inner})"),
    }
}

fn payload<M: Message + Default>(stage: &SdkStage, transform: &str) -> M {
    M::decode(&stage.descriptor.transforms[transform].spec.as_ref().unwrap().payload[..]).unwrap()
}

fn port_coder(stage: &SdkStage, port: &str) -> String {
    coder_text(stage, &payload::<RemoteGrpcPort>(stage, port).coder_id)
}

/// The element and window coders that an SDK finds for a transform's input.
fn input_coders(stage: &SdkStage, transform: &str, tag: &str) -> [String; 2] {
    let collection = &stage.descriptor.pcollections[&stage.descriptor.transforms[transform].inputs[tag]];
    let strategy = &stage.descriptor.windowing_strategies[&collection.windowing_strategy_id];
    [&collection.coder_id, &strategy.window_coder_id].map(|id| coder_text(stage, id))
}
