//! What a stateful DoFn has between its bundles: state and timers, by key and window. All of it is in memory, and is
//! stored whole at each barrier.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{BinaryArray, BinaryBuilder};
use serde::{Deserialize, Serialize};
use weirline_model::coder::{Timer, TimerSetting};
use weirline_model::{Batch, Now, PaneInfo, StageError, Timestamp, Window};
use weirline_plan::{Encoding, SdkStage, TimeDomain};

use crate::bundle::timer_families;
use crate::elements::{self, SavedKeys};
use crate::processing_time::ProcessingTime;
use crate::timers::{TimerId, Timers};
use crate::user_state::{Address, Entry, UserState};

const TIMERS_IN_A_BUNDLE: usize = 4096;

pub(super) struct Stateful {
    stage: Arc<SdkStage>,
    input: Arc<Encoding>,
    clock: ProcessingTime,
    pub state: UserState,
    timers: Timers,
    /// Processing-time timers that fired at the end of the input. They do so without waiting, so one that could be set
    /// again would never stop.
    spent: HashSet<TimerId>,
}

/// All that one key has. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    state: Vec<(Window, Address, Entry)>,
    /// The id of each one's family, and the timer as Beam encodes it.
    timers: Vec<(String, Vec<u8>)>,
}

impl Stateful {
    pub fn new(stage: &Arc<SdkStage>, input: &Arc<Encoding>, clock: ProcessingTime) -> Self {
        let timers = Timers::new(timer_families(stage).1.iter().map(|family| family.domain).collect());
        Self {
            stage: Arc::clone(stage),
            input: Arc::clone(input),
            clock,
            state: UserState::new(input.window),
            timers,
            spent: HashSet::new(),
        }
    }

    fn domain(&self, family: usize) -> TimeDomain {
        timer_families(&self.stage).1[family].domain
    }

    /// Takes elements out of the windows that have expired, and sets the timers for the others' expiration.
    pub fn admit(&mut self, elements: &BinaryArray, now: Now) -> Result<BinaryArray, StageError> {
        let families = timer_families(&self.stage).1;
        let expiration = families.iter().position(|family| family.domain == TimeDomain::WindowExpiration);
        let lateness = self.input.strategy.allowed_lateness;
        let (mut admitted, mut bytes) = (BinaryBuilder::new(), Vec::new());
        for value in elements::values(elements) {
            let elements::Keyed { mut header, key, value } = elements::keyed(value, &self.input)?;
            header.windows.retain(|window| window.expiry(lateness) >= now.watermark);
            if !header.windows.is_empty() {
                bytes.clear();
                header.encode(&mut bytes);
                bytes.extend(key.iter().chain(value));
                admitted.append_value(&bytes);
            }
            let Some(family) = expiration else { continue };
            for window in header.windows {
                let setting = TimerSetting {
                    fire_at: window.expiry(lateness),
                    hold: window.max_timestamp(),
                    pane: PaneInfo::NO_FIRING,
                };
                self.timers.set(
                    TimerId { is_expiration: true, key: key.into(), window, family, tag: String::new() },
                    Some(setting),
                );
            }
        }
        Ok(admitted.finish())
    }

    pub fn hold(&self) -> Timestamp {
        self.timers.hold()
    }

    pub fn has_due_timers(&self, now: Now) -> bool {
        !self.timers.due(self.clock.times(now), 1).is_empty()
    }

    /// Takes the timers that are due, and encodes them for each family.
    pub fn take_due_timers(&mut self, now: Now) -> Vec<Vec<u8>> {
        let mut encoded = vec![Vec::new(); timer_families(&self.stage).1.len()];
        for (id, setting) in self.timers.due(self.clock.times(now), TIMERS_IN_A_BUNDLE) {
            encode(&id, setting, &mut encoded[id.family]);
            if now.watermark == Timestamp::MAX && self.domain(id.family) == TimeDomain::Processing {
                self.spent.insert(id.clone());
            }
            self.timers.set(id, None);
        }
        encoded
    }

    /// Takes in a bundle that succeeded, and the timers that it set.
    pub fn commit(&mut self, set: &[Vec<u8>], now: Now) -> Result<(), StageError> {
        self.state.commit();
        for (family, stream) in set.iter().enumerate() {
            let mut rest = &stream[..];
            while !rest.is_empty() {
                let mut timer = Timer::decode(elements::key_coder(&self.input)?, self.input.window, &mut rest)?;
                if self.domain(family) == TimeDomain::Processing {
                    let due = |setting: TimerSetting| TimerSetting {
                        fire_at: self.clock.due(setting.fire_at, now),
                        ..setting
                    };
                    timer.setting = timer.setting.map(due);
                }
                self.set(family, timer);
            }
        }
        Ok(())
    }

    fn set(&mut self, family: usize, Timer { key, tag, windows, setting }: Timer) {
        let is_expiration = self.domain(family) == TimeDomain::WindowExpiration;
        for window in windows {
            let id = TimerId { is_expiration, key: key.clone(), window, family, tag: tag.clone() };
            if !self.spent.contains(&id) {
                self.timers.set(id, setting);
            }
        }
    }

    /// Drops the state of the windows that have expired and have no timers left.
    pub fn collect_garbage(&mut self, watermark: Timestamp) {
        let lateness = self.input.strategy.allowed_lateness;
        self.state.windows.retain(|window, _| window.expiry(lateness) >= watermark || self.timers.has_any_in(window));
    }

    pub fn save(&self) -> Result<SavedKeys, StageError> {
        let mut by_key = BTreeMap::<&[u8], Saved>::new();
        for (window, entries) in &self.state.windows {
            for (at, entry) in entries {
                by_key.entry(&at.key).or_default().state.push((window.clone(), at.clone(), entry.clone()));
            }
        }
        for (id, setting) in self.timers.iter() {
            let mut bytes = Vec::new();
            encode(id, *setting, &mut bytes);
            by_key
                .entry(&id.key)
                .or_default()
                .timers
                .push((timer_families(&self.stage).1[id.family].id.clone(), bytes));
        }
        let mut saved = SavedKeys::default();
        for (key, state) in by_key {
            saved.push(key, postcard::to_stdvec(&state).map_err(|error| StageError::permanent(error.to_string()))?);
        }
        Ok(saved)
    }

    pub fn load(&mut self, batch: &Batch) -> Result<(), StageError> {
        let damaged = |cause: String| StageError::permanent(format!("the step's stored state is damaged: {cause}"));
        for (key, saved) in SavedKeys::rows(batch) {
            let Saved { state, timers } = postcard::from_bytes(saved).map_err(|error| damaged(error.to_string()))?;
            for (window, at, entry) in state {
                self.state.windows.entry(window).or_default().insert(Address { key: key.into(), ..at }, entry);
            }
            for (id, timer) in timers {
                let family = timer_families(&self.stage).1.iter().position(|family| family.id == id);
                let family = family.ok_or_else(|| damaged(format!("it has no timer `{id}`")))?;
                self.set(family, Timer::decode(elements::key_coder(&self.input)?, self.input.window, &mut &timer[..])?);
            }
        }
        Ok(())
    }
}

fn encode(id: &TimerId, setting: TimerSetting, bytes: &mut Vec<u8>) {
    let windows = [id.window.clone()].into_iter().collect();
    Timer { key: id.key.clone(), tag: id.tag.clone(), windows, setting: Some(setting) }.encode(bytes);
}
