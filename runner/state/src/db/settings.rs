//! How SlateDB is tuned. With the cache's, these numbers bound a worker's memory for tables, whatever their size.

use std::time::Duration;

use slatedb::config::{
    CompactionWorkerOptions, CompactorOptions, GarbageCollectorDirectoryOptions, GarbageCollectorOptions, Settings,
    SizeTieredCompactionSchedulerOptions, SstBlockSize,
};

/// With smaller ones, the indexes of 10 GB would fill their cache.
pub(super) const BLOCK_SIZE: SstBlockSize = SstBlockSize::Block16Kib;
/// One for the newest files, so that writes never wait for a long compaction, and two for older ones.
const COMPACTIONS: usize = 3;
/// The client of the store has retries of its own. Without a limit, an outage would never be reported.
const RETRIES: Option<u32> = Some(1);
/// SlateDB takes a write for a lost race if it is collected before its writer has looked again.
const METADATA_AGE: Duration = Duration::from_secs(5);

/// What tests make small, so that a little data goes through every level.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// How soon each step of a compaction is noticed. Polls stay in memory.
    pub poll: Duration,
    pub memtable_bytes: usize,
    /// How many writes of a stage gather before they are passed on.
    pub overlay_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { poll: Duration::from_millis(200), memtable_bytes: 8 << 20, overlay_bytes: 1 << 20 }
    }
}

impl Tuning {
    pub(super) fn db(self) -> Settings {
        let collect = |min_age| {
            Some(GarbageCollectorDirectoryOptions { interval: Some(self.poll * 10), min_age, dry_run: false })
        };
        Settings {
            wal_enabled: false,
            flush_interval: None,
            manifest_poll_interval: self.poll,
            min_filter_keys: 0,
            l0_sst_size_bytes: self.memtable_bytes,
            max_unflushed_bytes: self.memtable_bytes * 3,
            l0_flush_parallelism: 2,
            // Each checkpoint adds a file, and a restore on fewer workers puts those of several side by side.
            l0_max_ssts: 1024,
            l0_max_ssts_per_key: 48,
            compactor_options: None,
            garbage_collector_options: Some(GarbageCollectorOptions {
                manifest_options: collect(METADATA_AGE),
                compacted_options: collect(self.poll),
                compactions_options: collect(METADATA_AGE),
                wal_options: None,
                wal_fence_options: None,
                detach_options: None,
                ..GarbageCollectorOptions::default()
            }),
            object_store_max_retries: RETRIES,
            ..Settings::default()
        }
    }

    pub(super) fn compactor(self) -> CompactorOptions {
        let scheduler = SizeTieredCompactionSchedulerOptions {
            max_compaction_sources: 16,
            sorted_run_consolidation_threshold: 24,
            ..Default::default()
        };
        CompactorOptions {
            poll_interval: self.poll,
            commit_compacted_interval: self.poll,
            max_concurrent_compactions: COMPACTIONS,
            scheduler_options: scheduler.into(),
            // It would protect reads that are under way, which a checkpoint waits for instead.
            checkpoint_lifetime: self.poll,
            worker: Some(CompactionWorkerOptions {
                max_concurrent_compactions: COMPACTIONS,
                compactions_poll_interval: self.poll,
                max_sst_size: self.memtable_bytes * 3,
                max_fetch_tasks: 2,
                bytes_to_fetch: 512 << 10,
                max_subcompactions: 1,
                min_filter_keys: 0,
                ..CompactionWorkerOptions::default()
            }),
            ..CompactorOptions::default()
        }
    }
}
