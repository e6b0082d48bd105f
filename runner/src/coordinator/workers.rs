//! The workers of one attempt, as the coordinator sees them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{self, BoxStream, SelectAll};
use futures::{StreamExt, future};
use itertools::Itertools;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::timeout;
use weirline_control::FailureReason;

use super::fault::{Fault, Setback};
use crate::protocol::{Directive, Event, ToWorker};
use crate::supervisor::TEARDOWN_GRACE;

/// How long to wait for the cause of a broken connection: its other end's crash, say.
const EXPLANATION_GRACE: Duration = Duration::from_secs(2);
const DISMISSAL_GRACE: Duration = TEARDOWN_GRACE.saturating_add(Duration::from_secs(1));

/// Workers that have offered themselves, and wait for an attempt.
pub struct Lobby {
    joins: UnboundedReceiver<(usize, ToWorker)>,
    waiting: BTreeMap<usize, ToWorker>,
    size: usize,
}

impl Lobby {
    pub fn new(joins: UnboundedReceiver<(usize, ToWorker)>, size: usize) -> Self {
        Self { joins, waiting: BTreeMap::new(), size }
    }

    /// Waits until all are there. It may be cancelled and called again.
    pub async fn gather(&mut self) -> Workers {
        while self.waiting.len() < self.size {
            let Some((index, link)) = self.joins.recv().await else { return future::pending().await };
            self.waiting.insert(index, link);
            self.waiting.retain(|_, link| !link.receiver.is_closed());
        }
        let (mut senders, mut events) = (Vec::new(), SelectAll::new());
        for (index, ToWorker { sender, mut receiver }) in std::mem::take(&mut self.waiting) {
            senders.push(sender);
            let until_closed = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Some);
            events.push(until_closed.chain(stream::iter([None])).map(move |event| (index, event)).boxed());
        }
        Workers { senders, events }
    }

    pub fn missing(&self) -> String {
        (0..self.size).filter(|index| !self.waiting.contains_key(index)).take(10).join(", ")
    }
}

pub struct Workers {
    senders: Vec<UnboundedSender<Directive>>,
    /// `None` is the end of a worker's link.
    events: SelectAll<BoxStream<'static, (usize, Option<Event>)>>,
}

impl Workers {
    pub fn broadcast(&self, directive: &Directive) {
        // A link that has ended shows in `next`.
        self.senders.iter().for_each(|sender| drop(sender.send(directive.clone())));
    }

    /// The next event of a healthy worker, or else what has ended the attempt. It may be cancelled.
    pub async fn next(&mut self) -> Result<(usize, Event), Setback> {
        match self.events.next().await.unwrap_or((0, None)) {
            (index, None) => Err(Setback::WorkerLost(index)),
            (_, Some(Event::StepFailed { step, error })) => Err(Fault::in_step(&step, error).into()),
            (_, Some(Event::StorageFailed(error))) => {
                Err(Fault::new(FailureReason::StorageFailed, error.message, error.transient).into())
            }
            (index, Some(Event::Crashed(cause))) => Err(crash(index, &cause)),
            (index, Some(event)) => Ok((index, event)),
        }
    }

    /// A broken connection is blamed on its worker only if no better cause turns up.
    pub async fn explain(&mut self, index: usize, symptom: &str) -> Setback {
        let cause = async {
            loop {
                if let Err(setback) = self.next().await {
                    return setback;
                }
            }
        };
        timeout(EXPLANATION_GRACE, cause).await.unwrap_or_else(|_| crash(index, symptom))
    }

    /// Ends the attempt, and waits until the workers that still answer have stopped writing.
    pub async fn dismiss(self) {
        drop(self.senders);
        let _ = timeout(DISMISSAL_GRACE, self.events.count()).await;
    }
}

fn crash(index: usize, cause: &str) -> Setback {
    Fault::new(FailureReason::WorkerCrashed, format!("worker {index}: {cause}"), true).into()
}
