//! Whether anything that a transaction read has been written since.
//!
//! The tree itself is asked. The transaction is a snapshot, so compaction keeps a trace of every
//! later write, and only tables newer than the snapshot need be read. Nothing is recorded for the
//! sake of transactions, and none fails just because it ran for long.

use std::collections::BTreeSet;

use super::merge::Merge;
use super::snapshots::Held;
use super::view::View;
use crate::encoding::batch::{Action, Op};
use crate::encoding::entry::{Entry, Probe, SeqNo, Time};
use crate::encoding::key::{hash, with_key};
use crate::encoding::order::{Direction, Order};
use crate::encoding::range_deletes::RangeDeletes;
use crate::encoding::span::Span;
use crate::store::{Access, Step, Stop};
use crate::table::{Caching, Table};

/// More keys or entries than this would hold up a runtime worker.
const INLINE_STEPS_MAX: usize = 512;
/// Up to these, the writes since the snapshot are gone through instead of each span.
const FEW_WRITES: usize = 512;
const FEW_SPANS: usize = 8;

#[derive(Debug)]
pub(crate) struct ReadSet {
    /// The snapshot that was read.
    pub since: SeqNo,
    /// Keeps it registered while the commit is queued.
    pub snapshot: Option<Held>,
    pub keys: BTreeSet<Vec<u8>>,
    /// What scans have passed over, the gaps between keys included.
    pub spans: Vec<Span>,
    /// When the first of the values that were read expires, which counts as a write.
    pub valid_until: Time,
}

impl ReadSet {
    pub fn new(since: SeqNo) -> Self {
        Self {
            since,
            snapshot: None,
            keys: BTreeSet::new(),
            spans: Vec::new(),
            valid_until: Time::NEVER,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.spans.is_empty()
    }

    /// Whether a batch that is not yet in the tree writes to what was read.
    pub fn is_touched_by(&self, batch: &[u8], order: &Order) -> bool {
        Op::all(batch).any(|op| match op.action {
            Action::DeleteRange(bounds) => {
                let deleted = op.keyspace().span(bounds);
                self.keys.iter().any(|key| deleted.contains(key, order))
                    || self.spans.iter().any(|span| span.overlaps(&deleted, order))
            }
            action => with_key(op.keyspace(), action.key().unwrap_or_default(), |key| {
                self.keys.contains(key) || self.spans.iter().any(|span| span.contains(key, order))
            }),
        })
    }

    pub fn has_changed_in(&self, view: &View, access: Access) -> Step<bool> {
        let mut steps = 0;
        let mut step = || {
            steps += 1;
            if steps > INLINE_STEPS_MAX && access != Access::Disk {
                Err(Stop::WouldBlock)
            } else {
                Ok(())
            }
        };
        for key in &self.keys {
            step()?;
            if self.key_has_changed(key, view, access)? {
                return Ok(true);
            }
        }
        for span in &self.spans {
            if self.span_has_changed(span, view, access, &mut step)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_newer(&self, table: &Table) -> bool {
        table.summary.max_seq > self.since
    }

    fn key_has_changed(&self, key: &[u8], view: &View, access: Access) -> Step<bool> {
        let (probe, key_hash) = (Probe::before(key), hash(key));
        let is_newer = |entry: Entry<'_>| entry.tag.seq() > self.since;
        let deletes_it = |deletes: &RangeDeletes| deletes.newest(key, SeqNo::MAX) > self.since;
        for memtable in view.memtables() {
            if memtable.get(probe, key_hash).is_some_and(is_newer)
                || memtable.range_deletes().is_some_and(|deletes| deletes_it(&deletes))
            {
                return Ok(true);
            }
        }
        for table in view
            .levels
            .runs
            .iter()
            .filter_map(|run| run.find(key, view.order()))
            .filter(|table| self.is_newer(table))
        {
            if deletes_it(&table.summary.range_deletes)
                || table.get(probe, key_hash, access, is_newer)? == Some(true)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn span_has_changed(
        &self,
        span: &Span,
        view: &View,
        access: Access,
        step: &mut impl FnMut() -> Step<()>,
    ) -> Step<bool> {
        let order = view.order();
        let deletes_in_it = |deletes: &RangeDeletes| deletes.newest_in(span) > self.since;
        let tables = || view.levels.runs.iter().flat_map(|run| run.overlapping(span, order));
        if view
            .memtables()
            .any(|memtable| memtable.range_deletes().is_some_and(|deletes| deletes_in_it(&deletes)))
            || tables()
                .any(|table| self.is_newer(table) && deletes_in_it(&table.summary.range_deletes))
        {
            return Ok(true);
        }
        let runs =
            view.levels.runs.iter().filter(|run| {
                run.overlapping(span, order).iter().any(|table| self.is_newer(table))
            });
        // Few writes are quicker to go through than the span, which may be full of tombstones.
        let writes = || view.memtables().flat_map(|memtable| memtable.newer_than(self.since));
        let are_few = self.spans.len() <= FEW_SPANS && writes().nth(FEW_WRITES).is_none();
        if are_few && writes().any(|entry| span.contains(entry.key, order)) {
            return Ok(true);
        }
        let mut merge =
            Merge::new(order, view.memtables().filter(|_| !are_few), runs, Caching::Bypass);
        merge.seek(span.start.probe(), Direction::Forward, access)?;
        while let Some((_, tag)) = merge.key().filter(|(key, _)| order.is_before(key, &span.end)) {
            if tag.seq() > self.since {
                return Ok(true);
            }
            step()?;
            merge.step(access)?;
        }
        Ok(false)
    }
}
