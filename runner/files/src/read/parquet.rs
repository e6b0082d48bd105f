//! Parquet: a split is a row group, of which only the wanted columns are fetched.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::coalesce_ranges;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::basic::Type as PhysicalType;
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::serialized_reader::SerializedPageReader;

use super::{CHUNK_ROWS, Chunk};
use crate::Error;
use crate::listing::File;
use crate::types::{self, Members};

/// Most footers are shorter, and so take one request.
const FOOTER_BYTES: u64 = 64 << 10;
/// Columns that lie closer together than this are fetched in one request.
const GAP_BYTES: u64 = 64 << 10;
/// Rows that are wide are decoded about this much at a time.
const CHUNK_BYTES: u64 = 16 << 20;

pub type Footer = ArrowReaderMetadata;
/// `None` if it has no rows.
pub type RowGroup = Option<ParquetRecordBatchReader>;

/// The fields of all the files together, and the number of row groups in each.
pub async fn survey(files: &[File], concurrency: usize) -> Result<(Members, Vec<usize>), Error> {
    let (mut fields, mut row_groups) = (Members::new(), Vec::new());
    let footers: Vec<_> = files.iter().map(footer).collect();
    let mut footers = stream::iter(footers).buffered(concurrency);
    while let Some(footer) = footers.try_next().await? {
        let refuse = |cause| Error::cannot("read", &files[row_groups.len()].url, cause);
        let own = types::widen(footer.schema()).map_err(|cause| refuse(format!("{cause}; rewrite the file")))?;
        types::merge(&mut fields, &own).map_err(|name| {
            let (here, before) = (own[name].arrow(), fields[name].arrow());
            refuse(format!("field `{name}` is {here} here but {before} in the files before it; read them separately"))
        })?;
        row_groups.push(footer.metadata().num_row_groups());
    }
    Ok((fields, row_groups))
}

pub async fn footer(file: &File) -> Result<Footer, Error> {
    let mut reader = ParquetMetaDataReader::new();
    let mut length = FOOTER_BYTES;
    loop {
        match reader.try_parse_sized(&file.read(file.size.saturating_sub(length)..file.size).await?, file.size) {
            Err(ParquetError::NeedMoreData(needed)) if length < file.size && needed as u64 > length => {
                length = needed as u64;
            }
            parsed => return parsed.and_then(|()| interpret(reader)).map_err(|error| damaged(&file.url, error)),
        }
    }
}

/// Reads INT96 columns in microseconds, as Spark wrote them: in nanoseconds, a date such as 9999-12-31 wraps around.
fn interpret(mut reader: ParquetMetaDataReader) -> Result<Footer, ParquetError> {
    let metadata = Arc::new(reader.finish()?);
    let footer = Footer::try_new(metadata.clone(), ArrowReaderOptions::new())?;
    let mut leaves = footer.parquet_schema().columns().iter().map(|column| column.physical_type());
    let schema =
        Schema::new(footer.schema().fields().iter().map(|field| in_micros(field, &mut leaves)).collect::<Fields>());
    if schema.fields() == footer.schema().fields() {
        return Ok(footer);
    }
    Footer::try_new(metadata, ArrowReaderOptions::new().with_schema(Arc::new(schema)))
}

