//! Finds the files of a pattern again and again, and holds back those that may still be being written.
//!
//! An object appears whole. A local file counts as whole once it has been seen to stay the same for a while, which rests
//! on no other machine's clock.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::listing::File;
use crate::{Error, glob, local_path};

pub(crate) const MIN_QUIET: Duration = Duration::from_secs(1);
const MAX_QUIET: Duration = Duration::from_secs(10);
/// A longer interval would overflow the clock.
const NEVER: Duration = Duration::from_secs(1 << 30);

pub struct Watcher {
    pattern: String,
    interval: Duration,
    /// Zero in a store.
    quiet: Duration,
    /// When each file of the last listing was first seen as it is now, by its identity.
    since: HashMap<u128, Instant>,
    next: Instant,
}

impl Watcher {
    pub fn new(pattern: &str, interval: Duration) -> Self {
        let quiet = local_path(pattern).map_or(Duration::ZERO, |_| interval.clamp(MIN_QUIET, MAX_QUIET));
        Self {
            pattern: pattern.to_owned(),
            interval: interval.min(NEVER),
            quiet,
            since: HashMap::new(),
            next: Instant::now(),
        }
    }

    /// Waits until it is time to look again.
    pub async fn wait(&self) {
        sleep_until(self.next).await;
    }

    /// All the whole files that match. An empty one has nothing to read, and may have only just been made.
    pub async fn look(&mut self) -> Result<Vec<File>, Error> {
        let began = Instant::now();
        let found = glob::list_matches(&self.pattern).await;
        let ended = Instant::now();
        self.next = ended + self.interval;
        let mut files = found?;
        files.retain(|file| file.size > 0);
        if !self.quiet.is_zero() {
            let before = std::mem::take(&mut self.since);
            files.retain(|file| {
                let identity = file.identity();
                let since = before.get(&identity).copied().unwrap_or(ended);
                self.since.insert(identity, since);
                let is_whole = since + self.quiet <= began;
                if !is_whole {
                    self.next = self.next.min(ended + self.quiet);
                }
                is_whole
            });
        }
        Ok(files)
    }

    /// Whether the last look held any file back, if it gave none.
    pub(crate) fn has_seen_any(&self) -> bool {
        !self.since.is_empty()
    }
}
