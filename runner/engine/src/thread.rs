//! The loop of one dataflow thread: step the operators, move the clock, and pass on what they report.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::Probe;
use timely::worker::Worker;
use tokio::sync::mpsc::UnboundedSender;
use weirline_model::{Node, Timestamp};

use crate::clock::{Clock, IDLE_SLEEP, TICK};
use crate::operator::{self, Bound, Edge, Handle, Time};
use crate::{Event, Signals, Watermarks};

const COUNTS_INTERVAL: Duration = IDLE_SLEEP;

pub(crate) fn run(worker: &mut Worker, nodes: Vec<Node>, signals: &Signals, events: &UnboundedSender<Event>) -> ! {
    // Nobody listens once the process is on its way out.
    let send = |event| drop(events.send(event));
    let clock = Rc::new(Cell::new(Clock::new(Instant::now(), signals.lockstep)));
    let probe = ProbeHandle::new();
    let operators = build(worker, nodes, &signals.watermarks, &clock, &probe);
    let (mut counted_at, mut started, mut finished) = (Instant::now(), false, false);
    let (mut asked, mut worked_at) = (None, Instant::now());
    loop {
        let is_idle = worked_at.elapsed() > TICK && !signals.lockstep;
        worker.step_or_park(Some(if is_idle { IDLE_SLEEP } else { TICK }));

        let now = Instant::now();
        let processed = probe.with_frontier(|frontier| Bound::of(frontier.iter()));
        let before = clock.get();
        let mut after = before.advance(now, signals.barriers.load(Ordering::Relaxed), processed.tick);
        after.committed = signals.committed.load(Ordering::Relaxed);
        clock.set(after);
        let seen = |clock: Clock| (clock.tick, clock.open, clock.in_barrier, clock.committed);
        if seen(before) != seen(after) {
            operators.iter().for_each(|operator| operator.activator.activate());
        }

        for operator in &operators {
            let mut outbox = operator.outbox.borrow_mut();
            if std::mem::take(&mut outbox.has_worked) {
                worked_at = now;
            }
            if let Some(error) = outbox.error.take() {
                send(Event::Failed { step: error.step.clone().unwrap_or_else(|| operator.step.clone()), error });
            }
        }
        if operators.iter().all(|operator| operator.outbox.borrow().snapshot.is_some()) {
            let take = |operator: &Handle| {
                let (counts, snapshot) = operator.outbox.borrow_mut().snapshot.take()?;
                Some((operator.name.clone(), counts, snapshot))
            };
            send(Event::Snapshot { stages: operators.iter().filter_map(take).collect() });
        }
        // A stage that has not passed the last barrier yet may be asking for that one.
        let epoch = after.tick.epoch();
        if processed.tick.epoch() == epoch
            && asked < Some(epoch)
            && operators.iter().any(|operator| operator.outbox.borrow().wants_checkpoint)
        {
            asked = Some(epoch);
            send(Event::CheckpointWanted { epoch });
        }
        if !started && records_read(&operators) > 0 {
            started = true;
            tracing::info!(thread = worker.index(), "first record");
        }
        if !finished && processed.watermark == Timestamp::MAX {
            finished = true;
            tracing::info!(thread = worker.index(), read = records_read(&operators), "finished");
            send(Event::Finished);
        }
        if now >= counted_at + COUNTS_INTERVAL {
            counted_at = now;
            let counts = |operator: &Handle| (operator.name.clone(), operator.outbox.borrow().counts.clone());
            let in_the_way = operators.iter().find(|operator| operator.outbox.borrow().is_in_the_way);
            let (stages, in_the_way) = (operators.iter().map(counts).collect(), in_the_way.map(|it| it.step.clone()));
            send(Event::Counts { thread: worker.index(), stages, in_the_way });
        }
    }
}

fn records_read(operators: &[Handle]) -> u64 {
    let sources = operators.iter().filter(|operator| operator.is_source);
    sources.map(|source| source.outbox.borrow().counts.outputs.iter().sum::<u64>()).sum()
}

/// Ticks and watermarks flow downstream, so the probe needs to watch only the nodes that nothing consumes.
fn build(
    worker: &mut Worker,
    nodes: Vec<Node>,
    watermarks: &Watermarks,
    clock: &Rc<Cell<Clock>>,
    probe: &ProbeHandle<Time>,
) -> Vec<Handle> {
    let consumed: Vec<usize> = nodes.iter().flat_map(|node| &node.inputs).map(|(node, _)| *node).collect();
    worker.dataflow::<u64, _, _>(|outer| {
        outer.iterative::<i64, _, _>(|scope| {
            let mut outputs: Vec<Vec<Edge>> = Vec::new();
            let mut handles = Vec::new();
            for (index, node) in nodes.into_iter().enumerate() {
                let inputs = node.inputs.iter().map(|&(node, output)| outputs[node][output].clone()).collect();
                let watermark = watermarks.get(&node.name).copied().unwrap_or(Timestamp::MIN);
                let (handle, edges) = operator::build(scope, node, watermark, inputs, Rc::clone(clock));
                if !consumed.contains(&index) {
                    edges[0].clone().probe_with(probe);
                }
                outputs.push(edges);
                handles.push(handle);
            }
            handles
        })
    })
}
