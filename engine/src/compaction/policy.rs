//! What runs next, and why. [`next_job`] is a pure function of the tree's state, and every trigger of a
//! flush or an automatic compaction is in this file.
//!
//! The last level holds most of the data, and each level above aims at a fraction of the one below.
//! Level 0 goes to the base level: the highest that this leaves worth having.

use std::sync::Arc;

use super::garbage::Garbage;
use super::plan::{Compaction, Planner};
use super::subcompactions::jobs_max;
use crate::options::Config;
use crate::table::Table;
use crate::version::{LAST_LEVEL, LEVEL_COUNT, Version, data_bytes_of, overlap};

const LEVEL_RATIO: u64 = 8;
/// Each input of level 0 is read through buffers of its own, which bounds their number.
const LEVEL0_INPUTS_MAX: usize = 32;
/// A job runs for its garbage if it frees a deleted byte for every so many that it reads. While the tree
/// has too much garbage, any job does that frees a byte for the second number.
const READ_BYTES_PER_FREED_BYTE: u64 = 4;
const READ_BYTES_PER_FREED_BYTE_PRESSED: u64 = 16;
/// Less garbage than this is not worth a costly job, unless the disk is full.
const PRESSING_BYTES_MIN: u64 = 4 << 10;
/// The tree has too much garbage from this part of its live bytes on, and from the second part on that
/// is more urgent than the size of a level.
const GARBAGE_DIVISOR: u64 = 5;
const URGENT_GARBAGE_DIVISOR: u64 = 2;
/// Overwritten values may also take so many write buffers. Otherwise a small tree would be rewritten
/// for each flush.
const OVERWRITTEN_BUFFERS: u64 = 2;
/// Level 0 is merged for readers after one read for so many entries in it and the level under it.
const ENTRIES_PER_READ: u64 = 32;
/// Garbage is not worth a flush below this part of a write buffer, or this size.
const EARLY_FLUSH_DIVISOR: u64 = 16;
const EARLY_FLUSH_BYTES_MIN: u64 = 64 << 10;

#[derive(Debug)]
pub(crate) enum Job {
    /// Make the active memtable immutable, and flush it.
    Flush,
    Compact(Compaction),
    /// A compaction is due, and the disk has no room for any.
    WaitForRoom,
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
    /// Open tables take too much memory, for their long keys or their range tombstones.
    Memory,
    /// A level has more tables or bytes than it should.
    LevelSize,
    /// The job frees enough that is deleted, overwritten or expired.
    Garbage,
    /// Little of a blob file is still in use.
    SparseBlobs,
    /// Puts wait for room, so any garbage is worth the work.
    DiskFull,
    /// Every run of level 0 costs each read a probe, and writes have stopped adding more.
    Reads,
    /// A caller of `compact_range` waits.
    Manual,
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
pub(crate) struct CompactorState<'a> {
    pub(super) planner: &'a Planner<'a>,
    pub(super) reads_since_write: u64,
    /// The size of the active memtable.
    pub(super) memtable_bytes: u64,
}

pub(crate) struct TreeState<'a> {
    pub config: &'a Config,
    /// Given by the write leader, after each group.
    pub memtable: Option<MemtableState>,
    /// Given by the compactor, when it is free.
    pub compactor: Option<CompactorState<'a>>,
}

/// The most urgent job that follows from what is given.
#[inline]
pub(crate) fn next_job(tree: &TreeState<'_>) -> Option<(Job, Reason)> {
    let flush = tree.memtable.as_ref().and_then(|memtable| flush_reason(memtable, tree.config));
    flush.map(|reason| (Job::Flush, reason)).or_else(|| next_compaction(tree.compactor?))
}

#[inline]
fn early_flush_bytes(config: &Config) -> u64 {
    (config.write_buffer_bytes as u64 / EARLY_FLUSH_DIVISOR).max(EARLY_FLUSH_BYTES_MIN)
}

#[inline]
fn flush_reason(memtable: &MemtableState, config: &Config) -> Option<Reason> {
    match memtable {
        _ if memtable.bytes >= memtable.bytes_max => Some(Reason::MemtableFull),
        _ if memtable.is_over_share => Some(Reason::SharedBudget),
        _ if memtable.is_flush_requested => Some(Reason::Requested),
        _ if memtable.expired_bytes >= early_flush_bytes(config).max(memtable.bytes / 4) => {
            Some(Reason::MemtableExpired)
        }
        _ if memtable.may_free_room => Some(Reason::DiskFull),
        _ => None,
    }
}

