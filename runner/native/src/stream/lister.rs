//! Finds a stream's files, on the thread that owns key group 0, and sends each to the readers once.
//!
//! The table has the version of every file that was ever sent. A file that cannot be taken is left unsent and shown as a
//! stall, while the others go on.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt64Array};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use weirline_files::{Error, File, Input, Reader, SplitFile, Watcher};
use weirline_model::{
    Batch, Environment, Gauge, KEY_GROUPS, KeyGroup, Now, Output, Share, Snapshot, Stage, StageError, State, Timestamp,
    nth_key_group,
};
use weirline_plan::{FileStream, Step};

use super::{Lane, encode};
use crate::patience::{Blocked, Task};
use crate::source::Position;
use crate::values::{load, store};

const GROUP: KeyGroup = 0;
const CONCURRENT_SURVEYS: usize = 32;
const LOOKUPS: usize = 1024;

/// How much has been sent. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Sent {
    files: u64,
    splits: usize,
}

struct Watch {
    watcher: Watcher,
    blocked: Blocked,
}

type Listing = Result<Vec<File>, Error>;

enum Phase {
    /// The stream has only these files.
    Fixed(Arc<Input>),
    Starting(Box<Watch>),
    Looking(Task<(Box<Watch>, Listing)>),
    /// With the first thing that is wrong with the other files.
    Surveying(Box<Watch>, Task<Vec<Result<SplitFile, Error>>>, Option<String>),
    Done,
}

pub(super) struct Lister {
    path: String,
    files: Reader,
    threads: usize,
    state: Box<dyn State>,
    sent: Sent,
    round: u64,
    phase: Phase,
    /// The identities of the files in the last listing that are in the table, so that an idle round reads none of it.
    known: HashSet<u128>,
}

impl Lister {
    pub fn new(
        step: &Step,
        stream: &FileStream,
        files: Reader,
        gauge: Gauge,
        environment: &dyn Environment,
    ) -> Result<Self, StageError> {
        let state = environment.state(&crate::lower::before_exchange(step));
        let sent: Sent = load(&*state, GROUP)?;
        let path = stream.spec.path.clone();
        let phase = match stream.watch_interval {
            _ if !state.key_groups().contains(&GROUP) => Phase::Done,
            Some(interval) => Phase::Starting(Box::new(Watch {
                watcher: Watcher::new(&path, interval),
                blocked: Blocked::new(&gauge),
            })),
            None if sent.files == 0 => Phase::Fixed(Arc::clone(&stream.input)),
            None => Phase::Done,
        };
        Ok(Self {
            path,
            files,
            threads: environment.share().threads,
            state,
            sent,
            round: 0,
            phase,
            known: HashSet::new(),
        })
    }

    /// One batch, so that each thread hears of a round and of all its files together.
    fn send(&mut self, files: impl Iterator<Item = SplitFile>, output: &mut Output) -> Result<(), StageError> {
        self.round += 1;
        let first_group = |index| Share { index, threads: self.threads }.key_groups().start;
        let mut rows: Vec<_> = (0..self.threads).map(|index| (first_group(index), None)).collect();
        for file in files.map(Arc::new) {
            for first_split in 0..file.splits().min(KEY_GROUPS) {
                let (number, file, position) = (self.sent.files, Arc::clone(&file), Position::default());
                let lane = Lane { number, file, first_split, position, watermark: Timestamp::MIN };
                rows.push((nth_key_group(self.sent.splits + first_split), Some(encode(&lane)?)));
            }
            self.sent = Sent { files: self.sent.files + 1, splits: self.sent.splits + file.splits() };
        }
        let (groups, lanes): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let rounds: ArrayRef = Arc::new(UInt64Array::from_value(self.round, lanes.len()));
        let rows = RecordBatch::try_from_iter([("round", rounds), ("lane", Arc::new(BinaryArray::from_iter(lanes)))])?;
        output.emit(0, Batch { key_groups: Some(groups.into()), ..Batch::new(rows) });
        store(&mut *self.state, GROUP, &self.sent)
    }

