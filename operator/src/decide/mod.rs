//! What to do about one job: a pure function of its spec, its status, what was observed and the time.
//!
//! Status holds the intent (the run, the pod set, the store and the images) and children's names follow from it, so
//! deciding again, after a crash or from a stale cache, asks for the same children.

mod pods;
#[cfg(test)]
mod tests;
mod verdict;
mod writes;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weirline_api::{FailedStep, Phase, PipelineJobSpec, PipelineJobStatus, Records, WorkerCounts};
use weirline_control::{Failure, FailureReason, JobState, MAX_FAILURES, Report};

pub use pods::is_overdue;
use pods::{Ending, Workers};
pub use verdict::Notice;
use verdict::{Health, Verdict, clip};
pub use writes::Write;

use crate::job::Job;
use crate::observe::{Attempt, Observed};
use crate::render::{self, PodSet};
use crate::settings::Settings;
use crate::validate::validate;

/// How often numbers alone may cause a write of status.
const REFRESH: Duration = Duration::from_secs(60);
/// While pods are missing or pending, time and Events matter too, and no watch tells of those.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
const LOOK_AGAIN_STALLED: Duration = Duration::from_secs(5);

const LONG_LIFE: Duration = Duration::from_secs(10 * 60);

const REFUSED: &str = "CreateRefused";

#[derive(Debug)]
pub struct Decision<'a> {
    /// To be written before anything else.
    pub status: PipelineJobStatus,
    /// In order: each may rely on those before it.
    pub writes: Vec<Write>,
    /// What the writes create. There is none for a finished job or an invalid spec.
    pub pod_set: Option<PodSet<'a>>,
    pub notices: Vec<Notice>,
    /// When to decide again if nothing changes.
    pub again: Option<Duration>,
}

pub fn decide<'a>(
    job: &'a Job,
    before: &PipelineJobStatus,
    observed: &Observed,
    settings: &'a Settings,
    now: Timestamp,
) -> Decision<'a> {
    let mut decision = Decision { status: before.clone(), writes: vec![], pod_set: None, notices: vec![], again: None };
    if job.metadata.deletion_timestamp.is_some() {
        // The garbage collector is taking the children.
        return decision;
    }
    let Decision { status, writes, notices, .. } = &mut decision;
    // Kubernetes keeps whole seconds, and a status that differed from its stored form would be written for ever.
    let time = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    status.observed_generation = job.metadata.generation.unwrap_or_default();

    // The pods that ran have their say before an edit does: a job that has succeeded must not run again.
    let ended = follow_run(status, &Workers::of(job, status, observed), observed.report.as_ref(), &time);
    let plan = follow_spec(job, status, settings, &time, notices);
    let workers = Workers::of(job, status, observed);
    let report = observed.report.as_ref().filter(|_| status.pod_set == before.pod_set);

    let problem = workers.problem(&observed.events, now);
    *writes = writes::clean_up(job, status, &workers, observed, now);
    if let Ok(Some(pod_set)) = &plan {
        let remount = problem.as_ref().is_some_and(|problem| problem.reason == pods::MOUNT_FAILED);
        writes.extend(writes::build(pod_set, &workers, observed, remount, now, notices));
    }
    let refusal = refusal(&observed.attempt, before, !writes.is_empty() && status.pod_set == before.pod_set);

    let run_verdict = match status.phase {
        Some(Phase::Succeeded) => Verdict::new(Health::Complete, "Succeeded", "All output is published"),
        Some(Phase::Failed) => ended.unwrap_or_else(|| Verdict::recorded_failure(before)),
        _ => progress(status, &workers, report, refusal.or(problem)),
    };
    let invalid = plan.as_ref().err().map(|message| Verdict::new(Health::Stalled, "InvalidSpec", message));
    verdict::set_conditions(status, &run_verdict, invalid.as_ref(), &time);
    let verdict = invalid.unwrap_or(run_verdict);
    notices.extend(verdict.notice(before, status));

    let has_pods_leaving = observed.pods.iter().any(|pod| pod.metadata.deletion_timestamp.is_some());
    let unsettled = has_pods_leaving || !status.is_finished() && workers.running() < workers.desired;
    let look_again = if verdict.health == Health::Stalled { LOOK_AGAIN_STALLED } else { LOOK_AGAIN };
    let refresh = hold_numbers(status, before, &time);
    decision.pod_set = plan.ok().flatten();
    decision.again = [unsettled.then_some(look_again), refresh].into_iter().flatten().min();
    decision
}

