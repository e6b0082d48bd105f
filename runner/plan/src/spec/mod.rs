//! What one step's `config` says, checked as far as it can be without knowing the input's fields.

mod catalog;
mod combine;
mod expression;
mod files;
mod json_type;
pub(crate) mod kafka;
mod triggering;
mod windowing;

use std::time::Duration;

use arrow::array::RecordBatch;
use itertools::Itertools;
use weirline_files::{ReadSpec, WriteSpec};

pub(crate) use self::catalog::{Kind, NO_DEPENDENCIES, STEP_KEYS};
pub(crate) use self::combine::{AggregateSpec, CombineSpec};
pub(crate) use self::expression::Expression;
pub(crate) use self::windowing::{Windowing, describe as describe_windowing, parse as windowing};
use crate::error::{Error, Result};
use crate::foreign::Foreign;
use crate::graph::{ErrorHandling, LogLevel};
use crate::yaml::{Mapping, Node, Value};
use crate::{KafkaRead, KafkaWrite, elements};

/// A [`crate::Transform`] before it is typed.
#[derive(Clone, Debug)]
pub(crate) enum Spec {
    Create(RecordBatch),
    Read {
        spec: ReadSpec,
        watch_interval: Option<Duration>,
    },
    Write(WriteSpec),
    ReadFromKafka(KafkaRead),
    WriteToKafka(KafkaWrite),
    /// With `append`, the input's fields come first, except those that it lists.
    MapToFields {
        fields: Vec<(Name, Expression)>,
        append: Option<Vec<Name>>,
    },
    Filter(Expression),
    Validate(JsonSchema),
    Explode {
        fields: Vec<Name>,
        cross_product: bool,
    },
    Partition {
        by: Expression,
        names: Vec<String>,
        unknown_output: Option<String>,
    },
    Flatten,
    AssignTimestamps {
        timestamp: Expression,
        max_out_of_order: Option<i64>,
    },
    WindowInto(Windowing),
    Combine(CombineSpec),
    LogForTesting {
        level: LogLevel,
        prefix: String,
    },
    AssertEqual(Vec<Node>),
    Foreign(Foreign),
}

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub text: String,
    pub line: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct JsonSchema {
    pub json: serde_json::Value,
    pub line: usize,
}

/// A step that holds no others.
pub(crate) struct Leaf {
    pub spec: Spec,
    /// The error output's name, and how it is filled.
    pub errors: Option<(Name, ErrorHandling)>,
    pub output_schema: Option<JsonSchema>,
}

impl Leaf {
    pub fn parse(kind: Kind, step: Mapping) -> Result<Self> {
        let config = kind.config(step)?;
        let leaf = Self {
            spec: Spec::parse(kind, step, config)?,
            errors: config.get("error_handling").map(error_handling).transpose()?,
            output_schema: config.get("output_schema").map(json_schema).transpose()?,
        };
        match &leaf.errors {
            Some((name, _)) if leaf.output_names().contains(&name.text.as_str()) => {
                Err(Error::at(name.line, format!("`{}` already names an output; rename the error output", name.text)))
            }
            _ => Ok(leaf),
        }
    }

    /// Beam's names for the outputs other than the error output.
    pub fn output_names(&self) -> Vec<&str> {
        match &self.spec {
            Spec::Write(_) | Spec::WriteToKafka(_) | Spec::AssertEqual(_) => Vec::new(),
            Spec::Partition { names, unknown_output, .. } => {
                names.iter().chain(unknown_output).map(String::as_str).collect()
            }
            _ if self.errors.is_some() => vec!["good"],
            _ => vec!["out"],
        }
    }
}

impl Spec {
    pub fn is_foreign(&self, type_name: &str) -> bool {
        matches!(self, Self::Foreign(foreign) if foreign.type_name == type_name)
    }

    pub fn is_combine(&self) -> bool {
        matches!(self, Self::Combine(_)) || self.is_foreign("Combine")
    }

