//! Starts the harnesses of one worker, in whichever environment a stage names.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tonic::service::Routes;
use weirline_harness::{FnApi, Launcher, Running};
use weirline_keeper::{Language, OPTIONS_FILE, Python, STAGED_FOLDER, Task, Worker};
use weirline_model::StageError;
use weirline_plan::{Environment, EnvironmentKind};
use weirline_proto::fn_api::ProvisionInfo;
use weirline_proto::fn_api::provision_service_server::ProvisionServiceServer;
use weirline_proto::job_api::artifact_retrieval_service_server::ArtifactRetrievalServiceServer;

use crate::peer::Peer;
use crate::pool::Pooled;
use crate::{ArtifactStore, Host, Process, Submission, artifacts, descriptor, lock, options};

const INSTALL_DEADLINE: Duration = Duration::from_secs(600);
const INSTALL_DEADLINE_VARIABLE: &str = "WEIRLINE_INSTALL_DEADLINE";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Sdk {
    Python,
    Java,
    Other,
}

/// Each SDK lists its own stock image among an environment's capabilities.
pub(crate) fn sdk_of(environment: &Environment) -> Sdk {
    match environment.capabilities.iter().find_map(|urn| urn.strip_prefix("beam:version:sdk_base:")) {
        Some(base) if base.contains("java") => Sdk::Java,
        Some(base) if !base.contains("python") => Sdk::Other,
        _ => Sdk::Python,
    }
}

pub struct Harnesses {
    job_id: String,
    submission: Arc<Submission>,
    /// That of the program which built the pipeline.
    command: Vec<String>,
    pub(crate) artifacts: ArtifactStore,
    host: Host,
    threads: usize,
    has_processes: AtomicBool,
    /// By worker id.
    pub(crate) provisions: Mutex<HashMap<String, ProvisionInfo>>,
    /// A job has one image, which is prepared once.
    image: OnceCell<Result<weirline_keeper::Sdk, StageError>>,
}

impl Harnesses {
    pub fn new(
        job_id: String,
        submission: Arc<Submission>,
        command: Vec<String>,
        artifacts: ArtifactStore,
        host: Host,
        threads: usize,
    ) -> Self {
        let (has_processes, provisions, image) = Default::default();
        Self { job_id, submission, command, artifacts, host, threads, has_processes, provisions, image }
    }

    pub async fn serve(self) -> std::io::Result<FnApi> {
        let this = Arc::new(self);
        let routes = Routes::new(ProvisionServiceServer::from_arc(Arc::clone(&this)))
            .add_service(ArtifactRetrievalServiceServer::from_arc(Arc::clone(&this)));
        FnApi::serve(this, routes).await
    }

    fn provision(&self, environment: &Environment, worker: &Worker) {
        let job_name = self.submission.text_option("job_name").unwrap_or("job");
        let info = ProvisionInfo {
            pipeline_options: Some(self.submission.harness_options()),
            logging_endpoint: descriptor(&worker.endpoint),
            artifact_endpoint: descriptor(&worker.endpoint),
            control_endpoint: descriptor(&worker.endpoint),
            dependencies: environment.dependencies.clone(),
            metadata: [("job_id".into(), self.job_id.clone()), ("job_name".into(), job_name.into())].into(),
            ..ProvisionInfo::default()
        };
        lock(&self.provisions).insert(worker.id.clone(), info);
    }

