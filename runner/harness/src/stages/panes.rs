//! The panes of one firing, as elements. The values that a grouping keeps in chunks are read when it is over.

use weirline_model::coder::Header;
use weirline_model::{Batch, Chunk, Pane, StageError, StoredGrouping};
use weirline_plan::Encoding;

use crate::elements;
use crate::paging::PAGE_BYTES;
use crate::spool::Spool;

pub(super) const FIRING_BYTES: usize = 2 << 20;
/// A pane with more is spooled, if the steps after it can read that.
pub(super) const LARGE_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Panes {
    stream: Vec<u8>,
    /// The chunks that are missing from the stream, and where.
    chunks: Vec<Chunk>,
    gaps: Vec<usize>,
    bytes: usize,
    /// It comes after all the others.
    large: Option<Large>,
}

struct Large {
    head: Vec<u8>,
    chunks: Vec<Chunk>,
    tail: Vec<u8>,
}

impl Panes {
    /// Returns whether there is room for another.
    pub fn push(&mut self, key: &[u8], pane: &Pane, may_spool: bool) -> bool {
        let start = self.stream.len();
        Header::single(pane.timestamp, pane.window.clone(), pane.info).encode(&mut self.stream);
        self.stream.extend(key);
        if may_spool && bytes_of(pane) > LARGE_BYTES {
            let head = self.stream.split_off(start);
            self.large = Some(Large { head, chunks: pane.chunks.into(), tail: pane.values.into() });
            return false;
        }
        self.stream.extend((pane.count as u32).to_be_bytes());
        self.bytes += self.stream.len() - start;
        self.push_values(pane)
    }

    /// The same for a pane whose values are whole elements.
    pub fn push_values(&mut self, pane: &Pane) -> bool {
        self.bytes += bytes_of(pane);
        self.chunks.extend(pane.chunks);
        self.gaps.resize(self.chunks.len(), self.stream.len());
        self.stream.extend(pane.values);
        self.bytes < FIRING_BYTES
    }

    /// Gives the batches of ordinary elements, and that of a spooled pane.
    pub async fn finish(
        mut self,
        grouping: &mut StoredGrouping,
        encoding: &Encoding,
    ) -> Result<(Vec<Batch>, Option<Batch>), StageError> {
        if self.bytes > i32::MAX as usize {
            return Err(StageError::permanent(
                "the values of one key take over 2 GiB. Only a DoFn without state, side inputs or restrictions, \
                 straight after the GroupByKey, can read so many. Add one, or use a Combine or a finer key.",
            ));
        }
        if !self.chunks.is_empty() {
            let (mut whole, mut copied) = (Vec::with_capacity(self.bytes), 0);
            for (gap, values) in self.gaps.into_iter().zip(grouping.read(&self.chunks).await?) {
                whole.extend_from_slice(&self.stream[std::mem::replace(&mut copied, gap)..gap]);
                whole.extend_from_slice(&values);
            }
            whole.extend_from_slice(&self.stream[copied..]);
            self.stream = whole;
        }
        let spooled = match self.large {
            Some(large) => Some(large.spool(grouping).await?),
            None => None,
        };
        Ok((elements::split(self.stream, encoding)?, spooled))
    }
}

fn bytes_of(pane: &Pane) -> usize {
    pane.chunks.iter().map(|chunk| chunk.bytes).sum::<usize>() + pane.values.len()
}

impl Large {
    async fn spool(self, grouping: &mut StoredGrouping) -> Result<Batch, StageError> {
        let (mut spool, mut bytes) = (Spool::new().await?, 0);
        let ends_page = |chunk: &Chunk| {
            bytes = if bytes < PAGE_BYTES { bytes + chunk.bytes } else { chunk.bytes };
            bytes >= PAGE_BYTES
        };
        for page in self.chunks.split_inclusive(ends_page) {
            spool.push(grouping.read(page).await?.concat()).await?;
        }
        spool.push(self.tail).await?;
        Ok(spool.into_batch(self.head))
    }
}
