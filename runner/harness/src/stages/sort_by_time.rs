//! Gives each key's elements in the order of their timestamps, for a DoFn that requires that.
//!
//! An element waits until the watermark has passed its timestamp by the allowed lateness, and is too late after that.
//! So it is grouped in a window that ends just then.

use std::sync::Arc;

use async_trait::async_trait;
use weirline_model::coder::WindowCoder;
use weirline_model::{
    Batch, Grouping, IntervalWindow, Merging, Now, Output, OutputTime, Snapshot, Stage, StageError, State,
    StoredGrouping, Times, Timestamp, Trigger, Window, WindowingStrategy, key_group_of,
};
use weirline_plan::Encoding;

use super::panes::Panes;
use crate::elements::{self, Keyed};
use crate::late::Late;

const LATE_PORT: usize = 1;

pub(crate) struct SortByTime {
    input: Arc<Encoding>,
    waiting: StoredGrouping,
}

fn at(watermark: Timestamp) -> Times {
    Times { watermark, processing: Timestamp(0) }
}

impl SortByTime {
    pub fn new(input: &Arc<Encoding>, state: Box<dyn State>) -> Result<Self, StageError> {
        let strategy = WindowingStrategy {
            merging: Merging::None,
            trigger: Trigger::Never,
            accumulates: false,
            allowed_lateness: 0,
            output_time: OutputTime::EarliestInPane,
            always_fires_on_time: false,
            always_fires_on_close: false,
        };
        let waiting = StoredGrouping::new(Grouping::new(strategy, WindowCoder::Interval), None, state)?;
        Ok(Self { input: Arc::clone(input), waiting })
    }
}

#[async_trait(?Send)]
impl Stage for SortByTime {
    async fn process(&mut self, batch: Batch, now: Now, output: &mut Output) -> Result<(), StageError> {
        let (mut late, watermark) = (Late::default(), if self.input.bounded { Timestamp::MIN } else { now.watermark });
        let admitted = late.admit(elements::of(&batch), &self.input, watermark)?;
        let keyed: Vec<_> =
            elements::values(&admitted).map(|it| elements::keyed(it, &self.input)).collect::<Result<_, _>>()?;
        let names: Vec<_> = keyed.iter().map(|it| [&key_group_of(it.key).to_be_bytes(), it.key].concat()).collect();
        self.waiting.fetch(&names).await?;
        for ((whole, Keyed { header, key, value }), name) in elements::values(&admitted).zip(keyed).zip(names) {
            let start = header.timestamp.0.saturating_add(self.input.strategy.allowed_lateness).min(Timestamp::MAX.0);
            let turn = Window::Interval(IntervalWindow { start, end: start + 1 });
            if !self.waiting.add(&name, turn, header.timestamp, whole, at(watermark)) {
                header.windows.iter().for_each(|window| late.push(header.timestamp, window, Some(key), value));
            }
        }
        // Windows that have just got elements fire first, whatever their order. So they do it now, when none is due.
        self.waiting.fire(at(Timestamp::MIN), |_| true).await?;
        self.waiting.make_room().await?;
        late.emit(LATE_PORT, output)
    }

    fn hold(&self) -> Timestamp {
        self.waiting.hold()
    }

    fn is_ready(&self, now: Now) -> bool {
        self.waiting.is_due(at(now.watermark))
    }

    async fn produce(&mut self, now: Now, output: &mut Output) -> Result<(), StageError> {
        let mut panes = Panes::default();
        self.waiting.fire(at(now.watermark), |pane| panes.push_values(&pane)).await?;
        panes.finish(&mut self.waiting, &self.input).await?.0.into_iter().for_each(|batch| output.emit(0, batch));
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.waiting.snapshot().await
    }
}
