//! Fits each aggregate's value to the types that [`CombineFn`] documents.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::{DataType, Field, Schema};
use weirline_expr::{Expr, Language};

use super::field;
use crate::error::Result;
use crate::graph::{Aggregate, Combine, CombineFn};
use crate::spec::{AggregateSpec, CombineSpec};

pub(super) fn type_combine(spec: &CombineSpec, input: &Schema) -> Result<(Combine, Schema)> {
    let mut fields = spec.group_by.iter().map(|name| field(name, input).cloned()).collect::<Result<Vec<_>>>()?;
    let mut aggregates = Vec::new();
    for aggregate in &spec.aggregates {
        let value = fitted_value(aggregate, input, spec.is_sql)?;
        let result = match aggregate.function {
            CombineFn::Count => DataType::Int64,
            CombineFn::Mean => DataType::Float64,
            CombineFn::Group => DataType::new_list(value.data_type().clone(), true),
            _ => value.data_type().clone(),
        };
        fields.push(Field::new(&aggregate.name, result, true));
        aggregates.push(Aggregate { function: aggregate.function, value });
    }
    let group_by = spec.group_by.iter().map(|name| name.text.clone()).collect();
    Ok((Combine { group_by, aggregates, skips_nulls: spec.is_sql, strategy: None }, Schema::new(fields)))
}

fn fitted_value(AggregateSpec { function, value, .. }: &AggregateSpec, input: &Schema, is_sql: bool) -> Result<Expr> {
    let expr = match input.field_with_name(&value.source) {
        // The value defaults to the aggregate's name, which need not be a name in Python.
        Ok(field) if value.language == Language::Python && value.output_type.is_none() => Expr::column(field),
        _ => value.compile(input)?,
    };
    match (function, expr.data_type()) {
        // Python counts nulls too, so a bare field need not be read.
        (CombineFn::Count, _) if !is_sql && expr.as_column().is_some() => {
            Ok(Expr::literal(Arc::new(BooleanArray::from(vec![true]))))
        }
        (CombineFn::Count | CombineFn::Group, _) => Ok(expr),
        (CombineFn::Any | CombineFn::All, _) => Ok(expr.truthy()),
        (CombineFn::Sum | CombineFn::Mean, DataType::Int64 | DataType::Float64) => Ok(expr),
        (CombineFn::Sum | CombineFn::Mean, DataType::Boolean) if !is_sql => {
            value.located(expr.convert(&DataType::Int64))
        }
        (CombineFn::Sum | CombineFn::Mean | CombineFn::Min | CombineFn::Max, DataType::Null) => {
            value.located(expr.convert(&DataType::Int64))
        }
        (CombineFn::Sum | CombineFn::Mean, _) => {
            Err(value.wrong_type(&expr, "only integers and floats add up, so convert it with `float(...)` or `CAST`"))
        }
        (CombineFn::Min | CombineFn::Max, data_type) if data_type.is_nested() => {
            Err(value.wrong_type(&expr, "`min` and `max` compare single values, so pick one out of it"))
        }
        (CombineFn::Min | CombineFn::Max, _) | (CombineFn::Concat, DataType::List(_)) => Ok(expr),
        (CombineFn::Concat, _) => {
            Err(value.wrong_type(&expr, "`concat` joins lists, so use `group` to collect values"))
        }
    }
}
