//! What is particular to a streaming job. Its state cannot be made again, so it is left behind only if the spec names it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use weirline_api::{Backlog, Late, PipelineJobSpec, PipelineJobStatus};
use weirline_control::{LATE_FOLDER, Report, StoredRun};

use super::signed;
use super::verdict::{Health, Verdict};

/// The first second of the year 1. The API server would refuse a status with an earlier time.
const EARLIEST: i64 = -62_135_596_800;

/// A runner that has just restored has yet to learn its backlog and watermark, so the last ones stand.
pub fn follow(status: &mut PipelineJobStatus, report: &Report) {
    let backlog = report.backlog.map(|left| Backlog { records: signed(left.records), bytes: signed(left.bytes) });
    status.backlog = backlog.or(status.backlog);
    if let Some(second) = report.watermark.map(|millis| millis.div_euclid(1000)) {
        status.watermark = Timestamp::from_second(second).ok().filter(|_| second >= EARLIEST).map(Time);
    }
    let storage = status.storage.as_ref().filter(|_| report.records.late > 0);
    status.late = storage
        .map(|storage| Late { records: signed(report.records.late), url: format!("{}/{LATE_FOLDER}", storage.url) });
}

pub fn has_state(status: &PipelineJobStatus) -> bool {
    state_id(status).is_some() && status.checkpoints > Some(0)
}

fn state_id(status: &PipelineJobStatus) -> Option<&str> {
    status.storage.as_ref()?.state_id.as_deref()
}

/// Whether the spec gives up the state of the current run.
pub fn starts_over(spec: &PipelineJobSpec, status: &PipelineJobStatus) -> bool {
    spec.empty_instead_of().is_some_and(|id| Some(id) == state_id(status))
}

/// Refuses a `restoreFrom` that a run which is under way would ignore.
pub fn check_restore(spec: &PipelineJobSpec, status: &PipelineJobStatus) -> Result<(), String> {
    match spec.restored_state().zip(state_id(status)) {
        Some((named, own)) if named != own && has_state(status) => Err(format!(
            "spec.restoreFrom.state: this job already has the state {own}, and cannot take {named}; remove restoreFrom"
        )),
        _ => Ok(()),
    }
}

/// Makes the retained run the job's own, if the spec asks for that. Returns the last pod set of that run, which fences
/// off all that are not higher.
pub fn take_over(
    status: &mut PipelineJobStatus,
    spec: &PipelineJobSpec,
    retained: &StoredRun,
    graph_hash: &str,
) -> Option<i32> {
    let is_wanted = spec.restored_state() == Some(&retained.state_id) && retained.graph_hash == graph_hash;
    let storage = status.storage.as_mut().filter(|_| is_wanted)?;
    let own = storage.state_id.as_deref().filter(|own| *own != retained.state_id)?;
    let pod_set = retained.pod_set.try_into().ok()?;
    storage.url = format!("{}{}", storage.url.strip_suffix(own)?, retained.state_id);
    storage.state_id = Some(retained.state_id.clone());
    Some(pod_set)
}

pub fn undecided(retained: &StoredRun, graph_hash: &str) -> Verdict {
    let id = &retained.state_id;
    let resume = if retained.graph_hash == graph_hash { "" } else { "put back the spec.graph that it had, and " };
    let message = format!(
        "An earlier job of this name left its state. To resume it, {resume}set spec.restoreFrom to {{state: {id}}}. To \
         start with no state, set spec.restoreFrom to {{emptyInsteadOf: {id}}}"
    );
    Verdict::new(Health::Stalled, "RetainedState", message)
}
