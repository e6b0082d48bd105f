//! The descriptor of a fused stage. It holds only the components that the stage uses.
//!
//! An SDK encodes side inputs, state keys and residuals with the coders of the descriptor's collections and
//! strategies, not with those of its ports. So those are the wire's too, wherever that can happen.

use std::collections::BTreeMap;

use prost::Message;
use weirline_model::coder::{Coder, WindowCoder};
use weirline_proto::fn_api::{ProcessBundleDescriptor, RemoteGrpcPort};
use weirline_proto::pipeline::state_spec::Spec;
use weirline_proto::pipeline::{
    self, CombinePayload, FunctionSpec, PCollection, PTransform, ParDoPayload, WindowingStrategy, time_domain,
};
use weirline_proto::urns::{coder, side_input, transform, window_fn};

use super::catalog::{Catalog, Wire, urn_of};
use super::environments::Environments;
use super::flow::{Node, Op, Sdk, fresh};
use super::fusion::Fused;
use super::{combine, decode, refusal};
use crate::error::Result;
use crate::{SdkStage, SideInput, StageKind, TimeDomain, TimerFamily};

pub fn stage(id: String, fused: Fused, catalog: &mut Catalog, environments: &Environments) -> Result<SdkStage> {
    let Fused { mut first, rest, outputs } = fused;
    let environment = environments.get(&first.environment)?.environment.clone();
    let (name, step, input) = (first.name.clone(), first.step.clone(), first.inputs[0].clone());
    let kind = expose_main_input(&mut first, catalog)?;
    let requires_time_sorted_input = matches!(&first.op, Op::Sdk(sdk) if sdk.par_do.requires_time_sorted_input);
    let source_output = first.inputs[0].clone();

    let descriptor = ProcessBundleDescriptor { id, ..Default::default() };
    let mut builder = Builder { descriptor, step_names: BTreeMap::new(), catalog, environment: &environment.id };
    let mut max_active_bundles = None;
    let (mut makers, mut side_inputs) = (BTreeMap::new(), Vec::new());
    for mut node in [first].into_iter().chain(rest) {
        let limit = environments.get(&node.environment)?.max_active_bundles;
        max_active_bundles = max_active_bundles.into_iter().chain(limit).min();
        makers.extend(node.outputs.iter().map(|output| (output.clone(), (node.name.clone(), node.step.clone()))));
        let step = node.step.clone();
        side_inputs.extend(expose_side_inputs(&mut node, builder.catalog).map_err(|error| error.in_step(&step))?);
        builder.add_node(node).map_err(|error| error.in_step(&step))?;
    }
    let source = PTransform { outputs: [("out".to_owned(), source_output)].into(), ..Default::default() };
    let mut wire = builder.catalog.wire(&input)?;
    let is_capable = environment.capabilities.iter().any(|urn| urn == coder::STATE_BACKED_ITERABLE);
    let is_grouped = matches!(&wire.element, Coder::Kv(_, values) if matches!(**values, Coder::Iterable(_)));
    let reads_state_backed_iterables =
        is_capable && is_grouped && matches!(kind, StageKind::Plain) && side_inputs.is_empty();
    if reads_state_backed_iterables {
        wire.element_id = state_backed(&wire.element_id, builder.catalog)?;
    }
    let source = builder.add_port(transform::SOURCE, &format!("{name}/Source"), &step, &wire, source)?;
    let mut sinks = Vec::new();
    for output in outputs {
        let (name, step) = &makers[&output];
        let sink = PTransform { inputs: [("in".to_owned(), output.clone())].into(), ..Default::default() };
        let wire = builder.catalog.wire(&output)?;
        sinks.push(builder.add_port(transform::SINK, &format!("{name}/Sink"), step, &wire, sink)?);
    }
    let Builder { mut descriptor, step_names, .. } = builder;
    let listed = pipeline::Environment { capabilities: environment.capabilities.clone(), ..Default::default() };
    descriptor.environments.insert(environment.id.clone(), listed);
    Ok(SdkStage {
        environment,
        descriptor,
        source,
        sinks,
        side_inputs,
        kind,
        reads_state_backed_iterables,
        requires_time_sorted_input,
        step_names,
        max_active_bundles,
    })
}

