//! Whether a sink's files would meet another sink's or a read's. Paths are compared as text, so links are not followed.

use super::names::Names;
use crate::location::{normalize, split_name};
use crate::{Input, ReadSpec, WriteSpec, glob};

/// Whether two sinks would publish files of the same names.
pub fn same_output(one: &WriteSpec, other: &WriteSpec) -> bool {
    let place = |spec| Names::new(spec).ok().and_then(|_| normalize(&spec.path));
    place(one).is_some_and(|path| Some(path) == place(other))
}

/// Whether the read's pattern matches a typical shard of the sink. [`has_output_of`] finds what a narrower one matches.
pub fn would_read_output(read: &ReadSpec, sink: &WriteSpec, windowed: bool) -> bool {
    let Ok(names) = Names::new(sink) else { return false };
    glob::matches(&read.path, &names.shard(&names.stem(windowed.then_some((0, 1000))), 0, 1))
}

/// Whether any of the input's files is a shard of the sink.
pub fn has_output_of(input: &Input, sink: &WriteSpec) -> bool {
    let Ok(names) = Names::new(sink) else { return false };
    let is_shard = |(folder, name)| names.parse_shard(name).is_some() && normalize(folder) == normalize(names.folder);
    input.urls().map(split_name).any(is_shard)
}
