//! The input of an SDK stage that no bundle has processed yet. Each part holds the watermark.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use arrow::array::{Array, BinaryArray};
use weirline_model::{Batch, StageError, State, Timestamp};
use weirline_proto::fn_api::DelayedBundleApplication;

use crate::elements;

/// How much input a bundle gets.
pub(super) const BUNDLE_BYTES: usize = 2 << 20;

pub(super) struct Part {
    pub elements: BinaryArray,
    hold: Timestamp,
    not_before: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Pending {
    parts: VecDeque<Part>,
}

impl Pending {
    pub fn push(&mut self, elements: BinaryArray) {
        if !elements.is_empty() {
            self.parts.push_back(Part { hold: elements::earliest(&elements), elements, not_before: None });
        }
    }

    /// A residual holds the watermark where its DoFn has said, or else where the work that it is left of did.
    pub fn push_residual(&mut self, residual: DelayedBundleApplication, held: Timestamp) {
        let Some(application) = residual.application else { return };
        let millis = |at: &prost_types::Timestamp| {
            Timestamp(at.seconds.saturating_mul(1000).saturating_add(i64::from(at.nanos).div_euclid(1_000_000)))
        };
        let hold = application.output_watermarks.values().map(millis).min().unwrap_or(held);
        let delay = residual.requested_time_delay.and_then(|delay| Duration::try_from(delay).ok());
        let not_before = delay.and_then(|delay| Instant::now().checked_add(delay));
        self.parts.push_back(Part { elements: BinaryArray::from_iter_values([application.element]), hold, not_before });
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| elements::bytes(&part.elements).len()).sum()
    }

    /// Never the end of time, which would let the job finish.
    pub fn hold(&self) -> Timestamp {
        self.parts.iter().map(|part| part.hold.min(Timestamp::END_OF_GLOBAL_WINDOW)).min().unwrap_or(Timestamp::MAX)
    }

    pub fn has_due(&self) -> bool {
        let now = Some(Instant::now());
        self.parts.iter().any(|part| part.not_before <= now)
    }

    /// The oldest parts that are due, up to the size of a bundle.
    pub fn take(&mut self) -> Vec<Part> {
        let (now, mut bytes) = (Some(Instant::now()), 0);
        let (taken, left) = self.parts.drain(..).partition::<Vec<_>, _>(|part| {
            let is_taken = part.not_before <= now && bytes < BUNDLE_BYTES;
            bytes += if is_taken { elements::bytes(&part.elements).len() } else { 0 };
            is_taken
        });
        self.parts = left.into();
        taken
    }

    /// Puts back, in their order and ahead of all else, the elements of `parts` after the first `done`.
    pub fn put_back(&mut self, parts: Vec<Part>, mut done: usize) {
        let mut left = Vec::new();
        for part in parts {
            let skipped = done.min(part.elements.len());
            done -= skipped;
            if skipped < part.elements.len() {
                left.push(Part { elements: part.elements.slice(skipped, part.elements.len() - skipped), ..part });
            }
        }
        left.into_iter().rev().for_each(|part| self.parts.push_front(part));
    }

    /// Deals the elements over the bags, with their holds as timestamps. A restore resumes them without delay.
    pub async fn save(&self, state: &mut dyn State) -> Result<(), StageError> {
        state.clear_bags();
        let mut groups = state.key_groups().cycle();
        for part in &self.parts {
            let key_groups = Some(groups.by_ref().take(part.elements.len()).collect());
            let timestamps = Some(vec![part.hold.0; part.elements.len()].into());
            state.append(Batch { key_groups, timestamps, ..elements::batch(part.elements.clone()) }).await?;
        }
        Ok(())
    }

    pub fn load(&mut self, batch: &Batch) {
        let hold = batch.timestamps.as_ref().and_then(arrow::compute::min).map_or(Timestamp::MIN, Timestamp);
        self.parts.push_back(Part { elements: elements::of(batch).clone(), hold, not_before: None });
    }
}

pub(super) fn hold_of(parts: &[Part]) -> Timestamp {
    parts.iter().map(|part| part.hold).min().unwrap_or(Timestamp::MAX)
}
