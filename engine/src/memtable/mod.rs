//! Recent writes, sorted in memory.
//!
//! Invariants:
//! - One task writes, and any thread reads. Readers take no lock for entries, and a read lock for range
//!   tombstones if there are any.
//! - An entry never changes or moves, and lives as long as the memtable.
//! - A reader may meet entries that are not published yet, and skips them by their sequence numbers.

mod arena;
mod btree;
mod filter;
#[cfg(ebbdb_loom)]
mod loom_models;
mod node;
#[cfg(test)]
mod tests;
mod tombstones;
mod writer;

use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::{RwLock, RwLockReadGuard};

use self::arena::Arena;
pub(crate) use self::arena::ChunkPool;
use self::btree::Tree;
pub(crate) use self::filter::Filter;
use self::node::{Nodes, OwnedPlace, Place, Stored};
pub(crate) use self::tombstones::MemtableTombstones;
use crate::encoding::entry::{Entry, LookupKey, SeqNo, Tag, Time};
use crate::encoding::order::{Direction, Order};
use crate::encoding::span::{KeyBound, Span};
use crate::stats::Estimate;

use crate::options::Config;
use crossbeam_utils::CachePadded;

const ESTIMATED_ENTRIES_MAX: usize = 4096;

#[derive(Default)]
struct Totals {
    last_seq: AtomicU64,
    bytes: AtomicUsize,
    entries: AtomicUsize,

    expiring_bytes: AtomicUsize,
    last_deadline: AtomicU64,
    has_operands: AtomicBool,
}

pub(crate) struct Memtable {
    /// The last sequence number before this memtable's.
    pub base_seq: SeqNo,
    order: Order,
    oldest_operand: AtomicU64,
    oldest_expiry_change: AtomicU64,
    nodes: CachePadded<Nodes>,
    filter: OnceLock<Filter>,
    filter_bytes: usize,
    range_tombstones: OnceLock<RwLock<MemtableTombstones>>,
    totals: CachePadded<Totals>,
}

impl Memtable {
    pub fn new(base_seq: SeqNo, config: &Config, pool: &Arc<ChunkPool>) -> Arc<Self> {
        Arc::new(Self {
            base_seq,
            oldest_operand: AtomicU64::new(Time::NEVER.0),
            oldest_expiry_change: AtomicU64::new(Time::NEVER.0),
            order: config.order.clone(),
            nodes: CachePadded::new(Nodes::new(Arena::new(Arc::clone(pool)))),
            filter: OnceLock::new(),
            filter_bytes: config.memtable_filter_bytes,
            range_tombstones: OnceLock::new(),
            totals: CachePadded::default(),
        })
    }

    #[inline]
    fn tree(&self) -> Tree<'_> {
        Tree { nodes: &self.nodes, order: &self.order }
    }

    /// The memory in use, with all overhead.
    pub fn bytes(&self) -> usize {
        self.totals.bytes.load(Relaxed)
    }

    /// The last sequence number that it holds, or else the last before it.
    pub fn last_seq(&self) -> SeqNo {
        self.base_seq.max(SeqNo(self.totals.last_seq.load(Relaxed)))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.last_seq() == self.base_seq
    }

    /// The number of entries, not counting range tombstones.
    pub fn entries(&self) -> usize {
        self.totals.entries.load(Relaxed)
    }

    #[inline]
    pub fn range_tombstones(&self) -> Option<RwLockReadGuard<'_, MemtableTombstones>> {
        self.range_tombstones.get().map(RwLock::read)
    }

    /// The size of the values that expire, if all of them have by `now`.
    pub fn expired_bytes(&self, now: Time) -> usize {
        let totals = &self.totals;
        if totals.last_deadline.load(SeqCst) <= now.0 {
            totals.expiring_bytes.load(Relaxed)
        } else {
            0
        }
    }

    pub fn has_operands(&self) -> bool {
        self.totals.has_operands.load(Relaxed)
    }

    /// See [`TableProperties::oldest_operand`](crate::table::TableProperties::oldest_operand).
    pub fn oldest_operand(&self) -> Time {
        Time(self.oldest_operand.load(SeqCst))
    }

    /// Announces an operand that is written no earlier than `time`.
    pub fn expect_operand(&self, time: Time) {
        if time != Time::UNREAD {
            self.oldest_operand.fetch_min(time.0, SeqCst);
        }
    }

    /// No value that an expiry change here refers to had expired by this time.
    pub fn oldest_expiry_change(&self) -> Time {
        Time(self.oldest_expiry_change.load(SeqCst))
    }

    /// Announces an expiry change of a value that is alive at `time`.
    pub fn expect_expiry_change(&self, time: Time) {
        if time != Time::UNREAD {
            self.oldest_expiry_change.fetch_min(time.0, SeqCst);
        }
    }

    /// About how many entries lie in `span`, and their size. It reads the first few.
    pub fn estimate(&self, span: &Span) -> Estimate {
        let (tree, [start, end]) =
            (self.tree(), [&span.start, &span.end].map(KeyBound::lookup_key));
        let places = std::iter::successors(tree.first_from(start), |place| tree.next(*place));
        let entries =
            places.map(Place::entry).take_while(|entry| self.order.is_before(entry.key, &span.end));
        let (count, bytes) =
            entries.take(ESTIMATED_ENTRIES_MAX).fold((0, 0), |(count, bytes), entry| {
                (count + 1, bytes + entry.key.len() + entry.value.len() + size_of::<Tag>())
            });
        let scale = match count {
            ESTIMATED_ENTRIES_MAX => {
                let share = tree.share_before(end) - tree.share_before(start);
                (share * self.entries() as f64 / count as f64).max(1.0)
            }
            _ => 1.0,
        };
        Estimate { keys: (count as f64 * scale) as u64, bytes: (bytes as f64 * scale) as u64 }
    }

    /// The entries after `seq`, newest first.
    pub fn newer_than(&self, seq: SeqNo) -> impl Iterator<Item = Entry<'_>> {
        let stored = std::iter::successors(self.nodes.newest(), |stored| stored.previous());
        stored.map(Stored::entry).take_while(move |entry| entry.tag.seq() > seq)
    }

    /// The newest version of the key that is no newer than its sequence number.
    #[inline]
    pub fn get(&self, lookup_key: LookupKey<'_>, key_hash: u64) -> Option<Entry<'_>> {
        if self.filter.get().is_some_and(|filter| !filter.may_contain(key_hash)) {
            return None;
        }
        self.tree()
            .first_from(lookup_key)
            .map(Place::entry)
            .filter(|entry| self.order.is_same(entry.key, lookup_key.key))
    }
}

impl fmt::Debug for Memtable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memtable").field("bytes", &self.bytes()).finish_non_exhaustive()
    }
}

/// Walks a memtable's entries, and keeps it alive.
pub(crate) struct MemtableCursor(OwnedPlace<Memtable>);

impl MemtableCursor {
    pub fn new(memtable: Arc<Memtable>) -> Self {
        Self(OwnedPlace::new(memtable))
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.0.entry()
    }

    /// Goes to the first entry from `lookup_key` on, or backward to the last one before it.
    pub fn seek(&mut self, lookup_key: LookupKey<'_>, direction: Direction) {
        self.0.go(|memtable, _| match direction {
            Direction::Forward => memtable.tree().first_from(lookup_key),
            Direction::Backward => memtable.tree().last_before(lookup_key),
        });
    }

    #[inline]
    pub fn step(&mut self, direction: Direction) {
        self.0.go(|memtable, place| match direction {
            Direction::Forward => memtable.tree().next(place?),
            Direction::Backward => memtable.tree().previous(place?),
        });
    }
}
