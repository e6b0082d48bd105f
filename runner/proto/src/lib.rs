//! Apache Beam's messages and services, generated from `beam.binpb`, which `tools/beam_descriptors.py` writes.

#[allow(clippy::all, clippy::unwrap_used)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/beam.rs"));
}

pub mod urns;

pub use generated::org::apache::beam::model::expansion::v1 as expansion;
pub use generated::org::apache::beam::model::fn_execution::v1 as fn_api;
pub use generated::org::apache::beam::model::job_management::v1 as job_api;
pub use generated::org::apache::beam::model::pipeline::v1 as pipeline;
