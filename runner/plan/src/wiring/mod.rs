//! Unfolds chains, composites and implicit steps into one list, in which every step comes after its inputs.

mod foreign;
mod scope;

use std::collections::BTreeMap;

use itertools::Itertools;
use weirline_files::{WriteSpec, same_output, would_read_output};
use weirline_model::WindowFn;

use self::scope::{Inputs, Member, Output, Reference, Scope};
use crate::document::Providers;
use crate::error::{Error, Result};
use crate::graph::{ErrorHandling, Port};
use crate::names::Names;
use crate::spec::{self, Kind, Leaf, Spec, Windowing};
use crate::yaml::{Mapping, Node, Value};

const MAX_STEPS: usize = 2000;
const PIPELINE_KEYS: &[&str] = &["type", "transforms", "source", "sink", "extra_transforms", "windowing"];
const NO_HINTS: &str = "is not supported; size the workers with `spec.workers.machineType` in the PipelineJob";

/// A [`crate::Step`] before it is typed.
#[derive(Clone, Debug)]
pub(crate) struct Wired {
    pub name: String,
    pub line: usize,
    pub inputs: Vec<Port>,
    pub spec: Spec,
    pub error_handling: Option<ErrorHandling>,
    /// That of all its outputs.
    pub windowing: Windowing,
    /// Whether its input and its outputs are. [`crate::boundedness`] sets this and the next.
    pub bounded: bool,
    /// Of a source: whether a later step's `max_out_of_order` replaces its watermark.
    pub is_reassigned: bool,
}

/// `reasons` has, by name, the steps that typing has found to need the SDK.
pub(crate) fn wire(
    pipeline: &Node,
    providers: &Providers,
    reasons: &BTreeMap<String, Error>,
) -> Result<(Vec<Wired>, Names)> {
    let mut wiring =
        Wiring { providers, reasons, steps: Vec::new(), names: Names::default(), error_outputs: Vec::new() };
    let body = match &pipeline.value {
        Value::List(steps) => Body { line: pipeline.line, steps: steps.iter().collect(), ..Body::default() },
        _ => {
            let pipeline = pipeline.mapping("`pipeline`")?.refuse("resource_hints", NO_HINTS)?.only(PIPELINE_KEYS)?;
            let types = [("chain", true), ("composite", false)];
            let is_chain = pipeline.get("type").map_or(Ok(false), |node| node.choice("pipeline type", &types))?;
            Body::parse(pipeline, is_chain)?
        }
    };
    wiring.body(&body, "", &[], false)?;
    wiring.check_errors_are_read()?;
    wiring.check_sinks_differ()?;
    wiring.check_sinks_are_not_read()?;
    Ok((wiring.steps, wiring.names))
}

/// What a pipeline, a chain or a composite holds.
#[derive(Default)]
struct Body<'a> {
    line: usize,
    is_chain: bool,
    has_source: bool,
    /// `source`, `transforms` and `sink`.
    steps: Vec<&'a Node>,
    extra: &'a [Node],
    /// For the sources in it that have none of their own.
    windowing: Option<Windowing>,
    /// The step itself, if it has an `output`.
    exports: Option<Mapping<'a>>,
}

impl<'a> Body<'a> {
    fn parse(step: Mapping<'a>, is_chain: bool) -> Result<Self> {
        if !is_chain {
            step.refuse("extra_transforms", "is only for a chain; move its steps to `transforms`")?;
        }
        let list = |key: &str| step.get(key).map_or(Ok(&[][..]), |node| node.list(&format!("`{key}`")));
        Ok(Self {
            line: step.line,
            is_chain,
            has_source: step.get("source").is_some(),
            steps: step.get("source").into_iter().chain(list("transforms")?).chain(step.get("sink")).collect(),
            extra: list("extra_transforms")?,
            windowing: step.get("windowing").map(spec::windowing).transpose()?,
            exports: step.get("output").map(|_| step),
        })
    }
}

struct Wiring<'a> {
    providers: &'a Providers,
    reasons: &'a BTreeMap<String, Error>,
    steps: Vec<Wired>,
    names: Names,
    /// Every error output, with what to say if nothing reads it.
    error_outputs: Vec<(Port, Error)>,
}

