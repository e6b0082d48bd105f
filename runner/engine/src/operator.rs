//! A stage as a timely operator.
//!
//! The operator keeps one time for all its outputs. Its tick is the earliest at which input is waiting or may come, and
//! enters a new epoch only after the stage's snapshot. Its watermark is that of the input, held back by the stage.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use timely::dataflow::channels::pact::{DistributorPact, ParallelizationContract, Pipeline};
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{Scope, Stream};
use timely::order::Product;
use timely::scheduling::{Activator, SyncActivator};
use weirline_model::{Batch, Counts, Node, Now, Output, Snapshot, Stage, StageError, Timestamp};

use crate::clock::{Clock, Tick};
use crate::exchange::{ByKeyGroup, Parcel};

const QUEUE_BATCHES: usize = 256;
const QUEUE_BYTES: usize = 4 << 20;

/// A tick and a watermark.
pub(crate) type Time = Product<u64, i64>;
pub(crate) type Edge<'scope> = Stream<'scope, Time, Parcel>;

/// A lower bound on the ticks and watermarks of what is still to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bound {
    pub tick: Tick,
    pub watermark: Timestamp,
}

impl Bound {
    const END: Self = Self { tick: Tick(u64::MAX), watermark: Timestamp::MAX };

    pub fn of<'a>(times: impl IntoIterator<Item = &'a Time>) -> Self {
        let bound = |time: &Time| Self { tick: Tick(time.outer), watermark: Timestamp(time.inner).max(Timestamp::MIN) };
        times.into_iter().map(bound).fold(Self::END, Self::meet)
    }

    fn meet(self, other: Self) -> Self {
        Self { tick: self.tick.min(other.tick), watermark: self.watermark.min(other.watermark) }
    }
}

/// What an operator leaves for its thread's loop.
#[derive(Default)]
pub(crate) struct Outbox {
    pub counts: Counts,
    pub snapshot: Option<(Counts, Snapshot)>,
    pub error: Option<StageError>,
    pub wants_checkpoint: bool,
    /// Whether a call has begun since the loop last looked.
    pub has_worked: bool,
    pub is_in_the_way: bool,
}

pub(crate) struct Handle {
    pub step: String,
    pub name: String,
    pub is_source: bool,
    pub outbox: Rc<RefCell<Outbox>>,
    pub activator: Activator,
}

/// Adds a node's operator, whose output starts at `watermark`. A sink gets one output that carries nothing, so that the probe can follow it.
pub(crate) fn build<'scope>(
    scope: Scope<'scope, Time>,
    mut node: Node,
    watermark: Timestamp,
    inputs: Vec<Edge<'scope>>,
    clock: Rc<Cell<Clock>>,
) -> (Handle, Vec<Edge<'scope>>) {
    let mut builder = OperatorBuilder::new(node.name.clone(), scope);
    let address = builder.operator_info().address;
    let activator = scope.activator_for(Rc::clone(&address));
    let waker = Waker::from(Arc::new(Activate(scope.worker().sync_activator_for(address.to_vec()))));

    node.stage.attach(waker.clone());
    let outputs = node.outputs + usize::from(node.late.is_some());

    let connect = |edge| match node.keyed {
        true => receiver(&mut builder, edge, DistributorPact(|_| ByKeyGroup)),
        false => receiver(&mut builder, edge, Pipeline),
    };
    let mut receivers: Vec<_> = inputs.into_iter().map(connect).collect();
    let (mut ports, edges): (Vec<_>, Vec<_>) = (0..outputs.max(1)).map(|_| builder.new_output::<Parcel>()).unzip();

    let counts = Counts { input: 0, outputs: vec![0; outputs] };
    let outbox = Rc::new(RefCell::new(Outbox { counts, ..Outbox::default() }));
    let (step, name, is_source) = (node.step, node.name, receivers.is_empty());
    let handle = Handle { step, name, is_source, outbox: Rc::clone(&outbox), activator: activator.clone() };
    let mut driver = Driver {
        work: Work::Idle(node.stage),
        bounded: node.bounded,
        barrier: Rc::default(),
        queue: VecDeque::new(),
        time: Bound { tick: Tick(0), watermark },
        waker,
        outbox,
    };

    builder.build(move |mut capabilities: Vec<Capability<Time>>| {
        move |frontiers| {
            receivers.iter_mut().for_each(|receive| receive(&mut driver.queue));
            let upstream =
                frontiers.iter().map(|input| Bound::of(input.frontier().iter())).fold(Bound::END, Bound::meet);
            let has_more = driver.run(upstream, clock.get(), &mut |port, batch| {
                ports[port].activate().give(&capabilities[port], &mut Parcel::new(batch));
            });
            if has_more {
                activator.activate();
            }
            let time = Product::new(driver.time.tick.0, driver.time.watermark.0);
            capabilities.iter_mut().for_each(|capability| capability.downgrade(&time));
        }
    });
    (handle, edges)
}

type Queue = VecDeque<(Bound, Batch)>;

fn receiver<'scope>(
    builder: &mut OperatorBuilder<'scope, Time>,
    edge: Edge<'scope>,
    pact: impl ParallelizationContract<Time, Parcel>,
) -> Box<dyn FnMut(&mut Queue)> {
    let mut input = builder.new_input(edge, pact);
    Box::new(move |queue| {
        input.for_each(|time, parcel| {
            queue.extend(parcel.batch.take().map(|batch| (Bound::of(time.stamp().iter()), batch)))
        });
    })
}

struct Activate(SyncActivator);

impl Wake for Activate {
    fn wake(self: Arc<Self>) {
        // It fails only if the thread is gone.
        let _ = self.0.activate();
    }
}

