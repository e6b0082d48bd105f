//! The child process of a supervisor: one worker's part of one attempt. Its link is its standard input and output.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::unbounded_channel;
use weirline_control::{Mode, TlsConfig};
use weirline_engine::{self as engine, Dataflow};
use weirline_harness::FnApi;
use weirline_jobs::{ArtifactStore, Harnesses, Host};
use weirline_model::{Environment, Gauge, Node, Share, Snapshot, State};
use weirline_plan::{Graph, Transform};
use weirline_state::{Checkpoint, StageCheckpoint, WorkerState};

use crate::gauges::Gauges;
use crate::link::Link;
use crate::mesh::Mesh;
use crate::protocol::{Directive, Event, Pulse, Start, Stores, ToCoordinator};
use crate::staging::StagedPipeline;

#[derive(clap::Args)]
pub struct AttemptArgs {
    #[arg(value_parser = |json: &str| serde_json::from_str::<Seat>(json))]
    pub seat: Seat,
}

/// What a worker knows about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    pub index: usize,
    /// An embedded run has none.
    pub network: Option<Network>,
    /// Where its harnesses run, if it has an SDK.
    pub host: Option<Host>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    pub address: IpAddr,
    pub tls: TlsConfig,
}

pub async fn run(AttemptArgs { seat }: AttemptArgs) -> anyhow::Result<()> {
    exit_on_panic();
    let mut coordinator: ToCoordinator = Link::over(tokio::io::stdin(), tokio::io::stdout());
    let Some(Directive::Start(start)) = coordinator.receive().await else { bail!("the attempt was not started") };
    let mesh = match seat.network.as_ref().filter(|_| start.workers > 1) {
        Some(network) => Some(Mesh::listen(network).await?),
        None => None,
    };
    coordinator.send(Event::Listening(mesh.as_ref().map(Mesh::address)));
    let (graph, Stores { state: store, artifacts }) = (start.pipeline.graph()?, start.storage.open()?);
    let key_groups = Share { index: seat.index, threads: start.workers }.key_groups();
    let state = WorkerState::restore(store, start.attempt, key_groups, &start.checkpoint)?;

    let Some(Directive::Connect(addresses)) = coordinator.receive().await else { return Ok(()) };
    let peers = match mesh {
        None => vec![None],
        Some(mesh) => match mesh.connect(start.attempt, seat.index, &addresses).await {
            Ok(peers) => peers,
            Err(error) => {
                coordinator.send(Event::PeerLost(format!("{error:#}")));
                while coordinator.receive().await.is_some() {}
                return Ok(());
            }
        },
    };

    let (sender, mut events) = unbounded_channel();
    let (threads, lockstep) = (start.threads, graph.test_events().is_some());
    let fn_api = if start.is_portable { Some(serve_fn_api(&start, seat.host, artifacts).await?) } else { None };
    let stages = start.checkpoint.stages.iter();
    let watermarks = stages.filter_map(|(name, stage)| Some((name.clone(), stage.state.watermark?))).collect();
    let (gauges, mut pulses) = (Gauges::default(), BTreeMap::new());
    let build = {
        let (fn_api, gauges, state) = (fn_api.clone(), gauges.clone(), state.clone());
        move |share| lower(&graph, &Thread { start: &start, state: &state, gauges: &gauges, share }, fn_api.as_ref())
    };
    let dataflow =
        Dataflow::start(peers, threads, lockstep, watermarks, build, sender).context("cannot start the dataflow")?;
    let (mut snapshots, mut durable) = (Vec::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            Some(event) = durable.next() => coordinator.send(event),
            Some(event) = events.recv() => match translate(event, &gauges) {
                Event::Pulse(pulse) if pulses.insert(pulse.thread, pulse.clone()).as_ref() == Some(&pulse) => {}
                Event::Snapshot(of_thread) => {
                    snapshots.push(of_thread);
                    if snapshots.len() == threads {
                        durable.push(once_durable(&state, std::mem::take(&mut snapshots)));
                    }
                }
                event => coordinator.send(event),
            },
            directive = coordinator.receive() => match directive {
                Some(Directive::Barrier) => dataflow.barrier(),
                Some(Directive::Committed) => dataflow.committed(),
                Some(Directive::Watermarks(watermarks)) => gauges.set_source_watermarks(&watermarks),
                Some(other) => bail!("unexpected directive {other:?}"),
                None => break,
            },
        }
    }
    if let Some(fn_api) = fn_api {
        fn_api.shut_down().await;
    }
    Ok(())
}

