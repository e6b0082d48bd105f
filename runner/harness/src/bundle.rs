//! One try at one bundle. Nothing that it gives back counts unless it succeeds.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, BinaryArray};
use async_trait::async_trait;
use tokio::time::{Instant, sleep_until};
use weirline_model::StageError;
use weirline_plan::{SdkStage, StageKind, TimerFamily};
use weirline_proto::fn_api::instruction_request::Request;
use weirline_proto::fn_api::instruction_response::Response;
use weirline_proto::fn_api::process_bundle_request::CacheToken;
use weirline_proto::fn_api::process_bundle_split_request::DesiredSplit;
use weirline_proto::fn_api::{
    DelayedBundleApplication, Elements, ProcessBundleRequest, ProcessBundleResponse, ProcessBundleSplitRequest,
    StateRequest, StateResponse, elements, state_key, state_request, state_response,
};
use weirline_proto::pipeline::MonitoringInfo;

use crate::harness::{Harness, Instruction, Message};

/// A bundle's output waits in memory until it succeeds, so one that has this much is asked to stop.
const OUTPUT_BYTES: usize = 32 << 20;
/// A bundle is not asked to stop before it has had time to pay for its start.
const LEAST_TIME: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Input {
    pub elements: Vec<BinaryArray>,
    /// Encoded timers, for each of the stage's families.
    pub timers: Vec<Vec<u8>>,
}

/// The runner's side of a bundle's state.
#[async_trait(?Send)]
pub(crate) trait StateServer {
    fn cache_tokens(&self) -> Vec<CacheToken>;

    async fn serve(
        &mut self,
        key: state_key::Type,
        request: state_request::Request,
    ) -> Result<state_response::Response, StageError>;

    fn roll_back(&mut self);
}

pub(crate) struct Completed {
    /// A stream of windowed values for each sink.
    pub outputs: Vec<Vec<u8>>,
    /// A stream of timers for each family.
    pub timers: Vec<Vec<u8>>,
    /// How many of the input's elements it took on. The rest were split off.
    pub taken: usize,
    /// What is left of those that it took on.
    pub residuals: Vec<DelayedBundleApplication>,
    pub metrics: Vec<MonitoringInfo>,
    /// The bundle's id, if it wants to hear of its commit.
    pub to_finalize: Option<(Arc<Harness>, String)>,
}

pub(crate) enum Failure {
    Sdk {
        message: String,
        /// The transform that logged an error, if any did.
        blamed: Option<String>,
    },
    /// A state request could not be served. The state may be half fetched, so the bundle is not tried again on it.
    Runner(StageError),
}

pub(crate) fn timer_families(stage: &SdkStage) -> (&str, &[TimerFamily]) {
    match &stage.kind {
        StageKind::Stateful { transform, timer_families } => (transform, timer_families),
        StageKind::Plain | StageKind::Splittable => ("", &[]),
    }
}

