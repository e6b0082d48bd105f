//! Wires the watches to the passes. A pass runs when the job, one of its children or its report changes.

use std::convert::Infallible;
use std::fmt::Debug;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures::channel::mpsc;
use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::Instrument;
use weirline_api::{JOB_LABEL, PipelineJobStatus};

use crate::apply::Applier;
use crate::decide::{clean_up, decide};
use crate::job::Job;
use crate::observe::{Attempt, Observer};
use crate::pki::Authority;
use crate::reports::Reports;
use crate::settings::Settings;

const HEALTH_PORT: u16 = 8080;
const CONCURRENT_PASSES: u16 = 32;
const RETRY: Duration = Duration::from_secs(3);

/// Jobs that want a pass.
#[derive(Clone)]
pub struct Queue(mpsc::UnboundedSender<ObjectRef<Job>>);

impl Queue {
    pub fn push(&self, job: ObjectRef<Job>) {
        // The receiver goes only when the operator stops.
        let _ = self.0.unbounded_send(job);
    }
}

struct Context {
    settings: Settings,
    observer: Observer,
    applier: Applier,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = serve(settings) => result,
        _ = terminate.recv() => Ok(()),
    }
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    let client = Client::try_from(kube::Config::incluster().context("the operator runs only in a pod")?)?;
    let authority = Authority::load_or_create(&Api::default_namespaced(client.clone())).await?;

    let (sender, requests) = mpsc::unbounded();
    let (jobs, writer) = reflector::store();
    let mut watches =
        Watches { client: client.clone(), jobs: jobs.clone(), queue: Queue(sender), tasks: JoinSet::new() };
    let (deletions, deleted) = mpsc::unbounded();
    let on_delete = move |job| drop(deletions.unbounded_send(job));
    watches.spawn(writer, watcher::Config::default(), |job| Some(ObjectRef::from_obj(job)), on_delete);
    let (pods, config_maps, claims) = (watches.children(), watches.children(), watches.children());
    // An empty cache would read as "no pods".
    tokio::try_join!(
        jobs.wait_until_ready(),
        pods.wait_until_ready(),
        config_maps.wait_until_ready(),
        claims.wait_until_ready()
    )?;

    let reports = Reports::new(authority.operator_client()?, pods.clone(), watches.queue.clone());
    let observer = Observer { client: client.clone(), pods, config_maps, claims, reports };
    let context = Arc::new(Context { settings, observer, applier: Applier { client, authority } });
    let passes = controller::applier(
        // Its own task keeps a panic from reaching the other jobs.
        |job, context| tokio::spawn(reconcile(job, context).in_current_span()).boxed(),
        |_, _, _| Action::requeue(RETRY),
        Arc::clone(&context),
        jobs,
        requests.map(Ok::<_, Infallible>),
        controller::Config::default().concurrency(CONCURRENT_PASSES),
    );

    let health = axum::Router::new().route("/healthz", axum::routing::get(async || "ok"));
    let addresses = [(Ipv6Addr::UNSPECIFIED, HEALTH_PORT).into(), (Ipv4Addr::UNSPECIFIED, HEALTH_PORT).into()];
    let listener = TcpListener::bind::<&[std::net::SocketAddr]>(&addresses).await?;
    tracing::info!("watching PipelineJobs");
    tokio::select! {
        () = passes.for_each(async |_| ()) => anyhow::bail!("the queue has closed"),
        () = deleted.for_each(|job| after_deletion(job, &context)) => anyhow::bail!("the watch of jobs has ended"),
        ended = watches.tasks.join_next() => anyhow::bail!("a watch has ended: {ended:?}"),
        served = axum::serve(listener, health) => Ok(served?),
    }
}

/// There is no finalizer, so a job that is deleted while the operator is down goes without this.
async fn after_deletion(job: Job, Context { settings, applier, .. }: &Context) {
    let status = PipelineJobStatus::deserialize(&job.status).unwrap_or_default();
    applier.clean_up(&job, clean_up(&job, &status, None, settings)).await;
}

async fn reconcile(job: Arc<Job>, context: Arc<Context>) -> Action {
    match pass(&job, &context).await {
        Ok(again) => again.map_or(Action::await_change(), Action::requeue),
        Err(error) => {
            tracing::warn!("{error:#}");
            Action::requeue(RETRY)
        }
    }
}

async fn pass(job: &Job, Context { settings, observer, applier }: &Context) -> anyhow::Result<Option<Duration>> {
    let now = Timestamp::now();
    let status = PipelineJobStatus::deserialize(&job.status).context("reading the job's status")?;
    let mut observed = observer.observe(job, &status, now).await;
    let decision = decide(job, &status, &observed, settings, now);
    if decision.status == status && decision.writes.is_empty() {
        return Ok(decision.again);
    }
    let Some((job, attempt)) = applier.apply(job, &decision).await? else { return Ok(decision.again) };
    applier.clean_up(&job, clean_up(&job, &status, Some(&decision.status), settings)).await;

    // A refusal, and its end, show in no watch. So decide again, knowing how the writes went.
    let retry = matches!(attempt, Attempt::Refused(_)).then_some(RETRY);
    observed.attempt = attempt;
    // The report was that of the pod set before the decision.
    observed.report.take_if(|_| decision.status.pod_set != status.pod_set);
    let informed = decide(&job, &decision.status, &observed, settings, now);
    if informed.status != decision.status {
        applier.write_status(&job, &informed.status).await?;
        applier.publish(&job, &informed.notices).await;
    }
    Ok(decision.again.or(retry))
}

struct Watches {
    client: Client,
    jobs: Store<Job>,
    queue: Queue,
    tasks: JoinSet<()>,
}

trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

impl Watches {
    fn children<K: Watched>(&mut self) -> Store<K> {
        let (store, writer) = reflector::store();
        let job_of = |child: &K| Some(ObjectRef::new(child.labels().get(JOB_LABEL)?).within(&child.namespace()?));
        self.spawn(writer, watcher::Config::default().labels(JOB_LABEL), job_of, drop);
        store
    }

    fn spawn<K: Watched>(
        &mut self,
        writer: reflector::store::Writer<K>,
        config: watcher::Config,
        job_of: fn(&K) -> Option<ObjectRef<Job>>,
        on_delete: impl Fn(K) + Send + 'static,
    ) {
        let (jobs, queue) = (self.jobs.clone(), self.queue.clone());
        let events = watcher(Api::<K>::all(self.client.clone()), config)
            .default_backoff()
            .modify(|object| object.meta_mut().managed_fields = None)
            .reflect(writer);
        self.tasks.spawn(events.for_each(move |event| {
            match event {
                Ok(watcher::Event::Apply(object)) => job_of(&object).into_iter().for_each(|job| queue.push(job)),
                Ok(watcher::Event::Delete(object)) => {
                    job_of(&object).into_iter().for_each(|job| queue.push(job));
                    on_delete(object);
                }
                // A new list tells of no deletions, so any job may have been affected.
                Ok(watcher::Event::InitDone) => {
                    jobs.state().iter().for_each(|job| queue.push(ObjectRef::from_obj(job)))
                }
                Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
                Err(error) => tracing::warn!("watching {}: {error}", K::plural(&())),
            }
            std::future::ready(())
        }));
    }
}
