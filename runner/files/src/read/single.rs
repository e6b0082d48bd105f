//! One file with its splits, apart from any input. A stream reads its files this way, since it may find more as it runs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::discovery::{HEAD_BYTES, MAX_SPLIT_BYTES};
use super::{Input, Reader, Splitting, csv, json, lines, parquet};
use crate::listing::File;
use crate::location::split_name;
use crate::types::{self, Members};
use crate::{Error, Format};

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SplitFile {
    file: File,
    splitting: Splitting,
}

impl SplitFile {
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn splits(&self) -> usize {
        self.splitting.count(0, self.file.size)
    }

    pub fn split_bytes(&self, split: usize) -> u64 {
        self.splitting.bytes(0, self.file.size, split)
    }

    /// Where a person says that a stream may go on without the rest of this file. No wildcard matches it.
    pub fn skip_marker(&self) -> String {
        let (folder, name) = split_name(&self.file.url);
        format!("{folder}_{name}.SKIP")
    }
}

impl Input {
    pub fn split_files(&self) -> impl Iterator<Item = SplitFile> {
        self.files.iter().enumerate().map(|(index, file)| {
            let splitting = match &self.splitting {
                Splitting::RowGroups(counts) => Splitting::RowGroups(vec![counts[index]]),
                bytes => bytes.clone(),
            };
            SplitFile { file: file.clone(), splitting }
        })
    }
}

impl Reader {
    /// A reader of the same fields from that file alone.
    pub fn of(&self, file: &SplitFile) -> Self {
        let (files, splitting) = (vec![file.file.clone()], file.splitting.clone());
        let input = Input { fields: Members::new(), files, splitting, lacks_sample: false };
        Self::with(self.0.format.clone(), Arc::new(input), Arc::clone(&self.0.projection))
    }

    /// Splits a file that came after the schema was fixed, and refuses one of the wrong kind before any of it is read.
    pub async fn survey(&self, file: File) -> Result<SplitFile, Error> {
        let projection = &*self.0.projection;
        match &self.0.format {
            Format::Text => drop(lines::fetch(&file, 0..HEAD_BYTES).await?),
            Format::Json => drop(json::fetch(&file, 0..HEAD_BYTES).await?),
            Format::Csv(options) => drop(csv::Header::read(&file, options, &projection.known).await?),
            Format::Parquet => {
                let (mut fields, row_groups) = parquet::survey(std::slice::from_ref(&file), 1).await?;
                fields.retain(|name, _| projection.wanted.contains_key(name) || projection.wants_unknown_fields());
                if let Some(name) = misfit(&projection.wanted, &fields) {
                    let cause = format_args!("field `{name}` does not fit the schema that the job started with");
                    return Err(Error::cannot("read", &file.url, format_args!("{cause}; rewrite the file")));
                }
                return Ok(SplitFile { file, splitting: Splitting::RowGroups(row_groups) });
            }
        }
        Ok(SplitFile { file, splitting: Splitting::Bytes(MAX_SPLIT_BYTES) })
    }
}

/// A field of `theirs` that `ours` cannot hold.
fn misfit<'a>(ours: &Members, theirs: &'a Members) -> Option<&'a str> {
    let mut both = ours.clone();
    let is_wider = |both: &Members, name: &str| ours.get(name).is_none_or(|kind| kind.arrow() != both[name].arrow());
    types::merge(&mut both, theirs)
        .err()
        .or_else(|| theirs.keys().map(String::as_str).find(|name| is_wider(&both, name)))
}
