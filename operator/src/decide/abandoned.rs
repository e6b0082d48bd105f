//! Which runs need cleaning up after: those of batch jobs that their own workers did not bring to an end.
//!
//! It is asked for once, when the run is given up, and nothing waits for it. A miss leaves only hidden files.

use k8s_openapi::api::batch::v1;
use serde::Deserialize;
use weirline_api::{Phase, PipelineJobSpec, PipelineJobStatus};
use weirline_control::MAX_FAILURES;

use crate::job::Job;
use crate::render::PodSet;
use crate::settings::Settings;
use crate::validate::validate;

/// For the run of `before`, given the status that follows it, which a deleted job does not have.
pub fn clean_up(
    job: &Job,
    before: &PipelineJobStatus,
    after: Option<&PipelineJobStatus>,
    settings: &Settings,
) -> Option<v1::Job> {
    let storage = before.storage.clone()?;
    let has_crashed = |status: &PipelineJobStatus| status.crashes.is_some_and(|c| c.in_a_row >= MAX_FAILURES.into());
    let is_abandoned = match after {
        Some(after) => after.run != before.run || after.phase == Some(Phase::Failed) && has_crashed(after),
        // The claim goes with the job, and only the state on it says where the sinks are.
        None => storage.claim_name.is_none(),
    };
    let has_started = before.phase != Some(Phase::Pending) || before.checkpoints.is_some() || before.crashes.is_some();
    if job.is_streaming() || before.is_finished() || !has_started || !is_abandoned {
        return None;
    }
    let pod_set = PodSet {
        job,
        valid: validate(PipelineJobSpec::deserialize(&job.spec).ok()?, settings).ok()?,
        number: before.pod_set?,
        storage,
        runner_image: before.runner_image.clone()?,
        graph_image: None,
        image_pull_policy: &settings.image_pull_policy,
        graph_hash: String::new(),
        resumes: false,
    };
    Some(pod_set.clean_up(after.is_none()))
}
