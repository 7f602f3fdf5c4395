//! Adds operations to a memtable.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytes::Bytes;
use parking_lot::RwLock;

use super::btree::WARMED_KEYS_MAX;
use super::filter::Filter;
use super::node::{Allocator, SHARED_VALUE_BYTES_MIN, Stored};
use super::{Memtable, MemtableTombstones};
use crate::encoding::batch::{Action, Op, Preamble, Ttl};
use crate::encoding::codec::{Decoded, Decoder};
use crate::encoding::entry::{Content, LookupKey, ReadPoint, SeqNo, Tag, Time};
use crate::encoding::key::{KeyspaceId, hash, split_key, with_key};
use crate::encoding::operator::{Collapsed, Value};

use crate::encoding::span::Span;

/// Below this a search is quick anyway, and a small database should not pay for a filter.
const FILTER_FROM_ENTRIES: usize = 1024;
/// A smaller batch is copied, since its two copies do not matter to the memory budget.
const ADOPTED_BYTES_MIN: usize = 1 << 20;

/// Given a tree key, the read point before a merge and its operand, may give the value after it, which
/// is then stored in the operand's place.
pub(crate) type Shortcut<'a> = &'a mut dyn FnMut(&[u8], ReadPoint, &[u8]) -> Option<Collapsed>;

pub(crate) struct MemtableWriter<'a> {
    memtable: &'a Memtable,
    allocator: Allocator<'a>,
    /// Entries that go into the tree together, with the hashes of their keys.
    pending: [Option<(Stored<'a>, u64)>; WARMED_KEYS_MAX],
    pending_len: usize,

    pub last_seq: SeqNo,
    /// When the operations were committed.
    pub time: Time,
    entries: usize,

    /// What the range deletes so far have covered that no earlier one in the memtable had.
    pub deleted_spans: Vec<Span>,
}

impl Memtable {
    /// Begins to add operations that readers will see all at once, numbered on from `last_seq`.
    #[inline(always)]
    pub fn writer(&self, last_seq: SeqNo) -> MemtableWriter<'_> {
        MemtableWriter::new(self, last_seq)
    }
}

impl<'a> MemtableWriter<'a> {
    #[inline(always)]
    fn new(memtable: &'a Memtable, last_seq: SeqNo) -> Self {
        Self {
            memtable,
            allocator: memtable.nodes.allocator(),
            pending: [None; WARMED_KEYS_MAX],
            pending_len: 0,

            last_seq,
            time: Time::UNREAD,
            entries: memtable.entries(),

            deleted_spans: Vec::new(),
        }
    }

    /// Starts to load the memory that adding `op` will need.
    #[inline(always)]
    pub fn warm(&mut self, op: Op<'_>) {
        with_key(op.keyspace(), op.action.key().unwrap_or_default(), |key| {
            self.memtable.filter.get().inspect(|filter| filter.prefetch(hash(key)));
            self.memtable.tree().point_at(&mut self.allocator, key);
        });
    }

