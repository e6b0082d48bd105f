//! A thread's copy of a side input, which is all in memory.
//!
//! In an endless global window with a trigger, a pane replaces those before it. Which is the later depends only on the
//! elements, and not on the order in which they come, since a restore sends them again in any order.

use std::cell::{OnceCell, RefCell};
use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{BinaryArray, BooleanArray};
use bytes::Bytes;
use uuid::Uuid;
use weirline_model::coder::{Coder, Header, WindowCoder};
use weirline_model::{StageError, Timestamp, Timing, Trigger, Window, WindowFn};
use weirline_plan::{Collection, Encoding};
use weirline_proto::fn_api::StateGetResponse;

use crate::elements;
use crate::paging::page;

/// It is filled by one stage, and read by the next two on the same thread.
pub(crate) type SharedView = Rc<RefCell<View>>;

pub(crate) type Readiness = (Option<Timestamp>, bool);

pub(crate) struct View {
    encoding: Arc<Encoding>,
    window_fn: WindowFn,
    windows: HashMap<Window, Contents>,
    /// All elements before it are here.
    pub watermark: Timestamp,
    /// Changes with the contents, and so tells the SDK when its cache is stale.
    pub token: Uuid,
    has_fired: bool,
    /// Of the job. In any other, a global window without a trigger is ready only at its end, as in Beam's model.
    may_never_end: bool,
    /// The least watermark that an element of the main input is waiting for.
    pub awaited: Timestamp,
    /// The version of the latest pane, by its [`Slot`].
    latest: HashMap<Vec<u8>, Version>,
    /// The windows that end before this have been dropped.
    horizon: Timestamp,
}

/// A timestamp, and the index of a pane.
type Version = (Timestamp, i64);
/// What a pane replaces: the earlier ones of its key if it is a pair from a grouping, or else all.
type Slot<'a> = &'a [u8];

#[derive(Default)]
struct Contents {
    /// By their [`Slot`], if they can be replaced.
    elements: BTreeMap<Vec<u8>, Vec<Bytes>>,
    by_key: OnceCell<BTreeMap<Bytes, Vec<Bytes>>>,
}

pub(crate) enum Query<'a> {
    Elements,
    Keys,
    Values(&'a [u8]),
    Entries,
}

impl View {
    pub fn shared(collection: &Collection, encoding: &Arc<Encoding>, may_never_end: bool) -> SharedView {
        let (encoding, window_fn, watermark) = (Arc::clone(encoding), collection.window_fn, Timestamp::MIN);
        Rc::new(RefCell::new(Self {
            encoding,
            window_fn,
            windows: HashMap::new(),
            watermark,
            token: Uuid::new_v4(),
            has_fired: false,
            may_never_end,
            awaited: Timestamp::MAX,
            latest: HashMap::new(),
            horizon: Timestamp::MIN,
        }))
    }

