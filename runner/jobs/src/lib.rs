//! The edge between a Beam SDK and the runner: how a pipeline comes in, and how its harnesses are started.
//!
//! [`serve`] takes pipelines over Beam's Job API, and knows nothing of how they run. [`Harnesses`] starts what an
//! attempt needs from a stored [`Submission`], so the program that built it need not be there any more.

mod admission;
mod artifacts;
mod expansion;
mod harnesses;
mod host;
mod job;
mod options;
mod peer;
mod pool;
mod provision;
mod service;
mod submission;

pub use weirline_keeper::{Ending, Invocation, SUBCOMMAND as KEEP, Task, keep, this_binary};

pub use crate::admission::{Resources, check_images, environments};
pub use crate::artifacts::ArtifactStore;
pub use crate::harnesses::Harnesses;
pub use crate::host::{Host, Process};
pub use crate::job::Job;
pub use crate::peer::Peer;
pub use crate::service::{Submitted, serve};
pub use crate::submission::Submission;

/// Protobuf's own limit. gRPC's default of 4 MB is less than many a pipeline.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

type Stream<T> = futures::stream::BoxStream<'static, Result<T, tonic::Status>>;
type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

fn descriptor(url: &str) -> Option<weirline_proto::pipeline::ApiServiceDescriptor> {
    Some(weirline_proto::pipeline::ApiServiceDescriptor { url: url.into(), authentication: None })
}

/// No holder of a lock in this crate leaves its value half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
