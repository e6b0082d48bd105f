//! Refuses what an SDK has built on a source that is known never to end.
//!
//! That a collection is unbounded is not enough: a TestStream or a PeriodicImpulse may end, and then all windows close.

use weirline_control::Mode;
use weirline_model::coder::WindowCoder;

use crate::error::{Error, Result};
use crate::{FileStream, Graph, Portable, Step, Transform};

pub(crate) const NEEDS_STREAMING: &str =
    "never ends, but the job runs in batch; set `mode: Streaming` in the PipelineJob, or pass `--streaming`";

impl Graph {
    /// Refuses an endless source in batch, and a grouping of one that could never fire.
    pub fn check_endless(&self, mode: Mode) -> Result<()> {
        let mut sources: Vec<Option<&str>> = Vec::new();
        for step in &self.steps {
            let refusal = |message| Error { line: Some(step.line).filter(|line| *line > 0), ..Error::new(message) };
            if mode == Mode::Batch && is_endless(step) {
                return Err(refusal(format!("the read {NEEDS_STREAMING}")).in_step(&step.name));
            }
            let main_inputs = if matches!(step.transform, Transform::Flatten) { step.inputs.len() } else { 1 };
            let upstream = step.inputs.iter().take(main_inputs).find_map(|port| sources[port.step]);
            if let Some(source) = upstream
                && let Transform::Portable(Portable::GroupByKey { .. }) = step.transform
                && let Some(input) = &self.collection(step.inputs[0]).encoding
                && input.window == WindowCoder::Global
                && !input.strategy.trigger.fires_early()
            {
                let message = format!(
                    "it would never fire, as `{source}` never ends and so neither does the global window; put the \
                     elements in other windows first, or set an early or repeated trigger"
                );
                return Err(refusal(message).in_step(&step.name));
            }
            sources.push(upstream.or(is_endless(step).then_some(&step.name)));
        }
        Ok(())
    }
}

fn is_endless(step: &Step) -> bool {
    matches!(
        step.transform,
        Transform::ReadFromKafka(_) | Transform::Stream(FileStream { watch_interval: Some(_), .. })
    )
}
