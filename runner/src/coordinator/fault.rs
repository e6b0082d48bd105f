//! Why an attempt ended early, and what to do about it.

use std::fmt;
use std::time::Duration;

use weirline_control::{Failure, FailureReason, MAX_FAILURES};
use weirline_model::StageError;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub failure: Failure,
    /// Whether another attempt may fare better.
    pub transient: bool,
}

#[derive(Debug, PartialEq)]
pub enum Setback {
    /// A worker's pod is gone or silent. That is the cluster's doing, and never counts against the job.
    WorkerLost(usize),
    Fenced,
    Fault(Fault),
}

/// What the verdict on a fault depends on.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    /// Whether somebody is waiting at a terminal, and can run the job again.
    pub attended: bool,
    /// Whether all the work is done, and only publishing is left.
    pub publishing: bool,
    pub streaming: bool,
}

/// Counts faults that have no checkpoint between them. An outage of the store is not held against what follows it.
#[derive(Debug, Default)]
pub struct Streak {
    last: Option<Failure>,
    of_storage: u32,
    others: u32,
}

impl Streak {
    /// Gives the fault the count of its kind.
    pub fn add(&mut self, fault: &mut Fault) {
        let count = if fault.is_of_storage() { &mut self.of_storage } else { &mut self.others };
        *count += 1;
        fault.failure.count = fault.failure.count.max(*count);
        self.last = Some(fault.failure.clone());
    }

    pub fn end(&mut self) {
        *self = Self::default();
    }

    /// The last fault, if it was not the first of its kind.
    pub fn repeated(&self) -> Option<Failure> {
        self.last.clone().filter(|failure| failure.count > 1)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    RetryAfter(Duration),
    /// Stop, but leave the checkpoint for a later run.
    GiveUp,
    Fail,
}

impl Fault {
    pub fn new(reason: FailureReason, message: String, transient: bool) -> Self {
        Self { failure: Failure { reason, step: None, message, count: 1 }, transient }
    }

    pub fn in_step(step: &str, StageError { message, transient, count, of_worker, .. }: StageError) -> Self {
        if of_worker {
            return Self::new(FailureReason::WorkerCrashed, message, transient);
        }
        let failure = Failure { reason: FailureReason::StepFailed, step: Some(step.into()), message, count };
        Self { failure, transient }
    }

    fn is_of_storage(&self) -> bool {
        self.failure.reason == FailureReason::StorageFailed
    }

    pub fn verdict(&self, Circumstances { attended, publishing, streaming }: Circumstances) -> Verdict {
        let faults = self.failure.count;
        // The first retry is at once, to keep the pause after a crash short.
        let retry = Verdict::RetryAfter(Duration::from_secs(u64::from(faults.saturating_sub(1)).pow(2).min(10)));
        let is_refusal = self.failure.reason == FailureReason::InvalidPipeline;
        match (self.transient, attended) {
            // A stream's state cannot be made again, so no fault ends it for good.
            (false, _) if streaming && (attended || is_refusal) => Verdict::GiveUp,
            _ if streaming && !(attended && is_refusal) => retry,
            (false, _) => Verdict::Fail,
            // Failing a job for an outage of its store, or at its very end, would only throw finished work away.
            (true, false) if self.is_of_storage() || publishing => retry,
            (true, true) if self.is_of_storage() => Verdict::GiveUp,
            (true, _) if faults < MAX_FAILURES => retry,
            (true, true) => Verdict::GiveUp,
            (true, false) => Verdict::Fail,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.failure.step {
            Some(step) => write!(out, "step {step}: {}", self.failure.message),
            None => out.write_str(&self.failure.message),
        }
    }
}

impl std::error::Error for Fault {}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<weirline_state::Error> for Setback {
    fn from(error: weirline_state::Error) -> Self {
        if matches!(error, weirline_state::Error::Fenced) {
            return Self::Fenced;
        }
        let StageError { message, transient, .. } = error.into();
        Fault::new(FailureReason::StorageFailed, message, transient).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(reason: FailureReason, transient: bool, attended: bool, publishing: bool, faults: u32) -> Verdict {
        let mut fault = Fault::new(reason, String::new(), transient);
        fault.failure.count = faults;
        fault.verdict(Circumstances { attended, publishing, streaming: false })
    }

    #[test]
    fn a_checkpoint_ends_a_streak_and_an_outage_is_no_part_of_one() {
        let [crash, outage] = [FailureReason::WorkerCrashed, FailureReason::StorageFailed]
            .map(|reason| Fault::new(reason, String::new(), true));
        let mut streak = Streak::default();
        let add = |streak: &mut Streak, fault: &Fault| {
            let mut fault = fault.clone();
            streak.add(&mut fault);
            fault.failure.count
        };
        assert_eq!([&crash, &outage, &outage, &crash].map(|fault| add(&mut streak, fault)), [1, 1, 2, 2]);
        streak.end();
        assert_eq!(add(&mut streak, &crash), 1);
    }

    #[test]
    fn no_fault_throws_a_streams_state_away() {
        let verdict = |reason, transient, attended| {
            let mut fault = Fault::new(reason, String::new(), transient);
            fault.failure.count = 1000;
            fault.verdict(Circumstances { attended, publishing: false, streaming: true })
        };
        let retry = Verdict::RetryAfter(Duration::from_secs(10));
        assert_eq!(verdict(FailureReason::StepFailed, false, false), retry);
        assert_eq!(verdict(FailureReason::StorageFailed, false, false), retry);
        assert_eq!(verdict(FailureReason::WorkerCrashed, true, true), retry);
        assert_eq!(verdict(FailureReason::StepFailed, false, true), Verdict::GiveUp);
        assert_eq!(verdict(FailureReason::InvalidPipeline, false, false), Verdict::GiveUp);
    }

    #[test]
    fn a_bad_record_fails_the_job_at_once() {
        assert_eq!(verdict(FailureReason::StepFailed, false, false, false, 1), Verdict::Fail);
    }

    #[test]
    fn the_fourth_crash_without_a_checkpoint_fails_the_job() {
        let crash = |faults| verdict(FailureReason::WorkerCrashed, true, false, false, faults);
        assert_eq!(crash(1), Verdict::RetryAfter(Duration::ZERO));
        assert!(matches!(crash(3), Verdict::RetryAfter(_)));
        assert_eq!(crash(4), Verdict::Fail);
    }

    #[test]
    fn a_pod_outlasts_an_outage_of_its_store_or_while_publishing() {
        let longest = Verdict::RetryAfter(Duration::from_secs(10));
        assert_eq!(verdict(FailureReason::StorageFailed, true, false, false, 1000), longest);
        assert_eq!(verdict(FailureReason::StepFailed, true, false, true, 1000), longest);
    }

    #[test]
    fn an_embedded_run_gives_up_on_an_outage_and_keeps_its_checkpoint() {
        assert_eq!(verdict(FailureReason::StorageFailed, true, true, false, 1), Verdict::GiveUp);
        assert_eq!(verdict(FailureReason::StepFailed, true, true, false, 4), Verdict::GiveUp);
    }
}
