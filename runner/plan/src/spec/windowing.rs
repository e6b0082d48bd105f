//! The `windowing` key. Offsets are normalised, so window functions that assign the same windows are equal.

use weirline_model::WindowFn;

use crate::error::{Error, Result};
use crate::yaml::{self, Mapping, Node, Value};

const UNITS: &[(&str, i64)] = &[("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];

pub(crate) fn parse(node: &Node) -> Result<WindowFn> {
    // Beam also takes the mapping as YAML text, which suits a template's parameter.
    let Value::Text(text) = &node.value else { return window_fn(node) };
    yaml::parse(text).and_then(|inner| window_fn(&inner)).map_err(|error| node.error(error.message))
}

fn window_fn(node: &Node) -> Result<WindowFn> {
    let config = node.as_mapping().ok_or_else(|| node.expected("`windowing`", "like `{type: fixed, size: 60s}`"))?;
    let kind = config.require("type")?;
    let offset = |period: i64| config.get("offset").map_or(Ok(0), |node| Ok(duration(node)?.rem_euclid(period)));
    match kind.text("the window type")? {
        "global" => config.only(&["type"]).map(|_| WindowFn::Global),
        "fixed" => {
            let size = length(config.only(&["type", "size", "offset"])?, "size")?;
            Ok(WindowFn::Fixed { size, offset: offset(size)? })
        }
        "sliding" => {
            config.only(&["type", "size", "period", "offset"])?;
            let (size, period) = (length(config, "size")?, length(config, "period")?);
            if (size + period - 1) / period > WindowFn::MAX_OVERLAP {
                let most = WindowFn::MAX_OVERLAP;
                return Err(node.error(format!("a row would be in over {most} windows; use a longer `period`")));
            }
            Ok(WindowFn::Sliding { size, period, offset: offset(period)? })
        }
        "sessions" => Ok(WindowFn::Sessions { gap: length(config.only(&["type", "gap"])?, "gap")? }),
        other => Err(Error::unknown(kind.line, "window type", other, ["global", "fixed", "sliding", "sessions"])),
    }
}

fn length(config: Mapping, key: &str) -> Result<i64> {
    let node = config.require(key)?;
    Some(duration(node)?).filter(|length| *length > 0).ok_or_else(|| node.error(format!("`{key}` must be above zero")))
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
