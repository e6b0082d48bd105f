//! Truth and branching. A row is live only in the operands that it reaches.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

use crate::Expr;
use crate::rows::{Output, booleans};
use crate::value::Value;

impl Expr {
    /// Python's `bool(x)`.
    pub fn truthy(self) -> Expr {
        self.map(DataType::Boolean, |array, _| booleans(truth(array)))
    }
}

/// Python's `bool` of each element.
pub(crate) fn truth(array: &ArrayRef) -> BooleanBuffer {
    let len = array.len();
    let nonempty = |offsets: &OffsetBuffer<i32>| BooleanBuffer::collect_bool(len, |i| offsets[i] != offsets[i + 1]);
    let nonzero = match array.data_type() {
        DataType::Boolean => array.as_boolean().values().clone(),
        DataType::Int64 => nonzero(array.as_primitive::<Int64Type>().values()),
        DataType::Float64 => nonzero(array.as_primitive::<Float64Type>().values()),
        DataType::Decimal128(..) => nonzero(array.as_primitive::<Decimal128Type>().values()),
        DataType::Utf8 => nonempty(array.as_string().offsets()),
        DataType::Binary => nonempty(array.as_binary().offsets()),
        DataType::List(_) => nonempty(array.as_list().offsets()),
        DataType::Map(..) => nonempty(array.as_map().offsets()),
        _ => BooleanBuffer::new_set(len),
    };
    match array.logical_nulls() {
        Some(nulls) => &nonzero & nulls.inner(),
        None => nonzero,
    }
}

fn nonzero<T: Default + PartialEq>(values: &[T]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(values.len(), |i| values[i] != T::default())
}

pub(crate) fn true_rows(value: &Value, len: usize) -> BooleanBuffer {
    value.spread(truth(&value.array), len)
}

/// `then` for the rows in `mask`, and `otherwise` for the rest.
pub(crate) fn select(mask: &BooleanBuffer, then: &Value, otherwise: &Value) -> Output {
    let len = mask.len();
    if *then.data_type() != DataType::Boolean {
        return zip(&BooleanArray::new(mask.clone(), None), then, otherwise);
    }
    // Arrow's `zip` copies run by run, where booleans can go 64 rows at a time.
    let blend = |then: BooleanBuffer, otherwise: BooleanBuffer| &(mask & &then) | &(&!mask & &otherwise);
    let has_nulls = then.array.null_count() + otherwise.array.null_count() > 0;
    let nulls = has_nulls.then(|| blend(then.present(len), otherwise.present(len)).into());
    Ok(Arc::new(BooleanArray::new(blend(true_rows(then, len), true_rows(otherwise, len)), nulls)))
}

/// The result of the first branch whose condition is true, or else `otherwise`. All results are of one type.
pub(crate) fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    let data_type = otherwise.data_type().clone();
    let operands = branches.into_iter().flat_map(<[Expr; 2]>::from).chain([otherwise]).collect();
    Expr::lazy(operands, data_type, |operands, batch, rows| {
        let (branches, otherwise) = operands.as_chunks::<2>();
        let mut undecided = BooleanBuffer::new_set(rows.len());
        let mut results = Vec::new();
        for [condition, result] in branches {
            let condition = rows.within(&undecided, |rows| condition.value(batch, rows));
            let taken = &undecided & &true_rows(&condition, rows.len());
            undecided = &undecided ^ &taken;
            results.push((rows.within(&taken, |rows| result.value(batch, rows)), taken));
        }
        let mut merged = rows.within(&undecided, |rows| otherwise[0].value(batch, rows));
        for (result, taken) in results {
            merged = Value::column(select(&taken, &result, &merged)?);
        }
        merged.expand(rows.len())
    })
}

/// The first operand whose truth is `stop_at`, or else the last: Python's `or` for true, and its `and` for false.
/// There is at least one operand, and all are of one type or else `Null`.
pub(crate) fn short_circuit(operands: Vec<Expr>, stop_at: bool) -> Expr {
    let data_type = operands.iter().map(Expr::data_type).find(|t| !t.is_null()).cloned().unwrap_or(DataType::Null);
    let operands = operands.into_iter().map(|operand| operand.widen(&data_type)).collect();
    Expr::lazy(operands, data_type, move |operands, batch, rows| {
        let mut result = operands[0].value(batch, rows);
        for operand in &operands[1..] {
            let truth = true_rows(&result, rows.len());
            let undecided = if stop_at { !&truth } else { truth };
            let next = rows.within(&undecided, |rows| operand.value(batch, rows));
            result = Value::column(select(&undecided, &next, &result)?);
        }
        result.expand(rows.len())
    })
}
