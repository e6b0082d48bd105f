//! The `triggering` key. No trigger that it can describe ever finishes, so none drops data.

use weirline_model::{TimestampTransform, Trigger};

use super::windowing::length;
use crate::error::Result;
use crate::yaml::{Node, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Triggering {
    #[default]
    Default,
    AroundWatermark {
        early: Option<Firing>,
        late: Firing,
    },
    Repeat(Firing),
}

/// Fires on whichever comes first. It has at least one of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Firing {
    count: Option<u64>,
    delay: Option<Delay>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Delay {
    Millis(i64),
    /// That of an earlier grouping.
    Synchronized,
}

impl Triggering {
    pub(super) fn parse(node: &Node) -> Result<Self> {
        let config = node.mapping("`triggering`")?.only(&["early", "late", "repeat"])?;
        let firing = |key| config.get(key).map(Firing::parse).transpose();
        match (firing("early")?, firing("late")?, firing("repeat")?) {
            (None, None, None) => Err(node.error("`triggering` is empty; give it `early`, `late` or `repeat`")),
            (None, None, Some(firing)) => Ok(Self::Repeat(firing)),
            (_, _, Some(_)) => Err(node.error("`repeat` ignores the watermark; use either it, or `early` and `late`")),
            (early, late, None) => Ok(Self::AroundWatermark { early, late: late.unwrap_or(Firing::EACH_ROW) }),
        }
    }

    /// Beam's continuation trigger: later groupings pass on what a grouping has fired, and do not wait again.
    pub(super) fn continuation(self) -> Self {
        match self {
            Self::Default => self,
            Self::AroundWatermark { early, late } => {
                Self::AroundWatermark { early: early.map(Firing::continuation), late: late.continuation() }
            }
            Self::Repeat(firing) => Self::Repeat(firing.continuation()),
        }
    }

    pub fn trigger(self) -> Trigger {
        match self {
            Self::Default => Trigger::Default,
            Self::AroundWatermark { early, late } => {
                Trigger::AfterEndOfWindow { early: early.map(Firing::trigger), late: Some(late.trigger()) }
            }
            Self::Repeat(firing) => Trigger::Repeat(firing.trigger()),
        }
    }
}

impl Firing {
    const EACH_ROW: Self = Self { count: Some(1), delay: None };

    fn parse(node: &Node) -> Result<Self> {
        let config =
            node.as_mapping().ok_or_else(|| node.expected("a firing", "like `{count: 100}` or `{delay: 10s}`"))?;
        let count = config.only(&["count", "delay"])?.get("count").map(|node| match node.value {
            Value::Integer(count @ 1..=0x7fff_ffff) => Ok(count.unsigned_abs()),
            _ => Err(node.error("`count` is a number of rows; give a whole number from 1 to 2147483647")),
        });
        let delay = config.get("delay").map(|_| length(config, "delay").map(Delay::Millis));
        if count.is_none() && delay.is_none() {
            return Err(node.error("a firing needs `count`, `delay` or both; add one"));
        }
        Ok(Self { count: count.transpose()?, delay: delay.transpose()? })
    }

    fn continuation(self) -> Self {
        Self { count: self.count.map(|_| 1), delay: self.delay.map(|_| Delay::Synchronized) }
    }

    fn trigger(self) -> Box<Trigger> {
        let delay = self.delay.map(|delay| match delay {
            Delay::Millis(millis) => Trigger::AfterProcessingTime(vec![TimestampTransform::Delay(millis)]),
            Delay::Synchronized => Trigger::AfterSynchronizedProcessingTime,
        });
        let mut parts: Vec<_> = self.count.map(Trigger::ElementCount).into_iter().chain(delay).collect();
        Box::new(if parts.len() == 1 { parts.remove(0) } else { Trigger::AfterAny(parts) })
    }
}
