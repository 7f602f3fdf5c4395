//! Which files make up the tree, and the only way to change that.
//!
//! A [`Version`] is a set of tables, and never changes. Its invariants:
//! - Level 0 holds flushed memtables, newest first, and they may overlap.
//! - In each deeper level the tables are sorted, and no key is in two of them.
//! - For any key, a sorted run that comes earlier has newer entries.

pub(crate) mod archive;
pub(crate) mod change_log;
pub(crate) mod dead_ranges;
pub(crate) mod history;
pub(crate) mod lineage;
pub(crate) mod link;
pub(crate) mod manifest;
mod memory;
pub(crate) mod set;
pub(crate) mod super_version;
pub(crate) mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::encoding::entry::SeqNo;
use crate::encoding::order::Order;
use crate::encoding::span::Span;
use crate::error::{Error, Result};
use crate::files::Env;
use crate::files::names::MANIFEST;
use crate::files::stored_file::StoredFile;
use crate::table::{BlobFiles, NewTable, Table};

pub(crate) const LEVEL_COUNT: usize = 7;
pub(crate) const LAST_LEVEL: usize = LEVEL_COUNT - 1;

/// Tables that are sorted and do not overlap.
#[derive(Clone, Debug)]
pub(crate) struct SortedRun {
    pub tables: Arc<[Arc<Table>]>,
    pub has_range_tombstones: bool,
}

impl SortedRun {
    pub fn new(tables: &[Arc<Table>]) -> Self {
        let has_range_tombstones =
            tables.iter().any(|table| !table.properties.range_tombstones.is_empty());
        Self { tables: tables.into(), has_range_tombstones }
    }

    /// Tables of level 0 overlap, but for those of one ingest, which share a sequence number.
    pub fn of_level0(tables: &[Arc<Table>]) -> Vec<Self> {
        tables
            .chunk_by(|a, b| a.properties.max_seq == b.properties.max_seq)
            .map(Self::new)
            .collect()
    }

    /// The table whose span holds `key`.
    #[inline]
    pub fn find(&self, key: &[u8], order: &Order) -> Option<&Arc<Table>> {
        let index = self.tables.partition_point(|table| !order.is_before(key, &table.span().end));
        self.tables.get(index).filter(|table| !order.is_before(key, &table.span().start))
    }

    pub fn overlapping(&self, span: &Span, order: &Order) -> &[Arc<Table>] {
        &self.tables[overlap(&self.tables, span, order)]
    }
}

/// Which of the sorted, disjoint `tables` overlap `span`; if none, the gap where it would go.
pub(crate) fn overlap(tables: &[Arc<Table>], span: &Span, order: &Order) -> std::ops::Range<usize> {
    let start = tables
        .partition_point(|table| order.compare_bounds(&table.span().end, &span.start).is_le());
    let begins_inside =
        |table: &Arc<Table>| order.compare_bounds(&table.span().start, &span.end).is_lt();
    // Most spans meet one table at most.
    let count =
        match tables[start..].iter().take(2).take_while(|table| begins_inside(table)).count() {
            2 => 2 + tables[start + 2..].partition_point(begins_inside),
            few => few,
        };
    start..if count > 0 && span.is_empty(order) { start } else { start + count }
}

pub(crate) fn data_bytes_of(tables: &[Arc<Table>]) -> u64 {
    tables.iter().map(|table| table.data_bytes()).sum()
}

/// Whether these tables, in this order, can be one run.
pub(crate) fn is_run(tables: &[Arc<Table>]) -> bool {
    tables.is_sorted_by(|a, b| a.precedes(b))
}

/// Tables that leave the tree and tables that enter it. One that moves is in both.
#[derive(Clone, Debug, Default)]
pub(crate) struct VersionEdit {
    pub removed: Vec<Arc<Table>>,
    pub added: Vec<(usize, Arc<Table>)>,
    /// The blob files that come with the added tables.
    pub blobs: Vec<Arc<StoredFile>>,
    /// The others that those point into.
    pub older_blobs: Vec<Arc<StoredFile>>,
}

impl VersionEdit {
    pub fn adding(level: usize, new_tables: Vec<NewTable>) -> Self {
        let mut edit = Self::default();
        for NewTable { table, blobs, older_blobs } in new_tables {
            edit.older_blobs.extend(older_blobs);
            edit.added.push((level, Arc::new(table)));
            edit.blobs.extend(blobs);
        }
        edit
    }
}

#[derive(Debug, Default)]
pub(crate) struct Version {
    tables: [Vec<Arc<Table>>; LEVEL_COUNT],
    /// In the order in which reads go through them.
    pub runs: Vec<SortedRun>,
    pub level0_runs: usize,
    pub blobs: BlobFiles,
    pub data_bytes: u64,
    /// The bytes of blob files that no table points to.
    pub unused_blob_bytes: u64,
    /// The memory that the tables of level 0 take.
    pub level0_resident_bytes: usize,
    /// The size of the largest table or blob file.
    pub largest_file_bytes: u64,
    /// Every write up to this one is in the tables, and no later one.
    pub last_seq: SeqNo,
}

