//! From DataFusion's logical expression to the tree.
//!
//! DataFusion wraps on overflow, and fails a whole batch for one bad row. So the operations that commonly fail
//! (arithmetic and casts) and those that guard them (`CASE`, `AND`, `OR`) run here. Every other operation runs in
//! DataFusion on its own, where a failure is traced to its rows by halving.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::compute::{self, and_kleene, can_cast_types, concat, or_kleene, take, take_record_batch};
use arrow::datatypes::DataType::{self, Boolean, Float64, Int64};
use arrow::datatypes::{Field, Float64Type, Int64Type, Schema};
use arrow::util::display::array_value_to_string;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, DataFusionError, ScalarValue};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::{BinaryExpr, Case, Expr as Logical, Operator, ident, lit};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use itertools::Itertools;

use crate::arithmetic::{add, binary, divisor, multiply, quotient, remainder, subtract};
use crate::control::{case, true_rows};
use crate::diagnostics::{Result, find_field, refuse};
use crate::rows::{Exception, Output, Rows};
use crate::{Expr, type_name};

pub(super) fn lower(logical: &Logical, context: &SimplifyContext) -> Result<Expr> {
    let data_type = context.get_data_type(logical)?;
    let operand = |operand: &Logical, to: &DataType| cast(lower(operand, context)?, to);
    let expr = match logical {
        Logical::Column(column) => Expr::column(find_field(context.schema().fields(), &column.name)?.1),
        Logical::Literal(value, _) => Expr::literal(value.to_array()?),
        Logical::Alias(alias) => lower(&alias.expr, context)?,
        Logical::Cast(inner) => operand(&inner.expr, &data_type)?,
        Logical::Case(Case { expr: subject, when_then_expr, else_expr }) => {
            let branches = when_then_expr.iter().map(|(when, then)| {
                let when = Logical::clone(when);
                let condition =
                    subject.as_deref().cloned().map_or_else(|| when.clone(), |subject| subject.eq(when.clone()));
                Ok((lower(&condition, context)?, operand(then, &data_type)?))
            });
            let otherwise = operand(else_expr.as_deref().unwrap_or(&lit(ScalarValue::Null)), &data_type)?;
            case(branches.collect::<Result<_>>()?, otherwise)
        }
        Logical::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            three_valued(operand(left, &Boolean)?, operand(right, &Boolean)?, *op == Operator::Or)
        }
        Logical::BinaryExpr(BinaryExpr { left, op, right }) => match checked_operator(*op, &data_type) {
            Some((wide, build)) => cast(build(vec![operand(left, &wide)?, operand(right, &wide)?]), &data_type)?,
            None => delegate(logical, "an operator", context)?,
        },
        Logical::Negative(inner) if data_type.is_integer() => {
            let operands = vec![operand(&lit(0_i64), &Int64)?, operand(inner, &Int64)?];
            cast(Expr::call(operands, Int64, binary::<Int64Type, Int64Type>(subtract)), &data_type)?
        }
        // Some functions, such as COALESCE, exist only as a rewrite.
        Logical::ScalarFunction(call) => match call.func.simplify(call.args.clone(), context)? {
            ExprSimplifyResult::Simplified(rewritten) if rewritten != *logical => {
                operand(&ExprSimplifier::new(context.clone()).coerce(rewritten, context.schema())?, &data_type)?
            }
            _ => delegate(logical, &call.name().to_uppercase(), context)?,
        },
        _ => delegate(logical, "an operator", context)?,
    };
    expr.check_size()
}

type Build = fn(Vec<Expr>) -> Expr;

