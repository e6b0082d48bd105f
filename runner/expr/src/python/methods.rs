//! The methods of strings. Lengths and positions are in code points.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType::*;
use arrow::datatypes::Int64Type;

use super::item::{class_name, span};
use super::operands::Operands;
use super::unicode::{self, is_cased, is_space};
use super::{lists, unknown_here, unsupported};
use crate::Expr;
use crate::diagnostics::Result;
use crate::rows::{Exception, Output, Rows, booleans, check_text_size};
use crate::types::list_of;
use crate::value::Value;

const NAMES: &str = "capitalize count endswith find index isalnum isalpha isascii isdecimal isdigit islower isnumeric \
    isspace isupper join ljust lower lstrip removeprefix removesuffix replace rfind rindex rjust rsplit rstrip split \
    startswith strip title upper zfill";
const OTHERS: &str = "casefold center encode expandtabs format format_map isidentifier isprintable istitle maketrans \
    partition rpartition splitlines swapcase translate";

pub(super) fn call(receiver: Expr, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    if !matches!(receiver.data_type(), Utf8 | Null) {
        return Err(unsupported(&format!("the method `{name}` of {}", class_name(receiver.data_type()))));
    }
    if !NAMES.split(' ').any(|known| known == name) {
        return Err(unknown_here("or unsupported string method", name, NAMES.split(' '), OTHERS));
    }
    // Python looks the method up, and so fails on None, before it evaluates the arguments.
    let receiver = match arguments.iter().all(|argument| argument.as_literal().is_some()) {
        true => receiver,
        false => {
            let data_type = receiver.data_type().clone();
            Operands::method(receiver, name, Vec::new()).kernel(data_type, |v, _| Ok(v[0].array.clone()))?
        }
    };
    let mut operands = Operands::method(receiver, name, arguments).bools_as_ints();
    if name.ends_with("strip") || name.ends_with("split") {
        operands = operands.optional(1, &Utf8);
    }
    let types = operands.types();
    let [Utf8, arguments @ ..] = &types[..] else { return operands.mismatch() };
    match (name, arguments) {
        ("upper", []) => change_case(operands, u8::to_ascii_uppercase, str::to_uppercase),
        ("lower", []) => change_case(operands, u8::to_ascii_lowercase, str::to_lowercase),
        ("title" | "capitalize", []) => {
            let each_word = name == "title";
            operands.kernel(Utf8, move |v, rows| {
                let text = v[0].texts();
                rows.map_texts(|row, out| {
                    unicode::write_titled(out, text(row), each_word);
                    Ok(())
                })
            })
        }
        ("strip", [] | [Utf8]) => part(operands, |text, chars| text.trim_matches(stripped(chars))),
        ("lstrip", [] | [Utf8]) => part(operands, |text, chars| text.trim_start_matches(stripped(chars))),
        ("rstrip", [] | [Utf8]) => part(operands, |text, chars| text.trim_end_matches(stripped(chars))),
        ("removeprefix", [Utf8]) => {
            part(operands, |text, affix| affix.and_then(|a| text.strip_prefix(a)).unwrap_or(text))
        }
        ("removesuffix", [Utf8]) => {
            part(operands, |text, affix| affix.and_then(|a| text.strip_suffix(a)).unwrap_or(text))
        }
        ("startswith", [Utf8]) => test_pair(operands, |text, affix| text.starts_with(affix)),
        ("endswith", [Utf8]) => test_pair(operands, |text, affix| text.ends_with(affix)),
        ("count", [Utf8]) => measure(operands, |text, part| Ok(text.matches(part).count() as i64)),
        ("find", [Utf8]) => measure(operands, |text, part| Ok(position(text, text.find(part)).unwrap_or(-1))),
        ("rfind", [Utf8]) => measure(operands, |text, part| Ok(position(text, text.rfind(part)).unwrap_or(-1))),
        ("index", [Utf8]) => measure(operands, |text, part| Ok(position(text, text.find(part)).ok_or(NOT_FOUND)?)),
        ("rindex", [Utf8]) => measure(operands, |text, part| Ok(position(text, text.rfind(part)).ok_or(NOT_FOUND)?)),
        ("isalpha", []) => test(operands, all(unicode::is_alpha)),
        ("isalnum", []) => test(operands, all(|c| unicode::is_alpha(c) || unicode::is_numeric(c))),
        ("isdecimal", []) => test(operands, all(unicode::is_decimal)),
        ("isdigit", []) => test(operands, all(unicode::is_digit)),
        ("isnumeric", []) => test(operands, all(unicode::is_numeric)),
        ("isspace", []) => test(operands, all(is_space)),
        ("isascii", []) => test(operands, str::is_ascii),
        ("islower", []) => test(operands, all_cased(char::is_lowercase)),
        ("isupper", []) => test(operands, all_cased(char::is_uppercase)),
        ("replace", [Utf8, Utf8] | [Utf8, Utf8, Int64]) => operands.kernel(Utf8, replace),
        ("split" | "rsplit", [] | [Utf8] | [Utf8, Int64]) => {
            let from_end = name == "rsplit";
            operands.kernel(list_of(Utf8), move |v, rows| split(v, from_end, rows))
        }
        ("join", [List(item)]) if matches!(item.data_type(), Utf8 | Null) => operands.kernel(Utf8, join),
        ("zfill", [Int64]) => pad(operands, '0', |text| usize::from(text.starts_with(['+', '-']))),
        ("rjust", [Int64] | [Int64, Utf8]) => pad(operands, ' ', |_| 0),
        ("ljust", [Int64] | [Int64, Utf8]) => pad(operands, ' ', str::len),
        _ => operands.mismatch(),
    }
}

