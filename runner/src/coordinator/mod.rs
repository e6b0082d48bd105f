//! The coordinator, which alone commits checkpoints and publishes output.
//!
//! It holds nothing that matters: each attempt claims the store, reads there where the job stands, and takes the steps
//! that are left. So a crash at any point is the same as any other retry.

mod checkpoints;
mod counts;
mod fault;
mod job;
mod pulse;
mod retained;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use weirline_control::{CONTROL_PORT, Failure, FailureReason, JobState, Mode, Mount, Report};
use weirline_state::{JobStore, Progress};

use self::checkpoints::{Run, patiently};
pub use self::fault::Fault;
use self::fault::{Circumstances, Setback, Streak, Verdict};
pub use self::job::discard;
use self::job::{ClaimedJob, announce};
pub use self::retained::Stream;
use self::workers::{Lobby, Workers};
use crate::protocol::{Storage, Stores, ToWorker};
use crate::source::Source;

/// How long workers may take to join before the report says who is missing.
const JOIN_PATIENCE: Duration = Duration::from_secs(60);
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Config {
    pub source: Arc<Source>,
    pub mode: Mode,
    pub storage: Storage,
    pub workers: usize,
    pub threads: usize,
    pub checkpoint_interval: Duration,
    /// An embedded run has none.
    pub pod: Option<Pod>,
}

pub struct Pod {
    pub pod_set: u32,
    /// Where the other workers can join.
    pub address: SocketAddr,
    pub mounts: Vec<Mount>,
    pub sdk_mounts: Vec<Mount>,
    pub stream: Option<Stream>,
}

/// The document in the job's store that holds the coordinator's address.
pub fn address_document(pod_set: u32) -> String {
    format!("coordinator-{pod_set}.json")
}

pub enum Outcome {
    Succeeded,
    /// It had succeeded before this coordinator started.
    AlreadySucceeded,
    Failed(Fault),
    /// Another coordinator has the job now.
    Fenced,
}

pub struct Coordinator {
    config: Config,
    stores: Stores,
    lobby: Lobby,
    report: watch::Sender<Report>,
    streak: Streak,
    /// These two are of the current attempt, and are kept here so that `abandon` finds them after a cancelled `run`.
    job: Option<ClaimedJob>,
    workers: Option<Workers>,
}

impl Coordinator {
    pub fn new(config: Config, stores: Stores, joins: UnboundedReceiver<(usize, ToWorker)>) -> Self {
        let (lobby, report) = (Lobby::new(joins, config.workers), watch::Sender::default());
        Self { config, stores, lobby, report, streak: Streak::default(), job: None, workers: None }
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.report.subscribe()
    }

    pub async fn run(&mut self) -> Outcome {
        let source = Arc::clone(&self.config.source);
        let outcome = tokio::select! {
            outcome = self.attempt_until_done() => outcome,
            () = source.cancelled() => {
                self.abandon(Fault::new(FailureReason::StepFailed, "its program cancelled the job".into(), false)).await
            }
        };
        let outcome = source.conclude(outcome).await;
        self.report.send_modify(|report| {
            (report.retrying, report.backlog, report.watermark) = (None, None, None);
            match &outcome {
                Outcome::Succeeded | Outcome::AlreadySucceeded => report.state = JobState::Succeeded,
                Outcome::Failed(fault) => {
                    report.state = JobState::Failed(fault.failure.clone());
                    if self.config.mode == Mode::Batch {
                        report.records.written = 0;
                    }
                }
                Outcome::Fenced => {}
            }
        });
        outcome
    }

    /// Whether some of its steps run in an SDK.
    pub fn is_portable(&self) -> bool {
        self.job.as_ref().is_some_and(ClaimedJob::is_portable)
    }

