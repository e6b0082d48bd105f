//! A fused stage that runs in an SDK, one bundle at a time.
//!
//! A bundle's output, state, timers and metrics take effect together, once it has succeeded. At a barrier no bundle is
//! running, and the input that is left is stored. A stage that needs open windows first processes all of its own: they
//! may have expired on the thread that would get it after a restore.

use std::sync::Arc;

use arrow::array::BinaryArray;
use async_trait::async_trait;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use weirline_model::{Batch, Now, Output, Snapshot, Stage, StageError, State, Timestamp};
use weirline_plan::{Encoding, Graph, Portable, SideInput, StageKind, Transform};
use weirline_proto::fn_api::FinalizeBundleRequest;
use weirline_proto::fn_api::instruction_request::Request;
use weirline_proto::pipeline::{MonitoringInfo, is_bounded};

use super::bundle_state::{BundleState, NamedView};
use super::pending::{self, BUNDLE_BYTES, Pending};
use super::stateful::Stateful;
use crate::bundle::Input;
use crate::elements;
use crate::harness::{Harness, Message};
use crate::late::Late;
use crate::metrics::Metrics;
use crate::processing_time::ProcessingTime;
use crate::processor::Processor;
use crate::side_input::SharedView;
use crate::spool::SpooledPane;

/// The SDK keeps an instance of the DoFns for each bundle that waits to be finalized.
const MAX_UNFINALIZED: usize = 8;
/// The field of a key group's value.
const METRICS: &str = "metrics";

pub(crate) struct Sdk {
    processor: Processor,
    input: Arc<Encoding>,
    outputs: Vec<Arc<Encoding>>,
    is_bounded: bool,
    /// Whether the windows of its side inputs are dropped once its input's watermark is past them.
    expires_views: bool,
    pending: Pending,
    side_inputs: Vec<NamedView>,
    kept: Kept,
    /// Since the last barrier. The value of the thread's first key group has those from before.
    metrics: Metrics,
    /// Bundles that wait to hear of their commit, each with the number of commits that it needs.
    unfinalized: Vec<(u64, Arc<Harness>, String)>,
    last_seen: Now,
    is_restored: bool,
    has_changed: bool,
    /// Whether the last bundle was split before it had started on its first element.
    was_fruitless: bool,
}

/// What the stage's state is for.
enum Kept {
    Input(Box<dyn State>),
    Keys(Box<Stateful>),
}

impl Kept {
    fn state(&mut self) -> &mut dyn State {
        match self {
            Self::Input(state) => &mut **state,
            Self::Keys(stateful) => stateful.state(),
        }
    }

    fn stateful(&mut self) -> Option<&mut Stateful> {
        if let Self::Keys(stateful) = self { Some(stateful) } else { None }
    }
}

impl Sdk {
    pub fn new(
        processor: Processor,
        (input, outputs): (&Arc<Encoding>, Vec<Arc<Encoding>>),
        views: Vec<SharedView>,
        clock: ProcessingTime,
        state: Box<dyn State>,
    ) -> Result<Self, StageError> {
        let (stage, is_restored) = (&processor.stage, state.bags_are_empty());
        let kept = match stage.kind {
            StageKind::Stateful { .. } => Kept::Keys(Box::new(Stateful::new(stage, input, clock, state)?)),
            StageKind::Plain | StageKind::Splittable => Kept::Input(state),
        };
        // A timer or a restriction on another thread may need a window for longer than the watermark shows.
        let may_expire = matches!(stage.kind, StageKind::Plain) && !input.bounded;
        let name = |side: &SideInput| (side.transform.clone(), side.id.clone());
        let mut collections = stage.descriptor.pcollections.values();
        Ok(Self {
            is_bounded: collections.all(|any| any.is_bounded() != is_bounded::Enum::Unbounded),
            expires_views: may_expire && views.iter().any(|view| view.borrow().can_expire()),
            side_inputs: stage.side_inputs.iter().map(name).zip(views).collect(),
            processor,
            input: Arc::clone(input),
            outputs,
            pending: Pending::default(),
            kept,
            metrics: Metrics::default(),
            unfinalized: Vec::new(),
            last_seen: Now { watermark: Timestamp::MIN, epoch: 0, committed: 0, step: None },
            is_restored,
            has_changed: false,
            was_fruitless: false,
        })
    }

    /// If its input is sorted by time, the stage that sorts it does this.
    pub fn drops_late_data(&self) -> bool {
        self.needs_open_windows() && !self.input.bounded && !self.processor.stage.requires_time_sorted_input
    }

