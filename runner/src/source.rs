//! Where a job's pipeline comes from, and who waits to hear how it went.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use weirline_control::{FailureReason, Mode, PipelineSource};
use weirline_jobs::{ArtifactStore, Host, Invocation, Job, Resources, Submitted};

use crate::coordinator::{Fault, Outcome};
use crate::expander::Expander;
use crate::program::Program;
use crate::staging::{self, StagedPipeline};

pub enum Source {
    Yaml(PipelineSource, BTreeMap<String, String>, Mode, Box<Expander>),
    Program(Box<Program>),
    /// By a client of `weirline serve`.
    Submitted(Submitted),
}

impl Source {
    /// A program needs an `sdk`, and Beam YAML may.
    pub fn new(
        source: PipelineSource,
        parameters: BTreeMap<String, String>,
        mode: Mode,
        sdk: Option<(Host, Resources)>,
    ) -> anyhow::Result<Self> {
        let PipelineSource::Program { command, args } = source else {
            return Ok(Self::Yaml(source, parameters, mode, Box::new(Expander::new(sdk))));
        };
        let (host, resources) = sdk.context("a program needs the config's `sdk`")?;
        Ok(Self::Program(Box::new(Program::new(
            Invocation { command, args, parameters, streaming: mode == Mode::Streaming },
            host,
            resources,
        ))))
    }

    /// Whether `staged` came from this source.
    pub fn gave(&self, staged: &StagedPipeline) -> Result<bool, Fault> {
        Ok(match (self, staged) {
            (Self::Yaml(source, parameters, mode, _), StagedPipeline::Yaml { text, .. }) => {
                staging::render(source, parameters)?.trim() == text.trim() && *mode == staged.mode()
            }
            (Self::Program(program), StagedPipeline::Beam { invocation, .. }) => program.invocation == *invocation,
            // A submitted job has a store of its own.
            (Self::Submitted(_), _) => true,
            _ => false,
        })
    }

    pub async fn pipeline(&self) -> Result<StagedPipeline, Fault> {
        let (submitted, invocation) = match self {
            Self::Yaml(source, parameters, mode, expander) => {
                let text = staging::render(source, parameters)?;
                return expander.expand(StagedPipeline::discover(text, *mode).await?).await;
            }
            Self::Program(program) => (program.submit().await?, program.invocation.clone()),
            Self::Submitted(submitted) => (submitted, Invocation::default()),
        };
        // A client of `weirline serve` has no manifest, and may read any source.
        let is_streaming = invocation.streaming || matches!(self, Self::Submitted(_));
        Ok(StagedPipeline::Beam {
            submission: Arc::clone(&submitted.submission),
            invocation,
            mode: if is_streaming { Mode::Streaming } else { Mode::Batch },
        })
    }

    pub async fn put_artifacts(&self, store: &ArtifactStore) -> Result<(), Fault> {
        let expansion = if let Self::Yaml(.., expander) = self { expander.program() } else { None };
        let Some(submitted) = self.submitted().or(expansion.as_deref().and_then(Program::submitted)) else {
            return Ok(());
        };
        store.put(submitted).await.map_err(|error| {
            let message = format!("cannot put the pipeline's files in the job's store: {error}");
            Fault::new(FailureReason::StorageFailed, message, true)
        })
    }

    fn submitted(&self) -> Option<&Submitted> {
        match self {
            Self::Yaml(..) => None,
            Self::Program(program) => program.submitted(),
            Self::Submitted(submitted) => Some(submitted),
        }
    }

    /// A job that was resumed from its store has none.
    pub fn client(&self) -> Option<&Job> {
        self.submitted().map(|submitted| &submitted.job)
    }

    pub async fn cancelled(&self) {
        match self {
            Self::Yaml(..) => std::future::pending().await,
            Self::Program(program) => program.cancelled().await,
            Self::Submitted(submitted) => submitted.job.cancelled().await,
        }
    }

    /// Tells the client. What a program does after its pipeline is part of the job, and can still fail it.
    pub async fn conclude(&self, outcome: Outcome) -> Outcome {
        let result = match &outcome {
            Outcome::Succeeded | Outcome::AlreadySucceeded => Ok(()),
            Outcome::Failed(fault) => Err(fault.to_string()),
            Outcome::Fenced => return outcome,
        };
        let succeeded = result.is_ok();
        if let Some(client) = self.client() {
            client.end(result);
        }
        match self {
            Self::Program(program) if succeeded => program.finish().await.map_or_else(Outcome::Failed, |()| outcome),
            Self::Program(program) => {
                program.finish_after_failure().await;
                outcome
            }
            Self::Yaml(..) | Self::Submitted(_) => outcome,
        }
    }
}
