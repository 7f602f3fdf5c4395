//! What the policy is given, and what it answers.

use crate::compaction::plan::{Compaction, Planner};
use crate::encoding::entry::{SeqNo, Time};
use crate::encoding::span::{KeyBound, Span};
use crate::files::names::FileId;
use crate::options::Config;

pub(crate) struct TreeState<'a> {
    pub config: &'a Config,
    /// `None` unless the caller could start a flush.
    pub memtable: Option<MemtableState>,
    /// `None` unless the caller could start a compaction.
    pub tables: Option<TablesState<'a>>,
}

/// The active memtable, as the policy sees it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemtableState {
    pub bytes: u64,
    /// The most that it should hold, which on a small disk is less than the write buffer.
    pub bytes_max: u64,
    pub expired_bytes: u64,
    pub is_flush_requested: bool,
    pub is_over_share: bool,
    /// Whether it holds writes while puts wait for room, and compaction could make some.
    pub may_free_room: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct TablesState<'a> {
    pub planner: &'a Planner<'a>,
    /// The merge [for readers](super::for_readers), if they have paid for it.
    pub paid_merge: Option<&'a Compaction>,
    /// The size of the active memtable.
    pub memtable_bytes: u64,
    /// Whether the oldest retained changes are over their age.
    pub has_outdated_changes: bool,
    /// A call of `compact_range` whose turn it is.
    pub manual: Option<&'a ManualCompaction>,
}

/// How far a call of `compact_range` has come.
#[derive(Debug)]
pub(crate) struct ManualCompaction {
    pub span: Span,
    /// Later writes are left alone, so that the steps end while writers go on.
    pub last_seq: SeqNo,
    /// Tables from this number on were written after the call, and so with today's filters, operators and compression.
    pub first_new: FileId,
    /// Values that have expired by this time are worth rewriting a table for.
    pub now: Time,
    pub level: usize,
    /// Where in `level` the next step begins.
    pub resume_at: KeyBound,
}

#[derive(Debug)]
pub(crate) enum Job {
    /// Make the active memtable immutable, and flush it.
    Flush,
    Compact(Compaction),
    /// A compaction is due, and the disk has no room for any.
    WaitForRoom,
    /// Let the retained changes go that are over their limits.
    TrimChanges,
    /// Tell the caller of `compact_range` that nothing is left to do.
    FinishManual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    MemtableFull,
    /// The databases that share a memory budget have too much in their memtables.
    SharedBudget,
    /// A caller of `flush` waits.
    Requested,
    /// Much of the memtable has expired.
    MemtableExpired,
    /// Open tables take too much memory, for their number, their long keys or their range tombstones.
    Memory,
    /// Level 0 has too many tables, or the levels below it too many runs.
    LevelSize,
    /// The job frees enough that is deleted, overwritten or expired.
    Garbage,
    /// Little of a blob file is still in use.
    SparseBlobs,
    /// Puts wait for room, so any garbage is worth the work.
    DiskFull,
    /// Every run costs each read a probe, and there have been enough reads to pay for a merge.
    Reads,
    /// A caller of `compact_range` waits.
    Manual,
    /// Retained changes are over their age.
    Age,
}