/// Takes in the numbers and the crashes of an unfinished run, and its end. Returns the verdict if it has just failed.
fn follow_run(
    status: &mut PipelineJobStatus,
    workers: &Workers,
    polled: Option<&Report>,
    time: &Time,
) -> Option<Verdict> {
    if status.is_finished() || status.run.is_none() {
        return None;
    }
    status.graph_image = status.graph_image.take().or_else(|| workers.graph_image());
    let ending = workers.ending();
    let report = if let Some(Ending::Report(last)) = &ending { Some(last) } else { polled };
    // A runner that is starting has not restored its counts yet.
    if let Some(Report { records, is_portable, checkpoints, restarts, .. }) =
        report.filter(|r| r.state != JobState::Starting)
    {
        let [read, written, errors] = [records.read, records.written, records.errors].map(signed);
        status.records = (!is_portable).then_some(Records { read, written, errors });
        (status.checkpoints, status.restarts) = (Some(signed(*checkpoints)), Some(signed(*restarts)));
    }
    if let Some(report) = report {
        status.failed_step = report.retrying.as_ref().and_then(failed_step);
    }
    let crash_loop = count_crashes(status, workers);

    let failure = match (report.map(|report| &report.state), &ending) {
        (Some(JobState::Succeeded), _) => {
            status.failed_step = None;
            None
        }
        (Some(JobState::Failed(failure)), _) => {
            status.failed_step = failed_step(failure);
            let Verdict { health, reason, message } = runner_failure(Health::Failed, failure);
            let aside = workers.sdk_out_of_memory().map(|crash| format!("\n{}", crash.as_aside()));
            Some(Verdict::new(health, &reason, message + &aside.unwrap_or_default()))
        }
        (_, Some(Ending::Failure(verdict))) => Some(verdict.clone()),
        _ => Some(crash_loop?),
    };
    status.phase = Some(if failure.is_some() { Phase::Failed } else { Phase::Succeeded });
    status.completion_time = Some(time.clone());
    status.workers = Some(WorkerCounts::default());
    failure
}

/// Counts one crash each time the worst pod's tally is seen to rise. So a node that takes all the workers down counts
/// once, and so do crashes that the operator missed, between which there may have been checkpoints.
fn count_crashes(status: &mut PipelineJobStatus, workers: &Workers) -> Option<Verdict> {
    let worst = workers.worst_crash();
    let (tally, checkpoints) = (worst.as_ref().map_or(0, |crash| crash.tally), status.checkpoints.unwrap_or(0));
    let crashes = if tally > 0 { status.crashes.get_or_insert_default() } else { status.crashes.as_mut()? };
    if tally > crashes.worst_pod {
        // Where no report has ever come, checkpoints are unknown, and a long life has to stand for them.
        let ran_long = status.checkpoints.is_none() && worst.as_ref().is_some_and(|crash| crash.life() >= LONG_LIFE);
        crashes.in_a_row = if ran_long || checkpoints > crashes.at_checkpoint { 1 } else { crashes.in_a_row + 1 };
        crashes.at_checkpoint = checkpoints;
    }
    crashes.worst_pod = tally;
    worst.filter(|_| crashes.in_a_row >= MAX_FAILURES.into()).map(|crash| crash.verdict(Health::Failed))
}

/// Records the run and the pod set that the spec calls for. An invalid spec changes nothing, so what runs goes on.
fn follow_spec<'a>(
    job: &'a Job,
    status: &mut PipelineJobStatus,
    settings: &'a Settings,
    time: &Time,
    notices: &mut Vec<Notice>,
) -> Result<Option<PodSet<'a>>, String> {
    let spec = PipelineJobSpec::deserialize(&job.spec).map_err(|error| format!("spec: {error}"))?;
    let run_hash = digest(&(&spec.graph, &spec.storage, spec.mode))?;
    let pod_set_hash = digest(&(&spec.workers, spec.autoscaling.initial_workers, &spec.checkpoint_interval))?;
    let (graph_changed, pods_changed) = (status.run_hash != run_hash, status.pod_set_hash != pod_set_hash);
    if status.is_finished() && !graph_changed && !pods_changed {
        return Ok(None);
    }
    let valid = validate(spec, settings)?;
    if status.phase == Some(Phase::Succeeded) && !graph_changed {
        return Ok(None);
    }

    let new_run = graph_changed || status.is_finished();
    let run = status.run.unwrap_or(0) + i32::from(new_run);
    let store = valid.spec.storage.as_ref().map(|storage| &storage.url).or(settings.storage_url.as_ref());
    let mut next = if new_run { PipelineJobStatus::default() } else { status.clone() };
    let pod_set = PodSet {
        job,
        number: status.pod_set.unwrap_or(0) + i32::from(new_run || pods_changed),
        storage: next.storage.get_or_insert_with(|| render::storage(job, store.map(String::as_str), run)).clone(),
        runner_image: next.runner_image.get_or_insert_with(|| settings.runner_image.clone()).clone(),
        graph_image: next.graph_image.clone(),
        image_pull_policy: &settings.image_pull_policy,
        valid,
    };
    if new_run || pods_changed {
        pod_set.check_storage()?;
        let with = format!("{} x {}", pod_set.workers(), pod_set.valid.spec.workers.machine_type);
        notices.push(if new_run {
            Notice::new(false, "RunStarted", format!("Run {run} starts on {with}"))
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
            run: Some(run),
            run_hash,
            pod_set: Some(pod_set.number),
            pod_set_hash,
            ..next
        };
    }
    Ok(Some(pod_set))
}

