//! What runs next, and why. [`next_job`] alone decides that, as a pure function of the tree's state.
//!
//! Its rules are the two lists below, most urgent first. `testdata/policy.txt` has a case for each. While a job
//! of the deeper levels runs, [`beside`] may add one of level 0, which writers wait for.

mod levels;
mod manual;
mod memory;
mod merge;
mod reads;
mod reclaim;
mod state;

pub(crate) use self::levels::beside;
use self::levels::by_level_size;
use self::memory::by_memory;
pub(crate) use self::reads::for_readers;
pub(crate) use self::reclaim::is_pressed;
use self::reclaim::{by_full_disk, by_garbage, early_flush_bytes, is_urgent};
pub(crate) use self::state::{
    Job, ManualCompaction, MemtableState, Reason, TablesState, TreeState,
};
use super::plan::Compaction;
use crate::options::Config;

/// Whether the memtable is due for a flush.
type MemtableRule = fn(&MemtableState, &Config) -> bool;
/// The jobs that a rule would run, the best first.
type TableRule = fn(TablesState<'_>) -> Offers<'_>;
type Offers<'a> = Box<dyn Iterator<Item = (Job, Reason)> + 'a>;

const MEMTABLE_RULES: [(Reason, MemtableRule); 5] = [
    (Reason::MemtableFull, |memtable, _| memtable.bytes >= memtable.bytes_max),
    (Reason::SharedBudget, |memtable, _| memtable.is_over_share),
    (Reason::Requested, |memtable, _| memtable.is_flush_requested),
    (Reason::MemtableExpired, |memtable, config| {
        memtable.expired_bytes >= early_flush_bytes(config).max(memtable.bytes / 4)
    }),
    (Reason::DiskFull, |memtable, _| memtable.may_free_room),
];

const TABLE_RULES: [TableRule; 8] = [
    |state| offer(state.has_outdated_changes.then_some((Job::TrimChanges, Reason::Age))),
    |state| offer(state.manual.map(|manual| (manual.next_step(state.planner), Reason::Manual))),
    |state| compactions(by_memory(state.planner), Reason::Memory),
    |state| offer(is_urgent(state.planner).then(|| by_garbage(state)).into_iter().flatten()),
    |state| offer(by_level_size(state.planner).map(|(job, reason)| (Job::Compact(job), reason))),
    |state| offer(by_garbage(state)),
    |state| compactions(by_full_disk(state.planner), Reason::DiskFull),
    |state| compactions(state.paid_merge.cloned(), Reason::Reads),
];

/// The first job that a rule offers and that the disk has room for.
#[inline]
pub(crate) fn next_job(tree: &TreeState<'_>) -> Option<(Job, Reason)> {
    if let Some(memtable) = &tree.memtable
        && let Some((reason, _)) =
            MEMTABLE_RULES.iter().find(|(_, is_due)| is_due(memtable, tree.config))
    {
        return Some((Job::Flush, *reason));
    }
    let (state, mut blocked) = (tree.tables?, None);
    for (job, reason) in TABLE_RULES.iter().flat_map(|rule| rule(state)) {
        let Job::Compact(compaction) = job else { return Some((job, reason)) };
        // Half of such a merge would gain nothing.
        let is_whole = |step: &Compaction| {
            reason != Reason::Memory || step.level != step.output_level || step.inputs.len() > 1
        };
        match state.planner.fit(compaction).filter(is_whole) {
            Some(step) => return Some((Job::Compact(step), reason)),
            // A caller waits for the answer.
            None if reason == Reason::Manual => return Some((Job::WaitForRoom, reason)),
            None => blocked = blocked.or(Some((Job::WaitForRoom, reason))),
        }
    }
    blocked
}

fn offer<'a>(jobs: impl IntoIterator<Item = (Job, Reason)> + 'a) -> Offers<'a> {
    Box::new(jobs.into_iter())
}

fn compactions<'a>(all: impl IntoIterator<Item = Compaction> + 'a, reason: Reason) -> Offers<'a> {
    offer(all.into_iter().map(move |compaction| (Job::Compact(compaction), reason)))
}
