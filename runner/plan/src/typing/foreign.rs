//! Types around foreign steps. They are not among the typed steps: their native inputs end in a `ToSdk` step, and
//! their outputs start from a `FromSdk` step once a native one reads them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use serde_json::{Value, json};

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
    /// Each foreign step so far, as `expand.py` takes it.
    pub requests: Vec<Value>,
    /// Why each is foreign.
    pub reasons: Vec<Error>,
}

impl<'a> Boundary<'a> {
    pub fn new(wired: &'a [Wired], expansion: &'a Expansion) -> Self {
        Self { wired, expansion, offers: HashMap::new(), requests: Vec::new(), reasons: Vec::new() }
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
                outputs.push(json!({"name": key, "is_main": output == 0, "boundary": offer}));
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

    /// Makes an input of a native step available to it, if a foreign step gives it.
    pub(super) fn fetch(&mut self, port: Port, reader: &Wired, builder: &mut Builder) -> Result<()> {
        let Some((step, output)) = self.foreign(port) else { return Ok(()) };
        let described = self.expansion.outputs(&step.name).map_or(&Value::Null, |outputs| &outputs[output]);
        let Some(fields) = parse_row(described) else {
            let why = described.as_str().unwrap_or("has no schema");
            let sink = match reader.spec {
                Spec::Write(_) => {
                    ". Beam's own sink writes no success marker, and does not wait for the job to succeed"
                }
                _ => "",
            };
            let advice = "an `output_type` on each field, in an earlier MapToFields, would keep this step native";
            return Err(
                Error::at(reader.line, format!("the output of `{}` {why}; {advice}{sink}", step.name)).for_sdk()
            );
        };
        let Some(name) = self.offers.remove(&port) else { return Ok(()) };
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
