//! A pipeline's files on their way from its client, through the job's store, to each worker.
//!
//! Every file gets a fresh UUID for a name, and no other name is ever read. So a client cannot pick a path.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::buffered::BufWriter;
use object_store::{ObjectStore, ObjectStoreExt};
use prost::Message;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::UnboundedSender;
use tonic::{Status, Streaming};
use uuid::Uuid;
use weirline_proto::job_api::artifact_request_wrapper::Request;
use weirline_proto::job_api::artifact_response_wrapper::Response;
use weirline_proto::job_api::*;
use weirline_proto::pipeline::{ArtifactFilePayload, ArtifactInformation, ArtifactStagingToRolePayload, Pipeline};

use crate::{Stream, Submission, Submitted};

const FILE: &str = "beam:artifact:type:file:v1";
const STAGING_TO: &str = "beam:artifact:role:staging_to:v1";
const REQUIREMENTS: &str = "beam:artifact:role:pip_requirements_file:v1";
/// Well under gRPC's default limit, which a harness may keep.
const CHUNK_BYTES: usize = 1 << 20;

fn id(artifact: &ArtifactInformation) -> Option<Uuid> {
    let payload = ArtifactFilePayload::decode(artifact.type_payload.as_slice()).ok()?;
    payload.path.parse().ok().filter(|_| artifact.type_urn == FILE)
}

pub(crate) fn is_in(artifact: &ArtifactInformation, folder: &Path) -> bool {
    id(artifact).is_some_and(|id| folder.join(id.to_string()).is_file())
}

/// The name under which a harness expects the file.
pub(crate) fn staged_name(artifact: &ArtifactInformation) -> Option<String> {
    match artifact.role_urn.as_str() {
        STAGING_TO => {
            let name = ArtifactStagingToRolePayload::decode(artifact.role_payload.as_slice()).ok()?.staged_name;
            Some(Path::new(&name).file_name()?.to_str()?.to_owned())
        }
        REQUIREMENTS => Some(format!("requirements-{}.txt", id(artifact)?)),
        _ => Some(id(artifact)?.to_string()),
    }
}

/// Pulls the artifacts from the client into `folder`, and points the pipeline at the copies.
pub(crate) async fn fetch(
    pipeline: &mut Pipeline,
    requests: &UnboundedSender<Result<ArtifactRequestWrapper, Status>>,
    responses: &mut Streaming<ArtifactResponseWrapper>,
    folder: &Path,
) -> Result<(), Status> {
    let ask = |request| drop(requests.send(Ok(ArtifactRequestWrapper { request: Some(request) })));
    let broken = || Status::aborted("the client stopped sending its artifacts");
    let mut copies = HashMap::new();
    let environments = pipeline.components.iter_mut().flat_map(|components| components.environments.values_mut());
    for environment in environments.filter(|environment| !environment.dependencies.is_empty()) {
        let artifacts = std::mem::take(&mut environment.dependencies);
        ask(Request::ResolveArtifact(ResolveArtifactsRequest { artifacts, preferred_urns: Vec::new() }));
        let Some(Response::ResolveArtifactResponse(resolved)) = responses.message().await?.and_then(|it| it.response)
        else {
            return Err(broken());
        };
        for artifact in resolved.replacements {
            let source = (artifact.type_urn.clone(), artifact.type_payload.clone());
            if !copies.contains_key(&source) {
                ask(Request::GetArtifact(GetArtifactRequest { artifact: Some(artifact.clone()) }));
                let path = Uuid::new_v4().to_string();
                let (mut file, mut is_last) = (File::create(folder.join(&path)).await?, false);
                while !is_last {
                    let response = responses.message().await?.ok_or_else(broken)?;
                    if let Some(Response::GetArtifactResponse(chunk)) = response.response {
                        file.write_all(&chunk.data).await?;
                    }
                    is_last = response.is_last;
                }
                file.flush().await?;
                copies.insert(source.clone(), ArtifactFilePayload { path, sha256: String::new() }.encode_to_vec());
            }
            let type_payload = copies[&source].clone();
            environment.dependencies.push(ArtifactInformation { type_urn: FILE.into(), type_payload, ..artifact });
        }
    }
    Ok(())
}

/// The artifacts in a job's store.
#[derive(Clone)]
pub struct ArtifactStore {
    objects: Arc<dyn ObjectStore>,
    root: object_store::path::Path,
}

impl ArtifactStore {
    pub fn new(objects: Arc<dyn ObjectStore>, root: object_store::path::Path) -> Self {
        Self { objects, root }
    }

    pub async fn put(&self, submitted: &Submitted) -> io::Result<()> {
        for id in submitted.submission.artifacts().filter_map(id).unique().collect_vec() {
            let mut writer = BufWriter::new(Arc::clone(&self.objects), self.path(id)).with_max_concurrency(2);
            let file = File::open(submitted.files.path().join(id.to_string())).await?;
            tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(CHUNK_BYTES, file), &mut writer).await?;
            writer.shutdown().await?;
        }
        Ok(())
    }

    pub async fn delete(&self, submission: &Submission) -> object_store::Result<()> {
        for id in submission.artifacts().filter_map(id).unique().collect_vec() {
            match self.objects.delete(&self.path(id)).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(crate) async fn get(&self, artifact: &ArtifactInformation) -> Result<Stream<GetArtifactResponse>, Status> {
        let id = id(artifact).ok_or_else(|| Status::not_found("the job has no such artifact"))?;
        let failed = |error: object_store::Error| Status::unavailable(format!("cannot read the job's store: {error}"));
        let parts = self.objects.get(&self.path(id)).await.map_err(failed)?.into_stream().map_err(failed);
        let chunks = parts.map_ok(|part| {
            let chunks = part.chunks(CHUNK_BYTES).map(|data| Ok(GetArtifactResponse { data: data.to_vec() }));
            futures::stream::iter(chunks.collect_vec())
        });
        Ok(chunks.try_flatten().boxed())
    }

    /// A file that is there is whole, so it is fetched once for each pod.
    pub(crate) async fn download(&self, artifact: &ArtifactInformation, to: &Path) -> Result<(), Status> {
        if !to.exists() {
            let partial = to.with_file_name(".partial");
            let (mut chunks, mut file) = (self.get(artifact).await?, File::create(&partial).await?);
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk.data).await?;
            }
            file.flush().await?;
            tokio::fs::rename(partial, to).await?;
        }
        Ok(())
    }

    fn path(&self, id: Uuid) -> object_store::path::Path {
        self.root.parts().chain(["artifacts".into(), id.to_string().into()]).collect()
    }
}
