//! A hash index of groups that holds no second copy of a key.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Id;

/// The caller says what a group is indexed by, and must say the same to find or remove it.
#[derive(Default)]
pub(super) struct Index {
    hasher: RandomState,
    /// The hashes are kept so that growing does not visit the groups.
    table: HashTable<(u64, Id)>,
}

impl Index {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub fn find(&self, name: impl Hash, mut matches: impl FnMut(Id) -> bool) -> Option<Id> {
        let hash = self.hasher.hash_one(name);
        self.table.find(hash, |&(other, id)| other == hash && matches(id)).map(|&(_, id)| id)
    }

    pub fn insert(&mut self, name: impl Hash, id: Id) {
        let hash = self.hasher.hash_one(name);
        self.table.insert_unique(hash, (hash, id), |&(hash, _)| hash);
    }

    pub fn remove(&mut self, name: impl Hash, id: Id) {
        if let Ok(entry) = self.table.find_entry(self.hasher.hash_one(name), |&(_, other)| other == id) {
            entry.remove();
        }
    }
}
