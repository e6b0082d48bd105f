//! Each combine function as three parts: lift a value to accumulator columns, fold each column, extract the result.
//!
//! Lifted values and accumulators have the same form, so one fold serves both before and after the exchange.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{binary, cast};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema};
use weirline_model::StageError;
use weirline_plan::{Combine, CombineFn};

use super::fold::Monoid;

/// How each accumulator column is folded.
pub(super) fn monoids(combine: &Combine) -> Vec<Monoid> {
    let of = |function| match function {
        CombineFn::Count | CombineFn::Sum => &[Monoid::Sum][..],
        CombineFn::Mean => &[Monoid::Sum, Monoid::Sum],
        CombineFn::Min | CombineFn::All => &[Monoid::Min],
        CombineFn::Max | CombineFn::Any => &[Monoid::Max],
        CombineFn::Group | CombineFn::Concat => &[Monoid::Concat],
    };
    combine.aggregates.iter().flat_map(|aggregate| of(aggregate.function)).copied().collect()
}

pub(super) fn lift(combine: &Combine, result: &Schema, rows: &RecordBatch) -> Result<Vec<ArrayRef>, StageError> {
    let mut columns = Vec::new();
    for (aggregate, field) in combine.aggregates.iter().zip(&result.fields()[combine.group_by.len()..]) {
        let failure = |reason: &str| {
            let advice = "Combine has no error output, so filter such records out, or map them, in a step before it.";
            StageError::permanent(format!("field `{}`: {reason}. {advice}", field.name()))
        };
        let evaluated = aggregate.value.evaluate(rows);
        if let Some(error) = evaluated.errors.first() {
            return Err(failure(&error.reason));
        }
        let values = evaluated.values;
        let takes_nulls = combine.skips_nulls || matches!(aggregate.function, CombineFn::Count | CombineFn::Group);
        if !takes_nulls && values.logical_null_count() > 0 {
            return Err(failure("a value to combine is null"));
        }
        let count = || -> ArrayRef {
            Arc::new(match values.logical_nulls().filter(|_| combine.skips_nulls) {
                Some(nulls) => Int64Array::from_iter_values(nulls.iter().map(i64::from)),
                None => Int64Array::from_value(1, values.len()),
            })
        };
        match aggregate.function {
            CombineFn::Count => columns.push(count()),
            CombineFn::Mean => columns.extend([cast(&values, &DataType::Float64)?, count()]),
            CombineFn::Group => {
                let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                let offsets = OffsetBuffer::from_repeated_length(1, values.len());
                columns.push(Arc::new(ListArray::try_new(item, offsets, values, None)?));
            }
            _ => columns.push(values),
        }
    }
    Ok(columns)
}

pub(super) fn extract(combine: &Combine, accumulators: Vec<ArrayRef>) -> Result<Vec<ArrayRef>, StageError> {
    let mut accumulators = accumulators.into_iter();
    let mut next = || accumulators.next().expect("there is a column for each monoid");
    let results = combine.aggregates.iter().map(|aggregate| match aggregate.function {
        CombineFn::Mean => {
            let (sums, counts) = (next(), next());
            let (sums, counts) = (sums.as_primitive::<Float64Type>(), counts.as_primitive::<Int64Type>());
            let means: Float64Array = binary(sums, counts, |sum, count| sum / count as f64)?;
            Ok(Arc::new(means) as _)
        }
        _ => Ok(next()),
    });
    results.collect()
}
