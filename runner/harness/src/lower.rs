//! Turns a portable step into stages. The last of them has the step's name, and its outputs.

use std::sync::Arc;

use weirline_model::{Environment, Node, Once, Stage};
use weirline_plan::{Collection, Encoding, Graph, Portable, SdkStage, StageKind, Step, Transform};

use crate::FnApi;
use crate::processing_time::ProcessingTime;
use crate::processor::Processor;
use crate::side_input::View;
use crate::stages::group_by_key::{BoundedGroupByKey, GroupByKey, Grouper};
use crate::stages::reshuffle::Reshuffle;
use crate::stages::route::Route;
use crate::stages::rows::{FromSdk, ToSdk};
use crate::stages::sdk::Sdk;
use crate::stages::side_input::{Broadcast, Fill};
use crate::stages::source::{TestStream, impulse};
use crate::stages::wait::Wait;

/// A node's index and one of its outputs.
type Edge = (usize, usize);

/// Appends the nodes of a portable step.
pub fn lower(
    graph: &Graph,
    step: &Step,
    inputs: Vec<Edge>,
    environment: &dyn Environment,
    api: &FnApi,
    nodes: &mut Vec<Node>,
) {
    let Transform::Portable(portable) = &step.transform else { return };
    let mut lowering = Lowering { graph, step, environment, api, nodes };
    let (share, state) = (environment.share(), environment.state(&step.name));
    let (inputs, keyed, stage): (_, _, Box<dyn Stage>) = match portable {
        Portable::Impulse => (inputs, false, Box::new(Once::new(vec![impulse()], state))),
        Portable::TestStream(events) => (inputs, false, Box::new(TestStream::new(events.clone(), share.index == 0))),
        Portable::ToSdk => (inputs, false, Box::new(ToSdk)),
        Portable::FromSdk => {
            let schema = Arc::clone(&step.outputs[0].schema);
            (inputs, false, Box::new(FromSdk { schema, window: lowering.input(0).window }))
        }
        Portable::Reshuffle => {
            let dealt = lowering.add("before the exchange", inputs, false, Route::InTurn { next: share, batches: 0 });
            (vec![dealt], true, Box::new(Reshuffle::new(lowering.input(0).bounded, state)))
        }
        Portable::GroupByKey { merge_windows } => {
            let (input, output) = (Arc::clone(lowering.input(0)), Arc::clone(encoding(&step.outputs[0])));
            let routed = lowering.by_key(inputs);
            let is_bounded = input.bounded;
            let grouper =
                Grouper { input, output, merge_windows: merge_windows.as_ref().map(|sdk| lowering.processor(sdk)) };
            match is_bounded {
                true => (routed, true, Box::new(BoundedGroupByKey::new(grouper, state))),
                false => (
                    routed,
                    true,
                    Box::new(GroupByKey::new(step.name.clone(), grouper, ProcessingTime::of(graph), state)),
                ),
            }
        }
        Portable::Sdk(sdk) => {
            let (mut inputs, views) = lowering.side_inputs(inputs);
            let keyed = matches!(sdk.kind, StageKind::Stateful { .. });
            if keyed {
                inputs = lowering.by_key(inputs);
            }
            let encodings = (lowering.input(0), step.outputs.iter().map(encoding).cloned().collect());
            (
                inputs,
                keyed,
                Box::new(Sdk::new(lowering.processor(sdk), encodings, views, ProcessingTime::of(graph), state)),
            )
        }
    };
    let bounded = step.outputs.iter().flat_map(|output| &output.encoding).all(|encoding| encoding.bounded);
    nodes.push(Node {
        step: step.name.clone(),
        name: step.name.clone(),
        inputs,
        keyed,
        bounded,
        outputs: step.outputs.len(),
        late: None,
        stage,
    });
}

fn encoding(collection: &Collection) -> &Arc<Encoding> {
    collection.encoding.as_ref().expect("the collections of a portable step are encoded")
}

struct Lowering<'a> {
    graph: &'a Graph,
    step: &'a Step,
    environment: &'a dyn Environment,
    api: &'a FnApi,
    nodes: &'a mut Vec<Node>,
}

impl<'a> Lowering<'a> {
    fn input(&self, nth: usize) -> &'a Arc<Encoding> {
        encoding(self.graph.collection(self.step.inputs[nth]))
    }

    fn processor(&self, sdk: &Arc<SdkStage>) -> Processor {
        Processor::new(sdk, self.api, self.environment.share().index)
    }

    fn name(&self, role: &str) -> String {
        format!("{} ({role})", self.step.name)
    }

    fn add(&mut self, role: &str, inputs: Vec<Edge>, keyed: bool, stage: impl Stage + 'static) -> Edge {
        let (step, name) = (self.step.name.clone(), self.name(role));
        let bounded = inputs.iter().all(|(node, _)| self.nodes[*node].bounded);
        self.nodes.push(Node { step, name, inputs, keyed, bounded, outputs: 1, late: None, stage: Box::new(stage) });
        (self.nodes.len() - 1, 0)
    }

    fn by_key(&mut self, inputs: Vec<Edge>) -> Vec<Edge> {
        vec![self.add("before the exchange", inputs, false, Route::ByKey(Arc::clone(self.input(0))))]
    }

    /// Gives the main input, held back for the side inputs, and a view of each of those.
    fn side_inputs(&mut self, mut inputs: Vec<Edge>) -> (Vec<Edge>, Vec<crate::side_input::SharedView>) {
        let mut views = Vec::new();
        for (nth, edge) in inputs.iter_mut().enumerate().skip(1) {
            let (role, input) = (format!("side input {nth}"), self.input(nth));
            let state = self.environment.state(&self.name(&role));
            let sent = self.add(&role, vec![*edge], false, Broadcast::new(self.environment.share().threads, state));
            let view = View::shared(self.graph.collection(self.step.inputs[nth]), input);
            *edge = self.add(&format!("view {nth}"), vec![sent], true, Fill(view.clone()));
            views.push(view);
        }
        if !views.is_empty() {
            let role = "waiting for side inputs";
            let wait = Wait::new(views.clone(), self.input(0).window, self.environment.state(&self.name(role)));
            inputs = vec![self.add(role, inputs, false, wait)];
        }
        (inputs, views)
    }
}
