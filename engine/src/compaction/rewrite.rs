//! Merges a memtable or tables into new tables, dropping what no reader can see.
//!
//! Snapshots cut the sequence numbers into stripes. Within a stripe, only a key's newest version is
//! ever read. A delete can go too, once it is in the oldest stripe and nothing lies below it.

use std::sync::Arc;

use super::output::Output;
use super::picker::Compaction;
use crate::encoding::codec::replace;
use crate::encoding::entry::{Kind, Probe, SeqNo};
use crate::encoding::key::{Order, compare_bytes};
use crate::encoding::range_deletes::RangeDeletes;
use crate::error::Result;
use crate::levels::{Levels, Run};
use crate::memtable::Memtable;
use crate::read::merge::{Direction, Merge};
use crate::store::{Access, Store};
use crate::table::{Caching, Table};

/// About half a millisecond of work. Paced writers and a deadline wait for one slice.
const SLICE_BYTES_MAX: usize = 512 << 10;
/// What an entry costs beside its bytes.
const ENTRY_OVERHEAD_BYTES: usize = 8;

/// Ascending snapshots. The stripe of a sequence number is how many of them are too old to see it.
struct Stripes(Vec<SeqNo>);

impl Stripes {
    #[inline]
    fn of(&self, seq: SeqNo) -> usize {
        self.0.partition_point(|snapshot| *snapshot < seq)
    }

    #[inline]
    fn last_seq(&self, stripe: usize) -> SeqNo {
        self.0.get(stripe).copied().unwrap_or(SeqNo::MAX)
    }
}

pub(crate) struct Rewrite {
    order: Order,
    merge: Merge,
    stripes: Stripes,
    below: Vec<Run>,
    output: Output,
    key: Vec<u8>,
    /// The stripe of the last version of `key` that was read.
    stripe: usize,
    /// Whether a version of `key` was written.
    wrote_key: bool,
    slice_bytes: usize,
    entries_read: u64,
    entries: u64,
}

impl Rewrite {
    /// Gives one table at most.
    pub fn of_memtable(
        store: &Arc<Store>,
        memtable: &Arc<Memtable>,
        levels: &Levels,
        snapshots: Vec<SeqNo>,
    ) -> Result<Box<Self>> {
        let order = &store.config.order;
        let merge = Merge::new(order, [memtable], [], Caching::Bypass);
        let deletes = memtable
            .range_deletes()
            .map_or_else(|| RangeDeletes::new(order.clone()), |deletes| deletes.clone());
        Self::new(
            store,
            (merge, &deletes, memtable.entries() as u64),
            &levels.runs,
            snapshots,
            None,
        )
    }

    pub fn of_tables(
        store: &Arc<Store>,
        compaction: &Compaction,
        snapshots: Vec<SeqNo>,
    ) -> Result<Box<Self>> {
        let Compaction { level, inputs, overlapped, below, .. } = compaction;
        let inputs = inputs.chunks(if *level == 0 { 1 } else { inputs.len() });
        let runs: Vec<_> = inputs.chain([&**overlapped]).map(Run::new).collect();
        let (mut deletes, mut entries) = (RangeDeletes::new(store.config.order.clone()), 0);
        for table in runs.iter().flat_map(|run| &*run.tables) {
            deletes.add_all(&table.summary.range_deletes);
            entries += table.summary.entries;
        }
        let merge = Merge::new(&store.config.order, [], &runs, Caching::Bypass);
        Self::new(store, (merge, &deletes, entries), below, snapshots, Some(compaction.table_bytes))
    }

    fn new(
        store: &Arc<Store>,
        (mut merge, deletes, entries): (Merge, &RangeDeletes, u64),
        below: &[Run],
        snapshots: Vec<SeqNo>,
        table_bytes: Option<u64>,
    ) -> Result<Box<Self>> {
        let (order, stripes) = (store.config.order.clone(), Stripes(snapshots));
        let mut kept = RangeDeletes::new(order.clone());
        for (span, seqs) in deletes.fragments() {
            let hides_below = below.iter().any(|run| !run.overlapping(&span, &order).is_empty());
            let newest =
                seqs.chunk_by(|a, b| stripes.of(*a) == stripes.of(*b)).filter_map(<[_]>::last);
            newest
                .filter(|seq| hides_below || stripes.of(**seq) > 0)
                .for_each(|&seq| kept.insert(&span, seq, seq));
        }
        merge.seek(Probe::before(&[]), Direction::Forward, Access::Disk)?;
        Ok(Box::new(Self {
            order,
            merge,
            stripes,
            below: below.to_vec(),
            output: Output::new(store, kept, below, table_bytes),
            key: Vec::new(),
            stripe: 0,
            wrote_key: false,
            slice_bytes: SLICE_BYTES_MAX.min(store.config.write_buffer_bytes / 2),
            entries_read: 0,
            entries,
        }))
    }

    pub fn has_read_all(&self) -> bool {
        self.merge.key().is_none()
    }

    /// From 0 to 1.
    pub fn progress(&self) -> f64 {
        if self.has_read_all() {
            1.0
        } else {
            self.entries_read as f64 / self.entries.max(1) as f64
        }
    }

    pub fn run_slice(&mut self) -> Result<()> {
        let mut bytes = 0;
        while bytes < self.slice_bytes
            && let Some(entry) = self.merge.entry()
        {
            let (seq, size) =
                (entry.tag.seq(), entry.key.len() + entry.value.len() + ENTRY_OVERHEAD_BYTES);
            let stripe = self.stripes.of(seq);
            let is_newest = compare_bytes(entry.key, &self.key).is_ne();
            if is_newest {
                replace(&mut self.key, entry.key);
                self.wrote_key = false;
            }
            let is_deleted = |limit| seq < self.merge.range_deleted(entry.key, limit);
            if (is_newest || stripe != self.stripe) && !is_deleted(self.stripes.last_seq(stripe)) {
                let is_delete = entry.tag.kind() == Kind::Delete;
                let hidden = is_delete.then(|| self.entry_weight_below(entry.key)).flatten();
                if !is_delete || stripe > 0 || hidden.is_some() {
                    let is_garbage = !is_newest || is_delete || is_deleted(SeqNo::MAX);
                    let reclaimable =
                        if is_garbage { size as u64 + hidden.unwrap_or(0) } else { 0 };
                    self.output.add(entry, !self.wrote_key, reclaimable)?;
                    self.wrote_key = true;
                }
            }
            self.stripe = stripe;
            // Small entries cost more time than their bytes say.
            bytes += size + 64;
            self.entries_read += 1;
            self.merge.step(Access::Disk)?;
        }
        Ok(())
    }

    /// The size of an average entry in the lowest table that may hold `key`, if one may.
    fn entry_weight_below(&self, key: &[u8]) -> Option<u64> {
        let table = self.below.iter().rev().find_map(|run| run.find(key, &self.order))?;
        Some(table.weight() / table.summary.entries.max(1))
    }

    pub fn finish(mut self: Box<Self>) -> Result<Vec<Arc<Table>>> {
        while !self.has_read_all() {
            self.run_slice()?;
        }
        self.output.finish()
    }
}
