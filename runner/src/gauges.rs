//! The gauges of one worker's stages.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use weirline_model::{Gauge, Reading, Timestamp};

/// By thread, and then by step.
type All = BTreeMap<usize, BTreeMap<String, Gauge>>;

#[derive(Clone, Default)]
pub struct Gauges(Arc<Mutex<All>>);

impl Gauges {
    pub fn of(&self, thread: usize, step: &str) -> Gauge {
        self.lock().entry(thread).or_default().entry(step.into()).or_default().clone()
    }

    /// Those that say anything.
    pub fn readings(&self, thread: usize) -> BTreeMap<String, Reading> {
        let all = self.lock();
        let readings = all.get(&thread).into_iter().flatten().map(|(step, gauge)| (step.clone(), gauge.reading()));
        readings.filter(|(_, reading)| *reading != Reading::default()).collect()
    }

    pub fn set_source_watermarks(&self, watermarks: &BTreeMap<String, Timestamp>) {
        for (step, gauge) in self.lock().values().flatten() {
            watermarks.get(step).into_iter().for_each(|watermark| gauge.set_source_watermark(*watermark));
        }
    }

    fn lock(&self) -> MutexGuard<'_, All> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
