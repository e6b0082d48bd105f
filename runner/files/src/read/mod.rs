//! Reads splits. Every record of a file belongs to exactly one split, and becomes a row, a bad record or an error.

mod columns;
mod csv;
mod discovery;
mod json;
mod lines;
mod objects;
mod parquet;
mod records;
mod single;
mod text;

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

pub use self::discovery::{discover, discover_watched};
pub use self::objects::JsonObjects;
use self::records::{Chunks, Piece, Projection};
pub use self::single::SplitFile;
use crate::listing::File;
use crate::types::{self, Members};
use crate::{Error, Format, ReadSpec};

const CHUNK_ROWS: usize = 8192;

/// What a read found when the job started. It is stored with the job, and fixes what each split is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    fields: Members,
    files: Vec<File>,
    splitting: Splitting,
    lacks_sample: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Splitting {
    /// A split has the records that start in a range of this many bytes.
    Bytes(u64),
    /// A split is a row group, of which each file has this many.
    RowGroups(Vec<usize>),
}

impl Splitting {
    fn count(&self, file: usize, size: u64) -> usize {
        match self {
            Self::Bytes(length) => size.div_ceil(*length) as usize,
            Self::RowGroups(counts) => counts[file],
        }
    }

    /// Row groups count as equal parts of their file.
    fn bytes(&self, file: usize, size: u64, part: usize) -> u64 {
        match self {
            Self::Bytes(length) => (size - part as u64 * length).min(*length),
            Self::RowGroups(counts) => size / counts[file] as u64,
        }
    }
}

impl Input {
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(types::fields(&self.fields)))
    }

    /// Whether the schema had to be inferred from no records, so that its types mean nothing.
    pub fn lacks_sample(&self) -> bool {
        self.lacks_sample
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.url.as_str())
    }

    pub fn splits(&self) -> usize {
        (0..self.files.len()).map(|file| self.splits_in(file)).sum()
    }

    pub fn files(&self) -> usize {
        self.files.len()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// The size of each split, in order.
    pub fn split_bytes(&self) -> impl Iterator<Item = u64> {
        self.files.iter().enumerate().flat_map(move |(index, file)| {
            (0..self.splits_in(index)).map(move |part| self.splitting.bytes(index, file.size, part))
        })
    }

    fn splits_in(&self, file: usize) -> usize {
        self.splitting.count(file, self.files[file].size)
    }

    fn range(&self, file: usize, part: usize) -> Range<u64> {
        let size = self.files[file].size;
        match self.splitting {
            Splitting::Bytes(length) => part as u64 * length..size.min((part as u64 + 1) * length),
            Splitting::RowGroups(_) => 0..size,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Chunk {
    pub rows: RecordBatch,
    pub bad: Vec<BadRecord>,
}

#[derive(Clone, Debug)]
pub struct BadRecord {
    pub text: String,
    /// The file, the record's byte offset, the field, the cause and the next step, but none of the contents.
    pub reason: String,
}

/// A split in memory, not yet decoded.
pub struct Fetched {
    file: usize,
    body: Body,
}

enum Body {
    Text(Piece),
    Json(Piece),
    Csv(Piece, csv::Header),
    Parquet(parquet::RowGroup),
}

/// The chunks of a split, each decoded when it is asked for.
pub struct Decoded(Box<dyn Iterator<Item = Result<Chunk, Error>> + Send>);

impl Iterator for Decoded {
    type Item = Result<Chunk, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

#[derive(Clone)]
pub struct Reader(Arc<Shared>);

struct Shared {
    format: Format,
    input: Arc<Input>,
    projection: Arc<Projection>,
    /// For each file, the number of splits in it and in those before it.
    ends: Vec<usize>,
    header: LastFile<csv::Header>,
    footer: LastFile<parquet::Footer>,
}

impl Reader {
    /// `fields` is a subset of the input's schema, perhaps empty. The others are not decoded.
    pub fn new(spec: &ReadSpec, input: Arc<Input>, fields: SchemaRef) -> Result<Reader, Error> {
        let projection = Projection::new(&input.fields, fields, spec.schema.is_some())?;
        Ok(Self::with(spec.format.clone(), input, Arc::new(projection)))
    }

    fn with(format: Format, input: Arc<Input>, projection: Arc<Projection>) -> Self {
        let ends = (0..input.files.len())
            .scan(0, |end, file| {
                *end += input.splits_in(file);
                Some(*end)
            })
            .collect();
        let (header, footer) = (LastFile(Mutex::default()), LastFile(Mutex::default()));
        Self(Arc::new(Shared { format, input, projection, ends, header, footer }))
    }

    /// Does all of a split's I/O.
    pub fn fetch(&self, split: usize) -> BoxFuture<'static, Result<Fetched, Error>> {
        let shared = self.0.clone();
        async move { shared.fetch(split).await }.boxed()
    }

    /// Does no I/O.
    pub fn decode(&self, fetched: Fetched) -> Result<Decoded, Error> {
        let Shared { input, projection, .. } = &*self.0;
        let url = &input.files[fetched.file].url;
        Ok(Decoded(match fetched.body {
            Body::Text(piece) => Box::new(Chunks::new(text::Parser, url, piece, projection)),
            Body::Json(piece) => Box::new(Chunks::new(json::Parser::new(projection), url, piece, projection)),
            Body::Csv(piece, header) => {
                Box::new(Chunks::new(csv::Parser::new(&header, projection), url, piece, projection))
            }
            Body::Parquet(group) => Box::new(parquet::decode(url, group, projection.schema.clone())),
        }))
    }
}

impl Shared {
    async fn fetch(&self, split: usize) -> Result<Fetched, Error> {
        let index = self.ends.partition_point(|end| *end <= split);
        let file = self.input.files.get(index).ok_or_else(|| Error::new(format!("the input has no split {split}")))?;
        let part = split - (self.ends[index] - self.input.splits_in(index));
        let range = self.input.range(index, part);
        let body = match &self.format {
            Format::Text => Body::Text(lines::fetch(file, range).await?),
            Format::Json => Body::Json(json::fetch(file, range).await?),
            Format::Csv(options) => {
                let header = self.header.get(index, csv::Header::read(file, options, &self.projection.known)).await?;
                Body::Csv(csv::fetch(file, &header, range).await?, header)
            }
            Format::Parquet => {
                let footer = self.footer.get(index, parquet::footer(file)).await?;
                Body::Parquet(parquet::fetch(file, footer, part, &self.projection.schema).await?)
            }
        };
        Ok(Fetched { file: index, body })
    }
}

/// Keeps something about the file that was last asked for, as the splits of a file tend to be read together.
struct LastFile<T>(Mutex<(usize, Arc<OnceCell<T>>)>);

impl<T: Clone> LastFile<T> {
    async fn get(&self, file: usize, load: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let cell = {
            let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if last.0 != file {
                *last = (file, Arc::default());
            }
            last.1.clone()
        };
        cell.get_or_try_init(|| load).await.cloned()
    }
}
