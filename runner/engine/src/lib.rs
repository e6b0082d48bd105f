//! Runs stages on timely dataflow. No other crate knows timely.
//!
//! timely supplies exchange and progress tracking. Its timestamp is a pair of a [`clock::Tick`] and a watermark, so one
//! frontier tells an operator both whether a barrier has arrived and what its input watermark is.
//!
//! A dataflow is crash-only: it runs until its process ends, and after any failure the job starts a new process.

mod clock;
mod connection;
mod exchange;
mod operator;
mod thread;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::{AllocatorBuilder, ProcessBuilder};
use timely::communication::{Hooks, WorkerGuards};
use timely::{WorkerConfig, execute::execute_from};
use tokio::sync::mpsc::UnboundedSender;
use weirline_model::{Counts, Node, Share, Snapshot, StageError, Timestamp};

pub use connection::Connection;

/// What the threads of a dataflow tell its owner. Counts start at zero with the dataflow.
#[derive(Debug)]
pub enum Event {
    /// Sent a few times a second.
    Counts {
        thread: usize,
        stages: Vec<(String, Counts)>,
        /// The first step that a barrier is waiting for.
        in_the_way: Option<String>,
    },
    /// A thread's state at the last barrier.
    Snapshot {
        stages: Vec<(String, Counts, Snapshot)>,
    },
    /// A stage is waiting for the barrier that will end `epoch`.
    CheckpointWanted {
        epoch: u64,
    },
    /// Every stage on every thread of the job has emitted all that it will. The next barrier is the final one.
    Finished,
    Failed {
        step: String,
        error: StageError,
    },
    /// The connection to another worker broke.
    PeerLost {
        peer: usize,
        error: io::Error,
    },
}

/// Those of a restored checkpoint, by the names of nodes.
pub type Watermarks = std::collections::BTreeMap<String, Timestamp>;

/// What the owner of a dataflow tells its threads.
#[derive(Default)]
struct Signals {
    lockstep: bool,
    watermarks: Watermarks,
    barriers: AtomicU64,
    committed: AtomicU64,
}

/// This process's threads of a job.
pub struct Dataflow {
    signals: Arc<Signals>,
    threads: Vec<std::thread::Thread>,
}

impl Dataflow {
    /// `peers` has a connection for each worker, and `None` in this one's place. `build` must give the same nodes, in
    /// the same order, on every thread of every worker. Stages do their I/O on the caller's tokio runtime.
    pub fn start(
        peers: Vec<Option<Connection>>,
        threads: usize,
        lockstep: bool,
        watermarks: Watermarks,
        build: impl Fn(Share) -> Vec<Node> + Send + Sync + 'static,
        events: UnboundedSender<Event>,
    ) -> io::Result<Self> {
        let process = peers.iter().position(Option::is_none).ok_or_else(|| io::Error::other("no place among peers"))?;
        let sockets = peers.into_iter().enumerate().map(|(peer, link)| Some(link?.into_stream(peer, events.clone())));
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
        let (builders, network) =
            initialize_networking_from_sockets(local, sockets.collect(), process, threads, hooks)?;

        let signals = Arc::new(Signals { lockstep, watermarks, ..Signals::default() });
        let (runtime, shared) = (tokio::runtime::Handle::current(), Arc::clone(&signals));
        let builders = builders.into_iter().map(AllocatorBuilder::Tcp).collect();
        let guards: WorkerGuards<()> =
            execute_from(builders, Box::new(network), WorkerConfig::default(), move |worker| {
                let _runtime = runtime.enter();
                let nodes = build(Share { index: worker.index(), threads: worker.peers() });
                thread::run(worker, nodes, &shared, &events)
            })
            .map_err(io::Error::other)?;

        let threads = guards.guards().iter().map(|guard| guard.thread().clone()).collect();
        // Dropping the guards would wait for threads that never end.
        std::mem::forget(guards);
        Ok(Self { signals, threads })
    }

    /// Starts a barrier, which completes once every worker has started it. Each thread then sends an
    /// [`Event::Snapshot`], and only after all of those may the next one start.
    pub fn barrier(&self) {
        self.signal(&self.signals.barriers);
    }

    /// Tells the stages that the checkpoint of the last barrier is committed.
    pub fn committed(&self) {
        self.signal(&self.signals.committed);
    }

    fn signal(&self, count: &AtomicU64) {
        count.fetch_add(1, Ordering::Relaxed);
        self.threads.iter().for_each(std::thread::Thread::unpark);
    }
}