impl Version {
    #[inline]
    pub fn tables(&self, level: usize) -> &[Arc<Table>] {
        &self.tables[level]
    }

    pub fn all(&self) -> impl Iterator<Item = (usize, &Arc<Table>)> {
        (0..)
            .zip(&self.tables)
            .flat_map(|(level, tables)| tables.iter().map(move |table| (level, table)))
    }

    /// Every table and blob file.
    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        self.all()
            .map(|(_, table)| &table.file)
            .chain(self.blobs.0.values().map(|(file, _)| &**file))
    }

    pub fn has_sorted_runs(&self) -> bool {
        self.runs.iter().all(|run| is_run(&run.tables))
    }

    /// As `has_sorted_runs`, if that held before `edit` made this version.
    pub fn has_sorted_runs_after(&self, edit: &VersionEdit) -> bool {
        let added = BTreeSet::from_iter(edit.added.iter().map(|(_, table)| table.id()));
        let mut neighbours = self.runs.iter().flat_map(|run| run.tables.windows(2));
        neighbours.all(|pair| pair.iter().all(|table| !added.contains(&table.id())) || is_run(pair))
    }

    /// A manifest can list tables that overlap only if it, or the comparator, is wrong.
    pub fn check_runs(&self, env: &Env) -> Result<()> {
        if self.has_sorted_runs() {
            return Ok(());
        }
        let reason = "tables of one level overlap; has the comparator changed?";
        Err(Error::corruption(&env.directory.path_of(MANIFEST), 0, reason))
    }

    /// The first level under `level` that has tables, or else the last level.
    pub fn next_filled_level(&self, level: usize) -> usize {
        (level + 1..LAST_LEVEL).find(|level| !self.tables(*level).is_empty()).unwrap_or(LAST_LEVEL)
    }

    /// The runs of the levels under `level`.
    pub fn runs_below(&self, level: usize) -> &[SortedRun] {
        let count = self.tables[level + 1..].iter().filter(|tables| !tables.is_empty()).count();
        &self.runs[self.runs.len() - count..]
    }

    pub fn apply(&self, edit: &VersionEdit, last_seq: SeqNo, order: &Order) -> Self {
        let mut removed: Vec<_> = edit.removed.iter().map(|table| table.id()).collect();
        removed.sort_unstable();
        let mut tables = self.tables.clone();
        tables
            .iter_mut()
            .for_each(|level| level.retain(|table| removed.binary_search(&table.id()).is_err()));
        let by_start =
            |a: &Arc<Table>, b: &Arc<Table>| order.compare_bounds(&a.span().start, &b.span().start);
        for (level, table) in &edit.added {
            let others = &mut tables[*level];
            let place = match level {
                0 => others.len(),
                _ => others.partition_point(|other| by_start(other, table).is_le()),
            };
            others.insert(place, Arc::clone(table));
        }

        let [level0, deeper @ ..] = &mut tables;
        level0.sort_by(|a, b| {
            b.properties.max_seq.cmp(&a.properties.max_seq).then_with(|| by_start(a, b))
        });
        let mut runs = SortedRun::of_level0(level0);
        let level0_runs = runs.len();
        runs.extend(
            deeper.iter().filter(|level| !level.is_empty()).map(|level| SortedRun::new(level)),
        );
        let mut blobs = self.blobs.clone();
        blobs.0.extend(
            edit.blobs
                .iter()
                .chain(&edit.older_blobs)
                .map(|file| (file.file_ref.name.id, (Arc::clone(file), 0))),
        );
        blobs.0.values_mut().for_each(|(_, used_bytes)| *used_bytes = 0);
        for (id, used) in tables.iter().flatten().flat_map(|table| &table.properties.blobs) {
            blobs.0.entry(*id).and_modify(|(_, used_bytes)| {
                *used_bytes = used_bytes.saturating_add(used.used_bytes)
            });
        }
        blobs.0.retain(|_, (_, used_bytes)| *used_bytes > 0);
        let table_sizes = tables.iter().flatten().map(|table| table.file.size);
        let file_sizes = table_sizes.chain(blobs.0.values().map(|(file, _)| file.size));
        Self {
            level0_runs,
            unused_blob_bytes: blobs
                .0
                .values()
                .map(|(file, used)| file.size.saturating_sub(*used))
                .sum(),
            level0_resident_bytes: tables[0].iter().map(|table| table.resident_bytes()).sum(),
            largest_file_bytes: file_sizes.max().unwrap_or(0),
            blobs,
            data_bytes: tables.iter().map(|level| data_bytes_of(level)).sum(),

            tables,
            runs,
            last_seq,
        }
    }
}
