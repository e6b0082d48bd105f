//! Beam's Job API and artifact staging. It speaks only HTTP/2 without TLS, which no browser does.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};
use weirline_proto::expansion::expansion_service_server::ExpansionServiceServer;
use weirline_proto::job_api::artifact_staging_service_server::{ArtifactStagingService, ArtifactStagingServiceServer};
use weirline_proto::job_api::job_messages_response::Response as Event;
use weirline_proto::job_api::job_service_server::{JobService, JobServiceServer};
use weirline_proto::job_api::job_state::Enum as State;
use weirline_proto::job_api::*;
use weirline_proto::pipeline::Pipeline;

use crate::expansion::Expansion;
use crate::{Job, MAX_MESSAGE_BYTES, Peer, Reply, Stream, Submission, artifacts, descriptor, lock};

/// How many jobs that have ended are remembered, and how many that were never run.
const REMEMBERED: usize = 100;

/// A job that its client has asked to run.
pub struct Submitted {
    pub job: Job,
    pub submission: Arc<Submission>,
    /// Holds the artifacts.
    pub(crate) files: TempDir,
}

/// Serves for as long as the result is kept. A client is told the reason for which `admit` refuses its pipeline.
pub fn serve(
    listener: TcpListener,
    folder: PathBuf,
    admit: impl Fn(&Pipeline, &Peer) -> Result<(), String> + Send + Sync + 'static,
) -> std::io::Result<UnboundedReceiver<Submitted>> {
    let (submissions, receiver) = unbounded_channel();
    let (endpoint, closed) = (listener.local_addr()?.to_string(), submissions.clone());
    let service = Arc::new(Service { endpoint, folder, admit: Arc::new(admit), submissions, jobs: Mutex::default() });
    let server = Server::builder()
        .add_service(ExpansionServiceServer::new(Expansion).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(JobServiceServer::from_arc(Arc::clone(&service)).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ArtifactStagingServiceServer::from_arc(service).max_decoding_message_size(MAX_MESSAGE_BYTES));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    tokio::spawn(server.serve_with_incoming_shutdown(incoming, async move { closed.closed().await }));
    Ok(receiver)
}

type Admit = dyn Fn(&Pipeline, &Peer) -> Result<(), String> + Send + Sync;

struct Service {
    endpoint: String,
    folder: PathBuf,
    admit: Arc<Admit>,
    submissions: UnboundedSender<Submitted>,
    /// Oldest first. A job has its folder until it is run.
    jobs: Mutex<Vec<(Job, Option<TempDir>)>>,
}

impl Service {
    fn with<T>(&self, id: &str, then: impl FnOnce(&Job, &mut Option<TempDir>) -> T) -> Result<T, Status> {
        let mut jobs = lock(&self.jobs);
        let found = jobs.iter_mut().find(|(job, _)| job.id == id).map(|(job, files)| then(job, files));
        found.ok_or_else(|| Status::not_found(format!("no such job. Only the last {REMEMBERED} that ended are kept")))
    }

    fn job(&self, id: &str) -> Result<Job, Status> {
        self.with(id, |job, _| job.clone())
    }

    fn remember(&self, job: Job, files: TempDir) {
        let mut jobs = lock(&self.jobs);
        jobs.push((job, Some(files)));
        let kinds: [fn(&Job) -> bool; 2] = [|job| job.record.borrow().has_ended(), |job| job.state() == State::Stopped];
        for is_of_kind in kinds {
            let excess = jobs.iter().filter(|(job, _)| is_of_kind(job)).count().saturating_sub(REMEMBERED);
            jobs.extract_if(.., |(job, _)| is_of_kind(job)).take(excess).for_each(drop);
        }
    }
}

#[tonic::async_trait]
impl JobService for Service {
    async fn prepare(&self, request: Request<PrepareJobRequest>) -> Reply<PrepareJobResponse> {
        let (peer, request, admit) = (Peer::of(&request), request.into_inner(), Arc::clone(&self.admit));
        let pipeline = request.pipeline.ok_or_else(|| Status::invalid_argument("the request has no pipeline"))?;
        let admitted = tokio::task::spawn_blocking(move || admit(&pipeline, &peer).map(|()| pipeline)).await;
        let pipeline = admitted.map_err(|panic| Status::internal(panic.to_string()))?.map_err(refusal)?;
        let submission = Submission { pipeline, options: request.pipeline_options.unwrap_or_default() };
        let job = Job::new(submission.text_option("job_name").map_or(request.job_name, String::from), submission);
        let id = job.id.clone();
        self.remember(job, tempfile::tempdir_in(&self.folder)?);
        Ok(Response::new(PrepareJobResponse {
            preparation_id: id.clone(),
            artifact_staging_endpoint: descriptor(&self.endpoint),
            staging_session_token: id,
        }))
    }

    async fn run(&self, request: Request<RunJobRequest>) -> Reply<RunJobResponse> {
        let job_id = request.into_inner().preparation_id;
        let (job, files) = self.with(&job_id, |job, files| (job.clone(), files.take()))?;
        let submission = job.record.borrow().submission.clone();
        let (submission, files) =
            submission.zip(files).ok_or_else(|| Status::failed_precondition("the job has been run or cancelled"))?;
        if !submission.artifacts().all(|artifact| artifacts::is_in(artifact, files.path())) {
            let message = "the pipeline's artifacts were not staged. Submit it again, without --artifact_endpoint";
            job.end(Err(message.into()));
            return Err(Status::failed_precondition(message));
        }
        job.enter(State::Running);
        let submitted = Submitted { job, submission, files };
        self.submissions.send(submitted).map_err(|_| Status::unavailable("Weirline is shutting down"))?;
        Ok(Response::new(RunJobResponse { job_id }))
    }

    /// A job's id is all that it takes to read or cancel it, so another user is not told any.
    async fn get_jobs(&self, request: Request<GetJobsRequest>) -> Reply<GetJobsResponse> {
        if Peer::of(&request).is_same_user() == Some(false) {
            return Err(Status::permission_denied("only the user who started Weirline may list its jobs"));
        }
        let info = |(job, _): &(Job, _)| {
            let record = job.record.borrow();
            JobInfo {
                job_id: job.id.clone(),
                job_name: job.name.clone(),
                pipeline_options: record.submission.as_ref().map(|submission| submission.options.clone()),
                state: record.state.state,
            }
        };
        Ok(Response::new(GetJobsResponse { job_info: lock(&self.jobs).iter().map(info).collect() }))
    }

    async fn get_state(&self, request: Request<GetJobStateRequest>) -> Reply<JobStateEvent> {
        self.with(&request.get_ref().job_id, |job, _| Response::new(job.record.borrow().state))
    }

    async fn get_pipeline(&self, request: Request<GetJobPipelineRequest>) -> Reply<GetJobPipelineResponse> {
        let submission = self.with(&request.get_ref().job_id, |job, _| job.record.borrow().submission.clone())?;
        let submission = submission.ok_or_else(|| Status::not_found("a job's pipeline is dropped when it ends"))?;
        Ok(Response::new(GetJobPipelineResponse { pipeline: Some(submission.pipeline.clone()) }))
    }

    /// Answers once the job has ended, since a client then stops its loopback workers.
    async fn cancel(&self, request: Request<CancelJobRequest>) -> Reply<CancelJobResponse> {
        let (job, unstarted) = self.with(&request.get_ref().job_id, |job, files| (job.clone(), files.take()))?;
        job.cancel();
        job.enter(if unstarted.is_some() { State::Cancelled } else { State::Cancelling });
        job.events().count().await;
        Ok(Response::new(CancelJobResponse { state: job.state().into() }))
    }

    async fn drain(&self, _: Request<DrainJobRequest>) -> Reply<DrainJobResponse> {
        Err(Status::unimplemented("Drain is not supported. Cancel the job, or let it finish"))
    }

    type GetStateStreamStream = Stream<JobStateEvent>;

    /// Starts with the current state.
    async fn get_state_stream(&self, request: Request<GetJobStateRequest>) -> Reply<Self::GetStateStreamStream> {
        let job = self.job(&request.get_ref().job_id)?;
        let current = job.record.borrow().state;
        let states = job.events().filter_map(async |event| match event {
            Event::StateResponse(state) => Some(state),
            Event::MessageResponse(_) => None,
        });
        Ok(Response::new(states.skip_while(move |state| std::future::ready(*state != current)).map(Ok).boxed()))
    }

    type GetMessageStreamStream = Stream<JobMessagesResponse>;

    async fn get_message_stream(&self, request: Request<JobMessagesRequest>) -> Reply<Self::GetMessageStreamStream> {
        let events = self.job(&request.get_ref().job_id)?.events();
        Ok(Response::new(events.map(|event| Ok(JobMessagesResponse { response: Some(event) })).boxed()))
    }

    /// Work that was not committed leaves no trace, so the attempted values are the committed ones.
    async fn get_job_metrics(&self, request: Request<GetJobMetricsRequest>) -> Reply<GetJobMetricsResponse> {
        let committed = self.with(&request.get_ref().job_id, |job, _| job.record.borrow().metrics.clone())?;
        let metrics = Some(MetricResults { attempted: committed.clone(), committed });
        Ok(Response::new(GetJobMetricsResponse { metrics }))
    }

    async fn describe_pipeline_options(
        &self,
        _: Request<DescribePipelineOptionsRequest>,
    ) -> Reply<DescribePipelineOptionsResponse> {
        Ok(Response::new(DescribePipelineOptionsResponse::default()))
    }
}

/// A status travels in a header, and gRPC clients drop one of more than 8 KB.
fn refusal(mut reason: String) -> Status {
    reason.truncate(reason.floor_char_boundary(2000));
    Status::invalid_argument(reason)
}

#[tonic::async_trait]
impl ArtifactStagingService for Service {
    type ReverseArtifactRetrievalServiceStream = Stream<ArtifactRequestWrapper>;

    async fn reverse_artifact_retrieval_service(
        &self,
        request: Request<Streaming<ArtifactResponseWrapper>>,
    ) -> Reply<Self::ReverseArtifactRetrievalServiceStream> {
        let mut responses = request.into_inner();
        let token = responses.message().await?.unwrap_or_default().staging_token;
        let found = self.with(&token, |job, files| {
            Some((job.clone(), job.record.borrow().submission.clone()?, files.as_ref()?.path().to_owned()))
        });
        let (job, submission, folder) =
            found?.ok_or_else(|| Status::failed_precondition("the job has been run or cancelled"))?;
        let (requests, stream) = unbounded_channel();
        tokio::spawn(async move {
            let mut submission = Submission::clone(&submission);
            match artifacts::fetch(&mut submission.pipeline, &requests, &mut responses, &folder).await {
                Ok(()) => job.record.send_modify(|record| record.submission = Some(Arc::new(submission))),
                Err(status) => drop(requests.send(Err(status))),
            }
            drop(requests);
            // Hanging up first would reset the stream under the client.
            while let Ok(Some(_)) = responses.message().await {}
        });
        Ok(Response::new(UnboundedReceiverStream::new(stream).boxed()))
    }
}
