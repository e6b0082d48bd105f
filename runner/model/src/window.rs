//! Windows and window functions. Every window is half-open, and all lengths are in milliseconds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Window {
    Global,
    Interval(IntervalWindow),
    /// A window that only the SDK can read. `encoded` is what lies inside its length prefix.
    Custom {
        max_timestamp: Timestamp,
        encoded: Arc<[u8]>,
    },
}

impl Window {
    /// The window's last instant. The window has ended once the watermark is past it.
    #[inline]
    pub fn max_timestamp(&self) -> Timestamp {
        match self {
            Self::Global => Timestamp::END_OF_GLOBAL_WINDOW,
            Self::Interval(window) => Timestamp(window.end.saturating_sub(1)),
            Self::Custom { max_timestamp, .. } => *max_timestamp,
        }
    }

    /// The window has expired once the watermark is past this.
    #[inline]
    pub fn expiry(&self, allowed_lateness: i64) -> Timestamp {
        self.max_timestamp().expiry(allowed_lateness)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IntervalWindow {
    pub start: i64,
    pub end: i64,
}

impl IntervalWindow {
    /// Windows that only touch do not intersect, so events exactly one gap apart are in different sessions.
    pub fn intersects(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The smallest window that covers both.
    pub fn span(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// Sizes, periods and gaps are positive. They and offsets are at most [`WindowFn::MAX_LENGTH`] in magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowFn {
    Global,
    Fixed { size: i64, offset: i64 },
    Sliding { size: i64, period: i64, offset: i64 },
    Sessions { gap: i64 },
}

impl WindowFn {
    /// A thousand years, which keeps the arithmetic on any timestamp far from overflow.
    pub const MAX_LENGTH: i64 = 1000 * 366 * 86_400_000;
    /// The most sliding windows that one element may fall in.
    pub const MAX_OVERLAP: i64 = 100_000;

    /// The windows of an element at `timestamp`, latest first. The global window is no interval, so it gives none.
    #[inline]
    pub fn assign(self, timestamp: i64) -> impl Iterator<Item = IntervalWindow> {
        let aligned = |period: i64, offset: i64| timestamp - (timestamp - offset).rem_euclid(period);
        let (latest, size, period) = match self {
            Self::Global => (timestamp, 0, 0),
            Self::Fixed { size, offset } => (aligned(size, offset), size, size),
            Self::Sliding { size, period, offset } => (aligned(period, offset), size, period),
            Self::Sessions { gap } => (timestamp, gap, gap),
        };
        (0..)
            .map(move |back| latest - back * period)
            .map(move |start| IntervalWindow { start, end: start + size })
            .take_while(move |window| timestamp < window.end)
    }

    /// Whether a grouping merges the intersecting windows of a key.
    pub fn merges(self) -> bool {
        matches!(self, Self::Sessions { .. })
    }

    /// For sliding windows, the widest fixed windows that never straddle an edge of theirs. An aggregate can be kept
    /// once for each such slice, however many windows overlap it.
    pub fn slices(self) -> Option<Self> {
        let Self::Sliding { size, period, offset } = self else { return None };
        let (mut divisor, mut rest) = (size, period);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Some(Self::Fixed { size: divisor, offset })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assigned(window_fn: WindowFn, timestamp: i64) -> Vec<(i64, i64)> {
        window_fn.assign(timestamp).map(|window| (window.start, window.end)).collect()
    }

    #[test]
    fn fixed_windows_round_down_before_the_epoch_too() {
        let fixed = WindowFn::Fixed { size: 10, offset: 3 };
        assert_eq!(assigned(fixed, 13), [(13, 23)]);
        assert_eq!(assigned(fixed, 12), [(3, 13)]);
        assert_eq!(assigned(fixed, -8), [(-17, -7)]);
    }

    #[test]
    fn an_element_is_in_every_sliding_window_that_covers_it() {
        let sliding = WindowFn::Sliding { size: 5, period: 3, offset: 0 };
        assert_eq!(assigned(sliding, 4), [(3, 8), (0, 5)]);
        assert_eq!(assigned(sliding, 5), [(3, 8)]);
    }

    #[test]
    fn an_element_between_sliding_windows_is_in_none() {
        assert_eq!(assigned(WindowFn::Sliding { size: 5, period: 10, offset: 0 }, 7), []);
    }

    #[test]
    fn all_instants_of_a_slice_have_the_same_windows() {
        let sliding = WindowFn::Sliding { size: 15, period: 6, offset: 2 };
        let slices = sliding.slices().unwrap();
        assert_eq!(slices, WindowFn::Fixed { size: 3, offset: 2 });
        for timestamp in -40..40 {
            let slice = slices.assign(timestamp).next().unwrap();
            assert_eq!(assigned(sliding, slice.start), assigned(sliding, timestamp));
        }
    }

    #[test]
    fn sessions_that_only_touch_stay_apart() {
        let session = |at| WindowFn::Sessions { gap: 30 }.assign(at).next().unwrap();
        assert!(session(0).intersects(session(29)));
        assert!(!session(0).intersects(session(30)));
    }
}
