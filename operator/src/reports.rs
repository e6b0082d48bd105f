//! Asks each job's worker 0 for its report, off the reconcile path. Silence changes nothing: the last answer stands.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::reflector::{ObjectRef, Store};
use rustls::ClientConfig;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use weirline_control::{CONTROL_PORT, Hello, Report};

use crate::controller::Queue;
use crate::job::Job;

/// Polls begin quickly, to see a job start, and slow down to the longest pause.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPORT_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Reports {
    /// By the UID of worker 0's pod. An entry lives as long as its polling task, and that as long as the pod.
    latest: Arc<Mutex<HashMap<String, Option<Report>>>>,
    pods: Store<Pod>,
    tls: TlsConnector,
    queue: Queue,
}

impl Reports {
    pub fn new(tls: ClientConfig, pods: Store<Pod>, queue: Queue) -> Self {
        Self { latest: Arc::default(), pods, tls: Arc::new(tls).into(), queue }
    }

    /// The last answer of this pod. The first call starts the polling.
    pub fn latest(&self, job: &Job, pod: &Pod) -> Option<Report> {
        let uid = pod.metadata.uid.clone()?;
        let start = || {
            let (job, tls_name, pod) = (ObjectRef::from_obj(job), job.tls_name(), ObjectRef::from_obj(pod));
            address(&*self.pods.get(&pod)?)?;
            Some(tokio::spawn(self.clone().poll(job, tls_name, pod, uid.clone())))
        };
        let mut latest = self.lock();
        if !latest.contains_key(&uid) {
            start()?;
        }
        latest.entry(uid).or_default().clone()
    }

    async fn poll(self, job: ObjectRef<Job>, tls_name: String, pod: ObjectRef<Pod>, uid: String) {
        let mut pause = FIRST_PAUSE;
        let current = || self.pods.get(&pod).filter(|pod| pod.metadata.uid.as_ref() == Some(&uid));
        while let Some(address) = current().and_then(|pod| address(&pod)) {
            match tokio::time::timeout(TIMEOUT, ask(&self.tls, address, &tls_name)).await {
                Ok(Ok(report)) => {
                    let before = self.lock().insert(uid.clone(), Some(report.clone()));
                    if before.flatten() != Some(report) {
                        self.queue.push(job.clone());
                    }
                }
                Ok(Err(error)) => tracing::debug!(%job, "worker 0 gave no report: {error:#}"),
                Err(_) => tracing::debug!(%job, "worker 0 gave no report in time"),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause.mul_f32(1.5));
        }
        self.lock().remove(&uid);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Option<Report>>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn address(pod: &Pod) -> Option<SocketAddr> {
    Some(SocketAddr::new(pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?, CONTROL_PORT))
}

async fn ask(tls: &TlsConnector, address: SocketAddr, tls_name: &str) -> anyhow::Result<Report> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let mut stream = tls.connect(tls_name.to_owned().try_into()?, socket).await?;
    stream.write_all(format!("{}\n", serde_json::to_string(&Hello::Report)?).as_bytes()).await?;
    stream.flush().await?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_REPORT_BYTES)).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use rustls::server::WebPkiClientVerifier;
    use rustls::{RootCertStore, ServerConfig};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::pki::{Authority, Identity};

    /// Stands in for worker 0: it wants a client certificate, and answers one `Hello::Report`.
    async fn worker(identity: Identity, report: Report) -> SocketAddr {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(identity.ca.as_bytes()).unwrap()).unwrap();
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap());
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { return };
            let (mut stream, mut hello) = (BufReader::new(stream), String::new());
            stream.read_line(&mut hello).await.unwrap();
            assert_eq!(hello, "\"report\"\n");
            stream.write_all(format!("{}\n", serde_json::to_string(&report).unwrap()).as_bytes()).await.unwrap();
            stream.flush().await.unwrap();
        });
        address
    }

    #[tokio::test]
    async fn a_restarted_operator_reads_a_jobs_report_and_takes_no_other_jobs_for_it() {
        let secret = Authority::new_secret().unwrap();
        let (before, after) = (Authority::from_secret(&secret).unwrap(), Authority::from_secret(&secret).unwrap());
        let tls = TlsConnector::from(Arc::new(after.operator_client().unwrap()));
        let report = Report { checkpoints: 3, ..Default::default() };

        let own = worker(before.job_identity("a.job.weirline.dev").unwrap(), report.clone()).await;
        assert_eq!(ask(&tls, own, "a.job.weirline.dev").await.unwrap(), report);

        let other = worker(before.job_identity("b.job.weirline.dev").unwrap(), report).await;
        let error = ask(&tls, other, "a.job.weirline.dev").await.unwrap_err();
        assert!(error.to_string().contains("not valid for name"), "{error}");
    }
}
