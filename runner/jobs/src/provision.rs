//! What Beam's `boot` asks the runner before it starts a harness: the Provision and ArtifactRetrieval services.

use tonic::{Request, Response, Status};
use weirline_proto::fn_api::provision_service_server::ProvisionService;
use weirline_proto::fn_api::{GetProvisionInfoRequest, GetProvisionInfoResponse};
use weirline_proto::job_api::artifact_retrieval_service_server::ArtifactRetrievalService;
use weirline_proto::job_api::*;

use crate::{Harnesses, Reply, Stream, lock};

#[tonic::async_trait]
impl ProvisionService for Harnesses {
    async fn get_provision_info(&self, request: Request<GetProvisionInfoRequest>) -> Reply<GetProvisionInfoResponse> {
        let worker = request.metadata().get("worker_id").and_then(|id| id.to_str().ok()).unwrap_or_default();
        let info = lock(&self.provisions).get(worker).cloned();
        let info = info.ok_or_else(|| Status::not_found("the worker_id header names no worker of this job"))?;
        Ok(Response::new(GetProvisionInfoResponse { info: Some(info) }))
    }
}

#[tonic::async_trait]
impl ArtifactRetrievalService for Harnesses {
    async fn resolve_artifacts(&self, request: Request<ResolveArtifactsRequest>) -> Reply<ResolveArtifactsResponse> {
        Ok(Response::new(ResolveArtifactsResponse { replacements: request.into_inner().artifacts }))
    }

    type GetArtifactStream = Stream<GetArtifactResponse>;

    async fn get_artifact(&self, request: Request<GetArtifactRequest>) -> Reply<Self::GetArtifactStream> {
        self.artifacts.get(&request.into_inner().artifact.unwrap_or_default()).await.map(Response::new)
    }
}
