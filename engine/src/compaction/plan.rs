//! Turns the tables that the policy has chosen into a compaction: finds what they overlap, and fits
//! the work to the disk.
//!
//! A compaction writes its output before its inputs go. Where the disk has no room for that, it is cut
//! down: to one table and one level, and that table to pieces which each lie over one table of the output level.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::garbage::{Garbage, GarbageEstimates};
use crate::encoding::entry::ReadPoint;
use crate::encoding::key::KeyspaceId;
use crate::encoding::span::Span;
use crate::files::names::FileId;
use crate::files::reserve::Room;
use crate::options::Config;
use crate::table::Table;
use crate::version::{LAST_LEVEL, LEVEL_COUNT, SortedRun, Version, is_run, overlap};

/// A table under this part of the full size is merged with its neighbours instead of being kept.
const SMALL_TABLE_DIVISOR: u64 = 8;
/// A compaction that meets so many blob files under this size, or that part of a table, joins them.
const SMALL_BLOB_FILES_MIN: usize = 4;
const SMALL_BLOB_FILE_BYTES: u64 = 1 << 20;
/// Blob files that are mostly in use are emptied this part of the tree at a time.
const EVACUATED_DIVISOR: u64 = 4;

#[derive(Clone, Debug, Default)]
pub(crate) struct Compaction {
    pub level: usize,
    pub output_level: usize,
    /// From `level`. Those of level 0 are newest first.
    pub inputs: Vec<Arc<Table>>,
    /// From the levels between the two, newest first.
    pub between: Vec<SortedRun>,
    /// From `output_level`.
    pub overlapped: Vec<Arc<Table>>,
    /// The levels under the output.
    pub below: Vec<SortedRun>,
    /// Whether the inputs can change level without being rewritten.
    pub is_trivial_move: bool,
    /// Whether an output table ends wherever a table of the next level does.
    pub splits: bool,
    /// Whether it fits on the disk only if the inputs hold as much garbage as they seem to.
    pub is_speculative: bool,
    pub table_bytes: u64,
    /// The blob files whose values move out, sorted.
    pub evacuated: Arc<[FileId]>,
}

impl Compaction {
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let between = self.between.iter().flat_map(|run| &*run.tables);
        self.inputs.iter().chain(between).chain(&self.overlapped)
    }

    pub fn input_bytes(&self) -> u64 {
        self.tables().map(|table| table.file.size).sum()
    }

    pub fn entries(&self) -> u64 {
        self.tables().map(|table| table.properties.entries).sum()
    }

    /// What it writes if it drops nothing.
    fn output_bytes_max(&self) -> u64 {
        let blobs = self.tables().flat_map(|table| &table.properties.blobs);
        let moved = blobs.filter(|(id, _)| self.evacuated.binary_search(id).is_ok());
        let moved_bytes: u64 = moved.map(|(_, used)| used.used_bytes).sum();
        if self.is_trivial_move { 0 } else { self.input_bytes() + moved_bytes }
    }
}

/// A version, with what limits its compactions.
pub(crate) struct Planner<'a> {
    pub version: &'a Version,
    pub config: &'a Config,
    /// Whether puts wait for room.
    pub is_disk_full: bool,
    pub may_speculate: bool,
    pub estimates: &'a GarbageEstimates,
    /// The oldest read point that any reader can ask for.
    oldest: ReadPoint,
    /// What a compaction may write.
    room_bytes: u64,
    pub table_bytes: u64,
    pub evacuated: Arc<[FileId]>,
    /// Files with lower numbers have an earlier key.
    retired_below: FileId,
}

impl<'a> Planner<'a> {
    /// Room for flushing `memtable_bytes` is left alone.
    pub fn new(
        version: &'a Version,
        config: &'a Config,
        estimates: &'a GarbageEstimates,
        oldest: ReadPoint,
        room: Room,
        memtable_bytes: u64,
    ) -> Self {
        let room_bytes = room.bytes.saturating_sub(memtable_bytes + room.base_bytes / 2);
        Self {
            version,
            config,
            is_disk_full: room.is_short,
            may_speculate: true,
            estimates,
            oldest,
            room_bytes,
            table_bytes: table_bytes(version, config).min(room.file_bytes_max),
            evacuated: Arc::default(),
            retired_below: FileId(config.keyring.newest_from().unwrap_or(0)),
        }
    }

    /// What pushing `table` down to the last level would free now, in it and below it.
    pub fn garbage(&self, table: &Table) -> Garbage {
        let Table { properties, .. } = table;
        let own = properties.reclaimable_bytes + properties.expiry.expired_bytes(self.oldest.now);
        let own = if properties.max_seq <= self.oldest.seq { own } else { 0 };
        let hidden = self.estimates.tables.get(&table.id()).copied().unwrap_or_default();
        Garbage { deleted: hidden.deleted + own, ..hidden }
    }

