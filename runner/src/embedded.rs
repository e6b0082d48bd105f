//! `weirline run` and `weirline validate`: a job on this machine, with one worker that has all the threads.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use itertools::Itertools;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;
use weirline_control::{FailureReason, RecordCounts, Report};
use weirline_model::KEY_GROUPS;

use crate::attempt::Seat;
use crate::coordinator::{Config, Coordinator, Fault, Outcome};
use crate::job_file::FileArgs;
use crate::protocol::Storage;
use crate::staging::{self, StagedPipeline};
use crate::supervisor::supervise_local;
use crate::tell;

const DEFAULT_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    file: FileArgs,
    /// How many threads share the work [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=KEY_GROUPS as i64))]
    workers: Option<u16>,
    /// Keep checkpoints in this folder or under this s3:// URL; the same one resumes an interrupted run
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
    /// The time between checkpoints [default: the manifest's, or 10s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    checkpoint_interval: Option<Duration>,
}

pub async fn run(args: RunArgs) -> anyhow::Result<()> {
    let started = Instant::now();
    let job = args.file.read()?;
    let (storage, temporary) = match args.state_dir {
        Some(url) => (Storage::Url(url), None),
        None => {
            let dir = tempfile::tempdir().context("cannot make a temporary folder. Set TMPDIR, or give --state-dir")?;
            (Storage::Temporary(dir.path().into()), Some(dir))
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(KEY_GROUPS));
    let store = storage.open().context("--state-dir")?;
    let config = Config {
        source: job.source,
        parameters: job.parameters,
        storage,
        workers: 1,
        threads: args.workers.map_or(cores, usize::from),
        checkpoint_interval: args
            .checkpoint_interval
            .or(job.checkpoint_interval)
            .unwrap_or(DEFAULT_CHECKPOINT_INTERVAL),
        pod: None,
    };

    let (joins, lobby) = unbounded_channel();
    tokio::spawn(supervise_local(Seat { index: 0, network: None }, joins));
    let mut coordinator = Coordinator::new(config, store, lobby);
    let reports = coordinator.reports();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut outcome = tokio::select! {
        outcome = coordinator.run() => Some(outcome),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
        never = show_progress(&reports, started) => never,
    };
    // Stopping now would leave the output half replaced.
    if outcome.is_none() && coordinator.is_publishing() {
        outcome = Some(coordinator.run().await);
    }
    let interrupted = || Outcome::Failed(Fault::new(FailureReason::WorkerCrashed, "interrupted".into(), true));
    status_line("");

    match outcome.unwrap_or_else(interrupted) {
        Outcome::Succeeded => {
            tell(format_args!("Succeeded in {:.2?}: {}\n", started.elapsed(), summary(reports.borrow().records)))
        }
        Outcome::AlreadySucceeded => {
            tell(format_args!("Already succeeded, as --state-dir records. Use another to run it again.\n"))
        }
        Outcome::Fenced => bail!("another run has taken over --state-dir"),
        Outcome::Failed(fault) if !fault.transient => bail!(fault),
        Outcome::Failed(fault) if temporary.is_none() => {
            bail!("{fault}\nThe same command resumes from the last checkpoint.")
        }
        Outcome::Failed(fault) => {
            coordinator.abandon(fault.clone()).await;
            bail!(fault)
        }
    }
    Ok(())
}

pub async fn validate(args: FileArgs) -> anyhow::Result<()> {
    let job = args.read()?;
    let pipeline = StagedPipeline::discover(staging::render(&job.source, &job.parameters)?).await?;
    let graph = pipeline.graph().map_err(Fault::from)?;
    let width = graph.steps.iter().map(|step| step.name.chars().count()).max().unwrap_or(0);
    for step in &graph.steps {
        let fields = step.outputs.first().into_iter().flat_map(|main| main.schema.fields());
        let fields = fields.map(|field| format!("{}: {}", field.name(), weirline_expr::type_name(field.data_type())));
        writeln!(std::io::stdout(), "{}", format!("{:width$}  {}", step.name, fields.format(", ")).trim_end())?;
    }
    Ok(writeln!(std::io::stdout(), "The pipeline is valid.")?)
}

async fn show_progress(reports: &watch::Receiver<Report>, started: Instant) -> ! {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        status_line(&format!("{}s: {}", started.elapsed().as_secs(), summary(reports.borrow().records)));
    }
}

/// The cursor is left at the line's start, so that whatever is logged next replaces it.
fn status_line(text: &str) {
    if std::io::stderr().is_terminal() {
        tell(format_args!("\x1b[2K{text}\r"));
    }
}

fn summary(RecordCounts { read, written, errors }: RecordCounts) -> String {
    format!("{read} records read, {written} written, {errors} sent to error outputs")
}
