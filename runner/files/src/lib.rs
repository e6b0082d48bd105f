//! Files in stores: globs, formats, splits and staged output.
//!
//! A read is [`discover`]ed once, which fixes its files, schema and splits, and then a [`Reader`] fetches and decodes
//! each split on its own. A [`Writer`] stages a file where no glob finds it, until [`publish`] gives it its name.

mod error;
mod glob;
mod listing;
mod location;
mod read;
mod spec;
#[cfg(test)]
mod tests;
mod types;
mod watch;
mod write;

pub use error::Error;
pub use listing::File;
pub use location::{Location, local_path, resolve};
pub use read::{BadRecord, Chunk, Decoded, Fetched, Input, JsonObjects, Reader, SplitFile, discover, discover_watched};
pub use spec::{CsvOptions, Format, ReadSpec, WriteSpec};
pub use watch::Watcher;
pub use write::{
    StagedFile, Writer, check_schema, discard, has_output_of, json_lines, mark_success, publish, release, released,
    rolled_name, same_output, sweep, would_read_output,
};
