//! Beam's transforms: the keys of those that are supported, and the names of those that are not.

use super::kafka;
use crate::error::{Error, Result, listed};
use crate::yaml::{Mapping, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    AssertEqual,
    AssignTimestamps,
    Combine,
    Create,
    Explode,
    Filter,
    Flatten,
    LogForTesting,
    MapToFields,
    Partition,
    Read(FileKind),
    ReadFromKafka,
    ValidateWithSchema,
    WindowInto,
    Write(FileKind),
    WriteToKafka,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Csv,
    Json,
    Parquet,
    Text,
}

const SUPPORTED: &[(&str, Kind)] = &[
    ("AssertEqual", Kind::AssertEqual),
    ("AssignTimestamps", Kind::AssignTimestamps),
    ("Combine", Kind::Combine),
    ("Create", Kind::Create),
    ("Explode", Kind::Explode),
    ("Filter", Kind::Filter),
    ("Flatten", Kind::Flatten),
    ("LogForTesting", Kind::LogForTesting),
    ("MapToFields", Kind::MapToFields),
    ("Partition", Kind::Partition),
    ("ReadFromCsv", Kind::Read(FileKind::Csv)),
    ("ReadFromJson", Kind::Read(FileKind::Json)),
    ("ReadFromKafka", Kind::ReadFromKafka),
    ("ReadFromParquet", Kind::Read(FileKind::Parquet)),
    ("ReadFromText", Kind::Read(FileKind::Text)),
    ("ValidateWithSchema", Kind::ValidateWithSchema),
    ("WindowInto", Kind::WindowInto),
    ("WriteToCsv", Kind::Write(FileKind::Csv)),
    ("WriteToJson", Kind::Write(FileKind::Json)),
    ("WriteToKafka", Kind::WriteToKafka),
    ("WriteToParquet", Kind::Write(FileKind::Parquet)),
    ("WriteToText", Kind::Write(FileKind::Text)),
];

const NEEDS_SDK: &str = "AnomalyDetection DicomSearch Enrichment ExtractWindowingInfo MLTransform MatchAll PyTransform \
    Reshuffle RunInference StripErrorMetadata";
const UNSUPPORTED: &str = "IcebergAddFiles Join Sql";
/// What follows `ReadFrom` or `WriteTo` in the names of the bounded connectors that Beam has in Python.
const SDK_CONNECTORS: &str = "Avro BigQuery Firestore MongoDB TFRecord";
/// What follows `ReadFrom` or `WriteTo` in the names of Beam's other connectors.
const CONNECTORS: &str = "BigQueryCDC BigTable BigtableCDC Datadog Debezium Delta DeltaCDC \
    IbmMQ Iceberg IcebergCDC Jdbc Jms Kinesis MySql Oracle Postgres PubSub Snowflake Spanner SpannerCDC \
    Splunk SqlServer";

pub(crate) const NO_DEPENDENCIES: &str =
    "is not supported; remove it, and install the packages beside Beam's Python SDK";
pub(crate) const STEP_KEYS: &[&str] = &["type", "name", "input", "config", "windowing"];

impl Kind {
    pub fn parse(node: &Node) -> Result<Self> {
        let name = node.text("`type`")?;
        let supported = || SUPPORTED.iter().map(|(name, _)| *name);
        let is_in = |names: &str, name: &str| names.split(' ').any(|known| known == name);
        let connector = name.strip_prefix("ReadFrom").or(name.strip_prefix("WriteTo"));
        let reason = match SUPPORTED.iter().find(|(known, _)| *known == name) {
            Some((_, kind)) => return Ok(*kind),
            None if is_in(NEEDS_SDK, name) || connector.is_some_and(|store| is_in(SDK_CONNECTORS, store)) => {
                return Err(node.error(format!("`{name}` needs Beam's Python SDK")).for_sdk());
            }
            None if is_in(UNSUPPORTED, name) || connector.is_some_and(|store| is_in(CONNECTORS, store)) => {
                "is a Beam transform that Weirline does not support"
            }
            None => return Err(Error::unknown(node.line, "type", name, supported().chain(["chain", "composite"]))),
        };
        Err(node.error(format!("`{name}` {reason}; use one of {}", listed(supported()))))
    }

    pub fn is_source(self) -> bool {
        matches!(self, Self::Create | Self::Read(_) | Self::ReadFromKafka)
    }

    /// The step's `config`, once it and the step are known to have no other keys than this transform's.
    pub(super) fn config(self, step: Mapping<'_>) -> Result<Mapping<'_>> {
        let mut keys = self.keys().to_vec();
        if !matches!(self, Self::Write(_) | Self::WriteToKafka | Self::AssertEqual | Self::Partition) {
            keys.push("output_schema");
        }
        if matches!(self, Self::Read(_)) {
            keys.push("watch_interval");
        }
        if matches!(self, Self::ReadFromKafka | Self::WriteToKafka) {
            kafka::REFUSED.iter().try_fold(step.nested("config")?, |config, (key, why)| config.refuse(key, why))?;
        }
        if self == Self::WriteToKafka {
            step.nested("config")?
                .refuse("schema", "is not supported, as the input's fields are what is written; remove it")?
                .refuse(
                    "error_handling",
                    "is not supported, as every row that passes typing can be encoded; remove it",
                )?;
        }
        for key in keys.iter().filter(|key| !STEP_KEYS.contains(key)) {
            step.refuse(key, "is not a key of the step itself; move it under `config`")?;
        }
        step.only(STEP_KEYS)?
            .nested("config")?
            .refuse("dependencies", NO_DEPENDENCIES)?
            .refuse("reshuffle", "is not supported, as Weirline places the rows itself; remove it")?
            .only(&keys)
    }

    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::AssertEqual | Self::Create => &["elements"],
            Self::AssignTimestamps => &["timestamp", "max_out_of_order", "language", "error_handling"],
            Self::Combine => &["group_by", "combine", "language"],
            Self::Explode => &["fields", "cross_product", "error_handling"],
            Self::Filter => &["keep", "language", "error_handling"],
            Self::Flatten => &[],
            Self::LogForTesting => &["level", "prefix", "error_handling"],
            Self::MapToFields => &["fields", "append", "drop", "language", "error_handling"],
            Self::Partition => &["by", "outputs", "unknown_output", "language", "error_handling"],
            Self::Read(FileKind::Csv) => {
                &["path", "delimiter", "comment", "filename_column", "schema", "error_handling"]
            }
            Self::Read(FileKind::Json) => &["path", "schema", "error_handling"],
            Self::Read(FileKind::Text) => &["path", "error_handling"],
            Self::ReadFromKafka => &[
                "bootstrap_servers",
                "topic",
                "format",
                "schema",
                "consumer_config",
                "auto_offset_reset_config",
                "idle_timeout",
                "error_handling",
            ],
            Self::WriteToKafka => &["bootstrap_servers", "topic", "format", "producer_config_updates", "delivery"],
            Self::ValidateWithSchema => &["schema", "error_handling"],
            Self::WindowInto => &["windowing"],
            Self::Write(FileKind::Csv) => &["path", "delimiter"],
            Self::Read(FileKind::Parquet) | Self::Write(_) => &["path"],
        }
    }
}
