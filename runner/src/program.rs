//! A Beam program, which is run until it has given its pipeline, and never again. It is left to wait for the result.

use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tokio::sync::mpsc::UnboundedReceiver;
use weirline_control::FailureReason;
use weirline_jobs::{Host, Invocation, Process, Resources, Submitted, Task};

use crate::coordinator::Fault;
use crate::staging::{self, invalid};

/// The time that a program has to submit its pipeline, and again to end after it.
const DEADLINE: Duration = Duration::from_secs(600);
const DEADLINE_VARIABLE: &str = "WEIRLINE_PROGRAM_DEADLINE";
const DEADLINE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub struct Program {
    pub invocation: Invocation,
    host: Host,
    resources: Resources,
    started: SetOnce<Started>,
}

struct Started {
    process: Process,
    submitted: Submitted,
    /// Keeps the Job API up.
    _service: UnboundedReceiver<Submitted>,
}

impl Program {
    pub fn new(invocation: Invocation, host: Host, resources: Resources) -> Self {
        Self { invocation, host, resources, started: SetOnce::new() }
    }

    pub fn submitted(&self) -> Option<&Submitted> {
        self.started.get().map(|started| &started.submitted)
    }

    pub async fn submit(&self) -> Result<&Submitted, Fault> {
        if !self.started.initialized() {
            let _ = self.started.set(self.start().await?);
        }
        Ok(&self.started.wait().await.submitted)
    }

    pub async fn cancelled(&self) {
        self.started.wait().await.submitted.job.cancelled().await;
    }

    pub async fn finish(&self) -> Result<(), Fault> {
        let ending = match self.started.get() {
            Some(Started { process, .. }) => {
                Some(process.wait_at_most(deadline()?).await).filter(|_| !process.was_lost())
            }
            None => None,
        };
        let Some(ending) = ending else {
            tracing::warn!("the job was resumed without its program, so code after the pipeline may not have run");
            return Ok(());
        };
        let what = format!("the pipeline succeeded and its output is written, but the program then {}", ending.how);
        if ending.success { Ok(()) } else { Err(Fault::new(FailureReason::StepFailed, ending.explain(&what), false)) }
    }

    pub async fn finish_after_failure(&self) {
        if let Some(started) = self.started.get() {
            started.process.wait_at_most(DEADLINE_AFTER_FAILURE).await;
        }
    }

    /// Kills it before it hears of any result.
    pub async fn stop(&self) {
        if let Some(started) = self.started.get() {
            started.process.kill().await;
        }
    }

    async fn start(&self) -> Result<Started, Fault> {
        let trouble = |message| Fault::new(FailureReason::WorkerCrashed, message, true);
        let unserved = |error| trouble(format!("cannot serve the Job API: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(unserved)?;
        let endpoint = listener.local_addr().map_err(unserved)?.to_string();

        let verdict = Arc::new(OnceLock::new());
        let (first, resources) = (Arc::clone(&verdict), self.resources);
        // A pod's network is its own, but its containers may be of different users.
        let is_shared = matches!(self.host, Host::Local { .. });
        let service = weirline_jobs::serve(listener, self.host.folder(), move |pipeline, peer| {
            if is_shared && peer.is_same_user() == Some(false) {
                return Err("only the user who started Weirline may submit to it".into());
            }
            let admitted = staging::admit(pipeline, &resources).map(drop);
            first.set(admitted.clone()).map_err(|_| {
                "the program has already submitted a pipeline, and a job is one pipeline. Give each a manifest of its own"
            })?;
            admitted.map_err(|fault| fault.to_string())
        });
        let mut service = service.map_err(unserved)?;

        let deadline = deadline()?;
        let task = Task::Program { invocation: self.invocation.clone(), endpoint, folder: self.host.folder() };
        let process = self.host.start(&task).await.map_err(trouble)?;
        let message = tokio::select! {
            biased;
            Some(submitted) = service.recv() => {
                if let Some(ignored) = submitted.submission.ignored_options() {
                    tracing::warn!("{ignored}. The manifest sets a job's resources");
                }
                return Ok(Started { process, submitted, _service: service });
            }
            ending = process.wait() => {
                ending.explain(&format!("no pipeline was submitted: the program {}", ending.how))
            }
            () = tokio::time::sleep(deadline) => process.kill().await.explain(&format!(
                "no pipeline was submitted within {}, so the program was killed. It must run its pipeline on Beam's \
                 PortableRunner",
                humantime::format_duration(deadline)
            )),
        };
        if process.was_lost() {
            return Err(trouble(message));
        }
        Err(verdict.get().and_then(|verdict| verdict.clone().err()).unwrap_or_else(|| invalid(None, None, &message)))
    }
}

fn deadline() -> Result<Duration, Fault> {
    let Ok(text) = std::env::var(DEADLINE_VARIABLE) else { return Ok(DEADLINE) };
    humantime::parse_duration(&text).map_err(|error| invalid(None, None, &format!("{DEADLINE_VARIABLE}: {error}")))
}