const NOT_FOUND: &str = "ValueError: substring not found";

fn position(text: &str, byte: Option<usize>) -> Option<i64> {
    byte.map(|byte| text[..byte].chars().count() as i64)
}

fn all(class: impl Fn(char) -> bool) -> impl Fn(&str) -> bool {
    move |text| !text.is_empty() && text.chars().all(&class)
}

fn all_cased(case: impl Fn(char) -> bool) -> impl Fn(&str) -> bool {
    move |text| text.chars().any(is_cased) && text.chars().all(|c| case(c) || !is_cased(c))
}

fn stripped(chars: Option<&str>) -> impl Fn(char) -> bool {
    move |c| chars.map_or_else(|| is_space(c), |chars| chars.contains(c))
}

/// Reads an argument that may be left out or `None`.
fn optional_text<'a>(argument: Option<&'a Value>) -> impl Fn(usize) -> Option<&'a str> {
    let argument = argument.map(|argument| (argument, argument.texts()));
    move |row| argument.and_then(|(argument, text)| (!argument.is_null(row)).then(|| text(row)))
}

/// Reads how many times to do something. Left out or negative, there is no limit.
fn limit(argument: Option<&Value>) -> impl Fn(usize) -> usize {
    let count = argument.map(Value::numbers::<Int64Type>);
    move |row| count.and_then(|count| count(row).try_into().ok()).unwrap_or(usize::MAX)
}

