//! Recent writes, sorted in memory. One task writes; any thread reads.

mod arena;
mod btree;
mod filter;
mod node;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{RwLock, RwLockReadGuard};

use self::arena::Arena;
pub(crate) use self::arena::ChunkPool;
use self::btree::Tree;
use self::filter::Filter;
use self::node::{Allocator, Nodes, OwnedPlace, Place};
use crate::encoding::batch::Operation;
use crate::encoding::codec::{Decoded, Decoder};
use crate::encoding::entry::{Entry, Kind, Probe, SeqNo, Tag};
use crate::encoding::key::{KeyspaceId, Order, Span, hash};
use crate::encoding::range_deletes::RangeDeletes;
use crate::options::Config;
use crate::stats::Padded;

/// Below this a search is quick anyway, and a small database should not pay for a filter.
const FILTER_FROM_ENTRIES: usize = 1024;

#[derive(Default)]
struct Totals {
    bytes: AtomicUsize,
    entries: AtomicUsize,
    deletes: AtomicUsize,
}

pub(crate) struct Memtable {
    order: Order,
    nodes: Padded<Nodes>,
    filter: OnceLock<Filter>,
    filter_bytes: usize,
    range_deletes: OnceLock<RwLock<RangeDeletes>>,
    totals: Padded<Totals>,
}

impl Memtable {
    pub fn new(config: &Config, pool: &Arc<ChunkPool>) -> Arc<Self> {
        Arc::new(Self {
            order: config.order.clone(),
            nodes: Padded(Nodes::new(Arena::new(Arc::clone(pool)))),
            filter: OnceLock::new(),
            filter_bytes: config.write_buffer_bytes / 64,
            range_deletes: OnceLock::new(),
            totals: Padded::default(),
        })
    }

    #[inline]
    fn tree(&self) -> Tree<'_> {
        Tree { nodes: &self.nodes.0, order: &self.order }
    }

    /// The memory in use, with all overhead.
    pub fn bytes(&self) -> usize {
        self.totals.0.bytes.load(Relaxed)
    }

    /// The number of entries, not counting range deletes.
    pub fn entries(&self) -> usize {
        self.totals.0.entries.load(Relaxed)
    }

    pub fn deletes(&self) -> usize {
        self.totals.0.deletes.load(Relaxed)
    }

    #[inline]
    pub fn range_deletes(&self) -> Option<RwLockReadGuard<'_, RangeDeletes>> {
        self.range_deletes.get().map(RwLock::read)
    }

    /// Whether `span` holds every entry, and there are any.
    pub fn lies_within(&self, span: &Span) -> bool {
        let tree = self.tree();
        self.entries() > 0
            && tree.last_before(span.start.probe()).is_none()
            && tree.first_from(span.end.probe()).is_none()
    }

    /// The newest version of `probe`'s key that is no newer than its sequence number.
    #[inline]
    pub fn get(&self, probe: Probe<'_>, key_hash: u64) -> Option<Entry<'_>> {
        if self.filter.get().is_some_and(|filter| !filter.may_contain(key_hash)) {
            return None;
        }
        self.tree().first_from(probe).map(Place::entry).filter(|entry| entry.key == probe.key)
    }

    /// Begins to add operations that readers will see all at once, numbered on from `last_seq`.
    #[inline]
    pub fn writer(&self, last_seq: SeqNo) -> MemtableWriter<'_> {
        MemtableWriter {
            memtable: self,
            allocator: self.nodes.0.allocator(),
            first_seq: last_seq.plus(1),
            last_seq,
            entries: self.entries(),
            deletes: self.deletes(),
            deleted_spans: Vec::new(),
        }
    }
}

impl fmt::Debug for Memtable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memtable").field("bytes", &self.bytes()).finish_non_exhaustive()
    }
}

pub(crate) struct MemtableWriter<'a> {
    memtable: &'a Memtable,
    allocator: Allocator<'a>,
    first_seq: SeqNo,
    pub last_seq: SeqNo,
    entries: usize,
    deletes: usize,
    /// What the range deletes so far have covered.
    pub deleted_spans: Vec<Span>,
}

impl MemtableWriter<'_> {
    /// Adds operations in log form.
    #[inline]
    pub fn apply(&mut self, operations: &[u8]) -> Decoded<()> {
        let mut input = Decoder(operations);
        let keyspace = KeyspaceId::DEFAULT;
        while !input.is_empty() {
            let operation = Operation::decode(&mut input)?;
            self.last_seq = self.last_seq.plus(1);
            match operation {
                Operation::Put { key, value } => {
                    self.insert(keyspace, key, Kind::Put, [&[], value])
                }
                Operation::Delete { key } => self.insert(keyspace, key, Kind::Delete, [&[], &[]]),
                Operation::DeleteRange { start, end } => {
                    self.delete_span(keyspace.span((start, end)))
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn insert(&mut self, keyspace: KeyspaceId, key: &[u8], kind: Kind, value: [&[u8]; 2]) {
        let stored =
            self.allocator.entry([&keyspace.prefix(), key], Tag::new(self.last_seq, kind), value);
        if let Some(filter) = self.memtable.filter.get() {
            filter.insert(hash(stored.entry().key));
        }
        self.memtable.tree().insert(&mut self.allocator, stored);
        self.entries += 1;
        self.deletes += usize::from(kind == Kind::Delete);
        if self.entries == FILTER_FROM_ENTRIES {
            self.build_filter();
        }
    }

    #[cold]
    fn build_filter(&self) {
        let (tree, filter) = (self.memtable.tree(), Filter::new(self.memtable.filter_bytes));
        for place in
            std::iter::successors(tree.first_from(Probe::before(&[])), |place| tree.next(*place))
        {
            filter.insert(hash(place.entry().key));
        }
        self.memtable.filter.get_or_init(|| filter);
    }

    fn delete_span(&mut self, span: Span) {
        let Memtable { order, range_deletes, .. } = self.memtable;
        let deletes = range_deletes.get_or_init(|| RwLock::new(RangeDeletes::new(order.clone())));
        deletes.write().insert(&span, self.last_seq, self.first_seq);
        self.deleted_spans.push(span);
    }
}

impl Drop for MemtableWriter<'_> {
    #[inline]
    fn drop(&mut self) {
        let Self { memtable, .. } = self;
        let bytes = self.allocator.used_bytes()
            + memtable.filter.get().map_or(0, Filter::bytes)
            + memtable.range_deletes().map_or(0, |deletes| deletes.memory_bytes());
        memtable.totals.0.bytes.store(bytes, Relaxed);
        memtable.totals.0.entries.store(self.entries, Relaxed);
        memtable.totals.0.deletes.store(self.deletes, Relaxed);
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

    pub fn seek(&mut self, probe: Probe<'_>) {
        self.0.go(|memtable, _| memtable.tree().first_from(probe));
    }

    pub fn seek_before(&mut self, probe: Probe<'_>) {
        self.0.go(|memtable, _| memtable.tree().last_before(probe));
    }

    #[inline]
    pub fn next(&mut self) {
        self.0.go(|memtable, place| memtable.tree().next(place?));
    }

    #[inline]
    pub fn previous(&mut self) {
        self.0.go(|memtable, place| memtable.tree().previous(place?));
    }
}
