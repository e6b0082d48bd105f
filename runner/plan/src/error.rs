//! What is wrong with a pipeline, and where.

use std::fmt;

use itertools::Itertools;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// From 1.
    pub line: Option<usize>,
    /// The step's full name.
    pub step: Option<String>,
    /// The cause, and what to do about it.
    pub message: String,
    /// The step is outside the native subset, and Beam's Python SDK may be able to run it.
    pub needs_sdk: bool,
}

impl Error {
    pub(crate) fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), ..Self::new(message) }
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { line: None, step: None, message: message.into(), needs_sdk: false }
    }

    pub(crate) fn for_sdk(self) -> Self {
        Self { needs_sdk: true, ..self }
    }

    /// `name` is not among the `known` names of its kind.
    pub(crate) fn unknown<'a>(line: usize, kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known = known.into_iter().unique().collect_vec();
        let advice = match weirline_expr::suggest(name, known.iter().copied()) {
            Some(close) => format!("did you mean `{close}`?"),
            None if known.is_empty() => "there are none to choose from here".to_owned(),
            None => format!("use one of {}", listed(known)),
        };
        Self::at(line, format!("unknown {kind} `{name}`; {advice}"))
    }

    /// As [`Self::unknown`], for fields, whose names may have come from a record.
    pub(crate) fn unknown_field<'a>(line: usize, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known = known.into_iter().collect_vec();
        match weirline_expr::withheld_fields(name, &known) {
            Some(advice) => Self::at(line, format!("unknown field `{name}`; {advice}")),
            None => Self::unknown(line, "field", name, known),
        }
    }

    /// Names the step, unless a step nested in it is already named.
    pub(crate) fn in_step(mut self, name: &str) -> Self {
        self.step.get_or_insert_with(|| name.to_owned());
        self
    }
}

/// Names in backticks, cut short so that a message fits in a job's status.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(30).map(|name| format!("`{name}`")).join(", ");
    match names.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.line, &self.step) {
            (Some(line), Some(step)) => write!(f, "line {line}, step {step}: ")?,
            (Some(line), None) => write!(f, "line {line}: ")?,
            (None, Some(step)) => write!(f, "step {step}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
