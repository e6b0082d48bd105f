//! What a stateful DoFn has between its bundles: state and timers, in cells that are [`Paged`].
//!
//! All the cells of a bundle are fetched together before it starts, so its state requests wait for the table only to
//! read chunks. Nothing reaches the table until the bundle has succeeded, and a failure undoes its changes in memory.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::BinaryArray;
use itertools::Itertools;
use uuid::Uuid;
use weirline_model::coder::{Timer, TimerSetting};
use weirline_model::{
    CHUNK_BYTES, CHUNK_BYTES_AT_EVICTION, CHUNK_BYTES_AT_SNAPSHOT, Now, Paged, PaneInfo, Snapshot, StageError, State,
    Timestamp, Window, key_group_of,
};
use weirline_plan::{Encoding, SdkStage, TimeDomain, TimerFamily};
use weirline_proto::fn_api::state_key::Type as Key;
use weirline_proto::fn_api::state_request::Request;
use weirline_proto::fn_api::state_response::Response;
use weirline_proto::fn_api::{StateAppendResponse, StateClearResponse};

use crate::bundle::timer_families;
use crate::cells::{self, Cells, Name, TimerId};
use crate::elements;
use crate::processing_time::ProcessingTime;
use crate::user_state::{Change, Target};

const TIMERS_IN_A_BUNDLE: usize = 4096;
/// A checkpoint goes through all of it, and a fetch costs little beside the state requests of an SDK.
const CACHE_BYTES: usize = 16 << 20;

pub(super) struct Stateful {
    stage: Arc<SdkStage>,
    input: Arc<Encoding>,
    clock: ProcessingTime,
    cells: Paged<Cells>,
    /// What the running bundle has done to state, in order.
    changes: Vec<(Name, Vec<Change>)>,
    /// The cells that the agenda may be wrong about.
    touched: HashSet<Name>,
    has_changed: bool,
    /// The SDK caches what it reads and writes under this, so it changes when writes are undone.
    pub token: Uuid,
}

impl Stateful {
    pub fn new(
        stage: &Arc<SdkStage>,
        input: &Arc<Encoding>,
        clock: ProcessingTime,
        state: Box<dyn State>,
    ) -> Result<Self, StageError> {
        Ok(Self {
            stage: Arc::clone(stage),
            input: Arc::clone(input),
            clock,
            cells: Paged::new(Cells::new(input.window, input.strategy.allowed_lateness, input.bounded), state)?,
            changes: Vec::new(),
            touched: HashSet::new(),
            has_changed: false,
            token: Uuid::new_v4(),
        })
    }

    pub fn state(&mut self) -> &mut dyn State {
        self.cells.state()
    }

    pub fn hold(&self) -> Timestamp {
        self.cells.resident.hold().min(self.cells.hold())
    }

    /// Fetches the cells of a bundle's elements, and sets the timers for their windows' expiration.
    pub async fn prepare(&mut self, parts: &[BinaryArray]) -> Result<(), StageError> {
        let (stage, input) = (Arc::clone(&self.stage), Arc::clone(&self.input));
        // Each of these has been read before, on its way here.
        let keyed = parts.iter().flat_map(elements::values).flat_map(|value| elements::keyed(value, &input));
        let cells = keyed.flat_map(|it| it.header.windows.into_iter().map(move |window| (it.key, window)));
        let expiration = timer_families(&stage).1.iter().find(|family| family.domain == TimeDomain::WindowExpiration);
        let Some(family) = expiration else {
            return self.cells.fetch(cells.map(|(key, window)| cells::name(key, &window))).await;
        };
        let timer = |(key, window): (&[u8], Window)| {
            let (fire_at, hold) = (window.expiry(input.strategy.allowed_lateness), window.max_timestamp());
            let setting = Some(TimerSetting { fire_at, hold, pane: PaneInfo::NO_FIRING });
            Timer { key: key.into(), tag: String::new(), windows: [window].into(), setting }
        };
        self.set_timers(family, cells.unique().map(timer).collect()).await
    }

    pub async fn serve(&mut self, key: Key, request: Request) -> Result<Response, StageError> {
        let target = Target::of(key)?;
        let name = self.name(&target.key, &self.input.window.decode(&mut &target.window[..])?)?;
        if self.cells.resident.get(&name).is_none() {
            self.cells.fetch([&name]).await?;
        }
        let ((cells, table, _), mut changes) = (self.cells.split_for_writing(), Vec::new());
        let response = match request {
            Request::Get(get) => {
                let Some(cell) = cells.get(&name) else { return Ok(Response::Get(Default::default())) };
                return cell.state.get(&target, &get.continuation_token, table).await.map(Response::Get);
            }
            Request::Clear(_) => {
                cells.open(&name).state.clear(target, &mut changes);
                Ok(Response::Clear(StateClearResponse {}))
            }
            Request::Append(append) => cells.open(&name).state.append(target, append.data, &mut changes).map(|added| {
                cells.grow(added);
                Response::Append(StateAppendResponse {})
            }),
        };
        self.touched.insert(Rc::clone(&name));
        self.changes.push((name, changes));
        response
    }

