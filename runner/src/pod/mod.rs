//! `weirline worker`: the process in a worker pod.
//!
//! Workers find the coordinator through the job's store, and never talk to Kubernetes. So a job needs neither the
//! operator nor the cluster's DNS to keep running and to recover.

mod control;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use weirline_control::{CONTROL_PORT, Failure, FailureReason, HEALTH_PORT, JobState, Mode, Report, WorkerConfig};
use weirline_jobs::{Host, Resources};
use weirline_model::KEY_GROUPS;

use crate::attempt::{Network, Seat};
use crate::coordinator::{Config, Coordinator, Outcome, Pod, Stream};
use crate::protocol::{Storage, Stores};
use crate::source::Source;
use crate::supervisor::{supervise, supervise_local};
use crate::tls::Identity;

/// The kubelet shares 12 KiB of termination messages equally among a pod's containers. This leaves room for eight.
const TERMINATION_MESSAGE_BYTES: usize = 1536;

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// The worker's configuration, in JSON
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The worker's number, from 0; worker 0 also coordinates
    #[arg(long)]
    index: usize,
    /// The address to listen on, at which the other workers reach this one
    #[arg(long, value_name = "IP")]
    address: IpAddr,
    /// The stream is known to have state, so never start it with none
    #[arg(long)]
    resume: bool,
    /// Where worker 0 writes its last report, and any worker the error that ends it
    #[arg(long, value_name = "FILE", default_value = "/dev/termination-log")]
    termination_log: PathBuf,
}

/// A failed job's pods are deleted with their logs, so an error is left where the operator finds it.
pub async fn work(args: WorkerArgs) -> anyhow::Result<()> {
    work_until_end(&args).await.inspect_err(|error| drop(std::fs::write(&args.termination_log, format!("{error:#}"))))
}

async fn work_until_end(args: &WorkerArgs) -> anyhow::Result<()> {
    let config = std::fs::read(&args.config).with_context(|| format!("cannot read {}", args.config.display()))?;
    let config: WorkerConfig = serde_json::from_slice(&config).with_context(|| args.config.display().to_string())?;
    ensure!(args.index < config.workers, "--index must be below the number of workers, {}", config.workers);
    ensure!((1..=KEY_GROUPS).contains(&(config.workers * config.threads)), "a job has 1 to {KEY_GROUPS} threads");
    let identity = Identity::load(&config.tls)?;
    let health = axum::Router::new().route("/healthz", get(async || "ok"));
    let health = axum::serve(listen(args.address, HEALTH_PORT).await?, health);
    let mut terminate = signal(SignalKind::terminate())?;

    let network = Some(Network { address: args.address, tls: config.tls.clone() });
    let seat =
        Seat { index: args.index, network, host: config.sdk.as_ref().map(|sdk| Host::Agent(sdk.socket.clone())) };
    let store = Storage::Url(config.storage_url.clone()).open();
    let work = async {
        if args.index > 0 {
            let store = store?.state;
            loop {
                supervise(&seat, control::join(&store, &identity, config.pod_set, args.index).await).await;
            }
        }
        let report = match store {
            Ok(store) => coordinate(config, args, seat, store, identity).await?,
            // A crash stalls a stream, where a report would end it.
            Err(error) if config.mode == Mode::Streaming => return Err(error),
            Err(error) => {
                let failure = Failure {
                    reason: FailureReason::StorageFailed,
                    step: None,
                    message: format!("{error:#}"),
                    count: 1,
                };
                Report { state: JobState::Failed(failure), ..Report::default() }
            }
        };
        write_last_report(&args.termination_log, report)
    };
    tokio::select! {
        result = work => result,
        result = health => result.context("the health endpoint stopped"),
        // Not a success, or Kubernetes would take the job for finished.
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn coordinate(
    config: WorkerConfig,
    args: &WorkerArgs,
    seat: Seat,
    stores: Stores,
    identity: Identity,
) -> anyhow::Result<Report> {
    let WorkerConfig {
        pipeline,
        parameters,
        mode,
        storage_url,
        pod_set,
        workers,
        threads,
        checkpoint_interval,
        mounts,
        sdk,
        stream,
        ..
    } = config;
    let listener = listen(args.address, CONTROL_PORT).await?;
    let sdk_mounts = sdk.as_ref().map(|sdk| sdk.mounts.clone()).unwrap_or_default();
    let stream = stream.map(|config| Stream { config, pod_set, resumes: args.resume });
    let pod = Some(Pod { pod_set, address: listener.local_addr()?, mounts, sdk_mounts, stream });
    let storage = Storage::Url(storage_url);
    let sdk = sdk.map(|sdk| {
        let resources =
            Resources { memory_bytes: sdk.memory_bytes, cpus: threads as u64, accelerators: sdk.accelerators };
        (Host::Agent(sdk.socket), resources)
    });
    let source = Source::new(pipeline, parameters, mode, sdk)?;
    let config = Config { source: Arc::new(source), mode, storage, workers, threads, checkpoint_interval, pod };

    let (joins, lobby) = unbounded_channel();
    let mut coordinator = Coordinator::new(config, stores, lobby);
    let reports = coordinator.reports();
    tokio::spawn(supervise_local(seat, joins.clone()));
    tokio::spawn(control::Server { identity, pod_set, workers, joins, reports: reports.clone() }.serve(listener));
    match coordinator.run().await {
        Outcome::Succeeded | Outcome::AlreadySucceeded => tracing::info!("the job succeeded"),
        Outcome::Failed(fault) => {
            tracing::error!(step = fault.failure.step, "the job failed: {}", fault.failure.message)
        }
        Outcome::Fenced => bail!("another coordinator has taken over the job"),
    }
    Ok(reports.borrow().clone())
}

async fn listen(address: IpAddr, port: u16) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(address, port);
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

fn write_last_report(path: &Path, report: Report) -> anyhow::Result<()> {
    std::fs::write(path, fit(report, TERMINATION_MESSAGE_BYTES)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Shortens a failure's texts until the report fits, since JSON that the kubelet has cut would say nothing at all.
fn fit(mut report: Report, bytes: usize) -> serde_json::Result<Vec<u8>> {
    loop {
        let json = serde_json::to_vec(&report)?;
        let JobState::Failed(Failure { step, message, .. }) = &mut report.state else { return Ok(json) };
        let longest = step.as_mut().filter(|step| step.len() > message.len()).unwrap_or(message);
        if json.len() <= bytes || longest.len() < 64 {
            return Ok(json);
        }
        // The cause comes first and the advice last, so it is the middle that goes.
        let kept = longest.len() * 2 / 5;
        let cut = longest.floor_char_boundary(kept)..longest.ceil_char_boundary(longest.len() - kept);
        longest.replace_range(cut, "...");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_failure_keeps_its_cause_and_advice_in_a_termination_message() {
        let message = format!("the cause: {} the advice", "\u{1}é".repeat(50_000));
        let failure = Failure { reason: FailureReason::StepFailed, step: Some("s".repeat(9000)), message, count: 1 };
        let json = fit(Report { state: JobState::Failed(failure), ..Report::default() }, 2048).unwrap();

        assert!(json.len() <= 2048);
        let JobState::Failed(failure) = serde_json::from_slice::<Report>(&json).unwrap().state else { panic!() };
        assert!(failure.message.starts_with("the cause") && failure.message.ends_with("the advice"));
    }
}
