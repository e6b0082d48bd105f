//! Inferred field names in messages. They are a record's contents if a CSV file has no header or JSON is keyed by data,
//! so a message shows them only if they look like names.

const MAX_CHARS: usize = 64;
const MAX_DIGITS: usize = 4;
const MAX_WORDS: usize = 6;

/// Stands in a message for a name that it may not show.
const WITHHELD: &str = "(name withheld)";

/// Whether `name` is unlike a number, a date, an identifier, an address or a sentence.
pub fn looks_like_name(name: &str) -> bool {
    let name = name.strip_prefix(['@', '$', '#']).unwrap_or(name);
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().count() <= MAX_CHARS
        && name.chars().filter(|each| each.is_numeric()).count() <= MAX_DIGITS
        && name.split(' ').count() <= MAX_WORDS
        && !name.contains(|each: char| each == '@' || each.is_control())
        && !name.contains("://")
}

/// `name`, if it and all the names beside it look like names.
pub fn shown_name(name: &str, siblings: impl IntoIterator<Item = impl AsRef<str>>) -> &str {
    let is_safe = looks_like_name(name) && siblings.into_iter().all(|sibling| looks_like_name(sibling.as_ref()));
    if is_safe { name } else { WITHHELD }
}

/// What to say instead of listing the `known` fields, if they may not be shown.
pub fn withheld_fields(wrong: &str, known: &[&str]) -> Option<String> {
    if known.iter().all(|name| looks_like_name(name)) {
        return None;
    }
    Some(match crate::suggest(wrong, known.iter().copied().filter(|name| looks_like_name(name))) {
        Some(close) => format!("did you mean `{close}`?"),
        None => format!(
            "the {} fields are not listed, as some of their names look like data; check that a CSV file starts with a \
             header, and that the keys of JSON objects are field names",
            known.len()
        ),
    })
}