/// The first job that is due and has room.
fn next_compaction(state: CompactorState<'_>) -> Option<(Job, Reason)> {
    let planner = state.planner;
    let because = |reason| move |compaction| (Job::Compact(compaction), reason);
    let is_read_enough = reads_worth_a_compaction(planner.version, planner.config)
        .is_some_and(|reads| state.reads_since_write > reads);
    let is_urgent = has_garbage_over(planner, URGENT_GARBAGE_DIVISOR);
    let due = (by_memory(planner).into_iter().map(because(Reason::Memory)))
        .chain(is_urgent.then(|| by_garbage(state, true)).into_iter().flatten())
        .chain(by_level_size(planner).map(|(compaction, reason)| because(reason)(compaction)))
        .chain(
            std::iter::once(state)
                .filter(|_| !is_urgent)
                .flat_map(|state| by_garbage(state, false)),
        )
        .chain(by_full_disk(planner).map(because(Reason::DiskFull)))
        .chain(is_read_enough.then(|| of_level0(planner)).map(because(Reason::Reads)));
    let mut blocked = None;
    for (job, reason) in due {
        let Job::Compact(compaction) = job else { return Some((job, reason)) };
        // Half of such a merge would gain nothing.
        let is_whole = |step: &Compaction| {
            reason != Reason::Memory || step.level != step.output_level || step.inputs.len() > 1
        };
        match planner.fit(compaction).filter(is_whole) {
            Some(step) => return Some((Job::Compact(step), reason)),
            None => blocked = blocked.or(Some((Job::WaitForRoom, reason))),
        }
    }
    blocked
}

/// How many reads without a write pay for merging level 0, if any number does.
pub(super) fn reads_worth_a_compaction(version: &Version, config: &Config) -> Option<u64> {
    let tables = version.runs.iter().take(version.level0_runs + 1).flat_map(|run| &*run.tables);
    (config.level0.is_automatic && version.level0_runs > 0 && version.runs.len() > 1)
        .then(|| tables.map(|table| table.properties.entries).sum::<u64>() / ENTRIES_PER_READ)
}

/// The size that each level aims at. `None` above the base level, and for the last.
fn level_targets(version: &Version, config: &Config) -> [Option<u64>; LEVEL_COUNT] {
    let floor = (config.write_buffer_bytes as u64).saturating_mul(config.level0.compaction as u64);
    let (mut targets, mut below) = ([None; LEVEL_COUNT], data_bytes_of(version.tables(LAST_LEVEL)));
    for target in targets[1..LAST_LEVEL].iter_mut().rev() {
        if below > floor {
            below /= LEVEL_RATIO;
            *target = Some(below.max(floor));
        }
    }
    targets
}

/// Only the oldest tables may leave level 0, or older entries would end up above newer ones.
pub(super) fn of_level0(planner: &Planner<'_>) -> Compaction {
    let (tables, targets) =
        (planner.version.tables(0), level_targets(planner.version, planner.config));
    let base = targets.iter().position(Option::is_some).unwrap_or(LAST_LEVEL);
    let output_level = base.min(planner.version.next_filled_level(0));
    planner.plan((0, output_level), &tables[tables.len().saturating_sub(LEVEL0_INPUTS_MAX)..])
}

fn of_table(planner: &Planner<'_>, level: usize, table: &Arc<Table>) -> Compaction {
    planner.plan((level, LAST_LEVEL.min(level + 1)), std::slice::from_ref(table))
}

/// The size of the next level's tables that compacting `table` would rewrite.
fn overlap_bytes(
    Planner { version, config, .. }: &Planner<'_>,
    level: usize,
    table: &Table,
) -> u64 {
    let next = if level < LAST_LEVEL { version.tables(level + 1) } else { &[] };
    data_bytes_of(&next[overlap(next, table.span(), &config.order)])
}

