//! `weirline run` and `weirline validate`: a job on this machine, with one worker that has all the threads.

use std::io::{IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use itertools::Itertools;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;
use weirline_control::{Backlog, FailureReason, Mode, PipelineSource, RecordCounts, Report};
use weirline_jobs::{Host, Resources};
use weirline_model::KEY_GROUPS;
use weirline_plan::{Plan, Portable, Step, Transform};

use crate::attempt::Seat;
use crate::coordinator::{Config, Coordinator, Fault, Outcome};
use crate::job_file::{FileArgs, JobFile};
use crate::protocol::Storage;
use crate::source::Source;
use crate::supervisor::supervise_local;
use crate::tell;

pub const DEFAULT_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// A longer name does not push every line to the right.
const NAME_COLUMN: usize = 60;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    threads: Threads,
    /// Keep checkpoints in this folder or under this s3:// URL; the same one resumes an interrupted run
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
    /// The time between checkpoints [default: the manifest's, or 10s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    checkpoint_interval: Option<Duration>,
}

#[derive(clap::Args)]
pub struct Threads {
    /// How many threads share a job's work [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=KEY_GROUPS as i64))]
    workers: Option<u16>,
}

impl Threads {
    pub fn count(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(KEY_GROUPS));
        self.workers.map_or_else(cores, usize::from)
    }
}

/// A temporary folder that no other user can read.
pub fn scratch() -> anyhow::Result<TempDir> {
    let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir();
    folder.context("cannot make a temporary folder. Set TMPDIR")
}

/// A coordinator, with its one worker waiting.
pub fn coordinator(
    source: Source,
    mode: Mode,
    host: Option<Host>,
    storage: Storage,
    threads: usize,
    checkpoint_interval: Duration,
) -> anyhow::Result<Coordinator> {
    let (stores, (joins, lobby)) = (storage.open()?, unbounded_channel());
    tokio::spawn(supervise_local(Seat { index: 0, network: None, host }, joins));
    let config =
        Config { source: Arc::new(source), mode, storage, workers: 1, threads, checkpoint_interval, pod: None };
    Ok(Coordinator::new(config, stores, lobby))
}

/// With the source come its SDK's host, and the folder that the SDK writes in. For a program, the manifest's folder
/// stands in for its image's working directory.
fn source(job: JobFile) -> anyhow::Result<(Source, Host, TempDir)> {
    let is_program = matches!(job.source, PipelineSource::Program { .. });
    let (directory, folder) = (if is_program { Path::new(".").join(job.folder) } else { ".".into() }, scratch()?);
    let host = Host::Local { directory, folder: folder.path().into() };
    let source = Source::new(job.source, job.parameters, job.mode, Some((host.clone(), Resources::of_this_machine())))?;
    Ok((source, host, folder))
}

