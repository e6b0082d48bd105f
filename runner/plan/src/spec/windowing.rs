//! The `windowing` key. Offsets are normalised, so window functions that assign the same windows are equal.

use weirline_model::{Merging, OutputTime, WindowFn, WindowingStrategy};

use super::triggering::Triggering;
use crate::error::{Error, Result};
use crate::yaml::{self, Mapping, Node, Value};

const UNITS: &[(&str, i64)] = &[("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Windowing {
    pub window_fn: WindowFn,
    pub triggering: Triggering,
    /// In milliseconds.
    pub allowed_lateness: i64,
    pub accumulates: bool,
}

impl Windowing {
    pub const GLOBAL: Self =
        Self { window_fn: WindowFn::Global, triggering: Triggering::Default, allowed_lateness: 0, accumulates: false };

    /// That of a grouping's output.
    pub fn after_grouping(self) -> Self {
        Self { triggering: self.triggering.continuation(), ..self }
    }

    pub fn strategy(self) -> WindowingStrategy {
        let is_sessions = matches!(self.window_fn, WindowFn::Sessions { .. });
        WindowingStrategy {
            merging: if is_sessions { Merging::Intersecting } else { Merging::None },
            trigger: self.triggering.trigger(),
            accumulates: self.accumulates,
            allowed_lateness: self.allowed_lateness,
            output_time: OutputTime::EndOfWindow,
            // A pane of no rows has no minimum or mean, but one that accumulates always has rows.
            always_fires_on_time: self.accumulates,
            always_fires_on_close: false,
        }
    }
}

pub(crate) fn parse(node: &Node) -> Result<Windowing> {
    // Beam also takes the mapping as YAML text, which suits a template's parameter.
    let Value::Text(text) = &node.value else { return windowing(node) };
    yaml::parse(text).and_then(|inner| windowing(&inner)).map_err(|error| node.error(error.message))
}

fn windowing(node: &Node) -> Result<Windowing> {
    let config = node.as_mapping().ok_or_else(|| node.expected("`windowing`", "like `{type: fixed, size: 60s}`"))?;
    let window_fn = window_fn(config)?;
    let triggering = config.get("triggering").map_or(Ok(Triggering::Default), Triggering::parse)?;
    let allowed_lateness = slack(config, "allowed_lateness")?.unwrap_or(0);
    if window_fn == WindowFn::Global {
        let reason = "has no effect, as no row is late in the global window; remove it";
        config.refuse("allowed_lateness", reason)?.nested("triggering")?.refuse("late", reason)?;
    } else if allowed_lateness == 0 {
        config.nested("triggering")?.refuse("late", "has no effect without `allowed_lateness`; add that")?;
    }
    let modes = [("discarding", false), ("accumulating", true)];
    let accumulates = config.get("accumulation").map_or(Ok(false), |node| node.choice("accumulation", &modes))?;
    Ok(Windowing { window_fn, triggering, allowed_lateness, accumulates })
}

fn window_fn(config: Mapping) -> Result<WindowFn> {
    let kind = config.require("type")?;
    let only =
        |own: &[&str]| config.only(&[&["type"], own, &["triggering", "allowed_lateness", "accumulation"]].concat());
    let offset = |period: i64| config.get("offset").map_or(Ok(0), |node| Ok(duration(node)?.rem_euclid(period)));
    match kind.text("the window type")? {
        "global" => only(&[]).map(|_| WindowFn::Global),
        "fixed" => {
            let size = length(only(&["size", "offset"])?, "size")?;
            Ok(WindowFn::Fixed { size, offset: offset(size)? })
        }
        "sliding" => {
            only(&["size", "period", "offset"])?;
            let (size, period) = (length(config, "size")?, length(config, "period")?);
            if (size + period - 1) / period > WindowFn::MAX_OVERLAP {
                let most = WindowFn::MAX_OVERLAP;
                return Err(Error::at(
                    config.line,
                    format!("a row would be in over {most} windows; use a longer `period`"),
                ));
            }
            Ok(WindowFn::Sliding { size, period, offset: offset(period)? })
        }
        "sessions" => Ok(WindowFn::Sessions { gap: length(only(&["gap"])?, "gap")? }),
        other => Err(Error::unknown(kind.line, "window type", other, ["global", "fixed", "sliding", "sessions"])),
    }
}

pub(super) fn length(config: Mapping, key: &str) -> Result<i64> {
    let node = config.require(key)?;
    Some(duration(node)?).filter(|length| *length > 0).ok_or_else(|| node.error(format!("`{key}` must be above zero")))
}

/// A duration that may be absent, or zero.
pub(super) fn slack(config: Mapping, key: &str) -> Result<Option<i64>> {
    let Some(node) = config.get(key) else { return Ok(None) };
    match duration(node)? {
        ..0 => Err(node.error(format!("`{key}` must be zero or more"))),
        millis => Ok(Some(millis)),
    }
}

/// In milliseconds.
fn duration(node: &Node) -> Result<i64> {
    let advice = "write a number and one of the units `ms`, `s`, `m`, `h` and `d`, such as `90s`";
    let text =
        node.python_text().ok_or_else(|| node.error(format!("a duration cannot be {}; {advice}", node.kind())))?;
    let number = text.trim_end_matches(|character: char| !character.is_ascii_digit());
    let unit = Some(text[number.len()..].trim()).filter(|unit| !unit.is_empty()).unwrap_or("s");
    let (Ok(number), Some((_, scale))) = (number.trim().parse::<f64>(), UNITS.iter().find(|(name, _)| *name == unit))
    else {
        return Err(node.error(format!("`{text}` is not a duration; {advice}")));
    };
    let millis = (number * *scale as f64).round();
    if millis.abs() > WindowFn::MAX_LENGTH as f64 {
        return Err(node.error(format!("`{text}` is over a thousand years; shorten it, or use `type: global`")));
    }
    // Division rounds as parsing does, so this is exact for decimals such as 1.1 that floats cannot hold.
    if millis / *scale as f64 != number {
        return Err(node.error(format!("`{text}` has a fraction of a millisecond; round it to whole milliseconds")));
    }
    Ok(millis as i64)
}

/// For messages.
pub(crate) fn describe(window_fn: WindowFn) -> String {
    let seconds = |millis: i64| millis as f64 / 1000.0;
    let from = |offset: i64| if offset == 0 { String::new() } else { format!(" offset by {}s", seconds(offset)) };
    match window_fn {
        WindowFn::Global => "the global window".to_owned(),
        WindowFn::Fixed { size, offset } => format!("fixed windows of {}s{}", seconds(size), from(offset)),
        WindowFn::Sliding { size, period, offset } => {
            format!("sliding windows of {}s every {}s{}", seconds(size), seconds(period), from(offset))
        }
        WindowFn::Sessions { gap } => format!("sessions with a gap of {}s", seconds(gap)),
    }
}
