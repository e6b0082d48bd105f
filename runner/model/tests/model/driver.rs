//! Feeds a grouping as a `TestStream` would. Each value is its own timestamp.

use weirline_model::coder::WindowCoder;
use weirline_model::{
    Grouping, Merging, OutputTime, PaneInfo, Resident, Times, Timestamp, Timing, Trigger, Window, WindowFn,
    WindowingStrategy,
};

pub const FIXED: WindowFn = WindowFn::Fixed { size: 10, offset: 0 };
pub const SESSIONS: WindowFn = WindowFn::Sessions { gap: 10 };

pub fn strategy(trigger: Trigger) -> WindowingStrategy {
    WindowingStrategy {
        merging: Merging::None,
        trigger,
        accumulates: false,
        allowed_lateness: 100,
        output_time: OutputTime::EndOfWindow,
        always_fires_on_time: true,
        always_fires_on_close: false,
    }
}

#[derive(Debug)]
pub struct Emitted {
    pub window: Window,
    pub timestamp: i64,
    pub info: PaneInfo,
    pub values: Vec<i64>,
}

/// Runs two groupings, of which one is saved and loaded before and after each firing. They must agree.
pub struct Driver {
    groupings: [Grouping; 2],
    strategy: WindowingStrategy,
    window_fn: WindowFn,
    now: Times,
    output_watermark: Timestamp,
    pub emitted: Vec<Emitted>,
}

pub fn reloaded(grouping: &Grouping, strategy: &WindowingStrategy, coder: WindowCoder) -> Grouping {
    let mut copy = Grouping::new(strategy.clone(), coder);
    grouping.save(&mut |key, state, _| copy.load(key, state).unwrap());
    copy
}

fn coder_of(window_fn: WindowFn) -> WindowCoder {
    if window_fn == WindowFn::Global { WindowCoder::Global } else { WindowCoder::Interval }
}

impl Driver {
    pub fn new(window_fn: WindowFn, mut strategy: WindowingStrategy) -> Self {
        if window_fn.merges() {
            strategy.merging = Merging::Intersecting;
        }
        let groupings = [(); 2].map(|()| Grouping::new(strategy.clone(), coder_of(window_fn)));
        let now = Times { watermark: Timestamp::MIN, processing: Timestamp(0) };
        Self { groupings, strategy, window_fn, now, output_watermark: Timestamp::MIN, emitted: Vec::new() }
    }

    pub fn input(&mut self, values: &[i64]) -> String {
        for &value in values {
            let global = (self.window_fn == WindowFn::Global).then_some(Window::Global);
            for window in self.window_fn.assign(value).map(Window::Interval).chain(global) {
                for grouping in &mut self.groupings {
                    grouping.add(b"key", window.clone(), Timestamp(value), &value.to_be_bytes(), self.now);
                }
            }
        }
        self.fire()
    }

    pub fn watermark(&mut self, watermark: i64) -> String {
        self.now.watermark = Timestamp(watermark);
        self.fire()
    }

    pub fn clock(&mut self, processing: i64) -> String {
        self.now.processing = Timestamp(processing);
        self.fire()
    }

    pub fn finish(&mut self) -> String {
        let panes = self.watermark(Timestamp::MAX.0);
        assert_eq!(self.hold(), Timestamp::MAX);
        self.groupings[0].save(&mut |_, _, _| panic!("state is left at the end of time"));
        panes
    }

    pub fn hold(&self) -> Timestamp {
        self.groupings[0].hold()
    }

    /// The panes, each like `OnTime 1 last [3, 4]`, where 1 is its index.
    fn fire(&mut self) -> String {
        self.reload();
        let (now, output_watermark) = (self.now, self.output_watermark);
        let [emitted, twin] = self.groupings.each_mut().map(|grouping| {
            let (mut emitted, hold) = (Vec::new(), grouping.hold());
            while grouping.is_due(now) {
                grouping.fire(now, |pane| {
                    let mut values: Vec<_> =
                        pane.values.as_chunks().0.iter().copied().map(i64::from_be_bytes).collect();
                    values.sort_unstable();
                    assert_eq!(values.len(), pane.count);
                    assert!(
                        pane.info.timing == Timing::Late || pane.timestamp >= output_watermark.max(hold),
                        "{pane:?}"
                    );
                    assert!(
                        pane.window.expiry(self.strategy.allowed_lateness) >= output_watermark.max(hold),
                        "{pane:?}"
                    );
                    let (window, timestamp) = (pane.window.clone(), pane.timestamp.0);
                    emitted.push(Emitted { window, timestamp, info: pane.info, values });
                    false
                });
            }
            emitted.sort_by_key(|pane| pane.window.clone());
            emitted
        });
        self.reload();
        assert_eq!(format!("{emitted:?}"), format!("{twin:?}"));
        assert_eq!(self.hold(), self.groupings[1].hold());
        assert!(self.hold() >= output_watermark);
        self.output_watermark = now.watermark.min(self.hold());
        let describe = |Emitted { info, values, .. }: &Emitted| {
            format!("{:?} {} {}{values:?}", info.timing, info.index, if info.is_last { "last " } else { "" })
        };
        let panes: Vec<_> = emitted.iter().map(describe).collect();
        self.emitted.extend(emitted);
        panes.join("; ")
    }

    fn reload(&mut self) {
        self.groupings[1] = reloaded(&self.groupings[1], &self.strategy, coder_of(self.window_fn));
    }
}
