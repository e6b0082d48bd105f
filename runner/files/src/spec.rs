//! What a pipeline says about a read or a write.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Text,
    /// JSON Lines.
    Json,
    Csv(CsvOptions),
    Parquet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CsvOptions {
    pub delimiter: u8,
    /// A read skips the lines that start with this.
    pub comment: Option<u8>,
    /// A read adds a field of this name, which holds the file's path.
    pub filename_column: Option<String>,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self { delimiter: b',', comment: None, filename_column: None }
    }
}

impl CsvOptions {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let usable = |byte: u8| byte.is_ascii() && !b"\"\r\n".contains(&byte);
        if usable(self.delimiter) && self.comment.is_none_or(|comment| usable(comment) && comment != self.delimiter) {
            return Ok(());
        }
        Err(Error::new(
            "`delimiter` and `comment` must be different ASCII characters, and neither a quote nor a line break",
        ))
    }
}

#[derive(Clone, Debug)]
pub struct ReadSpec {
    /// A path or URL, perhaps with wildcards.
    pub path: String,
    pub format: Format,
    /// Declared by the user for JSON or CSV: nothing is inferred, and other fields are left out.
    pub schema: Option<SchemaRef>,
}

#[derive(Clone, Debug)]
pub struct WriteSpec {
    /// What the names of the files start with.
    pub path: String,
    pub format: Format,
}
