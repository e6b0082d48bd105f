//! The gRPC services of the Fn API. They only carry messages between a harness's streams and its inboxes.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use prost::Message as _;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming, async_trait};
use weirline_proto::fn_api::beam_fn_control_server::{BeamFnControl, BeamFnControlServer};
use weirline_proto::fn_api::beam_fn_data_server::{BeamFnData, BeamFnDataServer};
use weirline_proto::fn_api::beam_fn_logging_server::{BeamFnLogging, BeamFnLoggingServer};
use weirline_proto::fn_api::beam_fn_state_server::{BeamFnState, BeamFnStateServer};
use weirline_proto::fn_api::log_entry::severity::Enum as Severity;
use weirline_proto::fn_api::{
    Elements, GetProcessBundleDescriptorRequest, InstructionRequest, InstructionResponse, LogControl, LogEntry,
    ProcessBundleDescriptor, RemoteGrpcPort, StateRequest, StateResponse, log_entry, state_response,
};
use weirline_proto::pipeline::ApiServiceDescriptor;

use crate::harness::{Harness, Message};
use crate::{FnApi, logging};

type Reply<T> = Result<Response<BoxStream<'static, Result<T, Status>>>, Status>;

pub(crate) fn add_to(routes: Routes, api: &FnApi) -> Routes {
    // One element can be as large as protobuf allows.
    routes
        .add_service(BeamFnControlServer::new(api.clone()).max_decoding_message_size(usize::MAX))
        .add_service(BeamFnDataServer::new(api.clone()).max_decoding_message_size(usize::MAX))
        .add_service(BeamFnStateServer::new(api.clone()).max_decoding_message_size(usize::MAX))
        .add_service(BeamFnLoggingServer::new(api.clone()).max_decoding_message_size(usize::MAX))
}

impl FnApi {
    fn caller<T>(&self, request: &Request<T>) -> Result<Arc<Harness>, Status> {
        let worker_id = request.metadata().get("worker_id").and_then(|id| id.to_str().ok());
        worker_id.and_then(|id| self.harness(id)).ok_or_else(|| Status::unauthenticated("unknown worker_id"))
    }
}

fn reply<T: Send + 'static>(messages: Option<UnboundedReceiver<T>>) -> Reply<T> {
    let messages = messages.ok_or_else(|| Status::already_exists("this worker has opened the stream before"))?;
    Ok(Response::new(UnboundedReceiverStream::new(messages).map(Ok).boxed()))
}

#[async_trait]
impl BeamFnControl for FnApi {
    type ControlStream = BoxStream<'static, Result<InstructionRequest, Status>>;

    async fn control(&self, request: Request<Streaming<InstructionResponse>>) -> Reply<InstructionRequest> {
        let (harness, mut responses) = (self.caller(&request)?, request.into_inner());
        let requests = reply(harness.control.open())?;
        harness.set_connected();
        tokio::spawn(async move {
            while let Ok(Some(response)) = responses.message().await {
                harness.deliver(&response.instruction_id.clone(), Message::Response(response));
            }
            harness.set_gone();
        });
        Ok(requests)
    }

    async fn get_process_bundle_descriptor(
        &self,
        request: Request<GetProcessBundleDescriptorRequest>,
    ) -> Result<Response<ProcessBundleDescriptor>, Status> {
        self.caller(&request)?;
        let stage = self.stage(&request.get_ref().process_bundle_descriptor_id);
        let stage = stage.ok_or_else(|| Status::not_found("unknown process bundle descriptor"))?;
        let endpoint = Some(ApiServiceDescriptor { url: self.0.endpoint.clone(), authentication: None });
        let mut descriptor = stage.descriptor.clone();
        for (id, transform) in &mut descriptor.transforms {
            if let Some(spec) = transform.spec.as_mut().filter(|_| *id == stage.source || stage.sinks.contains(id)) {
                let port =
                    RemoteGrpcPort::decode(&spec.payload[..]).map_err(|error| Status::internal(error.to_string()))?;
                spec.payload = RemoteGrpcPort { api_service_descriptor: endpoint.clone(), ..port }.encode_to_vec();
            }
        }
        descriptor.state_api_service_descriptor = endpoint.clone();
        descriptor.timer_api_service_descriptor = endpoint;
        Ok(Response::new(descriptor))
    }
}

