//! The one task that writes to a Db. It holds back the writes of an epoch until the checkpoint of the one before has
//! begun, so a checkpoint has all writes from before its barrier and none from after, and no stage waits for it.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use slatedb::config::{CheckpointOptions, CheckpointScope};
use slatedb::{CheckpointHandle, WriteBatch};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use weirline_model::StageError;

use super::{Handle, StageId, Writes, failed, stored_key};

/// SlateDB applies backpressure only between batches.
const BATCH_BYTES: usize = 256 << 10;

type Reply<T> = oneshot::Sender<Result<T, StageError>>;

pub(super) enum Command {
    Write(Write),
    /// All writes of the current epoch have been sent. The reply is `None` if the last checkpoint still stands.
    EndEpoch(Reply<Option<CheckpointHandle>>),
}

pub(super) struct Write {
    pub epoch: u64,
    pub stage: StageId,
    pub writes: Arc<Writes>,
    pub reply: Reply<()>,
}

/// After an error, which may have lost writes, it answers everything with that error.
pub(super) async fn run(db: Handle, mut epoch: u64, mut commands: UnboundedReceiver<Command>) {
    let (mut health, mut has_changed, mut waiting) = (Ok(()), true, Vec::new());
    while let Some(command) = commands.recv().await {
        match command {
            Command::Write(write) => waiting.push(write),
            Command::EndEpoch(reply) => {
                let begun = match health.clone() {
                    Ok(()) if mem::take(&mut has_changed) || db.files.has_obsolete() => begin(&db).await.map(Some),
                    health => health.map(|()| None),
                };
                let _ = reply.send(begun);
                epoch += 1;
            }
        }
        for write in waiting.extract_if(.., |write| write.epoch <= epoch) {
            if health.is_ok() {
                (health, has_changed) = (apply(&db, &write).await, true);
            }
            let _ = write.reply.send(health.clone());
        }
    }
}

async fn begin(db: &Handle) -> Result<CheckpointHandle, StageError> {
    let options = CheckpointOptions::default();
    db.with(|db| async move { db.begin_checkpoint(CheckpointScope::All, &options).await.map_err(failed) }).await
}

async fn apply(db: &Handle, Write { stage, writes, .. }: &Write) -> Result<(), StageError> {
    db.with(|db| async move {
        let mut writes = writes.iter().peekable();
        while writes.peek().is_some() {
            let (mut batch, mut bytes) = (WriteBatch::new(), 0);
            while let Some((key, value)) = writes.next_if(|_| bytes < BATCH_BYTES) {
                bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
                match value {
                    Some(value) => batch.put_bytes(stored_key(*stage, key), value.clone()),
                    None => batch.delete(stored_key(*stage, key)),
                }
            }
            db.write(batch).await.map_err(failed)?;
        }
        Ok(())
    })
    .await
}
