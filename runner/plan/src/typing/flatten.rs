//! Brings a Flatten's inputs to one schema, by putting a MapToFields after each that differs.

use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use indexmap::IndexMap;
use itertools::Itertools;
use weirline_expr::{Expr, shown_name, type_name};

use super::Builder;
use crate::error::{Error, Result};
use crate::graph::{Collection, Port, Step, Transform};
use crate::names::Names;

/// Cuts down each input that pruning left wider than its Flatten's output.
pub(crate) fn realign_flattens(steps: Vec<Step>, names: &mut Names) -> Result<Vec<Step>> {
    let mut builder = Builder::new(names);
    for mut step in steps {
        step.inputs = step.inputs.iter().map(|port| builder.moved(*port)).collect();
        if step.inputs.len() > 1 {
            step.inputs = builder.conform(step.inputs, &step.outputs[0].schema, (&step.name, "Project"), step.line)?;
        }
        builder.push(step);
    }
    Ok(builder.steps)
}

impl Builder<'_> {
    /// Every field of any of `ports`, in the order that they first appear.
    pub(super) fn union(&self, ports: &[Port], line: usize) -> Result<SchemaRef> {
        let mut fields = Fields::empty();
        for port in ports {
            fields = merge_fields(&fields, self.schema(*port).fields()).map_err(|Clash { path, earlier, later }| {
                let step = &self.steps[port.step].name;
                let advice = if path.starts_with("element") && self.schema(*port).field_with_name("stack").is_ok() {
                    "give each error output its own step, and write an `output_schema` as a ValidateWithSchema step"
                } else {
                    "convert or drop it with a MapToFields before the inputs are flattened"
                };
                Error::at(line, format!("`{path}` has the type {later} in `{step}` but {earlier} before it; {advice}"))
            })?;
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    /// Gives ports that have exactly the fields of `schema`. New steps are named after the Flatten and their role.
    pub(super) fn conform(
        &mut self,
        mut ports: Vec<Port>,
        schema: &SchemaRef,
        (flatten, role): (&str, &str),
        line: usize,
    ) -> Result<Vec<Port>> {
        for (index, port) in ports.iter_mut().enumerate() {
            let input = &self.steps[port.step].outputs[port.output];
            let exprs =
                schema.fields().iter().map(|field| conformed(field, &input.schema)).collect::<Result<Vec<_>, _>>();
            let exprs = exprs.map_err(|message| Error::at(line, message).in_step(flatten))?;
            let is_same = |field: &Arc<Field>| {
                input.schema.field_with_name(field.name()).is_ok_and(|own| own.data_type() == field.data_type())
            };
            if schema.fields().len() == input.schema.fields().len() && schema.fields().iter().all(is_same) {
                continue;
            }
            let step = Step {
                name: self.names.claim(format!("{flatten}/{role}[{index}]")),
                line,
                inputs: vec![*port],
                transform: Transform::MapToFields(exprs),
                outputs: vec![Collection {
                    schema: schema.clone(),
                    window_fn: input.window_fn,
                    bounded: input.bounded,
                    encoding: None,
                }],
                error_handling: None,
            };
            *port = Port { step: self.steps.len(), output: 0 };
            self.steps.push(step);
        }
        Ok(ports)
    }
}

fn conformed(wanted: &Field, input: &Schema) -> Result<Expr, String> {
    match input.field_with_name(wanted.name()) {
        Ok(own) if own.data_type() == wanted.data_type() => Ok(Expr::column(own)),
        Ok(own) if !own.data_type().is_null() => Expr::column(own).extend_to(wanted.data_type()).map_err(|error| {
            let name = shown_name(wanted.name(), input.fields().iter().map(|field| field.name()));
            format!("`{name}` differs between the inputs: {}", error.message)
        }),
        _ => Ok(Expr::literal(new_null_array(wanted.data_type(), 1))),
    }
}

/// A field, perhaps a nested one, that has two types with none in common.
struct Clash {
    path: String,
    earlier: String,
    later: String,
}

fn merge_fields(earlier: &Fields, later: &Fields) -> Result<Fields, Clash> {
    let mut types = IndexMap::new();
    for field in earlier.iter().chain(later) {
        let so_far = types.entry(field.name()).or_insert(DataType::Null);
        *so_far = merge(so_far, field.data_type()).map_err(|clash| Clash {
            path: [shown_name(field.name(), earlier.iter().chain(later).map(|field| field.name())), &clash.path]
                .into_iter()
                .filter(|part| !part.is_empty())
                .join("."),
            ..clash
        })?;
    }
    Ok(types.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect())
}

fn merge(earlier: &DataType, later: &DataType) -> Result<DataType, Clash> {
    Ok(match (earlier, later) {
        _ if earlier == later => earlier.clone(),
        (DataType::Null, other) | (other, DataType::Null) => other.clone(),
        (DataType::Int64, DataType::Float64) | (DataType::Float64, DataType::Int64) => DataType::Float64,
        (DataType::List(a), DataType::List(b)) => DataType::new_list(merge(a.data_type(), b.data_type())?, true),
        (DataType::Struct(a), DataType::Struct(b)) => DataType::Struct(merge_fields(a, b)?),
        _ => return Err(Clash { path: String::new(), earlier: type_name(earlier), later: type_name(later) }),
    })
}
