//! A thread's clock, which gives backpressure and barriers.
//!
//! Time is cut into short ticks. Whatever a stage emits bears a tick, and the probe passes a tick once all of it has
//! been processed, everywhere. Stages produce only while the clock is open, and it is open only while the probe is
//! near. That bounds what is in flight.
//!
//! A barrier starts a new epoch, and closes the clock until the probe is in that epoch too. So no stage ever sees
//! input or a watermark from after a barrier before it has taken its snapshot, and nothing needs to be set aside.
//!
//! In lockstep, which is for TestStream, a tick is a step instead, and ends when every stage has done all that it can.

use std::time::{Duration, Instant};

pub(crate) const TICK: Duration = Duration::from_millis(10);
/// How long a thread with nothing to do sleeps. Any message wakes it, and it then makes up the ticks that it missed.
pub(crate) const IDLE_SLEEP: Duration = TICK.saturating_mul(WINDOW as u32 - 1);
/// How many ticks a thread may be ahead of the probe.
const WINDOW: u64 = 10;
/// Room for 497 days of ticks in an epoch, and in an attempt for ten epochs a second through 13 years.
const EPOCH_SHIFT: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub u64);

impl Tick {
    pub fn epoch(self) -> u64 {
        self.0 >> EPOCH_SHIFT
    }

    pub fn first_of(epoch: u64) -> Self {
        Self(epoch << EPOCH_SHIFT)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Clock {
    pub tick: Tick,
    pub open: bool,
    /// Whether a barrier has begun that some stage, on any thread, may not have passed.
    pub in_barrier: bool,
    pub lockstep: bool,
    /// How many checkpoints have been committed.
    pub committed: u64,
    /// When `tick` began. Ticks keep a fixed rate, or threads would drift apart and wait for each other needlessly.
    began: Instant,
}

impl Clock {
    pub fn new(now: Instant, lockstep: bool) -> Self {
        Self { tick: Tick(0), open: true, in_barrier: false, lockstep, committed: 0, began: now }
    }

    /// The clock at `now`, after `barriers` barriers were started and with all ticks before `probe` processed.
    pub fn advance(mut self, now: Instant, barriers: u64, probe: Tick) -> Self {
        let tick = self.tick.max(Tick::first_of(barriers));
        if probe.epoch() < tick.epoch() {
            return Self { tick, open: false, in_barrier: true, began: now, ..self };
        }
        self.in_barrier = false;
        if self.lockstep {
            return Self { tick: tick.max(Tick(probe.0 + 1)), open: true, ..self };
        }
        let elapsed = (now.saturating_duration_since(self.began).as_micros() / TICK.as_micros()) as u32;
        let (due, limit) = (Tick(tick.0 + u64::from(elapsed)), Tick(probe.0 + WINDOW));
        if due <= limit {
            Self { tick: due, open: true, began: self.began + TICK * elapsed, ..self }
        } else {
            // Lost time is not made up. The next tick is due at once, so the clock opens as soon as the probe moves.
            Self { tick: limit, open: false, began: now - TICK, ..self }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_keep_their_rate_when_the_thread_looks_late() {
        let start = Instant::now();
        let clock =
            Clock::new(start, false).advance(start + TICK * 5 / 2, 0, Tick(0)).advance(start + TICK * 3, 0, Tick(0));
        assert_eq!((clock.tick, clock.open), (Tick(3), true));
    }

    #[test]
    fn a_lagging_probe_closes_the_clock_until_it_moves() {
        let start = Instant::now();
        let later = start + TICK * 500;
        let stalled = Clock::new(start, false).advance(later, 0, Tick(2)).advance(later, 0, Tick(2));
        assert_eq!((stalled.tick, stalled.open), (Tick(2 + WINDOW), false));
        let resumed = stalled.advance(later, 0, Tick(3));
        assert_eq!((resumed.tick, resumed.open), (Tick(3 + WINDOW), true));
    }

    #[test]
    fn a_barrier_closes_the_clock_until_every_thread_has_passed_it() {
        let start = Instant::now();
        let waiting = Clock::new(start, false).advance(start, 1, Tick(0)).advance(start + TICK * 9, 1, Tick(7));
        assert_eq!((waiting.tick, waiting.open), (Tick::first_of(1), false));
        let passed = waiting.advance(start + TICK * 9, 1, Tick::first_of(1));
        assert!(waiting.in_barrier && passed.open && !passed.in_barrier);
    }
}
