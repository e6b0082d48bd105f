//! Gives elements the key groups that take them through the exchange.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use weirline_model::{Batch, KeyGroup, Now, Output, Share, Stage, StageError};
use weirline_plan::Encoding;

use crate::elements;

pub(crate) enum Route {
    ByKey(Arc<Encoding>),
    /// Deals them to the threads.
    InTurn {
        next: Share,
        batches: usize,
    },
}

#[async_trait(?Send)]
impl Stage for Route {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        let routed = match self {
            Self::ByKey(encoding) => elements::by_key(batch, encoding)?,
            Self::InTurn { next, batches } => {
                // A thread's part of a batch stays in one key group, and so in order.
                let group_of = |groups: Range<KeyGroup>| groups.start + (*batches % groups.len()) as KeyGroup;
                let groups = (0..batch.len())
                    .map(|nth| group_of(Share { index: (next.index + nth) % next.threads, ..*next }.key_groups()))
                    .collect();
                (next.index, *batches) = ((next.index + batch.len()) % next.threads, *batches + 1);
                Batch { key_groups: Some(groups), ..batch }
            }
        };
        output.emit(0, routed);
        Ok(())
    }
}
