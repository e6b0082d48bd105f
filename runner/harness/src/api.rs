//! The Fn API of one worker process, and the harnesses that are connected to it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::{join_all, ready};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use uuid::Uuid;
use weirline_model::StageError;
use weirline_plan::{Environment, EnvironmentKind, SdkStage};

use crate::harness::Harness;
use crate::services;

/// A harness may first have to install its pipeline's packages.
const CONNECT_DEADLINE: Duration = Duration::from_secs(20 * 60);
/// gRPC answers pings outside the SDK's own threads, so only a frozen harness misses them, and a busy one does not.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_DEADLINE: Duration = Duration::from_secs(30);
const TEARDOWN_GRACE: Duration = Duration::from_secs(2);

/// Starts SDK harnesses.
#[async_trait]
pub trait Launcher: Send + Sync {
    /// The harness finds every service at `endpoint`, a loopback `host:port`, and names itself `worker_id` there.
    /// An error names the cause and the next step.
    async fn launch(
        &self,
        environment: &Environment,
        worker_id: &str,
        endpoint: &str,
    ) -> Result<Box<dyn Running>, StageError>;

    /// Whether a connection to the Fn API may be one of its harnesses'.
    fn admits(&self, socket: &TcpStream) -> bool;
}

#[async_trait]
pub trait Running: Send + Sync {
    /// Returns if the harness is seen to end, and says how, with its last output. It may be cancelled and called again.
    async fn ended(&self) -> String;

    /// Ends the harness, at once.
    async fn stop(&self);
}

#[derive(Clone)]
pub struct FnApi(pub(crate) Arc<Registry>);

pub(crate) struct Registry {
    launcher: Arc<dyn Launcher>,
    pub endpoint: String,
    /// By worker id. An id cannot be guessed.
    harnesses: Mutex<HashMap<String, Arc<Harness>>>,
    /// By the id of the descriptor.
    stages: Mutex<HashMap<String, Registered>>,
    /// The harness of each thread and environment.
    seats: Mutex<HashMap<(usize, String), Seat>>,
}

/// A stage, and the permits of its `max_active_bundles`.
type Registered = (Arc<SdkStage>, Arc<Semaphore>);
type Seat = Arc<tokio::sync::Mutex<Option<Arc<Harness>>>>;

/// Nothing that is locked here can be left half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl FnApi {
    /// Serves the Fn API on a loopback port, beside `routes`: the provisioning and artifact services.
    pub async fn serve(launcher: Arc<dyn Launcher>, routes: tonic::service::Routes) -> std::io::Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
        let endpoint = listener.local_addr()?.to_string();
        let (harnesses, stages, seats) = Default::default();
        let api = Self(Arc::new(Registry { launcher: Arc::clone(&launcher), endpoint, harnesses, stages, seats }));
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_DEADLINE))
            .add_routes(services::add_to(routes, &api))
            .serve_with_incoming(incoming.try_filter(move |socket| ready(launcher.admits(socket))));
        tokio::spawn(async {
            if let Err(error) = server.await {
                tracing::error!("the Fn API stopped: {error}");
            }
        });
        Ok(api)
    }

    /// Lets the harnesses tear their DoFns down and exit, for a few seconds at most, and then stops them.
    pub async fn shut_down(&self) {
        let harnesses: Vec<_> = lock(&self.0.harnesses).drain().map(|(_, harness)| harness).collect();
        join_all(harnesses.iter().map(|harness| async {
            let _ = timeout(TEARDOWN_GRACE, harness.dismiss()).await;
            harness.stop().await;
        }))
        .await;
    }

    /// Makes a stage known to harnesses, and returns its permits to run a bundle.
    pub(crate) fn register(&self, stage: &Arc<SdkStage>) -> Arc<Semaphore> {
        let permits = stage.max_active_bundles.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        let mut stages = lock(&self.0.stages);
        let entry = stages.entry(stage.descriptor.id.clone());
        Arc::clone(&entry.or_insert_with(|| (Arc::clone(stage), Arc::new(Semaphore::new(permits)))).1)
    }

    pub(crate) fn stage(&self, id: &str) -> Option<Arc<SdkStage>> {
        lock(&self.0.stages).get(id).map(|(stage, _)| Arc::clone(stage))
    }

    pub(crate) fn harness(&self, worker_id: &str) -> Option<Arc<Harness>> {
        lock(&self.0.harnesses).get(worker_id).cloned()
    }

    pub(crate) fn start_early(&self, thread: usize, environment: &Arc<Environment>) {
        if let Entry::Vacant(seat) = lock(&self.0.seats).entry((thread, environment.id.clone())) {
            seat.insert(Seat::default());
            let (api, environment) = (self.clone(), Arc::clone(environment));
            tokio::spawn(async move { api.live_harness(thread, &environment).await });
        }
    }

    /// A thread's harness for an environment, which is started if there is none or it has died.
    pub(crate) async fn live_harness(
        &self,
        thread: usize,
        environment: &Environment,
    ) -> Result<Arc<Harness>, StageError> {
        let seat = Arc::clone(lock(&self.0.seats).entry((thread, environment.id.clone())).or_default());
        let mut seat = seat.lock().await;
        if let Some(dead) = seat.take_if(|harness| !harness.is_alive()) {
            lock(&self.0.harnesses).remove(&dead.id);
            dead.stop().await;
        }
        if let Some(harness) = &*seat {
            return Ok(Arc::clone(harness));
        }
        let is_process = !matches!(environment.kind, EnvironmentKind::External { .. });
        let harness = Arc::new(Harness::new(format!("{thread}-{}", Uuid::new_v4().simple()), is_process));
        lock(&self.0.harnesses).insert(harness.id.clone(), Arc::clone(&harness));
        let running = self.0.launcher.launch(environment, &harness.id, &self.0.endpoint).await?;
        let late = || format!("the SDK harness did not connect within {} minutes", CONNECT_DEADLINE.as_secs() / 60);
        let connected = timeout(CONNECT_DEADLINE, harness.connect(running)).await;
        connected.unwrap_or_else(|_| Err(late())).map_err(StageError::transient)?;
        Ok(Arc::clone(seat.insert(harness)))
    }
}
