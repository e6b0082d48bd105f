//! The life of one window of one key, apart from its elements: its trigger, its panes and its watermark hold.
//!
//! A pane that is not late never has a timestamp before the hold that the window reported last.

use smallvec::SmallVec;

use super::{Moment, Times, TriggerState};
use crate::coder::{CoderError, read_bool, read_timestamp, read_varint, write_timestamp, write_varint};
use crate::{OutputTime, PaneInfo, Timestamp, Timing, Window, WindowingStrategy};

#[derive(Clone, Debug)]
pub struct WindowState {
    /// How many elements the trigger has not seen. It sees them only in `fire`, when their windows have been merged.
    unseen: u64,
    /// The processing time of the first of those.
    arrival: Timestamp,
    /// The next pane's timestamp as far as its elements give one, or else `MAX`. Late elements give none.
    output_time: Timestamp,
    /// Whether an element has come since the last pane.
    has_news: bool,
    /// Whether the window has stopped holding the watermark at its end.
    has_ended: bool,
    is_closed: bool,
    /// Most windows of bounded input fire only when they expire, and never need this.
    history: Option<Box<History>>,
}

#[derive(Clone, Debug)]
struct History {
    trigger: TriggerState,
    next_deadline: Timestamp,
    panes: u64,
    /// The on-time pane and the late ones.
    panes_since_end: u64,
}

/// A pane to emit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Firing {
    pub timestamp: Timestamp,
    pub info: PaneInfo,
}

/// No window outlasts the global one.
fn end_of(window: &Window) -> Timestamp {
    window.expiry(0)
}

fn combine(output_time: OutputTime, a: Timestamp, b: Timestamp) -> Timestamp {
    if output_time == OutputTime::EarliestInPane || a.max(b) == Timestamp::MAX { a.min(b) } else { a.max(b) }
}

impl WindowState {
    pub fn new(window: &Window, now: Times) -> Self {
        Self {
            unseen: 0,
            arrival: Timestamp::MAX,
            output_time: Timestamp::MAX,
            has_news: false,
            has_ended: now.watermark > end_of(window),
            is_closed: false,
            history: None,
        }
    }

    /// Whether the trigger has finished or the window has expired. Such a window takes no more elements.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    #[inline]
    pub fn on_element(&mut self, strategy: &WindowingStrategy, window: &Window, timestamp: Timestamp, now: Times) {
        self.unseen += 1;
        self.arrival = self.arrival.min(now.processing);
        self.has_news = true;
        let end = end_of(window);
        let time = if strategy.output_time == OutputTime::EndOfWindow { end } else { timestamp.min(end) };
        if time >= now.watermark && !self.has_ended {
            self.output_time = combine(strategy.output_time, self.output_time, time);
        }
    }

    /// The state of `into`, from the open windows that merge into it. As in Beam, its panes are numbered from zero
    /// unless it is one of those windows.
    pub fn merge(strategy: &WindowingStrategy, from: &[(&Window, &Self)], into: &Window, now: Times) -> Self {
        let mut merged = Self::new(into, now);
        let mut triggers = SmallVec::<[_; 4]>::new();
        let (has_ended, mut panes, mut panes_since_end) = (merged.has_ended, 0, 0);
        for &(window, state) in from {
            merged.unseen += state.unseen;
            merged.arrival = merged.arrival.min(state.arrival);
            merged.output_time = combine(strategy.output_time, merged.output_time, state.output_time);
            merged.has_news |= state.has_news;
            merged.has_ended &= state.has_ended;
            if let Some(history) = &state.history {
                triggers.push(&history.trigger);
                if window == into {
                    (panes, panes_since_end) = (history.panes, history.panes_since_end);
                }
            }
        }
        if strategy.output_time == OutputTime::EndOfWindow && merged.output_time < Timestamp::MAX {
            merged.output_time = end_of(into);
        }
        if !triggers.is_empty() {
            let trigger = TriggerState::merge(&strategy.trigger, &triggers, has_ended);
            let next_deadline = trigger.next_deadline(now.processing);
            merged.history = Some(Box::new(History { trigger, next_deadline, panes, panes_since_end }));
        }
        merged
    }

