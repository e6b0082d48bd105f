//! Both ends of the coordinator's port, where workers join and the operator asks for reports.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use weirline_control::{Hello, Report};
use weirline_state::JobStore;

use crate::coordinator::address_document;
use crate::link::Link;
use crate::protocol::{ToCoordinator, ToWorker};
use crate::tls::{Identity, Peer};

const GREETING_DEADLINE: Duration = Duration::from_secs(10);
const MAX_HELLO_BYTES: u64 = 1024;
/// A dead coordinator's address may swallow packets, while its successor's is already in the store.
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Server {
    pub identity: Identity,
    pub pod_set: u32,
    pub workers: usize,
    pub joins: UnboundedSender<(usize, ToWorker)>,
    pub reports: watch::Receiver<Report>,
}

impl Server {
    pub async fn serve(self, listener: TcpListener) {
        loop {
            let Ok((socket, from)) = listener.accept().await else {
                // Out of file descriptors, most likely, which passes.
                sleep(LONGEST_PAUSE).await;
                continue;
            };
            let server = self.clone();
            tokio::spawn(async move {
                if let Err(error) =
                    timeout(GREETING_DEADLINE, server.greet(socket)).await.unwrap_or_else(|late| bail!(late))
                {
                    tracing::warn!("refused a connection from {from}: {error:#}");
                }
            });
        }
    }

    async fn greet(&self, socket: TcpStream) -> anyhow::Result<()> {
        let (stream, peer) = self.identity.accept(socket).await?;
        let (reader, mut writer) = tokio::io::split(stream);
        let (mut reader, mut line) = (BufReader::new(reader), String::new());
        (&mut reader).take(MAX_HELLO_BYTES).read_line(&mut line).await?;
        match serde_json::from_str(&line)? {
            Hello::Report => {
                let report = self.reports.borrow().clone();
                write_line(&mut writer, &report).await?;
                writer.shutdown().await?;
            }
            Hello::Join { pod_set, index }
                if peer == Peer::Worker && pod_set == self.pod_set && (1..self.workers).contains(&index) =>
            {
                self.joins.send((index, Link::over(reader, writer))).ok().context("the job has ended")?;
            }
            Hello::Join { .. } => bail!("it is not a worker of this pod set"),
        }
        Ok(())
    }
}

/// Offers this worker to the coordinator, wherever that is by now, for as long as it takes.
pub async fn join(store: &JobStore, identity: &Identity, pod_set: u32, index: usize) -> ToCoordinator {
    let try_join = async || -> anyhow::Result<ToCoordinator> {
        let address: SocketAddr = store.get(&address_document(pod_set)).await?.context("it has not started")?;
        let connecting = timeout(CONNECT_DEADLINE, identity.connect(address)).await;
        let mut stream = connecting.unwrap_or_else(|late| bail!(late)).with_context(|| address.to_string())?;
        write_line(&mut stream, &Hello::Join { pod_set, index }).await?;
        let (reader, writer) = tokio::io::split(stream);
        Ok(Link::over(reader, writer))
    };
    let (mut pause, mut logged) = (FIRST_PAUSE, String::new());
    loop {
        // Pausing first keeps a worker that is turned away from spinning.
        sleep(pause).await;
        match try_join().await.map_err(|error| format!("{error:#}")) {
            Ok(link) => return link,
            Err(cause) if cause != logged => {
                tracing::info!("waiting for the coordinator: {cause}");
                logged = cause;
            }
            Err(_) => pause = LONGEST_PAUSE.min(pause + pause / 8),
        }
    }
}

async fn write_line(writer: &mut (impl AsyncWrite + Unpin), message: &impl serde::Serialize) -> anyhow::Result<()> {
    writer.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await?;
    Ok(writer.flush().await?)
}
