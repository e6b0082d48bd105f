//! The run and the pod set that a spec calls for.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use weirline_api::{Phase, PipelineJobSpec, PipelineJobStatus, WorkerCounts};

use super::{Notice, stream};
use crate::job::Job;
use crate::observe::Observed;
use crate::render::{self, PodSet};
use crate::settings::Settings;
use crate::validate::validate;

/// Records them in status. An invalid spec changes nothing, so what runs goes on.
pub fn follow_spec<'a>(
    job: &'a Job,
    status: &mut PipelineJobStatus,
    observed: &Observed,
    settings: &'a Settings,
    time: &Time,
    notices: &mut Vec<Notice>,
) -> Result<Option<PodSet<'a>>, String> {
    let spec = PipelineJobSpec::deserialize(&job.spec).map_err(|error| format!("spec: {error}"))?;
    let graph_hash = digest(&spec.graph)?;
    let run_hash = Some(digest(&(&spec.graph, &spec.storage, spec.mode))?);
    let pod_settings = (&spec.workers, spec.autoscaling.initial_workers, &spec.checkpoint_interval);
    let pod_set_hash = Some(match &spec.restore_from {
        Some(restore_from) => digest(&(pod_settings, restore_from))?,
        None => digest(&pod_settings)?,
    });
    let run_changed = status.run_hash != run_hash || stream::starts_over(&spec, status);
    let pods_changed = status.pod_set_hash != pod_set_hash;
    if status.is_finished() && !run_changed && !pods_changed {
        return Ok(None);
    }
    let valid = validate(spec, settings)?;
    if status.phase == Some(Phase::Succeeded) && !run_changed {
        return Ok(None);
    }

    // A stream that has failed still has its state.
    let new_run = run_changed || status.is_finished() && !job.is_streaming();
    let run = status.run.unwrap_or(0) + i32::from(new_run);
    let mut next = if new_run { PipelineJobStatus::default() } else { status.clone() };
    stream::check_restore(&valid.spec, &next)?;
    let retained = observed.report.as_ref().and_then(|report| report.retained.as_ref());
    let inherited = retained.and_then(|retained| stream::take_over(&mut next, &valid.spec, retained, &graph_hash));
    let new_pods = new_run || pods_changed || inherited.is_some();

    // A stream's claim may hold state, which a store that the chart has named since would hide.
    let of_chart = settings.storage_url.as_ref().filter(|_| !(job.is_streaming() && observed.claim.is_some()));
    let store = valid.spec.storage.as_ref().map(|storage| &storage.url).or(of_chart);
    let pod_set = PodSet {
        job,
        number: status.pod_set.max(inherited).unwrap_or(0).saturating_add(new_pods.into()),
        storage: next.storage.get_or_insert_with(|| render::storage(job, store.map(String::as_str), run)).clone(),
        runner_image: next.runner_image.get_or_insert_with(|| settings.runner_image.clone()).clone(),
        graph_image: next.graph_image.clone(),
        image_pull_policy: &settings.image_pull_policy,
        graph_hash,
        resumes: stream::has_state(&next) || valid.spec.restored_state().is_some(),
        valid,
    };
    if new_pods {
        pod_set.check_storage()?;
        let with = format!("{} x {}", pod_set.workers(), pod_set.valid.spec.workers.machine_type);
        notices.push(if new_run {
            Notice::new(false, "RunStarted", format!("Run {run} starts on {with}"))
        } else if inherited.is_some() {
            Notice::new(false, "StateRestored", format!("Run {run} resumes from {}, on {with}", pod_set.storage.url))
        } else {
            Notice::new(false, "PodsReplaced", format!("Run {run} goes on from its last checkpoint, on {with}"))
        });
        *status = PipelineJobStatus {
            observed_generation: status.observed_generation,
            conditions: std::mem::take(&mut status.conditions),
            phase: Some(Phase::Pending),
            workers: Some(WorkerCounts { current: 0, desired: pod_set.workers() }),
            failed_step: None,
            crashes: None,
            start_time: next.start_time.take().or(Some(time.clone())),
            completion_time: None,
            run: Some(run),
            run_hash,
            pod_set: Some(pod_set.number),
            pod_set_hash,
            ..next
        };
    }
    Ok(Some(pod_set))
}

fn digest(value: &impl Serialize) -> Result<String, String> {
    let json = serde_json::to_vec(value).map_err(|error| format!("spec: {error}"))?;
    Ok(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&json)))
}