    /// Chooses the blob files whose values move out: those that are half garbage, and if `is_pressed`
    /// the sparsest of those that are an eighth.
    ///
    /// A file goes only when its last value has moved, so until then the disk holds its values twice.
    /// That limits how many are chosen. The chosen ones only get sparser, and so stay chosen.
    pub fn choose_sparse_blobs(&mut self, is_pressed: bool) {
        let files = self.version.blobs.0.iter().map(|(id, (file, used))| (*id, *used, file.size));
        let most_used = |size: u64| if is_pressed { size - size.div_ceil(8) } else { size / 2 };
        let mut sparse = Vec::from_iter(files.filter(|(_, used, size)| *used <= most_used(*size)));
        sparse.sort_by_key(|(_, used, size)| u128::from(*used) * 1024 / u128::from(*size).max(1));
        let (mut moved_bytes, mut file_bytes) = (0, 0);
        let chosen = sparse.into_iter().take_while(|(_, used, size)| {
            let has_share =
                *used <= size / 2 || file_bytes <= self.version.data_bytes / EVACUATED_DIVISOR;
            (moved_bytes, file_bytes) = (moved_bytes + used, file_bytes + size);
            has_share && moved_bytes <= self.room_bytes / 2
        });
        let mut ids = Vec::from_iter(chosen.map(|(id, ..)| id));
        ids.sort_unstable();
        self.evacuated = ids.into();
    }

    /// Whether writing `table` to the last level would apply a filter to it, or another compression.
    pub fn lacks_last_level_form(&self, table: &Table) -> bool {
        let (config, span) = (self.config, table.span());
        let ids = KeyspaceId::starting_at(&span.start.key)..=KeyspaceId::starting_at(&span.end.key);
        let wants_zstd =
            config.any_keyspace(ids.clone(), |id| config.layout_of(id).compression.is_zstd());
        wants_zstd != table.properties.uses_zstd
            || config.has_filters && config.any_keyspace(ids, |id| config.filter_of(id).is_some())
    }

    /// Whether it, or a blob file that it points into, is sealed with an earlier key.
    pub fn has_retired_key(&self, table: &Table) -> bool {
        table.id() < self.retired_below || self.retired_blobs(table).next().is_some()
    }

    fn retired_blobs(&self, table: &Table) -> impl Iterator<Item = FileId> {
        table.properties.blobs.keys().copied().take_while(|id| *id < self.retired_below)
    }

    pub fn uses_sparse_blobs(&self, table: &Table) -> bool {
        table.properties.blobs.keys().any(|id| self.evacuated.binary_search(id).is_ok())
    }

    fn is_small(&self, table: &Table) -> bool {
        table.data_bytes() < self.table_bytes / SMALL_TABLE_DIVISOR
    }

    /// Whether `table` may enter `level` as it is, if it overlaps nothing on the way.
    pub fn may_move(&self, table: &Table, level: usize) -> bool {
        !self.is_small(table)
            && table.properties.reclaimable_bytes == 0
            && !self.has_retired_key(table)
            && (level < LAST_LEVEL || !self.lacks_last_level_form(table))
    }

    /// For each level under `level`, the tables that a compaction of `inputs` takes in there: those that
    /// overlap anything that it has taken so far. Otherwise newer entries would pass older ones.
    pub fn descend(
        &self,
        level: usize,
        inputs: &[Arc<Table>],
        takes_neighbours: bool,
    ) -> impl Iterator<Item = (usize, &'a [Arc<Table>])> + use<'a, '_> {
        let (version, order) = (self.version, &self.config.order);
        let mut hull = Span::hull(inputs.iter().map(|table| table.span()), order);
        (level + 1..LEVEL_COUNT).map(move |level| {
            let tables = version.tables(level);
            let Some(so_far) = &hull else { return (level, &tables[..0]) };
            let mut taken = overlap(tables, so_far, order);
            if takes_neighbours {
                let is_small = |table: &Arc<Table>| self.is_small(table);
                taken.start -= usize::from(tables[..taken.start].last().is_some_and(is_small));
                taken.end += usize::from(tables.get(taken.end).is_some_and(is_small));
            }
            let taken = &tables[taken];
            if let (Some(first), Some(last)) = (taken.first(), taken.last()) {
                hull = Span::hull([so_far, first.span(), last.span()], order);
            }
            (level, taken)
        })
    }

    /// A compaction of `inputs` with the tables that they overlap, and with small neighbours of those.
    pub fn plan(&self, levels: (usize, usize), inputs: &[Arc<Table>]) -> Compaction {
        self.plan_with(levels, inputs, true)
    }

