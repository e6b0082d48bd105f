//! Beam YAML's `AssertEqual`: fails the job unless its input is the expected rows, in any order.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use futures::TryStreamExt;
use itertools::Itertools;
use weirline_model::{Batch, Now, Output, Snapshot, Stage, StageError, State, Timestamp};

pub(crate) struct AssertEqual {
    expected: RecordBatch,
    /// Key group 0 has the rows, and a value once they have passed.
    state: Box<dyn State>,
}

impl AssertEqual {
    pub fn new(expected: RecordBatch, state: Box<dyn State>) -> Self {
        Self { expected, state }
    }
}

#[async_trait(?Send)]
impl Stage for AssertEqual {
    async fn process(&mut self, batch: Batch, _: Now, _: &mut Output) -> Result<(), StageError> {
        self.state.append(batch).await
    }

    fn hold(&self) -> Timestamp {
        let pending = self.state.key_groups().contains(&0) && self.state.value(0).is_none();
        if pending { Timestamp::END_OF_GLOBAL_WINDOW } else { Timestamp::MAX }
    }

    async fn produce(&mut self, _: Now, _: &mut Output) -> Result<(), StageError> {
        let fields = self.expected.schema_ref().fields().iter();
        let converter = RowConverter::new(fields.map(|field| SortField::new(field.data_type().clone())).collect())?;
        let encode = |rows: &RecordBatch| match rows.columns() {
            [] => Ok(vec![Vec::new(); rows.num_rows()]),
            columns => {
                converter.convert_columns(columns).map(|rows| rows.iter().map(|row| row.data().to_vec()).collect())
            }
        };

        let mut unmatched: HashMap<_, Vec<usize>> = encode(&self.expected)?.into_iter().zip(1..).into_group_map();
        let mut unexpected = 0;
        let mut batches = self.state.take_bags(usize::MAX).await?;
        while let Some(batch) = batches.try_next().await? {
            for row in encode(&batch.rows)? {
                unexpected += usize::from(unmatched.get_mut(&row).and_then(Vec::pop).is_none());
            }
        }

        let missing: Vec<_> = unmatched.into_values().flatten().sorted().collect();
        if unexpected == 0 && missing.is_empty() {
            self.state.set_value(0, true.into());
            return Ok(());
        }
        let which = match missing.len() {
            0 => String::new(),
            1..=10 => format!(" (number {} of `elements`)", missing.iter().join(", ")),
            _ => format!(" (number {}, ... of `elements`)", missing[..10].iter().join(", ")),
        };
        Err(StageError::permanent(format!(
            "the rows are not the expected ones: {} missing{which}, {unexpected} unexpected. \
             To see them, put a LogForTesting before this step.",
            missing.len()
        )))
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.state.snapshot().await
    }
}