    fn parse(kind: Kind, step: Mapping, config: Mapping) -> Result<Self> {
        let expression = |key| Expression::parse(config.require(key)?, expression::language(config)?);
        let elements = || config.require("elements")?.list("`elements`");
        Ok(match kind {
            Kind::Create => Self::Create(elements::infer_rows(elements()?)?),
            Kind::Read(format) => {
                let interval = config.get("watch_interval").map(|_| windowing::length(config, "watch_interval"));
                let watch_interval = interval.transpose()?.map(|millis| Duration::from_millis(millis.unsigned_abs()));
                Self::Read { spec: files::read(format, config)?, watch_interval }
            }
            Kind::ReadFromKafka => Self::ReadFromKafka(kafka::read(config)?),
            Kind::WriteToKafka => Self::WriteToKafka(kafka::write(config)?),
            Kind::Write(format) => Self::Write(files::write(format, config)?),
            Kind::MapToFields => map_to_fields(config)?,
            Kind::Filter => Self::Filter(expression("keep")?),
            Kind::ValidateWithSchema => Self::Validate(json_schema(config.require("schema")?)?),
            Kind::Explode => explode(config)?,
            Kind::Partition => Self::Partition {
                by: expression("by")?,
                names: names(config.require("outputs")?, "an output's name")?.into_iter().map(|n| n.text).collect(),
                unknown_output: config
                    .get("unknown_output")
                    .map(|node| node.name("`unknown_output`").map(str::to_owned))
                    .transpose()?,
            },
            Kind::Flatten => Self::Flatten,
            Kind::AssignTimestamps => Self::AssignTimestamps {
                timestamp: expression("timestamp")?,
                max_out_of_order: windowing::slack(config, "max_out_of_order")?,
            },
            Kind::WindowInto => Self::WindowInto(windowing(match step.get("windowing") {
                Some(node) => config.refuse("windowing", "is on the step too; remove one").map(|_| node)?,
                None => config.require("windowing")?,
            })?),
            Kind::Combine => Self::Combine(CombineSpec::parse(config)?),
            Kind::LogForTesting => {
                let levels = [("DEBUG", LogLevel::Debug), ("INFO", LogLevel::Info), ("ERROR", LogLevel::Error)];
                Self::LogForTesting {
                    level: config.get("level").map_or(Ok(LogLevel::Info), |node| node.choice("level", &levels))?,
                    prefix: config.get("prefix").map_or(Ok(""), |node| node.text("`prefix`"))?.to_owned(),
                }
            }
            Kind::AssertEqual => Self::AssertEqual(elements()?.to_vec()),
        })
    }
}

fn map_to_fields(config: Mapping) -> Result<Spec> {
    let language = expression::language(config)?;
    let append = config.get("append").map_or(Ok(false), |node| node.boolean("`append`"))?;
    let drop = config.get("drop").map_or(Ok(Vec::new()), |node| names(node, "a field in `drop`"))?;
    if let (false, Some(first)) = (append, drop.first()) {
        return Err(Error::at(first.line, "`drop` applies only to appended fields; add `append: true`"));
    }
    if !append {
        config.require("fields")?;
    }
    let fields = config.nested("fields")?.entries().map(|(name, entry)| {
        Ok((Name { text: name.to_owned(), line: entry.line }, Expression::parse(&entry.node, language)?))
    });
    Ok(Spec::MapToFields { fields: fields.collect::<Result<_>>()?, append: append.then_some(drop) })
}

fn explode(config: Mapping) -> Result<Spec> {
    let listed = config.require("fields")?;
    let fields = names(listed, "a field to explode")?;
    let cross_product = match (config.get("cross_product"), fields.len()) {
        (_, 0) => return Err(listed.error("`fields` is empty; name a field that holds lists")),
        (Some(node), _) => node.boolean("`cross_product`")?,
        (None, 1) => true,
        (None, _) => {
            return Err(listed.error(
                "several fields need `cross_product`; set it to `true` for every combination of their items, or to \
                 `false` to pair the items by position",
            ));
        }
    };
    Ok(Spec::Explode { fields, cross_product })
}

/// One name, or a list of different ones.
fn names(node: &Node, what: &str) -> Result<Vec<Name>> {
    let name = |node: &Node| Ok(Name { text: node.text(what)?.to_owned(), line: node.line });
    let names = node.one_or_many().iter().map(name).collect::<Result<Vec<_>>>()?;
    if let Some(name) = names.iter().duplicates_by(|name| &name.text).next() {
        return Err(Error::at(name.line, format!("`{}` is listed twice; remove one", name.text)));
    }
    Ok(names)
}

fn error_handling(node: &Node) -> Result<(Name, ErrorHandling)> {
    let config = node.mapping("`error_handling`")?.only(&["output", "threshold"])?;
    let output = config.require("output")?;
    let threshold = config.get("threshold").map(|node| match node.value {
        Value::Float(fraction) if (0.0..=1.0).contains(&fraction) => Ok(fraction),
        Value::Integer(whole @ 0..=1) => Ok(whole as f64),
        _ => Err(node.error("`threshold` is the fraction of records that may fail; give a number from 0 to 1")),
    });
    let name = Name { text: output.name("the error output's name")?.to_owned(), line: output.line };
    Ok((name, ErrorHandling { threshold: threshold.transpose()? }))
}

fn json_schema(node: &Node) -> Result<JsonSchema> {
    node.mapping("the schema")?.refuse("error_handling", "is not part of a schema; move it up into `config`")?;
    Ok(JsonSchema { json: node.to_json()?, line: node.line })
}
