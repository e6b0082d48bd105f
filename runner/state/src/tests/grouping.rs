//! A `StoredGrouping` with hardly any cache must emit what a `Grouping` in memory does.

use fastrand::Rng;
use weirline_model::coder::WindowCoder;
use weirline_model::{
    Grouping, IntervalWindow, Merging, OutputTime, Pane, PaneInfo, StoredGrouping, Times, Timestamp,
    TimestampTransform, Timing, Trigger, Window, WindowingStrategy,
};

use super::*;

const VALUE_BYTES: usize = 400;

#[derive(Debug, PartialEq)]
struct Emitted {
    key: Vec<u8>,
    window: Window,
    timestamp: Timestamp,
    info: PaneInfo,
    count: usize,
    values: Vec<u32>,
}

impl Emitted {
    fn of(Pane { key, window, timestamp, info, count, values, .. }: Pane<'_>) -> Self {
        let mut pane = Self { key: key.into(), window: window.clone(), timestamp, info, count, values: Vec::new() };
        pane.add(values);
        pane
    }

    fn add(&mut self, values: &[u8]) {
        self.values.extend(values.chunks(VALUE_BYTES).map(|value| u32::from_be_bytes(*value.first_chunk().unwrap())));
        self.values.sort();
    }
}

struct Element {
    key: Vec<u8>,
    window: Window,
    timestamp: Timestamp,
    value: Vec<u8>,
}

/// A third have the same key, some keys differ only past the length at which names are cut, and some are late.
fn elements(rng: &mut Rng, merging: Merging, now: Times) -> Vec<Element> {
    let element = |_| {
        let number = if rng.u8(..3) == 0 { 0 } else { rng.usize(..48) };
        let mut key = key(number);
        if number % 5 == 1 {
            key.splice(2..2, [b'x'; 300]);
        }
        let time = now.watermark.0 + rng.i64(-45..40);
        let start = if merging == Merging::None { time - time.rem_euclid(30) } else { time };
        let window = Window::Interval(IntervalWindow { start, end: start + 30 });
        Element { key, window, timestamp: Timestamp(time), value: rng.u32(..).to_be_bytes().repeat(VALUE_BYTES / 4) }
    };
    (0..40).map(element).collect()
}

/// One thread's stage.
struct Stage {
    grouping: StoredGrouping,
    output_watermark: Timestamp,
    chunks_read: usize,
}

impl Stage {
    async fn add(&mut self, Element { key, window, timestamp, value }: &Element, now: Times) -> bool {
        self.grouping.fetch([key]).await.unwrap();
        self.grouping.add(key, window.clone(), *timestamp, value, now)
    }

    async fn fire(&mut self, rng: &mut Rng, now: Times, panes: &mut Vec<Emitted>) {
        while self.grouping.make_room().await.unwrap() || self.grouping.is_due(now) {
            self.output_watermark = self.output_watermark.max(now.watermark.min(self.grouping.hold()));
            let mut fired = Vec::new();
            let emit = |pane: Pane<'_>| {
                fired.push((Emitted::of(pane), pane.chunks.to_vec()));
                rng.u8(..4) > 0
            };
            self.grouping.fire(now, emit).await.unwrap();
            for (mut pane, chunks) in fired {
                assert!(pane.info.timing == Timing::Late || pane.timestamp >= self.output_watermark, "{pane:?}");
                self.grouping.read(&chunks).await.unwrap().iter().for_each(|chunk| pane.add(chunk));
                self.chunks_read += chunks.len();
                panes.push(pane);
            }
        }
    }
}