    fn plan_with(
        &self,
        (level, output_level): (usize, usize),
        inputs: &[Arc<Table>],
        takes_neighbours: bool,
    ) -> Compaction {
        let taken = |takes_neighbours| {
            self.descend(level, inputs, takes_neighbours).take(output_level - level)
        };
        let (mut sorted, order) = (inputs.to_vec(), &self.config.order);
        sorted.sort_by(|a, b| order.compare_bounds(&a.span().start, &b.span().start));
        let is_trivial_move = level != output_level
            && !inputs.is_empty()
            && taken(false).all(|(_, tables)| tables.is_empty())
            && inputs.iter().all(|table| self.may_move(table, output_level))
            && is_run(&sorted);
        let mut taken =
            Vec::from_iter(taken(takes_neighbours && !is_trivial_move).map(|(_, tables)| tables));
        let overlapped = taken.pop().unwrap_or_default().to_vec();
        let between = taken.into_iter().filter(|tables| !tables.is_empty()).map(SortedRun::new);
        let compaction = Compaction {
            level,
            output_level,
            inputs: inputs.to_vec(),
            between: between.collect(),
            overlapped,
            below: self.version.runs_below(output_level).to_vec(),
            is_trivial_move,
            table_bytes: self.table_bytes,
            ..Compaction::default()
        };
        Compaction { evacuated: self.evacuated_by(&compaction), ..compaction }
    }

    /// The sparse blob files, and those of `compaction` that have an earlier key or are many and small.
    fn evacuated_by(&self, compaction: &Compaction) -> Arc<[FileId]> {
        let small_bytes = SMALL_BLOB_FILE_BYTES.min(self.table_bytes / SMALL_TABLE_DIVISOR);
        let is_small = |id: &FileId| {
            self.version.blobs.0.get(id).is_some_and(|(file, _)| file.size < small_bytes)
        };
        let blobs = compaction.tables().flat_map(|table| table.properties.blobs.keys().copied());
        let mut ids = BTreeSet::from_iter(blobs.filter(is_small));
        if ids.len() < SMALL_BLOB_FILES_MIN {
            ids.clear();
        }
        ids.extend(compaction.tables().flat_map(|table| self.retired_blobs(table)));
        ids.extend(&*self.evacuated);
        ids.into_iter().collect()
    }

    pub fn fits_both(&self, compactions: [&Compaction; 2]) -> bool {
        compactions.into_iter().map(Compaction::output_bytes_max).sum::<u64>() <= self.room_bytes
    }

    /// Whether [`fit`](Self::fit) might cut one table with the keys of `tables` into pieces. It errs towards yes,
    /// since sizes and the room change a little with each job.
    pub fn may_split(&self, level: usize, tables: &[Arc<Table>]) -> bool {
        let next = self.version.next_filled_level(level);
        self.descend(level, tables, false).find(|(level, _)| *level == next).is_some_and(
            |(_, under)| {
                let bytes: u64 = tables.iter().chain(under).map(|table| table.file.size).sum();
                under.len() > 1 && bytes > self.room_bytes / 2
            },
        )
    }

    /// `whole`, or a first step towards it, if the disk has room for either.
    pub fn fit(&self, whole: Compaction) -> Option<Compaction> {
        let fits = |compaction: &Compaction| compaction.output_bytes_max() <= self.room_bytes;
        if fits(&whole) {
            return Some(whole);
        }
        let level = whole.level;
        let output_level = whole.output_level.min(self.version.next_filled_level(level));
        let first = if level == 0 { whole.inputs.last() } else { whole.inputs.first() };
        let table = std::slice::from_ref(first?);
        let mut single = self.plan_with((level, output_level), table, false);
        if level != output_level {
            single.evacuated = Arc::default();
        }
        // The pieces wait right above the output level, which is empty unless it is the table's own.
        let split = (single.overlapped.len() > 1).then(|| Compaction {
            is_trivial_move: false,
            splits: true,
            evacuated: Arc::default(),
            ..self.plan_with((level, output_level - 1), table, false)
        });
        if let Some(step) = std::iter::once(&single).chain(&split).find(|step| fits(step)) {
            return Some(step.clone());
        }
        let may_fit = |compaction: &Compaction| {
            let garbage = compaction.tables().map(|table| self.garbage(table).total()).sum::<u64>();
            compaction.output_bytes_max().saturating_sub(garbage) <= self.room_bytes
        };
        let guess = [whole, single].into_iter().find(may_fit).filter(|_| self.may_speculate)?;
        Some(Compaction { is_speculative: true, ..guess })
    }
}

/// The size of a full table. With long keys there must be few tables: see [`Table::bound_bytes`].
fn table_bytes(version: &Version, config: &Config) -> u64 {
    let bound_bytes = version.all().map(|(_, table)| table.bound_bytes()).max().unwrap_or(0);
    let tables_max = (config.resident_bytes_max() / bound_bytes.max(1)).max(1) as u64;
    config.table_bytes(version.data_bytes).max(version.data_bytes / tables_max)
}
