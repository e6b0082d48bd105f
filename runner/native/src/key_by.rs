//! Gives rows their key groups for the steps that gather rows without combining them.

use std::sync::Arc;

use arrow::array::UInt16Array;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use weirline_model::{Batch, Now, Output, Stage, StageError, WindowFn, Windows, key_groups};

use crate::repeat::assign_sliding_windows;
use crate::rows::project;

/// Each holds the fields to keep.
pub(crate) enum KeyBy {
    Window(SchemaRef),
    /// All rows go to key group 0, in the global window.
    Nothing(SchemaRef),
}

#[async_trait(?Send)]
impl Stage for KeyBy {
    async fn process(&mut self, batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        let (Self::Window(schema) | Self::Nothing(schema)) = &*self;
        let batch = Batch { timestamps: None, ..batch.with_rows(project(&batch.rows, schema)?) };
        for batch in assign_sliding_windows(batch)? {
            let batch = match self {
                Self::Window(_) => batch.assign_windows()?,
                Self::Nothing(_) => batch.window_into(WindowFn::Global)?,
            };
            let groups = match &batch.windows {
                Windows::Assigned { starts, .. } => key_groups(&[Arc::new(starts.clone())], batch.len())?,
                _ => UInt16Array::from_value(0, batch.len()),
            };
            output.emit(0, Batch { key_groups: Some(groups), ..batch });
        }
        Ok(())
    }
}
