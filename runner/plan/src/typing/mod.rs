//! Gives every step the schemas of its outputs, and compiles its expressions against its input's.

mod combine;
mod flatten;
mod foreign;
mod kafka;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use weirline_expr::{Expr, type_name};
use weirline_files::Input;

pub(crate) use self::flatten::realign_flattens;
pub(crate) use self::foreign::Boundary;
use crate::error::{Error, Result};
use crate::graph::{Collection, Combine, FileStream, Port, Step, Transform, UNIFY_SCHEMA};
use crate::names::Names;
use crate::spec::{Expression, Name, Spec, Windowing};
use crate::wiring::{Wired, output_is_read};
use crate::{KafkaRead, KafkaTimestamps, elements};

/// None if it has come to a foreign step that is not yet expanded, which is then the last in `boundary`.
pub(crate) fn type_steps(
    wired: &[Wired],
    found: &BTreeMap<String, Arc<Input>>,
    boundary: &mut Boundary,
    names: &mut Names,
) -> Result<Option<Vec<Step>>> {
    let mut builder = Builder::new(names);
    // For each step, a read before it whose types were inferred from no records.
    let mut unsampled: Vec<Option<&str>> = Vec::new();
    let all = wired;
    for (index, wired) in all.iter().enumerate() {
        let blank = wired.inputs.iter().find_map(|port| unsampled[port.step]);
        let is_blank = found.get(&wired.name).is_some_and(|input| input.lacks_sample());
        unsampled.push(blank.or(is_blank.then_some(&wired.name)));
        let explain = |error: Error| match blank {
            Some(read) => {
                let advice = "has no records to infer its fields from; declare `schema` on it";
                Error { message: format!("the input of `{read}` {advice}. Without one: {}", error.message), ..error }
            }
            None => error,
        };
        if let Spec::Foreign(foreign) = &wired.spec {
            if !boundary.add(index, foreign, &mut builder).map_err(|error| error.in_step(&wired.name))? {
                return Ok(None);
            }
            builder.positions.push(usize::MAX);
            continue;
        }
        for port in &wired.inputs {
            boundary.fetch(*port, wired, &mut builder).map_err(|error| error.in_step(&wired.name))?;
        }
        let inputs = builder.inputs(&wired.inputs, &wired.name, wired.line).map_err(explain)?;
        let input = inputs.first().map_or_else(|| Arc::new(Schema::empty()), |port| builder.schema(*port).clone());
        let windowing = wired.inputs.first().map_or(Windowing::GLOBAL, |port| all[port.step].windowing);
        let (mut transform, mut schemas) = type_step(wired, (&input, windowing), found)
            .map_err(|error| Error { line: error.line.or(Some(wired.line)), ..error }.in_step(&wired.name))
            .map_err(explain)?;
        boundary.adapt(wired, &mut transform);
        if wired.error_handling.is_some() {
            let element = if inputs.is_empty() { DataType::Utf8 } else { DataType::Struct(input.fields().clone()) };
            schemas.push(error_schema(element));
        }
        builder.push(Step {
            name: wired.name.clone(),
            line: wired.line,
            inputs,
            transform,
            outputs: schemas
                .into_iter()
                .map(|schema| Collection {
                    schema,
                    window_fn: wired.windowing.window_fn,
                    bounded: wired.bounded,
                    encoding: None,
                })
                .collect(),
            error_handling: wired.error_handling.clone(),
        });
    }
    Ok(Some(builder.steps))
}