pub(crate) async fn run(
    harness: &Arc<Harness>,
    stage: &SdkStage,
    input: &Input,
    state: &mut dyn StateServer,
    is_in_the_way: &dyn Fn() -> bool,
) -> Result<Completed, Failure> {
    let (process_bundle_descriptor_id, cache_tokens) = (stage.descriptor.id.clone(), state.cache_tokens());
    let request = ProcessBundleRequest { process_bundle_descriptor_id, cache_tokens, ..Default::default() };
    let mut instruction = harness.instruct(Request::ProcessBundle(request));
    send(harness, instruction.id(), stage, input);

    let families = timer_families(stage).1;
    let mut done = Completed {
        outputs: vec![Vec::new(); stage.sinks.len()],
        timers: vec![Vec::new(); families.len()],
        taken: input.elements.iter().map(Array::len).sum(),
        residuals: Vec::new(),
        metrics: Vec::new(),
        to_finalize: None,
    };
    let mut can_split = matches!(stage.kind, StageKind::Splittable) || done.taken > 1;
    // The end of each stream, the response, and that to a split.
    let mut awaited = stage.sinks.len() + families.len() + 1;
    let (started, mut is_running, mut blamed) = (Instant::now(), true, None);
    let mut next_look = started + LOOK_INTERVAL;
    while awaited > 0 {
        let message = tokio::select! {
            message = instruction.receive() => message,
            () = sleep_until(next_look), if can_split && is_running => {
                next_look = Instant::now() + LOOK_INTERVAL;
                let is_large = done.outputs.iter().map(Vec::len).sum::<usize>() >= OUTPUT_BYTES;
                if is_large || started.elapsed() >= LEAST_TIME && is_in_the_way() {
                    ask_to_stop(&mut instruction, stage, done.taken);
                    (can_split, awaited) = (false, awaited + 1);
                }
                continue;
            }
        };
        match message {
            None => return Err(Failure::Sdk { message: harness.cause_of_death().await, blamed }),
            Some(Message::Blame(transform)) => blamed = blamed.or(Some(transform)),
            Some(Message::State(request, replies)) => match serve(state, *request).await {
                Ok(response) => drop(replies.send(response)),
                Err(error) => return Err(Failure::Runner(error)),
            },
            Some(Message::Data(data)) => {
                if let Some(sink) = stage.sinks.iter().position(|sink| *sink == data.transform_id) {
                    done.outputs[sink].extend_from_slice(&data.data);
                    awaited -= usize::from(data.is_last);
                }
            }
            Some(Message::Timers(timers)) => {
                if let Some(family) = families.iter().position(|family| family.id == timers.timer_family_id) {
                    done.timers[family].extend_from_slice(&timers.timers);
                    awaited -= usize::from(timers.is_last);
                }
            }
            Some(Message::Response(response)) if response.instruction_id == instruction.id() => {
                let Some(Response::ProcessBundle(result)) = response.response.filter(|_| response.error.is_empty())
                else {
                    return Err(Failure::Sdk { message: response.error, blamed });
                };
                let ProcessBundleResponse { residual_roots, monitoring_infos, requires_finalization, .. } = result;
                done.residuals.extend(residual_roots);
                done.metrics = monitoring_infos;
                done.to_finalize = requires_finalization.then(|| (Arc::clone(harness), response.instruction_id));
                (is_running, awaited) = (false, awaited - 1);
            }
            // An SDK may fail to split, which leaves the bundle as it was.
            Some(Message::Response(response)) => {
                let split = match response.response {
                    Some(Response::ProcessBundleSplit(split)) => split,
                    _ => Default::default(),
                };
                done.taken = split
                    .channel_splits
                    .iter()
                    .fold(done.taken, |taken, at| taken.min(at.first_residual_element as usize));
                // Once a restriction has been cut, or the SDK will stop after this element, asking again gains nothing.
                can_split = split.residual_roots.is_empty()
                    && (split.channel_splits.is_empty() || matches!(stage.kind, StageKind::Splittable));
                done.residuals.extend(split.residual_roots);
                awaited -= 1;
            }
        }
    }
    Ok(done)
}

fn send(harness: &Harness, id: &str, stage: &SdkStage, input: &Input) {
    let data =
        |data, is_last| elements::Data { instruction_id: id.into(), transform_id: stage.source.clone(), data, is_last };
    for part in &input.elements {
        harness
            .data
            .send(Elements { data: vec![data(crate::elements::bytes(part).to_vec(), false)], timers: Vec::new() });
    }
    let (transform, families) = timer_families(stage);
    let timers = |family: &TimerFamily, timers, is_last| elements::Timers {
        instruction_id: id.into(),
        transform_id: transform.into(),
        timer_family_id: family.id.clone(),
        timers,
        is_last,
    };
    let fired = families.iter().zip(&input.timers).filter(|(_, fired)| !fired.is_empty());
    let fired = fired.map(|(family, fired)| timers(family, fired.clone(), false));
    let ends = families.iter().map(|family| timers(family, Vec::new(), true));
    harness.data.send(Elements { data: vec![data(Vec::new(), true)], timers: fired.chain(ends).collect() });
}

fn ask_to_stop(instruction: &mut Instruction, stage: &SdkStage, elements: usize) {
    let now = DesiredSplit {
        fraction_of_remainder: 0.0,
        allowed_split_points: Vec::new(),
        estimated_input_elements: elements as i64,
    };
    let (instruction_id, desired_splits) = (instruction.id().into(), [(stage.source.clone(), now)].into());
    instruction.follow_up(Request::ProcessBundleSplit(ProcessBundleSplitRequest { instruction_id, desired_splits }));
}

async fn serve(state: &mut dyn StateServer, request: StateRequest) -> Result<StateResponse, StageError> {
    let (Some(key), Some(asked)) = (request.state_key.and_then(|key| key.r#type), request.request) else {
        return Err(StageError::permanent("the SDK sent an incomplete state request"));
    };
    Ok(StateResponse { id: request.id, response: Some(state.serve(key, asked).await?), ..Default::default() })
}
