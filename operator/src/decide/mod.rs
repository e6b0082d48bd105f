//! What to do about one job: a pure function of its spec, its status, what was observed and the time.
//!
//! Status holds the intent (the run, the pod set, the store and the images) and children's names follow from it, so
//! deciding again, after a crash or from a stale cache, asks for the same children.

mod abandoned;
mod intent;
mod pods;
mod stream;
#[cfg(test)]
mod tests;
mod verdict;
mod writes;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use weirline_api::{FailedStep, Phase, PipelineJobStatus, Records, WorkerCounts};
use weirline_control::{Failure, FailureReason, JobState, MAX_FAILURES, Report};

pub use abandoned::clean_up;
pub use pods::is_overdue;
use pods::{Crash, Ending, Workers};
pub use verdict::Notice;
use verdict::{Health, Verdict, clip};
pub use writes::Write;

use crate::job::Job;
use crate::observe::{Attempt, Observed};
use crate::render::PodSet;
use crate::settings::Settings;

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
    let ended = follow_run(job, status, &Workers::of(job, status, observed), observed.report.as_ref(), &time);
    let plan = intent::follow_spec(job, status, observed, settings, &time, notices);
    let workers = Workers::of(job, status, observed);
    let report = observed.report.as_ref().filter(|_| status.pod_set == before.pod_set);

    let problem = workers.problem(&observed.events, now);
    *writes = writes::clean_up(job, status, &workers, observed, now);
    let pod_set = plan.as_ref().ok().and_then(Option::as_ref);
    if let Some(pod_set) = pod_set {
        let remount = problem.as_ref().is_some_and(|problem| problem.reason == pods::MOUNT_FAILED);
        writes.extend(writes::build(pod_set, &workers, observed, remount, now, notices));
    }
    let refusal = refusal(&observed.attempt, before, !writes.is_empty() && status.pod_set == before.pod_set);

    let run_verdict = match status.phase {
        Some(Phase::Succeeded) => Verdict::new(Health::Complete, "Succeeded", "All output is published"),
        Some(Phase::Failed) => ended.unwrap_or_else(|| Verdict::recorded_failure(before)),
        _ => {
            let crashing = crash_loop(status, &workers).map(|crash| crash.verdict(Health::Stalled));
            let retained = report.and_then(|report| report.retained.as_ref()).zip(pod_set);
            let undecided = retained.map(|(retained, pod_set)| stream::undecided(retained, &pod_set.graph_hash));
            progress(job, status, &workers, report, refusal.or(crashing).or(problem).or(undecided))
        }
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
    job: &Job,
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
    let report = if let Some(Ending::Report(last)) = &ending { Some(&**last) } else { polled };
    // A runner that is starting has not restored its counts yet.
    if let Some(report @ Report { records, is_portable, checkpoints, restarts, .. }) =
        report.filter(|r| r.state != JobState::Starting)
    {
        let [read, written, errors] = [records.read, records.written, records.errors].map(signed);
        status.records = (!is_portable).then_some(Records { read, written, errors });
        (status.checkpoints, status.restarts) = (Some(signed(*checkpoints)), Some(signed(*restarts)));
        if job.is_streaming() {
            stream::follow(status, report);
        }
    }
    if let Some(report) = report {
        status.failed_step = report.retrying.as_ref().and_then(failed_step);
    }
    count_crashes(status, workers);

    let failure = match (report.map(|report| &report.state), &ending) {
        (Some(JobState::Succeeded), _) => {
            (status.failed_step, status.backlog, status.watermark) = (None, None, None);
            None
        }
        (Some(JobState::Failed(failure)), _) => {
            status.failed_step = failed_step(failure);
            let Verdict { health, reason, message } = runner_failure(Health::Failed, failure);
            let aside = workers.sdk_out_of_memory().map(|crash| format!("\n{}", crash.as_aside()));
            Some(Verdict::new(health, &reason, message + &aside.unwrap_or_default()))
        }
        (_, Some(Ending::Failure(verdict))) => Some(verdict.clone()),
        _ if job.is_streaming() => return None,
        _ => Some(crash_loop(status, workers)?.verdict(Health::Failed)),
    };
    status.phase = Some(if failure.is_some() { Phase::Failed } else { Phase::Succeeded });
    status.completion_time = Some(time.clone());
    status.workers = Some(WorkerCounts::default());
    failure
}

/// Counts one crash each time the worst pod's tally is seen to rise. So a node that takes all the workers down counts
/// once, and so do crashes that the operator missed, between which there may have been checkpoints.
fn count_crashes(status: &mut PipelineJobStatus, workers: &Workers) {
    let worst = workers.worst_crash();
    let (tally, checkpoints) = (worst.as_ref().map_or(0, |crash| crash.tally), status.checkpoints.unwrap_or(0));
    if tally == 0 && status.crashes.is_none() {
        return;
    }
    let crashes = status.crashes.get_or_insert_default();
    if tally > crashes.worst_pod {
        // Where no report has ever come, checkpoints are unknown, and a long life has to stand for them.
        let ran_long = status.checkpoints.is_none() && worst.as_ref().is_some_and(|crash| crash.life() >= LONG_LIFE);
        crashes.in_a_row = if ran_long || checkpoints > crashes.at_checkpoint { 1 } else { crashes.in_a_row + 1 };
        crashes.at_checkpoint = checkpoints;
    }
    crashes.worst_pod = tally;
}

/// The last of too many crashes, until a checkpoint follows it.
fn crash_loop<'a>(status: &PipelineJobStatus, workers: &Workers<'a>) -> Option<Crash<'a>> {
    let crashes = status.crashes.filter(|crashes| crashes.in_a_row >= MAX_FAILURES.into())?;
    workers.worst_crash().filter(|_| status.checkpoints.unwrap_or(0) <= crashes.at_checkpoint)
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
    job: &Job,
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
        (Some(failure), lacks_pods) => {
            use FailureReason::*;
            let stalls = match failure.reason {
                StorageFailed | StepBlocked | OffsetsDeleted | RetainedState | StateMissing => true,
                WorkersMissing => !lacks_pods,
                // These soon fail a batch job, and a stream may retry them for ever.
                InvalidPipeline | StepFailed | WorkerCrashed => job.is_streaming() && failure.count > 1,
            };
            runner_failure(if stalls { Health::Stalled } else { Health::Recovering }, failure)
        }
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
    let PipelineJobStatus { records, backlog, watermark, late, checkpoints, restarts, .. } = before.clone();
    let mut held = PipelineJobStatus { records, backlog, watermark, late, checkpoints, restarts, ..status.clone() };
    // A stream may retry for days.
    if let (Some(step), Some(old)) = (&mut held.failed_step, &before.failed_step)
        && old.count >= MAX_FAILURES.into()
    {
        step.count = old.count;
    }
    if held == *status || status.checkpoints.is_none() {
        return None;
    }
    let age = before.refresh_time.as_ref().map_or(REFRESH, |refreshed| pods::age(refreshed, time.0));
    if held == *before && age < REFRESH && firsts(before) == firsts(status) {
        *status = held;
        return Some(REFRESH - age);
    }
    status.refresh_time = Some(time.clone());
    None
}

/// The first of each of these is news.
fn firsts(status: &PipelineJobStatus) -> [bool; 5] {
    let has_read = status.records.is_some_and(|records| records.read > 0);
    [has_read, stream::has_state(status), status.backlog.is_some(), status.watermark.is_some(), status.late.is_some()]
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

fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
