//! What a job's counts mean for its user.

use weirline_control::RecordCounts;
use weirline_model::{Counts, StageError};
use weirline_plan::{Graph, Step, Transform};
use weirline_state::Checkpoint;

use super::fault::Fault;

fn counted<'a>(graph: &'a Graph, checkpoint: &'a Checkpoint) -> impl Iterator<Item = (&'a Step, &'a Counts)> {
    graph.steps.iter().filter_map(|step| Some((step, &checkpoint.stages.get(&step.name)?.counts)))
}

/// The records that a step was given, or that a source found.
fn seen(step: &Step, counts: &Counts) -> u64 {
    if step.inputs.is_empty() { counts.outputs.iter().sum() } else { counts.input }
}

fn errors(step: &Step, counts: &Counts) -> u64 {
    counts.outputs.last().copied().filter(|_| step.error_handling.is_some()).unwrap_or(0)
}

pub fn records(graph: &Graph, checkpoint: &Checkpoint) -> RecordCounts {
    let mut records = RecordCounts { late: crate::late::count(checkpoint), ..RecordCounts::default() };
    for (step, counts) in counted(graph, checkpoint) {
        match step.transform {
            Transform::Create(_) | Transform::Read(..) | Transform::Stream(_) | Transform::ReadFromKafka(_) => {
                records.read += seen(step, counts)
            }
            Transform::Write(_) | Transform::WriteToKafka(_) => records.written += seen(step, counts),
            _ => {}
        }
        records.errors += errors(step, counts);
    }
    records
}

/// A fraction of the whole input is only known at its end, so this takes the final checkpoint.
pub fn check_error_thresholds(graph: &Graph, checkpoint: &Checkpoint) -> Result<(), Fault> {
    for (step, counts) in counted(graph, checkpoint) {
        let (errors, seen) = (errors(step, counts), seen(step, counts));
        if let Some(threshold) = step.error_handling.as_ref().and_then(|handling| handling.threshold)
            && errors as f64 / seen as f64 > threshold
        {
            let message = format!(
                "{errors} of {seen} records failed, which is over the `error_handling` threshold of {threshold}. \
                 Run without the threshold to see them in the error output."
            );
            return Err(Fault::in_step(&step.name, StageError::permanent(message)));
        }
    }
    Ok(())
}
