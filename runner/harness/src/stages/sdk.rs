//! A fused stage that runs in an SDK, one bundle at a time.
//!
//! A bundle's output, state, timers and metrics take effect together, once it has succeeded. At a barrier no bundle is
//! running, and the input that is left is stored. A stateful stage first processes all of its own, so that it has only
//! state by key to store.

use std::sync::Arc;

use arrow::array::Array;
use async_trait::async_trait;
use futures::TryStreamExt;
use serde::Deserialize;
use uuid::Uuid;
use weirline_model::{Batch, Now, Output, Snapshot, Stage, StageError, State, Timestamp};
use weirline_plan::{Encoding, Graph, Portable, SideInput, StageKind, Transform};
use weirline_proto::fn_api::FinalizeBundleRequest;
use weirline_proto::fn_api::instruction_request::Request;
use weirline_proto::pipeline::{MonitoringInfo, is_bounded};

use super::bundle_state::BundleState;
use super::pending::{self, BUNDLE_BYTES, Pending};
use super::stateful::Stateful;
use crate::bundle::Input;
use crate::elements;
use crate::harness::{Harness, Message};
use crate::metrics::Metrics;
use crate::processing_time::ProcessingTime;
use crate::processor::Processor;
use crate::side_input::SharedView;

/// The SDK keeps an instance of the DoFns for each bundle that waits to be finalized.
const MAX_UNFINALIZED: usize = 8;

pub(crate) struct Sdk {
    processor: Processor,
    outputs: Vec<Arc<Encoding>>,
    is_bounded: bool,
    pending: Pending,
    served: BundleState,
    /// Since the last barrier. The value of the thread's first key group has those from before.
    metrics: Metrics,
    /// Bundles that wait to hear of their commit, each with the number of commits that it needs.
    unfinalized: Vec<(u64, Arc<Harness>, String)>,
    barriers: u64,
    last_seen: Now,
    state: Box<dyn State>,
    is_restored: bool,
    has_changed: bool,
    /// Whether the last bundle was split before it had started on its first element.
    was_fruitless: bool,
}

impl Sdk {
    pub fn new(
        processor: Processor,
        (input, outputs): (&Arc<Encoding>, Vec<Arc<Encoding>>),
        views: Vec<SharedView>,
        clock: ProcessingTime,
        state: Box<dyn State>,
    ) -> Self {
        let stage = &processor.stage;
        let stateful = matches!(stage.kind, StageKind::Stateful { .. }).then(|| Stateful::new(stage, input, clock));
        let name = |side: &SideInput| (side.transform.clone(), side.id.clone());
        let side_inputs = stage.side_inputs.iter().map(name).zip(views).collect();
        Self {
            is_bounded: stage
                .descriptor
                .pcollections
                .values()
                .all(|any| any.is_bounded() != is_bounded::Enum::Unbounded),
            processor,
            outputs,
            pending: Pending::default(),
            served: BundleState { side_inputs, stateful, token: Uuid::new_v4() },
            metrics: Metrics::default(),
            unfinalized: Vec::new(),
            barriers: 0,
            last_seen: Now { watermark: Timestamp::MIN, epoch: 0, committed: 0, step: None },
            is_restored: state.bags_are_empty(),
            state,
            has_changed: false,
            was_fruitless: false,
        }
    }

    fn is_splittable(&self) -> bool {
        matches!(self.processor.stage.kind, StageKind::Splittable)
    }

    async fn begin(&mut self, now: Now) -> Result<(), StageError> {
        if !std::mem::replace(&mut self.is_restored, true) {
            let mut batches = self.state.read_restored().await?;
            while let Some(batch) = batches.try_next().await? {
                match &mut self.served.stateful {
                    Some(stateful) => stateful.load(&batch)?,
                    None => self.pending.load(&batch),
                }
            }
        }
        (self.last_seen, self.has_changed) = (now, true);
        Ok(())
    }

    fn has_side_inputs(&self) -> bool {
        self.served.side_inputs.iter().all(|(_, view)| view.borrow().is_filled())
    }

    /// While bounded input is still coming, it pays to wait for a whole bundle.
    fn has_elements_due(&self, now: Now) -> bool {
        let may_wait =
            self.is_bounded && now.watermark == Timestamp::MIN && now.step.is_none() && !self.is_splittable();
        self.has_side_inputs() && if may_wait { self.pending.bytes() >= BUNDLE_BYTES } else { self.pending.has_due() }
    }

    fn has_timers_due(&self, now: Now) -> bool {
        self.has_side_inputs() && self.served.stateful.as_ref().is_some_and(|stateful| stateful.has_due_timers(now))
    }

    async fn process_elements(&mut self, output: &mut Output) -> Result<(), StageError> {
        let parts = self.pending.take();
        let input = Input { elements: parts.iter().map(|part| part.elements.clone()).collect(), timers: Vec::new() };
        let taken = self.run(&input, pending::hold_of(&parts), output).await?;
        self.was_fruitless = taken == 0;
        self.pending.put_back(parts, taken);
        Ok(())
    }

