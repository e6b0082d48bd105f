//! The steps of one chain or composite, and what their references to each other mean.

use itertools::Itertools;

use crate::document::Providers;
use crate::error::{Error, Result, listed};
use crate::graph::Port;
use crate::names::Names;
use crate::spec::Kind;
use crate::yaml::{Mapping, Node};

/// Named inputs. The collections under one name are flattened.
pub(super) type Inputs<T> = Vec<(String, Vec<T>)>;

/// One output of a step, as references see it.
#[derive(Clone)]
pub(super) struct Output {
    pub name: String,
    pub port: Port,
    /// Whether a reference must name it, as it must an error output.
    pub is_named_only: bool,
}

/// A step as it is written.
pub(super) struct Member<'a> {
    pub step: Mapping<'a>,
    pub type_name: &'a str,
    /// None for a chain or a composite. The error says why its type needs the SDK.
    pub kind: Option<Result<Kind>>,
    /// Its `name`, or else its type.
    pub label: &'a str,
    pub full_name: String,
}

pub(super) enum Reference {
    /// An input of the enclosing step.
    Outer(Port),
    Member {
        index: usize,
        output: Option<String>,
        line: usize,
    },
}

pub(super) struct Scope<'a> {
    pub members: Vec<Member<'a>>,
    pub outer: &'a [(String, Port)],
}

impl<'a> Scope<'a> {
    /// `prefix` starts the members' full names.
    pub fn new(
        nodes: &[&'a Node],
        outer: &'a [(String, Port)],
        prefix: &str,
        providers: &Providers,
        names: &mut Names,
    ) -> Result<Self> {
        let mut members =
            nodes.iter().map(|node| Member::parse(node, prefix, providers)).collect::<Result<Vec<_>>>()?;
        // A step that is given a name keeps it, even if an earlier step has that as its type.
        for member in members.iter_mut().sorted_by_key(|member| member.step.get("name").is_none()) {
            member.full_name = names.claim(std::mem::take(&mut member.full_name));
        }
        Ok(Self { members, outer })
    }

    /// Reads an `input` or `output` key: a reference, a list of them, or a mapping of names to either.
    pub fn references(&self, step: Mapping, key: &str) -> Result<Inputs<Reference>> {
        let named = match step.get(key) {
            None => Vec::new(),
            Some(node) => match node.as_mapping() {
                Some(mapping) => mapping.entries().map(|(name, entry)| (name, &entry.node)).collect(),
                None => vec![(key, node)],
            },
        };
        let named = named.into_iter().filter(|(_, node)| !node.one_or_many().is_empty());
        named
            .map(|(name, node)| {
                Ok((name.to_owned(), node.one_or_many().iter().map(|node| self.reference(node, key)).try_collect()?))
            })
            .collect()
    }

    fn reference(&self, node: &Node, key: &str) -> Result<Reference> {
        let text = node.text(&format!("a step's name in `{key}`"))?;
        if let Some((_, port)) = self.outer.iter().find(|(name, _)| name == text) {
            return Ok(Reference::Outer(*port));
        }
        let (label, output) = match text.rsplit_once('.') {
            Some((label, output)) if !self.find(label).is_empty() || self.find(text).is_empty() => {
                (label, Some(output.to_owned()))
            }
            _ => (text, None),
        };
        match self.find(label)[..] {
            [index] => Ok(Reference::Member { index, output, line: node.line }),
            [] => {
                let outer = self.outer.iter().map(|(name, _)| name.as_str());
                Err(Error::unknown(node.line, "step", label, self.members.iter().map(|m| m.label).chain(outer)))
            }
            ref several => Err(node.error(format!(
                "`{label}` could be any of the steps on lines {}; give each its own `name`, and use that",
                several.iter().map(|index| self.members[*index].step.line).join(", ")
            ))),
        }
    }

    /// The members with this label, or else those of this type.
    fn find(&self, label: &str) -> Vec<usize> {
        let labelled = self.members.iter().positions(|member| member.label == label).collect_vec();
        if labelled.is_empty() { self.members.iter().positions(|m| m.type_name == label).collect() } else { labelled }
    }

    /// The members in the order written, except that each comes after those that it reads.
    pub fn order(&self, inputs: &[Inputs<Reference>]) -> Result<Vec<usize>> {
        let upstream = |inputs: &Inputs<Reference>| {
            let references = inputs.iter().flat_map(|(_, references)| references);
            let members = references.filter_map(|reference| match reference {
                Reference::Member { index, .. } => Some(*index),
                Reference::Outer(_) => None,
            });
            members.unique().collect_vec()
        };
        let upstream = inputs.iter().map(upstream).collect_vec();
        let mut is_placed = vec![false; self.members.len()];
        let mut order = Vec::new();
        for start in 0..self.members.len() {
            let mut path = if is_placed[start] { Vec::new() } else { vec![start] };
            while let Some(&member) = path.last() {
                match upstream[member].iter().find(|index| !is_placed[**index]) {
                    Some(next) => match path.iter().position(|index| index == next) {
                        Some(first) => return Err(self.cycle(&path[first..])),
                        None => path.push(*next),
                    },
                    None => {
                        is_placed[member] = true;
                        order.extend(path.pop());
                    }
                }
            }
        }
        Ok(order)
    }

    fn cycle(&self, members: &[usize]) -> Error {
        let first = &self.members[members[0]];
        let labels = members.iter().map(|index| self.members[*index].label).chain([first.label]);
        let path = labels.map(|label| format!("`{label}`")).join(" reads ");
        Error::at(first.step.line, format!("the steps form a cycle: {path}; change an `input`"))
            .in_step(&first.full_name)
    }

    /// `outputs` has those of every member that `references` names.
    pub fn ports(&self, references: &Inputs<Reference>, outputs: &[Vec<Output>]) -> Result<Inputs<Port>> {
        let port = |reference: &Reference| match reference {
            Reference::Outer(port) => Ok(*port),
            Reference::Member { index, output, line } => {
                pick(self.members[*index].label, &outputs[*index], output.as_deref(), *line)
            }
        };
        references.iter().map(|(name, all)| Ok((name.clone(), all.iter().map(port).try_collect()?))).collect()
    }
}

/// The names by which `references` ask for outputs of a member.
pub(super) fn asked<'a>(references: impl Iterator<Item = &'a Inputs<Reference>>, member: usize) -> Vec<&'a str> {
    let names = references.flatten().flat_map(|(_, all)| all).filter_map(|reference| match reference {
        Reference::Member { index, output, .. } if *index == member => output.as_deref(),
        _ => None,
    });
    names.collect()
}

