//! `weirline serve`: Beam's Job API on this machine. Each job runs as that of `weirline run` does, with temporary state.

use std::net::Ipv4Addr;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use weirline_control::Mode;
use weirline_jobs::{Host, Peer, Resources, Submitted};
use weirline_plan::{EnvironmentKind, Graph};

use crate::coordinator::Fault;
use crate::embedded::{self, DEFAULT_CHECKPOINT_INTERVAL, Threads};
use crate::protocol::Storage;
use crate::source::Source;
use crate::staging::{self, invalid};
use crate::tell;

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The port to listen on, at 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 8099)]
    port: u16,
    #[command(flatten)]
    threads: Threads,
}

pub async fn serve(ServeArgs { port, threads }: ServeArgs) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}. Give another --port"))?;
    let (address, folder, resources) = (listener.local_addr()?, embedded::scratch()?, Resources::of_this_machine());
    let mut submissions = weirline_jobs::serve(listener, folder.path().into(), move |pipeline, peer| {
        let graph = staging::admit(pipeline, &resources);
        graph.and_then(|graph| check_environments(&graph, peer)).map_err(|fault| fault.to_string())
    })?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tell(format_args!(
        "Serving Beam's Job API. Run a pipeline with:\n  --runner=PortableRunner --job_endpoint={address} \
         --environment_type=LOOPBACK\n"
    ));

    let (mut jobs, (stop, stopped)) = (JoinSet::new(), watch::channel(()));
    loop {
        tokio::select! {
            Some(submitted) = submissions.recv() => drop(jobs.spawn(host(submitted, threads.count(), stopped.clone()))),
            Some(_) = jobs.join_next() => {}
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
        }
    }
    drop(stop);
    while jobs.join_next().await.is_some() {}
    Ok(())
}

fn check_environments(graph: &Graph, peer: &Peer) -> Result<(), Fault> {
    let mut is_same_user = None;
    for (step, environment) in weirline_jobs::environments(graph) {
        let refusal = match &environment.kind {
            EnvironmentKind::External { .. } => continue,
            EnvironmentKind::Process { .. } => match is_same_user.get_or_insert_with(|| peer.is_same_user()) {
                Some(true) => continue,
                _ => {
                    "a PROCESS environment is taken only on Linux, and only from the user who started `weirline serve`"
                        .to_owned()
                }
            },
            EnvironmentKind::Image(image) => format!(
                "it needs a DOCKER environment with the image `{}`, and `weirline serve` starts no containers",
                image.as_deref().unwrap_or("default")
            ),
        };
        let advice = "Submit with --environment_type=LOOPBACK, or in Java --defaultEnvironmentType=LOOPBACK";
        return Err(invalid(Some(step), None, &format!("{refusal}. {advice}")));
    }
    Ok(())
}

async fn host(submitted: Submitted, threads: usize, mut stopped: watch::Receiver<()>) {
    let job = submitted.job.clone();
    if let Some(ignored) = submitted.submission.ignored_options() {
        job.warn(ignored);
    }
    let mut run = std::pin::pin!(run(submitted, threads));
    let result = tokio::select! {
        result = &mut run => result,
        _ = stopped.changed() => {
            job.cancel();
            run.await
        }
    };
    if let Err(error) = result {
        job.end(Err(format!("{error:#}")));
    }
}

/// The coordinator tells the client how it ends.
async fn run(submitted: Submitted, threads: usize) -> anyhow::Result<()> {
    let folder = embedded::scratch()?;
    let host = Host::Local { directory: ".".into(), folder: folder.path().into() };
    let (source, storage) = (Source::Submitted(submitted), Storage::Temporary(folder.path().into()));
    // A client waits for its job, so even a stream fails instead of stalling.
    embedded::coordinator(source, Mode::Batch, Some(host), storage, threads, DEFAULT_CHECKPOINT_INTERVAL)?.run().await;
    Ok(())
}
