//! The manifest protocol, which lets at most one attempt move a job forward.
//!
//! Manifests are numbered, and each is written with create-if-absent. An attempt claims the store by writing the next
//! one, which takes the number that the previous attempt needs for its next commit. Clean-up frees old numbers again,
//! so a write counts only once its writer has seen that no higher manifest exists.

use std::sync::{Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use crate::clean_up::Garbage;
use crate::manifest::Manifest;
use crate::{Error, Job, JobStore};

const FOLDER: &str = "manifests";

/// An attempt's right to commit.
#[derive(Debug)]
pub struct Ledger {
    store: JobStore,
    number: u64,
    manifest: Manifest,
    garbage: Mutex<Garbage>,
}

impl Ledger {
    /// Where the job stands, without disturbing the attempt that has it.
    pub async fn peek(store: &JobStore) -> Result<Option<Job>, Error> {
        Ok(last(store).await?.map(|(_, manifest)| manifest.job))
    }

    /// Fences all earlier attempts, unless one is of a later pod set.
    pub async fn claim(store: JobStore, pod_set: u32) -> Result<Self, Error> {
        let (number, job) = match last(&store).await? {
            None => (1, Job::unstarted()),
            Some((last, manifest)) if manifest.pod_set <= pod_set => (last + 1, manifest.job),
            Some(_) => return Err(Error::Fenced),
        };
        let manifest = Manifest { attempt: number, writer: Uuid::new_v4(), pod_set, job };
        append(&store, number, &manifest).await?;
        if store.create(&name(number), &manifest).await? {
            return Err(if is_last(&store, number).await? { Error::NoConditionalWrites } else { Error::Fenced });
        }
        Ok(Self { store, number, manifest, garbage: Mutex::default() })
    }

    /// The fencing token. A later attempt has a greater one.
    pub fn attempt(&self) -> u64 {
        self.manifest.attempt
    }

    /// The name under which this attempt may store the job's pipeline.
    pub fn pipeline_document(&self) -> String {
        format!("pipeline-{}.json", self.attempt())
    }

    pub fn job(&self) -> &Job {
        &self.manifest.job
    }

    /// When this returns `Ok`, every later attempt starts from `job` or a successor, so its output may be published.
    pub async fn commit(&mut self, job: Job) -> Result<(), Error> {
        let manifest = Manifest { job, ..self.manifest.clone() };
        loop {
            let earlier = append(&self.store, self.number + 1, &manifest).await?;
            let written = earlier.as_ref().unwrap_or(&manifest);
            self.garbage().note_commit(&self.job().checkpoint, &written.job.checkpoint);
            self.number += 1;
            match earlier {
                Some(earlier) => self.manifest = earlier,
                None => break,
            }
        }
        self.manifest = manifest;
        Ok(())
    }

    /// Deletes older manifests, and the state that neither the last commit needs, nor one after the barrier that ended
    /// `epoch` may need. At the job's end, that is `u64::MAX`.
    pub async fn clean_up(&self, epoch: u64) -> Result<(), Error> {
        let (store, plan) = (&self.store, self.garbage().plan(self.attempt(), epoch));
        let (mut files, manifests) = futures::try_join!(plan.find(store, &self.job().checkpoint), numbers(store))?;
        files.extend(manifests.into_iter().filter(|number| *number < self.number).map(name));
        store.delete(files).await?;
        if let Err(error) = plan.remove_unfinished_uploads(store).await {
            tracing::warn!("unfinished files are left in the job's store: {error}");
        }
        self.garbage().note_done(&plan);
        Ok(())
    }

    fn garbage(&self) -> MutexGuard<'_, Garbage> {
        self.garbage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives the writer's other manifest, if a commit that was interrupted has taken the number.
async fn append(store: &JobStore, number: u64, manifest: &Manifest) -> Result<Option<Manifest>, Error> {
    let mut found = None;
    if !store.create(&name(number), manifest).await? {
        let own = store.get::<Manifest>(&name(number)).await?.filter(|found| found.writer == manifest.writer);
        found = Some(own.ok_or(Error::Fenced)?);
    }
    if is_last(store, number).await? { Ok(found.filter(|found| found != manifest)) } else { Err(Error::Fenced) }
}

async fn last(store: &JobStore) -> Result<Option<(u64, Manifest)>, Error> {
    let number = match numbers(store).await?.into_iter().max() {
        Some(number) => number,
        None if !has_pipeline(store).await? => return Ok(None),
        // A rival may have started the job since the first look.
        None => numbers(store).await?.into_iter().max().ok_or_else(|| store.damaged(FOLDER, "it is missing"))?,
    };
    // If it is gone, a live attempt has just cleaned it up.
    Ok(Some((number, store.get(&name(number)).await?.ok_or(Error::Fenced)?)))
}

/// A pipeline is stored only after a claim, and from then on there is always a manifest.
async fn has_pipeline(store: &JobStore) -> Result<bool, Error> {
    let attempt_of = |name: &str| name.strip_prefix("pipeline-")?.strip_suffix(".json")?.parse::<u64>().ok();
    Ok(store.documents().await?.iter().any(|name| attempt_of(name).is_some()))
}

async fn is_last(store: &JobStore, number: u64) -> Result<bool, Error> {
    Ok(numbers(store).await?.into_iter().max() == Some(number))
}

async fn numbers(store: &JobStore) -> Result<Vec<u64>, Error> {
    let number_of = |file: &String| file.strip_suffix(".json").filter(|digits| digits.len() == 20)?.parse().ok();
    Ok(store.list(FOLDER).await?.iter().filter_map(number_of).collect())
}

fn name(number: u64) -> String {
    format!("{FOLDER}/{number:020}.json")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;
    use weirline_model::{Run, Snapshot};

    use super::*;
    use crate::StageCheckpoint;
    use crate::run_file::{self, RunName};

    fn store() -> JobStore {
        JobStore::new(Arc::new(InMemory::new()), "job".into())
    }

    async fn commit(ledger: &mut Ledger, checkpoints: u64) -> Result<(), Error> {
        ledger.commit(Job { checkpoints, ..ledger.job().clone() }).await
    }

    #[tokio::test]
    async fn a_claim_resumes_from_the_last_commit_and_fences_its_writer() {
        let store = store();
        let mut old = Ledger::claim(store.clone(), 1).await.unwrap();
        commit(&mut old, 7).await.unwrap();

        let new = Ledger::claim(store, 1).await.unwrap();
        assert_eq!(new.job().checkpoints, 7);
        assert!(new.attempt() > old.attempt());
        assert!(matches!(commit(&mut old, 8).await, Err(Error::Fenced)));
    }

    #[tokio::test]
    async fn a_stale_attempt_cannot_commit_on_a_number_that_clean_up_freed() {
        let store = store();
        let mut old = Ledger::claim(store.clone(), 1).await.unwrap();
        let mut new = Ledger::claim(store.clone(), 1).await.unwrap();
        commit(&mut new, 1).await.unwrap();
        new.clean_up(0).await.unwrap();

        assert!(matches!(commit(&mut old, 99).await, Err(Error::Fenced)));
        assert_eq!(Ledger::claim(store, 1).await.unwrap().job().checkpoints, 1);
    }

    #[tokio::test]
    async fn an_earlier_pod_set_cannot_take_the_job_back() {
        let store = store();
        let mut current = Ledger::claim(store.clone(), 2).await.unwrap();
        assert!(matches!(Ledger::claim(store, 1).await, Err(Error::Fenced)));
        commit(&mut current, 1).await.unwrap();
    }

    #[tokio::test]
    async fn a_commit_that_was_interrupted_is_not_taken_for_the_next() {
        let store = store();
        let mut ledger = Ledger::claim(store.clone(), 1).await.unwrap();
        assert!(store.create(&name(2), &ledger.manifest).await.unwrap());
        commit(&mut ledger, 7).await.unwrap();
        assert_eq!(Ledger::peek(&store).await.unwrap().unwrap().checkpoints, 7);
    }

    #[tokio::test]
    async fn a_write_whose_answer_was_lost_is_recognised_on_retry() {
        let store = store();
        let mut ledger = Ledger::claim(store.clone(), 1).await.unwrap();
        assert!(store.create(&name(2), &ledger.manifest).await.unwrap());
        commit(&mut ledger, 0).await.unwrap();
    }

    #[tokio::test]
    async fn clean_up_keeps_the_runs_that_are_or_may_become_needed() {
        let store = store();
        Ledger::claim(store.clone(), 1).await.unwrap();
        let mut ledger = Ledger::claim(store.clone(), 1).await.unwrap();
        let [dead, needed, superseded, open, rival] =
            [(1, 9), (1, 0), (2, 3), (2, 4), (3, 0)].map(|(attempt, epoch)| RunName { attempt, epoch }.fresh());
        for run in [&dead, &needed, &superseded, &open, &rival, "1-0-somebodys.json"] {
            store.objects.put(&store.path(&run_file::path(run)), "".into()).await.unwrap();
        }
        let mut job = ledger.job().clone();
        let state = Snapshot { runs: vec![Run { name: needed.clone(), key_groups: 0..1 }], ..Default::default() };
        job.checkpoint.stages.insert("Sum".into(), StageCheckpoint { state, ..Default::default() });
        ledger.commit(job).await.unwrap();
        ledger.clean_up(3).await.unwrap();

        assert_eq!(store.list(run_file::FOLDER).await.unwrap(), [&needed, "1-0-somebodys.json", &open, &rival]);
        assert_eq!(numbers(&store).await.unwrap(), [3]);
    }

    #[tokio::test]
    async fn a_damaged_or_newer_manifest_is_an_error_and_never_an_empty_start() {
        for (content, expected) in [("{\"version\":1,\"cont", "damaged"), (r#"{"version":2,"content":0}"#, "newer")] {
            let store = store();
            store.objects.put(&store.path(&name(5)), content.into()).await.unwrap();
            let message = Ledger::claim(store, 1).await.unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
