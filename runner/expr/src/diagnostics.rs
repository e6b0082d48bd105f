//! Why an expression is refused: each message gives the cause and the next step.

use arrow::datatypes::{Field, Fields};
use itertools::Itertools;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CompileError {
    pub message: String,
    /// It is Python that CPython may well run, but outside the subset.
    pub needs_sdk: bool,
}

impl CompileError {
    pub(crate) fn new(message: String) -> Self {
        Self { message, needs_sdk: false }
    }
}

pub(crate) type Result<T, E = CompileError> = std::result::Result<T, E>;

/// Returns a [`CompileError`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::CompileError::new(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// The known name that `wrong` is most likely a slip for, if any is close.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let allowed = (wrong.chars().count() / 3).max(1);
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), name))
        .filter(|&(distance, name)| distance <= allowed && distance < name.chars().count())
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, name)| name)
}

/// Refuses a `kind` of name, with the closest of `known` or else the start of their list.
pub(crate) fn unknown<'a>(kind: &str, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> CompileError {
    const LISTED: usize = 40;
    let known = known.into_iter().collect_vec();
    let advice = match suggest(wrong, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none".into(),
        None => {
            let more = if known.len() > LISTED { ", ..." } else { "" };
            format!("use one of: {}{more}", known.iter().take(LISTED).join(", "))
        }
    };
    CompileError::new(format!("unknown {kind} `{wrong}`; {advice}"))
}

pub(crate) fn find_field<'a>(fields: &'a Fields, name: &str) -> Result<(usize, &'a Field)> {
    match fields.find(name) {
        Some((index, field)) => Ok((index, field)),
        None => {
            let known = fields.iter().map(|field| field.name().as_str()).collect_vec();
            match crate::withheld_fields(name, &known) {
                Some(advice) => refuse!("unknown field `{name}`; {advice}"),
                None => Err(unknown("field", name, known)),
            }
        }
    }
}