/// Joins the snapshots of all the worker's threads. The dataflow goes on meanwhile.
async fn once_durable(state: &WorkerState, snapshots: Vec<Checkpoint>) -> Event {
    let mut checkpoint = match state.checkpoint().await {
        Ok(tables) => Checkpoint { tables: Vec::from_iter(tables), ..Checkpoint::default() },
        Err(error) => return Event::StorageFailed(error),
    };
    snapshots.into_iter().for_each(|snapshot| checkpoint.extend(snapshot));
    Event::Snapshot(checkpoint)
}

async fn serve_fn_api(start: &Start, host: Option<Host>, artifacts: ArtifactStore) -> anyhow::Result<FnApi> {
    let (submission, command) = match &*start.pipeline {
        StagedPipeline::Beam { submission, invocation, .. } => (Arc::clone(submission), invocation.command.clone()),
        StagedPipeline::Yaml { expansion, .. } => (expansion.clone().unwrap_or_default(), Vec::new()),
    };
    let host = host.context("the pipeline needs a Beam SDK, and this worker has none")?;
    let harnesses = Harnesses::new(start.job.to_string(), submission, command, artifacts, host, start.threads);
    harnesses.serve().await.context("cannot serve the Fn API")
}

/// Unwinding through timely can deadlock or abort, and the other threads cannot go on without this one.
fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
}

fn translate(event: engine::Event, gauges: &Gauges) -> Event {
    match event {
        engine::Event::Counts { thread, stages, in_the_way } => {
            Event::Pulse(Pulse { thread, stages, readings: gauges.readings(thread), in_the_way })
        }
        engine::Event::Snapshot { stages } => {
            let stages = stages.into_iter().map(|(name, counts, state)| (name, StageCheckpoint { state, counts }));
            Event::Snapshot(Checkpoint { stages: stages.collect(), tables: Vec::new() })
        }
        engine::Event::CheckpointWanted { epoch } => Event::CheckpointWanted(epoch),
        engine::Event::Finished => Event::Finished,
        engine::Event::Failed { step, error } => Event::StepFailed { step, error },
        engine::Event::PeerLost { peer, error } => {
            Event::PeerLost(format!("lost its connection to worker {peer}: {error}"))
        }
    }
}

/// `fn_api` is there if any step is portable.
fn lower(graph: &Graph, thread: &Thread, fn_api: Option<&FnApi>) -> Vec<Node> {
    let (mut nodes, mut node_of_step) = (Vec::new(), Vec::new());
    for step in &graph.steps {
        let inputs = step.inputs.iter().map(|port| (node_of_step[port.step], port.output)).collect();
        match (&step.transform, fn_api) {
            (Transform::Portable(_), Some(fn_api)) => {
                weirline_harness::lower(graph, step, inputs, thread, fn_api, &mut nodes)
            }
            _ => weirline_native::lower(graph, step, inputs, thread, &mut nodes),
        }
        node_of_step.push(nodes.len() - 1);
    }
    crate::late::attach(&mut nodes, &thread.start.storage.url(), thread);
    nodes
}

struct Thread<'a> {
    start: &'a Start,
    state: &'a WorkerState,
    gauges: &'a Gauges,
    share: Share,
}

impl Environment for Thread<'_> {
    fn share(&self) -> Share {
        self.share
    }

    fn state(&self, step: &str) -> Box<dyn State> {
        let empty = Snapshot::default();
        let snapshot = self.start.checkpoint.stages.get(step).map_or(&empty, |stage| &stage.state);
        Box::new(self.state.stage(step, self.share.key_groups(), snapshot))
    }

    fn job_id(&self) -> String {
        self.start.job.to_string()
    }

    fn attempt(&self) -> u64 {
        self.start.attempt
    }

    fn is_streaming(&self) -> bool {
        self.start.mode == Mode::Streaming
    }

    fn gauge(&self, step: &str) -> Gauge {
        self.gauges.of(self.share.index, step)
    }
}
