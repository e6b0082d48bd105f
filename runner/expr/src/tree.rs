//! The typed tree that every language compiles to.
//!
//! A node's values are always of its declared type. Operations on constants are done once, when the node is built.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use itertools::Itertools;

use crate::Evaluated;
use crate::diagnostics::{Result, refuse};
use crate::rows::{Exception, Output, Rows};
use crate::value::Value;

/// How deep source may nest. It keeps evaluation within a small stack.
const MAX_DEPTH: usize = 100;

/// How many nodes one evaluation may visit. A shared node, like `b` in `a < b < c`, counts each time.
const MAX_SIZE: usize = 50_000;

/// A compiled expression. It finds columns by name, so it works on any batch that has the ones it reads.
#[derive(Clone)]
pub struct Expr {
    data_type: DataType,
    node: Arc<Node>,
    size: usize,
}

enum Node {
    Column(String),
    Literal(ArrayRef),
    Operation(Vec<Expr>, Box<Operation>),
}

type Operation = dyn Fn(&[Expr], &RecordBatch, &mut Rows) -> Output + Send + Sync;

impl Expr {
    pub fn column(field: &Field) -> Expr {
        Expr { data_type: field.data_type().clone(), node: Arc::new(Node::Column(field.name().clone())), size: 1 }
    }

    /// `value` is an array of length 1.
    pub fn literal(value: ArrayRef) -> Expr {
        Expr { data_type: value.data_type().clone(), node: Arc::new(Node::Literal(value)), size: 1 }
    }

    /// An operation that evaluates its own operands, and so can leave some out for some rows.
    pub(crate) fn lazy(
        operands: Vec<Expr>,
        data_type: DataType,
        operation: impl Fn(&[Expr], &RecordBatch, &mut Rows) -> Output + Send + Sync + 'static,
    ) -> Expr {
        let size = operands.iter().map(|operand| operand.size).fold(1, usize::saturating_add);
        Expr { data_type, node: Arc::new(Node::Operation(operands, Box::new(operation))), size }
    }

    /// An operation on its operands' values, which are evaluated from left to right. The first is a column if no
    /// other is, so that Arrow's kernels give a value for each row.
    pub(crate) fn call(
        operands: Vec<Expr>,
        data_type: DataType,
        kernel: impl Fn(&[Value], &mut Rows) -> Output + Send + Sync + 'static,
    ) -> Expr {
        let constants: Option<Vec<_>> =
            operands.iter().map(|operand| operand.as_literal().cloned().map(Value::column)).collect();
        if let Some(constants) = constants {
            let mut row = Rows::new(1);
            // A constant that fails is left for the rows that reach it.
            if let Ok(value) = kernel(&constants, &mut row)
                && row.into_errors().is_empty()
            {
                return Expr::literal(value);
            }
        }
        Expr::lazy(operands, data_type, move |operands, batch, rows| {
            let mut values = Vec::with_capacity(operands.len());
            for operand in operands {
                values.push(operand.value(batch, rows));
            }
            if values.iter().all(Value::is_constant)
                && let Some(first) = values.first_mut()
            {
                *first = Value::column(first.expand(rows.len())?);
            }
            kernel(&values, rows)
        })
    }

    /// An operation on one column.
    pub(crate) fn map(
        self,
        data_type: DataType,
        kernel: impl Fn(&ArrayRef, &mut Rows) -> Output + Send + Sync + 'static,
    ) -> Expr {
        Expr::call(vec![self], data_type, move |values, rows| kernel(&values[0].array, rows))
    }

    /// Arrow's cast, for pairs of types between which it cannot fail.
    pub(crate) fn widen(self, to: &DataType) -> Expr {
        if self.data_type == *to {
            return self;
        }
        let to = to.clone();
        self.map(to.clone(), move |array, _| match array.data_type() {
            DataType::Null => Ok(new_null_array(&to, array.len())),
            _ => cast(array, &to),
        })
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// The input fields that it reads, each once.
    pub fn columns(&self) -> Vec<&str> {
        match &*self.node {
            Node::Column(name) => vec![name],
            Node::Literal(_) => Vec::new(),
            Node::Operation(operands, _) => operands.iter().flat_map(Expr::columns).unique().collect(),
        }
    }

    /// The field's name, if the expression is just a field and so cannot fail.
    pub fn as_column(&self) -> Option<&str> {
        match &*self.node {
            Node::Column(name) => Some(name),
            _ => None,
        }
    }

    pub(crate) fn as_literal(&self) -> Option<&ArrayRef> {
        match &*self.node {
            Node::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn check_size(self) -> Result<Expr> {
        if self.size > MAX_SIZE {
            refuse!("the expression takes more than {MAX_SIZE} operations; split it over several steps");
        }
        Ok(self)
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Evaluated {
        let mut rows = Rows::new(batch.num_rows());
        let values = self.value(batch, &mut rows).expand(batch.num_rows());
        Evaluated { values: self.or_fail(values, &mut rows), errors: rows.into_errors() }
    }

    pub(crate) fn value(&self, batch: &RecordBatch, rows: &mut Rows) -> Value {
        let output = match &*self.node {
            Node::Literal(value) => return Value::constant(value.clone()),
            Node::Column(name) => self.read(name, batch),
            Node::Operation(operands, operation) => operation(operands, batch, rows),
        };
        Value::column(self.or_fail(output, rows))
    }

    fn read(&self, name: &str, batch: &RecordBatch) -> Output {
        let column = batch.column_by_name(name).filter(|column| *column.data_type() == self.data_type);
        column.cloned().ok_or_else(|| ArrowError::SchemaError(format!("no field `{name}` of type {}", self.data_type)))
    }

    fn or_fail(&self, output: Output, rows: &mut Rows) -> ArrayRef {
        let values = output.unwrap_or_else(|error| {
            rows.fail_all(&Exception::new("RuntimeError: cannot evaluate the expression").with_detail(error));
            new_null_array(&self.data_type, rows.len())
        });
        debug_assert_eq!((values.data_type(), values.len()), (&self.data_type, rows.len()));
        values
    }
}

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        refuse!("the expression nests more than {MAX_DEPTH} levels deep; split it over several steps");
    }
    Ok(())
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.node {
            Node::Column(name) => write!(f, "`{name}`"),
            Node::Literal(_) => write!(f, "constant {}", self.data_type),
            Node::Operation(operands, _) => write!(f, "{} from {operands:?}", self.data_type),
        }
    }
}
