//! Stages output. Nothing that a writer writes has a name that a reader would find, until it is published.

mod cells;
mod encoder;
mod names;
mod overlap;
mod publish;
mod rolling;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use object_store::buffered::BufWriter;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use self::encoder::Encoder;
use self::names::Names;
pub use self::overlap::{has_output_of, same_output, would_read_output};
pub use self::publish::{discard, mark_success, publish};
pub use self::rolling::{release, released, rolled_name, sweep};
use crate::types::{self, Members};
use crate::{Error, Format, WriteSpec, local_path, resolve};

/// A writer starts another shard past this size, since S3 publishes by a copy in one request, of at most 5 GiB.
const MAX_SHARD_BYTES: u64 = 512 << 20;
/// The least that S3 takes for a part of an upload.
const REMOTE_PART_BYTES: usize = 5 << 20;
const LOCAL_PART_BYTES: usize = 1 << 20;
const PARTS_IN_FLIGHT: usize = 2;

/// What a writer left in the staging folder. It is stored in checkpoints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedFile {
    window: Option<(i64, i64)>,
    shards: Vec<Shard>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Shard {
    name: String,
    size: u64,
}

/// Refuses a path that cannot be written to, and rows that the format cannot hold. Does no I/O.
pub fn check_schema(spec: &WriteSpec, schema: &Schema) -> Result<(), Error> {
    Names::new(spec)?;
    members(spec, schema).map(drop)
}

fn members(spec: &WriteSpec, schema: &Schema) -> Result<Members, Error> {
    let refuse = |cause| Error::cannot("write", &spec.path, cause);
    if let Format::Csv(options) = &spec.format {
        options.check()?;
    }
    let members = types::widen(schema).map_err(|cause| refuse(format!("{cause}; change it with MapToFields")))?;
    encoder::check(&spec.format, &members).map_err(refuse)?;
    Ok(members)
}

/// The rows as a JSON sink would write them.
pub fn json_lines(rows: &RecordBatch) -> Result<Vec<u8>, Error> {
    let encoded = Encoder::new(&Format::Json, rows.schema_ref()).and_then(|mut encoder| encoder.encode(rows));
    encoded.map_err(|error| Error::cannot("write", "a row as JSON", error))
}

pub struct Writer {
    spec: WriteSpec,
    schema: SchemaRef,
    folder: String,
    name: String,
    staged: StagedFile,
    open: Option<OpenShard>,
    max_shard_bytes: u64,
}

struct OpenShard {
    encoder: Encoder,
    upload: BufWriter,
    shard: Shard,
}

impl Writer {
    /// `job` identifies this run of the job, and `name` is unique within it. Both are safe in a file's name. `window`
    /// is the start and the end in milliseconds since the epoch.
    pub fn create(
        spec: &WriteSpec,
        schema: SchemaRef,
        job: &str,
        name: &str,
        window: Option<(i64, i64)>,
    ) -> Result<Writer, Error> {
        Ok(Self {
            folder: Names::new(spec)?.staging(job),
            schema: Arc::new(Schema::new(types::fields(&members(spec, &schema)?))),
            spec: spec.clone(),
            name: name.to_owned(),
            staged: StagedFile { window, shards: Vec::new() },
            open: None,
            max_shard_bytes: MAX_SHARD_BYTES,
        })
    }

    #[cfg(test)]
    pub(crate) fn with_max_shard_bytes(self, max_shard_bytes: u64) -> Self {
        Self { max_shard_bytes, ..self }
    }

    /// Finds the fields by name. After an error the writer is of no more use.
    pub async fn write(&mut self, rows: &RecordBatch) -> Result<(), Error> {
        let path = &self.spec.path;
        if let Some(field) = self.schema.fields().iter().find(|field| rows.column_by_name(field.name()).is_none()) {
            return Err(Error::cannot("write", path, format_args!("the rows have no field `{}`", field.name())));
        }
        let rows = types::conform(rows, &self.schema).map_err(|error| Error::cannot("write", path, error))?;
        let mut open = self.open.take().map_or_else(|| self.start_shard(), Ok)?;
        let bytes = open.encoder.encode(&rows).map_err(|error| Error::cannot("write", path, error))?;
        open.shard.size += bytes.len() as u64;
        open.upload.put(bytes.into()).await.map_err(|error| Error::io("write", path, &error))?;
        if open.shard.size >= self.max_shard_bytes {
            return self.finish_shard(open).await;
        }
        self.open = Some(open);
        Ok(())
    }

    /// What was written is durable when this returns. With no rows it is a valid, empty file.
    pub async fn finish(mut self) -> Result<StagedFile, Error> {
        if self.open.is_some() || self.staged.shards.is_empty() {
            let open = self.open.take().map_or_else(|| self.start_shard(), Ok)?;
            self.finish_shard(open).await?;
        }
        Ok(self.staged)
    }

    fn start_shard(&self) -> Result<OpenShard, Error> {
        let name = format!("{}.{:05}", self.name, self.staged.shards.len());
        let location = resolve(&format!("{}{name}", self.folder))?;
        let part = if local_path(&self.folder).is_some() { LOCAL_PART_BYTES } else { REMOTE_PART_BYTES };
        Ok(OpenShard {
            encoder: Encoder::new(&self.spec.format, &self.schema)
                .map_err(|error| Error::cannot("write", &self.spec.path, error))?,
            upload: BufWriter::with_capacity(location.store, location.path, part).with_max_concurrency(PARTS_IN_FLIGHT),
            shard: Shard { name, size: 0 },
        })
    }

    async fn finish_shard(&mut self, open: OpenShard) -> Result<(), Error> {
        let OpenShard { encoder, mut upload, mut shard } = open;
        let path = &self.spec.path;
        let bytes = encoder.finish().map_err(|error| Error::cannot("write", path, error))?;
        shard.size += bytes.len() as u64;
        upload.put(bytes.into()).await.map_err(|error| Error::io("write", path, &error))?;
        upload.shutdown().await.map_err(|error| Error::io("write", path, &error))?;
        self.staged.shards.push(shard);
        Ok(())
    }
}
