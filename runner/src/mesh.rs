//! Connects every worker of an attempt to every other, once in each direction.
//!
//! The side that dials only writes. It starts with the attempt's number and its own index, so that a worker which is
//! still in an earlier attempt cannot join this one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use rustls::StreamOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use weirline_control::EXCHANGE_PORT;
use weirline_engine::Connection;

use crate::attempt::Network;
use crate::tls::{Identity, Peer};

const DEADLINE: Duration = Duration::from_secs(20);

type Reader = Box<dyn std::io::Read + Send>;
type Writer = Box<dyn std::io::Write + Send>;

pub struct Mesh {
    identity: Identity,
    address: SocketAddr,
    listener: TcpListener,
}

impl Mesh {
    pub async fn listen(network: &Network) -> anyhow::Result<Self> {
        let address = SocketAddr::new(network.address, EXCHANGE_PORT);
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { identity: Identity::load(&network.tls)?, address, listener })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Gives a connection for each worker, and `None` in this one's place.
    pub async fn connect(
        &self,
        attempt: u64,
        index: usize,
        addresses: &[Option<SocketAddr>],
    ) -> anyhow::Result<Vec<Option<Connection>>> {
        let peers = addresses.iter().enumerate().filter(|(peer, _)| *peer != index);
        let dials = peers.map(|(peer, address)| async move {
            let writer = self.dial(address.context("it does not listen")?, attempt, index).await;
            writer.map(|writer| (peer, writer)).with_context(|| format!("cannot connect to worker {peer}"))
        });
        let both = async { tokio::try_join!(try_join_all(dials), self.accept_all(attempt, addresses.len() - 1)) };
        let (writers, mut readers) = timeout(DEADLINE, both).await.with_context(|| {
            format!(
                "could not connect to all workers in {DEADLINE:?}. Let them reach each other on port {EXCHANGE_PORT}"
            )
        })??;

        let mut connections: Vec<_> = addresses.iter().map(|_| None).collect();
        for (peer, writer) in writers {
            let reader = readers.remove(&peer).with_context(|| format!("worker {peer} did not connect"))?;
            connections[peer] = Some(Connection { reader, writer });
        }
        Ok(connections)
    }

    async fn dial(&self, address: SocketAddr, attempt: u64, index: usize) -> anyhow::Result<Writer> {
        let mut stream = self.identity.connect(address).await?;
        stream.write_u64(attempt).await?;
        stream.write_u64(index as u64).await?;
        stream.flush().await?;
        let (socket, session) = stream.into_inner();
        Ok(Box::new(StreamOwned::new(session, blocking(socket)?)))
    }

    /// Handshakes run side by side, so that a stranger who stalls in one delays nobody.
    async fn accept_all(&self, attempt: u64, peers: usize) -> anyhow::Result<BTreeMap<usize, Reader>> {
        let mut readers = BTreeMap::new();
        let mut handshakes = FuturesUnordered::new();
        while readers.len() < peers {
            tokio::select! {
                accepted = self.listener.accept() => handshakes.push(self.greet(accepted?.0, attempt)),
                Some(greeted) = handshakes.next() => match greeted {
                    Ok((peer, reader)) => drop(readers.insert(peer, reader)),
                    Err(error) => tracing::warn!("refused a connection to the exchange: {error:#}"),
                },
            }
        }
        Ok(readers)
    }

    async fn greet(&self, socket: TcpStream, attempt: u64) -> anyhow::Result<(usize, Reader)> {
        let (mut stream, peer) = self.identity.accept(socket).await?;
        ensure!(peer == Peer::Worker, "it is not a worker");
        ensure!(stream.read_u64().await? == attempt, "it is of another attempt");
        let index = stream.read_u64().await? as usize;
        let (socket, session) = stream.into_inner();
        Ok((index, Box::new(StreamOwned::new(session, blocking(socket)?))))
    }
}

fn blocking(socket: TcpStream) -> std::io::Result<std::net::TcpStream> {
    let socket = socket.into_std()?;
    socket.set_nonblocking(false)?;
    Ok(socket)
}
