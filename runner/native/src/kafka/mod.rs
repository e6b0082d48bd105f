//! The stages that read from Kafka and write to it.

mod courier;
mod decode;
mod sink;
mod source;

use weirline_kafka::Problem;
use weirline_model::{FailureReason, Gauge, Stall};

pub(crate) use self::sink::write;
pub(crate) use self::source::Read;

/// Shows the step's stall, or clears it.
fn show(gauge: &Gauge, problem: Option<Problem>) {
    let shown = gauge.reading().stall;
    let stall = problem.map(|problem| {
        let (reason, message) = match problem {
            Problem::Blocked(message) => (FailureReason::StepBlocked, message),
            Problem::OffsetsDeleted(message) => (FailureReason::OffsetsDeleted, message),
        };
        Stall { reason, step: None, message, count: shown.map_or(1, |shown| shown.count.saturating_add(1)) }
    });
    gauge.set_stall(stall);
}
