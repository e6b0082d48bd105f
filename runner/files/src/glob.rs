//! Beam's file patterns. No wildcard stands for the start of a hidden name, so staged output and markers stay unread.

use regex::Regex;

use crate::Error;
use crate::listing::{File, Selector, list};
use crate::location::{normalize, parse, split_name};

pub const FOLDER_HINT: &str = "to read a folder or a job's output, end the path with /* or *";

/// The files that `pattern` matches, of which there is at least one.
pub async fn find(pattern: &str) -> Result<Vec<File>, Error> {
    let files = list_matches(pattern).await?;
    if files.is_empty() {
        let hint = match pattern.contains(['*', '?', '[']) {
            true => "wildcards skip names that start with . or _",
            false => FOLDER_HINT,
        };
        return Err(Error::new(format!("no file matches {pattern}; check the path ({hint})")));
    }
    Ok(files)
}

pub async fn list_matches(pattern: &str) -> Result<Vec<File>, Error> {
    let mut files = Vec::new();
    if let Some(wildcard) = pattern.find(['*', '?', '[']) {
        parse(pattern)?;
        let (folder, _) = split_name(&pattern[..wildcard]);
        let glob = Glob::new(&pattern[folder.len()..])
            .map_err(|_| Error::cannot("read", pattern, "a range in [...] runs backwards; write it as in [a-z]"))?;
        files = list(folder, glob).await?;
    }
    // The brackets in `report[1].csv` are more likely part of a name than a wildcard that matches nothing.
    if files.is_empty() && !pattern.contains('*') {
        files.extend(File::find(pattern).await?);
    }
    Ok(files)
}

/// Whether `pattern` would match a file at `url`.
pub fn matches(pattern: &str, url: &str) -> bool {
    let (folder, _) = split_name(&pattern[..pattern.find(['*', '?', '[']).unwrap_or(pattern.len())]);
    let (Some(root), Some(url), Ok(glob)) = (normalize(folder), normalize(url), Glob::new(&pattern[folder.len()..]))
    else {
        return false;
    };
    url.strip_prefix(&format!("{root}/")).is_some_and(|below| glob.selects(below))
}

struct Glob {
    whole: Regex,
    /// The parts between slashes that come before any `**`.
    leading: Vec<Regex>,
    recursive: bool,
    /// The parts that ask for a hidden name.
    hidden: Vec<Regex>,
}

impl Glob {
    fn new(pattern: &str) -> Result<Self, regex::Error> {
        let parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let compile = |pattern: &&str| Regex::new(&translate(pattern));
        Ok(Self {
            whole: compile(&parts.join("/").as_str())?,
            leading: parts.iter().take_while(|part| !part.contains("**")).map(compile).collect::<Result<_, _>>()?,
            recursive: pattern.contains("**"),
            hidden: parts.iter().filter(|part| is_hidden(part)).map(compile).collect::<Result<_, _>>()?,
        })
    }

    fn sees(&self, path: &str) -> bool {
        path.split('/').all(|name| !is_hidden(name) || self.hidden.iter().any(|part| part.is_match(name)))
    }
}

impl Selector for Glob {
    fn selects(&self, path: &str) -> bool {
        self.whole.is_match(path) && self.sees(path)
    }

    fn descends(&self) -> bool {
        self.recursive || self.leading.len() > 1
    }

    fn enters(&self, folder: &str) -> bool {
        (self.recursive || folder.split('/').count() < self.leading.len())
            && folder.split('/').zip(&self.leading).all(|(name, part)| part.is_match(name))
            && self.sees(folder)
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

fn translate(pattern: &str) -> String {
    let mut regex = String::from("(?s)^");
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let (piece, length) = match first {
            '*' if rest.starts_with("**") => (".*".to_owned(), 2),
            '*' => ("[^/]*".to_owned(), 1),
            '?' => ("[^/]".to_owned(), 1),
            '[' => class(rest).unwrap_or_else(|| (r"\[".to_owned(), 1)),
            _ => (regex::escape(&rest[..first.len_utf8()]), first.len_utf8()),
        };
        regex += &piece;
        rest = &rest[length..];
    }
    regex + "$"
}

/// Translates the `[...]` that `pattern` starts with, and gives its length. A `]` that comes first is a member.
fn class(pattern: &str) -> Option<(String, usize)> {
    let (opening, start) = if pattern.starts_with("[!") { ("[^/", 2) } else { ("[", 1) };
    let (length, _) = pattern[start..].char_indices().skip(1).find(|(_, member)| *member == ']')?;
    let members = &pattern[start..start + length];
    let mut regex = opening.to_owned();
    for (at, member) in members.char_indices() {
        match member {
            '-' if at > 0 && at + 1 < length => regex.push('-'),
            _ => regex += &regex::escape(&member.to_string()),
        }
    }
    Some((regex + "]", start + length + 1))
}
