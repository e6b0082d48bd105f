//! Mutual TLS with a job's identity.
//!
//! One authority signs the certificates of all jobs, so a valid chain proves little. A peer belongs to this job only
//! if its certificate also bears the job's name.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use weirline_control::{OPERATOR_TLS_NAME, TlsConfig};

/// Notices a broken path between two workers that can both still reach the coordinator.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(5)).with_interval(Duration::from_secs(2));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Worker,
    Operator,
}

#[derive(Clone)]
pub struct Identity {
    name: ServerName<'static>,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Identity {
    pub fn load(config: &TlsConfig) -> anyhow::Result<Self> {
        let load = || -> anyhow::Result<Self> {
            let mut roots = RootCertStore::empty();
            for authority in CertificateDer::pem_file_iter(config.dir.join("ca.crt"))? {
                roots.add(authority?)?;
            }
            let roots = Arc::new(roots);
            let chain = CertificateDer::pem_file_iter(config.dir.join("tls.crt"))?.collect::<Result<Vec<_>, _>>()?;
            let key = PrivateKeyDer::from_pem_file(config.dir.join("tls.key"))?;

            let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            let verifier =
                WebPkiClientVerifier::builder_with_provider(Arc::clone(&roots), Arc::clone(&crypto)).build()?;
            let mut server = ServerConfig::builder_with_provider(Arc::clone(&crypto))
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain.clone(), key.clone_key())?;
            // Some clients only write, and would never read them.
            server.send_tls13_tickets = 0;
            let client = ClientConfig::builder_with_provider(crypto)
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_client_auth_cert(chain, key)?;
            let name = config.name.clone().try_into()?;
            Ok(Self { name, acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
        };
        load().with_context(|| format!("cannot load ca.crt, tls.crt and tls.key from {}", config.dir.display()))
    }

    /// Connects to a worker of this job.
    pub async fn connect(&self, address: SocketAddr) -> anyhow::Result<client::TlsStream<TcpStream>> {
        Ok(self.connector.connect(self.name.clone(), tuned(TcpStream::connect(address).await?)?).await?)
    }

    /// Refuses all but the workers of this job and the operator.
    pub async fn accept(&self, socket: TcpStream) -> anyhow::Result<(server::TlsStream<TcpStream>, Peer)> {
        let stream = self.acceptor.accept(tuned(socket)?).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).context("no certificate")?;
        let certificate = ParsedCertificate::try_from(certificate)?;
        let names = [(self.name.clone(), Peer::Worker), (OPERATOR_TLS_NAME.try_into()?, Peer::Operator)];
        let known = names.into_iter().find(|(name, _)| verify_server_name(&certificate, name).is_ok());
        let (_, peer) = known.context("its certificate is not of this job")?;
        Ok((stream, peer))
    }
}

fn tuned(socket: TcpStream) -> std::io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(socket)
}
