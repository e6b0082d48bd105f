//! A hash table of accumulators, with one slot for each key and window.
//!
//! A session joins only the latest session of its key. That is always right, and if rows come in order of their
//! windows' starts it is also complete.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::fast::RandomState;
use hashbrown::{HashMap, HashTable};
use itertools::Itertools;
use weirline_model::{IntervalWindow, StageError, WindowFn, Windows};
use weirline_plan::Combine;

use super::aggregate::monoids;
use super::fold::{Fold, Monoid, new_fold};

pub(super) struct Table {
    monoids: Vec<Monoid>,
    /// These two take their types from the first rows. Without key fields, there are never any `keys`.
    keys: Option<Keys>,
    folds: Vec<Box<dyn Fold>>,
    slots: Slots,
}

/// The contents of a table, with one row for each slot.
pub(super) struct Folded {
    pub rows: usize,
    pub keys: Vec<ArrayRef>,
    pub windows: Windows,
    pub accumulators: Vec<ArrayRef>,
}

impl Table {
    pub fn new(combine: &Combine, window_fn: WindowFn) -> Self {
        Self { monoids: monoids(combine), keys: None, folds: Vec::new(), slots: Slots::new(window_fn) }
    }

    pub fn slots(&self) -> usize {
        self.slots.keys.len()
    }

    pub fn bytes(&self) -> usize {
        self.keys.as_ref().map_or(0, |keys| keys.distinct.size())
            + self.folds.iter().map(|fold| fold.bytes()).sum::<usize>()
    }

    pub fn add(
        &mut self,
        rows: usize,
        keys: &[ArrayRef],
        windows: &Windows,
        values: &[ArrayRef],
    ) -> Result<(), StageError> {
        if self.folds.is_empty() {
            let fold = |(monoid, column): (&Monoid, &ArrayRef)| new_fold(*monoid, column.data_type());
            self.folds = self.monoids.iter().zip(values).map(fold).try_collect()?;
        }
        let mut numbers = match (&mut self.keys, keys) {
            (_, []) => vec![0; rows],
            (Some(known), _) => known.intern(keys)?,
            (unset, _) => unset.insert(Keys::new(keys)?).intern(keys)?,
        };
        for (row, number) in numbers.iter_mut().enumerate() {
            *number = self.slots.find(*number, windows.interval(row).unwrap_or(Slots::GLOBAL));
        }
        let total = self.slots();
        self.folds.iter_mut().zip(values).try_for_each(|(fold, column)| fold.add(&numbers, total, column))
    }

    pub fn finish(self) -> Result<Folded, StageError> {
        let Slots { window_fn, keys: numbers, windows, .. } = self.slots;
        Ok(Folded {
            rows: numbers.len(),
            keys: match self.keys {
                Some(keys) => {
                    take_arrays(&keys.converter.convert_rows(&keys.distinct)?, &UInt32Array::from(numbers), None)?
                }
                None => Vec::new(),
            },
            windows: if window_fn == WindowFn::Global { Windows::Global } else { Windows::assigned(windows) },
            accumulators: self.folds.into_iter().map(Fold::finish).try_collect()?,
        })
    }
}

/// Numbers the distinct keys from zero, in order of appearance.
struct Keys {
    converter: RowConverter,
    distinct: Rows,
    /// Each number with its key's hash, which spares most comparisons and all hashing when the table grows.
    numbers: HashTable<(u32, u32)>,
    hasher: RandomState,
    scratch: Rows,
}

impl Keys {
    fn new(fields: &[ArrayRef]) -> Result<Self, StageError> {
        let converter =
            RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
        let (distinct, scratch) = (converter.empty_rows(0, 0), converter.empty_rows(0, 0));
        Ok(Self { converter, distinct, numbers: HashTable::new(), hasher: RandomState::default(), scratch })
    }

    fn intern(&mut self, fields: &[ArrayRef]) -> Result<Vec<u32>, StageError> {
        self.scratch.clear();
        self.converter.append(&mut self.scratch, fields)?;
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let numbers = self.scratch.iter().map(|key| {
            let hash = self.hasher.hash_one(key.data()) as u32;
            let is_key = |&(number, known): &(u32, u32)| known == hash && self.distinct.row(number as usize) == key;
            let entry = self.numbers.entry(widen(hash), is_key, |(_, known)| widen(*known)).or_insert_with(|| {
                self.distinct.push(key);
                (self.distinct.num_rows() as u32 - 1, hash)
            });
            entry.get().0
        });
        Ok(numbers.collect())
    }
}

struct Slots {
    window_fn: WindowFn,
    /// The key and window of each slot.
    keys: Vec<u32>,
    windows: Vec<IntervalWindow>,
    /// The slot that each key used last. Input is mostly in time order, so it is mostly the next one too.
    latest: Vec<u32>,
    /// Every slot, if windows do not merge.
    all: HashMap<(u32, IntervalWindow), u32, RandomState>,
}

impl Slots {
    const GLOBAL: IntervalWindow = IntervalWindow { start: i64::MIN, end: i64::MAX };

    fn new(window_fn: WindowFn) -> Self {
        Self { window_fn, keys: Vec::new(), windows: Vec::new(), latest: Vec::new(), all: HashMap::default() }
    }

    #[inline]
    fn find(&mut self, key: u32, window: IntervalWindow) -> u32 {
        let merges = self.window_fn.merges();
        if let Some(&latest) = self.latest.get(key as usize) {
            let known = &mut self.windows[latest as usize];
            if *known == window || (merges && known.intersects(window)) {
                *known = known.span(window);
                return latest;
            }
        }
        let fresh = self.keys.len() as u32;
        let slot =
            if merges || window == Self::GLOBAL { fresh } else { *self.all.entry((key, window)).or_insert(fresh) };
        if slot == fresh {
            self.keys.push(key);
            self.windows.push(window);
        }
        match self.latest.get_mut(key as usize) {
            Some(latest) => *latest = slot,
            None => self.latest.push(slot),
        }
        slot
    }
}
