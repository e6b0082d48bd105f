//! Drives the workers of one attempt from their start to the final checkpoint, one barrier at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use weirline_control::{JobState, Report};
use weirline_model::Counts;
use weirline_state::{Checkpoint, Job, Ledger, Progress};

use super::fault::Setback;
use super::job::Planned;
use super::workers::Workers;
use super::{Config, counts};
use crate::protocol::{Directive, Event, Start};
use crate::staging;

/// A longer interval would overflow the clock.
const NEVER: Duration = Duration::from_secs(1 << 30);

pub struct Run<'a> {
    pub config: &'a Config,
    pub planned: &'a Planned,
    pub ledger: &'a mut Ledger,
    pub workers: &'a mut Workers,
    pub report: &'a watch::Sender<Report>,
}

/// A checkpoint whose snapshots are coming in.
struct Barrier {
    checkpoint: Checkpoint,
    awaited: usize,
    is_final: bool,
}

impl Run<'_> {
    pub async fn until_final_checkpoint(mut self) -> Result<(), Setback> {
        self.start_workers().await?;
        let restored = self.ledger.job().checkpoint.without_state();
        let mut live_counts = BTreeMap::new();
        let mut barrier: Option<Barrier> = None;
        let (mut epoch, mut finished) = (0, false);
        // A TestStream's events have no position that could be stored, so such a job starts over instead.
        let periodic = self.planned.graph.test_events().is_none();
        let interval = if periodic { self.config.checkpoint_interval.min(NEVER) } else { NEVER };
        let (mut due, mut wanted) = (Instant::now() + interval, None);
        loop {
            if barrier.is_none() && (finished || wanted >= Some(epoch) || Instant::now() >= due) {
                self.workers.broadcast(&Directive::Barrier);
                let awaited = self.config.workers * self.config.threads;
                barrier = Some(Barrier { checkpoint: restored.clone(), awaited, is_final: finished });
            }
            let (index, event) = tokio::select! {
                event = self.workers.next() => event?,
                () = sleep_until(due), if barrier.is_none() => continue,
            };
            match (event, &mut barrier) {
                (Event::Snapshot(part), Some(barrier)) => {
                    barrier.checkpoint.extend(part);
                    barrier.awaited -= 1;
                }
                (Event::CheckpointWanted(epoch), _) => wanted = wanted.max(Some(epoch)),
                (Event::Finished, _) => finished = true,
                (Event::PeerLost(symptom), _) => return Err(self.workers.explain(index, &symptom).await),
                (Event::Counts { thread, stages }, _) => {
                    live_counts.insert(thread, stages);
                    // Every thread sends them as often, so those of one set the pace.
                    if thread == 0 {
                        self.report_counts(&restored, &live_counts);
                    }
                }
                _ => {}
            }
            if let Some(Barrier { checkpoint, is_final, .. }) = barrier.take_if(|barrier| barrier.awaited == 0) {
                self.commit(checkpoint, is_final).await?;
                if is_final {
                    return Ok(());
                }
                self.workers.broadcast(&Directive::Committed);
                if let Err(error) = self.ledger.clean_up(epoch).await {
                    tracing::warn!("old checkpoints are left for the next clean-up: {error}");
                }
                epoch += 1;
                due = Instant::now() + interval;
            }
        }
    }

    async fn start_workers(&mut self) -> Result<(), Setback> {
        self.ledger.commit(Job { starts: self.ledger.job().starts + 1, ..self.ledger.job().clone() }).await?;
        let (config, job) = (self.config, self.ledger.job());
        self.workers.broadcast(&Directive::Start(Arc::new(Start {
            storage: config.storage.clone(),
            attempt: self.ledger.attempt(),
            job: job.id,
            workers: config.workers,
            threads: config.threads,
            pipeline: Arc::clone(&self.planned.pipeline),
            is_portable: staging::is_portable(&self.planned.graph),
            checkpoint: job.checkpoint.clone(),
        })));
        let mut addresses = BTreeMap::new();
        while addresses.len() < config.workers {
            if let (index, Event::Listening(address)) = self.workers.next().await? {
                addresses.insert(index, address);
            }
        }
        self.workers.broadcast(&Directive::Connect(addresses.into_values().collect()));
        tracing::info!(attempt = self.ledger.attempt(), from_checkpoint = job.checkpoints, "attempt started");
        self.report.send_modify(|report| {
            (report.state, report.restarts, report.retrying) = (JobState::Running, job.starts - 1, None);
        });
        Ok(())
    }

    async fn commit(&mut self, checkpoint: Checkpoint, is_final: bool) -> Result<(), Setback> {
        if is_final {
            counts::check_error_thresholds(&self.planned.graph, &checkpoint)?;
        }
        let progress = if is_final { Progress::Publishing } else { Progress::Processing };
        let checkpoints = self.ledger.job().checkpoints + 1;
        self.ledger.commit(Job { progress, checkpoint, checkpoints, ..self.ledger.job().clone() }).await?;
        let read = counts::records(&self.planned.graph, &self.ledger.job().checkpoint).read;
        tracing::info!(checkpoint = checkpoints, read, is_final, "checkpoint committed");
        self.report.send_modify(|report| report.checkpoints = checkpoints);
        if let Some(client) = self.config.source.client() {
            let stages = &self.ledger.job().checkpoint.stages;
            client.set_metrics(weirline_harness::metrics(&self.planned.graph, |name| Some(&stages.get(name)?.state)));
        }
        Ok(())
    }

    fn report_counts(&self, restored: &Checkpoint, live: &BTreeMap<usize, Vec<(String, Counts)>>) {
        let mut total = restored.clone();
        for (name, counts) in live.values().flatten() {
            total.stages.entry(name.clone()).or_default().counts.add(counts);
        }
        self.report.send_modify(|report| report.records = counts::records(&self.planned.graph, &total));
    }
}
