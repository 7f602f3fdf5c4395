//! The jobs that keep open tables within their share of the memory budget.

use std::sync::Arc;

use super::merge::of_table;
use crate::compaction::plan::{Compaction, Planner};
use crate::table::Table;
use crate::version::{LAST_LEVEL, LEVEL_COUNT, data_bytes_of};

/// About what an open table takes whatever it holds: its own fields, its descriptor and its samples.
const TABLE_OVERHEAD_BYTES: usize = 2 << 10;

/// If open tables take too much memory: the table with the most range tombstones, which the last level
/// does not hold, or two small neighbours, which take less memory as one.
pub(super) fn by_memory(planner: &Planner<'_>) -> Option<Compaction> {
    let (version, bytes_max) = (planner.version, planner.config.resident_bytes_max());
    let upper = || version.all().filter(|(level, _)| (1..LAST_LEVEL).contains(level));
    let tombstone_bytes =
        |(_, table): &(usize, &Arc<Table>)| table.properties.range_tombstones.memory_bytes();
    if upper().map(|table| tombstone_bytes(&table)).sum::<usize>() > bytes_max {
        return upper()
            .max_by_key(tombstone_bytes)
            .map(|(level, table)| of_table(planner, level, table));
    }
    let overhead_bytes: usize =
        version.all().map(|(_, table)| TABLE_OVERHEAD_BYTES + table.bound_bytes()).sum();
    let pairs = (1..LEVEL_COUNT)
        .flat_map(|level| version.tables(level).windows(2).map(move |pair| (level, pair)));
    let smallest = pairs
        .take_while(|_| overhead_bytes > 2 * bytes_max)
        // On a full disk the two may be pieces on their way down, which would be cut and joined for ever.
        .filter(|(level, pair)| !planner.may_split(*level, pair))
        .min_by_key(|(_, pair)| data_bytes_of(pair));
    let (level, pair) = smallest.filter(|(_, pair)| data_bytes_of(pair) <= planner.table_bytes)?;
    // Whatever its size comes to, the output must be one table, or this would never end.
    Some(Compaction { table_bytes: u64::MAX, ..planner.plan((level, level), pair) })
}