/// The coder of a key with its values, which also reads values that the runner has left in state.
fn state_backed(grouped: &str, catalog: &mut Catalog) -> Result<String> {
    let parts = catalog.coder(grouped)?.component_coder_ids.clone();
    let value = catalog.coder(&parts[1])?.component_coder_ids[0].clone();
    let values = catalog.standard(coder::STATE_BACKED_ITERABLE, &[&value]);
    Ok(catalog.standard(coder::KV, &[&parts[0], &values]))
}

/// Makes a transform read its side inputs as the wire encodes them.
fn expose_side_inputs(node: &mut Node, catalog: &mut Catalog) -> Result<Vec<SideInput>> {
    let Op::Sdk(sdk) = &node.op else { return Ok(Vec::new()) };
    let mut side_inputs = Vec::new();
    for ((id, side), input) in sdk.par_do.side_inputs.iter().zip(&mut node.inputs[1..]) {
        if urn_of(&side.access_pattern) == side_input::MULTIMAP && catalog.key_and_value(input)?.is_none() {
            return Err(refusal(format!("the map side input `{id}` must be key-value pairs; give it a KV coder")));
        }
        *input = as_on_wire(input, "a side input", catalog)?;
        side_inputs.push(SideInput { transform: node.name.clone(), id: id.clone() });
    }
    Ok(side_inputs)
}

/// Makes a stage's first transform encode its keys, timers and residuals as the wire does.
fn expose_main_input(node: &mut Node, catalog: &mut Catalog) -> Result<StageKind> {
    let Op::Sdk(sdk) = &mut node.op else { return Ok(StageKind::Plain) };
    let main = &mut node.inputs[0];
    Ok(if sdk.is_stateful() {
        *main = as_on_wire(main, "state or timers", catalog)?;
        StageKind::Stateful { transform: node.name.clone(), timer_families: timer_families(sdk, main, catalog)? }
    } else if sdk.processes_restrictions() {
        *main = as_on_wire(main, "a splittable DoFn", catalog)?;
        StageKind::Splittable
    } else {
        StageKind::Plain
    })
}

/// A copy of a collection, with the wire's coder. Being a copy, it is never both a main input and a side input, which
/// Python would feed twice to a part of a splittable DoFn.
fn as_on_wire(collection: &str, usage: &str, catalog: &mut Catalog) -> Result<String> {
    let wire = catalog.wire(collection)?;
    // Java takes the window coder from the WindowFn, whatever the strategy says.
    if wire.window == WindowCoder::Custom && urn_of(&catalog.strategy_of(collection)?.window_fn) == window_fn::JAVA {
        return Err(refusal(format!(
            "a custom Java window type is not supported with {usage}; use global or interval windows here"
        )));
    }
    catalog.derive(collection, wire.element_id)
}

/// Also rewrites their coders: Python's have a key coder other than the input's.
fn timer_families(sdk: &mut Sdk, input: &str, catalog: &mut Catalog) -> Result<Vec<TimerFamily>> {
    let wire = catalog.wire(input)?;
    let (Coder::Kv(..), Some((key, _))) = (&wire.element, catalog.key_and_value(input)?) else {
        return Err(refusal("the input of a DoFn with state or timers must be key-value pairs; give it a KV coder"));
    };
    let timer = catalog.standard(coder::TIMER, &[&key, &wire.window_id]);
    let mut families = Vec::new();
    for (id, family) in &mut sdk.par_do.timer_family_specs {
        family.timer_family_coder_id.clone_from(&timer);
        let domain = match family.time_domain() {
            _ if *id == sdk.par_do.on_window_expiration_timer_family_spec => TimeDomain::WindowExpiration,
            time_domain::Enum::EventTime => TimeDomain::Event,
            time_domain::Enum::ProcessingTime => TimeDomain::Processing,
            time_domain::Enum::Unspecified => {
                let advice = "use event time or processing time";
                return Err(refusal(format!("the time domain of timer `{id}` is not supported; {advice}")));
            }
        };
        families.push(TimerFamily { id: id.clone(), domain });
    }
    let do_fn = decode::<ParDoPayload>(&sdk.spec.payload, "a ParDo")?.do_fn;
    sdk.spec.payload = ParDoPayload { do_fn, ..sdk.par_do.clone() }.encode_to_vec();
    Ok(families)
}

