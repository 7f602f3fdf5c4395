//! The row cache: short values of keys that are read often, as the tables hold them.
//!
//! A hit replaces a search of every sorted run with a few cache lines, and writes none of them. Writes
//! never touch it. It lies under the memtables, and a row counts only for the `last_seq` of the version
//! that it was read from, so a flush or an ingest empties it at no cost. So does a compaction filter.
//!
//! One miss in [`MISSES_PER_ADMISSION`] is admitted, in a random place of its set. So a key is present
//! in proportion to how often it is read, and reads that never repeat pay for few copies.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64, fence};

use super::{Cache, Charge};
use crate::counters::SpreadCounter;
use crate::encoding::entry::SeqNo;
use crate::prefetch::prefetch;

/// Rows take this part of the cache at most.
const CACHE_DIVISOR: usize = 24;
const SETS_MAX: usize = 1 << 14;
const MISSES_PER_ADMISSION: u64 = 8;
const WAYS: usize = 8;
const ROW_WORDS: usize = 29;
/// Of the key and the value together.
const ROW_BYTES_MAX: usize = 8 * ROW_WORDS;

/// Guarded by a sequence lock: `changes` is odd while it is being written.
#[derive(Debug, Default)]
#[repr(C, align(64))]
struct Row {
    changes: AtomicU64,
    last_seq: AtomicU64,
    /// The key's length, and in the high half the value's.
    lens: AtomicU64,
    words: [AtomicU64; ROW_WORDS],
}

impl Row {
    #[inline]
    fn read(&self, key: &[u8], last_seq: SeqNo) -> Option<Vec<u8>> {
        let (changes, lens) = (self.changes.load(Acquire), self.lens.load(Relaxed));
        if changes % 2 == 1
            || self.last_seq.load(Relaxed) != last_seq.0
            || lens as u32 as usize != key.len()
        {
            return None;
        }
        let (mut words, len) = ([[0; 8]; ROW_WORDS], key.len() + (lens >> 32) as usize);
        for (copy, word) in words.iter_mut().zip(&self.words).take(len.div_ceil(8)) {
            *copy = word.load(Relaxed).to_ne_bytes();
        }
        fence(Acquire);
        let value = words.as_flattened().get(..len)?.strip_prefix(key)?;
        (self.changes.load(Relaxed) == changes).then(|| value.to_vec())
    }

    /// Does nothing if another thread is writing it.
    fn write(&self, key: &[u8], value: &[u8], last_seq: SeqNo) {
        let changes = self.changes.fetch_or(1, Acquire);
        if changes % 2 == 1 {
            return;
        }
        fence(Release);
        let (mut words, len) = ([[0; 8]; ROW_WORDS], key.len() + value.len());
        words.as_flattened_mut()[..key.len()].copy_from_slice(key);
        words.as_flattened_mut()[key.len()..len].copy_from_slice(value);
        for (word, copy) in self.words.iter().zip(words).take(len.div_ceil(8)) {
            word.store(u64::from_ne_bytes(copy), Relaxed);
        }
        self.last_seq.store(last_seq.0, Relaxed);
        self.lens.store(key.len() as u64 | (value.len() as u64) << 32, Relaxed);
        self.changes.store(changes + 2, Release);
    }
}

#[derive(Debug, Default)]
#[repr(align(32))]
struct Set {
    /// A few bits of each row's hash and `last_seq`, so that a miss reads no row. 0 for none.
    tags: [AtomicU16; WAYS],
    rows: OnceLock<Box<[Row; WAYS]>>,
}

#[derive(Debug, Default)]
pub(crate) struct RowCache {
    /// Made for the first admission.
    sets: OnceLock<(Box<[Set]>, Charge)>,
    misses: SpreadCounter,
}

/// A key, its hash, and the `last_seq` of the version in which it is sought.
#[derive(Clone, Copy)]
pub(crate) struct RowKey<'a> {
    pub key: &'a [u8],
    pub hash: u64,
    pub last_seq: SeqNo,
}

