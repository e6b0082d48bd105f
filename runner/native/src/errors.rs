//! What becomes of a record that a step cannot process: it goes to the step's error output, or else fails the job.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, StructArray, UInt32Array};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use weirline_expr::RowError;
use weirline_files::BadRecord;
use weirline_model::{Batch, Output, StageError};
use weirline_plan::Step;

use crate::rows::{assemble, project};

pub(crate) struct ErrorOutput {
    /// The output's number and schema, if the step has one.
    output: Option<(usize, SchemaRef)>,
    step: String,
    /// What to do about a failure, if there is no output.
    advice: &'static str,
}

impl ErrorOutput {
    pub fn of(step: &Step) -> Self {
        let last = step.outputs.iter().enumerate().next_back().map(|(port, last)| (port, Arc::clone(&last.schema)));
        let advice = match step.unifies_schema() {
            true => "Give the field one type with a MapToFields before the inputs are flattened.",
            false => "To set such records aside and go on, give the step an `error_handling` output.",
        };
        Self { output: last.filter(|_| step.error_handling.is_some()), step: step.name.clone(), advice }
    }

    /// Sets aside the rows that failed, given in ascending order and once each. Returns which rows go on.
    pub fn reject(&self, batch: &Batch, errors: &[RowError], output: &mut Output) -> Result<BooleanArray, StageError> {
        let (port, schema) = self.output_for(&errors[0].reason)?;
        let failed = batch.take(&UInt32Array::from_iter_values(errors.iter().map(|error| error.row as u32)))?;
        let element = |element: &DataType| match element {
            DataType::Struct(fields) => {
                Ok(Arc::new(StructArray::from(project(&failed.rows, &Arc::new(Schema::new(fields.clone())))?)) as _)
            }
            other => Err(StageError::permanent(format!("a failed row cannot be kept as {other}"))),
        };
        let messages = errors.iter().map(|error| (error.msg.as_str(), error.reason.as_ref()));
        output.emit(port, failed.with_rows(self.rows(schema, element, messages)?));

        let mut keep = vec![true; batch.len()];
        errors.iter().for_each(|error| keep[error.row] = false);
        Ok(keep.into())
    }

    /// Sets aside records that could not be read.
    pub fn reject_unread(&self, records: &[BadRecord], output: &mut Output) -> Result<(), StageError> {
        let Some(first) = records.first() else { return Ok(()) };
        let (port, schema) = self.output_for(&first.reason)?;
        let element =
            |_: &DataType| Ok(Arc::new(StringArray::from_iter_values(records.iter().map(|bad| &bad.text))) as _);
        let messages = records.iter().map(|bad| (bad.reason.as_str(), bad.reason.as_str()));
        output.emit(port, Batch::new(self.rows(schema, element, messages)?));
        Ok(())
    }

    fn output_for(&self, reason: &str) -> Result<(usize, &SchemaRef), StageError> {
        let advice = self.advice;
        let failure = || StageError::permanent(format!("{}. {advice}", reason.trim_end_matches('.')));
        self.output.as_ref().map(|(port, schema)| (*port, schema)).ok_or_else(failure)
    }

    /// Builds only those of `element`, `msg` and `stack` that something downstream reads.
    fn rows<'a>(
        &self,
        schema: &SchemaRef,
        element: impl Fn(&DataType) -> Result<ArrayRef, StageError>,
        messages: impl ExactSizeIterator<Item = (&'a str, &'a str)> + Clone,
    ) -> Result<RecordBatch, StageError> {
        let stack = |(_, reason)| format!("in step {}: {reason}", self.step);
        let columns = schema.fields().iter().map(|field| match field.name().as_str() {
            "element" => element(field.data_type()),
            "msg" => Ok(Arc::new(StringArray::from_iter_values(messages.clone().map(|(msg, _)| msg))) as _),
            _ => Ok(Arc::new(StringArray::from_iter_values(messages.clone().map(stack))) as _),
        });
        Ok(assemble(schema, columns.collect::<Result<_, _>>()?, messages.len())?)
    }
}
