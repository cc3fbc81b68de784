//! An ordered map that is cheap to copy and knows the sum of its records' hashes.

use std::borrow::Borrow;
use std::ops::RangeBounds;

use imbl::OrdMap;
use minicbor::Encode;

use crate::Shared;
use crate::codec::with_encoded;

#[derive(Clone, Debug)]
pub(crate) struct Table<K: Ord, V> {
    rows: OrdMap<K, Row<V>>,
    sum: Sum,
}

#[derive(Clone, Debug)]
struct Row<V> {
    value: Shared<V>,
    hash: u64,
}

pub(crate) fn hash_of(value: &impl Encode<()>) -> u64 {
    with_encoded(value, xxhash_rust::xxh3::xxh3_64)
}

/// The sum of some records' hashes, kept as they come and go. It is absent once nobody wants it kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sum(Option<u64>);

impl Sum {
    pub const ZERO: Self = Self(Some(0));
    pub const NOT_KEPT: Self = Self(None);

    /// Returns what to subtract when the record goes.
    pub fn add(&mut self, record: &impl Encode<()>) -> u64 {
        let Some(sum) = &mut self.0 else { return 0 };
        let hash = hash_of(record);
        *sum = sum.wrapping_add(hash);
        hash
    }

    pub fn subtract(&mut self, hash: u64) {
        self.0 = self.0.map(|sum| sum.wrapping_sub(hash));
    }

    /// As kept, or counted afresh from `records`.
    pub fn get(self, recount: bool, records: impl Iterator<Item = impl Encode<()>>) -> u64 {
        self.0.filter(|_| !recount).unwrap_or_else(|| records.map(|record| hash_of(&record)).fold(0, u64::wrapping_add))
    }
}

impl<K: Ord, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: OrdMap::new(), sum: Sum::ZERO }
    }
}

impl<K: Ord + Clone + Encode<()>, V: Clone + Encode<()>> Table<K, V> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&Shared<V>>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key).map(|row| &row.value)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &Shared<V>)> {
        self.rows.iter().map(|(key, row)| (key, &row.value))
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = &Shared<V>> {
        self.rows.range::<_, K>(keys).map(|(_, row)| &row.value)
    }

    pub fn insert(&mut self, key: K, value: V) {
        let hash = self.sum.add(&(&key, &value));
        let replaced = self.rows.insert(key, Row { value: Shared::new(value), hash });
        self.sum.subtract(replaced.map_or(0, |row| row.hash));
    }

    pub fn remove(&mut self, key: &K) -> Option<Shared<V>> {
        let row = self.rows.remove(key)?;
        self.sum.subtract(row.hash);
        Some(row.value)
    }

    pub fn update<R>(&mut self, key: &K, change: impl FnOnce(&mut V) -> R) -> Option<R> {
        let row = self.rows.get_mut(key)?;
        let result = change(row.value.make_mut());
        self.sum.subtract(row.hash);
        row.hash = self.sum.add(&(key, &row.value));
        Some(result)
    }

    /// As [`Self::update`], from the default if there is no such row.
    pub fn upsert(&mut self, key: K, change: impl Fn(&mut V))
    where
        V: Default,
    {
        if self.update(&key, &change).is_none() {
            let mut value = V::default();
            change(&mut value);
            self.insert(key, value);
        }
    }

    pub fn stop_summing(&mut self) {
        self.sum = Sum::NOT_KEPT;
    }

    pub fn sum(&self, recount: bool) -> u64 {
        self.sum.get(recount, self.iter())
    }
}