    fn needs_open_windows(&self) -> bool {
        self.expires_views || matches!(self.kept, Kept::Keys(_))
    }

    fn is_splittable(&self) -> bool {
        matches!(self.processor.stage.kind, StageKind::Splittable)
    }

    async fn begin(&mut self, now: Now) -> Result<(), StageError> {
        if !std::mem::replace(&mut self.is_restored, true) {
            let mut batches = self.kept.state().read_restored().await?;
            while let Some(batch) = batches.try_next().await? {
                self.pending.load(&batch);
            }
        }
        (self.last_seen, self.has_changed) = (now, true);
        Ok(())
    }

    fn has_side_inputs(&self) -> bool {
        self.side_inputs.iter().all(|(_, view)| view.borrow().is_filled())
    }

    /// While bounded input is still coming, it pays to wait for a whole bundle.
    fn has_elements_due(&self, now: Now) -> bool {
        let may_wait =
            self.is_bounded && now.watermark == Timestamp::MIN && now.step.is_none() && !self.is_splittable();
        self.has_side_inputs() && if may_wait { self.pending.bytes() >= BUNDLE_BYTES } else { self.pending.has_due() }
    }

    fn has_timers_due(&self, now: Now) -> bool {
        self.has_side_inputs() && matches!(&self.kept, Kept::Keys(stateful) if stateful.has_due_timers(now))
    }

    async fn process_elements(&mut self, output: &mut Output) -> Result<(), StageError> {
        let parts = self.pending.take();
        let input = Input { elements: parts.iter().map(|part| part.elements.clone()).collect(), timers: Vec::new() };
        if let Some(stateful) = self.kept.stateful() {
            stateful.prepare(&input.elements).await?;
        }
        let taken = self.run(&input, pending::hold_of(&parts), output).await?;
        self.was_fruitless = taken == 0;
        self.pending.put_back(parts, taken);
        Ok(())
    }

    async fn process_all(&mut self, output: &mut Output) -> Result<(), StageError> {
        while !self.pending.is_empty() {
            self.process_elements(output).await?;
        }
        Ok(())
    }

    /// Returns how many of the elements were taken on.
    async fn run(&mut self, input: &Input, hold: Timestamp, output: &mut Output) -> Result<usize, StageError> {
        // Unbounded output is wanted soon. Bounded output can wait, but a checkpoint cannot.
        let is_in_the_way = || !self.was_fruitless && (!self.is_bounded || output.barrier_is_waiting());
        let pane = input.elements.first().and_then(SpooledPane::of);
        let (spool, stateful) = (pane.as_ref().map(|pane| &pane.values), self.kept.stateful());
        let mut served = BundleState { side_inputs: &self.side_inputs, stateful, spool };
        let completed = self.processor.run(input, &mut served, &is_in_the_way).await?;
        for (port, (stream, encoding)) in completed.outputs.into_iter().zip(&self.outputs).enumerate() {
            elements::split(stream, encoding)?.into_iter().for_each(|batch| output.emit(port, batch));
        }
        if let Some(stateful) = self.kept.stateful() {
            stateful.commit(&completed.timers, self.last_seen).await?;
        }
        completed.residuals.into_iter().for_each(|residual| self.pending.push_residual(residual, hold));
        self.metrics.add(completed.metrics);
        let needs = self.last_seen.next_commit();
        self.unfinalized.extend(completed.to_finalize.map(|(harness, bundle)| (needs, harness, bundle)));
        Ok(completed.taken)
    }

    fn admit(&self, elements: &BinaryArray, now: Now, output: &mut Output) -> Result<BinaryArray, StageError> {
        // A job in lockstep has no checkpoints, and so its views keep all their windows.
        if !self.drops_late_data() || self.expires_views && now.step.is_some() {
            return Ok(elements.clone());
        }
        let mut late = Late::default();
        let admitted = late.admit(elements, &self.input, now.watermark)?;
        late.emit(self.outputs.len(), output).map(|()| admitted)
    }

    /// As Beam's model has it, this is done at best once, and its failure fails nothing.
    async fn finalize(&mut self, now: Now) {
        for (_, harness, instruction_id) in
            self.unfinalized.extract_if(.., |(needs, ..)| *needs <= now.committed).collect::<Vec<_>>()
        {
            let mut instruction = harness.instruct(Request::FinalizeBundle(FinalizeBundleRequest { instruction_id }));
            if let Some(Message::Response(response)) = instruction.receive().await
                && !response.error.is_empty()
            {
                tracing::warn!("a bundle's finalization failed: {}", response.error);
            }
        }
    }

