//! The connectors on real files. Rows are compared as JSON, by way of Arrow's own JSON writer.

mod csv;
mod errors;
mod inputs;
mod json;
mod parquet;
mod streams;
mod write;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::json::WriterBuilder;
use arrow::json::writer::JsonArray;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::*;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    fn put(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        self
    }

    fn spec(&self, pattern: &str, format: Format) -> ReadSpec {
        ReadSpec { path: self.path(pattern), format, schema: None }
    }
}

fn csv_format() -> Format {
    Format::Csv(CsvOptions::default())
}

fn schema(fields: &[(&str, DataType)]) -> SchemaRef {
    Arc::new(Schema::new(fields.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect::<Vec<_>>()))
}

fn values(rows: &RecordBatch) -> Vec<Value> {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    writer.write(rows).unwrap();
    writer.finish().unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}

#[derive(Debug, Default)]
struct Output {
    rows: Vec<Value>,
    bad: Vec<BadRecord>,
}

/// Reads `input` as a worker gets it, from its stored form, in which `split_bytes` replaces the size of a split.
async fn read_input(
    spec: &ReadSpec,
    input: &Input,
    fields: SchemaRef,
    split_bytes: Option<u64>,
) -> Result<Output, Error> {
    let mut stored = serde_json::to_value(input).unwrap();
    if let Some(bytes) = split_bytes {
        stored["splitting"] = json!({"bytes": bytes});
    }
    let input: Arc<Input> = Arc::new(serde_json::from_str(&stored.to_string()).unwrap());
    let reader = Reader::new(spec, input.clone(), fields.clone())?;
    let mut output = Output::default();
    for split in 0..input.splits() {
        for chunk in reader.decode(tokio::spawn(reader.fetch(split)).await.unwrap()?)? {
            let chunk = chunk?;
            assert_eq!(chunk.rows.schema(), fields);
            assert!(chunk.rows.num_rows() <= 8192);
            output.rows.extend(values(&chunk.rows));
            output.bad.extend(chunk.bad);
        }
    }
    Ok(output)
}

async fn read_split(spec: &ReadSpec, split_bytes: Option<u64>) -> Result<Output, Error> {
    let input = tokio::spawn({
        let spec = spec.clone();
        async move { discover(&spec).await }
    });
    let input = input.await.unwrap()?;
    read_input(spec, &input, input.schema(), split_bytes).await
}

async fn read(spec: &ReadSpec) -> Result<Output, Error> {
    read_split(spec, None).await
}

async fn read_file(format: Format, contents: impl AsRef<[u8]>) -> Result<Output, Error> {
    read(&Folder::new().put("data", contents).spec("data", format)).await
}

/// The rows of a file that has no bad records.
async fn rows_of(format: Format, contents: impl AsRef<[u8]>) -> Value {
    let output = read_file(format, contents).await.unwrap();
    assert!(output.bad.is_empty(), "{:?}", output.bad);
    output.rows.into()
}

#[track_caller]
fn assert_has(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

fn random_text(random: &mut fastrand::Rng, pieces: &[&str], max_pieces: usize) -> String {
    (0..random.usize(..=max_pieces)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}
