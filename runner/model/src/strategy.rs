//! Beam's windowing strategy: how a grouping merges windows, and when it emits them.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WindowingStrategy {
    pub merging: Merging,
    pub trigger: Trigger,
    pub accumulates: bool,
    /// In milliseconds.
    pub allowed_lateness: i64,
    pub output_time: OutputTime,
    /// Whether the on-time pane is emitted even if it has no new elements.
    pub always_fires_on_time: bool,
    /// Whether a last pane is emitted when a window expires even if it has no new elements.
    pub always_fires_on_close: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merging {
    None,
    /// Intersecting intervals merge, as sessions do.
    Intersecting,
    /// Only the SDK can tell.
    Custom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputTime {
    EndOfWindow,
    EarliestInPane,
    LatestInPane,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    Default,
    Always,
    Never,
    ElementCount(u64),
    AfterEndOfWindow {
        early: Option<Box<Trigger>>,
        late: Option<Box<Trigger>>,
    },
    /// Applied in order to the processing time of the pane's first element.
    AfterProcessingTime(Vec<TimestampTransform>),
    AfterSynchronizedProcessingTime,
    AfterAll(Vec<Trigger>),
    AfterAny(Vec<Trigger>),
    AfterEach(Vec<Trigger>),
    Repeat(Box<Trigger>),
    OrFinally {
        main: Box<Trigger>,
        finally: Box<Trigger>,
    },
}

impl Trigger {
    /// Whether it can fire before its window ends.
    pub fn fires_early(&self) -> bool {
        match self {
            Self::Default | Self::Never => false,
            Self::Always
            | Self::ElementCount(_)
            | Self::AfterProcessingTime(_)
            | Self::AfterSynchronizedProcessingTime => true,
            Self::AfterEndOfWindow { early, .. } => early.as_deref().is_some_and(Self::fires_early),
            Self::AfterAll(parts) => parts.iter().all(Self::fires_early),
            Self::AfterAny(parts) => parts.iter().any(Self::fires_early),
            Self::AfterEach(parts) => parts.first().is_some_and(Self::fires_early),
            Self::Repeat(part) => part.fires_early(),
            Self::OrFinally { main, finally } => main.fires_early() || finally.fires_early(),
        }
    }
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampTransform {
    Delay(i64),
    AlignTo { period: i64, offset: i64 },
}
