//! The Kubernetes operator for PipelineJobs.
//!
//! Each pass goes `observe` -> `decide` -> `render` -> `apply`. The middle two are pure, and a pass remembers nothing
//! that is not in the job's status, so the operator may stop after any write.

mod apply;
mod controller;
mod decide;
#[cfg(test)]
mod fixtures;
mod job;
mod observe;
mod pki;
mod render;
mod reports;
mod settings;
mod validate;

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use tracing_subscriber::EnvFilter;

/// The Kubernetes operator for PipelineJobs.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run PipelineJobs in every namespace. The chart starts this.
    Run {
        /// The JSON file that the chart makes from its values.
        #[arg(long)]
        settings: PathBuf,
    },
    /// Print the CustomResourceDefinition.
    Crd,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Crd => print!("{}", serde_saphyr::to_string(&weirline_api::crd())?),
        Command::Run { settings } => {
            tracing_subscriber::fmt()
                .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
                .with_ansi(std::io::stdout().is_terminal())
                .init();
            let json = std::fs::read(&settings).with_context(|| format!("reading {}", settings.display()))?;
            controller::run(settings::Settings::parse(&json)?).await?;
        }
    }
    Ok(())
}