/// Only the next attempt can tell whether a refusal still holds. Until then it stands, or status would flap.
fn refusal(attempt: &Attempt, before: &PipelineJobStatus, tries_again: bool) -> Option<Verdict> {
    let message = match attempt {
        Attempt::Accepted => return None,
        Attempt::Refused(why) => format!("The API server refused: {why}. The job goes on when the cause is gone"),
        Attempt::NotYet => before.condition("Ready").filter(|c| tries_again && c.reason == REFUSED)?.message.clone(),
    };
    Some(Verdict::new(Health::Stalled, REFUSED, message))
}

/// Sets the phase of an unfinished run, and says how it is doing.
fn progress(
    status: &mut PipelineJobStatus,
    workers: &Workers,
    report: Option<&Report>,
    problem: Option<Verdict>,
) -> Verdict {
    let (current, desired) = (workers.running(), workers.desired);
    let was_running = status.phase == Some(Phase::Running);
    let running = current == desired && report.map_or(was_running, |report| report.state == JobState::Running);
    status.workers = Some(WorkerCounts { current, desired });
    status.phase = Some(match current {
        0 => Phase::Pending,
        _ if running => Phase::Running,
        _ => Phase::Starting,
    });

    if let Some(problem) = problem {
        return problem;
    }
    match (report.and_then(|report| report.retrying.as_ref()), current < desired) {
        (Some(failure @ Failure { reason: FailureReason::StorageFailed, .. }), _)
        | (Some(failure @ Failure { reason: FailureReason::WorkersMissing, .. }), false) => {
            runner_failure(Health::Stalled, failure)
        }
        (Some(failure), _) => runner_failure(Health::Recovering, failure),
        (None, true) => {
            Verdict::new(Health::Starting, "WaitingForPods", format!("{current} of {desired} workers are running"))
        }
        (None, false) if running => Verdict::new(Health::Running, "Running", "The workers are processing"),
        (None, false) if report.is_some() => {
            Verdict::new(Health::Starting, "Starting", "The workers are building the graph and joining each other")
        }
        (None, false) => Verdict::new(Health::Starting, "Starting", "Waiting for worker 0 to answer the operator"),
    }
}

/// Puts the old numbers back if they are all that changed and are recent. Returns how long they still stand.
fn hold_numbers(status: &mut PipelineJobStatus, before: &PipelineJobStatus, time: &Time) -> Option<Duration> {
    let PipelineJobStatus { records, checkpoints, restarts, .. } = *before;
    let held = PipelineJobStatus { records, checkpoints, restarts, ..status.clone() };
    if held == *status || status.checkpoints.is_none() {
        return None;
    }
    let age = before.refresh_time.as_ref().map_or(REFRESH, |refreshed| pods::age(refreshed, time.0));
    // That the first records have been read is news.
    let first_records = records.is_none_or(|old| old.read == 0) && status.records.is_some_and(|new| new.read > 0);
    if held == *before && age < REFRESH && !first_records {
        *status = held;
        return Some(REFRESH - age);
    }
    status.refresh_time = Some(time.clone());
    None
}

fn runner_failure(health: Health, Failure { reason, step, message, .. }: &Failure) -> Verdict {
    let retrying = if health == Health::Failed { "" } else { "Retrying: " };
    let step = step.as_ref().filter(|step| !message.contains(*step)).map(|step| format!("step {step}: "));
    Verdict::new(health, &format!("{reason:?}"), format!("{retrying}{}{message}", step.unwrap_or_default()))
}

fn failed_step(failure: &Failure) -> Option<FailedStep> {
    Some(FailedStep {
        name: clip(failure.step.as_ref()?),
        message: clip(&failure.message),
        count: failure.count.into(),
    })
}

fn digest(value: &impl Serialize) -> Result<Option<String>, String> {
    let json = serde_json::to_vec(value).map_err(|error| format!("spec: {error}"))?;
    Ok(Some(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&json))))
}

fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
