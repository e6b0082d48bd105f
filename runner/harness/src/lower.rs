//! Turns a portable step into stages. The last of them has the step's name, and its outputs.

use std::sync::Arc;

use weirline_model::{Environment, Node, Once, Stage, or_failing};
use weirline_plan::{Collection, Encoding, Graph, Portable, SdkStage, StageKind, Step, Transform};
use weirline_proto::urns::transform::MERGE_ACCUMULATORS;

use crate::processing_time::ProcessingTime;
use crate::processor::Processor;
use crate::side_input::View;
use crate::stages::group_by_key::{BoundedGroupByKey, GroupByKey, Grouper};
use crate::stages::records::{FromKafka, ToKafka};
use crate::stages::reshuffle::Reshuffle;
use crate::stages::route::Route;
use crate::stages::rows::{FromSdk, ToSdk};
use crate::stages::sdk::Sdk;
use crate::stages::side_input::{Broadcast, Fill};
use crate::stages::sort_by_time::SortByTime;
use crate::stages::source::{TestStream, impulse};
use crate::stages::wait::Wait;
use crate::{FnApi, late};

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
    let mut drops_late_data = false;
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
        Portable::FromKafka(elements) => (inputs, false, Box::new(FromKafka(elements.clone()))),
        Portable::ToKafka(elements) => {
            let (elements, schema) = (elements.clone(), Arc::clone(&step.outputs[0].schema));
            (inputs, false, Box::new(ToKafka { elements, window: lowering.input(0).window, schema }))
        }
        Portable::Reshuffle => {
            let dealt = lowering.add("before the exchange", inputs, false, Route::InTurn { next: share, batches: 0 });
            (vec![dealt], true, Box::new(Reshuffle::new(lowering.input(0).bounded, state)))
        }
        Portable::ReshuffleByKey => {
            (lowering.by_key(inputs), true, Box::new(Reshuffle::new(lowering.input(0).bounded, state)))
        }
        Portable::GroupByKey { merge_windows } => {
            let (input, output) = (Arc::clone(lowering.input(0)), Arc::clone(encoding(&step.outputs[0])));
            let routed = lowering.by_key(inputs);
            let merge_windows = merge_windows.as_ref().map(|sdk| lowering.processor(sdk));
            let may_spool = lowering.all_readers(|sdk| sdk.reads_state_backed_iterables);
            let grouper = Grouper { input, output, merge_windows, may_spool };
            drops_late_data = !grouper.input.bounded;
            if grouper.input.bounded {
                (routed, true, or_failing(BoundedGroupByKey::new(grouper, state)))
            } else {
                let is_stable = !lowering.all_readers(only_merges_accumulators);
                (routed, true, or_failing(GroupByKey::new(grouper, is_stable, ProcessingTime::of(graph), state)))
            }
        }
        Portable::Sdk(sdk) => {
            let (mut inputs, views) = lowering.side_inputs(inputs);
            let mut keyed = matches!(sdk.kind, StageKind::Stateful { .. });
            if keyed {
                inputs = lowering.by_key(inputs);
            }
            if sdk.requires_time_sorted_input {
                (inputs, keyed) = (lowering.sorted_by_time(inputs), false);
            }
            let encodings = (lowering.input(0), step.outputs.iter().map(encoding).cloned().collect());
            let stage = Sdk::new(lowering.processor(sdk), encodings, views, ProcessingTime::of(graph), state);
            drops_late_data = stage.as_ref().is_ok_and(Sdk::drops_late_data);
            (inputs, keyed, or_failing(stage))
        }
    };
    let bounded = step.outputs.iter().all(|output| output.bounded);
    nodes.push(Node {
        step: step.name.clone(),
        name: step.name.clone(),
        inputs,
        keyed,
        bounded,
        outputs: step.outputs.len(),
        late: drops_late_data.then(|| Arc::clone(&late::SCHEMA)),
        stage,
    });
}

fn encoding(collection: &Collection) -> &Arc<Encoding> {
    collection.encoding.as_ref().expect("the collections of a portable step are encoded")
}

/// Whether a stage gives its input to nothing but a lifted combine.
fn only_merges_accumulators(sdk: &SdkStage) -> bool {
    let transforms = &sdk.descriptor.transforms;
    let is_input = |id: &String| transforms[&sdk.source].outputs.values().any(|input| input == id);
    let mut readers = transforms.values().filter(|transform| transform.inputs.values().any(is_input));
    readers.all(|reader| reader.spec.as_ref().is_some_and(|spec| spec.urn == MERGE_ACCUMULATORS))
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
        let stalls = self.environment.is_streaming().then(|| self.environment.gauge(&self.step.name));
        Processor::new(sdk, self.api, self.environment.share().index, stalls)
    }

    /// Whether each step that reads this one's output is an SDK stage that takes it as its main input, and passes `test`.
    fn all_readers(&self, test: impl Fn(&SdkStage) -> bool) -> bool {
        let inputs = self.graph.steps.iter().flat_map(|reader| reader.inputs.iter().map(move |port| (reader, port)));
        inputs.filter(|(_, port)| self.graph.steps[port.step].name == self.step.name).all(|(reader, _)| {
            matches!(&reader.transform, Transform::Portable(Portable::Sdk(sdk)) if sdk.side_inputs.is_empty() && test(sdk))
        })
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

    fn sorted_by_time(&mut self, inputs: Vec<Edge>) -> Vec<Edge> {
        let (step, name, input) = (self.step.name.clone(), self.name("sorting by time"), self.input(0));
        let (stage, bounded) = (or_failing(SortByTime::new(input, self.environment.state(&name))), input.bounded);
        let late = (!bounded).then(|| Arc::clone(&late::SCHEMA));
        self.nodes.push(Node { step, name, inputs, keyed: true, bounded, outputs: 1, late, stage });
        vec![(self.nodes.len() - 1, 0)]
    }

    /// Gives the main input, held back for the side inputs, and a view of each of those.
    fn side_inputs(&mut self, edges: Vec<Edge>) -> (Vec<Edge>, Vec<crate::side_input::SharedView>) {
        let (mut inputs, mut views) = (vec![edges[0]], Vec::new());
        let is_lockstep = self.graph.test_events().is_some();
        let may_never_end = self.environment.is_streaming() && !is_lockstep;
        for (nth, edge) in edges.into_iter().enumerate().skip(1) {
            let (role, input) = (format!("side input {nth}"), self.input(nth));
            let state = self.environment.state(&self.name(&role));
            let view = View::shared(self.graph.collection(self.step.inputs[nth]), input, may_never_end);
            let broadcast = Broadcast::new(self.environment.share().threads, view.clone(), state);
            let sent = self.add(&role, vec![edge], false, broadcast);
            let filled = self.add(&format!("view {nth}"), vec![sent], true, Fill(view.clone()));
            // A side input that is updated once an hour must not hold the main input's windows open for an hour. In
            // lockstep, the edge is what fills the view before the main input's turn.
            if !view.borrow().is_endless() || is_lockstep {
                inputs.push(filled);
            }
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