    fn save_metrics(&mut self) {
        if !self.metrics.is_empty() {
            let state = self.kept.state();
            let group = state.key_groups().start;
            let mut value = state.value(group).cloned().unwrap_or_default();
            let mut metrics = stored_metrics(&value);
            metrics.merge(std::mem::take(&mut self.metrics));
            value[METRICS] = json!(metrics);
            state.set_value(group, value);
        }
    }
}

#[async_trait(?Send)]
impl Stage for Sdk {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.begin(now).await?;
        let elements = self.admit(elements::of(&batch), now, output)?;
        if SpooledPane::of(&elements).is_some() {
            self.process_all(output).await?;
            self.pending.push(elements);
            return self.process_all(output).await;
        }
        self.pending.push(elements);
        // Working here, and not in `produce`, is what slows the stages upstream.
        if self.pending.bytes() >= 2 * BUNDLE_BYTES && self.pending.has_due() {
            self.process_elements(output).await?;
        }
        Ok(())
    }

    fn hold(&self) -> Timestamp {
        let timers = if let Kept::Keys(stateful) = &self.kept { stateful.hold() } else { Timestamp::MAX };
        // This keeps the job from finishing, and no window from closing.
        let finalization = Timestamp(Timestamp::MAX.0 - i64::from(!self.unfinalized.is_empty()));
        if self.is_restored { self.pending.hold().min(timers).min(finalization) } else { Timestamp::MIN }
    }

    fn is_ready(&self, now: Now) -> bool {
        let can_finalize = self.unfinalized.iter().any(|(needs, ..)| *needs <= now.committed);
        let is_behind = !self.is_restored || self.expires_views && self.last_seen.watermark < now.watermark;
        is_behind || can_finalize || self.has_elements_due(now) || self.has_timers_due(now)
    }

    fn wants_checkpoint(&self, now: Now) -> bool {
        let is_done = now.watermark > Timestamp::END_OF_GLOBAL_WINDOW && self.pending.is_empty();
        let waiting = self.unfinalized.iter().filter(|(needs, ..)| *needs > now.epoch).count();
        waiting >= if is_done { 1 } else { MAX_UNFINALIZED }
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.begin(now).await?;
        self.finalize(now).await;
        if !self.has_timers_due(now) {
            return if self.has_elements_due(now) { self.process_elements(output).await } else { Ok(()) };
        }
        // Timers come after the elements that were there before the watermark passed them, and before any later ones.
        self.process_all(output).await?;
        if let Some(stateful) = self.kept.stateful() {
            let input = Input { elements: Vec::new(), timers: stateful.take_due_timers(now).await? };
            if input.timers.iter().all(Vec::is_empty) {
                return stateful.commit(&[], now).await;
            }
            self.run(&input, Timestamp::MAX, output).await?;
        }
        Ok(())
    }

    async fn checkpoint(&mut self, output: &mut Output) -> Result<Snapshot, StageError> {
        if self.needs_open_windows() {
            self.process_all(output).await?;
        }
        if self.expires_views {
            let (lateness, watermark) = (self.input.strategy.allowed_lateness, self.last_seen.watermark);
            self.side_inputs.iter().for_each(|(_, view)| view.borrow_mut().expire(lateness, watermark));
        }
        self.save_metrics();
        match &mut self.kept {
            Kept::Keys(stateful) => stateful.snapshot().await,
            Kept::Input(state) => {
                if std::mem::take(&mut self.has_changed) {
                    self.pending.save(&mut **state).await?;
                }
                state.snapshot().await
            }
        }
    }
}

fn stored_metrics(value: &Value) -> Metrics {
    Metrics::deserialize(&value[METRICS]).unwrap_or_default()
}

/// The metrics of all the bundles that a checkpoint holds.
pub fn metrics<'a>(graph: &Graph, state_of: impl Fn(&str) -> Option<&'a Snapshot>) -> Vec<MonitoringInfo> {
    let stages = graph.steps.iter().filter(|step| matches!(step.transform, Transform::Portable(Portable::Sdk(_))));
    let values = stages.filter_map(|step| state_of(&step.name)).flat_map(|state| state.values.values());
    let mut total = Metrics::default();
    values.for_each(|value| total.merge(stored_metrics(value)));
    total.into_infos()
}
