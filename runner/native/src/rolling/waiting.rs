//! The rows of windows that have not ended. They lie in the table in the order of their windows' ends, so memory holds
//! only the first end in each key group.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use weirline_model::{Batch, IntervalWindow, KeyGroup, StageError, Table, Timestamp, ipc};

use crate::timestamps::last_instant;

pub(super) struct Waiting {
    /// For each key group that has rows, no window of theirs ends before this.
    ends: BTreeMap<KeyGroup, i64>,
    by_end: BTreeSet<(i64, KeyGroup)>,
    /// With `serial`, it keeps the parts of a window apart and in order.
    attempt: u64,
    serial: u64,
}

/// The rows that are next in one key group.
pub(super) struct Due {
    pub parts: Vec<(IntervalWindow, Batch)>,
    pub bytes: usize,
    /// The last of their windows, if it has more.
    pub unfinished: Option<IntervalWindow>,
}

impl Waiting {
    pub fn new(attempt: u64) -> Self {
        Self { ends: BTreeMap::new(), by_end: BTreeSet::new(), attempt, serial: 0 }
    }

    pub fn ends(&self) -> &BTreeMap<KeyGroup, i64> {
        &self.ends
    }

    pub fn note(&mut self, group: KeyGroup, end: i64) {
        let known = self.ends.entry(group).or_insert(end);
        self.by_end.remove(&(*known, group));
        *known = end.min(*known);
        self.by_end.insert((*known, group));
    }

    /// Rows are due once the watermark is past this.
    pub fn hold(&self) -> Timestamp {
        self.by_end.first().map_or(Timestamp::MAX, |(end, _)| last_instant(*end))
    }

    pub fn put(
        &mut self,
        table: &mut dyn Table,
        group: KeyGroup,
        window: IntervalWindow,
        rows: Batch,
    ) -> Result<(), StageError> {
        let mut bytes = Vec::new();
        ipc::encode(&ipc::pack(Batch::new(rows.rows))?, &mut bytes)?;
        self.serial += 1;
        let mut key = first_key(group, window.end);
        key.extend([ordered(window.start), self.attempt.to_be_bytes(), self.serial.to_be_bytes()].as_flattened());
        table.put(key, Bytes::from(bytes));
        self.note(group, window.end);
        Ok(())
    }

    /// Takes about `bytes` of the rows whose windows end first, unless none has ended.
    pub async fn take(
        &mut self,
        table: &mut dyn Table,
        watermark: Timestamp,
        bytes: usize,
    ) -> Result<Option<Due>, StageError> {
        let Some(&(end, group)) = self.by_end.first().filter(|_| self.hold() < watermark) else { return Ok(None) };
        let mut entries =
            table.scan(first_key(group, end)..first_key(group, i64::MAX), bytes).await?.into_iter().peekable();
        let mut due = Due { parts: Vec::new(), bytes: 0, unfinished: None };
        let mut next = None;
        while let Some((key, value)) = entries.next() {
            let window = window_of(&key)?;
            if last_instant(window.end) >= watermark {
                next = Some(window);
                break;
            }
            due.bytes += key.len() + value.len();
            due.parts.push((window, ipc::decode(value.into())?));
            table.delete(key.to_vec());
            if entries.peek().is_none() {
                let rest = table.scan([&key[..], &[0]].concat()..first_key(group, i64::MAX), 1).await?;
                next = rest.first().map(|(key, _)| window_of(key)).transpose()?;
                due.unfinished = next.filter(|next| *next == window);
            }
        }
        self.by_end.remove(&(end, group));
        self.ends.remove(&group);
        next.into_iter().for_each(|next| self.note(group, next.end));
        Ok(Some(due))
    }
}

fn ordered(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

fn first_key(group: KeyGroup, end: i64) -> Vec<u8> {
    [&group.to_be_bytes()[..], &ordered(end)].concat()
}

fn window_of(key: &[u8]) -> Result<IntervalWindow, StageError> {
    let time = |at: usize| Some(i64::from_be_bytes(*key.get(at..)?.first_chunk()?) ^ i64::MIN);
    let window = time(2).zip(time(10)).map(|(end, start)| IntervalWindow { start, end });
    window.ok_or_else(|| StageError::damaged("a key has no window"))
}