    /// Returns how many of the elements were taken on.
    async fn run(&mut self, input: &Input, hold: Timestamp, output: &mut Output) -> Result<usize, StageError> {
        // Unbounded output is wanted soon. Bounded output can wait, but a checkpoint cannot.
        let is_in_the_way = || !self.was_fruitless && (!self.is_bounded || output.barrier_is_waiting());
        let completed = self.processor.run(input, &mut self.served, &is_in_the_way).await?;
        for (port, (stream, encoding)) in completed.outputs.into_iter().zip(&self.outputs).enumerate() {
            elements::split(stream, encoding)?.into_iter().for_each(|batch| output.emit(port, batch));
        }
        if let Some(stateful) = &mut self.served.stateful {
            stateful.commit(&completed.timers, self.last_seen)?;
        }
        completed.residuals.into_iter().for_each(|residual| self.pending.push_residual(residual, hold));
        self.metrics.add(completed.metrics);
        // A job in lockstep never resumes, so there a bundle is as good as committed.
        let needs = if self.last_seen.step.is_some() { 0 } else { self.barriers + 1 };
        self.unfinalized.extend(completed.to_finalize.map(|(harness, bundle)| (needs, harness, bundle)));
        Ok(completed.taken)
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

    fn save_metrics(&mut self) -> Result<(), StageError> {
        if !self.metrics.is_empty() {
            let group = self.state.key_groups().start;
            let mut metrics =
                self.state.value(group).and_then(|value| Metrics::deserialize(value).ok()).unwrap_or_default();
            metrics.merge(std::mem::take(&mut self.metrics));
            self.state.set_value(
                group,
                serde_json::to_value(metrics).map_err(|error| StageError::permanent(error.to_string()))?,
            );
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for Sdk {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.begin(now).await?;
        let elements = match &mut self.served.stateful {
            Some(stateful) => stateful.admit(elements::of(&batch), now)?,
            None => elements::of(&batch).clone(),
        };
        if elements.len() < batch.len() {
            let (stage, dropped) = (&self.processor.stage.descriptor.id, batch.len() - elements.len());
            tracing::warn!(stage, dropped, "elements came after their window's allowed lateness");
        }
        self.pending.push(elements);
        // Working here, and not in `produce`, is what slows the stages upstream.
        if self.pending.bytes() >= 2 * BUNDLE_BYTES && self.pending.has_due() {
            self.process_elements(output).await?;
        }
        Ok(())
    }

    fn hold(&self) -> Timestamp {
        let timers = self.served.stateful.as_ref().map_or(Timestamp::MAX, Stateful::hold);
        // This keeps the job from finishing, and no window from closing.
        let finalization = Timestamp(Timestamp::MAX.0 - i64::from(!self.unfinalized.is_empty()));
        if self.is_restored { self.pending.hold().min(timers).min(finalization) } else { Timestamp::MIN }
    }

    fn is_ready(&self, now: Now) -> bool {
        let can_finalize = self.unfinalized.iter().any(|(needs, ..)| *needs <= now.committed);
        !self.is_restored || can_finalize || self.has_elements_due(now) || self.has_timers_due(now)
    }

    fn wants_checkpoint(&self, now: Now) -> bool {
        let is_done = now.watermark > Timestamp::END_OF_GLOBAL_WINDOW && self.pending.is_empty();
        let waiting = self.unfinalized.iter().filter(|(needs, ..)| *needs > self.barriers).count();
        waiting >= if is_done { 1 } else { MAX_UNFINALIZED }
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.begin(now).await?;
        self.finalize(now).await;
        if !self.has_timers_due(now) {
            return if self.has_elements_due(now) { self.process_elements(output).await } else { Ok(()) };
        }
        // Timers come after the elements that were there before the watermark passed them, and before any later ones.
        while !self.pending.is_empty() {
            self.process_elements(output).await?;
        }
        if let Some(stateful) = self.served.stateful.as_mut().filter(|stateful| stateful.has_due_timers(now)) {
            let input = Input { elements: Vec::new(), timers: stateful.take_due_timers(now) };
            self.run(&input, Timestamp::MAX, output).await?;
        }
        Ok(())
    }

    async fn checkpoint(&mut self, output: &mut Output) -> Result<Snapshot, StageError> {
        while self.served.stateful.is_some() && !self.pending.is_empty() {
            self.process_elements(output).await?;
        }
        if std::mem::take(&mut self.has_changed) {
            match &mut self.served.stateful {
                Some(stateful) => {
                    stateful.collect_garbage(self.last_seen.watermark);
                    stateful.save()?.replace_bags(&mut *self.state).await?;
                }
                None => self.pending.save(&mut *self.state).await?,
            }
        }
        self.barriers += 1;
        self.save_metrics()?;
        self.state.snapshot().await
    }
}

/// The metrics of all the bundles that a checkpoint holds.
pub fn metrics<'a>(graph: &Graph, state_of: impl Fn(&str) -> Option<&'a Snapshot>) -> Vec<MonitoringInfo> {
    let stages = graph.steps.iter().filter(|step| matches!(step.transform, Transform::Portable(Portable::Sdk(_))));
    let values = stages.filter_map(|step| state_of(&step.name)).flat_map(|state| state.values.values());
    let mut total = Metrics::default();
    values.filter_map(|value| Metrics::deserialize(value).ok()).for_each(|metrics| total.merge(metrics));
    total.into_infos()
}
