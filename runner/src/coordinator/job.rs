//! The steps of a job's life that need no workers: staging its pipeline, publishing its output, and ending it.
//!
//! Each first commits, and only then acts on what it committed, so that an attempt which has been fenced does nothing.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use weirline_control::{FailureReason, Mode, Report};
use weirline_model::{Snapshot, StageError};
use weirline_native::Publication;
use weirline_plan::Graph;
use weirline_state::{Job, JobStore, Ledger, Progress};

use super::fault::{Fault, Setback};
use super::{Config, address_document, counts};
use crate::protocol::Stores;
use crate::staging::{self, StagedPipeline};

/// How long the workers of a discarded run may go on writing files, while their pods are being stopped.
const STRAGGLERS: Duration = Duration::from_secs(30);

pub struct Planned {
    pub pipeline: Arc<StagedPipeline>,
    pub graph: Graph,
}

impl Planned {
    fn new(pipeline: StagedPipeline) -> Result<Arc<Self>, Fault> {
        Ok(Arc::new(Self { graph: pipeline.graph()?, pipeline: Arc::new(pipeline) }))
    }
}

pub struct ClaimedJob {
    pub ledger: Ledger,
    stores: Stores,
    /// Once the pipeline is staged.
    planned: Option<Arc<Planned>>,
}

impl ClaimedJob {
    pub async fn claim(config: &Config, stores: &Stores, report: &watch::Sender<Report>) -> Result<Self, Setback> {
        let store = &stores.state;
        // A run that will be refused must not fence the one that is under way.
        if config.pod.is_none()
            && let Some(job) = Ledger::peek(store).await?
        {
            starts_over(config, &job, staged_pipeline(store, &job).await?.as_ref())?;
        }
        let stream = config.pod.as_ref().and_then(|pod| pod.stream.as_ref());
        if let Some(stream) = stream {
            stream.admit(store, report).await?;
        }
        let mut ledger = Ledger::claim(store.clone(), config.pod.as_ref().map_or(0, |pod| pod.pod_set)).await?;
        if let Some(stream) = stream {
            stream.sign().await?;
        }
        let mut staged = staged_pipeline(store, ledger.job()).await?;
        announce(config, store).await?;
        if config.pod.is_none() && starts_over(config, ledger.job(), staged.as_ref())? {
            ledger.commit(Job::unstarted()).await?;
            staged = None;
        }
        Ok(Self { ledger, stores: stores.clone(), planned: staged.map(Planned::new).transpose()? })
    }

    /// Stages the pipeline, unless an earlier attempt has.
    pub async fn plan(&mut self, config: &Config) -> Result<Arc<Planned>, Setback> {
        let planned = match &self.planned {
            Some(planned) => Arc::clone(planned),
            None => Planned::new(config.source.pipeline().await?)?,
        };
        if let Some(pod) = &config.pod {
            staging::check_sinks(&planned.graph, &pod.mounts)?;
            staging::check_sdk_sinks(&planned.pipeline, &pod.sdk_mounts)?;
        }
        if self.planned.is_none() {
            let name = self.ledger.pipeline_document();
            config.source.put_artifacts(&self.stores.artifacts).await?;
            self.stores.state.put(&name, &planned.pipeline).await?;
            self.ledger.commit(Job { pipeline: Some(name), ..self.ledger.job().clone() }).await?;
            self.planned = Some(Arc::clone(&planned));
        }
        Ok(planned)
    }

    pub fn is_portable(&self) -> bool {
        self.planned.as_ref().is_some_and(|planned| staging::is_portable(&planned.graph))
    }

    /// Shows the last commit.
    pub fn report(&self, report: &watch::Sender<Report>) {
        let job = self.ledger.job();
        let records = self.planned.as_ref().map(|planned| counts::records(&planned.graph, &job.checkpoint));
        report.send_modify(|report| {
            (report.records, report.is_portable) = (records.unwrap_or_default(), self.is_portable());
            (report.checkpoints, report.restarts) = (job.checkpoints, job.starts.saturating_sub(1));
        });
    }

