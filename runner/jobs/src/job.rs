//! A job as its client sees it.

use std::sync::Arc;
use std::time::SystemTime;

use futures::StreamExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use weirline_proto::job_api::job_message::MessageImportance;
use weirline_proto::job_api::job_messages_response::Response;
use weirline_proto::job_api::job_state::Enum as State;
use weirline_proto::job_api::{JobMessage, JobStateEvent};
use weirline_proto::pipeline::MonitoringInfo;

use crate::Submission;

/// Whoever runs the job tells the client through this.
#[derive(Clone)]
pub struct Job {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) record: watch::Sender<Record>,
    pub(crate) cancellation: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Record {
    pub state: JobStateEvent,
    /// Every state and message so far.
    events: Vec<Response>,
    pub metrics: Vec<MonitoringInfo>,
    /// It can be large, so it goes when the job ends.
    pub submission: Option<Arc<Submission>>,
}

impl Record {
    pub fn has_ended(&self) -> bool {
        matches!(self.state.state(), State::Done | State::Failed | State::Cancelled)
    }
}

impl Job {
    pub(crate) fn new(name: String, submission: Submission) -> Self {
        let record = watch::Sender::new(Record { submission: Some(Arc::new(submission)), ..Record::default() });
        let job = Self { id: uuid::Uuid::new_v4().to_string(), name, record, cancellation: CancellationToken::new() };
        job.enter(State::Stopped);
        job
    }

    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    pub async fn cancelled(&self) {
        self.cancellation.cancelled().await;
    }

    pub fn warn(&self, text: String) {
        self.say(MessageImportance::JobMessageWarning, text);
    }

    pub fn set_metrics(&self, metrics: Vec<MonitoringInfo>) {
        self.record.send_modify(|record| record.metrics = metrics);
    }

    pub fn end(&self, result: Result<(), String>) {
        match result {
            Ok(()) => self.enter(State::Done),
            Err(_) if self.cancellation.is_cancelled() => self.enter(State::Cancelled),
            Err(message) => {
                self.say(MessageImportance::JobMessageError, message);
                self.enter(State::Failed);
            }
        }
    }

    pub(crate) fn state(&self) -> State {
        self.record.borrow().state.state()
    }

    pub(crate) fn enter(&self, state: State) {
        self.record.send_modify(|record| {
            if !record.has_ended() {
                record.state = JobStateEvent { state: state.into(), timestamp: Some(SystemTime::now().into()) };
                record.events.push(Response::StateResponse(record.state));
                record.submission = record.submission.take().filter(|_| !record.has_ended());
            }
        });
    }

    fn say(&self, importance: MessageImportance, message_text: String) {
        self.record.send_modify(|record| {
            record.events.push(Response::MessageResponse(JobMessage {
                message_id: record.events.len().to_string(),
                time: prost_types::Timestamp::from(SystemTime::now()).to_string(),
                importance: importance.into(),
                message_text,
            }));
        });
    }

    /// All events from the first. It ends with the job.
    pub(crate) fn events(&self) -> impl futures::Stream<Item = Response> + use<> {
        let batches = futures::stream::unfold((self.record.subscribe(), 0), |(mut receiver, seen)| async move {
            let record = receiver.wait_for(|record| record.events.len() > seen || record.has_ended()).await.ok()?;
            let new = record.events[seen..].to_vec();
            drop(record);
            (!new.is_empty()).then(|| (new.clone(), (receiver, seen + new.len())))
        });
        batches.flat_map(futures::stream::iter)
    }
}
