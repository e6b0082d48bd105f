//! Beam's windowing strategies and triggers, as the model has them.

use prost::Message;
use weirline_model::{Merging, OutputTime, TimestampTransform, Trigger, WindowFn, WindowingStrategy};
use weirline_proto::pipeline::timestamp_transform::TimestampTransform as Shift;
use weirline_proto::pipeline::trigger::Trigger as Kind;
use weirline_proto::pipeline::{
    self, FixedWindowsPayload, SessionWindowsPayload, SlidingWindowsPayload, accumulation_mode, closing_behavior,
    merge_status, on_time_behavior, output_time,
};
use weirline_proto::urns::window_fn as urn;

use super::catalog::{payload_of, urn_of};
use super::{malformed, refusal};
use crate::error::Result;

pub fn strategy(proto: &pipeline::WindowingStrategy) -> Result<WindowingStrategy> {
    if proto.accumulation_mode() == accumulation_mode::Enum::Retracting {
        return Err(refusal("retracting panes are not supported; use discarding or accumulating ones"));
    }
    Ok(WindowingStrategy {
        merging: match (proto.merge_status(), urn_of(&proto.window_fn)) {
            (merge_status::Enum::NeedsMerge, urn::SESSIONS) => Merging::Intersecting,
            (merge_status::Enum::NeedsMerge, _) => Merging::Custom,
            _ => Merging::None,
        },
        trigger: proto.trigger.as_ref().map_or(Ok(Trigger::Default), trigger)?,
        accumulates: proto.accumulation_mode() == accumulation_mode::Enum::Accumulating,
        allowed_lateness: proto.allowed_lateness,
        output_time: match proto.output_time() {
            output_time::Enum::Unspecified | output_time::Enum::EndOfWindow => OutputTime::EndOfWindow,
            output_time::Enum::EarliestInPane => OutputTime::EarliestInPane,
            output_time::Enum::LatestInPane => OutputTime::LatestInPane,
        },
        always_fires_on_time: proto.on_time_behavior() != on_time_behavior::Enum::FireIfNonempty,
        always_fires_on_close: proto.closing_behavior() == closing_behavior::Enum::EmitAlways,
    })
}

fn trigger(proto: &pipeline::Trigger) -> Result<Trigger> {
    let unknown = || refusal("a trigger is of a kind that is not supported; use Beam's standard triggers");
    let all = |triggers: &[pipeline::Trigger]| triggers.iter().map(trigger).collect::<Result<Vec<_>>>();
    let optional = |inner: &Option<Box<_>>| inner.as_deref().map(|inner| trigger(inner).map(Box::new)).transpose();
    let required = |inner| optional(inner)?.ok_or_else(|| malformed("a trigger lacks its subtrigger"));
    Ok(match proto.trigger.as_ref().ok_or_else(unknown)? {
        Kind::Default(_) => Trigger::Default,
        Kind::Always(_) => Trigger::Always,
        Kind::Never(_) => Trigger::Never,
        Kind::ElementCount(count) => Trigger::ElementCount(count.element_count.max(1).unsigned_abs().into()),
        Kind::AfterEndOfWindow(end) => {
            Trigger::AfterEndOfWindow { early: optional(&end.early_firings)?, late: optional(&end.late_firings)? }
        }
        Kind::AfterProcessingTime(after) => {
            let shifts = after.timestamp_transforms.iter().map(|shift| match shift.timestamp_transform {
                Some(Shift::Delay(delay)) => Ok(TimestampTransform::Delay(delay.delay_millis)),
                Some(Shift::AlignTo(to)) if to.period > 0 => {
                    Ok(TimestampTransform::AlignTo { period: to.period, offset: to.offset })
                }
                Some(Shift::AlignTo(_)) => Err(refusal("a trigger is aligned to no period; give one of 1 ms or more")),
                None => Err(unknown()),
            });
            Trigger::AfterProcessingTime(shifts.collect::<Result<_>>()?)
        }
        Kind::AfterSynchronizedProcessingTime(_) => Trigger::AfterSynchronizedProcessingTime,
        Kind::AfterAll(after) => Trigger::AfterAll(all(&after.subtriggers)?),
        Kind::AfterAny(after) => Trigger::AfterAny(all(&after.subtriggers)?),
        Kind::AfterEach(after) => Trigger::AfterEach(all(&after.subtriggers)?),
        Kind::Repeat(repeat) => Trigger::Repeat(required(&repeat.subtrigger)?),
        Kind::OrFinally(or) => Trigger::OrFinally { main: required(&or.main)?, finally: required(&or.finally)? },
    })
}

/// None for a function that only the SDK knows, or whose lengths the model cannot hold.
pub fn window_fn(proto: &pipeline::WindowingStrategy) -> Option<WindowFn> {
    let millis = |seconds: i64, nanos: i32| {
        let millis = seconds.checked_mul(1000)?.checked_add((nanos / 1_000_000).into())?;
        (nanos % 1_000_000 == 0 && millis.checked_abs()? <= WindowFn::MAX_LENGTH).then_some(millis)
    };
    let length = |length: Option<prost_types::Duration>| millis(length?.seconds, length?.nanos).filter(|&ms| ms > 0);
    let offset = |offset: Option<prost_types::Timestamp>| offset.map_or(Some(0), |at| millis(at.seconds, at.nanos));
    let payload = payload_of(&proto.window_fn);
    match urn_of(&proto.window_fn) {
        urn::GLOBAL => Some(WindowFn::Global),
        urn::FIXED => {
            let fixed = FixedWindowsPayload::decode(payload).ok()?;
            Some(WindowFn::Fixed { size: length(fixed.size)?, offset: offset(fixed.offset)? })
        }
        urn::SLIDING => {
            let sliding = SlidingWindowsPayload::decode(payload).ok()?;
            let (size, period) = (length(sliding.size)?, length(sliding.period)?);
            Some(WindowFn::Sliding { size, period, offset: offset(sliding.offset)? })
        }
        urn::SESSIONS => {
            Some(WindowFn::Sessions { gap: length(SessionWindowsPayload::decode(payload).ok()?.gap_size)? })
        }
        _ => None,
    }
}
