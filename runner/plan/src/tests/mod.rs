//! Tests through the public API. Every graph that they build is also checked against what `graph.rs` promises.

mod config;
mod elements;
mod pruning;
mod streaming;
mod template;
mod typing;
mod wiring;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use itertools::Itertools;

use weirline_control::Mode;

use crate::{Error, Graph, Pipeline, Step, Transform};

const ROWS: &str = "{type: Create, config: {elements: [{k: a, n: 1, x: 0.5, b: true, xs: [1, 2]}]}}";
const LOG: &str = "{type: LogForTesting}";

/// The steps are on lines 4, 5 and so on.
fn pipeline(kind: &str, steps: &[&str]) -> String {
    format!("pipeline:\n  type: {kind}\n  transforms:\n{}", steps.iter().map(|step| format!("  - {step}\n")).join(""))
}

fn chain(steps: &[&str]) -> String {
    pipeline("chain", steps)
}

fn composite(steps: &[&str]) -> String {
    pipeline("composite", steps)
}

fn try_graph(text: &str) -> Result<Graph, Error> {
    try_graph_in(Mode::Batch, text)
}

fn try_graph_in(mode: Mode, text: &str) -> Result<Graph, Error> {
    let pipeline = Pipeline::parse(text, mode)?;
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let inputs = pipeline
        .reads()
        .into_iter()
        .map(|(name, _, spec)| (name.to_owned(), Arc::new(runtime.block_on(weirline_files::discover(spec)).unwrap())));
    pipeline.plan(&inputs.collect::<BTreeMap<_, _>>(), None)?.graph().inspect(check_promises)
}

#[track_caller]
fn graph(text: &str) -> Graph {
    try_graph(text).unwrap()
}

fn check_promises(graph: &Graph) {
    assert!(graph.steps.iter().map(|step| &step.name).all_unique());
    let typed = |fields: &Fields| {
        fields.iter().map(|field| (field.name().clone(), field.data_type().clone())).collect::<BTreeSet<_>>()
    };
    for (index, step) in graph.steps.iter().enumerate() {
        assert!(step.inputs.iter().all(|port| port.step < index), "{}", step.name);
        let inputs = step.inputs.iter().map(|port| graph.collection(*port));
        assert!(inputs.clone().map(|input| (typed(input.schema.fields()), input.window_fn)).all_equal());
        let Some(input) = inputs.clone().next().map(|input| &input.schema) else { continue };
        let (outputs, errors) = step.outputs.split_at(step.outputs.len() - usize::from(step.error_handling.is_some()));
        for element in errors.iter().filter_map(|errors| errors.schema.field_with_name("element").ok()) {
            let DataType::Struct(element) = element.data_type() else { panic!("{}", step.name) };
            assert!(typed(element).is_subset(&typed(input.fields())), "{}", step.name);
        }
        let passes_rows =
            || outputs.iter().all(|output| typed(output.schema.fields()).is_subset(&typed(input.fields())));
        let read = match &step.transform {
            Transform::MapToFields(exprs) => {
                let types = outputs[0].schema.fields().iter().map(|field| field.data_type());
                assert!(types.eq(exprs.iter().map(|expr| expr.data_type())), "{}", step.name);
                exprs.iter().flat_map(|expr| expr.columns()).collect()
            }
            Transform::Combine(combine) => {
                let values = combine.aggregates.iter().flat_map(|aggregate| aggregate.value.columns());
                values.chain(combine.group_by.iter().map(String::as_str)).collect()
            }
            Transform::Explode { fields, .. } => {
                let passed = outputs[0].schema.fields().iter().map(|field| field.name());
                fields.iter().chain(passed).map(String::as_str).collect()
            }
            Transform::Filter(expr)
            | Transform::Validate(expr)
            | Transform::AssignTimestamps { timestamp: expr, .. }
            | Transform::Partition { by: expr, .. } => {
                assert!(passes_rows(), "{}", step.name);
                expr.columns()
            }
            _ => {
                assert!(passes_rows(), "{}", step.name);
                Vec::new()
            }
        };
        assert!(read.iter().all(|name| input.field_with_name(name).is_ok()), "{}", step.name);
    }
}

/// The pipeline is refused with a message, led by its line and step, that has each of `parts`.
#[track_caller]
fn refused(text: &str, parts: &[&str]) {
    let Err(error) = try_graph(text) else { panic!("accepted: {text}") };
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
}

#[track_caller]
fn step<'a>(graph: &'a Graph, name: &str) -> &'a Step {
    graph.steps.iter().find(|step| step.name == name).unwrap()
}

/// Each step as `name < inputs`, with the number of any output but the first.
fn edges(graph: &Graph) -> Vec<String> {
    let edge = |step: &Step| {
        let inputs = step.inputs.iter().map(|port| match (&graph.steps[port.step].name, port.output) {
            (name, 0) => format!(" {name}"),
            (name, output) => format!(" {name}:{output}"),
        });
        format!("{} <{}", step.name, inputs.collect::<String>())
    };
    graph.steps.iter().map(edge).collect()
}

/// The fields of an output, as `name:Type`.
#[track_caller]
fn fields(graph: &Graph, name: &str, output: usize) -> String {
    fn of_fields(fields: &Fields) -> String {
        fields.iter().map(|field| format!("{}:{}", field.name(), of_type(field.data_type()))).join(" ")
    }
    fn of_type(data_type: &DataType) -> String {
        match data_type {
            DataType::List(item) => format!("[{}]", of_type(item.data_type())),
            DataType::Struct(fields) => format!("{{{}}}", of_fields(fields)),
            other => other.to_string(),
        }
    }
    of_fields(step(graph, name).outputs[output].schema.fields())
}
