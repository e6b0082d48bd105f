//! Beam YAML's `Explode`: one row for each item of some list fields.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use weirline_expr::{Evaluated, RowError};
use weirline_model::{Batch, StageError};

use crate::rows::{assemble, field};

/// The most rows that one batch may become. Arrow's offsets would overflow not far above it.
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
) -> Result<Batch, StageError> {
    if batch.is_empty() {
        return Ok(batch.clone());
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

    let mut parents = Vec::new();
    let mut items = vec![Vec::new(); lists.len()];
    for row in 0..batch.len() {
        let count = count_of(row);
        parents.extend(std::iter::repeat_n(row as u32, count));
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

    let parents = UInt32Array::from(parents);
    let columns = schema.fields().iter().map(|wanted| match names.iter().position(|name| name == wanted.name()) {
        Some(nth) => take(lists[nth].values(), &items[nth].iter().collect::<UInt32Array>(), None),
        None => take(&field(&batch.rows, wanted.name())?, &parents, None),
    });
    let rows = assemble(schema, columns.try_collect()?, parents.len())?;
    // Taking the lists themselves would copy each of them once for every item.
    Ok(batch.with_rows(batch.rows.project(&[])?).take(&parents)?.with_rows(rows))
}
