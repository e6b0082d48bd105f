//! Fixes a read's files, schema and splits. Of a line-based input it reads only a bounded sample.

use std::ops::Range;

use arrow::datatypes::Schema;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Input, Splitting, csv, json, lines, parquet, text};
use crate::listing::File;
use crate::types::{self, Members, Type};
use crate::watch::MIN_QUIET;
use crate::{CsvOptions, Error, Format, ReadSpec, Watcher, glob};

pub const MAX_SPLIT_BYTES: u64 = 4 << 20;
const MIN_SPLIT_BYTES: u64 = 64 << 10;
/// Enough for a small input to spread over the threads.
const WANTED_SPLITS: u64 = 64;

const SAMPLE_BYTES: u64 = 2 << 20;
const SAMPLE_FILES: usize = 32;
/// An input of at most this many files and [`SAMPLE_BYTES`] is small, and is sampled whole.
const SMALL_FILES: usize = 1024;

/// Enough to tell what kind of file it is.
pub const HEAD_BYTES: u64 = 1024;

const CONCURRENCY: usize = 16;

pub async fn discover(spec: &ReadSpec) -> Result<Input, Error> {
    let declared = spec.schema.as_deref().map(|schema| declared(&spec.format, schema)).transpose()?;
    inspect(spec, declared, glob::find(&spec.path).await?).await
}

/// Fixes only the schema, of a read that will look for its files as it runs.
pub async fn discover_watched(spec: &ReadSpec) -> Result<Input, Error> {
    let declared = spec.schema.as_deref().map(|schema| declared(&spec.format, schema)).transpose()?;
    if !spec.path.contains(['*', '?', '[']) {
        let cause =
            format_args!("`watch_interval` looks for new files, so the path needs a wildcard ({})", glob::FOLDER_HINT);
        return Err(Error::cannot("watch", &spec.path, cause));
    }
    let mut watcher = Watcher::new(&spec.path, MIN_QUIET);
    let mut files = watcher.look().await?;
    if declared.is_some() || spec.format == Format::Text {
        return inspect(spec, declared, Vec::new()).await;
    }
    if watcher.has_seen_any() {
        watcher.wait().await;
        files = watcher.look().await?;
    }
    let input = inspect(spec, None, files).await?;
    if input.lacks_sample || input.files.is_empty() {
        let advice = if spec.format == Format::Parquet { "" } else { ", or declare `schema` on the read" };
        let cause = format_args!("no complete file has a record yet to take the schema from; add one{advice}");
        return Err(Error::cannot("watch", &spec.path, cause));
    }
    Ok(input)
}

async fn inspect(spec: &ReadSpec, declared: Option<Members>, mut files: Vec<File>) -> Result<Input, Error> {
    let bytes: u64 = files.iter().map(|file| file.size).sum();
    let small = bytes <= SAMPLE_BYTES && files.len() <= SMALL_FILES;
    if small {
        files = gather(files, File::with_digest).await?;
    }
    let mut sample = sample(&files, small);
    if declared.is_some() || spec.format == Format::Text {
        // With nothing to infer, the heads are still read, so that a file of the wrong kind is refused at once.
        sample =
            sample.into_iter().filter(|(_, range)| range.start == 0).map(|(file, _)| (file, 0..HEAD_BYTES)).collect();
    }
    let infers = declared.is_none();
    let (fields, has_records) = match &spec.format {
        Format::Text => {
            gather(sample, async |(file, range)| lines::fetch(&file, range).await).await?;
            (Members::from([(text::FIELD.to_owned(), Type::String)]), true)
        }
        Format::Json => {
            let fetch = async |(file, range): (File, _)| Ok((json::fetch(&file, range).await?, file.url));
            let pieces = gather(sample, fetch).await?;
            let has_records = pieces.iter().any(|(piece, _)| !piece.bytes.trim_ascii().is_empty());
            (declared.map_or_else(|| json::infer(&pieces), Ok)?, has_records)
        }
        Format::Csv(options) => csv_fields(&files, sample, options, declared).await?,
        Format::Parquet => {
            let (fields, row_groups) = parquet::survey(&files, CONCURRENCY).await?;
            return Ok(Input { fields, files, splitting: Splitting::RowGroups(row_groups), lacks_sample: false });
        }
    };
    let splitting = Splitting::Bytes((bytes / WANTED_SPLITS).clamp(MIN_SPLIT_BYTES, MAX_SPLIT_BYTES));
    Ok(Input { fields, files, splitting, lacks_sample: infers && !has_records })
}

