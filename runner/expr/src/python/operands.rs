//! How an operation meets `None` and operands of the wrong type, once for all operations.
//!
//! A `None` fails its row before the kernel runs, so kernels need not look for nulls. A type that could never work is
//! refused when the expression is compiled, in the same words.

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::item::class_name;
use crate::diagnostics::{Result, refuse};
use crate::rows::{Exception, Output, Rows};
use crate::types::common_type;
use crate::value::Value;
use crate::{Expr, type_name};

type Complaint = dyn Fn(&[&str]) -> String;

pub(super) struct Operands {
    exprs: Vec<Expr>,
    /// The classes as written, before any widening.
    classes: Vec<&'static str>,
    takes_none: Vec<bool>,
    /// The exception for operands of the given classes.
    complaint: Box<Complaint>,
}

impl Operands {
    pub fn new(exprs: Vec<Expr>, complaint: impl Fn(&[&str]) -> String + 'static) -> Self {
        let classes = exprs.iter().map(|expr| class_name(expr.data_type())).collect();
        Self { takes_none: vec![false; exprs.len()], exprs, classes, complaint: Box::new(complaint) }
    }

    pub fn function(name: &str, arguments: Vec<Expr>) -> Self {
        let name = name.to_owned();
        Self::new(arguments, move |classes| format!("TypeError: {name}() cannot take ({})", classes.join(", ")))
    }

    pub fn method(receiver: Expr, name: &str, arguments: Vec<Expr>) -> Self {
        let name = name.to_owned();
        Self::new([receiver].into_iter().chain(arguments).collect(), move |classes| match classes[0] {
            "NoneType" => format!("AttributeError: 'NoneType' object has no attribute '{name}'"),
            class => format!("TypeError: {class}.{name}() cannot take ({})", classes[1..].join(", ")),
        })
    }

    pub fn types(&self) -> Vec<DataType> {
        self.exprs.iter().map(|expr| expr.data_type().clone()).collect()
    }

    /// Lets the kernel see `None` at `index`, as a null of `data_type`.
    pub fn optional(mut self, index: usize, data_type: &DataType) -> Self {
        if let Some(expr) = self.exprs.get_mut(index) {
            self.takes_none[index] = true;
            if expr.data_type().is_null() {
                *expr = expr.clone().widen(data_type);
            }
        }
        self
    }

    pub fn bools_as_ints(self) -> Self {
        Self { exprs: self.exprs.into_iter().map(bool_as_int).collect(), ..self }
    }

    pub fn widen(self, to: &DataType) -> Self {
        Self { exprs: self.exprs.into_iter().map(|expr| expr.widen(to)).collect(), ..self }
    }

    pub fn kernel(
        self,
        data_type: DataType,
        kernel: impl Fn(&[Value], &mut Rows) -> Output + Send + Sync + 'static,
    ) -> Result<Expr> {
        let on_none = self.takes_none.iter().positions(|takes_none| !takes_none).map(|index| {
            let mut classes = self.classes.clone();
            classes[index] = "NoneType";
            (index, Exception::new((self.complaint)(&classes)))
        });
        let on_none = on_none.collect_vec();
        Ok(Expr::call(self.exprs, data_type, move |values, rows| {
            for (index, exception) in &on_none {
                if let Some(nulls) = values[*index].nulls(rows.len()) {
                    rows.fail_where(&!nulls.inner(), |_| exception.clone());
                }
            }
            kernel(values, rows)
        }))
    }

    /// For types that the operation does not take. A field that holds only nulls is not refused, since a guard such as
    /// `x is not None` keeps rows away from the operation.
    pub fn mismatch(self) -> Result<Expr> {
        if self.exprs.iter().any(|expr| expr.data_type().is_null()) {
            return self
                .kernel(DataType::Null, |_, rows| Ok(arrow::array::new_null_array(&DataType::Null, rows.len())));
        }
        let complaint = (self.complaint)(&self.classes);
        let text = complaint.split_once(": ").map_or(&*complaint, |(_, text)| text);
        refuse!("{text}; convert with int(), float() or str(), or see the supported forms in docs/expressions.md")
    }
}

pub(super) fn bool_as_int(expr: Expr) -> Expr {
    if *expr.data_type() == DataType::Boolean { expr.widen(&DataType::Int64) } else { expr }
}

/// Brings values that may end up in one column to that column's type.
pub(super) fn same_type(what: &str, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
    let mut common = DataType::Null;
    for next in exprs.iter().map(Expr::data_type) {
        common = match common_type(&common, next) {
            Some(common) => common,
            None => refuse!(
                "{what} give {} and {}, but a field holds one type; convert one with float(), int(), str() or bool(), \
                 or write a constant in the other's type, such as 0.0 for 0",
                type_name(&common),
                type_name(next)
            ),
        };
    }
    Ok(exprs.into_iter().map(|expr| expr.widen(&common)).collect())
}
