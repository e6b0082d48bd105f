//! Wires the steps that run in the SDK. Only it knows their outputs, so they get every one that some step asks for.

use itertools::Itertools;

use super::Wiring;
use super::scope::{Inputs, Member, Output};
use crate::error::{Error, Result};
use crate::foreign::Foreign;
use crate::graph::Port;
use crate::spec::{self, Kind, STEP_KEYS, Spec, Windowing};
use crate::yaml::{Node, Value};

impl Wiring<'_> {
    /// `asked` has the names by which other steps refer to its outputs.
    pub(super) fn foreign(
        &mut self,
        member: &Member,
        reason: Error,
        inputs: Inputs<Port>,
        windowing: Option<Windowing>,
        asked: &[&str],
    ) -> Result<Vec<Output>> {
        let step = member.step.only(STEP_KEYS)?;
        let config = step.nested("config")?.refuse("dependencies", spec::NO_DEPENDENCIES)?;
        if let Some(node @ Node { value: Value::Text(language), .. }) = config.get("language")
            && matches!(&**language, "sql" | "calcite")
            && member.kind.as_ref().is_some_and(Result::is_ok)
        {
            return Err(node.error(format!("SQL runs only natively, but {}", reason.message)));
        }
        if let Some(Ok(kind)) = member.kind {
            let why = format!("works only in a native step, but {}", reason.message);
            config.refuse("max_out_of_order", &why)?.refuse("watch_interval", &why)?;
            if kind == Kind::WriteToKafka {
                return Err(Error::at(step.line, format!("WriteToKafka runs only natively, but {}", reason.message)));
            }
        }
        let errors = config.nested("error_handling")?.get("output");
        let errors =
            errors.map(|node| node.name("the error output's name").map(|name| (name, node.line))).transpose()?;
        let main = if errors.is_some() { "good" } else { "out" };
        let partitions = config.get("outputs").into_iter().chain(config.get("unknown_output"));
        let partitions = partitions.flat_map(Node::one_or_many).filter_map(|node| node.text("").ok());
        let names = [main].into_iter().chain(errors.map(|(name, _)| name)).chain(asked.iter().copied());
        let names = names.chain(partitions.filter(|_| member.type_name == "Partition")).unique().collect_vec();

        let (is_source, mut keys, mut ports) = (inputs.is_empty(), Vec::new(), Vec::new());
        let is_one = inputs.len() == 1;
        for (key, parts) in inputs {
            ports.push(self.input(
                member,
                &if is_one { String::new() } else { format!("[{key}]") },
                parts,
                windowing,
            )?);
            keys.push(key);
        }
        let foreign = Foreign {
            type_name: member.type_name.to_owned(),
            config: step.get("config").cloned(),
            inputs: keys,
            outputs: names.iter().map(|name| (*name).to_owned()).collect(),
            reason,
        };
        let step = self.push(member.full_name.clone(), step.line, ports, Spec::Foreign(foreign), None)?.step;

        let mut outputs = Vec::new();
        for (output, name) in names.into_iter().enumerate() {
            let suffix = if output == 0 { String::new() } else { format!("[{name}]") };
            let port = self.window(member, &suffix, Port { step, output }, windowing.filter(|_| is_source))?;
            if let Some((_, line)) = errors.filter(|(errors, _)| *errors == name) {
                self.expect_reader(member, name, line, port);
            }
            outputs.push(Output { name: name.to_owned(), port, is_named_only: output > 0 });
        }
        Ok(outputs)
    }

    /// The foreign form of a step that may be implicit, if it needs one.
    pub(super) fn relocated(&self, name: &str, spec: Spec, inputs: usize) -> Spec {
        let (type_name, reason) = match (&spec, self.reasons.get(name)) {
            (Spec::Flatten, Some(reason)) => ("Flatten", reason.clone()),
            (Spec::WindowInto(_), Some(reason)) => ("WindowInto", reason.clone()),
            _ => return spec,
        };
        let (inputs, outputs) = ((0..inputs).map(|index| format!("input{index}")).collect(), vec!["out".to_owned()]);
        Spec::Foreign(Foreign { type_name: type_name.to_owned(), config: None, inputs, outputs, reason })
    }
}
