//! A harness in an external worker pool, which is what a LOOPBACK client is.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use weirline_harness::Running;
use weirline_keeper::Worker;
use weirline_proto::fn_api::beam_fn_external_worker_pool_client::BeamFnExternalWorkerPoolClient;
use weirline_proto::fn_api::{StartWorkerRequest, StopWorkerRequest};

use crate::descriptor;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const START_PATIENCE: Duration = Duration::from_secs(60);
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Pooled {
    pool: BeamFnExternalWorkerPoolClient<Channel>,
    worker_id: String,
}

impl Pooled {
    pub async fn start(pool: &str, params: &BTreeMap<String, String>, worker: Worker) -> Result<Self, String> {
        let request = StartWorkerRequest {
            worker_id: worker.id.clone(),
            control_endpoint: descriptor(&worker.endpoint),
            logging_endpoint: descriptor(&worker.endpoint),
            artifact_endpoint: descriptor(&worker.endpoint),
            provision_endpoint: descriptor(&worker.endpoint),
            params: params.clone(),
        };
        let mut client = BeamFnExternalWorkerPoolClient::new(connect(pool).await.map_err(|cause| {
            format!(
                "cannot use the worker pool at {pool}: {cause}. It must run on the worker's machine, and a LOOPBACK \
                 program must wait for its job"
            )
        })?);
        let cause = match timeout(START_PATIENCE, client.start_worker(request)).await {
            Ok(Ok(reply)) if reply.get_ref().error.is_empty() => {
                return Ok(Self { pool: client, worker_id: worker.id });
            }
            Ok(Ok(reply)) => reply.into_inner().error,
            Ok(Err(status)) => format!("{}: {}", status.code(), status.message()),
            Err(_) => format!("it did not answer within {} seconds", START_PATIENCE.as_secs()),
        };
        Err(format!("the worker pool at {pool} did not start a worker: {cause}"))
    }
}

async fn connect(pool: &str) -> Result<Channel, Box<dyn std::error::Error + Send + Sync>> {
    // For `localhost`, gRPC picks a port on the IPv6 loopback, and takes the same one on IPv4 only if it is free. The
    // machine's own resolver may know only the latter, where another program may be listening.
    let on_ipv6 = pool.strip_prefix("localhost:").map(|port| format!("[::1]:{port}"));
    let probe = async {
        match TcpStream::connect(on_ipv6.as_deref().unwrap_or(pool)).await {
            Err(_) if on_ipv6.is_some() => TcpStream::connect(pool).await,
            connected => connected,
        }
    };
    let probe = timeout(CONNECT_PATIENCE, probe).await.map_err(|_| "it does not answer")??;
    let address = probe.peer_addr()?;
    // Its workers would look for the Fn API on their own loopback, and wait for ever.
    if !address.ip().is_loopback() && address.ip() != probe.local_addr()?.ip() {
        return Err("it is on another machine".into());
    }
    Ok(Endpoint::from_shared(format!("http://{address}"))?.connect_lazy())
}

#[async_trait::async_trait]
impl Running for Pooled {
    /// A pool does not tell.
    async fn ended(&self) -> String {
        std::future::pending().await
    }

    async fn stop(&self) {
        let request = StopWorkerRequest { worker_id: self.worker_id.clone() };
        if let Ok(Err(status)) = timeout(STOP_PATIENCE, self.pool.clone().stop_worker(request)).await {
            tracing::debug!("a worker pool did not stop its worker: {status}");
        }
    }
}
