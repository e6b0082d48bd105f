//! A source of elements that are part of the pipeline itself.

use async_trait::async_trait;

use crate::{Batch, Now, Output, Snapshot, Stage, StageError, State, Timestamp};

/// Emits its batches once in the job, on the thread that owns key group 0. That group has a value from then on.
pub struct Once {
    batches: Vec<Batch>,
    state: Box<dyn State>,
}

impl Once {
    pub fn new(batches: Vec<Batch>, state: Box<dyn State>) -> Self {
        Self { batches, state }
    }
}

#[async_trait(?Send)]
impl Stage for Once {
    fn hold(&self) -> Timestamp {
        let pending = self.state.key_groups().contains(&0) && self.state.value(0).is_none();
        if pending { Timestamp::MIN } else { Timestamp::MAX }
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        self.state.set_value(0, true.into());
        self.batches.drain(..).for_each(|batch| output.emit(0, batch));
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.state.snapshot().await
    }
}