    /// The files that are new, and a complaint if any has changed.
    async fn sort_out(&mut self, mut files: Vec<File>) -> Result<(Vec<File>, Option<String>), StageError> {
        let before = std::mem::take(&mut self.known);
        files.retain(|file| before.get(&file.identity()).map(|identity| self.known.insert(*identity)).is_none());
        let (mut new, mut complaint) = (Vec::new(), None);
        for files in files.chunks(LOOKUPS) {
            let seen = self.state.table().get(&files.iter().map(key).collect::<Vec<_>>()).await?;
            for (file, seen) in files.iter().zip(seen) {
                match seen {
                    None => new.push(file.clone()),
                    Some(identity) if identity[..] == file.identity().to_be_bytes() => {
                        self.known.insert(file.identity());
                    }
                    Some(_) => drop(complaint.get_or_insert_with(|| changed(&file.url))),
                }
            }
        }
        Ok((new, complaint))
    }

    /// Gives a complaint if any was refused.
    async fn take(
        &mut self,
        surveyed: Vec<Result<SplitFile, Error>>,
        output: &mut Output,
    ) -> Result<Option<String>, StageError> {
        let (mut files, mut complaint) = (Vec::new(), None);
        for outcome in surveyed {
            match outcome {
                Ok(file) => {
                    self.state.table().put(key(file.file()), file.file().identity().to_be_bytes().to_vec().into());
                    self.state.table().make_room().await?;
                    self.known.insert(file.file().identity());
                    files.push(file);
                }
                // None of it has been taken, so the next round finds it as it then is.
                Err(error) if error.file_changed => {}
                Err(error) => drop(
                    complaint
                        .get_or_insert_with(|| format!("{error}. It is left unread until it is put right or removed")),
                ),
            }
        }
        if !files.is_empty() {
            self.send(files.into_iter(), output)?;
        }
        Ok(complaint)
    }

    fn look(&self, mut watch: Box<Watch>) -> Phase {
        let path = self.path.clone();
        Phase::Looking(Task::spawn(async move {
            watch.watcher.wait().await;
            let found = watch.blocked.by(&path, watch.watcher.look()).await;
            (watch, found)
        }))
    }

    fn end_round(&self, mut watch: Box<Watch>, complaint: Option<String>) -> Phase {
        match complaint {
            Some(complaint) => watch.blocked.show(complaint),
            None => watch.blocked.clear(),
        }
        self.look(watch)
    }

    fn survey(&self, files: Vec<File>) -> Task<Vec<Result<SplitFile, Error>>> {
        let reader = self.files.clone();
        let surveys = stream::iter(files).map(move |file| {
            let reader = reader.clone();
            async move { reader.survey(file).await }
        });
        Task::spawn(surveys.buffered(CONCURRENT_SURVEYS).collect())
    }
}

fn key(file: &File) -> Vec<u8> {
    [&GROUP.to_be_bytes(), file.url.as_bytes()].concat()
}

fn changed(url: &str) -> String {
    format!(
        "{url} has changed since it was taken, and a name is read only once. Put the records that are new in a file \
         with a new name, and remove this one"
    )
}

#[async_trait(?Send)]
impl Stage for Lister {
    /// The readers hold the watermark for the files. This only keeps them from ending.
    fn hold(&self) -> Timestamp {
        match self.phase {
            Phase::Fixed(_) => Timestamp::MIN,
            Phase::Done => Timestamp::MAX,
            _ => Timestamp::END_OF_GLOBAL_WINDOW,
        }
    }

    fn is_ready(&self, _: Now) -> bool {
        match &self.phase {
            Phase::Fixed(_) | Phase::Starting(_) => true,
            Phase::Looking(task) => task.is_finished(),
            Phase::Surveying(_, task, _) => task.is_finished(),
            Phase::Done => false,
        }
    }

    async fn produce(&mut self, _: Now, output: &mut Output) -> Result<(), StageError> {
        self.phase = match std::mem::replace(&mut self.phase, Phase::Done) {
            Phase::Fixed(input) => self.send(input.split_files(), output).map(|()| Phase::Done)?,
            Phase::Starting(watch) => self.look(watch),
            Phase::Looking(task) => match task.join().await? {
                (watch, Err(error)) => self.end_round(watch, Some(error.message)),
                (watch, Ok(files)) => match self.sort_out(files).await? {
                    (new, complaint) if new.is_empty() => self.end_round(watch, complaint),
                    (new, complaint) => Phase::Surveying(watch, self.survey(new), complaint),
                },
            },
            Phase::Surveying(watch, task, complaint) => {
                let refusal = self.take(task.join().await?, output).await?;
                self.end_round(watch, complaint.or(refusal))
            }
            Phase::Done => Phase::Done,
        };
        Ok(())
    }

    async fn checkpoint(&mut self, _: &mut Output) -> Result<Snapshot, StageError> {
        self.state.snapshot().await
    }
}
