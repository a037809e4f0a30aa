//! Recent changes, in memory. One thread writes; readers take no lock and see the rows as of a sequence number.
//!
//! Putting a row in order costs more than all else that the writer does for it, and every change passes through that
//! one thread. So it only publishes a batch, which other threads then file into the ordered map.
//!
//! Invariant: a published row is in the map, or in a batch that is still listed, or in both. Readers therefore take the
//! list before they look at the map.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use bytes::Bytes;
use crossbeam_skiplist::SkipMap;

use super::block::filter;

/// What a row costs beyond its key and value, which stay in their log entry.
pub(super) const ROW_OVERHEAD_BYTES: usize = 128;
const CHUNK_ROWS_MAX: usize = 256;
/// Every lookup searches the listed batches, so past this many the writer files the oldest itself.
const BATCHES_MAX: usize = 4;
/// What a helper files at a time.
const SHARE_ROWS: usize = 16;
/// At most four rows share a word, so under 1% of absent keys pass.
const BYTES_PER_FILTER_WORD: usize = 4 * ROW_OVERHEAD_BYTES;

/// `None` marks a deletion.
pub(super) type Value = Option<Bytes>;

pub(super) struct Memtable {
    rows: SkipMap<(Bytes, Reverse<u64>), Value>,
    /// A Bloom filter over `rows`, whose search misses the cache at almost every step and mostly finds nothing.
    filter: Box<[AtomicU64]>,
    /// Oldest first.
    batches: ArcSwap<Vec<Arc<Batch>>>,
    published: AtomicU64,
}

/// Rows in the order in which they were written.
struct Batch {
    first_sequence: u64,
    rows: Vec<(Bytes, Value)>,
    hashes: Vec<u64>,
    /// How many rows helpers have taken on, and how many of those are in the map.
    claimed: AtomicUsize,
    filed: AtomicUsize,
}

impl Batch {
    fn is_filed(&self) -> bool {
        self.filed.load(Ordering::Acquire) >= self.rows.len()
    }

    /// Filing a row twice does no harm.
    fn file(&self, indices: Range<usize>, memtable: &Memtable) {
        for index in indices {
            let (key, value) = self.rows[index].clone();
            let (word, bits) = memtable.filter_bits(self.hashes[index]);
            word.fetch_or(bits, Ordering::Relaxed);
            memtable.rows.get_or_insert((key, Reverse(self.first_sequence + index as u64)), value);
        }
    }

    /// Files the next few rows that nobody has taken on. Returns whether there were any.
    fn file_share(&self, memtable: &Memtable) -> bool {
        let next = |start: usize| (start < self.rows.len()).then_some(start + SHARE_ROWS);
        let Ok(start) = self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next) else { return false };
        let share = start..self.rows.len().min(start + SHARE_ROWS);
        self.file(share.clone(), memtable);
        self.filed.fetch_add(share.len(), Ordering::Release);
        true
    }

    /// Does a helper's share again rather than wait for it.
    fn file_all(&self, memtable: &Memtable) {
        while self.file_share(memtable) {}
        if !self.is_filed() {
            self.file(0..self.rows.len(), memtable);
            self.filed.fetch_add(self.rows.len(), Ordering::Release);
        }
    }

    /// The last row of `key`, and its sequence number.
    fn get(&self, key: &[u8], hash: u64) -> Option<(u64, &Value)> {
        // Nearly every search fails, which `contains` finds out with vectors.
        let mut indices = self.hashes.contains(&hash).then_some(0..self.rows.len())?;
        let index = indices.rfind(|&index| self.hashes[index] == hash && self.rows[index].0 == key)?;
        Some((self.first_sequence + index as u64, &self.rows[index].1))
    }
}

impl Memtable {
    /// For about `bytes` of rows.
    pub fn new(bytes: usize) -> Arc<Self> {
        let filter = (0..bytes.div_ceil(BYTES_PER_FILTER_WORD)).map(|_| AtomicU64::new(0)).collect();
        let (rows, batches, published) = Default::default();
        Arc::new(Self { rows, filter, batches, published })
    }