pub async fn run(args: RunArgs) -> anyhow::Result<()> {
    let started = Instant::now();
    let job = args.file.read()?;
    let (storage, mut temporary) = match args.state_dir {
        Some(url) => (Storage::Url(url), None),
        None => {
            let dir = scratch()?;
            (Storage::Temporary(dir.path().into()), Some(dir))
        }
    };
    let interval = args.checkpoint_interval.or(job.checkpoint_interval).unwrap_or(DEFAULT_CHECKPOINT_INTERVAL);
    let (mode, late) = (job.mode, format!("{}/{}", storage.url(), weirline_control::LATE_FOLDER));
    let (source, host, _folder) = source(job)?;
    // To the runner, an SDK's reads and writes are steps like any other.
    let is_counted = matches!(source, Source::Yaml(..));
    let mut coordinator =
        coordinator(source, mode, Some(host), storage, args.threads.count(), interval).context("--state-dir")?;
    let reports = coordinator.reports();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut outcome = tokio::select! {
        outcome = coordinator.run() => Some(outcome),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
        never = show_progress(&reports, started), if is_counted => never,
    };
    // Stopping now would leave the output half replaced.
    if outcome.is_none() && coordinator.is_publishing() {
        outcome = Some(coordinator.run().await);
    }
    let interrupted = || Outcome::Failed(Fault::new(FailureReason::WorkerCrashed, "interrupted".into(), true));
    status_line("");
    let dropped = reports.borrow().records.late;
    if dropped > 0 {
        temporary.iter_mut().for_each(|folder| folder.disable_cleanup(true));
        tell(format_args!(
            "{dropped} records came after their window's allowed lateness. Up to the last checkpoint, they are in {late}\n"
        ));
    }

    match outcome.unwrap_or_else(interrupted) {
        Outcome::Succeeded if coordinator.is_portable() || !is_counted => {
            tell(format_args!("Succeeded in {:.2?}\n", started.elapsed()))
        }
        Outcome::Succeeded => {
            tell(format_args!("Succeeded in {:.2?}: {}\n", started.elapsed(), summary(reports.borrow().records)))
        }
        Outcome::AlreadySucceeded => {
            tell(format_args!("Already succeeded, as --state-dir records. Use another to run it again.\n"))
        }
        Outcome::Fenced => bail!("another run has taken over --state-dir"),
        Outcome::Failed(fault) if !fault.transient && (mode == Mode::Batch || temporary.is_none()) => bail!(fault),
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
    let (source, _, _folder) = source(args.read()?)?;
    let pipeline = source.pipeline().await?;
    if let Source::Program(program) = &source {
        program.stop().await;
    }
    let (graph, reasons) = match pipeline.plan().map_err(Fault::from)? {
        Plan::Ready(graph, reasons) => (graph, reasons),
        Plan::Unexpanded { reason, .. } => bail!(Fault::from(reason)),
    };
    let width = graph.steps.iter().map(|step| step.name.chars().count()).max().unwrap_or(0).min(NAME_COLUMN);
    for step in &graph.steps {
        writeln!(std::io::stdout(), "{}", format!("{:width$}  {}", step.name, describe(step)).trim_end())?;
    }
    for reason in reasons {
        writeln!(std::io::stdout(), "In the SDK: {reason}")?;
    }
    Ok(writeln!(std::io::stdout(), "The pipeline is valid.")?)
}

/// A native step's fields, or where a portable one runs.
fn describe(step: &Step) -> String {
    match &step.transform {
        Transform::Portable(Portable::Sdk(stage)) => {
            let names = stage.step_names.values().unique();
            format!("in the SDK:{}", names.format_with("", |name, show| show(&format_args!("\n    {name}"))))
        }
        Transform::Portable(portable) if !matches!(portable, Portable::FromSdk) => "in the runner".into(),
        _ => {
            let fields = step.outputs.first().into_iter().flat_map(|main| main.schema.fields());
            fields.map(|field| format!("{}: {}", field.name(), weirline_expr::type_name(field.data_type()))).join(", ")
        }
    }
}

async fn show_progress(reports: &watch::Receiver<Report>, started: Instant) -> ! {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let Report { records, backlog, .. } = *reports.borrow();
        let backlog = match backlog.unwrap_or_default() {
            Backlog { records: 0, bytes: 0 } => String::new(),
            Backlog { records: 0, bytes } => format!("; {} MB to read", bytes.div_ceil(1_000_000)),
            Backlog { records, .. } => format!("; {records} records to read"),
        };
        status_line(&format!("{}s: {}{backlog}", started.elapsed().as_secs(), summary(records)));
    }
}

/// The cursor is left at the line's start, so that whatever is logged next replaces it.
fn status_line(text: &str) {
    if std::io::stderr().is_terminal() {
        tell(format_args!("\x1b[2K{text}\r"));
    }
}

fn summary(RecordCounts { read, written, errors, .. }: RecordCounts) -> String {
    format!("{read} records read, {written} written, {errors} sent to error outputs")
}
