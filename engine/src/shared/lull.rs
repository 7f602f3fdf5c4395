//! Notices that a database is being read and not written.
//!
//! Every table of level 0 costs each read a probe, and each seek a block. While writes go on,
//! merging them early would be wasted. Once they have stopped, it pays.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::counters::SpreadCounter;
use crate::encoding::entry::SeqNo;
use crate::levels::Levels;

/// A thread looks at the shared count once in so many reads.
const READS_PER_CHECK: u64 = 256;
/// Level 0 is merged after one read for so many entries in it and the level under it.
const ENTRIES_PER_READ: u64 = 32;

#[derive(Debug, Default)]
pub(crate) struct Lull {
    reads: SpreadCounter,
    /// The last write, and the reads since.
    since: Mutex<(SeqNo, u64)>,
    compaction_is_due: AtomicBool,
}

impl Lull {
    /// Returns whether a compaction has just become due.
    #[inline]
    pub fn note_read(&self, levels: &Levels, last_write: SeqNo) -> bool {
        levels.level0_runs > 0
            && levels.runs.len() > 1
            && self.reads.add(1).is_multiple_of(READS_PER_CHECK)
            && self.check(levels, last_write)
    }

    #[cold]
    fn check(&self, levels: &Levels, last_write: SeqNo) -> bool {
        let Some(mut since) = self.since.try_lock() else { return false };
        let reads = if since.0 == last_write { since.1 + READS_PER_CHECK } else { 0 };
        let tables = levels.runs.iter().take(levels.level0_runs + 1).flat_map(|run| &*run.tables);
        let is_due =
            reads > tables.map(|table| table.summary.entries).sum::<u64>() / ENTRIES_PER_READ;
        *since = (last_write, if is_due { 0 } else { reads });
        is_due && !self.compaction_is_due.swap(true, SeqCst)
    }

    pub fn take_compaction(&self) -> bool {
        self.compaction_is_due.swap(false, SeqCst)
    }
}
