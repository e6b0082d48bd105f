//! Decodes JSON objects that come one by one, and not in a file.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::columns::Column;
use super::json::Parser;
use super::records::{Parse, Projection};
use crate::{Error, types};

pub struct JsonObjects {
    parser: Parser,
    fields: SchemaRef,
    columns: Vec<Column>,
    rows: usize,
}

impl JsonObjects {
    /// `fields` is a subset of the declared `schema`, perhaps empty. The others are not decoded.
    pub fn new(schema: &SchemaRef, fields: SchemaRef) -> Result<Self, Error> {
        let projection = Projection::new(&types::widen(schema).map_err(Error::new)?, fields.clone(), true)?;
        let columns = projection.wanted.values().map(Column::new).collect();
        Ok(Self { parser: Parser::new(&projection), fields, columns, rows: 0 })
    }

    /// Adds a row, or says what is wrong with the object, without its contents.
    #[inline]
    pub fn push(&mut self, object: &[u8]) -> Result<(), String> {
        if let Err(fault) = self.parser.parse(object, &mut self.columns, self.rows) {
            self.columns.iter_mut().for_each(|column| column.truncate(self.rows));
            return Err(fault.of_lone_record());
        }
        self.rows += 1;
        Ok(())
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Result<RecordBatch, Error> {
        let columns = self.columns.iter_mut().map(Column::finish).collect::<Result<_, _>>();
        let rows = columns.and_then(|columns| types::batch(&self.fields, columns, std::mem::take(&mut self.rows)));
        rows.map_err(|error| Error::cannot("read", "JSON objects", error))
    }
}
