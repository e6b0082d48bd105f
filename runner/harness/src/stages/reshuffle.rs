//! The far side of a Reshuffle, which lets an element go on only once it is [`Stable`].

use async_trait::async_trait;
use weirline_model::{Batch, Now, Output, Snapshot, Stage, StageError, State, Timestamp};

use super::stable::Stable;

pub(crate) struct Reshuffle {
    bounded: bool,
    waiting: Stable,
    state: Box<dyn State>,
}

impl Reshuffle {
    pub fn new(bounded: bool, state: Box<dyn State>) -> Self {
        Self { bounded, waiting: Stable::new(&*state), state }
    }
}

#[async_trait(?Send)]
impl Stage for Reshuffle {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        self.waiting.push(batch, now, &mut *self.state, output).await
    }

    fn hold(&self) -> Timestamp {
        self.waiting.hold()
    }

    fn is_ready(&self, now: Now) -> bool {
        self.waiting.is_ready(now)
    }

    /// While bounded input is still coming, the periodic checkpoints will do.
    fn wants_checkpoint(&self, now: Now) -> bool {
        (!self.bounded || now.watermark > Timestamp::END_OF_GLOBAL_WINDOW) && self.waiting.wants_checkpoint(now)
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        self.waiting.release(&mut *self.state, output).await
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.state.snapshot().await
    }
}
