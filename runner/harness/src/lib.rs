//! The stages of a portable pipeline: those that run in a Beam SDK, over the Fn API, and the runner's own between them.

mod api;

pub use api::{FnApi, Launcher, Running};

pub fn lower(
    _: &weirline_plan::Graph,
    _: &weirline_plan::Step,
    _: Vec<(usize, usize)>,
    _: &dyn weirline_model::Environment,
    _: &FnApi,
    _: &mut Vec<weirline_model::Node>,
) {
}
