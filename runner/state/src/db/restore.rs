//! Makes a new Db out of the checkpoints of earlier ones, with one request for each of them.
//!
//! The clone, with its projections and their union, happens in memory. A Db has no ancestors to keep alive, because SSTs
//! lie in one folder and the job's manifest names them. So the hundredth restart costs what the first does.

use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use slatedb::CloneSourceSpec;
use slatedb::admin::Admin;
use weirline_model::{KeyGroup, StageError};
use xxhash_rust::xxh3::xxh3_64;

use super::files::Files;
use super::{ROOT, failed, manifest_path};
use crate::manifest::{TABLES, TableCheckpoint};
use crate::{Error, JobStore};

/// Leaves the Db at [`ROOT`]. Each of the `parts` comes with the key groups to take from it.
pub(super) async fn restore(
    store: &JobStore,
    files: &Files,
    parts: &[(TableCheckpoint, Range<KeyGroup>)],
) -> Result<(), StageError> {
    let sources = parts.iter().enumerate().map(|(nth, (part, groups))| async move {
        let root = format!("source-{nth}");
        load(store, files, part, &root).await?;
        let bound = |group: KeyGroup| Bytes::copy_from_slice(&group.to_be_bytes());
        let range = (Bound::Included(bound(groups.start)), Bound::Excluded(bound(groups.end)));
        Ok::<_, StageError>(CloneSourceSpec::new(root).with_projection_range(range))
    });
    let mut sources = try_join_all(sources).await?.into_iter();
    let Some(first) = sources.next() else { return Ok(()) };
    let admin = admin(files, ROOT);
    let clone = sources.fold(admin.create_clone_builder_from_source(first), |clone, source| clone.with_source(source));
    clone.build().await.map_err(failed)?;

    let manifest = admin.read_manifest(None).await.map_err(failed)?;
    let views = manifest.iter().flat_map(|manifest| manifest.all_sst_views());
    let live = views.map(|view| format!("{}.sst", view.sst.id.value())).collect();
    parts.iter().for_each(|(part, _)| files.inherit(&part.files, &live));
    Ok(())
}

pub(super) fn admin(files: &Files, root: &str) -> Admin {
    Admin::builder(root, Arc::new(files.clone())).build()
}

/// Puts the Db of a checkpoint at `root`.
async fn load(store: &JobStore, files: &Files, part: &TableCheckpoint, root: &str) -> Result<(), StageError> {
    let name = format!("{TABLES}/{}", part.manifest);
    let bytes = store.read(&name).await?.ok_or_else(|| store.damaged(&name, "it is missing"))?;
    if xxh3_64(&bytes) != part.checksum {
        return Err(store.damaged(&name, "it does not match its checksum").into());
    }
    let unreadable = || StageError::from(store.damaged(&name, "a newer runner may have written it"));
    let bytes = without_ancestors(bytes.into()).ok_or_else(unreadable)?;
    files.memory.put(&manifest_path(root, 1), bytes.into()).await.map_err(Error::from)?;
    let manifest = admin(files, root).read_manifest(None).await.ok().flatten();
    let manifest = manifest.filter(|manifest| manifest.external_dbs().is_empty()).ok_or_else(unreadable)?;
    // Even without a log, a Db starts by writing an empty file of it, which a clone looks for.
    for id in manifest.replay_after_wal_id() + 1..manifest.next_wal_sst_id() {
        let fence = Path::from(format!("{root}/wal/{id:020}.sst"));
        files.memory.put(&fence, Bytes::new().into()).await.map_err(Error::from)?;
    }
    Ok(())
}

/// Drops `external_dbs` from a manifest, for which SlateDB has no call. A manifest is two bytes of version and a
/// FlatBuffer, in which a field is absent if its slot in the table's vtable is zero. Slots never move.
fn without_ancestors(mut manifest: Vec<u8>) -> Option<Vec<u8>> {
    const EXTERNAL_DBS: usize = 6;
    let buffer = manifest.get_mut(2..)?;
    let number_at = |at: usize| Some(i32::from_le_bytes(*buffer.get(at..)?.first_chunk()?) as isize);
    let table = usize::try_from(number_at(0)?).ok()?;
    let vtable = table.checked_add_signed(-number_at(table)?)?;
    *buffer.get_mut(vtable + EXTERNAL_DBS..)?.first_chunk_mut()? = [0, 0];
    Some(manifest)
}