/// The fields, and whether the sample has any records.
async fn csv_fields(
    files: &[File],
    sample: Sample,
    options: &CsvOptions,
    declared: Option<Members>,
) -> Result<(Members, bool), Error> {
    options.check()?;
    let known = &declared.clone().unwrap_or_default();
    let pieces = gather(sample, |(file, range)| async move {
        let header = csv::Header::read(&file, options, known).await?;
        Ok((csv::fetch(&file, &header, range).await?, header))
    })
    .await?;
    // With a declared schema, the sample has one piece of each file in it.
    if declared.is_some() && pieces.len() == files.iter().filter(|file| file.size > 0).count() {
        csv::check_declared(known, &pieces.iter().map(|(_, header)| header).collect::<Vec<_>>())?;
    }
    let has_records = pieces.iter().any(|(piece, header)| header.tokenizer().next(&piece.bytes, &mut 0).is_some());
    let mut fields = declared.map_or_else(|| csv::infer(&pieces), Ok)?;
    if let Some(name) = &options.filename_column {
        fields.insert(name.clone(), Type::String);
    }
    Ok((fields, has_records))
}

type Sample = Vec<(File, Range<u64>)>;

/// All of a small input, or else the heads and tails of files spread evenly from the first to the last.
fn sample(files: &[File], small: bool) -> Sample {
    let files: Vec<_> = files.iter().filter(|file| file.size > 0).collect();
    let count = if small { files.len() } else { files.len().min(SAMPLE_FILES) };
    let mut sample = Sample::new();
    for pick in 0..count {
        let file = files[pick * (files.len() - 1) / (count - 1).max(1)];
        let half = SAMPLE_BYTES / count as u64 / 2;
        if small || file.size <= 2 * half {
            sample.push((file.clone(), 0..file.size));
        } else {
            sample.extend([0..half, file.size - half..file.size].map(|range| (file.clone(), range)));
        }
    }
    sample
}

fn declared(format: &Format, schema: &Schema) -> Result<Members, Error> {
    if matches!(format, Format::Text | Format::Parquet) {
        return Err(Error::new("only a read of JSON or CSV takes a `schema`; remove it"));
    }
    let unusable = |cause| Error::new(format!("the read's `schema` cannot be used: {cause}"));
    let mut members = types::widen(schema).map_err(unusable)?;
    for (name, kind) in &mut members {
        adapt(kind, *format == Format::Json)
            .map_err(|kind| unusable(format!("this format cannot give field `{name}` {kind}; declare it a string")))?;
    }
    Ok(members)
}

/// Lets declared strings take numbers, which is the way to read a field that has both. Names a type that text lacks.
fn adapt(kind: &mut Type, nesting: bool) -> Result<(), &'static str> {
    match kind {
        Type::Null | Type::Boolean | Type::Integer | Type::Float => {}
        Type::String => *kind = Type::Verbatim,
        Type::List(item) if nesting => adapt(item, nesting)?,
        Type::Struct(members) if nesting => members.values_mut().try_for_each(|member| adapt(member, nesting))?,
        _ => return Err(kind.name()),
    }
    Ok(())
}

async fn gather<T, U, F: Future<Output = Result<U, Error>>>(
    items: Vec<T>,
    work: impl FnMut(T) -> F,
) -> Result<Vec<U>, Error> {
    let futures: Vec<F> = items.into_iter().map(work).collect();
    stream::iter(futures).buffered(CONCURRENCY).try_collect().await
}
