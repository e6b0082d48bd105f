//! Steps that treat each row by itself, and so have no state.
//!
//! Each first evaluates what it needs, which may fail for some rows, and then acts on the rows that are left.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, filter, max};
use arrow::datatypes::{DataType, FieldRef};
use async_trait::async_trait;
use itertools::Itertools;
use weirline_expr::{Evaluated, Expr, RowError, shown_name};
use weirline_model::{Batch, Now, Output, Stage, StageError, Timestamp};
use weirline_plan::{LogLevel, Step, Transform};

use crate::errors::ErrorOutput;
use crate::repeat::assign_sliding_windows;
use crate::rows::{assemble, project};
use crate::values::file_error;
use crate::{explode, timestamps};

pub(crate) struct ElementWise {
    step: Step,
    errors: ErrorOutput,
}

impl ElementWise {
    pub fn new(step: Step) -> Self {
        Self { errors: ErrorOutput::of(&step), step }
    }

    fn evaluate(&self, rows: &RecordBatch) -> Result<Vec<Evaluated>, StageError> {
        Ok(match &self.step.transform {
            Transform::MapToFields(exprs) => {
                let fields = self.step.outputs[0].schema.fields();
                let evaluate = |(expr, field): (&Expr, &FieldRef)| match expr.evaluate(rows) {
                    evaluated if evaluated.errors.is_empty() => evaluated,
                    // The pipeline does not spell out these names, so they may be a record's contents.
                    evaluated if self.step.unifies_schema() => {
                        in_field(shown_name(field.name(), fields.iter().map(|field| field.name())), evaluated)
                    }
                    evaluated => in_field(field.name(), evaluated),
                };
                exprs.iter().zip(fields).map(evaluate).collect()
            }
            Transform::Filter(expr) | Transform::Validate(expr) => vec![expr.evaluate(rows)],
            Transform::AssignTimestamps { timestamp, .. } => and_then(timestamp.evaluate(rows), timestamps::to_millis)?,
            Transform::Partition { by, names, has_unknown_output } => {
                and_then(by.evaluate(rows), |picked| output_numbers(picked, names, *has_unknown_output))?
            }
            Transform::Explode { fields, .. } => fields
                .iter()
                .map(|name| Ok::<_, StageError>(in_field(name, explode::lists(rows, name)?)))
                .try_collect()?,
            _ => Vec::new(),
        })
    }

    fn act(&self, batch: Batch, values: Vec<ArrayRef>, output: &mut Output) -> Result<(), StageError> {
        let schema = &self.step.outputs[0].schema;
        let passed = || project(&batch.rows, schema).map(|rows| batch.with_rows(rows));
        match &self.step.transform {
            Transform::MapToFields(_) => output.emit(0, batch.with_rows(assemble(schema, values, batch.len())?)),
            Transform::Filter(_) => output.emit(0, passed()?.filter(values[0].as_boolean())?),
            Transform::AssignTimestamps { max_out_of_order, .. } => {
                let timestamps: Int64Array = values[0].as_primitive().clone();
                if let (Some(origin), Some(lag), Some(latest)) = (&batch.origin, max_out_of_order, max(&timestamps)) {
                    origin.advance(Timestamp(latest), *lag);
                }
                output.emit(0, Batch { timestamps: Some(timestamps), ..passed()? });
            }
            Transform::WindowInto(window_fn) => {
                for part in assign_sliding_windows(passed()?)? {
                    output.emit(0, part.window_into(*window_fn)?);
                }
            }
            Transform::Partition { names, has_unknown_output, .. } => {
                let ports: &UInt32Array = values[0].as_primitive();
                let mut rows_by_port = vec![Vec::new(); names.len() + usize::from(*has_unknown_output)];
                (0..).zip(ports.values()).for_each(|(row, port)| rows_by_port[*port as usize].push(row));
                for (port, rows) in rows_by_port.into_iter().enumerate() {
                    let fields = project(&batch.rows, &self.step.outputs[port].schema)?;
                    output.emit(port, batch.with_rows(fields).take(&rows.into())?);
                }
            }
            Transform::Explode { fields, cross_product } => {
                for part in explode::explode(&batch, fields, &values, *cross_product, schema)? {
                    output.emit(0, part);
                }
            }
            Transform::LogForTesting { level, prefix } => {
                self.log(&batch.rows, *level, prefix)?;
                output.emit(0, passed()?);
            }
            _ => output.emit(0, passed()?),
        }
        Ok(())
    }

    fn log(&self, rows: &RecordBatch, level: LogLevel, prefix: &str) -> Result<(), StageError> {
        let lines = weirline_files::json_lines(rows).map_err(file_error)?;
        let step = &self.step.name;
        for row in String::from_utf8_lossy(&lines).lines() {
            match level {
                LogLevel::Debug => tracing::debug!(target: "pipeline", step, "{prefix}{row}"),
                LogLevel::Info => tracing::info!(target: "pipeline", step, "{prefix}{row}"),
                LogLevel::Error => tracing::error!(target: "pipeline", step, "{prefix}{row}"),
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for ElementWise {
    async fn process(&mut self, mut batch: Batch, _: Now, output: &mut Output) -> Result<(), StageError> {
        let evaluated = self.evaluate(&batch.rows)?;
        let (mut values, errors): (Vec<_>, Vec<_>) =
            evaluated.into_iter().map(|each| (each.values, each.errors)).unzip();
        let errors = first_for_each_row(errors);
        if !errors.is_empty() {
            let keep = self.errors.reject(&batch, &errors, output)?;
            batch = batch.filter(&keep)?;
            values = values.iter().map(|column| filter(column, &keep)).try_collect()?;
        }
        self.act(batch, values, output)
    }
}

/// As in Python, a row stops at its first error.
fn first_for_each_row(errors: Vec<Vec<RowError>>) -> Vec<RowError> {
    let mut errors: Vec<_> = errors.into_iter().flatten().collect();
    errors.sort_by_key(|error| error.row);
    errors.dedup_by_key(|error| error.row);
    errors
}

pub(crate) fn in_field(name: &str, mut evaluated: Evaluated) -> Evaluated {
    for error in &mut evaluated.errors {
        error.reason = format!("field `{name}`: {}", error.reason).into();
    }
    evaluated
}

/// Converts an expression's values. Its own errors come first, as its values on those rows mean nothing.
fn and_then(
    evaluated: Evaluated,
    convert: impl FnOnce(&dyn Array) -> Result<Evaluated, StageError>,
) -> Result<Vec<Evaluated>, StageError> {
    let Evaluated { values, errors } = convert(&evaluated.values)?;
    Ok(vec![Evaluated { values, errors: first_for_each_row(vec![evaluated.errors, errors]) }])
}

fn output_numbers(picked: &dyn Array, names: &[String], has_unknown_output: bool) -> Result<Evaluated, StageError> {
    let picked = cast(picked, &DataType::Utf8)?;
    let mut errors = Vec::new();
    let number = |(row, name): (usize, Option<&str>)| {
        let known = names.iter().position(|known| Some(known.as_str()) == name);
        if known.is_none() && !has_unknown_output {
            let msg = format!("ValueError('Unknown output name \"{}\"')", name.unwrap_or("None"));
            let reason = "`by` gave a value that is not among `outputs`, and there is no `unknown_output`".into();
            errors.push(RowError { row, msg, reason });
        }
        known.unwrap_or(names.len()) as u32
    };
    let values = Arc::new(UInt32Array::from_iter_values(picked.as_string::<i32>().iter().enumerate().map(number)));
    Ok(Evaluated { values, errors })
}
