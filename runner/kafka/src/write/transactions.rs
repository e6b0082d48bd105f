//! Writes each record exactly once, however often and by whomever it is asked to.
//!
//! Records come from committed checkpoints, numbered within their shard, so every attempt agrees on them. A transaction
//! holds some records and a marker that counts them. A writer first takes over the shard's transactional id, which ends
//! any open transaction and fences all other writers, and only then reads the marker and goes on from there. So even a
//! stale attempt that takes the id back cannot double a record. It stops once it sees a marker of a later attempt.

use std::collections::BTreeMap;
use std::thread;

use rdkafka::producer::Producer as _;

use super::progress::{self, Marker};
use super::{Destination, Failure, Producer, Record};
use crate::client::{self, SKIP_VARIABLE, TIMEOUT};

pub type Shard = u16;

pub struct Identity {
    /// The same for all attempts of a job's step, and for nothing else.
    pub name: String,
    pub attempt: u64,
}

pub struct Publisher {
    destination: Destination,
    identity: Identity,
    /// How many records each is known to have.
    shards: BTreeMap<Shard, u64>,
    /// For all shards or for none.
    open: BTreeMap<Shard, (Producer, Marker)>,
}

impl Publisher {
    /// All `shards` are taken over together, because a transaction that is open on one hides the markers of the others.
    pub fn new(destination: Destination, identity: Identity, shards: BTreeMap<Shard, u64>) -> Self {
        Self { destination, identity, shards, open: BTreeMap::new() }
    }

    pub fn connect(&mut self) -> Result<(), String> {
        let Self { destination, identity, shards, open } = self;
        destination.persist(|| take_over(destination, identity, shards, open))
    }

    /// Lets go of all other shards.
    pub fn keep_only(&mut self, kept: Shard) {
        self.shards.retain(|shard, _| *shard == kept);
        self.open.extract_if(.., |shard, _| *shard != kept).for_each(client::discard);
    }

    /// Publishes in one transaction those of `records` that are not yet. All before number `first` must be.
    pub fn publish(&mut self, shard: Shard, first: u64, records: &[Record]) -> Result<(), String> {
        let Self { destination, identity, shards, open } = self;
        let progress = progress::topic_for(&destination.topic);
        let next = Marker { published: first + records.len() as u64, attempt: identity.attempt };
        shards.entry(shard).and_modify(|known| *known = next.published.max(*known));
        destination.persist(|| {
            take_over(destination, identity, shards, open)?;
            let (producer, marker) = open.get_mut(&shard).ok_or_else(|| Failure::Final(format!("no shard {shard}")))?;
            if marker.published >= next.published {
                return Ok(());
            }
            let result = if marker.published < first && !client::may_skip(&progress) {
                Err(format!(
                    "its progress topic has lost a marker, so the last checkpoint's records may be there already. To \
                     write them anyway, set the environment variable {SKIP_VARIABLE}={progress} for the workers"
                ))
            } else {
                let unpublished = &records[marker.published.saturating_sub(first) as usize..];
                transact(destination, producer, unpublished, &identity.id(shard), next)
            };
            match result {
                Ok(()) => *marker = next,
                // Whether it was committed all the same, the marker will tell.
                Err(_) => client::discard(std::mem::take(open)),
            }
            Ok(result?)
        })
    }
}

impl Identity {
    fn id(&self, shard: Shard) -> String {
        format!("{}-{shard}", self.name)
    }
}

fn take_over(
    destination: &Destination,
    identity: &Identity,
    shards: &BTreeMap<Shard, u64>,
    open: &mut BTreeMap<Shard, (Producer, Marker)>,
) -> Result<(), Failure> {
    if !open.is_empty() {
        return Ok(());
    }
    let config = destination.producer_config()?;
    let ids: Vec<_> = shards.keys().map(|shard| identity.id(*shard)).collect();
    let fence = |id: &String| {
        let producer: Producer = client::create(config.clone().set("transactional.id", id))?;
        producer.init_transactions(TIMEOUT * 2).map_err(|error| format!("the transactional id `{id}`: {error}"))?;
        Ok(producer)
    };
    let producers: Result<Vec<_>, String> = thread::scope(|scope| {
        let fencing: Vec<_> = ids.iter().map(|id| scope.spawn(|| fence(id))).collect();
        fencing.into_iter().map(|one| one.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    let producers = producers?;
    let markers = progress::read(&destination.settings, &progress::topic_for(&destination.topic), &ids)?;
    if markers.values().any(|marker| marker.attempt > identity.attempt) {
        return Err(Failure::Final(format!("a later attempt has taken over writing to `{}`", destination.topic)));
    }
    let markers = ids.iter().map(|id| markers.get(id).copied().unwrap_or_default());
    if markers.clone().zip(shards.values()).any(|(marker, known)| marker.published > *known) {
        return Err(Failure::Final(format!(
            "the job has written more to `{}` than its checkpoint knows of, so its state is an old copy; put the newest \
             back, or start a new job",
            destination.topic
        )));
    }
    open.extend(shards.keys().copied().zip(producers.into_iter().zip(markers)));
    Ok(())
}

fn transact(to: &Destination, producer: &Producer, records: &[Record], id: &str, marker: Marker) -> Result<(), String> {
    let marker = serde_json::to_vec(&marker).map_err(|error| error.to_string())?;
    producer.begin_transaction().map_err(|error| error.to_string())?;
    // The marker goes last, so that the progress topic is seldom left with an open transaction.
    let marker = [Record { key: Some(id.as_bytes()), value: Some(&marker), headers: None }];
    let sent = to.deliver(producer, &to.topic, records);
    if let Err((_, cause)) = sent.and_then(|()| to.deliver(producer, &progress::topic_for(&to.topic), &marker)) {
        // Only so that readers need not wait for the next try, which aborts it too.
        let _ = producer.abort_transaction(TIMEOUT);
        return Err(cause);
    }
    producer.commit_transaction(TIMEOUT * 2).map_err(|error| producer.context().explain(error))
}
