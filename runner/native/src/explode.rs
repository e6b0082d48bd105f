//! Beam YAML's `Explode`: one row for each item of some list fields.

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use weirline_expr::{Evaluated, RowError};
use weirline_model::{Batch, StageError};

use crate::repeat::{bytes_of, repeat};
use crate::rows::{assemble, field};

/// The most rows that one batch may become. They are all in memory at once.
const MAX_ROWS: usize = 1 << 28;

/// A field to explode. As in Python, a null cannot be iterated.
pub(crate) fn lists(rows: &RecordBatch, name: &str) -> Result<Evaluated, StageError> {
    let values = field(rows, name)?;
    let error = |row| RowError {
        row,
        msg: "TypeError(\"'NoneType' object is not iterable\")".into(),
        reason: "it is null, and cannot be exploded".into(),
    };
    let errors =
        values.logical_nulls().iter().flat_map(|nulls| nulls.iter().positions(|valid| !valid)).map(error).collect();
    Ok(Evaluated { values, errors })
}

/// Takes the cross product of the lists, or else zips them and fills the shorter ones with nulls.
pub(crate) fn explode(
    batch: &Batch,
    names: &[String],
    lists: &[ArrayRef],
    cross_product: bool,
    schema: &SchemaRef,
) -> Result<Vec<Batch>, StageError> {
    if batch.is_empty() {
        return Ok(Vec::new());
    }
    let lists: Vec<_> = lists.iter().map(|list| list.as_list::<i32>()).collect();
    let count_of = |row: usize| {
        let lengths = lists.iter().map(|list| list.value_length(row) as usize);
        if cross_product { lengths.fold(1, usize::saturating_mul) } else { lengths.max().unwrap_or(0) }
    };
    if (0..batch.len()).map(count_of).fold(0, usize::saturating_add) > MAX_ROWS {
        let advice = "Explode fewer fields at once, or filter the longest lists out first";
        return Err(StageError::permanent(format!("one batch would become over {MAX_ROWS} rows. {advice}")));
    }

    let mut items = vec![Vec::new(); lists.len()];
    for row in 0..batch.len() {
        let count = count_of(row);
        // In a product, each item repeats once for every combination of the later lists.
        let mut repeats = count;
        for (list, items) in lists.iter().zip(&mut items).filter(|_| count > 0) {
            let (first, length) = (list.value_offsets()[row] as usize, list.value_length(row) as usize);
            if cross_product {
                repeats /= length;
                items.extend((0..count).map(|nth| Some((first + nth / repeats % length) as u32)));
            } else {
                items.extend((0..count).map(|nth| (nth < length).then_some((first + nth) as u32)));
            }
        }
    }

    // Only a product repeats items.
    let item_bytes = |row: usize| {
        let largest = |list: &&ListArray| {
            let items = list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize;
            items.map(|item| bytes_of(list.values(), item..item + 1)).max()
        };
        if cross_product && lists.len() > 1 { lists.iter().filter_map(largest).sum() } else { 0 }
    };
    let exploded = |name: &String| names.iter().position(|exploded| exploded == name);
    let others = schema.fields().iter().map(|wanted| wanted.name()).filter(|name| exploded(name).is_none());
    let others: Vec<_> = others.map(|name| batch.rows.schema_ref().index_of(name)).try_collect()?;
    let mut done = 0;
    let with_items = |part: Batch| {
        let rows = done..done + part.len();
        done = rows.end;
        let columns = schema.fields().iter().map(|wanted| match exploded(wanted.name()) {
            Some(nth) => take(lists[nth].values(), &items[nth][rows.clone()].iter().collect::<UInt32Array>(), None),
            None => field(&part.rows, wanted.name()),
        });
        Ok(part.with_rows(assemble(schema, columns.try_collect()?, part.len())?))
    };
    repeat(&batch.with_rows(batch.rows.project(&others)?), count_of, item_bytes)?.into_iter().map(with_items).collect()
}
