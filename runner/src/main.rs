//! The `weirline` binary.
//!
//! A job has one coordinator, and for each worker a supervisor, which runs each attempt in a child process:
//!
//! ```text
//! coordinator <-> supervisor <-> attempt <=> the other workers' attempts
//! ```
//!
//! `run` hosts the coordinator and one supervisor, and `serve` does so for each job. In a pod, `worker` hosts a
//! supervisor, and in worker 0 the coordinator too. All the rest is the same in all three.

mod attempt;
mod coordinator;
mod embedded;
mod expander;
mod gauges;
mod job_file;
mod late;
mod link;
mod mesh;
mod pod;
mod program;
mod protocol;
mod serve;
mod source;
mod staging;
mod supervisor;
mod tls;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Apache Beam pipelines
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a pipeline on this machine, and exit with 0 only if it succeeds
    Run(embedded::RunArgs),
    /// Check a pipeline against its input's schema, and list its steps
    Validate(job_file::FileArgs),
    /// Serve Beam's Job API on this machine, for programs that use PortableRunner
    Serve(serve::ServeArgs),
    /// Be a worker of a PipelineJob; the operator starts this in each pod
    Worker(pod::WorkerArgs),
    /// The operator starts this for the store of a batch run that it has given up.
    #[command(hide = true)]
    Discard { url: String },
    #[command(hide = true)]
    Attempt(attempt::AttemptArgs),
    #[command(hide = true, name = weirline_jobs::KEEP)]
    Keep,
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    start_logging(match &command {
        Command::Run(_) | Command::Validate(_) | Command::Serve(_) | Command::Keep => false,
        Command::Worker(_) | Command::Discard { .. } => true,
        Command::Attempt(args) => args.seat.network.is_some(),
    });
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell(format_args!("error: {error:#}\n"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // This runtime only waits for I/O. The work is done on the dataflow's threads.
    let threads = std::thread::available_parallelism().map_or(2, |cores| (cores.get() / 4).clamp(2, 16));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(args) => embedded::run(args).await,
            Command::Validate(args) => embedded::validate(args).await,
            Command::Serve(args) => serve::serve(args).await,
            Command::Keep => Ok(weirline_jobs::keep()?),
            Command::Worker(args) => pod::work(args).await,
            Command::Discard { url } => coordinator::discard(protocol::Storage::Url(url).open()?).await,
            Command::Attempt(args) => attempt::run(args).await,
        }
    });
    // A read of standard input would keep an orderly shutdown waiting.
    runtime.shutdown_background();
    result
}

/// Unlike `eprint!`, this does not panic once a pipe's reader has had enough.
fn tell(text: std::fmt::Arguments) {
    let _ = std::io::stderr().write_fmt(text);
}

/// A pod logs JSON for a collector. On a terminal only warnings and the pipeline's own logs are wanted.
fn start_logging(in_pod: bool) {
    let default = if in_pod { "info,slatedb=error" } else { "warn,pipeline=info,slatedb=error" };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default.into());
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
    if in_pod {
        logs.json().init();
    } else {
        logs.without_time().with_target(false).with_ansi(std::io::stderr().is_terminal()).init();
    }
}