/// The output called `wanted`, or else the only one that is not for errors.
fn pick(label: &str, outputs: &[Output], wanted: Option<&str>, line: usize) -> Result<Port> {
    let names = || outputs.iter().map(|output| output.name.as_str());
    let matching = outputs.iter().filter(|output| wanted.map_or(!output.is_named_only, |wanted| output.name == wanted));
    matching.exactly_one().map(|output| output.port).map_err(|_| match (outputs.first(), wanted) {
        (None, _) => Error::at(
            line,
            format!(
                "`{label}` has no output; read from the step before it, or if it is a composite give it an `output`"
            ),
        ),
        (_, Some(wanted)) => Error::unknown(line, &format!("output of `{label}`,"), wanted, names()),
        (Some(first), None) => Error::at(
            line,
            format!("`{label}` has the outputs {}; pick one, as in `input: {label}.{}`", listed(names()), first.name),
        ),
    })
}

impl<'a> Member<'a> {
    fn parse(node: &'a Node, prefix: &str, providers: &Providers) -> Result<Self> {
        let step = node.mapping("a step")?;
        let name = step.get("name").map(|node| node.name("`name`")).transpose()?;
        let in_step = |error: Error, label: &str| error.in_step(&format!("{prefix}{label}"));
        let type_node = step.require("type").map_err(|error| name.into_iter().fold(error, in_step))?;
        let type_name = type_node.text("`type`").map_err(|error| name.into_iter().fold(error, in_step))?;
        let (label, kind) = match type_name {
            "chain" => (name.unwrap_or("Chain"), None),
            "composite" => (name.unwrap_or("Composite"), None),
            _ => {
                let label = name.unwrap_or(type_name);
                match Kind::parse(type_node) {
                    kind if providers.may_give(type_name, kind.is_ok()) => {
                        let message = format!("`{type_name}` comes from `providers`, which need Beam's Python SDK");
                        (label, Some(Err(type_node.error(message).for_sdk())))
                    }
                    Err(error) if !error.needs_sdk => return Err(in_step(error, label)),
                    kind => (label, Some(kind)),
                }
            }
        };
        Ok(Self { step, type_name, kind, label, full_name: format!("{prefix}{label}") })
    }
}
