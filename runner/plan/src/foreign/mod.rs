//! Foreign steps: those of a Beam YAML pipeline that run in Beam's Python SDK.
//!
//! Only the SDK knows what such a step gives. So typing stops at the first one that is not in the [`Expansion`], with a
//! request for all of them so far. `expand.py`, in the `weirline` crate, answers it with a Beam pipeline.

mod rows;
mod splice;

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::json;
use weirline_model::{TimestampTransform, Trigger, WindowFn};
use weirline_proto::pipeline as beam;

pub(crate) use self::rows::{describe_row, parse_row};
pub(crate) use self::splice::splice;
use crate::error::{Error, Result};
use crate::spec::Windowing;
use crate::yaml::Node;

/// The primitive that stands for a [`crate::Portable::ToSdk`] or `FromSdk`. Its payload is that step's name.
pub(crate) const BOUNDARY_URN: &str = "weirline:transform:boundary:v1";
/// On each transform at the top of an expansion. It holds a [`Label`], in JSON.
pub(crate) const ANNOTATION: &str = "weirline_step";

#[derive(Clone, Debug)]
pub(crate) struct Foreign {
    pub type_name: String,
    pub config: Option<Node>,
    /// The name of each input.
    pub inputs: Vec<String>,
    /// The outputs that it may have. The first also stands for its only one that is not for errors.
    pub outputs: Vec<String>,
    /// Why it is not native.
    pub reason: Error,
}

/// What the SDK says of one of its transforms.
struct Label {
    /// The user's step, which it is or serves.
    step: String,
    /// The `FromSdk` step that it feeds, if that is all it is for.
    feeds: Option<String>,
    /// Of the step itself: for each output's name, its fields or else why it has none that Arrow can hold. Under
    /// the name of a `FromSdk` step that gives a sink text, the fields of that.
    outputs: serde_json::Value,
}

impl Label {
    fn of(transform: &beam::PTransform) -> Option<Self> {
        let label: serde_json::Value = serde_json::from_slice(transform.annotations.get(ANNOTATION)?).ok()?;
        let (step, feeds) = (label["step"].as_str()?.to_owned(), label["feeds"].as_str().map(str::to_owned));
        Some(Self { step, feeds, outputs: label["outputs"].clone() })
    }
}

/// The SDK's answer to the last request.
pub(crate) struct Expansion(HashMap<String, serde_json::Value>);

impl Expansion {
    pub fn new(pipeline: Option<&beam::Pipeline>) -> Self {
        let components = pipeline.into_iter().flat_map(|pipeline| &pipeline.components);
        let labels = components.flat_map(|components| components.transforms.values()).filter_map(Label::of);
        Self(labels.filter(|label| label.outputs.is_object()).map(|label| (label.step, label.outputs)).collect())
    }

    /// See [`Label::outputs`].
    pub fn outputs(&self, step: &str) -> Option<&serde_json::Value> {
        self.0.get(step)
    }
}

pub(crate) fn describe_windowing(windowing: Windowing) -> serde_json::Value {
    json!({
        "window_fn": describe_window_fn(windowing.window_fn),
        "trigger": describe_trigger(&windowing.triggering.trigger()),
        "allowed_lateness": windowing.allowed_lateness,
        "accumulates": windowing.accumulates,
    })
}

/// The name of a class in Beam's Python SDK, and its arguments. It covers what `triggering` can say.
fn describe_trigger(trigger: &Trigger) -> serde_json::Value {
    match trigger {
        Trigger::ElementCount(count) => json!(["AfterCount", count]),
        Trigger::AfterProcessingTime(shifts) if let [TimestampTransform::Delay(millis)] = shifts[..] => {
            json!(["AfterProcessingTime", millis as f64 / 1000.0])
        }
        Trigger::AfterSynchronizedProcessingTime => json!(["_AfterSynchronizedProcessingTime"]),
        Trigger::AfterAny(parts) => [json!("AfterAny")].into_iter().chain(parts.iter().map(describe_trigger)).collect(),
        Trigger::AfterEndOfWindow { early, late } => {
            json!(["AfterWatermark", early.as_deref().map(describe_trigger), late.as_deref().map(describe_trigger)])
        }
        Trigger::Repeat(part) => json!(["Repeatedly", describe_trigger(part)]),
        _ => json!(["DefaultTrigger"]),
    }
}

fn describe_window_fn(window_fn: WindowFn) -> serde_json::Value {
    match window_fn {
        WindowFn::Global => json!(["GlobalWindows"]),
        WindowFn::Fixed { size, offset } => json!(["FixedWindows", size, offset]),
        WindowFn::Sliding { size, period, offset } => json!(["SlidingWindows", size, period, offset]),
        WindowFn::Sessions { gap } => json!(["Sessions", gap]),
    }
}

/// JSON text. Unlike a `serde_json::Value`, it is sure to keep the order of keys, which is that of a row's fields.
pub(crate) fn json_text(node: Option<&Node>) -> Result<String> {
    let Some(node) = node else { return Ok("null".to_owned()) };
    if let Some(mapping) = node.as_mapping() {
        let entries =
            mapping.entries().map(|(key, entry)| Ok(format!("{}:{}", json!(key), json_text(Some(&entry.node))?)));
        return Ok(format!("{{{}}}", entries.collect::<Result<Vec<_>>>()?.join(",")));
    }
    match node.list("") {
        Ok(items) => {
            Ok(format!("[{}]", items.iter().map(Some).map(json_text).try_collect::<_, Vec<_>, _>()?.join(",")))
        }
        Err(_) => Ok(node.to_json()?.to_string()),
    }
}
