//! The names of a sink's files. Shards are named as in Beam, and all else is hidden from wildcards.

use chrono::{DateTime, Datelike, NaiveDateTime};
use xxhash_rust::xxh3::xxh3_64;

use crate::location::{parse, split_name};
use crate::{Error, WriteSpec};

/// Leaves room for a window, a stream's writer and a shard number within the usual 255 bytes.
const MAX_BASE_BYTES: usize = 140;

/// A start and an end in milliseconds since the epoch, or `None` for the global window.
pub type Window = Option<(i64, i64)>;

/// What the name of a shard says.
pub struct ShardName<'a> {
    pub window: Window,
    pub count: usize,
    /// If a stream published it.
    pub run: Option<&'a str>,
}

pub struct Names<'a> {
    /// Empty, or ends with a slash.
    pub folder: &'a str,
    base: &'a str,
}

impl<'a> Names<'a> {
    pub fn new(spec: &'a WriteSpec) -> Result<Self, Error> {
        let (bucket, path) = parse(&spec.path)?;
        let (folder, base) = split_name(&spec.path);
        if matches!(base, "" | "." | "..") || (bucket.is_some() && path.as_ref().is_empty()) {
            let example = format!("{}/part", spec.path.trim_end_matches('/'));
            let cause = format_args!("the path must end with the start of the files' names, as in {example}");
            return Err(Error::cannot("write", &spec.path, cause));
        }
        if base.len() > MAX_BASE_BYTES {
            let cause = format_args!("the path's last part is over {MAX_BASE_BYTES} bytes; shorten it");
            return Err(Error::cannot("write", &spec.path, cause));
        }
        Ok(Self { folder, base })
    }

    /// A folder beside the output, so that publishing stays within one file system or bucket.
    pub fn staging(&self, job: &str) -> String {
        format!("{}.weirline-{job}-{:016x}/", self.folder, xxh3_64(self.base.as_bytes()))
    }

    pub fn marker(&self) -> String {
        format!("{}_{}.SUCCESS", self.folder, self.base)
    }

    /// What the names of a window's shards start with.
    pub fn stem(&self, window: Window) -> String {
        match window {
            Some((start, end)) => format!("{}-{}-{}", self.base, instant(start), instant(end)),
            None => self.base.to_owned(),
        }
    }

    /// The same for one writer of a stream.
    pub fn rolled_stem(&self, window: Window, job: &str, writer: &str) -> String {
        format!("{}-{}.{writer}", self.stem(window), run(job))
    }

    pub fn is_rolled_by(&self, name: &str, job: &str) -> bool {
        self.parse_shard(name).is_some_and(|shard| shard.run == Some(&run(job)))
    }

    pub fn shard(&self, stem: &str, index: usize, count: usize) -> String {
        format!("{}{stem}-{index:05}-of-{count:05}", self.folder)
    }

    /// `None` unless this sink could have given a shard that name.
    pub fn parse_shard<'n>(&self, name: &'n str) -> Option<ShardName<'n>> {
        let (rest, count) = name.strip_prefix(self.base)?.rsplit_once("-of-")?;
        let (window, index) = rest.rsplit_once('-')?;
        let is_number = |text: &str| text.len() >= 5 && text.bytes().all(|byte| byte.is_ascii_digit());
        let count = count.parse().ok().filter(|_| is_number(index) && is_number(count))?;
        let rolled = window.rsplit_once('-').and_then(|(window, writer)| Some((window, Some(parse_run(writer)?))));
        let (window, run) = rolled.unwrap_or((window, None));
        if window.is_empty() {
            return Some(ShardName { window: None, count, run });
        }
        let ends = window.strip_prefix('-')?;
        let split = |(at, _)| Some((parse_instant(&ends[..at])?, parse_instant(&ends[at + 1..])?));
        Some(ShardName { window: Some(ends.match_indices('-').find_map(split)?), count, run })
    }
}

const RUN_DIGITS: usize = 12;

fn run(job: &str) -> String {
    format!("{:0RUN_DIGITS$x}", xxh3_64(job.as_bytes()) >> (64 - 4 * RUN_DIGITS))
}

fn parse_run(text: &str) -> Option<&str> {
    let (run, writer) = text.split_once('.')?;
    let is_run = run.len() == RUN_DIGITS && run.bytes().all(|byte| byte.is_ascii_hexdigit());
    let numbers: Vec<u64> = writer.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    (is_run && numbers.len() == 3).then_some(run)
}

/// Takes only what [`instant`] gives, so that the sink `out-1-2` does not pass for a window of `out`.
fn parse_instant(text: &str) -> Option<i64> {
    let time = || text.parse::<NaiveDateTime>().ok().map(|time| time.and_utc().timestamp_millis());
    text.parse().ok().or_else(time).filter(|millis| instant(*millis) == text)
}

/// As Python's `isoformat`, or the number itself outside the years that Python has.
fn instant(millis: i64) -> String {
    match DateTime::from_timestamp_millis(millis).filter(|time| (1..=9999).contains(&time.year())) {
        Some(time) if millis % 1000 == 0 => time.format("%Y-%m-%dT%H:%M:%S").to_string(),
        Some(time) => time.format("%Y-%m-%dT%H:%M:%S%.6f").to_string(),
        None => millis.to_string(),
    }
}