enum Call {
    Process(Box<Batch>),
    Produce,
    Checkpoint,
}

type Returned = (Box<dyn Stage>, Output, Result<Option<Snapshot>, StageError>);

enum Work {
    Idle(Box<dyn Stage>),
    /// Waiting to produce delays nobody else, but a stage that is slow to take its input must slow the sources.
    Waiting {
        call: LocalBoxFuture<'static, Returned>,
        holds_tick: bool,
    },
    Failed,
}

struct Driver {
    work: Work,
    bounded: bool,
    barrier: Rc<Cell<bool>>,
    queue: Queue,
    /// The time of the outputs.
    time: Bound,
    waker: Waker,
    outbox: Rc<RefCell<Outbox>>,
}

impl Driver {
    /// Does what can be done now, but produces only once, so that downstream takes each batch while it is in the
    /// processor's cache. Returns whether there is more to produce.
    fn run(&mut self, upstream: Bound, clock: Clock, emit: &mut impl FnMut(usize, Batch)) -> bool {
        let reached = upstream.tick.min(clock.tick);
        if clock.lockstep && reached <= self.time.tick {
            return false;
        }
        let mut produced = false;
        self.barrier.set(self.barrier_is_ahead(clock));
        loop {
            let input =
                self.queue.iter().fold(Bound { tick: reached, ..upstream }, |bound, (time, _)| bound.meet(*time));
            let at_barrier = input.tick.epoch() > self.time.tick.epoch();
            let now = Now {
                watermark: input.watermark,
                epoch: self.time.tick.epoch(),
                committed: clock.committed,
                step: clock.lockstep.then_some(reached.0),
            };
            match std::mem::replace(&mut self.work, Work::Failed) {
                Work::Failed => return false,
                Work::Waiting { mut call, holds_tick } => {
                    match call.poll_unpin(&mut Context::from_waker(&self.waker)) {
                        Poll::Ready(returned) => self.complete(returned, emit),
                        Poll::Pending => {
                            let is_same_epoch = reached.epoch() == self.time.tick.epoch();
                            if !holds_tick && !clock.lockstep && is_same_epoch && self.has_room() {
                                self.time.tick = reached;
                            }
                            self.outbox.borrow_mut().is_in_the_way = self.barrier.get();
                            self.work = Work::Waiting { call, holds_tick };
                            return false;
                        }
                    }
                }
                Work::Idle(stage) => {
                    let ready = stage.is_ready(now);
                    if !(at_barrier || clock.lockstep && ready) {
                        self.time.tick = self.time.tick.max(input.tick);
                        let watermark = input.watermark.min(stage.hold());
                        // A stage that has yet to take its snapshot must not act on a watermark that no snapshot has.
                        let is_early = clock.in_barrier && !self.barrier_is_ahead(clock);
                        if !is_early && (!self.bounded || watermark > Timestamp::END_OF_GLOBAL_WINDOW) {
                            self.time.watermark = self.time.watermark.max(watermark);
                        }
                    }
                    if let Some((_, batch)) = self.queue.pop_front() {
                        self.start(stage, Call::Process(Box::new(batch)), now);
                    } else if at_barrier {
                        self.start(stage, Call::Checkpoint, now);
                    } else if ready && clock.open && !produced {
                        produced = true;
                        self.start(stage, Call::Produce, now);
                    } else {
                        self.outbox.borrow_mut().wants_checkpoint = stage.wants_checkpoint(now);
                        self.work = Work::Idle(stage);
                        return ready && clock.open;
                    }
                }
            }
        }
    }

    fn barrier_is_ahead(&self, clock: Clock) -> bool {
        clock.tick.epoch() > self.time.tick.epoch()
    }

    /// A little input may wait for a call without slowing the sources, or one long bundle would stop every thread.
    fn has_room(&self) -> bool {
        let columns = self.queue.iter().flat_map(|(_, batch)| batch.rows.columns());
        self.queue.len() < QUEUE_BATCHES
            && columns.flat_map(|column| column.to_data().get_slice_memory_size()).sum::<usize>() < QUEUE_BYTES
    }

    fn start(&mut self, mut stage: Box<dyn Stage>, call: Call, now: Now) {
        let mut outbox = self.outbox.borrow_mut();
        outbox.has_worked = true;
        if let Call::Process(batch) = &call {
            outbox.counts.input += batch.len() as u64;
        }
        let holds_tick = !matches!(call, Call::Produce);
        let mut output = Output::new(Rc::clone(&self.barrier));
        let call = async move {
            let result = match call {
                Call::Process(batch) => stage.process(*batch, now, &mut output).await.map(|()| None),
                Call::Produce => stage.produce(now, &mut output).await.map(|()| None),
                Call::Checkpoint => stage.checkpoint(&mut output).await.map(Some),
            };
            (stage, output, result)
        };
        self.work = Work::Waiting { call: call.boxed_local(), holds_tick };
    }

    fn complete(&mut self, (stage, output, result): Returned, emit: &mut impl FnMut(usize, Batch)) {
        let mut outbox = self.outbox.borrow_mut();
        outbox.is_in_the_way = false;
        let snapshot = match result {
            Ok(snapshot) => snapshot,
            Err(error) => return outbox.error = Some(error),
        };
        for (port, batch) in output.batches {
            outbox.counts.outputs[port] += batch.len() as u64;
            emit(port, batch);
        }
        if let Some(mut snapshot) = snapshot {
            snapshot.watermark.get_or_insert(self.time.watermark);
            outbox.wants_checkpoint = false;
            outbox.snapshot = Some((outbox.counts.clone(), snapshot));
            self.time.tick = Tick::first_of(self.time.tick.epoch() + 1);
        }
        self.work = Work::Idle(stage);
    }
}
