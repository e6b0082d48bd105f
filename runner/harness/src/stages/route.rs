//! Gives elements the key groups that take them through the exchange.

use std::sync::Arc;

use arrow::array::BinaryBuilder;
use async_trait::async_trait;
use weirline_model::{Batch, Now, Output, Stage, StageError, nth_key_group};
use weirline_plan::Encoding;

use crate::elements;

pub(crate) enum Route {
    ByKey(Arc<Encoding>),
    /// Deals them out evenly. It holds the number of the next.
    InTurn(usize),
}

#[async_trait(?Send)]
impl Stage for Route {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        let groups = match self {
            Self::ByKey(encoding) => {
                let mut keys = BinaryBuilder::new();
                for value in elements::values(elements::of(&batch)) {
                    keys.append_value(elements::keyed(value, encoding)?.key);
                }
                elements::groups_of_keys(keys.finish())?
            }
            Self::InTurn(next) => {
                *next += batch.len();
                (*next - batch.len()..*next).map(nth_key_group).collect()
            }
        };
        output.emit(0, Batch { key_groups: Some(groups), ..batch });
        Ok(())
    }
}
