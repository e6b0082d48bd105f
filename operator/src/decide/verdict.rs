//! One verdict on a job gives all its conditions, so they never disagree, and its Events.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use weirline_api::PipelineJobStatus;

const MAX_MESSAGE_BYTES: usize = 2048;
/// The API server refuses an Event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Starting,
    /// Something went wrong that a retry may cure.
    Recovering,
    Running,
    /// Someone has to act.
    Stalled,
    Complete,
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub health: Health,
    pub reason: String,
    pub message: String,
}

/// An Event.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn new(warning: bool, reason: &str, message: impl AsRef<str>) -> Self {
        Self { warning, reason: reason.into(), message: clip_to(message.as_ref(), MAX_NOTE_BYTES) }
    }
}

impl Verdict {
    pub fn new(health: Health, reason: &str, message: impl AsRef<str>) -> Self {
        Self { health, reason: reason.into(), message: clip(message.as_ref()) }
    }

    pub fn recorded_failure(status: &PipelineJobStatus) -> Self {
        let (reason, message) = status.condition("Failed").map_or(("Failed", ""), |c| (&c.reason, &c.message));
        Self::new(Health::Failed, reason, message)
    }

    /// A new reason or a new spec is worth an Event. A reworded message is not, and nor are the steps of a start.
    pub fn notice(&self, before: &PipelineJobStatus, after: &PipelineJobStatus) -> Option<Notice> {
        let same_reason = before.condition("Ready").is_some_and(|ready| ready.reason == self.reason);
        let warning = !matches!(self.health, Health::Running | Health::Complete);
        let edited = before.observed_generation != after.observed_generation;
        let news = !same_reason || before.is_finished() != after.is_finished() || (warning && edited);
        (news && self.health != Health::Starting).then(|| Notice::new(warning, &self.reason, &self.message))
    }
}

/// An invalid spec overrules the verdict on the run, except that `Failed` keeps a failure's cause.
pub fn set_conditions(status: &mut PipelineJobStatus, run: &Verdict, invalid: Option<&Verdict>, time: &Time) {
    use Health::*;
    let job = invalid.unwrap_or(run);
    let rows: [(&str, &Verdict, &[Health]); 5] = [
        ("Ready", job, &[Running, Complete]),
        ("Reconciling", job, &[Starting, Recovering]),
        ("Stalled", job, &[Stalled, Failed]),
        ("Complete", job, &[Complete]),
        ("Failed", if run.health == Failed { run } else { job }, &[Failed]),
    ];
    let condition = |(type_, verdict, true_when): (&str, &Verdict, &[Health])| {
        let holds = true_when.contains(&verdict.health);
        let value = if holds { "True" } else { "False" };
        let unchanged = status.condition(type_).filter(|old| old.status == value);
        Condition {
            type_: type_.into(),
            status: value.into(),
            reason: verdict.reason.clone(),
            message: if holds || type_ == "Ready" { verdict.message.clone() } else { String::new() },
            last_transition_time: unchanged.map_or(time, |old| &old.last_transition_time).clone(),
            // `kubectl wait` passes over a condition of an older generation.
            observed_generation: Some(status.observed_generation),
        }
    };
    status.conditions = rows.map(condition).into();
}

pub fn clip(text: &str) -> String {
    clip_to(text, MAX_MESSAGE_BYTES)
}

/// Drops the middle: a Java stack trace has its error first, and a Python traceback has it last.
fn clip_to(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let half = (bytes - 3) / 2;
    format!("{}...{}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
}
