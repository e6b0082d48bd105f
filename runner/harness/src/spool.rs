//! The values of a pane that is too large for memory, which an SDK reads as a state-backed iterable.
//!
//! They are in a file without a name, which lasts as long as the batch that holds the pane's element. That batch never
//! leaves its thread and is never stored: a stage that gets one processes it at once.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use arrow::array::BinaryArray;
use arrow::buffer::{Buffer, OffsetBuffer};
use bytes::Bytes;
use tokio::task::spawn_blocking;
use uuid::Uuid;
use weirline_model::coder::{write_bytes, write_varint};
use weirline_model::{Batch, StageError};
use weirline_proto::fn_api::StateGetResponse;

use crate::elements;
use crate::paging::Page;

thread_local! {
    static PANES: RefCell<Vec<Weak<SpooledPane>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Spool {
    file: Arc<File>,
    /// The offset and length of each part. A part holds whole values.
    parts: Vec<(u64, usize)>,
}

pub(crate) struct SpooledPane {
    element: Vec<u8>,
    pub values: Spool,
}

struct Owner(Arc<SpooledPane>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0.element
    }
}

impl Spool {
    pub async fn new() -> Result<Self, StageError> {
        Ok(Self { file: Arc::new(on_disk(tempfile::tempfile).await?), parts: Vec::new() })
    }

    pub async fn push(&mut self, values: Vec<u8>) -> Result<(), StageError> {
        let (file, at) = (Arc::clone(&self.file), self.parts.last().map_or(0, |(at, length)| at + *length as u64));
        self.parts.push((at, values.len()));
        on_disk(move || file.write_all_at(&values, at)).await
    }

    /// `element` is the pane's windowed value, up to the end of its key.
    pub fn into_batch(self, mut element: Vec<u8>) -> Batch {
        // An iterable of unknown length, which at once goes on in the state that a token names.
        element.extend((-1_i32).to_be_bytes());
        write_varint(u64::MAX, &mut element);
        write_bytes(Uuid::new_v4().as_bytes(), &mut element);
        let (ends, pane) =
            (OffsetBuffer::from_lengths([element.len()]), Arc::new(SpooledPane { element, values: self }));
        PANES.with_borrow_mut(|panes| {
            panes.retain(|pane| pane.strong_count() > 0);
            panes.push(Arc::downgrade(&pane));
        });
        elements::batch(BinaryArray::new(ends, Buffer::from(Bytes::from_owner(Owner(pane))), None))
    }

    pub async fn get(&self, token: &[u8]) -> Result<StateGetResponse, StageError> {
        let page = Page::of(self.parts.iter(), |(_, length)| *length, token);
        let (file, at) = (Arc::clone(&self.file), page.parts.first().map_or(0, |(at, _)| *at));
        let mut data = vec![0; page.parts.iter().map(|(_, length)| length).sum()];
        Ok(page.respond(on_disk(move || file.read_exact_at(&mut data, at).map(|()| data)).await?))
    }
}

impl SpooledPane {
    /// The pane whose element these are, if they came from [`Spool::into_batch`].
    pub fn of(elements: &BinaryArray) -> Option<Arc<Self>> {
        let is_it = |pane: &Arc<Self>| std::ptr::eq(&pane.element[..], elements.value_data());
        PANES.with_borrow(|panes| panes.iter().filter_map(Weak::upgrade).find(is_it))
    }
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, StageError> {
    spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
        let folder = std::env::temp_dir().display().to_string();
        StageError::transient(format!(
            "cannot keep the values of a large key in {folder}: {error}. Give the workers more disk, or use a Combine."
        ))
    })
}