fn error_schema(element: DataType) -> SchemaRef {
    let fields = [("element", element), ("msg", DataType::Utf8), ("stack", DataType::Utf8)];
    Arc::new(Schema::new(fields.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
}

/// Copies a list of steps in order, with room for new ones between them.
struct Builder<'a> {
    steps: Vec<Step>,
    /// Where each step of the original list now is. A foreign step is nowhere.
    positions: Vec<usize>,
    /// What stands for each output of a foreign step that a native one reads.
    fetched: HashMap<Port, Port>,
    names: &'a mut Names,
}

impl<'a> Builder<'a> {
    fn new(names: &'a mut Names) -> Self {
        Self { steps: Vec::new(), positions: Vec::new(), fetched: HashMap::new(), names }
    }

    fn push(&mut self, step: Step) {
        self.positions.push(self.steps.len());
        self.steps.push(step);
    }

    /// Where a port of the original list now is.
    fn moved(&self, port: Port) -> Port {
        self.fetched.get(&port).copied().unwrap_or(Port { step: self.positions[port.step], ..port })
    }

    fn schema(&self, port: Port) -> &SchemaRef {
        &self.steps[port.step].outputs[port.output].schema
    }

    /// The inputs of the step `name`, all in one schema.
    fn inputs(&mut self, original: &[Port], name: &str, line: usize) -> Result<Vec<Port>> {
        let ports = original.iter().map(|port| self.moved(*port)).collect_vec();
        let schema = self.union(&ports, line).map_err(|error| error.in_step(name))?;
        self.conform(ports, &schema, (name, UNIFY_SCHEMA), line)
    }
}

/// The transform, and the schemas of its outputs other than the error output.
fn type_step(
    wired: &Wired,
    (input, windowing): (&SchemaRef, Windowing),
    found: &BTreeMap<String, Arc<Input>>,
) -> Result<(Transform, Vec<SchemaRef>)> {
    let same = vec![input.clone()];
    Ok(match &wired.spec {
        Spec::Create(rows) => (Transform::Create(rows.clone()), vec![rows.schema()]),
        Spec::Read { spec, watch_interval } => {
            let files = found.get(&wired.name).ok_or_else(|| Error::at(wired.line, "its files were not looked for"))?;
            let (spec, input, watch_interval) = (spec.clone(), files.clone(), *watch_interval);
            let transform = match wired.bounded {
                true => Transform::Read(spec, input),
                false => {
                    Transform::Stream(FileStream { spec, input, watch_interval, is_reassigned: wired.is_reassigned })
                }
            };
            (transform, vec![files.schema()])
        }
        Spec::ReadFromKafka(read) => {
            let timestamps = if wired.is_reassigned { KafkaTimestamps::Reassigned } else { read.timestamps };
            let transform = Transform::ReadFromKafka(Arc::new(KafkaRead { timestamps, ..read.clone() }));
            (transform, vec![kafka::schema(&read.format)])
        }
        Spec::WriteToKafka(write) => (Transform::WriteToKafka(Arc::new(kafka::type_write(write, input)?)), Vec::new()),
        Spec::Write(spec) => {
            if let Some((read, _)) = found.iter().find(|(_, files)| weirline_files::has_output_of(files, spec)) {
                return Err(output_is_read(wired, read));
            }
            weirline_files::check_schema(spec, input).map_err(|error| Error::at(wired.line, error.message))?;
            (Transform::Write(spec.clone()), Vec::new())
        }
        Spec::MapToFields { fields, append } => map_to_fields(fields, append.as_deref(), input)?,
        Spec::Filter(keep) => (Transform::Filter(keep.predicate(input)?), same),
        Spec::Validate(schema) => {
            let check =
                Expr::json_schema(&schema.json, input).map_err(|error| Error::at(schema.line, error.message))?;
            (Transform::Validate(check), same)
        }
        Spec::Explode { fields, cross_product } => {
            let schema = exploded(fields, input)?;
            let fields = fields.iter().map(|name| name.text.clone()).collect();
            (Transform::Explode { fields, cross_product: *cross_product }, vec![schema])
        }
        Spec::Partition { by, names, unknown_output } => {
            let has_unknown_output = unknown_output.is_some();
            let outputs = vec![input.clone(); names.len() + usize::from(has_unknown_output)];
            (Transform::Partition { by: output_name(by, input)?, names: names.clone(), has_unknown_output }, outputs)
        }
        Spec::Flatten => (Transform::Flatten, same),
        Spec::AssignTimestamps { timestamp: expression, max_out_of_order } => {
            let max_out_of_order = max_out_of_order.filter(|_| !wired.bounded);
            (Transform::AssignTimestamps { timestamp: timestamp(expression, input)?, max_out_of_order }, same)
        }
        Spec::WindowInto(windowing) => (Transform::WindowInto(windowing.window_fn), same),
        Spec::Combine(spec) => {
            let (combine, schema) = combine::type_combine(spec, input)?;
            let strategy = (!wired.bounded).then(|| windowing.strategy());
            (Transform::Combine(Combine { strategy, ..combine }), vec![Arc::new(schema)])
        }
        Spec::LogForTesting { level, prefix } => {
            (Transform::LogForTesting { level: *level, prefix: prefix.clone() }, same)
        }
        Spec::Foreign(foreign) => return Err(foreign.reason.clone()),
        Spec::AssertEqual(expected) => (Transform::AssertEqual(elements::rows(expected, input.clone())?), Vec::new()),
    })
}

fn field<'a>(name: &Name, input: &'a Schema) -> Result<&'a Field> {
    let known = input.fields().iter().map(|field| field.name().as_str());
    input.field_with_name(&name.text).map_err(|_| Error::unknown_field(name.line, &name.text, known))
}

