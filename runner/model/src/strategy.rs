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

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampTransform {
    Delay(i64),
    AlignTo { period: i64, offset: i64 },
}
