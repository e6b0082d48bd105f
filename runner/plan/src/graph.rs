//! The logical graph of a pipeline: its steps, checked and typed.
//!
//! Steps are in topological order, and the same pipeline and inputs give the same graph on every worker. Steps find
//! their input's fields by name, so a pass may drop fields that nothing reads.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use weirline_expr::Expr;
use weirline_files::{Input, ReadSpec, WriteSpec};
use weirline_model::{WindowFn, WindowingStrategy};

use crate::{Encoding, KafkaRead, KafkaWrite, Portable, TestEvent};

#[derive(Clone, Debug)]
pub struct Graph {
    pub steps: Vec<Step>,
}

impl Graph {
    /// The events of its first TestStream. Such a job runs in lockstep, on the processing time that they give.
    pub fn test_events(&self) -> Option<&[TestEvent]> {
        self.steps.iter().find_map(|step| match &step.transform {
            Transform::Portable(Portable::TestStream(events)) => Some(events.as_slice()),
            _ => None,
        })
    }

    pub fn collection(&self, port: Port) -> &Collection {
        &self.steps[port.step].outputs[port.output]
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    /// The full name, such as `Outer/Inner`. It is unique, and names the step's state.
    pub name: String,
    /// Where it starts in the pipeline's text, from 1.
    pub line: usize,
    /// None for a source, several for side inputs and for [`Transform::Flatten`]. A Flatten's all have the same fields, types and windowing,
    /// though their fields may differ in order.
    pub inputs: Vec<Port>,
    pub transform: Transform,
    /// The main output comes first, and the error output, if any, last.
    pub outputs: Vec<Collection>,
    pub error_handling: Option<ErrorHandling>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub step: usize,
    pub output: usize,
}

/// A PCollection. Every field, nested ones too, is nullable.
#[derive(Clone, Debug)]
pub struct Collection {
    pub schema: SchemaRef,
    /// Of an encoded collection, [`WindowFn::Global`] also stands for a function that only the SDK knows.
    pub window_fn: WindowFn,
    /// Whether it is never late, and its watermark waits for its end.
    pub bounded: bool,
    /// If it is encoded, its schema is [`crate::ENCODED_FIELD`] alone.
    pub encoding: Option<Arc<Encoding>>,
}

/// Records that fail go to the step's last output, as `{element, msg, stack}`. `element` is the input row, or for a
/// read the record's text. Like any output, it has only the fields that a later step reads.
#[derive(Clone, Debug)]
pub struct ErrorHandling {
    /// The job fails if a greater fraction of the step's records does.
    pub threshold: Option<f64>,
}

#[derive(Clone, Debug)]
pub enum Transform {
    Create(RecordBatch),
    /// Reads only the fields that its main output has.
    Read(ReadSpec, Arc<Input>),
    /// A read whose output is unbounded.
    Stream(FileStream),
    /// Has no outputs. If its input is unbounded, it publishes files at each checkpoint.
    Write(WriteSpec),
    ReadFromKafka(Arc<KafkaRead>),
    /// Has no outputs.
    WriteToKafka(Arc<KafkaWrite>),
    /// One expression for each field of the main output, in order.
    MapToFields(Vec<Expr>),
    /// Keeps the rows for which a predicate is true.
    Filter(Expr),
    /// Passes on the rows on which the expression does not fail.
    Validate(Expr),
    Explode {
        fields: Vec<String>,
        cross_product: bool,
    },
    /// Sends a row to the one of `names` that `by`, which is always `Utf8`, gives.
    /// The step's outputs are those of `names`, then the unknown output if there is one.
    Partition {
        by: Expr,
        names: Vec<String>,
        has_unknown_output: bool,
    },
    Flatten,
    AssignTimestamps {
        /// It gives seconds, RFC 3339 text, or an Arrow timestamp or date.
        timestamp: Expr,
        /// In milliseconds. Only native steps without state lie between such a step and its sources.
        max_out_of_order: Option<i64>,
    },
    WindowInto(WindowFn),
    Combine(Combine),
    LogForTesting {
        level: LogLevel,
        prefix: String,
    },
    /// The expected rows, in the input's schema. Has no outputs.
    AssertEqual(RecordBatch),
    Portable(Portable),
}

#[derive(Clone, Debug)]
pub struct FileStream {
    pub spec: ReadSpec,
    /// What was found when the job started, which fixes the schema.
    pub input: Arc<Input>,
    /// How often to look for new files. Without it the stream ends after those of `input`.
    pub watch_interval: Option<Duration>,
    /// Whether a later step assigns timestamps, and advances each batch's [`weirline_model::Origin`]. Otherwise
    /// timestamps and the watermark are the time at which rows are read.
    pub is_reassigned: bool,
}

/// Its output has the `group_by` fields, then one field for each aggregate.
#[derive(Clone, Debug)]
pub struct Combine {
    pub group_by: Vec<String>,
    pub aggregates: Vec<Aggregate>,
    /// As in SQL. Otherwise, as in Python, a null fails `Sum`, `Mean`, `Min`, `Max` and `Concat`, and others take it.
    pub skips_nulls: bool,
    /// Only for unbounded input. Bounded input gives one pane for each window.
    pub strategy: Option<WindowingStrategy>,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub function: CombineFn,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CombineFn {
    /// Any type to `Int64`.
    Count,
    /// `Int64` or `Float64` to the same.
    Sum,
    /// `Int64` or `Float64` to `Float64`.
    Mean,
    /// Any type but a nested one, to the same.
    Min,
    Max,
    /// `Boolean` to the same.
    Any,
    All,
    /// Any type to a `List` of it.
    Group,
    /// `List` to the same.
    Concat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Info,
    Error,
}

/// The role, in their names, of the steps that bring a Flatten's inputs to one schema.
pub(crate) const UNIFY_SCHEMA: &str = "UnifySchema";

impl Step {
    /// Whether the step was put before a Flatten to convert an input, and so has no config of its own.
    pub fn unifies_schema(&self) -> bool {
        let role = self.name.rsplit_once('[').and_then(|(start, _)| start.rsplit_once('/'));
        role.is_some_and(|(_, role)| role == UNIFY_SCHEMA)
    }
}