impl Wiring<'_> {
    /// `outer` is what the steps may read from outside, and `is_fed` says that it was given to this very body.
    fn body(&mut self, body: &Body, prefix: &str, outer: &[(String, Port)], is_fed: bool) -> Result<Vec<Output>> {
        if body.steps.is_empty() {
            return Err(Error::at(body.line, "there are no steps; list them under `transforms`"));
        }
        let nodes = body.steps.iter().copied().chain(body.extra).collect_vec();
        check_count(body.line, nodes.len())?;
        let scope = Scope::new(&nodes, outer, prefix, self.providers, &mut self.names)?;
        let in_step = |index: usize| {
            let name = &scope.members[index].full_name;
            move |error: Error| error.in_step(name)
        };

        let mut inputs = Vec::new();
        for (index, member) in scope.members.iter().enumerate() {
            if body.is_chain && index < body.steps.len() {
                let reason = "is implied in a chain; remove it, or move the step to `extra_transforms`";
                member.step.refuse("input", reason).map_err(in_step(index))?;
            }
            inputs.push(scope.references(member.step, "input").map_err(in_step(index))?);
        }
        // Beam also chains the steps of a composite that has an input, if none of them says what it reads.
        let is_chained = body.is_chain || (is_fed && inputs.iter().all(Vec::is_empty));
        if is_chained {
            if is_fed && !body.has_source {
                inputs[0] = outer.iter().map(|(name, port)| (name.clone(), vec![Reference::Outer(*port)])).collect();
            }
            for (index, member) in scope.members.iter().enumerate().take(body.steps.len()).skip(1) {
                let previous = Reference::Member { index: index - 1, output: None, line: member.step.line };
                inputs[index] = vec![("input".to_owned(), vec![previous])];
            }
        }

        let exports = body.exports.map(|step| scope.references(step, "output")).transpose()?;
        let mut outputs = vec![Vec::new(); nodes.len()];
        for index in scope.order(&inputs)? {
            let ports = scope.ports(&inputs[index], &outputs).map_err(in_step(index))?;
            let asked = scope::asked(inputs.iter().chain(&exports), index);
            outputs[index] =
                self.member(&scope.members[index], ports, outer, body.windowing, &asked).map_err(in_step(index))?;
        }

        match exports {
            Some(exports) => {
                let exported = scope.ports(&exports, &outputs)?;
                let export = |(name, ports): (String, Vec<Port>)| {
                    let port = self.flatten(format!("{prefix}Flatten[{name}]"), body.line, ports)?;
                    Ok(Output { name, port, is_named_only: false })
                };
                exported.into_iter().map(export).collect()
            }
            // Beam counts `extra_transforms` in finding the last step, which helps nobody if they end in a sink.
            None if is_chained => {
                Ok(outputs.last().filter(|last| !last.is_empty()).unwrap_or(&outputs[body.steps.len() - 1]).clone())
            }
            None => Ok(Vec::new()),
        }
    }

    fn member(
        &mut self,
        member: &Member,
        inputs: Inputs<Port>,
        outer: &[(String, Port)],
        for_sources: Option<Windowing>,
        asked: &[&str],
    ) -> Result<Vec<Output>> {
        let (name, step) = (&member.full_name, member.step.refuse("resource_hints", NO_HINTS)?);
        let windowing = match step.get("windowing") {
            Some(_) if member.kind == Some(Ok(Kind::WindowInto)) => None,
            Some(node) => Some(spec::windowing(node)?),
            None => for_sources.filter(|_| inputs.is_empty()),
        };
        if let Some(kind) = member.kind.clone() {
            let reason = match (kind.and_then(|kind| Ok((kind, Leaf::parse(kind, step)?))), self.reasons.get(name)) {
                (Ok((kind, leaf)), None) | (Ok((kind @ (Kind::Flatten | Kind::WindowInto), leaf)), _) => {
                    return self.leaf(member, (kind, leaf), inputs, windowing);
                }
                (Err(error), _) if !error.needs_sdk => return Err(error),
                (Err(reason), _) => reason,
                (_, Some(reason)) => reason.clone(),
            };
            return self.foreign(member, reason, inputs, windowing, asked);
        }
        step.only(&[PIPELINE_KEYS, &["name", "input", "output"]].concat())?;
        let body = Body { windowing, ..Body::parse(step, member.type_name == "chain")? };
        let mut fed = Vec::new();
        for (key, ports) in inputs {
            let port = self.input(member, &format!("[{key}]"), ports, windowing)?;
            fed.push((key, port));
        }
        self.body(&body, &format!("{name}/"), if fed.is_empty() { outer } else { &fed }, !fed.is_empty())
    }

    fn leaf(
        &mut self,
        member: &Member,
        (kind, leaf): (Kind, Leaf),
        inputs: Inputs<Port>,
        windowing: Option<Windowing>,
    ) -> Result<Vec<Output>> {
        let (name, line) = (&member.full_name, member.step.line);
        let inputs = self.leaf_inputs(member, kind, inputs, windowing)?;
        let error_handling = leaf.errors.as_ref().map(|(_, handling)| handling.clone());
        let step = self.push(name.clone(), line, inputs, leaf.spec.clone(), error_handling.clone())?.step;

        let errors = leaf.errors.as_ref().map(|(name, _)| name.text.as_str());
        let names = leaf.output_names().into_iter().chain(errors);
        let mut ports = names.enumerate().map(|(output, name)| (name, Port { step, output })).collect_vec();
        if kind == Kind::AssignTimestamps {
            ports[0].1 = self.window_again(member, ports[0].1)?;
        }
        if let Some(schema) = &leaf.output_schema {
            let name = self.names.claim(format!("{name}/EnforceOutputSchema"));
            ports[0].1 = self.push(name, line, vec![ports[0].1], Spec::Validate(schema.clone()), error_handling)?;
            ports.extend(errors.map(|errors| (errors, Port { output: 1, ..ports[0].1 })));
        }

        // Two ports have one name when `output_schema` adds errors, or `unknown_output` is among `outputs`.
        let mut outputs = Vec::new();
        for output in ports.iter().map(|(name, _)| *name).unique() {
            let parts = ports.iter().filter(|(name, _)| *name == output).map(|(_, port)| *port).collect();
            let port = self.flatten(format!("{name}/Flatten[{output}]"), line, parts)?;
            let suffix = if ports[0].0 == output { String::new() } else { format!("[{output}]") };
            let port = self.window(member, &suffix, port, windowing.filter(|_| kind.is_source()))?;
            let is_errors = errors == Some(output);
            if let Some((errors, _)) = leaf.errors.as_ref().filter(|_| is_errors) {
                self.expect_reader(member, output, errors.line, port);
            }
            outputs.push(Output { name: output.to_owned(), port, is_named_only: is_errors });
        }
        Ok(outputs)
    }

    fn expect_reader(&mut self, member: &Member, output: &str, line: usize, port: Port) {
        let message = format!(
            "nothing reads the error output, so failed records would be lost; give a step `input: {}.{output}` \
             (in a chain, under `extra_transforms`)",
            member.label
        );
        self.error_outputs.push((port, Error::at(line, message).in_step(&member.full_name)));
    }

    fn leaf_inputs(
        &mut self,
        member: &Member,
        kind: Kind,
        mut inputs: Inputs<Port>,
        windowing: Option<Windowing>,
    ) -> Result<Vec<Port>> {
        let problem = match inputs.len() {
            0 if kind.is_source() => return Ok(Vec::new()),
            _ if kind.is_source() => "is a source and takes no input; remove `input`, or put it first in its chain",
            0 => "has no input; name one with `input`, or put it after another step in a `type: chain`",
            _ if kind == Kind::Flatten => {
                let ports = inputs.into_iter().flat_map(|(_, ports)| ports).enumerate();
                return ports
                    .map(|(index, port)| self.window(member, &format!("[{index}]"), port, windowing))
                    .collect();
            }
            1 => return Ok(vec![self.input(member, "", inputs.remove(0).1, windowing)?]),
            _ => "takes one input; to flatten several, list them as in `input: [A, B]`",
        };
        Err(Error::at(member.step.line, format!("{} {problem}", member.type_name)))
    }

    /// Makes one input of a step from several collections, in the step's own `windowing` if it has one.
    fn input(&mut self, member: &Member, key: &str, ports: Vec<Port>, windowing: Option<Windowing>) -> Result<Port> {
        let is_one = ports.len() == 1;
        let windowed = ports.into_iter().enumerate().map(|(index, port)| {
            self.window(member, &if is_one { key.to_owned() } else { format!("{key}[{index}]") }, port, windowing)
        });
        let windowed = windowed.collect::<Result<_>>()?;
        self.flatten(format!("{}/Flatten{key}", member.full_name), member.step.line, windowed)
    }

    fn window(&mut self, member: &Member, suffix: &str, port: Port, windowing: Option<Windowing>) -> Result<Port> {
        let Some(windowing) = windowing else { return Ok(port) };
        let name = self.names.claim(format!("{}/WindowInto{suffix}", member.full_name));
        self.push(name, member.step.line, vec![port], Spec::WindowInto(windowing), None)
    }

    /// In Beam's Python SDK, a row that is given a new timestamp moves to that timestamp's windows.
    fn window_again(&mut self, member: &Member, port: Port) -> Result<Port> {
        let windowing = self.steps[port.step].windowing;
        match windowing.window_fn {
            WindowFn::Global => Ok(port),
            WindowFn::Sliding { .. } => Err(Error::at(
                member.step.line,
                "its input is in sliding windows, so each row would be repeated once for every window that it was \
                 in; apply the windowing after this step, or give this step `windowing: {type: global}`",
            )),
            _ => self.window(member, "[timestamps]", port, Some(windowing)),
        }
    }

    fn flatten(&mut self, name: String, line: usize, ports: Vec<Port>) -> Result<Port> {
        if let [only] = ports[..] {
            return Ok(only);
        }
        let name = self.names.claim(name);
        self.push(name, line, ports, Spec::Flatten, None)
    }

    /// Gives the new step's first output.
    fn push(
        &mut self,
        name: String,
        line: usize,
        inputs: Vec<Port>,
        spec: Spec,
        error_handling: Option<ErrorHandling>,
    ) -> Result<Port> {
        check_count(line, inputs.len().max(self.steps.len() + 1))?;
        let upstream = inputs.iter().map(|port| &self.steps[port.step]).collect_vec();
        if let Some((one, other)) = upstream.iter().tuple_windows().find(|(a, b)| a.windowing != b.windowing) {
            return Err(Error::at(
                line,
                format!("{}; set `windowing` on this step to make them agree", clash(one, other)),
            ));
        }
        let inherited = upstream.first().map_or(Windowing::GLOBAL, |step| step.windowing);
        let windowing = match &spec {
            Spec::WindowInto(windowing) => *windowing,
            _ if spec.is_combine() => inherited.after_grouping(),
            _ => inherited,
        };
        let spec = self.relocated(&name, spec, inputs.len());
        self.steps.push(Wired {
            name,
            line,
            inputs,
            spec,
            error_handling,
            windowing,
            bounded: true,
            is_reassigned: false,
        });
        Ok(Port { step: self.steps.len() - 1, output: 0 })
    }

    fn check_errors_are_read(&self) -> Result<()> {
        let is_read = |port: &Port| self.steps.iter().any(|step| step.inputs.contains(port));
        self.error_outputs.iter().find(|(port, _)| !is_read(port)).map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    fn sinks(&self) -> impl Iterator<Item = (&Wired, &WriteSpec)> {
        self.steps.iter().filter_map(|step| match &step.spec {
            Spec::Write(sink) => Some((step, sink)),
            _ => None,
        })
    }

    /// Two sinks with one path would publish files of the same names.
    fn check_sinks_differ(&self) -> Result<()> {
        for (index, (step, sink)) in self.sinks().enumerate() {
            if let Some((first, _)) = self.sinks().take(index).find(|(_, earlier)| same_output(earlier, sink)) {
                let message = format!(
                    "`{}` on line {} also writes to `{}`; change one path, or give one sink both inputs",
                    first.name, first.line, sink.path
                );
                return Err(Error::at(step.line, message).in_step(&step.name));
            }
        }
        Ok(())
    }

    fn check_sinks_are_not_read(&self) -> Result<()> {
        for read in &self.steps {
            let Spec::Read { spec: source, .. } = &read.spec else { continue };
            let is_read = |(step, sink): &(&Wired, &WriteSpec)| {
                would_read_output(source, sink, step.windowing.window_fn != WindowFn::Global)
            };
            if let Some((step, _)) = self.sinks().find(is_read) {
                return Err(output_is_read(step, &read.name));
            }
        }
        Ok(())
    }
}

/// How the windowing of two steps differs.
fn clash(one: &Wired, other: &Wired) -> String {
    if one.windowing.window_fn == other.windowing.window_fn {
        let keys = "`triggering`, `allowed_lateness` or `accumulation`";
        return format!("`{}` and `{}` differ in {keys}, or only one has been grouped", one.name, other.name);
    }
    let describe =
        |step: &Wired| format!("`{}` is in {}", step.name, spec::describe_windowing(step.windowing.window_fn));
    format!("{}, but {}", describe(one), describe(other))
}

pub(crate) fn output_is_read(sink: &Wired, read: &str) -> Error {
    let message = format!(
        "its files match the path of `{read}`, so each run would read the output of the last; write to another \
         folder, or narrow the read's path"
    );
    Error::at(sink.line, message).in_step(&sink.name)
}

fn check_count(line: usize, count: usize) -> Result<()> {
    if count > MAX_STEPS {
        return Err(Error::at(line, format!("there are over {MAX_STEPS} steps or inputs; split the pipeline")));
    }
    Ok(())
}
