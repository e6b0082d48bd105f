//! Files as an unbounded source. One thread finds the files and deals their splits over the key groups, and every thread
//! reads those of its own.
//!
//! A barrier finds each file either unknown, or known to the lister and waiting in the readers' state. So each is read once.

mod lister;
mod reader;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weirline_files::{Reader, SplitFile};
use weirline_model::{Environment, KEY_GROUPS, Stage, StageError, Timestamp, or_failing};
use weirline_plan::{FileStream, Step};

use crate::source::Position;
use crate::values::file_error;

/// The splits of one file that fall to one key group. This is a stored format, and what the lister sends.
#[derive(Clone, Serialize, Deserialize)]
struct Lane {
    /// Files are numbered in the order in which they were found.
    number: u64,
    file: Arc<SplitFile>,
    /// The others follow at steps of [`KEY_GROUPS`].
    first_split: usize,
    position: Position,
    /// The file's watermark on the thread that was about to read this lane.
    watermark: Timestamp,
}

impl Lane {
    fn remaining_splits(&self) -> impl Iterator<Item = usize> + use<> {
        (self.first_split..self.file.splits()).step_by(KEY_GROUPS).skip(self.position.splits)
    }
}

/// The lister, and the reader that takes its output by key group.
pub(crate) fn stages(
    step: &Step,
    stream: &FileStream,
    environment: &dyn Environment,
) -> (Option<Box<dyn Stage>>, Box<dyn Stage>) {
    let files =
        Reader::new(&stream.spec, Arc::clone(&stream.input), Arc::clone(&step.outputs[0].schema)).map_err(file_error);
    let gauge = environment.gauge(&step.name);
    let lister = files.clone().and_then(|files| lister::Lister::new(step, stream, files, gauge.clone(), environment));
    let reader = files.map(|files| reader::Read::new(step, stream, files, gauge, environment));
    (Some(or_failing(lister)), or_failing(reader))
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, StageError> {
    serde_json::to_vec(value).map_err(|error| StageError::permanent(error.to_string()))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StageError> {
    serde_json::from_slice(bytes).map_err(StageError::damaged)
}
