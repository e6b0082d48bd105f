//! Runs the bundles of one fused stage on one thread, and retries those that fail.

use std::sync::Arc;

use tokio::sync::Semaphore;
use weirline_control::MAX_FAILURES;
use weirline_model::StageError;
use weirline_plan::{EnvironmentKind, SdkStage};

use crate::FnApi;
use crate::bundle::{self, Completed, Failure, Input, StateServer};

pub(crate) struct Processor {
    pub stage: Arc<SdkStage>,
    api: FnApi,
    thread: usize,
    permits: Arc<Semaphore>,
}

impl Processor {
    pub fn new(stage: &Arc<SdkStage>, api: &FnApi, thread: usize) -> Self {
        // A process takes seconds to start, so all start at once. If one cannot, its first bundle will say why.
        if !matches!(stage.environment.kind, EnvironmentKind::External { .. }) {
            api.start_early(thread, &stage.environment);
        }
        Self { stage: Arc::clone(stage), api: api.clone(), thread, permits: api.register(stage) }
    }

    /// `is_in_the_way` says whether the bundle should hand back what it has not done yet.
    pub async fn run(
        &self,
        input: &Input,
        state: &mut dyn StateServer,
        is_in_the_way: &dyn Fn() -> bool,
    ) -> Result<Completed, StageError> {
        let _permit = self.permits.acquire().await;
        let mut failures = 0;
        loop {
            let harness = self.api.live_harness(self.thread, &self.stage.environment).await;
            let harness = harness.map_err(|error| StageError { of_worker: true, ..error })?;
            let failure = match bundle::run(&harness, &self.stage, input, state, is_in_the_way).await {
                Ok(completed) => return Ok(completed),
                Err(failure) => failure,
            };
            state.roll_back();
            failures += 1;
            let step = failed_step(&self.stage, &failure);
            let message = failure.message.trim_end();
            if failures == MAX_FAILURES {
                return Err(StageError { step, count: failures, ..StageError::permanent(message) });
            }
            tracing::info!(step, "a bundle failed, and is tried again: {message}");
        }
    }
}

/// Python names the transform at the end of its message. Java logs an error in it.
fn failed_step(stage: &SdkStage, failure: &Failure) -> Option<String> {
    let named_at = |name: &str| failure.message.rfind(&format!("[while running '{name}']"));
    let named =
        stage.descriptor.transforms.iter().filter_map(|(id, transform)| Some((named_at(&transform.unique_name)?, id)));
    let id = named.max().map(|(_, id)| id).or(failure.blamed.as_ref())?;
    stage.step_names.get(id).cloned()
}