struct Builder<'a> {
    descriptor: ProcessBundleDescriptor,
    step_names: BTreeMap<String, String>,
    catalog: &'a mut Catalog,
    environment: &'a str,
}

impl Builder<'_> {
    fn add_node(&mut self, node: Node) -> Result<()> {
        let Op::Sdk(sdk) = node.op else { return Ok(()) };
        node.inputs.iter().chain(&node.outputs).try_for_each(|id| self.add_collection(id))?;
        payload_coders(&sdk)?.into_iter().try_for_each(|id| self.add_coder(id))?;
        let transform = PTransform {
            unique_name: node.name.clone(),
            spec: Some(sdk.spec),
            inputs: sdk.input_tags.into_iter().zip(node.inputs).collect(),
            outputs: sdk.output_tags.into_iter().zip(node.outputs).collect(),
            environment_id: self.environment.to_owned(),
            ..Default::default()
        };
        self.descriptor.transforms.insert(node.name.clone(), transform);
        self.step_names.insert(node.name, node.step);
        Ok(())
    }

    /// Adds a source or a sink, and gives its id.
    fn add_port(&mut self, urn: &str, name: &str, step: &str, wire: &Wire, port: PTransform) -> Result<String> {
        let coder_id = self.catalog.standard(coder::WINDOWED_VALUE, &[&wire.element_id, &wire.window_id]);
        self.add_coder(coder_id.clone())?;
        let payload = RemoteGrpcPort { api_service_descriptor: None, coder_id }.encode_to_vec();
        let spec = Some(FunctionSpec { urn: urn.to_owned(), payload });
        let id = fresh(name, |id| self.descriptor.transforms.contains_key(id));
        self.descriptor.transforms.insert(id.clone(), PTransform { unique_name: id.clone(), spec, ..port });
        self.step_names.insert(id.clone(), step.to_owned());
        Ok(id)
    }

    fn add_collection(&mut self, id: &str) -> Result<()> {
        let collection = PCollection { display_data: Vec::new(), ..self.catalog.collection(id)?.clone() };
        if !self.descriptor.windowing_strategies.contains_key(&collection.windowing_strategy_id) {
            let strategy = WindowingStrategy {
                window_coder_id: self.catalog.wire(id)?.window_id,
                environment_id: self.environment.to_owned(),
                ..self.catalog.strategy_of(id)?.clone()
            };
            self.add_coder(strategy.window_coder_id.clone())?;
            self.descriptor.windowing_strategies.insert(collection.windowing_strategy_id.clone(), strategy);
        }
        self.add_coder(collection.coder_id.clone())?;
        self.descriptor.pcollections.insert(id.to_owned(), collection);
        Ok(())
    }

    fn add_coder(&mut self, id: String) -> Result<()> {
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            if !self.descriptor.coders.contains_key(&id) {
                let coder = self.catalog.coder(&id)?.clone();
                pending.extend_from_slice(&coder.component_coder_ids);
                self.descriptor.coders.insert(id, coder);
            }
        }
        Ok(())
    }
}

/// The ids of the coders that a transform's payload names.
fn payload_coders(sdk: &Sdk) -> Result<Vec<String>> {
    let mut ids = vec![sdk.par_do.restriction_coder_id.clone()];
    ids.extend(sdk.par_do.timer_family_specs.values().map(|family| family.timer_family_coder_id.clone()));
    ids.extend(sdk.par_do.state_specs.values().filter_map(|state| state.spec.clone()).flat_map(|spec| match spec {
        Spec::ReadModifyWriteSpec(spec) => vec![spec.coder_id],
        Spec::BagSpec(spec) => vec![spec.element_coder_id],
        Spec::SetSpec(spec) => vec![spec.element_coder_id],
        Spec::OrderedListSpec(spec) => vec![spec.element_coder_id],
        Spec::CombiningSpec(spec) => vec![spec.accumulator_coder_id],
        Spec::MapSpec(spec) => vec![spec.key_coder_id, spec.value_coder_id],
        Spec::MultimapSpec(spec) => vec![spec.key_coder_id, spec.value_coder_id],
    }));
    if combine::PARTS.contains(&sdk.spec.urn.as_str()) {
        ids.push(decode::<CombinePayload>(&sdk.spec.payload, "a combine")?.accumulator_coder_id);
    }
    ids.retain(|id| !id.is_empty());
    Ok(ids)
}
