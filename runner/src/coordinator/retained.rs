//! Keeps a stream in pods from starting empty unasked.
//!
//! A stream's state outlives its job, and only a worker can look into the store. So the folder of the job's name holds
//! a document that names the last run to have started there, and a run with no state of its own reads that first.

use tokio::sync::watch;
use weirline_control::{FailureReason, Report, StoredRun, StreamConfig};
use weirline_state::{JobStore, Ledger, Progress};

use super::fault::{Fault, Setback};
use crate::protocol::Storage;

const DOCUMENT: &str = "last-run.json";

pub struct Stream {
    pub config: StreamConfig,
    pub pod_set: u32,
    /// Whether the operator knows that the run has state.
    pub resumes: bool,
}

impl Stream {
    /// Passes if the run has state in `own`, or may start with none.
    pub async fn admit(&self, own: &JobStore, report: &watch::Sender<Report>) -> Result<(), Setback> {
        let StreamConfig { url, state_id, empty_instead_of, .. } = &self.config;
        if Ledger::peek(own).await?.is_some() {
            return Ok(());
        }
        let last: Option<StoredRun> = open(url)?.get(DOCUMENT).await?;
        let has_started = last.as_ref().is_some_and(|last| last.state_id == *state_id);
        let other = last.filter(|last| !has_started && Some(&last.state_id) != empty_instead_of.as_ref());
        let retained = match other {
            Some(other) => self.unfinished(other).await?,
            None => None,
        };
        report.send_modify(|report| report.retained.clone_from(&retained));
        let (reason, message) = match retained {
            Some(StoredRun { state_id, .. }) => (
                FailureReason::RetainedState,
                format!(
                    "an earlier job of this name left the state {state_id}, and spec.restoreFrom must decide on it"
                ),
            ),
            None if has_started || self.resumes || report.borrow().checkpoints > 0 => (
                FailureReason::StateMissing,
                format!(
                    "{url} lacks the state that this job is to resume. Put it back or, to start with no state, set \
                     spec.restoreFrom to {{emptyInsteadOf: {state_id}}}"
                ),
            ),
            None => return Ok(()),
        };
        Err(Fault::new(reason, message, true).into())
    }

    /// Names this run as the last. It follows a claim, so the run has a manifest, and its pod set is the highest.
    pub async fn sign(&self) -> Result<(), Setback> {
        let StreamConfig { url, state_id, graph_hash, .. } = self.config.clone();
        Ok(open(&url)?.put(DOCUMENT, &StoredRun { state_id, graph_hash, pod_set: self.pod_set }).await?)
    }

    /// A run that has ended, has no checkpoint or has been removed leaves nothing to lose.
    async fn unfinished(&self, run: StoredRun) -> Result<Option<StoredRun>, Setback> {
        let job = Ledger::peek(&open(&format!("{}/{}", self.config.url, run.state_id))?).await?;
        let job = job.filter(|job| matches!(job.progress, Progress::Processing | Progress::Publishing));
        Ok(job.is_some_and(|job| job.checkpoints > 0).then_some(run))
    }
}

fn open(url: &str) -> Result<JobStore, Fault> {
    let stores = Storage::Url(url.into()).open();
    Ok(stores.map_err(|error| Fault::new(FailureReason::StorageFailed, format!("{error:#}"), true))?.state)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use weirline_state::Job;

    use super::*;

    fn stream(folder: &Path, state_id: &str) -> Stream {
        let (url, state_id) = (folder.display().to_string(), state_id.into());
        let config = StreamConfig { url, state_id, graph_hash: "g".into(), empty_instead_of: None };
        Stream { config, pod_set: 3, resumes: false }
    }

    fn store(stream: &Stream) -> JobStore {
        open(&format!("{}/{}", stream.config.url, stream.config.state_id)).unwrap()
    }

    async fn run(stream: &Stream, checkpoints: u64, progress: Progress) {
        let mut ledger = Ledger::claim(store(stream), stream.pod_set).await.unwrap();
        stream.sign().await.unwrap();
        ledger.commit(Job { checkpoints, progress, ..ledger.job().clone() }).await.unwrap();
    }

    async fn refusal(stream: &Stream) -> Option<(FailureReason, Option<StoredRun>)> {
        let report = watch::Sender::default();
        let Setback::Fault(fault) = stream.admit(&store(stream), &report).await.err()? else { panic!() };
        Some((fault.failure.reason, report.borrow().retained.clone()))
    }

    #[tokio::test]
    async fn a_new_run_waits_for_a_decision_that_names_the_retained_state() {
        let folder = tempfile::tempdir().unwrap();
        let (old, mut new) = (stream(folder.path(), "a/1"), stream(folder.path(), "b/1"));
        assert_eq!(refusal(&old).await, None);
        run(&old, 1, Progress::Processing).await;
        assert_eq!(refusal(&old).await, None);

        let found = StoredRun { state_id: "a/1".into(), graph_hash: "g".into(), pod_set: 3 };
        for decided in [None, Some("older/1".into())] {
            new.config.empty_instead_of = decided;
            assert_eq!(refusal(&new).await, Some((FailureReason::RetainedState, Some(found.clone()))));
        }
        new.config.empty_instead_of = Some("a/1".into());
        assert_eq!(refusal(&new).await, None);
    }

    #[tokio::test]
    async fn a_run_that_ended_or_never_had_a_checkpoint_is_in_nobodys_way() {
        for (checkpoints, progress) in [(0, Progress::Processing), (9, Progress::Succeeded)] {
            let folder = tempfile::tempdir().unwrap();
            run(&stream(folder.path(), "a/1"), checkpoints, progress).await;
            assert_eq!(refusal(&stream(folder.path(), "b/1")).await, None);
        }
    }

    #[tokio::test]
    async fn a_run_whose_state_has_gone_does_not_start_empty() {
        let folder = tempfile::tempdir().unwrap();
        let mut own = stream(folder.path(), "a/1");
        run(&own, 1, Progress::Processing).await;
        std::fs::remove_dir_all(folder.path().join("a")).unwrap();
        assert_eq!(refusal(&own).await, Some((FailureReason::StateMissing, None)));

        std::fs::remove_file(folder.path().join(DOCUMENT)).unwrap();
        own.resumes = true;
        assert_eq!(refusal(&own).await, Some((FailureReason::StateMissing, None)));
    }
}