/// For arithmetic that can fail: the type to compute in, and how.
fn checked_operator(op: Operator, result: &DataType) -> Option<(DataType, Build)> {
    fn ints(operands: Vec<Expr>, op: impl Fn(i64, i64) -> Result<i64, &'static str> + Send + Sync + 'static) -> Expr {
        Expr::call(operands, Int64, binary::<Int64Type, Int64Type>(op))
    }
    fn floats(operands: Vec<Expr>, op: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Expr {
        Expr::call(operands, Float64, binary::<Float64Type, Float64Type>(move |a, b| Ok(op(a, divisor(b)?))))
    }
    Some(match op {
        Operator::Plus if result.is_integer() => (Int64, |operands| ints(operands, add)),
        Operator::Minus if result.is_integer() => (Int64, |operands| ints(operands, subtract)),
        Operator::Multiply if result.is_integer() => (Int64, |operands| ints(operands, multiply)),
        Operator::Divide if result.is_integer() => (Int64, |operands| ints(operands, quotient)),
        Operator::Modulo if result.is_integer() => (Int64, |operands| ints(operands, remainder)),
        Operator::Divide if result.is_floating() => (Float64, |operands| floats(operands, |a, b| a / b)),
        Operator::Modulo if result.is_floating() => (Float64, |operands| floats(operands, |a, b| a % b)),
        _ => return None,
    })
}

/// `OR` if `decisive` is true, else `AND`. A row that the left side decides does not reach the right.
fn three_valued(left: Expr, right: Expr, decisive: bool) -> Expr {
    Expr::lazy(vec![left, right], Boolean, move |operands, batch, rows| {
        let len = rows.len();
        let left = operands[0].value(batch, rows);
        let truth = true_rows(&left, len);
        let undecided = if decisive { !&truth } else { &truth | &!&left.present(len) };
        let right = rows.within(&undecided, |rows| operands[1].value(batch, rows)).expand(len)?;
        let combine: fn(&BooleanArray, &BooleanArray) -> _ = if decisive { or_kleene } else { and_kleene };
        Ok(Arc::new(combine(left.expand(len)?.as_boolean(), right.as_boolean())?))
    })
}

/// `CAST`, which fails the rows whose value has no counterpart.
pub(super) fn cast(expr: Expr, to: &DataType) -> Result<Expr> {
    let from = expr.data_type();
    if from == to || from.is_null() {
        return Ok(expr.widen(to));
    }
    if !can_cast_types(from, to) {
        refuse!("cannot cast {} to {}; use a field of another type", type_name(from), type_name(to));
    }
    if to.is_nested() {
        return run_in_datafusion(&datafusion_expr::cast(ident("0"), to.clone()), vec![expr], "CAST");
    }
    let exception = match from.is_numeric() && to.is_numeric() {
        true => Exception::new(format!("OverflowError: the value is out of range for {to}")),
        false => Exception::new(format!("ValueError: cannot cast the value to {}", type_name(to))),
    };
    let to = to.clone();
    Ok(expr.map(to.clone(), move |array, rows| {
        let values = compute::cast(array, &to)?;
        if let Some(nulls) = values.logical_nulls() {
            let lost = array.logical_nulls().map_or_else(|| !nulls.inner(), |before| before.inner() & &!nulls.inner());
            rows.fail_where(&lost, |row| {
                exception.clone().quoting(&array_value_to_string(array, row).unwrap_or_default())
            });
        }
        Ok(values)
    }))
}

/// Leaves the top operation of `logical` to DataFusion, and lowers its operands.
fn delegate(logical: &Logical, name: &str, context: &SimplifyContext) -> Result<Expr> {
    let mut operands = Vec::new();
    let operation = logical.clone().map_children(|child| {
        let operand = lower(&child, context).map_err(|error| DataFusionError::External(error.into()))?;
        Ok(Transformed::yes(match operand.as_literal() {
            // Many functions need a constant, or are faster with one.
            Some(constant) => lit(ScalarValue::try_from_array(constant, 0)?),
            None => {
                operands.push(operand);
                ident((operands.len() - 1).to_string())
            }
        }))
    });
    match operation {
        Err(DataFusionError::External(error)) => refuse!("{error}"),
        operation => run_in_datafusion(&operation?.data, operands, name),
    }
}

/// `operation` reads `operands` as the columns `0`, `1` and so on.
fn run_in_datafusion(operation: &Logical, operands: Vec<Expr>, name: &str) -> Result<Expr> {
    let fields =
        operands.iter().enumerate().map(|(i, operand)| Field::new(i.to_string(), operand.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    let (properties, planning) = (ExecutionProps::new(), PhysicalPlanningContext::default());
    let physical = create_physical_expr(operation, &DFSchema::try_from(schema.clone())?, &properties, &planning)?;
    let data_type = physical.data_type(&schema)?;
    let exception = Exception::new(format!("ValueError: {name} cannot take the record's values"));
    let operation = Delegated { physical, data_type: data_type.clone(), exception };
    Ok(Expr::call(operands, data_type, move |operands, rows| {
        let columns = operands.iter().map(|operand| operand.expand(rows.len())).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        operation.run(&RecordBatch::try_new_with_options(schema.clone(), columns, &options)?, rows)
    }))
}

struct Delegated {
    physical: Arc<dyn PhysicalExpr>,
    data_type: DataType,
    exception: Exception,
}

impl Delegated {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, DataFusionError> {
        Ok(compute::cast(&self.physical.evaluate(batch)?.into_array(batch.num_rows())?, &self.data_type)?)
    }

    fn run(&self, batch: &RecordBatch, rows: &mut Rows) -> Output {
        if let Ok(values) = self.evaluate(batch) {
            return Ok(values);
        }
        let live: UInt32Array = rows.live().set_indices_u32().collect();
        let mut parts = vec![new_null_array(&self.data_type, 1)];
        self.halve(&take_record_batch(batch, &live)?, live.values(), rows, &mut parts);
        // The rows that were not live take the null in front.
        let mut positions = vec![0; rows.len()];
        for (position, &row) in (1..).zip(live.values()) {
            positions[row as usize] = position;
        }
        take(&concat(&parts.iter().map(AsRef::as_ref).collect_vec())?, &UInt32Array::from(positions), None)
    }

    /// Appends the values of `batch`, which holds the rows `origins`, to `parts`.
    fn halve(&self, batch: &RecordBatch, origins: &[u32], rows: &mut Rows, parts: &mut Vec<ArrayRef>) {
        match (self.evaluate(batch), origins) {
            (_, []) => {}
            (Ok(values), _) => parts.push(values),
            (Err(error), &[row]) => {
                rows.attempt(row as usize, || {
                    Err::<(), _>(self.exception.clone().with_detail(error.find_root().message()))
                });
                parts.push(new_null_array(&self.data_type, 1));
            }
            (Err(_), _) => {
                let (front, back) = origins.split_at(origins.len() / 2);
                self.halve(&batch.slice(0, front.len()), front, rows, parts);
                self.halve(&batch.slice(front.len(), back.len()), back, rows, parts);
            }
        }
    }
}
