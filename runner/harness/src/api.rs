use std::sync::Arc;

use async_trait::async_trait;
use weirline_plan::Environment;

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
    ) -> Result<Box<dyn Running>, String>;
}

#[async_trait]
pub trait Running: Send + Sync {
    /// Returns if the harness is seen to end, and says how, with its last output. It may be cancelled and called again.
    async fn ended(&self) -> String;

    /// Ends the harness, at once.
    async fn stop(&self);
}

#[derive(Clone)]
pub struct FnApi;

impl FnApi {
    /// Serves the Fn API on a loopback port, beside `routes`: the provisioning and artifact services.
    pub async fn serve(_launcher: Arc<dyn Launcher>, _routes: tonic::service::Routes) -> std::io::Result<Self> {
        Ok(Self)
    }

    /// Lets the harnesses tear their DoFns down and exit, for a few seconds at most, and then stops them.
    pub async fn shut_down(&self) {}
}