#[async_trait]
impl BeamFnData for FnApi {
    type DataStream = BoxStream<'static, Result<Elements, Status>>;

    async fn data(&self, request: Request<Streaming<Elements>>) -> Reply<Elements> {
        let (harness, mut incoming) = (self.caller(&request)?, request.into_inner());
        let (outgoing, open) = (reply(harness.data.open())?, harness.streams.subscribe());
        tokio::spawn(async move {
            while let Ok(Some(Elements { data, timers })) = incoming.message().await {
                for data in data {
                    harness.deliver(&data.instruction_id.clone(), Message::Data(data));
                }
                for timers in timers {
                    harness.deliver(&timers.instruction_id.clone(), Message::Timers(timers));
                }
            }
            harness.data.close();
            harness.set_gone();
            drop(open);
        });
        Ok(outgoing)
    }
}

#[async_trait]
impl BeamFnState for FnApi {
    type StateStream = BoxStream<'static, Result<StateResponse, Status>>;

    async fn state(&self, request: Request<Streaming<StateRequest>>) -> Reply<StateResponse> {
        let (harness, mut requests) = (self.caller(&request)?, request.into_inner());
        let ((sender, responses), open) = (unbounded_channel(), harness.streams.subscribe());
        tokio::spawn(async move {
            while let Ok(Some(request)) = requests.message().await {
                let (id, instruction) = (request.id.clone(), request.instruction_id.clone());
                if !harness.deliver(&instruction, Message::State(Box::new(request), sender.clone())) {
                    let (error, error_reason) =
                        ("the bundle has ended".into(), state_response::ErrorReason::Cancelled.into());
                    let _ = sender.send(StateResponse { id, error, error_reason, response: None });
                }
            }
            drop(open);
        });
        reply(Some(responses))
    }
}

#[async_trait]
impl BeamFnLogging for FnApi {
    type LoggingStream = BoxStream<'static, Result<LogControl, Status>>;

    async fn logging(&self, request: Request<Streaming<log_entry::List>>) -> Reply<LogControl> {
        let (harness, mut lists) = (self.caller(&request)?, request.into_inner());
        let (no_controls, controls) = unbounded_channel();
        let open = (no_controls, harness.streams.subscribe());
        tokio::spawn(async move {
            while let Ok(Some(list)) = lists.message().await {
                list.log_entries.into_iter().for_each(|entry| log(&harness, entry));
            }
            drop(open);
        });
        reply(Some(controls))
    }
}

fn log(harness: &Harness, entry: LogEntry) {
    let Some(severity) = logging::severity(&entry, harness.is_dismissed()) else { return };
    let step = Some(entry.transform_id.as_str()).filter(|id| !id.is_empty());
    let message = format!("{}\n{}", entry.message, entry.trace);
    let message = message.trim_end();
    match severity {
        Severity::Info if logging::is_for_testing(&entry) => tracing::info!(target: "pipeline", step, "{message}"),
        Severity::Trace | Severity::Debug => tracing::debug!(target: "sdk", step, "{message}"),
        Severity::Unspecified | Severity::Info | Severity::Notice => tracing::info!(target: "sdk", step, "{message}"),
        Severity::Warn => tracing::warn!(target: "sdk", step, "{message}"),
        Severity::Error | Severity::Critical => {
            tracing::error!(target: "sdk", step, "{message}");
            if let Some(step) = step {
                harness.deliver(&entry.instruction_id, Message::Blame(step.into()));
            }
        }
    }
}