/// From the level that is furthest over its target, the neighbouring tables that are cheapest to push down:
/// one for each job that may run.
fn by_level_size(planner: &Planner<'_>) -> Option<(Compaction, Reason)> {
    let Planner { version, config, .. } = *planner;
    let targets = level_targets(version, config);
    let count_score = version.tables(0).len() as f64 / config.level0.compaction as f64;
    // Long keys make level 0 due after each flush. If that always came first, the base level would grow
    // without end, and be rewritten each time.
    let memory_score = match config.level0.is_automatic {
        true => version.level0_resident_bytes as f64 / (config.resident_bytes_max() / 2) as f64,
        false => 0.0,
    };
    let score = |level: usize| match (version.tables(level), targets[level]) {
        _ if level == 0 => count_score.max(memory_score),
        (tables, Some(target)) => data_bytes_of(tables) as f64 / target as f64,
        // A level above the base level is to be emptied.
        (tables, None) => f64::from(!tables.is_empty()),
    };
    let scores = (0..LAST_LEVEL).rev().map(|level| (level, score(level)));
    let (level, _) =
        scores.filter(|(_, score)| *score >= 1.0).max_by(|a, b| a.1.total_cmp(&b.1))?;
    if level == 0 {
        let reason = if memory_score >= 1.0 { Reason::Memory } else { Reason::LevelSize };
        return Some((of_level0(planner), reason));
    }
    let tables = version.tables(level);
    let excess_bytes = data_bytes_of(tables).saturating_sub(targets[level].unwrap_or(0));
    let count =
        (excess_bytes.div_ceil(planner.table_bytes) as usize).clamp(1, jobs_max(tables, config));
    let cost = |tables: &&[Arc<Table>]| {
        let overlap: u64 = tables.iter().map(|table| overlap_bytes(planner, level, table)).sum();
        overlap.saturating_mul(1024) / data_bytes_of(tables)
    };
    let inputs = tables.windows(count.min(tables.len())).min_by_key(cost)?;
    Some((planner.plan((level, level + 1), inputs), Reason::LevelSize))
}

/// If open tables take too much memory: the table with the most range tombstones, which the last level
/// does not hold, or two small neighbours, which need fewer keys in memory as one.
fn by_memory(planner: &Planner<'_>) -> Option<Compaction> {
    let (version, bytes_max) = (planner.version, planner.config.resident_bytes_max());
    let upper = || version.all().filter(|(level, _)| (1..LAST_LEVEL).contains(level));
    let tombstone_bytes =
        |(_, table): &(usize, &Arc<Table>)| table.properties.range_tombstones.memory_bytes();
    if upper().map(|table| tombstone_bytes(&table)).sum::<usize>() > bytes_max {
        return upper()
            .max_by_key(tombstone_bytes)
            .map(|(level, table)| of_table(planner, level, table));
    }
    let bound_bytes: usize = version.all().map(|(_, table)| table.bound_bytes()).sum();
    let pairs = (1..LEVEL_COUNT)
        .flat_map(|level| version.tables(level).windows(2).map(move |pair| (level, pair)));
    let smallest = pairs
        .take_while(|_| bound_bytes > 2 * bytes_max)
        .min_by_key(|(_, pair)| data_bytes_of(pair));
    let (level, pair) = smallest.filter(|(_, pair)| data_bytes_of(pair) <= planner.table_bytes)?;
    // Whatever its size comes to, the output must be one table, or this would never end.
    Some(Compaction { table_bytes: u64::MAX, ..planner.plan((level, level), pair) })
}

/// What flushing the memtable would lead to freeing, if that is worth a flush.
fn memtable_garbage(planner: &Planner<'_>) -> Garbage {
    Some(planner.ledger.memtable)
        .filter(|garbage| garbage.total() >= early_flush_bytes(planner.config))
        .unwrap_or_default()
}

/// Whether the garbage is more than the live bytes over `divisor`.
fn has_garbage_over(planner: &Planner<'_>, divisor: u64) -> bool {
    let Planner { version, config, .. } = *planner;
    let tables = version.all().map(|(_, table)| planner.garbage(table));
    let garbage: Garbage = tables.chain([memtable_garbage(planner)]).sum();
    let limit = (version.data_bytes.saturating_sub(garbage.total()) / divisor).max(1);
    let buffers =
        config.write_buffer_bytes as u64 * OVERWRITTEN_BUFFERS * GARBAGE_DIVISOR / divisor;
    let deleted = garbage.deleted + version.unused_blob_bytes;
    deleted as f64 / limit as f64 + garbage.overwritten as f64 / limit.max(buffers) as f64 > 1.0
}

/// Whether the tree has so much garbage that even costly jobs should free it.
pub(super) fn is_pressed(planner: &Planner<'_>) -> bool {
    planner.is_disk_full || has_garbage_over(planner, GARBAGE_DIVISOR)
}