    /// No sink gets its marker until the files of all sinks are in place.
    pub async fn publish(&self) -> Result<(), Fault> {
        let (sinks, empty) = (self.sinks(), Snapshot::default());
        // The work is done, so whatever is in the way, it is worth waiting for somebody to remove it.
        let blocked = |sink: &Publication, error: StageError| {
            let message = format!("{error}. Until its success marker is written, a sink's output is incomplete");
            Fault::in_step(sink.step, StageError::transient(message))
        };
        let mut published = Vec::new();
        for sink in &sinks {
            let state = self.ledger.job().checkpoint.stages.get(sink.step).map_or(&empty, |stage| &stage.state);
            published.push(sink.publish(state).await.map_err(|error| blocked(sink, error))?);
        }
        for (sink, files) in sinks.iter().zip(&published) {
            sink.mark_success(files).await.map_err(|error| blocked(sink, error))?;
        }
        Ok(())
    }

    /// Publishes the files that the sinks of a stream have committed, which ending the job would remove.
    pub async fn keep_committed(&self) -> Result<(), StageError> {
        for sink in self.sinks() {
            if let Some(stage) = self.ledger.job().checkpoint.stages.get(sink.step) {
                sink.keep_committed(&stage.state).await?;
            }
        }
        Ok(())
    }

    pub async fn end(&mut self, progress: Progress) -> Result<(), weirline_state::Error> {
        let checkpoint = self.ledger.job().checkpoint.without_state();
        self.ledger.commit(Job { progress, checkpoint, ..self.ledger.job().clone() }).await?;
        self.tidy().await;
        Ok(())
    }

    /// Removes what a job that has ended no longer needs. Its outcome stands even if that fails.
    pub async fn tidy(&self) {
        for sink in self.sinks() {
            if let Err(error) = sink.discard().await {
                tracing::warn!(step = sink.step, "unpublished files are left beside the output: {error}");
            }
        }
        if let Some(submission) = self.planned.as_ref().and_then(|planned| planned.pipeline.submission())
            && let Err(error) = self.stores.artifacts.delete(submission).await
        {
            tracing::warn!("the pipeline's staged files are left in the job's store: {error}");
        }
        if let Err(error) = self.ledger.clean_up(u64::MAX).await {
            tracing::warn!("state is left in the job's store: {error}");
        }
    }

    fn sinks(&self) -> Vec<Publication<'_>> {
        let id = self.ledger.job().id.to_string();
        self.planned.iter().flat_map(|planned| Publication::of_sinks(&planned.graph, &id)).collect()
    }
}

/// Ends a batch run that nothing will resume, and so removes its state and its unpublished files.
pub async fn discard(stores: Stores) -> anyhow::Result<()> {
    let Some(job) = Ledger::peek(&stores.state).await? else { return Ok(()) };
    let staged = staged_pipeline(&stores.state, &job).await?;
    anyhow::ensure!(staged.as_ref().is_none_or(|staged| staged.mode() == Mode::Batch), "a stream's state is kept");
    // No pod set is later, so a worker that is still there cannot take the run back.
    let ledger = Ledger::claim(stores.state.clone(), u32::MAX).await?;
    let progress = match ledger.job().progress.clone() {
        Progress::Processing | Progress::Publishing => {
            Progress::Failed(Fault::new(FailureReason::WorkerCrashed, "the run was abandoned".into(), false).failure)
        }
        ended => ended,
    };
    let mut job = ClaimedJob { ledger, stores, planned: staged.map(Planned::new).transpose()? };
    job.end(progress).await?;
    tokio::time::sleep(STRAGGLERS).await;
    job.tidy().await;
    Ok(())
}

/// Tells the other workers where to join.
pub async fn announce(config: &Config, store: &JobStore) -> Result<(), weirline_state::Error> {
    match &config.pod {
        Some(pod) => store.put(&address_document(pod.pod_set), &pod.address).await,
        None => Ok(()),
    }
}

async fn staged_pipeline(store: &JobStore, job: &Job) -> Result<Option<StagedPipeline>, weirline_state::Error> {
    match &job.pipeline {
        Some(name) => store.require(name).await.map(Some),
        None => Ok(None),
    }
}

/// Whether an embedded run replaces the job that it finds in its store. The operator gives each run a store of its own,
/// but a person uses one `--state-dir` again and again. It never throws unfinished work away.
fn starts_over(config: &Config, found: &Job, staged: Option<&StagedPipeline>) -> Result<bool, Fault> {
    match (&found.progress, staged.map_or(Ok(true), |staged| config.source.gave(staged))?) {
        (Progress::Failed(_), _) | (Progress::Succeeded, false) => Ok(true),
        (_, true) => Ok(false),
        (Progress::Processing | Progress::Publishing, false) => Err(staging::invalid(
            None,
            None,
            "--state-dir holds an unfinished run of another pipeline, or of other parameters. Run that one again to \
             finish it, or use another --state-dir",
        )),
    }
}
