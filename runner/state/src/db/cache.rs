//! The cache of blocks, filters and indexes. Unlike SlateDB's own on moka, it loads an entry once however many reads
//! want it: hundreds of gets on a cold Db would otherwise each fetch, and hold, the same filter.

use std::sync::Arc;

use async_trait::async_trait;
use moka::policy::EvictionPolicy;
use slatedb::Error;
use slatedb::db_cache::{CacheFetch, CacheLoader, CachedEntry, CachedKey, DbCache, SplitCache};

const BLOCK_BYTES: u64 = 32 << 20;
const FILTER_AND_INDEX_BYTES: u64 = 96 << 20;

pub(super) fn new() -> SplitCache {
    let of = |bytes| -> Option<Arc<dyn DbCache>> {
        // Admission by frequency would favour files that compaction has replaced over their successors.
        let cache = moka::future::Cache::builder().eviction_policy(EvictionPolicy::lru()).max_capacity(bytes);
        let cache = cache.weigher(|_, entry: &CachedEntry| entry.size().try_into().unwrap_or(u32::MAX));
        Some(Arc::new(Cache(cache.build())))
    };
    SplitCache::new().with_block_cache(of(BLOCK_BYTES)).with_meta_cache(of(FILTER_AND_INDEX_BYTES))
}

struct Cache(moka::future::Cache<CachedKey, CachedEntry>);

impl Cache {
    async fn fetch(&self, key: CachedKey, load: CacheLoader) -> Result<CacheFetch, Error> {
        if let Some(entry) = self.0.get(&key).await {
            return Ok(CacheFetch::hit(entry));
        }
        // A get stops polling what it fetches ahead, which must not hold up the others that wait for the same.
        let cache = self.0.clone();
        let loaded = tokio::spawn(async move { cache.try_get_with(key, async { load().await }).await }).await;
        // After an error SlateDB reads past the cache, and so meets the cause itself.
        let loaded = loaded.map_err(|error| Error::internal(error.to_string()))?;
        loaded.map(CacheFetch::miss).map_err(|error| Error::unavailable(error.to_string()))
    }
}

#[async_trait]
impl DbCache for Cache {
    async fn get_block(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.0.get(key).await)
    }

    async fn get_index(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.0.get(key).await)
    }

    async fn get_filter(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.0.get(key).await)
    }

    async fn get_stats(&self, key: &CachedKey) -> Result<Option<CachedEntry>, Error> {
        Ok(self.0.get(key).await)
    }

    async fn insert(&self, key: CachedKey, value: CachedEntry) {
        self.0.insert(key, value).await;
    }

    async fn remove(&self, key: &CachedKey) {
        self.0.invalidate(key).await;
    }

    fn entry_count(&self) -> u64 {
        self.0.entry_count()
    }

    async fn fetch_block(&self, key: CachedKey, load: CacheLoader) -> Result<CacheFetch, Error> {
        self.fetch(key, load).await
    }

    async fn fetch_index(&self, key: CachedKey, load: CacheLoader) -> Result<CacheFetch, Error> {
        self.fetch(key, load).await
    }

    async fn fetch_filter(&self, key: CachedKey, load: CacheLoader) -> Result<CacheFetch, Error> {
        self.fetch(key, load).await
    }
}