/// A way to free garbage.
#[derive(Clone, Copy)]
enum Collection<'a> {
    Flush,
    Level0,
    Table(usize, &'a Arc<Table>),
    /// Rewriting a table moves its values out of the sparse blob files.
    Blobs(usize, &'a Arc<Table>),
}

/// The jobs that free enough for what they read, the best first. So each is paid for by the bytes that
/// it frees. And when none is left, the garbage is at most a small part of what all of them would read.
fn by_garbage(
    CompactorState { planner, memtable_bytes, .. }: CompactorState<'_>,
    is_urgent: bool,
) -> impl Iterator<Item = (Job, Reason)> {
    let (version, is_pressed) = (planner.version, is_pressed(planner));
    let level0_garbage: Garbage =
        version.tables(0).iter().map(|table| planner.garbage(table)).sum();
    let level0_bytes = data_bytes_of(version.tables(0));
    let base_bytes = data_bytes_of(version.tables(version.next_filled_level(0)));
    let mut offers = vec![(
        Collection::Flush,
        memtable_garbage(planner),
        memtable_bytes + level0_bytes + base_bytes,
    )];
    if level0_garbage.total() > 0 {
        offers.push((
            Collection::Level0,
            level0_garbage,
            level0_bytes + data_bytes_of(&of_level0(planner).overlapped),
        ));
    }
    for (level, table) in
        version.all().filter(|(level, table)| *level > 0 && planner.garbage(table).total() > 0)
    {
        offers.push((
            Collection::Table(level, table),
            planner.garbage(table),
            table.data_bytes() + overlap_bytes(planner, level, table),
        ));
    }
    let users = || version.all().filter(|(_, table)| planner.uses_sparse_blobs(table));
    let sparse = || planner.evacuated.iter().filter_map(|id| version.blobs.0.get(id));
    let unused = Garbage {
        deleted: sparse().map(|(file, used)| file.size.saturating_sub(*used)).sum(),
        overwritten: 0,
    };
    let moved_bytes = sparse().map(|(_, used)| used).sum::<u64>()
        + users().map(|(_, table)| table.file.size).sum::<u64>();
    // The oldest first. A file goes only when all its users are rewritten, so none may wait for ever.
    let mut oldest_first = Vec::from_iter(users());
    oldest_first.sort_by_key(|(_, table)| table.id());
    offers.extend(
        oldest_first
            .into_iter()
            .map(|(level, table)| (Collection::Blobs(level, table), unused, moved_bytes)),
    );

    offers.retain(|(_, garbage, read_bytes)| {
        let is_pressing =
            is_pressed && (planner.is_disk_full || garbage.total() >= PRESSING_BYTES_MIN);
        let pressed_worth =
            if is_pressing { garbage.total() * READ_BYTES_PER_FREED_BYTE_PRESSED } else { 0 };
        pressed_worth.max(garbage.deleted * READ_BYTES_PER_FREED_BYTE) >= (*read_bytes).max(1)
    });
    // Emptying an upper level only passes garbage down, and lets writers add more. So that comes last
    // if there is far too much.
    let height = |collection: &Collection<'_>| match collection {
        _ if !is_urgent => 0,
        Collection::Blobs(level, _) if *level > 0 => 0,
        Collection::Table(level, _) => (LAST_LEVEL - 1).saturating_sub(*level),
        _ => LAST_LEVEL,
    };
    offers.sort_by_key(|(collection, garbage, read_bytes)| {
        (height(collection), read_bytes.saturating_mul(1024) / garbage.total())
    });
    offers.into_iter().map(move |(collection, ..)| match collection {
        Collection::Flush => (Job::Flush, Reason::Garbage),
        Collection::Level0 => (Job::Compact(of_level0(planner)), Reason::Garbage),
        Collection::Table(level, table) => {
            (Job::Compact(of_table(planner, level, table)), Reason::Garbage)
        }
        Collection::Blobs(0, _) => (Job::Compact(of_level0(planner)), Reason::SparseBlobs),
        Collection::Blobs(level, table) => (
            Job::Compact(planner.plan((level, level), std::slice::from_ref(table))),
            Reason::SparseBlobs,
        ),
    })
}

/// Samples can miss garbage, so on a full disk all tables go down to the last level.
fn by_full_disk(planner: &Planner<'_>) -> impl Iterator<Item = Compaction> {
    let tables = planner.version.all().take_while(|_| planner.is_disk_full).enumerate();
    tables.filter_map(|(index, (level, table))| match level {
        0 => (index == 0).then(|| of_level0(planner)),
        LAST_LEVEL if planner.garbage(table).total() == 0 => None,
        _ => Some(of_table(planner, level, table)),
    })
}