    /// Keeps a batch that is nearly all large values, so that applying it next does not copy them.
    #[inline]
    pub fn offer(&mut self, batch: &Bytes) {
        let shared_bytes = |op: Op<'_>| match op.action {
            Action::Put { value, ttl: Ttl::None, .. } if value.len() >= SHARED_VALUE_BYTES_MIN => {
                value.len()
            }
            _ => 0,
        };
        if batch.len() >= ADOPTED_BYTES_MIN
            && Op::all(batch).map(shared_bytes).sum::<usize>() >= batch.len() / 8 * 7
        {
            self.allocator.adopt(batch.clone());
        }
    }

    /// Adds operations that are encoded as in the WAL.
    #[inline]
    pub fn apply(&mut self, operations: &[u8], shortcut: Shortcut<'_>) -> Decoded<()> {
        let mut input = Decoder(operations);
        self.time = Preamble::decode(&mut input)?.time.unwrap_or(self.time);
        while !input.is_empty() {
            self.add(Op::decode(&mut input)?, shortcut);
        }
        Ok(())
    }

    /// The size of the memtable with what has been added.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.allocator.used_bytes()
            + self.memtable.filter.get().map_or(0, Filter::bytes)
            + self.memtable.range_tombstones().map_or(0, |deletes| deletes.memory_bytes())
    }

    #[inline(always)]
    pub fn add(&mut self, op: Op<'_>, shortcut: Shortcut<'_>) {
        let (keyspace, before) = (op.keyspace(), ReadPoint::new(self.last_seq, self.time));
        self.last_seq = self.last_seq.plus(1);
        let merged;
        let (key, content) = match op.action {
            Action::Put { key, value, ttl } => {
                (key, Content::Value { bytes: value, deadline: ttl.deadline(self.time) })
            }
            Action::SetExpiry { key, ttl } => {
                let base_seq =
                    with_key(keyspace, key, |key| self.skip_expiry_change(key, before.seq));
                (key, Content::SetExpiry { deadline: ttl.deadline(self.time), base_seq })
            }
            Action::Delete { key } => (key, Content::Delete),
            Action::DeleteRange(bounds) => {
                return self.delete_span(keyspace, &keyspace.span(bounds));
            }
            Action::Merge { key, operand, ttl } => {
                let deadline = ttl.deadline(self.time);
                self.insert_pending();
                merged = with_key(keyspace, key, |key| shortcut(key, before, operand))
                    .map(|(bytes, kept)| Value::new(bytes, kept.unwrap_or(deadline)));
                match &merged {
                    Some(Value { bytes, deadline, .. }) => {
                        (key, Content::Value { bytes, deadline: *deadline })
                    }
                    None => {
                        self.memtable.totals.has_operands.store(true, Relaxed);
                        self.memtable.expect_operand(self.time);
                        (key, Content::Operand { bytes: operand, written: self.time, deadline })
                    }
                }
            }
        };
        self.insert(keyspace, key, content);
    }

    /// Where a new expiry change finds its base. It replaces an expiry change right before it, so no read walks a chain.
    fn skip_expiry_change(&mut self, key: &[u8], seq: SeqNo) -> SeqNo {
        self.insert_pending();
        match self.memtable.get(LookupKey { key, seq }, hash(key)).map(|entry| entry.content()) {
            Some(Content::SetExpiry { base_seq, .. }) => base_seq,
            _ => seq,
        }
    }

    #[inline(always)]
    fn insert(&mut self, keyspace: KeyspaceId, key: &[u8], content: Content<'_>) {
        let stored = content.encoded(|kind, value| {
            self.allocator.entry([&keyspace.prefix(), key], Tag::new(self.last_seq, kind), value)
        });
        let key_hash = hash(stored.entry().key);
        self.memtable.filter.get().inspect(|filter| filter.prefetch(key_hash));
        self.pending[self.pending_len] = Some((stored, key_hash));
        self.pending_len += 1;
        if self.pending_len == WARMED_KEYS_MAX {
            self.insert_pending();
        }
        self.entries += 1;
        if let Some(tombstones) = self.memtable.range_tombstones.get()
            && !matches!(content, Content::Delete)
        {
            tombstones.write().note_write(stored.entry().key);
        }
        if content.deadline() != Time::NEVER {
            let totals = &self.memtable.totals;
            totals.expiring_bytes.fetch_add(key.len() + stored.entry().value.len() + 64, Relaxed);
            totals.last_deadline.fetch_max(content.deadline().0, SeqCst);
        }
        if self.entries == FILTER_FROM_ENTRIES
            && self.memtable.base_seq < SeqNo::UNCOMMITTED
            && !self.memtable.order.has_spellings()
        {
            self.insert_pending();
            self.build_filter();
        }
    }

    #[inline]
    fn insert_pending(&mut self) {
        let (tree, pending) =
            (self.memtable.tree(), &self.pending[..std::mem::take(&mut self.pending_len)]);
        let warm = || {
            let keys = self
                .pending
                .map(|pending| pending.map_or(&[][..], |(stored, _)| stored.entry().key));
            tree.warm(&keys[..pending.len()])
        };
        let is_scattered = |(first, _): (Stored<'_>, _)| {
            tree.fingered(&self.allocator, first.entry().key).is_none()
        };
        let leaves =
            (pending.len() > 1 && pending[0].is_some_and(is_scattered)).then(warm).flatten();
        for (index, &(stored, key_hash)) in pending.iter().flatten().enumerate() {
            self.memtable.filter.get().inspect(|filter| filter.insert(key_hash));
            match &leaves {
                Some(leaves) => tree.insert_at(&mut self.allocator, leaves[index], stored),
                None => tree.insert(&mut self.allocator, stored),
            }
        }
    }

    #[cold]
    fn build_filter(&self) {
        let (tree, filter) = (self.memtable.tree(), Filter::new(self.memtable.filter_bytes));
        for place in std::iter::successors(tree.first_from(LookupKey::before(&[])), |place| {
            tree.next(*place)
        }) {
            filter.insert(hash(place.entry().key));
        }
        self.memtable.filter.get_or_init(|| filter);
    }

    fn delete_span(&mut self, keyspace: KeyspaceId, span: &Span) {
        let Memtable { order, range_tombstones, .. } = self.memtable;
        let tombstones =
            range_tombstones.get_or_init(|| RwLock::new(MemtableTombstones::new(order)));
        tombstones.write().cover(span, self.last_seq, &mut self.deleted_spans);
        // The lock is taken for each key, so that readers never wait for all of them.
        for key in std::iter::from_fn(|| tombstones.write().take_revived(span)) {
            self.insert(keyspace, split_key(&key).1, Content::Delete);
        }
    }
}

impl Drop for MemtableWriter<'_> {
    #[inline]
    fn drop(&mut self) {
        // The comparator may be what panicked, and the entries will never be published.
        if !std::thread::panicking() {
            self.insert_pending();
        }
        let (memtable, bytes) = (self.memtable, self.bytes());
        memtable.totals.bytes.store(bytes, Relaxed);
        memtable.totals.last_seq.store(self.last_seq.0, Relaxed);
        memtable.totals.entries.store(self.entries, Relaxed);
    }
}