/// Takes the physical types of the field's own leaves from `leaves`, which has those of the whole file in order.
fn in_micros(field: &FieldRef, leaves: &mut dyn Iterator<Item = PhysicalType>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| in_micros(field, leaves)).collect()),
        DataType::List(item) => DataType::List(in_micros(item, leaves)),
        DataType::LargeList(item) => DataType::LargeList(in_micros(item, leaves)),
        DataType::ListView(item) => DataType::ListView(in_micros(item, leaves)),
        DataType::LargeListView(item) => DataType::LargeListView(in_micros(item, leaves)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(in_micros(item, leaves), *size),
        DataType::Map(entries, sorted) => DataType::Map(in_micros(entries, leaves), *sorted),
        leaf => match (leaf, leaves.next()) {
            (DataType::Timestamp(_, zone), Some(PhysicalType::INT96)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

pub async fn fetch(file: &File, footer: Footer, row_group: usize, wanted: &Schema) -> Result<RowGroup, Error> {
    let damaged = |error| damaged(&file.url, error);
    let roots = wanted.fields().iter().filter_map(|field| footer.schema().index_of(field.name()).ok());
    let projection = ProjectionMask::roots(footer.parquet_schema(), roots);
    let group = footer.metadata().row_group(row_group);
    let leaves = group.columns().iter().enumerate().filter(|(leaf, _)| projection.leaf_included(*leaf));
    let columns: Vec<_> = leaves.map(|(_, column)| column).collect();
    let ranges = columns.iter().map(|column| column.byte_range()).map(|(start, length)| start..start + length);
    let ranges: Vec<_> = ranges.collect();
    if ranges.iter().any(|range| range.end > file.size) {
        return Err(damaged(ParquetError::EOF("a column ends after the file".into())));
    }
    let chunks = coalesce_ranges(&ranges, |range| file.read(range), GAP_BYTES).await?;
    let bytes = columns.iter().zip(&chunks).map(|(column, chunk)| decoded_bytes(column, chunk));
    let row_bytes = bytes.fold(0, u64::saturating_add) / group.num_rows().max(1) as u64;
    let batch_size = (CHUNK_BYTES / row_bytes.max(1)).clamp(1, CHUNK_ROWS as u64) as usize;

    let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(footer)
        .with_row_groups(vec![row_group])
        .with_projection(projection)
        .with_batch_size(batch_size)
        .build()
        .map_err(damaged)?;
    decoder.push_ranges(ranges, chunks).map_err(damaged)?;
    loop {
        match decoder.try_next_reader().map_err(damaged)? {
            DecodeResult::NeedsData(ranges) => {
                let bytes = coalesce_ranges(&ranges, |range| file.read(range), GAP_BYTES).await?;
                decoder.push_ranges(ranges, bytes).map_err(damaged)?;
            }
            DecodeResult::Data(reader) => return Ok(Some(reader)),
            DecodeResult::Finished => return Ok(None),
        }
    }
}

/// About how much memory all the values of a column chunk take, once those in its dictionary are written out.
fn decoded_bytes(column: &ColumnChunkMetaData, chunk: &Bytes) -> u64 {
    let size = |size: i64| u64::try_from(size).unwrap_or(0);
    let each = |bytes: u64| size(column.num_values()).saturating_mul(bytes);
    let values = match (column.column_type(), column.unencoded_byte_array_data_bytes()) {
        (PhysicalType::BYTE_ARRAY, Some(bytes)) => size(bytes),
        (PhysicalType::BYTE_ARRAY, None) => each(longest_in_dictionary(column, chunk).unwrap_or(0)),
        (PhysicalType::FIXED_LEN_BYTE_ARRAY, _) => each(size(column.column_descr().type_length().into())),
        _ => each(8),
    };
    values.max(size(column.uncompressed_size()))
}

/// `None` if the chunk has no dictionary, or is damaged, which decoding then reports.
fn longest_in_dictionary(column: &ColumnChunkMetaData, chunk: &Bytes) -> Option<u64> {
    let at_start =
        column.clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(0).build().ok()?;
    let mut pages = SerializedPageReader::new(Arc::new(chunk.clone()), &at_start, 0, None).ok()?;
    pages.peek_next_page().ok()?.filter(|page| page.is_dict)?;
    let Page::DictionaryPage { buf, .. } = pages.get_next_page().ok()?? else { return None };
    // Each value follows its length.
    let (mut rest, mut longest) = (&buf[..], 0);
    while let Some((length, tail)) = rest.split_first_chunk() {
        let length = u32::from_le_bytes(*length);
        (rest, longest) = (tail.get(length as usize..)?, longest.max(length));
    }
    Some(longest.into())
}

pub fn decode(url: &str, group: RowGroup, schema: SchemaRef) -> impl Iterator<Item = Result<Chunk, Error>> + use<> {
    let url = url.to_owned();
    group.into_iter().flatten().map(move |rows| {
        let rows = rows.and_then(|rows| types::conform(&rows, &schema)).map_err(|error| undecodable(&url, &error))?;
        Ok(Chunk { rows, bad: Vec::new() })
    })
}

/// A batch's size comes from the average row, so a run of far wider ones can still be too much.
fn undecodable(url: &str, error: &ArrowError) -> Error {
    // The Parquet reader's errors arrive as text.
    if matches!(error, ArrowError::OffsetOverflowError(_)) || error.to_string().contains("index overflow decoding") {
        let cause = "neighbouring rows hold over 2 GiB in one column; rewrite the file with smaller row groups";
        return Error::cannot("read", url, cause);
    }
    damaged(url, error)
}

fn damaged(url: &str, error: impl std::fmt::Display) -> Error {
    let advice = "check that the path matches only Parquet files, and that they are complete";
    Error::cannot("read", url, format_args!("it is not valid Parquet ({error}); {advice}"))
}
