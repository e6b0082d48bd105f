//! Drives the workers of one attempt from their start to the final checkpoint, one barrier at a time.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use weirline_control::{Failure, FailureReason, JobState, Mode, Report};
use weirline_model::Timestamp;
use weirline_state::{Checkpoint, Job, Ledger, Progress};

use super::fault::{Fault, Setback, Streak};
use super::job::Planned;
use super::pulse::Pulses;
use super::workers::Workers;
use super::{Config, counts};
use crate::protocol::{Directive, Event, Start};
use crate::staging;

/// Half a year. The engine's clock has no room for an epoch that is much longer.
const NEVER: Duration = Duration::from_secs(1 << 24);
/// The least time between two looks at the threads' pulses.
const PULSE_INTERVAL: Duration = Duration::from_millis(50);
/// How long a streaming job's checkpoint may take before the report says what it is waiting for.
const PATIENCE: Duration = Duration::from_secs(15);
/// A stream that fails on one record may first commit a checkpoint, so only a later one shows that it has recovered.
const PROBATION: Duration = Duration::from_secs(5);
/// The least time between two log lines about one stall, whose message may keep changing.
const STALL_LOG_INTERVAL: Duration = Duration::from_secs(3);

pub struct Run<'a> {
    pub config: &'a Config,
    pub planned: &'a Planned,
    pub ledger: &'a mut Ledger,
    pub workers: &'a mut Workers,
    pub streak: &'a mut Streak,
    pub report: &'a watch::Sender<Report>,
}

/// A checkpoint whose snapshots are coming in.
struct Barrier {
    checkpoint: Checkpoint,
    awaited: usize,
    is_final: bool,
    began: Instant,
}

