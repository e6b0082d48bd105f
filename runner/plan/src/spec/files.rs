//! The config of the transforms that read and write files.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use weirline_files::{CsvOptions, Format, ReadSpec, WriteSpec};

use super::catalog::FileKind;
use super::json_type;
use crate::error::Result;
use crate::yaml::{Mapping, Node};

pub(super) fn read(kind: FileKind, config: Mapping) -> Result<ReadSpec> {
    let schema = config.get("schema").map(schema).transpose()?;
    Ok(ReadSpec { path: path(config)?, format: format(kind, config)?, schema })
}

pub(super) fn write(kind: FileKind, config: Mapping) -> Result<WriteSpec> {
    Ok(WriteSpec { path: path(config)?, format: format(kind, config)? })
}

fn path(config: Mapping) -> Result<String> {
    config.require("path")?.name("`path`").map(str::to_owned)
}

pub(super) fn schema(node: &Node) -> Result<SchemaRef> {
    match json_type::parse(node)? {
        DataType::Struct(fields) => Ok(Arc::new(Schema::new(fields))),
        _ => Err(node.error("`schema` describes a whole record; give it `type: object` and `properties`")),
    }
}

fn format(kind: FileKind, config: Mapping) -> Result<Format> {
    Ok(match kind {
        FileKind::Text => Format::Text,
        FileKind::Json => Format::Json,
        FileKind::Parquet => Format::Parquet,
        FileKind::Csv => {
            let delimiter = character(config, "delimiter")?.unwrap_or(b',');
            let comment = character(config, "comment")?;
            if comment == Some(delimiter) {
                config.refuse("comment", "is the same as the delimiter; choose another character")?;
            }
            let filename_column = config.get("filename_column").map(|node| node.name("`filename_column`"));
            Format::Csv(CsvOptions {
                delimiter,
                comment,
                filename_column: filename_column.transpose()?.map(Into::into),
            })
        }
    })
}

fn character(config: Mapping, key: &str) -> Result<Option<u8>> {
    let Some(node) = config.get(key) else { return Ok(None) };
    match node.text(&format!("`{key}`"))?.as_bytes() {
        // pandas takes this for a regular expression, so in Beam it is a tab without double quotes too.
        br"\t" => Ok(Some(b'\t')),
        [byte] if !b"\"\r\n".contains(byte) => Ok(Some(*byte)),
        _ => Err(node.error(format!(
            "`{key}` must be one ASCII character other than a double quote or a line break, such as \";\" or \"\\t\""
        ))),
    }
}
