//! A thread that makes a sink's blocking calls, in order, while the dataflow goes on.

use std::sync::{Arc, OnceLock};
use std::task::Waker;

use tokio::sync::{mpsc, watch};
use weirline_model::StageError;

/// How many jobs may wait. This is what makes a slow broker slow the job.
const QUEUE: usize = 8;

pub(super) struct Courier<J> {
    jobs: mpsc::Sender<J>,
    given: usize,
    /// How many jobs are done, or why no more will be.
    done: watch::Receiver<Result<usize, StageError>>,
    waker: Arc<OnceLock<Waker>>,
}

impl<J: Send + 'static> Courier<J> {
    /// `work` gets all the jobs that are waiting. It is first called with none, so that it can connect.
    pub fn new(mut work: impl FnMut(Vec<J>) -> Result<(), StageError> + Send + 'static) -> Self {
        let ((jobs, mut waiting), (progress, done)) = (mpsc::channel(QUEUE), watch::channel(Ok(0)));
        let waker = Arc::new(OnceLock::new());
        let stage = Arc::clone(&waker);
        std::thread::spawn(move || {
            let (mut next, mut count) = (Vec::new(), 0);
            loop {
                count += next.len();
                let outcome = work(std::mem::take(&mut next)).map(|()| count);
                let has_ended = progress.send(outcome.clone()).is_err() || outcome.is_err();
                stage.get().into_iter().for_each(Waker::wake_by_ref);
                if has_ended || waiting.blocking_recv_many(&mut next, QUEUE) == 0 {
                    return;
                }
            }
        });
        Self { jobs, given: 0, done, waker }
    }

    /// It is woken when jobs are done.
    pub fn attach(&self, waker: Waker) {
        self.waker.get_or_init(|| waker);
    }

    pub async fn give(&mut self, job: J) -> Result<(), StageError> {
        self.given += 1;
        match self.jobs.send(job).await {
            Ok(()) => Ok(()),
            Err(_) => self.finish().await,
        }
    }

    pub fn is_done(&self) -> bool {
        *self.done.borrow() == Ok(self.given)
    }

    pub fn has_failed(&self) -> bool {
        self.done.borrow().is_err()
    }

    /// Waits for all jobs so far.
    pub async fn finish(&mut self) -> Result<(), StageError> {
        let given = self.given;
        let done = self.done.wait_for(|done| !done.as_ref().is_ok_and(|done| *done < given)).await;
        done.map_err(|_| StageError::transient("the thread that writes to Kafka has ended"))?.clone().map(drop)
    }
}
