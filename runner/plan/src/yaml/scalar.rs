//! The types of YAML 1.1's scalars, in which `NO` is false, `010` is 8 and `1e3` is text. Dates stay text.

use std::sync::LazyLock;

use base64::Engine;
use regex::Regex;
use saphyr_parser::Tag;

use super::Value;

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)^(?:
        [-+]?(?: 0b(?<binary>[01_]+) | 0x(?<hex>[0-9a-fA-F_]+) | (?<octal>0[0-7_]+)
               | (?<integer>0|[1-9][0-9_]*(?::[0-5]?[0-9])*)
               | [0-9][0-9_]*(?:\.[0-9_]*(?:[eE][-+][0-9]+)? | (?::[0-5]?[0-9])+\.[0-9_]*) )
        | \.[0-9][0-9_]*(?:[eE][-+][0-9]+)? )$";
    Regex::new(pattern).expect("the pattern is valid")
});

pub(super) fn resolve(text: &str, is_plain: bool, tag: Option<&Tag>) -> Result<Value, String> {
    let Some(tag) = tag else {
        return if is_plain { plain(text) } else { Ok(Value::Text(text.into())) };
    };
    let value = match tag.suffix.as_str() {
        _ if !tag.is_yaml_core_schema() => return Err(unsupported(tag)),
        "str" => Some(Value::Text(text.into())),
        "binary" => {
            let digits: String = text.split_whitespace().collect();
            base64::prelude::BASE64_STANDARD.decode(digits).ok().map(|bytes| Value::Bytes(bytes.into()))
        }
        "float" => match text.parse() {
            Ok(number) => Some(Value::Float(number)),
            Err(_) => Some(plain(text)?).filter(|value| matches!(value, Value::Float(_))),
        },
        "int" => Some(plain(text)?).filter(|value| matches!(value, Value::Integer(_))),
        "bool" => Some(plain(text)?).filter(|value| matches!(value, Value::Boolean(_))),
        "null" => Some(Value::Null),
        _ => return Err(unsupported(tag)),
    };
    value.ok_or_else(|| format!("this is not a valid `!!{}`; correct it or remove the tag", tag.suffix))
}

pub(super) fn unsupported(tag: &Tag) -> String {
    format!("the YAML tag `{}` is not supported; remove it, or quote a value that starts with `!`", tag.suffix)
}

fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Value::Boolean(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Value::Boolean(false),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Value::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Value::Float(f64::NEG_INFINITY),
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN),
        _ => match NUMBER.captures(text) {
            Some(parts) => number(text, &parts)
                .ok_or_else(|| format!("`{text}` is not a number that fits in 64 bits; quote it to make it text"))?,
            None => Value::Text(text.into()),
        },
    })
}

/// Colons separate digits in base 60, as in `1:30`.
fn number(text: &str, parts: &regex::Captures) -> Option<Value> {
    let sign: i8 = if text.starts_with('-') { -1 } else { 1 };
    for (group, radix) in [("binary", 2), ("hex", 16), ("octal", 8), ("integer", 10)] {
        if let Some(digits) = parts.name(group) {
            let magnitude = digits.as_str().replace('_', "").split(':').try_fold(0_i128, |high, low| {
                high.checked_mul(60)?.checked_add(i128::from_str_radix(low, radix).ok()?)
            })?;
            return i64::try_from(magnitude * i128::from(sign)).ok().map(Value::Integer);
        }
    }
    let digits = text.trim_start_matches(['-', '+']).replace('_', "");
    let magnitude = digits.split(':').try_fold(0.0, |high, low| Some(high * 60.0 + low.parse::<f64>().ok()?))?;
    Some(Value::Float(magnitude * f64::from(sign)))
}