impl Run<'_> {
    pub async fn until_final_checkpoint(mut self) -> Result<(), Setback> {
        self.start_workers().await?;
        let (restored, threads) =
            (self.ledger.job().checkpoint.without_state(), self.config.workers * self.config.threads);
        let (mut pulses, mut next_look) = (Pulses::new(threads), None);
        let (mut watermarks, mut logged) = (BTreeMap::new(), (String::new(), Instant::now()));
        let mut barrier: Option<Barrier> = None;
        let (mut epoch, mut finished) = (0, false);
        // A TestStream's events have no position that could be stored, so such a job starts over instead.
        let periodic = self.planned.graph.test_events().is_none();
        let interval = if periodic { self.config.checkpoint_interval.min(NEVER) } else { NEVER };
        let recovered_at = Instant::now() + if self.is_streaming() { PROBATION } else { Duration::ZERO };
        // When the next barrier is due, or the current one overdue.
        let (mut due, mut wanted) = (Instant::now() + interval, None);
        loop {
            let now = Instant::now();
            if barrier.is_none() && (finished || wanted >= Some(epoch) || now >= due) {
                self.workers.broadcast(&Directive::Barrier);
                barrier = Some(Barrier {
                    checkpoint: restored.clone(),
                    awaited: self.config.workers,
                    is_final: finished,
                    began: now,
                });
                due = now + PATIENCE;
            }
            if next_look.take_if(|at| *at <= now).is_some() || now >= due {
                self.pass_on_watermarks(&pulses, &mut watermarks);
                let is_overdue = barrier.as_ref().is_some_and(|barrier| now >= barrier.began + PATIENCE);
                self.report_pulses(&pulses, &restored, is_overdue, &mut logged);
                if now >= due {
                    due = now + NEVER;
                }
            }
            let (index, event) = tokio::select! {
                event = self.workers.next() => event?,
                () = sleep_until(next_look.map_or(due, |at| due.min(at))) => continue,
            };
            match (event, &mut barrier) {
                (Event::Snapshot(part), Some(barrier)) => {
                    barrier.checkpoint.extend(part);
                    barrier.awaited -= 1;
                }
                (Event::CheckpointWanted(epoch), _) => wanted = wanted.max(Some(epoch)),
                (Event::Finished, _) => finished = true,
                (Event::PeerLost(symptom), _) => return Err(self.workers.explain(index, &symptom).await),
                (Event::Pulse(pulse), _) => {
                    pulses.insert(pulse);
                    next_look.get_or_insert(now + PULSE_INTERVAL);
                }
                _ => {}
            }
            if let Some(Barrier { checkpoint, is_final, .. }) = barrier.take_if(|barrier| barrier.awaited == 0) {
                patiently(self.report, self.commit(checkpoint, is_final)).await?;
                if is_final {
                    return Ok(());
                }
                self.workers.broadcast(&Directive::Committed);
                if Instant::now() >= recovered_at {
                    self.streak.end();
                }
                if let Err(error) = patiently(self.report, self.ledger.clean_up(epoch)).await {
                    tracing::warn!("old checkpoints are left for the next clean-up: {error}");
                }
                epoch += 1;
                (due, next_look) = (Instant::now() + interval, Some(now));
            }
        }
    }

    fn is_streaming(&self) -> bool {
        self.config.mode == Mode::Streaming
    }

    async fn start_workers(&mut self) -> Result<(), Setback> {
        self.ledger.commit(Job { starts: self.ledger.job().starts + 1, ..self.ledger.job().clone() }).await?;
        let (config, job) = (self.config, self.ledger.job());
        self.workers.broadcast(&Directive::Start(Arc::new(Start {
            storage: config.storage.clone(),
            attempt: self.ledger.attempt(),
            job: job.id,
            mode: config.mode,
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
            (report.state, report.restarts) = (JobState::Running, job.starts - 1);
            report.retrying = self.streak.repeated().filter(|_| self.is_streaming());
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

    fn pass_on_watermarks(&self, pulses: &Pulses, sent: &mut BTreeMap<String, Timestamp>) {
        let known = pulses.watermarks().into_iter().filter_map(|(step, watermark)| Some((step, watermark?)));
        let moved: BTreeMap<_, _> = known.filter(|(step, watermark)| sent.get(step) < Some(watermark)).collect();
        if !moved.is_empty() {
            sent.extend(moved.clone());
            self.workers.broadcast(&Directive::Watermarks(moved));
            let least = sent
                .values()
                .min()
                .filter(|least| (Timestamp::MIN.0 + 1..Timestamp::END_OF_GLOBAL_WINDOW.0).contains(&least.0));
            self.report.send_modify(|report| report.watermark = least.map(|least| least.0));
        }
    }

    /// `logged` is the last stall message in the log, and its time.
    fn report_pulses(&self, pulses: &Pulses, restored: &Checkpoint, is_overdue: bool, logged: &mut (String, Instant)) {
        let overdue = (is_overdue && self.is_streaming()).then(|| overdue(pulses.in_the_way()));
        let retrying = pulses.stall().or(overdue).or_else(|| self.streak.repeated().filter(|_| self.is_streaming()));
        let cause = |failure: &Failure| (failure.reason, failure.step.clone());
        let is_news = |failure: &Failure| failure.message != logged.0 && logged.1.elapsed() >= STALL_LOG_INTERVAL;
        match (self.report.borrow().retrying.as_ref().map(cause), &retrying) {
            (before, Some(failure)) if before != Some(cause(failure)) || is_news(failure) => {
                *logged = (failure.message.clone(), Instant::now());
                tracing::warn!("stalled: {}", Fault { failure: failure.clone(), transient: true });
            }
            (Some(_), None) => tracing::warn!("no longer stalled"),
            _ => {}
        }
        self.report.send_modify(|report| {
            report.records = counts::records(&self.planned.graph, &pulses.counts(restored));
            (report.backlog, report.retrying) = (pulses.backlog(), retrying);
        });
    }
}

/// Without a `step`, it is the job's store that a checkpoint is waiting for.
fn overdue(step: Option<&str>) -> Failure {
    let (reason, cause) = match step {
        Some(_) => (
            FailureReason::StepBlocked,
            "the step, and reading is held back. Check its code, and the broker or store that it uses",
        ),
        None => (
            FailureReason::StorageFailed,
            "the job's store, and no output is published. Check that the store is up and reachable",
        ),
    };
    let message = format!("the job has waited over {} s for {cause}", PATIENCE.as_secs());
    Failure { reason, step: step.map(String::from), message, count: 1 }
}

/// A store's client keeps trying for minutes, so the report says meanwhile what the job is waiting for.
pub async fn patiently<T>(report: &watch::Sender<Report>, on_the_store: impl Future<Output = T>) -> T {
    let mut on_the_store = pin!(on_the_store);
    if let Ok(done) = timeout(PATIENCE, &mut on_the_store).await {
        return done;
    }
    report.send_modify(|report| report.retrying = Some(overdue(None)));
    on_the_store.await
}
