//! When a window emits, and which pane that is. Nothing here knows what the elements are, or reads a clock.
//!
//! The rules are those of Beam's Java runners. Java lets only triggers that fire once be parts of `AfterAll`,
//! `AfterAny` and early or late firings; for other parts, the rules are Python's.

mod window_state;

pub use window_state::{Firing, WindowState};

use smallvec::SmallVec;

use crate::coder::{CoderError, read_bool, read_timestamp, read_varint, write_timestamp, write_varint};
use crate::{Timestamp, TimestampTransform, Trigger};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Times {
    pub watermark: Timestamp,
    pub processing: Timestamp,
}

impl Times {
    pub fn on_the_wall_clock(watermark: Timestamp) -> Self {
        Self { watermark, processing: Timestamp::now() }
    }
}

/// What a trigger can see of the time.
#[derive(Clone, Copy)]
struct Moment {
    /// Whether the watermark is past the end of the window.
    has_ended: bool,
    processing: Timestamp,
}

/// A trigger's state in one window. It has the shape of its trigger.
#[derive(Clone, Debug)]
struct TriggerState {
    is_finished: bool,
    /// Of `AfterEndOfWindow`: whether its on-time firing is over.
    is_late: bool,
    /// Of `ElementCount` and `Always`.
    count: u64,
    /// Of the processing-time triggers. It is `MAX` until there is an element.
    deadline: Timestamp,
    parts: Box<[TriggerState]>,
}

impl Trigger {
    fn parts(&self) -> impl Iterator<Item = &Self> {
        let (pair, list): ([Option<&Self>; 2], &[Self]) = match self {
            Self::AfterEndOfWindow { early, late } => {
                ([early, late].map(|part| Some(part.as_deref().unwrap_or(&Self::Never))), &[])
            }
            Self::AfterAll(parts) | Self::AfterAny(parts) | Self::AfterEach(parts) => ([None, None], parts),
            Self::Repeat(part) => ([Some(part), None], &[]),
            Self::OrFinally { main, finally } => ([Some(main), Some(finally)], &[]),
            _ => ([None, None], &[]),
        };
        pair.into_iter().flatten().chain(list)
    }
}

impl TimestampTransform {
    fn apply(self, time: i64) -> i64 {
        time.saturating_add(match self {
            Self::Delay(delay) => delay,
            Self::AlignTo { period, offset } => offset.saturating_sub(time).checked_rem_euclid(period).unwrap_or(0),
        })
    }
}

impl TriggerState {
    fn new(trigger: &Trigger) -> Self {
        let parts = trigger.parts().map(Self::new).collect();
        Self { is_finished: false, is_late: false, count: 0, deadline: Timestamp::MAX, parts }
    }