    fn filter_bits(&self, hash: u64) -> (&AtomicU64, u64) {
        let word = ((hash >> 32) * self.filter.len() as u64) >> 32;
        (&self.filter[word as usize], [0, 6, 12].into_iter().fold(0, |bits, shift| bits | 1 << ((hash >> shift) % 64)))
    }

    /// Adds rows, which become visible all at once.
    pub fn write(&self, rows: Vec<(Bytes, Value)>) {
        let mut batches = Vec::from_iter(self.batches.load().iter().filter(|batch| !batch.is_filed()).cloned());
        if batches.len() == BATCHES_MAX {
            batches.remove(0).file_all(self);
        }
        let (before, hashes) = (self.sequence(), rows.iter().map(|(key, _)| filter::hash(key)).collect());
        let (sequence, [claimed, filed]) = (before + rows.len() as u64, Default::default());
        batches.push(Arc::new(Batch { first_sequence: before + 1, rows, hashes, claimed, filed }));
        self.batches.store(Arc::new(batches));
        self.published.store(sequence, Ordering::Release);
    }

    /// Takes a little work off the writer.
    pub fn help(&self) {
        self.batches.load().iter().any(|batch| batch.file_share(self));
    }

    pub fn sequence(&self) -> u64 {
        self.published.load(Ordering::Acquire)
    }

    /// The batches that a reader at `sequence` sees, and that may not be in the map yet.
    fn unfiled(batches: &[Arc<Batch>], sequence: u64) -> impl DoubleEndedIterator<Item = &Arc<Batch>> {
        batches.iter().filter(move |batch| batch.first_sequence <= sequence && !batch.is_filed())
    }

    /// `hash` is the filter's hash of `key`.
    pub fn get(&self, key: &[u8], hash: u64, sequence: u64) -> Option<Value> {
        let (batches, (word, bits)) = (self.batches.load(), self.filter_bits(hash));
        let listed = Self::unfiled(&batches, sequence).rev().find_map(|batch| batch.get(key, hash));
        let search = || self.rows.lower_bound(Bound::Included(&(Bytes::copy_from_slice(key), Reverse(sequence))));
        let row = (word.load(Ordering::Relaxed) & bits == bits).then(search).flatten();
        let filed = row.as_ref().filter(|row| row.key().0 == key).map(|row| (row.key().1.0, row.value()));
        listed.into_iter().chain(filed).max_by_key(|(sequence, _)| *sequence).map(|(_, value)| value.clone())
    }
}

/// Walks a memtable by copying out a few rows at a time, more as a scan goes on.
pub(super) struct MemoryCursor {
    memtable: Arc<Memtable>,
    sequence: u64,
    chunk: VecDeque<(Bytes, Value)>,
    chunk_rows: usize,
}

impl MemoryCursor {
    pub fn new(memtable: Arc<Memtable>, sequence: u64, start: &[u8]) -> Self {
        Memtable::unfiled(&memtable.batches.load(), sequence).for_each(|batch| batch.file_all(&memtable));
        let mut cursor = Self { memtable, sequence, chunk: VecDeque::new(), chunk_rows: 0 };
        cursor.jump(start);
        cursor
    }

    pub fn row(&self) -> Option<(&[u8], Option<&[u8]>)> {
        self.chunk.front().map(|(key, value)| (&key[..], value.as_deref()))
    }

    pub fn step(&mut self) {
        if let Some((key, _)) = self.chunk.pop_front().filter(|_| self.chunk.is_empty()) {
            self.chunk_rows = (self.chunk_rows * 4).min(CHUNK_ROWS_MAX);
            self.fill(Bound::Excluded((key, Reverse(0))));
        }
    }

    pub fn seek(&mut self, target: &[u8]) {
        match self.chunk.back() {
            Some((last, _)) if last < target => self.jump(target),
            _ => while self.chunk.pop_front_if(|(key, _)| *key < target).is_some() {},
        }
    }

    fn jump(&mut self, target: &[u8]) {
        self.chunk.clear();
        self.chunk_rows = 1;
        self.fill(Bound::Included((Bytes::copy_from_slice(target), Reverse(u64::MAX))));
    }

