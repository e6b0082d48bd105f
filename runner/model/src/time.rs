//! Event time, in milliseconds since the Unix epoch as in Beam's portable model.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The time of an element that has been given none, and the watermark of a bounded source that is being read.
    pub const MIN: Self = Self(-9_223_372_036_854_775);
    /// A watermark here says that nothing more will come.
    pub const MAX: Self = Self(9_223_372_036_854_775);
    /// The last instant of the global window: a day short of [`Self::MAX`], to leave room for lateness.
    pub const END_OF_GLOBAL_WINDOW: Self = Self(9_223_371_950_454_775);

    /// When a window expires whose last instant this is. None outlasts the global one.
    #[inline]
    pub fn expiry(self, allowed_lateness: i64) -> Self {
        Self(self.0.saturating_add(allowed_lateness)).min(Self::END_OF_GLOBAL_WINDOW)
    }

    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
    }
}
