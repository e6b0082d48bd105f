//! Turns a step into stages.
//!
//! A step becomes one stage of the same name. If it groups, a stage comes first that gives rows their key groups.

use arrow::datatypes::SchemaRef;
use weirline_model::{Batch, Environment, Node, Once, Stage, WindowFn, or_failing};
use weirline_plan::{Graph, Step, Transform};

use crate::assert_equal::AssertEqual;
use crate::combine::{FinalCombine, FinalStream, PartialCombine, PartialStream};
use crate::element_wise::ElementWise;
use crate::kafka;
use crate::key_by::KeyBy;
use crate::rolling::{Roll, has_early_panes};
use crate::sink::Write;
use crate::source::Read;

/// Appends the nodes of a step that is not portable. The last one has the step's outputs.
pub fn lower(
    graph: &Graph,
    step: &Step,
    mut inputs: Vec<(usize, usize)>,
    environment: &dyn Environment,
    nodes: &mut Vec<Node>,
) {
    let (keying, stage) = stages(graph, step, environment);
    let keyed = keying.is_some();
    let bounded = step.inputs.iter().map(|port| graph.collection(*port)).chain(&step.outputs).all(|any| any.bounded);
    if let Some(stage) = keying {
        let name = before_exchange(step);
        nodes.push(Node {
            step: step.name.clone(),
            name,
            inputs,
            keyed: false,
            bounded,
            outputs: 1,
            late: late_schema(graph, step),
            stage,
        });
        inputs = vec![(nodes.len() - 1, 0)];
    }
    let (name, outputs) = (step.name.clone(), step.outputs.len());
    nodes.push(Node { step: name.clone(), name, inputs, keyed, bounded, outputs, late: None, stage });
}

/// The name of the stage that gives rows their key groups.
pub(crate) fn before_exchange(step: &Step) -> String {
    format!("{} (before the exchange)", step.name)
}

fn late_schema(graph: &Graph, step: &Step) -> Option<SchemaRef> {
    let drops = matches!(&step.transform, Transform::Combine(combine) if combine.strategy.is_some());
    drops.then(|| PartialStream::late_schema(&graph.collection(step.inputs[0]).schema))
}

fn stages(graph: &Graph, step: &Step, environment: &dyn Environment) -> (Option<Box<dyn Stage>>, Box<dyn Stage>) {
    let state = || environment.state(&step.name);
    let input = || graph.collection(step.inputs[0]);
    match &step.transform {
        Transform::Create(rows) => (None, Box::new(Once::new(vec![Batch::new(rows.clone())], state()))),
        Transform::Read(spec, files) => {
            (None, Box::new(Read::new(step, spec, files, state(), environment.gauge(&step.name))))
        }
        Transform::Stream(stream) => crate::stream::stages(step, stream, environment),
        Transform::Write(spec) => {
            let windowed = input().window_fn != WindowFn::Global;
            let keying = windowed.then(|| Box::new(KeyBy::Window(input().schema.clone())) as _);
            if !input().bounded {
                let waits = windowed && !has_early_panes(graph, step.inputs[0]);
                return (
                    keying,
                    Box::new(Roll::new(spec.clone(), input().schema.clone(), waits, &step.name, environment)),
                );
            }
            (keying, Box::new(Write::new(spec.clone(), input().schema.clone(), state(), environment.job_id())))
        }
        Transform::ReadFromKafka(spec) => (None, or_failing(kafka::Read::new(step, spec, environment))),
        Transform::WriteToKafka(spec) => (None, kafka::write(&step.name, spec, &input().schema, environment)),
        Transform::AssertEqual(expected) => {
            (Some(Box::new(KeyBy::Nothing(expected.schema()))), Box::new(AssertEqual::new(expected.clone(), state())))
        }
        Transform::Combine(combine) => {
            let (combine, result) = (combine.clone(), &step.outputs[0]);
            let partial = PartialCombine::new(combine.clone(), result);
            match combine.strategy.clone() {
                None => (Some(Box::new(partial)), Box::new(FinalCombine::new(combine, result, state()))),
                Some(strategy) => (
                    Some(Box::new(PartialStream::new(partial, strategy.clone(), input()))),
                    or_failing(FinalStream::new(combine, strategy, (input(), result), state())),
                ),
            }
        }
        _ => (None, Box::new(ElementWise::new(step.clone()))),
    }
}