    /// Fetches the artifacts, and installs those that are packages. The outer error is worth another try.
    async fn prepare(&self, environment: &Environment) -> Result<Result<weirline_keeper::Sdk, StageError>, String> {
        let folder = self.host.folder().join(&self.job_id);
        let unwritable = |error| format!("cannot write in {}: {error}", folder.display());
        tokio::fs::create_dir_all(folder.join(STAGED_FOLDER)).await.map_err(unwritable)?;
        let options = options::to_json(&self.submission.harness_options()).to_string();
        tokio::fs::write(folder.join(OPTIONS_FILE), options).await.map_err(unwritable)?;
        let mut staged = Vec::new();
        for artifact in &environment.dependencies {
            let name = artifacts::staged_name(artifact).ok_or("the pipeline stages a file without a name")?;
            let fetched = self.artifacts.download(artifact, &folder.join(STAGED_FOLDER).join(&name)).await;
            fetched.map_err(|status| format!("cannot fetch the staged file {name}: {}", status.message()))?;
            staged.push(name);
        }
        let needs_nothing = staged.is_empty();
        let language = match sdk_of(environment) {
            Sdk::Java => Language::Java { command: self.command.clone(), staged },
            Sdk::Python | Sdk::Other => {
                let described = self.submission.text_option("weirline_python");
                let python = described.and_then(|json| serde_json::from_str(json).ok());
                Language::Python(python.unwrap_or(Python { executable: "python3".into(), path: Vec::new() }))
            }
        };
        let sdk = weirline_keeper::Sdk { language, folder };
        if needs_nothing {
            return Ok(Ok(sdk));
        }
        let installer = self.host.start(&Task::Install(sdk.clone())).await?;
        Ok(await_installation(installer).await.map(|()| sdk))
    }
}

/// A failure may pass, as an index's outage does. A hang is not waited out again.
async fn await_installation(installer: Process) -> Result<(), StageError> {
    const WHAT: &str = "the installation of the pipeline's packages";
    let deadline =
        std::env::var(INSTALL_DEADLINE_VARIABLE).map_or(Ok(INSTALL_DEADLINE), |text| humantime::parse_duration(&text));
    let deadline = deadline.map_err(|error| StageError::permanent(format!("{INSTALL_DEADLINE_VARIABLE}: {error}")))?;
    match tokio::time::timeout(deadline, installer.wait()).await {
        Ok(ending) if ending.success => Ok(()),
        Ok(ending) => Err(StageError::transient(ending.explain(&format!("{WHAT} {}", ending.how)))),
        Err(_) => Err(StageError::permanent(installer.kill().await.explain(&format!(
            "{WHAT} did not end within {}. Install them in the image, or raise {INSTALL_DEADLINE_VARIABLE}",
            humantime::format_duration(deadline)
        )))),
    }
}

#[async_trait::async_trait]
impl Launcher for Harnesses {
    /// A process's worker id is on its command line, where every user of a shared machine can read it.
    fn admits(&self, socket: &TcpStream) -> bool {
        let is_exposed = matches!(self.host, Host::Local { .. }) && self.has_processes.load(Ordering::Relaxed);
        !is_exposed || Peer::at(socket).is_same_user() != Some(false)
    }

    async fn launch(
        &self,
        environment: &Environment,
        worker_id: &str,
        endpoint: &str,
    ) -> Result<Box<dyn Running>, StageError> {
        let worker = Worker { id: worker_id.into(), endpoint: endpoint.into() };
        self.provision(environment, &worker);
        self.has_processes.fetch_or(!matches!(environment.kind, EnvironmentKind::External { .. }), Ordering::Relaxed);
        let task = match &environment.kind {
            EnvironmentKind::External { endpoint, parameters } => {
                return Ok(Box::new(Pooled::start(endpoint, parameters, worker).await.map_err(StageError::transient)?));
            }
            EnvironmentKind::Process { command, variables } => {
                let folder = self.host.folder().join(&self.job_id);
                Task::Boot { command: command.clone(), variables: variables.clone(), worker, folder }
            }
            EnvironmentKind::Image(_) => {
                let prepared = self.image.get_or_try_init(|| self.prepare(environment)).await;
                let sdk = prepared.map_err(StageError::transient)?.clone()?;
                Task::Harness { sdk, worker, peers: self.threads }
            }
        };
        Ok(Box::new(self.host.start(&task).await.map_err(StageError::transient)?))
    }
}