    fn fill(&mut self, start: Bound<(Bytes, Reverse<u64>)>) {
        for row in self.memtable.rows.range((start, Bound::Unbounded)) {
            let (key, Reverse(sequence)) = row.key();
            if *sequence <= self.sequence && self.chunk.back().is_none_or(|(newer, _)| newer != key) {
                self.chunk.push_back((key.clone(), row.value().clone()));
                if self.chunk.len() == self.chunk_rows {
                    break;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    fn get(memtable: &Memtable, key: &[u8], sequence: u64) -> Option<Value> {
        memtable.get(key, filter::hash(key), sequence)
    }

    fn scan(memtable: &Arc<Memtable>, sequence: u64) -> BTreeMap<Bytes, Value> {
        let (mut cursor, mut rows) = (MemoryCursor::new(memtable.clone(), sequence, &[]), BTreeMap::new());
        while let Some((key, value)) = cursor.row() {
            rows.insert(Bytes::copy_from_slice(key), value.map(Bytes::copy_from_slice));
            cursor.step();
        }
        rows
    }

    #[test]
    fn every_snapshot_keeps_its_rows_however_far_filing_has_got() {
        let (memtable, mut random) = (Memtable::new(1 << 20), SmallRng::seed_from_u64(1));
        let (key, mut model) = (|number: u8| Bytes::from(vec![number]), BTreeMap::new());
        let (mut snapshots, mut stalled) = (vec![(0, model.clone())], Vec::new());
        for step in 0..500_u32 {
            let mut row = |index: u32| {
                (key(random.random_range(..64)), random.random_bool(0.8).then(|| format!("{step} {index}").into()))
            };
            let rows = Vec::from_iter((0..step * 7 % 50).map(&mut row));
            model.extend(rows.clone());
            memtable.write(rows);
            snapshots.push((memtable.sequence(), model.clone()));
            assert!(memtable.batches.load().len() <= BATCHES_MAX);

            // A helper takes on a share and is held up, while later batches are filed.
            if random.random_bool(0.2) {
                let batch = memtable.batches.load().last().unwrap().clone();
                let start = batch.claimed.fetch_add(SHARE_ROWS, Ordering::Relaxed);
                stalled.push((start..batch.rows.len().min(start + SHARE_ROWS), batch));
            }
            (0..random.random_range(..4_u8)).for_each(|_| memtable.help());
            if let Some((share, batch)) = stalled.pop_if(|_| random.random_bool(0.1)) {
                batch.file(share, &memtable);
            }

            for (sequence, rows) in snapshots.iter().rev().take(BATCHES_MAX + 2) {
                (0..64).map(key).for_each(|key| assert_eq!(get(&memtable, &key, *sequence), rows.get(&key).cloned()));
                if random.random_bool(0.03) {
                    assert_eq!(scan(&memtable, *sequence), *rows);
                }
            }
        }
    }

    #[test]
    fn readers_see_whole_batches_while_other_threads_file_them() {
        const BATCHES: u64 = 1000;
        const KEYS: u64 = 40;
        let (memtable, bytes) = (Memtable::new(1 << 20), |number: u64| Bytes::from(number.to_string()));
        let read = || {
            for turn in 0_u64.. {
                let sequence = memtable.sequence();
                let newest = (sequence > 0).then(|| Some(bytes(sequence / KEYS)));
                memtable.help();
                assert_eq!(get(&memtable, &bytes(turn % KEYS), sequence), newest);
                if turn % 500 == 0 && sequence > 0 {
                    assert_eq!(
                        Vec::from_iter(scan(&memtable, sequence).into_values()),
                        vec![newest.unwrap(); KEYS as usize]
                    );
                }
                if sequence == BATCHES * KEYS {
                    return;
                }
            }
        };
        std::thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(read)));
            (1..=BATCHES)
                .for_each(|batch| memtable.write((0..KEYS).map(|key| (bytes(key), Some(bytes(batch)))).collect()));
        });
    }
}
