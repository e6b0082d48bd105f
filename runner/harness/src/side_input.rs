//! A thread's copy of a side input, which is all in memory.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::BinaryArray;
use bytes::Bytes;
use weirline_model::coder::{Coder, Header, WindowCoder};
use weirline_model::{StageError, Timestamp, Timing, Window, WindowFn};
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
    pub version: u64,
    has_fired: bool,
}

#[derive(Default)]
struct Contents {
    elements: Vec<Bytes>,
    by_key: OnceCell<BTreeMap<Bytes, Vec<Bytes>>>,
}

pub(crate) enum Query<'a> {
    Elements,
    Keys,
    Values(&'a [u8]),
    Entries,
}

impl View {
    pub fn shared(collection: &Collection, encoding: &Arc<Encoding>) -> SharedView {
        let (encoding, window_fn, watermark) = (Arc::clone(encoding), collection.window_fn, Timestamp::MIN);
        Rc::new(RefCell::new(Self {
            encoding,
            window_fn,
            windows: HashMap::new(),
            watermark,
            version: 0,
            has_fired: false,
        }))
    }

    pub fn add(&mut self, elements: &BinaryArray) -> Result<(), StageError> {
        let bytes = Bytes::copy_from_slice(elements::bytes(elements));
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let header = Header::decode(self.encoding.window, &mut rest)?;
            let element = bytes.slice_ref(self.encoding.element.take(&mut rest)?);
            self.has_fired |= header.pane.timing == Timing::Early;
            for window in header.windows {
                let contents = self.windows.entry(window).or_default();
                contents.elements.push(element.clone());
                contents.by_key.take();
            }
        }
        self.version += 1;
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.watermark > Timestamp::END_OF_GLOBAL_WINDOW
    }

    /// Whether an element in a window of the main input can be processed: the windows here that it may map to are
    /// complete. An endless global window never is, and is ready once a trigger has fired in it.
    pub fn is_ready_for(&self, main: &Window) -> bool {
        match (self.window_fn, self.encoding.window) {
            _ if self.is_complete() => true,
            _ if self.encoding.bounded => false,
            (_, WindowCoder::Global) => self.has_fired,
            (WindowFn::Global | WindowFn::Sessions { .. }, _) => false,
            (window_fn, _) => window_fn.assign(main.max_timestamp().0).all(|window| window.end <= self.watermark.0),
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
            Query::Elements => page(contents.elements.iter(), token),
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
            for element in &self.elements {
                let length = key.take(&mut &element[..]).expect("the whole pair has been read before").len();
                by_key.entry(element.slice(..length)).or_default().push(element.slice(length..));
            }
            by_key
        })
    }
}
