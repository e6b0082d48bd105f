//! Fused nodes to the steps of a [`Graph`].

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use prost::Message;
use weirline_model::{Merging, WindowFn};
use weirline_proto::pipeline::{
    self, FunctionSpec, PCollection, accumulation_mode, closing_behavior, is_bounded, merge_status, on_time_behavior,
    output_time, trigger,
};
use weirline_proto::urns::{coder, transform, window_fn};

use super::catalog::Catalog;
use super::environments::Environments;
use super::flow::{Node, Op};
use super::fusion::Fused;
use super::{stage, strategy};
use crate::error::Result;
use crate::{Collection, ENCODED_FIELD, Encoding, Graph, Port, Portable, Step, Transform};

pub fn graph(fused: Vec<Fused>, mut catalog: Catalog, environments: &Environments) -> Result<Graph> {
    let schema = Arc::new(Schema::new(vec![Field::new(ENCODED_FIELD, DataType::Binary, true)]));
    let mut ports = HashMap::new();
    let mut steps = Vec::new();
    for (index, fused) in fused.into_iter().enumerate() {
        let (name, step) = (fused.first.name.clone(), fused.first.step.clone());
        let inputs = fused.inputs().map(|input| ports[input]).collect();
        let kafka = if let Op::Kafka(kafka) = &fused.first.op { Some(kafka.clone()) } else { None };
        let last = steps.len() + usize::from(kafka.is_some());
        ports.extend(fused.outputs.iter().enumerate().map(|(output, id)| (id.clone(), Port { step: last, output })));
        let outputs: Result<_> = fused.outputs.iter().map(|id| collection(id, &schema, &mut catalog)).collect();
        let transform = transform(format!("stage-{index}"), fused, &mut catalog, environments);
        let (transform, outputs) = transform.and_then(|it| Ok((it, outputs?))).map_err(|error| error.in_step(&step))?;
        let step = Step { name, line: 0, inputs, transform, outputs, error_handling: None };
        match kafka {
            Some(kafka) => kafka.push_with_conversion(step, &mut steps),
            None => steps.push(step),
        }
    }
    Ok(Graph { steps })
}

fn collection(id: &str, schema: &SchemaRef, catalog: &mut Catalog) -> Result<Collection> {
    let wire = catalog.wire(id)?;
    let windowing = catalog.strategy_of(id)?;
    let encoding = Encoding {
        element: wire.element,
        window: wire.window,
        strategy: strategy::strategy(windowing)?,
        bounded: catalog.is_bounded(id)?,
    };
    let window_fn = strategy::window_fn(windowing).unwrap_or(WindowFn::Global);
    Ok(Collection { schema: schema.clone(), window_fn, bounded: encoding.bounded, encoding: Some(Arc::new(encoding)) })
}

fn transform(id: String, fused: Fused, catalog: &mut Catalog, environments: &Environments) -> Result<Transform> {
    Ok(Transform::Portable(match fused.first.op {
        Op::Flatten => return Ok(Transform::Flatten),
        Op::Kafka(kafka) => return Ok(kafka.native),
        Op::Impulse => Portable::Impulse,
        Op::TestStream { events, .. } => Portable::TestStream(events),
        Op::Boundary if fused.first.inputs.is_empty() => Portable::ToSdk,
        Op::Boundary => Portable::FromSdk,
        Op::Reshuffle => Portable::Reshuffle,
        Op::ReshuffleByKey => Portable::ReshuffleByKey,
        Op::GroupByKey => {
            let merger = window_merger(&fused.first, catalog)?;
            let merger = merger.map(|merger| stage::stage(id, merger, catalog, environments)).transpose()?;
            Portable::GroupByKey { merge_windows: merger.map(Arc::new) }
        }
        Op::Sdk(_) => Portable::Sdk(Arc::new(stage::stage(id, fused, catalog, environments)?)),
    }))
}

/// The stage that merges a GroupByKey's windows, if only the SDK can.
fn window_merger(group: &Node, catalog: &mut Catalog) -> Result<Option<Fused>> {
    let windowing = catalog.strategy_of(&group.inputs[0])?.clone();
    if strategy::strategy(&windowing)?.merging != Merging::Custom {
        return Ok(None);
    }
    let window = catalog.wire(&group.inputs[0])?.window_id;
    let nonce = catalog.standard(coder::BYTES, &[]);
    let request = catalog.grouped(&nonce, &window);
    let unmerged = catalog.standard(coder::ITERABLE, &[&window]);
    let merge = catalog.grouped(&window, &window);
    let result = catalog.grouped(&unmerged, &merge);
    let response = catalog.standard(coder::KV, &[&nonce, &result]);

    let global = global_windowing(catalog);
    let [input, output] = [request, response].map(|coder_id| {
        catalog.add_collection(PCollection {
            coder_id,
            windowing_strategy_id: global.clone(),
            is_bounded: is_bounded::Enum::Bounded.into(),
            ..Default::default()
        })
    });
    let op = Op::simple(transform::MERGE_WINDOWS, windowing.window_fn.unwrap_or_default().encode_to_vec());
    let mut first = group.part("MergeWindows", op, &input, &output);
    if !windowing.environment_id.is_empty() {
        first.environment = windowing.environment_id;
    }
    Ok(Some(Fused { first, rest: Vec::new(), outputs: vec![output] }))
}

fn global_windowing(catalog: &mut Catalog) -> String {
    let strategy = global_strategy(catalog.standard(coder::GLOBAL_WINDOW, &[]));
    catalog.add_strategy(strategy)
}

pub fn global_strategy(window_coder_id: String) -> pipeline::WindowingStrategy {
    pipeline::WindowingStrategy {
        window_fn: Some(FunctionSpec { urn: window_fn::GLOBAL.to_owned(), payload: Vec::new() }),
        merge_status: merge_status::Enum::NonMerging.into(),
        window_coder_id,
        trigger: Some(pipeline::Trigger { trigger: Some(trigger::Trigger::Default(trigger::Default {})) }),
        accumulation_mode: accumulation_mode::Enum::Discarding.into(),
        output_time: output_time::Enum::EndOfWindow.into(),
        closing_behavior: closing_behavior::Enum::EmitIfNonempty.into(),
        on_time_behavior: on_time_behavior::Enum::FireIfNonempty.into(),
        ..Default::default()
    }
}