    fn unfinished<'a>(&'a mut self, trigger: &'a Trigger) -> impl Iterator<Item = (&'a mut Self, &'a Trigger)> {
        self.parts.iter_mut().zip(trigger.parts()).filter(|(state, _)| !state.is_finished)
    }

    /// Takes `count` elements, of which the first came at the processing time `arrival`.
    fn on_elements(&mut self, trigger: &Trigger, count: u64, arrival: Timestamp) {
        match trigger {
            Trigger::ElementCount(_) | Trigger::Always => self.count = self.count.saturating_add(count),
            Trigger::AfterProcessingTime(transforms) if self.deadline == Timestamp::MAX => {
                let deadline = transforms.iter().fold(arrival.0, |time, transform| transform.apply(time));
                self.deadline = Timestamp(deadline).min(Timestamp::MAX);
            }
            Trigger::AfterSynchronizedProcessingTime => self.deadline = self.deadline.min(arrival),
            _ => {
                let listening = if matches!(trigger, Trigger::AfterEach(_)) { 1 } else { usize::MAX };
                self.unfinished(trigger)
                    .take(listening)
                    .for_each(|(state, part)| state.on_elements(part, count, arrival));
            }
        }
    }

    fn should_fire(&self, trigger: &Trigger, now: Moment) -> bool {
        let mut parts = self.parts.iter().zip(trigger.parts());
        let is_ready = |(state, part): (&Self, &Trigger)| state.is_finished || state.should_fire(part, now);
        match trigger {
            Trigger::Default => now.has_ended,
            Trigger::Always => self.count > 0,
            Trigger::Never => false,
            Trigger::ElementCount(count) => self.count >= *count,
            Trigger::AfterProcessingTime(_) | Trigger::AfterSynchronizedProcessingTime => {
                self.deadline < Timestamp::MAX && self.deadline <= now.processing
            }
            Trigger::AfterEndOfWindow { .. } => {
                (now.has_ended && !self.is_late) || parts.nth(self.is_late.into()).is_some_and(is_ready)
            }
            Trigger::AfterAll(_) => parts.all(is_ready),
            Trigger::AfterAny(_) | Trigger::OrFinally { .. } | Trigger::Repeat(_) => parts.any(is_ready),
            Trigger::AfterEach(_) => parts.find(|(state, _)| !state.is_finished).is_some_and(is_ready),
        }
    }

    /// Only for a trigger that should fire.
    fn on_fire(&mut self, trigger: &Trigger, now: Moment) {
        match trigger {
            Trigger::Default | Trigger::Never => {}
            Trigger::Always => self.count = 0,
            Trigger::ElementCount(_) | Trigger::AfterProcessingTime(_) | Trigger::AfterSynchronizedProcessingTime => {
                *self = Self { is_finished: true, ..Self::new(trigger) };
            }
            Trigger::AfterEndOfWindow { late, .. } if now.has_ended && !self.is_late => {
                *self = Self { is_finished: late.is_none(), is_late: true, ..Self::new(trigger) };
            }
            Trigger::AfterEndOfWindow { .. } | Trigger::Repeat(_) => {
                if let Some((state, part)) = self.parts.iter_mut().zip(trigger.parts()).nth(self.is_late.into()) {
                    state.on_fire(part, now);
                    if state.is_finished {
                        *state = Self::new(part);
                    }
                }
            }
            Trigger::AfterEach(_) => {
                self.unfinished(trigger).take(1).for_each(|(state, part)| state.on_fire(part, now));
                self.is_finished = self.is_finished_by_parts(trigger);
            }
            Trigger::AfterAll(_) | Trigger::AfterAny(_) | Trigger::OrFinally { .. } => {
                let ready = self.unfinished(trigger).filter(|(state, part)| state.should_fire(part, now));
                ready.for_each(|(state, part)| state.on_fire(part, now));
                self.is_finished = self.is_finished_by_parts(trigger);
            }
        }
    }

    fn is_finished_by_parts(&self, trigger: &Trigger) -> bool {
        match trigger {
            Trigger::AfterAll(_) | Trigger::AfterEach(_) => self.parts.iter().all(|part| part.is_finished),
            _ => self.parts.iter().any(|part| part.is_finished),
        }
    }

    /// The state of the window that `states`' windows merge into. If that has not ended, a trigger that had fired for
    /// the end of a window waits for the new end.
    fn merge(trigger: &Trigger, states: &[&Self], has_ended: bool) -> Self {
        let mut merged = Self::new(trigger);
        for (index, part) in trigger.parts().enumerate() {
            let parts: SmallVec<[_; 4]> = states.iter().map(|state| &state.parts[index]).collect();
            merged.parts[index] = Self::merge(part, &parts, has_ended);
            if matches!(trigger, Trigger::AfterEach(_)) && !merged.parts[index].is_finished {
                break;
            }
        }
        let any_is_finished = states.iter().any(|state| state.is_finished);
        match trigger {
            Trigger::AfterEndOfWindow { .. } => {
                merged.is_finished = has_ended && any_is_finished;
                merged.is_late = has_ended && states.iter().all(|state| state.is_late);
            }
            _ if merged.parts.is_empty() && any_is_finished => merged.is_finished = true,
            _ => {
                merged.is_finished = merged.is_finished_by_parts(trigger);
                merged.count = states.iter().fold(0, |sum, state| state.count.saturating_add(sum));
                merged.deadline = states.iter().map(|state| state.deadline).fold(Timestamp::MAX, Ord::min);
            }
        }
        merged
    }

    /// The first processing time after `processing` at which the answer of `should_fire` may change.
    fn next_deadline(&self, processing: Timestamp) -> Timestamp {
        let own = if self.deadline > processing { self.deadline } else { Timestamp::MAX };
        self.parts.iter().map(|part| part.next_deadline(processing)).fold(own, Ord::min)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.is_finished, self.is_late].map(u8::from));
        write_varint(self.count, out);
        write_timestamp(self.deadline, out);
        self.parts.iter().for_each(|part| part.encode(out));
    }

    fn decode(trigger: &Trigger, input: &mut &[u8]) -> Result<Self, CoderError> {
        Ok(Self {
            is_finished: read_bool(input)?,
            is_late: read_bool(input)?,
            count: read_varint(input)?,
            deadline: read_timestamp(input)?,
            parts: trigger.parts().map(|part| Self::decode(part, input)).collect::<Result<_, _>>()?,
        })
    }
}
