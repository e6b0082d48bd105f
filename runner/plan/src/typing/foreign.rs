//! Types around foreign steps. They are not among the typed steps: their native inputs end in a `ToSdk` step, and
//! their outputs start from a `FromSdk` step once a native one reads them.
//!
//! A file sink stays native whatever it reads, since only then does its output wait for the job to succeed. If its rows
//! have no native types, the SDK turns them into text for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use serde_json::{Value, json};
use weirline_files::{Format, WriteSpec};

use super::Builder;
use crate::error::{Error, Result};
use crate::foreign::{Expansion, Foreign, describe_row, describe_windowing, json_text, parse_row};
use crate::spec::Spec;
use crate::wiring::Wired;
use crate::{Collection, Port, Portable, Step, Transform};

pub(crate) struct Boundary<'a> {
    wired: &'a [Wired],
    expansion: &'a Expansion,
    /// The name of the `FromSdk` step of each output of a foreign step that is read.
    offers: HashMap<Port, String>,
    /// By the name of a sink, that of the `FromSdk` step that can give it text.
    texts: HashMap<&'a str, String>,
    /// Each foreign step so far, as `expand.py` takes it.
    pub requests: Vec<Value>,
    /// Why each is foreign.
    pub reasons: Vec<Error>,
}

impl<'a> Boundary<'a> {
    pub fn new(wired: &'a [Wired], expansion: &'a Expansion) -> Self {
        let (offers, texts, requests, reasons) = Default::default();
        Self { wired, expansion, offers, texts, requests, reasons }
    }

    /// The step and the name of an output, if it is a foreign step's.
    fn foreign(&self, port: Port) -> Option<(&'a Wired, &'a str)> {
        let step = &self.wired[port.step];
        let Spec::Foreign(foreign) = &step.spec else { return None };
        Some((step, &foreign.outputs[port.output]))
    }

    /// Adds a foreign step, and says whether it has been expanded.
    pub(super) fn add(&mut self, index: usize, foreign: &Foreign, builder: &mut Builder) -> Result<bool> {
        let Wired { name, line, inputs, windowing, .. } = &self.wired[index];
        let mut sources = Vec::new();
        for (key, &port) in foreign.inputs.iter().zip(inputs) {
            if let Some((step, output)) = self.foreign(port) {
                sources.push(json!({"key": key, "step": step.name, "output": output}));
                continue;
            }
            let input = builder.moved(port);
            let row = describe_row(builder.schema(input).fields()).map_err(|message| Error::at(*line, message))?;
            let name = builder.names.claim(format!("{name}/ToSdk[{key}]"));
            let windowing = describe_windowing(self.wired[port.step].windowing);
            let bounded = self.wired[port.step].bounded;
            sources
                .push(json!({"key": key, "boundary": name, "type": row, "windowing": windowing, "bounded": bounded}));
            let transform = Transform::Portable(Portable::ToSdk);
            let (inputs, outputs) = (vec![input], Vec::new());
            builder.steps.push(Step { name, line: *line, inputs, transform, outputs, error_handling: None });
        }
        let read: HashSet<_> =
            self.wired.iter().flat_map(|step| &step.inputs).filter(|port| port.step == index).collect();
        let mut outputs = Vec::new();
        for (output, key) in foreign.outputs.iter().enumerate() {
            let port = Port { step: index, output };
            if read.contains(&port) {
                let offer = builder.names.claim(format!("{name}/FromSdk[{key}]"));
                let texts = self.ask_for_texts(port, builder);
                outputs.push(json!({"name": key, "is_main": output == 0, "boundary": offer, "texts": texts}));
                self.offers.insert(port, offer);
            }
        }
        self.requests.push(json!({
            "name": name,
            "line": line,
            "type": foreign.type_name,
            "config": json_text(foreign.config.as_ref())?,
            "windowing": describe_windowing(*windowing),
            "inputs": sources,
            "outputs": outputs,
        }));
        self.reasons.push(foreign.reason.clone().in_step(name));
        Ok(self.expansion.outputs(name).is_some())
    }

    /// The text that each sink of an output needs, should the output have no native types.
    fn ask_for_texts(&mut self, port: Port, builder: &mut Builder) -> Vec<Value> {
        let mut asked = Vec::new();
        for sink in self.wired.iter().filter(|step| step.inputs == [port]) {
            let form = match &sink.spec {
                Spec::Write(WriteSpec { format: Format::Json, .. }) => "json",
                Spec::Write(WriteSpec { format: Format::Text | Format::Csv(_), .. }) => "cells",
                _ => continue,
            };
            let name = builder.names.claim(format!("{}/FromSdk[{}]", self.wired[port.step].name, sink.name));
            asked.push(json!({"form": form, "boundary": name}));
            self.texts.insert(&sink.name, name);
        }
        asked
    }

    /// The step that feeds a sink with text, and its fields, if the SDK had to make that.
    fn text_for(&self, sink: &Wired) -> Option<(String, Fields)> {
        let name = self.texts.get(sink.name.as_str())?;
        let (step, _) = self.foreign(*sink.inputs.first()?)?;
        Some((name.clone(), parse_row(&self.expansion.outputs(&step.name)?[name])?))
    }

    /// Rows that are JSON already are written as they are.
    pub(super) fn adapt(&self, step: &Wired, transform: &mut Transform) {
        if let Transform::Write(WriteSpec { format: format @ Format::Json, .. }) = transform
            && self.text_for(step).is_some()
        {
            *format = Format::Text;
        }
    }

    /// Makes an input of a native step available to it, if a foreign step gives it.
    pub(super) fn fetch(&mut self, port: Port, reader: &Wired, builder: &mut Builder) -> Result<()> {
        let Some((step, output)) = self.foreign(port) else { return Ok(()) };
        let described = self.expansion.outputs(&step.name).map_or(&Value::Null, |outputs| &outputs[output]);
        let typed = parse_row(described).map(|fields| self.offers.remove(&port).map(|name| (name, fields)));
        let Some(offer) = typed.or_else(|| self.text_for(reader).map(Some)) else {
            let why = format!("the output of `{}` {}", step.name, described.as_str().unwrap_or("has no schema"));
            let advice = "an `output_type` on each field, in an earlier MapToFields";
            return Err(match reader.spec {
                // Beam's own sink takes maps and logical types, which have no native form.
                Spec::Write(WriteSpec { format: Format::Parquet, .. }) => {
                    let cost = "Beam's own sink writes no success marker, and does not wait for the job to succeed";
                    Error::at(reader.line, format!("{why}; {advice}, would keep this step native. {cost}")).for_sdk()
                }
                Spec::Write(_) => Error::at(reader.line, format!("{why}; this sink needs {advice}")),
                _ => Error::at(reader.line, format!("{why}; {advice}, would keep this step native")).for_sdk(),
            });
        };
        let Some((name, fields)) = offer else { return Ok(()) };
        let output = Collection {
            schema: Arc::new(Schema::new(fields)),
            window_fn: step.windowing.window_fn,
            bounded: step.bounded,
            encoding: None,
        };
        let transform = Transform::Portable(Portable::FromSdk);
        builder.fetched.insert(port, Port { step: builder.steps.len(), output: 0 });
        let (inputs, outputs) = (Vec::new(), vec![output]);
        builder.steps.push(Step { name, line: step.line, inputs, transform, outputs, error_handling: None });
        Ok(())
    }
}
