//! Step names, which are unique and never depend on a line number, because stored state is kept under them.

use std::collections::HashSet;

#[derive(Clone, Debug, Default)]
pub(crate) struct Names(HashSet<String>);

impl Names {
    /// `wanted` if it is free, or else the first free one of `wanted#2`, `wanted#3` and so on.
    pub fn claim(&mut self, wanted: String) -> String {
        let mut name = wanted.clone();
        let mut number = 1;
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{wanted}#{number}");
        }
        name
    }
}