    /// Whether the work is done, and only publishing is left.
    pub fn is_publishing(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.ledger.job().progress == Progress::Publishing)
    }

    /// Ends a job that will never be resumed, so that it leaves nothing beside its output.
    pub async fn abandon(&mut self, fault: Fault) -> Outcome {
        self.dismiss_workers().await;
        if let Some(job) = self.job.as_mut().filter(|job| job.ledger.job().progress != Progress::Succeeded) {
            if let Err(error) = job.keep_committed().await {
                tracing::warn!("the job is left as it is, since some committed files are still staged: {error}");
                return Outcome::Failed(fault);
            }
            match job.end(Progress::Failed(fault.failure.clone())).await {
                Ok(()) => {}
                Err(weirline_state::Error::Fenced) => return Outcome::Fenced,
                Err(error) => tracing::warn!("the job's failure is not recorded: {error}"),
            }
        }
        Outcome::Failed(fault)
    }

    async fn attempt_until_done(&mut self) -> Outcome {
        loop {
            let result = self.attempt().await;
            self.dismiss_workers().await;
            let mut fault = match result {
                Ok(outcome) => return outcome,
                Err(Setback::Fenced) => return Outcome::Fenced,
                Err(Setback::Fault(fault)) => fault,
                Err(Setback::WorkerLost(index)) => {
                    tracing::warn!("worker {index} is gone; going back to the last checkpoint");
                    self.report.send_modify(|report| report.state = JobState::Starting);
                    continue;
                }
            };
            self.streak.add(&mut fault);
            let (publishing, streaming) = (self.is_publishing(), self.config.mode == Mode::Streaming);
            match fault.verdict(Circumstances { attended: self.config.pod.is_none(), publishing, streaming }) {
                Verdict::Fail => return self.abandon(fault).await,
                Verdict::GiveUp => return Outcome::Failed(fault),
                Verdict::RetryAfter(pause) => {
                    tracing::warn!("trying again: {fault}");
                    self.report.send_modify(|report| report.retrying = Some(fault.failure));
                    sleep(pause).await;
                }
            }
        }
    }

    async fn attempt(&mut self) -> Result<Outcome, Setback> {
        self.job = None;
        let claim = ClaimedJob::claim(&self.config, &self.stores, &self.report);
        let job = self.job.insert(patiently(&self.report, claim).await?);
        job.report(&self.report);
        let planned = match job.ledger.job().progress.clone() {
            Progress::Succeeded => {
                job.tidy().await;
                return Ok(Outcome::AlreadySucceeded);
            }
            Progress::Failed(failure) => {
                job.tidy().await;
                return Ok(Outcome::Failed(Fault { failure, transient: false }));
            }
            Progress::Processing | Progress::Publishing => job.plan(&self.config).await?,
        };
        if job.ledger.job().progress == Progress::Processing {
            let workers = tokio::select! {
                workers = gather(&mut self.lobby, &self.report) => self.workers.insert(workers),
                error = keep_announcing(&self.config, &self.stores.state) => return Err(error.into()),
            };
            let (config, report) = (&self.config, &self.report);
            Run { config, planned: &planned, ledger: &mut job.ledger, workers, streak: &mut self.streak, report }
                .until_final_checkpoint()
                .await?;
            job.report(&self.report);
        }
        job.publish().await?;
        // A compaction could otherwise leave a file after the last clean-up.
        if let Some(workers) = self.workers.take_if(|_| !job.ledger.job().checkpoint.tables.is_empty()) {
            workers.dismiss().await;
        }
        job.end(Progress::Succeeded).await?;
        Ok(Outcome::Succeeded)
    }

    async fn dismiss_workers(&mut self) {
        if let Some(workers) = self.workers.take() {
            workers.dismiss().await;
        }
    }
}

/// The address of a coordinator that this one has replaced may reach the store late, and send the workers astray.
async fn keep_announcing(config: &Config, store: &JobStore) -> weirline_state::Error {
    loop {
        sleep(ANNOUNCEMENT_INTERVAL).await;
        if let Err(error) = announce(config, store).await {
            return error;
        }
    }
}

async fn gather(lobby: &mut Lobby, report: &watch::Sender<Report>) -> Workers {
    loop {
        if let Ok(workers) = timeout(JOIN_PATIENCE, lobby.gather()).await {
            return workers;
        }
        let message = format!(
            "waiting for worker {} to join. If its pod is running, its log says why it cannot reach the job's store, \
             or port {CONTROL_PORT} of worker 0",
            lobby.missing()
        );
        let failure = Failure { reason: FailureReason::WorkersMissing, step: None, message, count: 1 };
        report.send_modify(|report| report.retrying = Some(failure));
    }
}