    pub fn add(&mut self, elements: &BinaryArray) -> Result<(), StageError> {
        let bytes = Bytes::copy_from_slice(elements::bytes(elements));
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let header = Header::decode(self.encoding.window, &mut rest)?;
            let element = bytes.slice_ref(self.encoding.element.take(&mut rest)?);
            // The panes at the window's end come together, and the watermark says when all are here.
            let is_before_end = header.timestamp < Timestamp::END_OF_GLOBAL_WINDOW;
            self.has_fired |= header.pane.timing == Timing::Early;
            self.has_fired |= is_before_end && (self.may_never_end || self.is_triggered());
            let (slot, version) = self.place(&header, &element)?.map_or((&[][..], None), |(slot, it)| (slot, Some(it)));
            let order = version.map_or(Ordering::Equal, |version| Some(&version).cmp(&self.latest.get(slot)));
            if let Some(version) = version.filter(|_| order.is_gt()) {
                self.latest.insert(slot.into(), version);
            }
            for window in header.windows.into_iter().filter(|_| order.is_ge()) {
                let contents = self.windows.entry(window).or_default();
                let elements = contents.elements.entry(slot.into()).or_default();
                if order.is_gt() {
                    elements.clear();
                }
                // A slice would keep its whole batch in memory.
                elements.push(if version.is_some() { Bytes::copy_from_slice(&element) } else { element.clone() });
                contents.by_key.take();
            }
        }
        self.token = Uuid::new_v4();
        Ok(())
    }

    /// `None` for an element that nothing replaces.
    fn place<'a>(&self, header: &Header, mut element: &'a [u8]) -> Result<Option<(Slot<'a>, Version)>, StageError> {
        let Encoding { element: coder, window, strategy, bounded } = &*self.encoding;
        let is_grouped = header.pane.timing != Timing::Unknown;
        if *bounded || *window != WindowCoder::Global || !self.is_triggered() || strategy.accumulates && !is_grouped {
            return Ok(None);
        }
        let slot = match coder {
            Coder::Kv(key, _) if is_grouped => key.take(&mut element)?,
            _ => &[],
        };
        Ok(Some((slot, (header.timestamp, header.pane.index))))
    }

    fn is_triggered(&self) -> bool {
        !matches!(self.encoding.strategy.trigger, Trigger::Default | Trigger::Never)
    }

    pub fn is_bounded(&self) -> bool {
        self.encoding.bounded
    }

    /// Whether it is one window that may never be complete.
    pub fn is_endless(&self) -> bool {
        !self.encoding.bounded && self.encoding.window == WindowCoder::Global
    }

    /// Whether a window of the main input is known to map to one that ends no earlier.
    pub fn can_expire(&self) -> bool {
        !self.encoding.bounded && matches!(self.window_fn, WindowFn::Fixed { .. } | WindowFn::Sliding { .. })
    }

    /// Drops the windows that only expired windows of the main input map to.
    pub fn expire(&mut self, allowed_lateness: i64, main_watermark: Timestamp) {
        if self.can_expire() {
            self.horizon = Timestamp(main_watermark.0.saturating_sub(allowed_lateness));
            self.windows.retain(|window, _| window.max_timestamp() >= self.horizon);
        }
    }

    /// Which of the side input's elements have neither expired nor been replaced.
    pub fn still_needed(&self, elements: &BinaryArray) -> Result<BooleanArray, StageError> {
        let is_needed = |mut element| {
            let header = Header::decode(self.encoding.window, &mut element)?;
            let is_latest = self.place(&header, element)?.is_none_or(|(slot, it)| Some(&it) >= self.latest.get(slot));
            Ok(is_latest && header.windows.iter().any(|window| window.max_timestamp() >= self.horizon))
        };
        elements::values(elements).map(is_needed).collect::<Result<Vec<_>, _>>().map(BooleanArray::from)
    }

    pub fn is_complete(&self) -> bool {
        self.watermark > Timestamp::END_OF_GLOBAL_WINDOW
    }

    /// Whether an element in a window of the main input can be processed: the windows here that it may map to are
    /// complete. An endless global window never is, and is ready once it has an element.
    pub fn is_ready_for(&self, main: &Window) -> bool {
        match self.encoding.window {
            _ if self.is_complete() => true,
            _ if self.encoding.bounded => false,
            WindowCoder::Global => self.has_fired && self.watermark > Timestamp::MIN,
            _ => self.needed_by(main) <= self.watermark,
        }
    }

    /// The watermark at which the windows that one of the main input may map to are complete.
    pub fn needed_by(&self, main: &Window) -> Timestamp {
        match self.window_fn {
            WindowFn::Global | WindowFn::Sessions { .. } => Timestamp::MAX,
            window_fn => window_fn.assign(main.max_timestamp().0).next().map_or(Timestamp::MIN, |it| Timestamp(it.end)),
        }
    }

    fn is_ready_window_by_window(&self) -> bool {
        !self.encoding.bounded && self.encoding.window != WindowCoder::Global
    }

    pub fn holds_everything_back(&self) -> bool {
        !self.is_ready_window_by_window() && !self.is_ready_for(&Window::Global)
    }

    /// After a restore, a view is empty until its elements have been sent again.
    pub fn is_filled(&self) -> bool {
        if self.is_ready_window_by_window() { self.watermark > Timestamp::MIN } else { !self.holds_everything_back() }
    }

    /// Changes whenever [`Self::is_ready_for`] may have.
    pub fn readiness(&self) -> Readiness {
        (self.is_ready_window_by_window().then_some(self.watermark), self.is_ready_for(&Window::Global))
    }

    pub fn get(&self, mut window: &[u8], query: Query, token: &[u8]) -> Result<StateGetResponse, StageError> {
        let Some(contents) = self.windows.get(&self.encoding.window.decode(&mut window)?) else {
            return Ok(StateGetResponse::default());
        };
        let by_key = || elements::key_coder(&self.encoding).map(|key| contents.by_key(key));
        Ok(match query {
            Query::Elements => page(contents.elements.values().flatten(), token),
            Query::Keys => page(by_key()?.keys(), token),
            Query::Values(key) => page(by_key()?.get(key).into_iter().flatten(), token),
            Query::Entries => {
                let entry = |(key, values): (&Bytes, &Vec<Bytes>)| {
                    [key, &(values.len() as u32).to_be_bytes()[..], &values.concat()].concat()
                };
                page(by_key()?.iter().map(entry), token)
            }
        })
    }
}

impl Contents {
    fn by_key(&self, key: &Coder) -> &BTreeMap<Bytes, Vec<Bytes>> {
        self.by_key.get_or_init(|| {
            let mut by_key = BTreeMap::<_, Vec<_>>::new();
            for element in self.elements.values().flatten() {
                let length = key.take(&mut &element[..]).expect("the whole pair has been read before").len();
                by_key.entry(element.slice(..length)).or_default().push(element.slice(length..));
            }
            by_key
        })
    }
}
