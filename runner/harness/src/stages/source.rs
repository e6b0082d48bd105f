//! The two sources that the runner itself provides. Their elements start on the thread that owns key group 0.

use arrow::array::BinaryArray;
use async_trait::async_trait;
use weirline_model::coder::Header;
use weirline_model::{Batch, Now, Output, PaneInfo, Stage, StageError, Timestamp, Window};
use weirline_plan::TestEvent;

use crate::elements;

fn in_global_window(values: &[(Timestamp, Vec<u8>)]) -> Batch {
    let encode = |(timestamp, value): &(Timestamp, Vec<u8>)| {
        let mut bytes = Vec::new();
        Header::single(*timestamp, Window::Global, PaneInfo::NO_FIRING).encode(&mut bytes);
        bytes.extend(value);
        bytes
    };
    elements::batch(BinaryArray::from_iter_values(values.iter().map(encode)))
}

/// One empty array of bytes.
pub(crate) fn impulse() -> Batch {
    in_global_window(&[(Timestamp::MIN, vec![0])])
}

/// Plays one event in each step of the job, and ends in the step after the last.
pub(crate) struct TestStream {
    events: std::vec::IntoIter<TestEvent>,
    emits: bool,
    steps_done: u64,
    watermark: Timestamp,
}

impl TestStream {
    pub fn new(events: Vec<TestEvent>, emits: bool) -> Self {
        Self { events: events.into_iter(), emits, steps_done: 0, watermark: Timestamp::MIN }
    }
}

#[async_trait(?Send)]
impl Stage for TestStream {
    fn hold(&self) -> Timestamp {
        self.watermark
    }

    fn is_ready(&self, now: Now) -> bool {
        self.watermark < Timestamp::MAX && Some(self.steps_done) < now.step
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        self.steps_done += 1;
        match self.events.next() {
            Some(TestEvent::Elements(values)) if self.emits => output.emit(0, in_global_window(&values)),
            Some(TestEvent::Watermark(watermark)) => self.watermark = watermark.clamp(self.watermark, Timestamp::MAX),
            Some(_) => {}
            None => self.watermark = Timestamp::MAX,
        }
        Ok(())
    }
}
