//! Runs the bundles of one fused stage on one thread, and retries those that fail: for ever, in a streaming job.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use weirline_control::MAX_FAILURES;
use weirline_model::{FailureReason, Gauge, StageError, Stall};
use weirline_plan::{EnvironmentKind, SdkStage};

use crate::FnApi;
use crate::bundle::{self, Completed, Failure, Input, StateServer};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub(crate) struct Processor {
    pub stage: Arc<SdkStage>,
    api: FnApi,
    thread: usize,
    permits: Arc<Semaphore>,
    /// Only a streaming job has stalls.
    stalls: Option<Gauge>,
}

impl Processor {
    pub fn new(stage: &Arc<SdkStage>, api: &FnApi, thread: usize, stalls: Option<Gauge>) -> Self {
        // A process takes seconds to start, so all start at once. If one cannot, its first bundle will say why.
        if !matches!(stage.environment.kind, EnvironmentKind::External { .. }) {
            api.start_early(thread, &stage.environment);
        }
        Self { stage: Arc::clone(stage), api: api.clone(), thread, permits: api.register(stage), stalls }
    }

    /// `is_in_the_way` says whether the bundle should hand back what it has not done yet.
    pub async fn run(
        &self,
        input: &Input,
        state: &mut dyn StateServer,
        is_in_the_way: &dyn Fn() -> bool,
    ) -> Result<Completed, StageError> {
        let _permit = self.permits.acquire().await;
        let (mut failures, mut backoff) = (0, FIRST_BACKOFF);
        loop {
            let harness = self.api.live_harness(self.thread, &self.stage.environment).await;
            let harness = harness.map_err(|error| StageError { of_worker: true, ..error })?;
            let (message, blamed) = match bundle::run(&harness, &self.stage, input, state, is_in_the_way).await {
                Ok(completed) => {
                    self.stalls.iter().filter(|_| failures > 1).for_each(|gauge| gauge.set_stall(None));
                    return Ok(completed);
                }
                Err(Failure::Runner(error)) => return Err(error),
                Err(Failure::Sdk { message, blamed }) => (message.trim_end().to_owned(), blamed),
            };
            state.roll_back();
            failures += 1;
            let step = failed_step(&self.stage, &message, blamed.as_ref());
            if self.stalls.is_none() && failures == MAX_FAILURES {
                return Err(StageError { step, count: failures, ..StageError::permanent(message) });
            }
            tracing::info!(step, "a bundle failed, and is tried again: {message}");
            if let Some(gauge) = self.stalls.as_ref().filter(|_| failures > 1) {
                gauge.set_stall(Some(Stall { reason: FailureReason::StepFailed, step, message, count: failures }));
                tokio::time::sleep(backoff).await;
                backoff = MAX_BACKOFF.min(backoff * 2);
            }
        }
    }
}

/// Python names the transform at the end of its message. Java logs an error in it.
fn failed_step(stage: &SdkStage, message: &str, blamed: Option<&String>) -> Option<String> {
    let named_at = |name: &str| message.rfind(&format!("[while running '{name}']"));
    let named =
        stage.descriptor.transforms.iter().filter_map(|(id, transform)| Some((named_at(&transform.unique_name)?, id)));
    let id = named.max().map(|(_, id)| id).or(blamed)?;
    stage.step_names.get(id).cloned()
}
