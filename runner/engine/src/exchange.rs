//! Moves batches along edges: by reference between threads, and as Arrow IPC between processes.

use std::cell::OnceCell;
use std::io::Write;

use arrow::buffer::Buffer;
use timely::Accountable;
use timely::bytes::arc::Bytes;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};
use weirline_model::{Batch, Share, ipc};

#[derive(Clone, Default)]
pub(crate) struct Parcel {
    pub batch: Option<Batch>,
    /// timely asks for the length before it asks for the bytes.
    encoded: OnceCell<Vec<u8>>,
}

impl Parcel {
    pub fn new(batch: Batch) -> Self {
        Self { batch: Some(batch), encoded: OnceCell::new() }
    }

    fn encoded(&self) -> &[u8] {
        self.encoded.get_or_init(|| {
            let batch = self.batch.clone().expect("only full parcels are sent");
            let mut bytes = Vec::new();
            ipc::pack(batch).and_then(|packed| ipc::encode(&packed, &mut bytes)).expect("every batch can be encoded");
            bytes
        })
    }
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        self.batch.as_ref().map_or(0, Batch::len) as i64
    }
}

impl ContainerBytes for Parcel {
    fn from_bytes(bytes: Bytes) -> Self {
        // Copied, because a batch that is kept in state would pin timely's whole receive buffer.
        Self::new(ipc::decode(Buffer::from_slice_ref(&bytes[..])).expect("a peer sends what `into_bytes` wrote"))
    }

    fn length_in_bytes(&self) -> usize {
        self.encoded().len()
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        writer.write_all(self.encoded()).expect("timely made room for `length_in_bytes`");
    }
}

/// Sends each row to the thread that owns its key group.
pub(crate) struct ByKeyGroup;

impl Distributor<Parcel> for ByKeyGroup {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        at: &Stamp<T>,
        threads: &mut [P],
    ) {
        let Some(batch) = parcel.batch.take() else { return };
        let groups = batch.key_groups.as_ref().expect("the input of a keyed stage has key groups");
        let mut rows_by_thread = vec![Vec::new(); threads.len()];
        for (row, group) in groups.values().iter().enumerate() {
            rows_by_thread[Share::owner(*group, threads.len())].push(row as u32);
        }
        for (rows, thread) in rows_by_thread.into_iter().zip(threads).filter(|(rows, _)| !rows.is_empty()) {
            let part = batch.take(&rows.into()).expect("a part of a batch fits in a batch");
            Message::push_at(&mut Parcel::new(part), at.clone(), thread);
        }
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}