    /// Evaluates the trigger. Call it after elements or a merge, and when [`Self::event_timer`] or
    /// [`Self::processing_timer`] is due.
    pub fn fire(&mut self, strategy: &WindowingStrategy, window: &Window, now: Times) -> Option<Firing> {
        if self.is_closed {
            return None;
        }
        let end = end_of(window);
        let held_to_end = !self.has_ended || self.output_time <= end;
        self.has_ended |= now.watermark > end;
        self.is_closed = now.watermark > window.expiry(strategy.allowed_lateness);
        // An expiring window emits its new elements whatever its trigger says.
        let is_triggered = !(self.is_closed && self.has_news) && self.evaluate_trigger(strategy, now);
        if !is_triggered && !self.is_closed {
            return None;
        }

        let (panes, panes_since_end) = self.history.as_ref().map_or((0, 0), |past| (past.panes, past.panes_since_end));
        let timing = match self.has_ended {
            false => Timing::Early,
            true if held_to_end && panes_since_end == 0 => Timing::OnTime,
            true => Timing::Late,
        };
        let emits = self.has_news
            || (strategy.always_fires_on_time && is_triggered && timing == Timing::OnTime)
            || (strategy.always_fires_on_close && self.is_closed);
        let timestamp = match strategy.output_time {
            OutputTime::EndOfWindow => window.max_timestamp().min(Timestamp::MAX),
            OutputTime::EarliestInPane | OutputTime::LatestInPane => self.output_time.min(end),
        };
        (self.has_news, self.output_time) = (false, Timestamp::MAX);
        if self.is_closed {
            self.history = None;
        } else if emits && let Some(history) = &mut self.history {
            history.panes += 1;
            history.panes_since_end += u64::from(self.has_ended);
        }
        let on_time_index = if self.has_ended { panes_since_end.cast_signed() } else { -1 };
        let info = PaneInfo {
            is_first: panes == 0,
            is_last: self.is_closed,
            timing,
            index: panes.cast_signed(),
            on_time_index,
        };
        emits.then_some(Firing { timestamp, info })
    }

    fn evaluate_trigger(&mut self, strategy: &WindowingStrategy, now: Times) -> bool {
        let trigger = &strategy.trigger;
        let history = self.history.get_or_insert_with(|| {
            let trigger = TriggerState::new(trigger);
            Box::new(History { trigger, next_deadline: Timestamp::MAX, panes: 0, panes_since_end: 0 })
        });
        if self.unseen > 0 {
            history.trigger.on_elements(trigger, self.unseen, self.arrival);
            (self.unseen, self.arrival) = (0, Timestamp::MAX);
        }
        let moment = Moment { has_ended: self.has_ended, processing: now.processing };
        let fires = history.trigger.should_fire(trigger, moment);
        if fires {
            history.trigger.on_fire(trigger, moment);
            self.is_closed |= history.trigger.is_finished;
        }
        history.next_deadline = history.trigger.next_deadline(now.processing);
        fires
    }

    /// How far the output watermark may go, or `MAX`. Late panes hold it only to where they would be dropped.
    #[inline]
    pub fn hold(&self, strategy: &WindowingStrategy, window: &Window) -> Timestamp {
        if self.is_closed {
            Timestamp::MAX
        } else if !self.has_ended {
            self.output_time.min(end_of(window))
        } else if self.has_news || strategy.always_fires_on_close {
            self.output_time.min(window.expiry(strategy.allowed_lateness))
        } else {
            Timestamp::MAX
        }
    }

    /// Due once the watermark is past it.
    pub fn event_timer(&self, strategy: &WindowingStrategy, window: &Window) -> Timestamp {
        window.expiry(if self.has_ended || self.is_closed { strategy.allowed_lateness } else { 0 })
    }

    /// Due once processing time reaches it. `MAX` is never due.
    pub fn processing_timer(&self) -> Timestamp {
        self.history.as_ref().map_or(Timestamp::MAX, |history| history.next_deadline)
    }

    /// Checkpoints store this encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        write_varint(self.unseen, out);
        write_timestamp(self.arrival, out);
        write_timestamp(self.output_time, out);
        out.extend([self.has_news, self.has_ended, self.is_closed, self.history.is_some()].map(u8::from));
        if let Some(history) = &self.history {
            history.trigger.encode(out);
            write_timestamp(history.next_deadline, out);
            write_varint(history.panes, out);
            write_varint(history.panes_since_end, out);
        }
    }

    pub fn decode(strategy: &WindowingStrategy, input: &mut &[u8]) -> Result<Self, CoderError> {
        let mut state = Self {
            unseen: read_varint(input)?,
            arrival: read_timestamp(input)?,
            output_time: read_timestamp(input)?,
            has_news: read_bool(input)?,
            has_ended: read_bool(input)?,
            is_closed: read_bool(input)?,
            history: None,
        };
        if read_bool(input)? {
            state.history = Some(Box::new(History {
                trigger: TriggerState::decode(&strategy.trigger, input)?,
                next_deadline: read_timestamp(input)?,
                panes: read_varint(input)?,
                panes_since_end: read_varint(input)?,
            }));
        }
        Ok(state)
    }
}