fn test(operands: Operands, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Result<Expr> {
    operands.kernel(Boolean, move |v, rows| {
        let text = v[0].texts();
        booleans(rows.map_bits(|row| Ok(test(text(row)))))
    })
}

fn test_pair(operands: Operands, test: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Result<Expr> {
    operands.kernel(Boolean, move |v, rows| {
        let (text, argument) = (v[0].texts(), v[1].texts());
        booleans(rows.map_bits(|row| Ok(test(text(row), argument(row)))))
    })
}

fn measure(operands: Operands, measure: fn(&str, &str) -> Result<i64, Exception>) -> Result<Expr> {
    operands.kernel(Int64, move |v, rows| {
        let (text, argument) = (v[0].texts(), v[1].texts());
        rows.map_numbers::<Int64Type>(|row| measure(text(row), argument(row)))
    })
}

fn part(operands: Operands, part: for<'a> fn(&'a str, Option<&str>) -> &'a str) -> Result<Expr> {
    operands.kernel(Utf8, move |v, rows| {
        let (text, argument) = (v[0].texts(), optional_text(v.get(1)));
        rows.map_texts(|row, out| {
            out.push_str(part(text(row), argument(row)));
            Ok(())
        })
    })
}

fn change_case(
    operands: Operands,
    ascii: impl Fn(&u8) -> u8 + Send + Sync + 'static,
    unicode: fn(&str) -> String,
) -> Result<Expr> {
    operands.kernel(Utf8, move |v, rows| {
        let texts = v[0].array.as_string::<i32>();
        if texts.is_ascii() {
            let offsets = texts.offsets();
            let (start, end) = (offsets[0], offsets[texts.len()]);
            let bytes: Vec<u8> = texts.values()[start as usize..end as usize].iter().map(&ascii).collect();
            let offsets = match start {
                0 => offsets.clone(),
                _ => OffsetBuffer::new(offsets.iter().map(|offset| offset - start).collect()),
            };
            return Ok(Arc::new(StringArray::try_new(offsets, bytes.into(), None)?));
        }
        rows.map_texts(|row, out| {
            match texts.value(row) {
                text if text.is_ascii() => out.extend(text.as_bytes().iter().map(|byte| char::from(ascii(byte)))),
                text => out.push_str(&unicode(text)),
            }
            Ok(())
        })
    })
}

/// Fills up to a width, at the byte that `place` gives.
fn pad(operands: Operands, default_fill: char, place: fn(&str) -> usize) -> Result<Expr> {
    operands.kernel(Utf8, move |v, rows| {
        let (text, width, fill) = (v[0].texts(), v[1].numbers::<Int64Type>(), optional_text(v.get(2)));
        rows.map_texts(|row, out| {
            let fill = fill(row).map_or(Ok(default_fill), str::parse);
            let fill = fill.map_err(|_| "TypeError: the fill character must be exactly one character long")?;
            let text = text(row);
            let missing = usize::try_from(width(row)).unwrap_or(0).saturating_sub(text.chars().count());
            check_text_size(missing)?;
            let (before, after) = text.split_at(place(text));
            out.push_str(before);
            out.extend(std::iter::repeat_n(fill, missing));
            out.push_str(after);
            Ok(())
        })
    })
}

pub(super) fn concatenate(operands: &[Value], rows: &mut Rows) -> Output {
    let texts: Vec<_> = operands.iter().map(Value::texts).collect();
    rows.map_texts(|row, out| {
        out.extend(texts.iter().map(|text| text(row)));
        Ok(())
    })
}

pub(super) fn repeat(text: &Value, times: &Value, rows: &mut Rows) -> Output {
    let (text, times) = (text.texts(), times.numbers::<Int64Type>());
    rows.map_texts(|row, out| {
        let text = text(row);
        let times = usize::try_from(times(row)).ok().filter(|_| !text.is_empty()).unwrap_or(0);
        check_text_size(text.len().saturating_mul(times))?;
        out.extend(std::iter::repeat_n(text, times));
        Ok(())
    })
}

fn replace(v: &[Value], rows: &mut Rows) -> Output {
    let (text, old, new, limit) = (v[0].texts(), v[1].texts(), v[2].texts(), limit(v.get(3)));
    rows.map_texts(|row, out| {
        let start = out.len();
        let mut parts = text(row).splitn(limit(row).saturating_add(1), old(row));
        out.extend(parts.next());
        parts.try_for_each(|part| {
            out.extend([new(row), part]);
            check_text_size(out.len() - start)
        })
    })
}

fn join(v: &[Value], rows: &mut Rows) -> Output {
    let (separator, lists) = (v[0].texts(), v[1].array.as_list::<i32>());
    let texts = lists.values().as_string_opt::<i32>();
    rows.map_texts(|row, out| {
        let start = out.len();
        span(lists, v[1].index(row)).enumerate().try_for_each(|(n, item)| {
            let texts = texts.filter(|texts| texts.is_valid(item)).ok_or("TypeError: join() cannot take None")?;
            out.extend([if n == 0 { "" } else { separator(row) }, texts.value(item)]);
            check_text_size(out.len() - start)
        })
    })
}

fn split(v: &[Value], from_end: bool, rows: &mut Rows) -> Output {
    let (text, separator, limit) = (v[0].texts(), optional_text(v.get(1)), limit(v.get(2)));
    let push = |row, parts: &mut Vec<_>| {
        let (start, text, limit) = (parts.len(), text(row), limit(row));
        match separator(row) {
            Some("") => return Err("ValueError: empty separator".into()),
            Some(separator) if from_end => parts.extend(text.rsplitn(limit.saturating_add(1), separator)),
            Some(separator) => parts.extend(text.splitn(limit.saturating_add(1), separator)),
            None => parts.extend(words(text, limit, from_end)),
        }
        if from_end {
            parts[start..].reverse();
        }
        Ok(())
    };
    lists::build(rows, push, |parts| Ok(Arc::new(StringArray::from_iter_values(parts))))
}

/// Up to `limit` words from one end, and then the rest whole.
fn words(mut rest: &str, limit: usize, from_end: bool) -> impl Iterator<Item = &str> {
    (0..).map_while(move |taken: usize| {
        let text = if from_end { rest.trim_end_matches(is_space) } else { rest.trim_start_matches(is_space) };
        let parts = match from_end {
            true => text.rsplit_once(is_space).map(|(rest, word)| (word, rest)),
            false => text.split_once(is_space),
        };
        let word;
        (word, rest) = parts.filter(|_| taken < limit).unwrap_or((text, ""));
        (!word.is_empty()).then_some(word)
    })
}
