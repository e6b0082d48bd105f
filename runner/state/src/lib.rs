//! A job's store: keyed state, and the protocol that commits checkpoints of it.
//!
//! ```text
//! manifests/NUMBER.json   the newest one says where the job stands
//! runs/ATTEMPT-EPOCH-ID   rows of keyed state, which manifests refer to
//! tables/ATTEMPT-ID.*     the files of SlateDB, likewise
//! NAME.json               documents, such as the staged pipeline
//! ```

mod clean_up;
mod db;
mod keyed;
mod ledger;
mod manifest;
mod run_file;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod worker;

pub use keyed::KeyedState;
pub use ledger::Ledger;
pub use manifest::{Checkpoint, Job, Progress, StageCheckpoint, TableCheckpoint};
pub use store::{Error, JobStore};
pub use worker::WorkerState;
