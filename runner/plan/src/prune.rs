//! Drops the fields that nothing downstream reads, so that sources need not decode them.
//!
//! It never changes which rows arrive or fail. So computed fields stay, and so do those that a read's `schema` declares.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;
use weirline_expr::Expr;

use crate::graph::{Collection, Port, Step, Transform};

type FieldNames = HashSet<String>;

/// Afterwards a Flatten's inputs may differ, where other steps read more of one of them.
pub(crate) fn prune(steps: &mut [Step]) {
    let mut needed = steps.iter().map(|step| vec![FieldNames::new(); step.outputs.len()]).collect_vec();
    for index in (0..steps.len()).rev() {
        let (upstream, rest) = steps.split_at_mut(index);
        let step = &mut rest[0];
        let input = step.inputs.first().map(|port| upstream[port.step].outputs[port.output].schema.as_ref());
        let read = prune_step(step, &needed[index], input.unwrap_or(&Schema::empty()));
        for &Port { step, output } in &step.inputs {
            needed[step][output].extend(read.iter().cloned());
        }
    }
}

/// Narrows the step's outputs towards what is `needed` of each, and gives the fields that it still reads.
fn prune_step(step: &mut Step, needed: &[FieldNames], input: &Schema) -> FieldNames {
    let (outputs, errors) = step.outputs.split_at_mut(needed.len() - usize::from(step.error_handling.is_some()));
    let all = || input.fields().iter().map(|field| field.name().clone()).collect::<FieldNames>();
    let mut read = match &mut step.transform {
        Transform::Read(spec, _) if spec.schema.is_some() => return FieldNames::new(),
        Transform::Stream(stream) if stream.spec.schema.is_some() => return FieldNames::new(),
        Transform::ReadFromKafka(_) => return FieldNames::new(),
        Transform::Read(..) | Transform::Stream(_) => return pass_through(outputs, needed, []),
        Transform::Create(rows) => {
            pass_through(outputs, needed, []);
            let columns = outputs[0].schema.fields().iter().filter_map(|field| rows.column_by_name(field.name()));
            let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
            *rows = RecordBatch::try_new_with_options(outputs[0].schema.clone(), columns.cloned().collect(), &options)
                .expect("the fields are some of the batch's own");
            return FieldNames::new();
        }
        Transform::Write(_) | Transform::WriteToKafka(_) | Transform::AssertEqual(_) | Transform::Portable(_) => all(),
        Transform::LogForTesting { .. } => pass_through(outputs, needed, all()),
        Transform::MapToFields(exprs) => {
            let fields = outputs[0].schema.fields().iter().cloned().zip(exprs.drain(..));
            let (fields, kept): (Vec<_>, Vec<_>) =
                fields.filter(|(field, expr)| needed[0].contains(field.name()) || expr.as_column().is_none()).unzip();
            outputs[0].schema = Arc::new(Schema::new(fields));
            *exprs = kept;
            exprs.iter().flat_map(columns).collect()
        }
        Transform::Filter(expr)
        | Transform::Validate(expr)
        | Transform::AssignTimestamps { timestamp: expr, .. }
        | Transform::Partition { by: expr, .. } => pass_through(outputs, needed, columns(expr)),
        Transform::Explode { fields, .. } => pass_through(outputs, needed, fields.iter().cloned()),
        Transform::Flatten | Transform::WindowInto(_) => pass_through(outputs, needed, []),
        Transform::Combine(combine) => {
            let values = combine.aggregates.iter().flat_map(|aggregate| columns(&aggregate.value));
            combine.group_by.iter().cloned().chain(values).collect()
        }
    };
    if let ([errors], Some(needed)) = (errors, needed.last()) {
        errors.schema = select(&errors.schema, needed);
        if needed.contains("element") {
            read = all();
        }
    }
    read
}

/// For a step whose outputs are made of its input's fields, and that `also` reads some itself.
fn pass_through(
    outputs: &mut [Collection],
    needed: &[FieldNames],
    also: impl IntoIterator<Item = String>,
) -> FieldNames {
    let mut read = FieldNames::from_iter(also);
    for (output, needed) in outputs.iter_mut().zip(needed) {
        output.schema = select(&output.schema, needed);
        read.extend(needed.iter().cloned());
    }
    read
}

fn select(schema: &Schema, names: &FieldNames) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().filter(|field| names.contains(field.name())).cloned().collect_vec()))
}

fn columns(expr: &Expr) -> Vec<String> {
    expr.columns().into_iter().map(str::to_owned).collect()
}
