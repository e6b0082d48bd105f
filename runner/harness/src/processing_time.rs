//! Processing time: the wall clock, or in a job with a TestStream the time that its events have made.

use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use weirline_model::{Now, Times, Timestamp};
use weirline_plan::{Graph, TestEvent};

/// In a test, a timer for after the year 2001 was set from the SDK's own wall clock, and not from the test's time.
const WALL_CLOCK_FROM: i64 = 1_000_000_000_000;

/// The time in each step of the test, from zero. After the last, all time has passed.
#[derive(Clone)]
pub(crate) struct ProcessingTime(Rc<[Timestamp]>);

impl ProcessingTime {
    pub fn of(graph: &Graph) -> Self {
        let times = graph.test_events().unwrap_or_default().iter().scan(0_i64, |time, event| {
            if let TestEvent::ProcessingTime(advance) = event {
                *time = time.saturating_add(*advance).min(Timestamp::MAX.0);
            }
            Some(Timestamp(*time))
        });
        Self(std::iter::once(Timestamp(0)).chain(times).collect())
    }

    pub fn times(&self, now: Now) -> Times {
        let in_test = |step| self.0.get(step as usize).copied().unwrap_or(Timestamp::MAX);
        Times { watermark: now.watermark, processing: now.step.map_or_else(wall_clock, in_test) }
    }

    /// When a timer that the SDK has just set is due.
    pub fn due(&self, set_for: Timestamp, now: Now) -> Timestamp {
        if now.step.is_none() || set_for.0 < WALL_CLOCK_FROM {
            return set_for;
        }
        Timestamp(self.times(now).processing.0 + (set_for.0 - wall_clock().0)).min(Timestamp::MAX)
    }
}

fn wall_clock() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
}