    pub fn roll_back(&mut self) {
        while let Some((name, changes)) = self.changes.pop() {
            let cell = self.cells.resident.open(&name);
            changes.into_iter().rev().for_each(|change| cell.state.undo(change));
        }
        self.token = Uuid::new_v4();
    }

    /// Takes in a bundle that succeeded, and the timers that it set.
    pub async fn commit(&mut self, set: &[Vec<u8>], now: Now) -> Result<(), StageError> {
        let stage = Arc::clone(&self.stage);
        for (family, stream) in timer_families(&stage).1.iter().zip(set) {
            let (mut rest, mut timers) = (&stream[..], Vec::new());
            while !rest.is_empty() {
                let mut timer = Timer::decode(elements::key_coder(&self.input)?, self.input.window, &mut rest)?;
                if let (Some(setting), TimeDomain::Processing) = (&mut timer.setting, family.domain) {
                    setting.fire_at = self.clock.due(setting.fire_at, now);
                }
                timers.push(timer);
            }
            self.set_timers(family, timers).await?;
        }
        self.settle()?;
        self.make_room().await
    }

    fn settle(&mut self) -> Result<(), StageError> {
        self.has_changed = true;
        let (cells, table, mut fresh_id) = self.cells.split_for_writing();
        for (name, changes) in self.changes.drain(..) {
            for change in changes {
                cells.open(&name).state.settle(change, CHUNK_BYTES, table, || fresh_id(&name));
            }
        }
        self.touched.drain().try_for_each(|name| cells.schedule(&name))
    }

    async fn make_room(&mut self) -> Result<(), StageError> {
        let room = CACHE_BYTES.saturating_sub(self.cells.bytes());
        if !self.cells.resident.takes_over(room) {
            return self.state().table().make_room().await;
        }
        self.shrink(CHUNK_BYTES_AT_EVICTION);
        self.cells.evict().await
    }

    fn shrink(&mut self, chunk_bytes: usize) {
        let (cells, table, mut fresh_id) = self.cells.split_for_writing();
        cells.iter_mut().for_each(|(name, cell)| cell.state.shrink(chunk_bytes, table, || fresh_id(name)));
    }

    async fn set_timers(&mut self, family: &TimerFamily, timers: Vec<Timer>) -> Result<(), StageError> {
        let mut named = Vec::new();
        for timer in &timers {
            for window in &timer.windows {
                named.push((self.name(&timer.key, window)?, timer));
            }
        }
        self.cells.fetch(named.iter().map(|(name, _)| name)).await?;
        for (name, timer) in named {
            let id = TimerId { family: family.id.clone(), tag: timer.tag.clone(), domain: family.domain };
            self.cells.resident.set_timer(&name, id, timer.setting);
            self.touched.insert(name);
        }
        Ok(())
    }

    /// The SDK has encoded the key anew, which gives the bytes that brought it here only if its coder is deterministic.
    fn name(&mut self, key: &[u8], window: &Window) -> Result<Name, StageError> {
        match self.state().key_groups().contains(&key_group_of(key)) {
            true => Ok(cells::name(key, window).into()),
            false => Err(StageError::permanent("a key was encoded in two ways. Give it a deterministic coder.")),
        }
    }

    pub fn has_due_timers(&self, now: Now) -> bool {
        let now = self.clock.times(now);
        self.cells.resident.due(now).next().is_some() || self.cells.has_due(now)
    }

    /// Takes some of the timers that are due, encoded for each family, and deletes the state of expired windows.
    /// [`Self::commit`] must follow.
    pub async fn take_due_timers(&mut self, now: Now) -> Result<Vec<Vec<u8>>, StageError> {
        let (now, families) = (self.clock.times(now), timer_families(&self.stage).1);
        if self.cells.has_due(now) && self.cells.resident.due(now).nth(TIMERS_IN_A_BUNDLE).is_none() {
            self.cells.fetch_due(now).await?;
        }
        let ((cells, table, _), mut encoded) = (self.cells.split_for_writing(), vec![Vec::new(); families.len()]);
        for name in cells.due(now).unique().take(TIMERS_IN_A_BUNDLE).cloned().collect_vec() {
            let (key, window) = cells::key_and_window(&name, self.input.window)?;
            let (lapse, cell) = (cells.lapse(&window), cells.open(&name));
            if let Some((TimerId { family, tag, .. }, setting)) = cell.take_due_timer(now, lapse) {
                let nth = families.iter().position(|known| known.id == family);
                let nth = nth.ok_or_else(|| StageError::damaged(format!("it has no timer `{family}`")))?;
                Timer { key: key.into(), tag, windows: [window].into(), setting: Some(setting) }
                    .encode(&mut encoded[nth]);
            } else if !cell.has_timers() {
                cell.state.delete(table);
            }
            self.touched.insert(name);
        }
        Ok(encoded)
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot, StageError> {
        if !std::mem::take(&mut self.has_changed) {
            return self.state().snapshot().await;
        }
        self.shrink(CHUNK_BYTES_AT_SNAPSHOT);
        self.cells.snapshot().await
    }
}