impl RowKey<'_> {
    #[inline]
    fn set_in(self, sets: &[Set]) -> &Set {
        &sets[(((self.hash >> 32) * sets.len() as u64) >> 32) as usize]
    }

    #[inline]
    fn tag(self) -> u16 {
        ((self.hash ^ self.last_seq.0.wrapping_mul(0x9E37_79B9) >> 16) as u16).max(1)
    }
}

impl RowCache {
    #[inline]
    pub fn get(&self, wanted: RowKey<'_>) -> Option<Vec<u8>> {
        let (set, tag) = (wanted.set_in(&self.sets.get()?.0), wanted.tag());
        let row = &set.rows.get()?[set.tags.iter().position(|found| found.load(Relaxed) == tag)?];
        prefetch(std::ptr::from_ref(row).addr(), size_of::<Row>());
        row.read(wanted.key, wanted.last_seq)
    }

    /// Offers the value that a search has found after a miss. It must be one that never expires.
    #[inline]
    pub fn offer(&self, found: RowKey<'_>, value: &[u8], cache: &Cache) {
        if found.key.len() + value.len() <= ROW_BYTES_MAX {
            let misses = self.misses.add(1) + 1;
            // Scrambled, or a loop over a multiple of that many keys would admit the same ones for ever.
            let random = misses.wrapping_mul(0x9E37_79B9_7F4A_7C15);
            if random < u64::MAX / MISSES_PER_ADMISSION {
                self.admit(found, value, (random >> 32) as usize % WAYS, cache);
            }
        }
    }

    fn admit(&self, found: RowKey<'_>, value: &[u8], victim: usize, cache: &Cache) {
        let (sets, charge) = self.sets.get_or_init(|| {
            let count =
                (cache.capacity / CACHE_DIVISOR / size_of::<[Row; WAYS]>()).clamp(1, SETS_MAX);
            ((0..count).map(|_| Set::default()).collect(), cache.charge(count * size_of::<Set>()))
        });
        let (set, tag) = (found.set_in(sets), found.tag());
        let rows = set.rows.get_or_init(|| {
            charge.add(size_of::<[Row; WAYS]>());
            cache.shrink_to_fit();
            Box::default()
        });
        let way_of = |tag| set.tags.iter().position(|other| other.load(Relaxed) == tag);
        let way = way_of(tag).or_else(|| way_of(0)).unwrap_or(victim);
        rows[way].write(found.key, value, found.last_seq);
        set.tags[way].store(tag, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row_key(key: &[u8], last_seq: u64) -> RowKey<'_> {
        // All keys get one hash, so that only the rows can tell them apart.
        RowKey { key, hash: 7, last_seq: SeqNo(last_seq) }
    }

    #[test]
    fn a_row_answers_only_for_its_own_key_and_version() {
        let (rows, cache) = (RowCache::default(), Cache::new(1 << 20));
        (0..MISSES_PER_ADMISSION).for_each(|_| rows.offer(row_key(b"ab", 1), b"c", &cache));
        assert_eq!(rows.get(row_key(b"ab", 1)).unwrap(), b"c");
        for other in [row_key(b"a", 1), row_key(b"ac", 1), row_key(b"abc", 1), row_key(b"ab", 2)] {
            assert_eq!(rows.get(other), None);
        }
        drop(rows);
        assert_eq!(cache.used(), 0);
    }

    #[test]
    fn a_reader_never_sees_half_of_a_row() {
        let (row, rounds) = (Row::default(), if cfg!(miri) { 30 } else { 200_000 });
        std::thread::scope(|scope| {
            for len in [150, 200] {
                let row = &row;
                scope.spawn(move || {
                    for _ in 0..rounds {
                        row.write(b"k", &vec![len; len.into()], SeqNo(1));
                        if let Some(value) = row.read(b"k", SeqNo(1)) {
                            assert!(value.iter().all(|byte| usize::from(*byte) == value.len()));
                        }
                    }
                });
            }
        });
    }
}