fn map_to_fields(
    fields: &[(Name, Expression)],
    append: Option<&[Name]>,
    input: &Schema,
) -> Result<(Transform, Vec<SchemaRef>)> {
    let mut outputs = indexmap::IndexMap::new();
    if let Some(drop) = append {
        let dropped = drop.iter().map(|name| field(name, input).map(Field::name)).collect::<Result<Vec<_>>>()?;
        let kept = input.fields().iter().filter(|field| !dropped.contains(&field.name()));
        outputs.extend(kept.map(|field| (field.name(), Expr::column(field))));
    }
    for (Name { text: name, line }, expression) in fields {
        if outputs.insert(name, expression.compile(input)?).is_some() {
            return Err(Error::at(*line, format!("the input already has `{name}`; to replace it, list it in `drop`")));
        }
    }
    let fields = outputs.iter().map(|(name, expr)| Field::new(*name, expr.data_type().clone(), true)).collect_vec();
    Ok((Transform::MapToFields(outputs.into_values().collect()), vec![Arc::new(Schema::new(fields))]))
}

fn exploded(names: &[Name], input: &Schema) -> Result<SchemaRef> {
    let mut fields = input.fields().to_vec();
    for name in names {
        let item = match field(name, input)?.data_type() {
            DataType::List(item) => Arc::new(Field::new(&name.text, item.data_type().clone(), true)),
            other => {
                let advice = "only lists can be exploded, so make one in a MapToFields first";
                return Err(Error::at(
                    name.line,
                    format!("`{}` has the type {}; {advice}", name.text, type_name(other)),
                ));
            }
        };
        fields.iter_mut().filter(|field| *field.name() == name.text).for_each(|field| *field = item.clone());
    }
    Ok(Arc::new(Schema::new(fields)))
}

fn output_name(by: &Expression, input: &Schema) -> Result<Expr> {
    let expr = by.compile(input)?;
    match expr.data_type() {
        DataType::Utf8 => Ok(expr),
        DataType::Null => by.located(expr.convert(&DataType::Utf8)),
        _ => Err(by.wrong_type(&expr, "make it give the name of one of `outputs`")),
    }
}

fn timestamp(expression: &Expression, input: &Schema) -> Result<Expr> {
    let expr = expression.compile(input)?;
    match expr.data_type() {
        DataType::Int64 | DataType::Float64 | DataType::Utf8 | DataType::Timestamp(..) | DataType::Date32 => Ok(expr),
        DataType::Null => expression.located(expr.convert(&DataType::Int64)),
        _ => Err(expression.wrong_type(&expr, "make it give seconds since 1970, RFC 3339 text, a timestamp or a date")),
    }
}
