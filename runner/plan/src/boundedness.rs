//! Decides which steps of a Beam YAML pipeline are unbounded, and where their watermarks come from.
//!
//! Afterwards every window that a step groups by is closed by a watermark that follows the rows' own timestamps.

use weirline_control::Mode;
use weirline_model::WindowFn;

use crate::endless::NEEDS_STREAMING;
use crate::error::{Error, Result};
use crate::graph::Port;
use crate::spec::Spec;
use crate::wiring::Wired;

/// What the watermark of a collection says about its timestamps. Each `usize` is a step's index.
#[derive(Clone, Copy, Default)]
struct Time {
    /// A source of it that never ends.
    endless: Option<usize>,
    unfit: Option<Unfit>,
    /// A grouping in the global window has put the timestamps at the end of time.
    is_at_end: bool,
}

#[derive(Clone, Copy)]
enum Unfit {
    /// This step changed the timestamps, and not the watermark.
    Reassigned(usize),
    /// The timestamps are the source's, but the watermark is that of a step on another branch.
    Replaced { source: usize, by: usize },
}

pub(crate) fn resolve(steps: &mut [Wired], mode: Mode) -> Result<()> {
    if mode == Mode::Batch {
        let refuse = |step: &Wired| Err(refusal(step, format!("{} {NEEDS_STREAMING}", endless_read(step))));
        return steps.iter().find(|step| is_endless(step)).map_or(Ok(()), refuse);
    }
    let clocks = clocks(steps)?;
    // Of each step's main output, and of its others.
    let mut times: Vec<[Time; 2]> = Vec::new();
    for index in 0..steps.len() {
        let step = &steps[index];
        let inputs = || step.inputs.iter().map(|port| times[port.step][port.output.min(1)]);
        let input = Time {
            endless: is_endless(step).then_some(index).or(inputs().find_map(|time| time.endless)),
            unfit: clocks[index]
                .map(|by| Unfit::Replaced { source: index, by })
                .or(inputs().find_map(|time| time.unfit)),
            is_at_end: inputs().any(|time| time.is_at_end),
        };
        let is_stream = is_endless(step) || clocks[index].is_some();
        let bounded = !is_stream && step.inputs.iter().all(|port| steps[port.step].bounded);
        if !bounded {
            check(step, input, steps)?;
        }
        times.push([if bounded { input } else { main_output(step, index, input) }, input]);
        (steps[index].bounded, steps[index].is_reassigned) = (bounded, clocks[index].is_some());
    }
    Ok(())
}

fn is_endless(step: &Wired) -> bool {
    matches!(step.spec, Spec::ReadFromKafka(_) | Spec::Read { watch_interval: Some(_), .. })
}

fn endless_read(step: &Wired) -> &'static str {
    if matches!(step.spec, Spec::ReadFromKafka(_)) { "a read of Kafka" } else { "a read with `watch_interval`" }
}

fn is_clock(step: &Wired) -> bool {
    matches!(step.spec, Spec::AssignTimestamps { max_out_of_order: Some(_), .. })
}

/// For each source, the step whose `max_out_of_order` replaces its watermark.
fn clocks(steps: &[Wired]) -> Result<Vec<Option<usize>>> {
    let mut clocks = vec![None; steps.len()];
    for (by, clock) in steps.iter().enumerate().filter(|(_, step)| is_clock(step)) {
        let (mut pending, mut seen) = (clock.inputs.clone(), vec![false; by]);
        while let Some(Port { step: index, .. }) = pending.pop() {
            let step = &steps[index];
            if std::mem::replace(&mut seen[index], true) {
                continue;
            }
            match step.spec {
                Spec::Combine(_) | Spec::Foreign(_) => {
                    let what = if step.spec.is_combine() { "groups rows" } else { "runs in Beam's Python SDK" };
                    let message = format!(
                        "`max_out_of_order` sets the watermark of each partition or file of its sources, but `{}` lies \
                         between and {what}; assign the timestamps before that step",
                        step.name
                    );
                    return Err(refusal(clock, message));
                }
                Spec::Read { .. } | Spec::ReadFromKafka(_) => {
                    if let Some(other) = clocks[index].replace(by) {
                        let message = format!(
                            "`{}` already takes its watermark from the `max_out_of_order` of `{}`; assign the \
                             timestamps once, or read the source again in another step",
                            step.name, steps[other].name
                        );
                        return Err(refusal(clock, message));
                    }
                }
                _ => pending.extend(&step.inputs),
            }
        }
    }
    Ok(clocks)
}

/// Of an unbounded step. Only steps that leave time alone have more outputs, but for errors.
fn main_output(step: &Wired, index: usize, input: Time) -> Time {
    if matches!(step.spec, Spec::AssignTimestamps { .. }) || step.spec.is_foreign("AssignTimestamps") {
        return Time { unfit: (!is_clock(step)).then_some(Unfit::Reassigned(index)), is_at_end: false, ..input };
    }
    Time {
        is_at_end: input.is_at_end || (step.spec.is_combine() && step.windowing.window_fn == WindowFn::Global),
        ..input
    }
}

/// Refuses what makes no sense on unbounded input.
fn check(step: &Wired, input: Time, steps: &[Wired]) -> Result<()> {
    let name = |index: usize| &steps[index].name;
    let is_global = step.windowing.window_fn == WindowFn::Global;
    let groups_by_window = !is_global && (step.spec.is_combine() || matches!(step.spec, Spec::Write(_)));
    let has_threshold = step.error_handling.as_ref().is_some_and(|handling| handling.threshold.is_some());
    let never_fires = step.spec.is_combine() && !step.windowing.triggering.trigger().fires_early();
    let message = match (input.unfit.filter(|_| groups_by_window), input.endless.map(name)) {
        (Some(Unfit::Reassigned(by)), _) => format!(
            "it groups by window, but the watermark does not follow the timestamps that `{}` assigns, so rows would be \
             late or windows never close; give that step `max_out_of_order`, such as `10s`",
            name(by)
        ),
        (Some(Unfit::Replaced { source, by }), _) => format!(
            "it groups by window on the timestamps of `{}`, whose watermark the `max_out_of_order` of `{}` replaces; \
             read from that step's main output, or give this step `windowing: {{type: global}}`",
            name(source),
            name(by)
        ),
        (_, Some(source)) if never_fires && is_global => format!(
            "it would never give a row, as `{source}` never ends and so neither does the global window; set `windowing` \
             with another `type`, or with `triggering: {{repeat: {{delay: 10s}}}}`"
        ),
        (_, Some(source)) if never_fires && input.is_at_end => format!(
            "it would never give a row, as `{source}` never ends and an earlier grouping in the global window has put \
             the timestamps at the end of time; window the rows before that grouping, or set `triggering` here"
        ),
        (_, Some(source)) if matches!(step.spec, Spec::AssertEqual(_)) || step.spec.is_foreign("AssertEqual") => {
            format!("AssertEqual compares at the end of its input, but `{source}` never ends; use LogForTesting")
        }
        (_, Some(source)) if has_threshold => {
            format!("`threshold` is checked at the end of the input, but `{source}` never ends; remove it")
        }
        _ => return Ok(()),
    };
    Err(refusal(step, message))
}

fn refusal(step: &Wired, message: String) -> Error {
    Error::at(step.line, message).in_step(&step.name)
}