async fn agree(seed: u64, strategy: WindowingStrategy) {
    let (store, mut rng) = (memory(), Rng::with_seed(seed));
    let grouping = || Grouping::new(strategy.clone(), WindowCoder::Interval);
    let (mut plain, mut now) = (grouping(), Times { watermark: Timestamp(0), processing: Timestamp(0) });
    let (mut output_watermark, mut chunks_read, mut timings) = (Timestamp::MIN, 0, Vec::new());
    for (round, workers) in [2, 3, 1, 2].into_iter().enumerate() {
        let mut attempt = Attempt::start(&store, workers).await;
        let stage = |state| {
            let grouping = StoredGrouping::new(grouping(), None, Box::new(state)).unwrap();
            let cache_bytes = *rng.choice(&[1, 6 << 10, 20 << 10]).unwrap();
            Stage { grouping: grouping.with_cache_bytes(cache_bytes), output_watermark, chunks_read: 0 }
        };
        let mut stages: Vec<_> = attempt.stage("Group").into_iter().map(stage).collect();
        for step in 0..6 {
            let is_last = round == 3 && step == 5;
            now.processing.0 += rng.i64(0..20);
            now.watermark = if is_last { Timestamp::MAX } else { Timestamp(now.watermark.0 + rng.i64(0..20)) };
            let (mut expected, mut panes) = (Vec::new(), Vec::new());
            plain.fire(now, |pane| {
                expected.push(Emitted::of(pane));
                true
            });
            for stage in &mut stages {
                stage.fire(&mut rng, now, &mut panes).await;
            }
            for panes in [&mut expected, &mut panes] {
                panes.sort_by_key(|pane| (pane.key.clone(), pane.window.clone(), pane.info.index));
            }
            assert_eq!(panes, expected, "in step {step} of round {round}");
            timings.extend(panes.iter().map(|pane| pane.info.timing));
            output_watermark = stages.iter().map(|stage| stage.grouping.hold()).fold(now.watermark, Timestamp::min);
            assert_eq!(output_watermark, plain.hold().min(now.watermark));
            if is_last {
                break;
            }

            for element in elements(&mut rng, strategy.merging, now) {
                let is_kept = plain.add(&element.key, element.window.clone(), element.timestamp, &element.value, now);
                assert_eq!(owner(&mut stages, &element.key).add(&element, now).await, is_kept);
            }
            if step == 5 || rng.bool() {
                let mut snapshots = Vec::new();
                for stage in &mut stages {
                    snapshots.push(("Group", stage.grouping.snapshot().await.unwrap()));
                }
                attempt.commit(snapshots).await.unwrap();
            }
        }
        chunks_read += stages.iter().map(|stage| stage.chunks_read).sum::<usize>();
        if round == 3 {
            return assert!(chunks_read > 0 && timings.contains(&Timing::OnTime) && no_rows(attempt, stages).await);
        }
        // The crash loses this.
        for element in elements(&mut rng, strategy.merging, now) {
            let stage = owner(&mut stages, &element.key);
            stage.add(&element, now).await;
        }
        for stage in &mut stages {
            stage.fire(&mut rng, now, &mut Vec::new()).await;
        }
    }
}

/// Whether the keys, timers and chunks have all been deleted from the table.
async fn no_rows(mut attempt: Attempt, stages: Vec<Stage>) -> bool {
    let mut snapshots = Vec::new();
    for mut stage in stages {
        snapshots.push(("Group", stage.grouping.snapshot().await.unwrap()));
    }
    attempt.commit(snapshots).await.unwrap();
    let (mut states, mut rows) = (attempt.stage("Group"), 0);
    for key in (0..12).map(key) {
        let group = key[..2].to_vec()..[&key[..2], &[0xff]].concat();
        rows += owner(&mut states, &key).table().scan(group, usize::MAX).await.unwrap().len();
    }
    rows == 0
}

fn strategy(merging: Merging, early: Option<Trigger>, accumulates: bool, output_time: OutputTime) -> WindowingStrategy {
    let repeated = |trigger| Box::new(Trigger::Repeat(Box::new(trigger)));
    let late = Some(repeated(Trigger::ElementCount(2)));
    WindowingStrategy {
        merging,
        trigger: early
            .map_or(Trigger::Default, |early| Trigger::AfterEndOfWindow { early: Some(repeated(early)), late }),
        accumulates,
        allowed_lateness: 25,
        output_time,
        always_fires_on_time: true,
        always_fires_on_close: false,
    }
}

fn after_a_delay() -> Option<Trigger> {
    Some(Trigger::AfterProcessingTime(vec![TimestampTransform::Delay(15)]))
}

#[tokio::test]
async fn fixed_windows_with_the_default_trigger() {
    agree(1, strategy(Merging::None, None, false, OutputTime::EndOfWindow)).await;
}

#[tokio::test]
async fn accumulating_fixed_windows_with_early_panes_by_the_clock() {
    agree(2, strategy(Merging::None, after_a_delay(), true, OutputTime::EarliestInPane)).await;
}

#[tokio::test]
async fn sessions_with_early_panes_by_count() {
    agree(3, strategy(Merging::Intersecting, Some(Trigger::ElementCount(30)), false, OutputTime::EarliestInPane)).await;
}

#[tokio::test]
async fn accumulating_sessions_with_early_panes_by_the_clock() {
    agree(4, strategy(Merging::Intersecting, after_a_delay(), true, OutputTime::LatestInPane)).await;
}
