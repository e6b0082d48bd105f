//! Waits for a store on behalf of a stream, and says so in the job's status for as long as that lasts.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use weirline_files::Error;
use weirline_model::{FailureReason, Gauge, StageError, Stall};

const SLOW: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// Work in the background, which ends with the stage.
pub(crate) struct Task<T>(AbortOnDropHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(work)))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    pub async fn join(self) -> Result<T, StageError> {
        self.0.await.map_err(|error| StageError::transient(error.to_string()))
    }
}

/// Shows a stall until it is dropped. It clears none that it did not show.
pub(crate) struct Blocked {
    gauge: Gauge,
    shown: Option<Stall>,
}

impl Blocked {
    pub fn new(gauge: &Gauge) -> Self {
        Self { gauge: gauge.clone(), shown: None }
    }

    pub fn show(&mut self, message: String) {
        if self.shown.as_ref().is_none_or(|shown| shown.message != message) {
            tracing::warn!("{message}");
        }
        let count = self.shown.as_ref().map_or(1, |shown| shown.count.saturating_add(1));
        self.shown = Some(Stall { reason: FailureReason::StepBlocked, step: None, message, count });
        self.gauge.set_stall(self.shown.clone());
    }

    pub fn clear(&mut self) {
        if self.shown.take().is_some_and(|shown| self.gauge.reading().stall == Some(shown)) {
            self.gauge.set_stall(None);
        }
    }

    /// Shows a stall if `work` on `path` is slow.
    pub async fn by<T>(&mut self, path: &str, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(done) = timeout(SLOW, &mut work).await {
            return done;
        }
        self.show(format!(
            "waiting for the store of {path}, which is slow or does not answer; check it and the network"
        ));
        work.await
    }

    /// Repeats `work` until its outcome is final. It is told whether it has been tried before.
    pub async fn until_done<T, F: Future<Output = Result<T, Error>>>(
        mut self,
        path: &str,
        work: impl Fn(bool) -> F,
    ) -> Result<T, Error> {
        let mut backoff = FIRST_BACKOFF;
        loop {
            match self.by(path, work(backoff > FIRST_BACKOFF)).await {
                Err(error) if error.transient => self.show(error.message),
                outcome => return outcome,
            }
            sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        self.clear();
    }
}
