//! [`Config`]: the options, validated and with defaults derived. The engine reads only this.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use ebbdb_io::Work;

use super::keyspace::KeyspaceConfigs;
use super::settings::{Choice, Settings};
use super::storage::{Layout, Stated, Storage};
use super::{Compression, Durability, Filter};
use crate::cache::MemoryBudget;
use crate::clock::ClockChoice;
use crate::encoding::key::KeyspaceId;
use crate::encoding::operator::Operator;
use crate::encoding::order::Order;
use crate::encryption::Keyring;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Level0Triggers {
    pub compaction: usize,
    pub slowdown: usize,
    pub stop: usize,
    /// Whether the user has left the compaction trigger to the engine. Reads and memory then count too.
    pub is_automatic: bool,
}

/// How much history the options ask for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RetentionChoice {
    /// `None` leaves it as the manifest says.
    pub bytes: Option<u64>,
    pub age: Option<Duration>,
}

/// Checked options, with everything derived.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub create_if_missing: bool,
    pub error_if_exists: bool,
    pub read_only: bool,
    pub replica: bool,
    pub standby: bool,
    /// Whether a restore has opened it, to apply commits before anyone else may.
    pub is_restoring: bool,
    pub memory_budget: usize,
    pub order: Order,
    pub stated: Arc<Stated>,
    /// Clones share it, and the flags that follow from it.
    pub(super) storage: Arc<ArcSwap<Storage>>,
    /// Whether it may not open a database whose operands need an operator that it lacks.
    pub requires_operator: bool,
    pub clock: ClockChoice,
    pub filter: Option<Filter>,
    pub keyspaces: KeyspaceConfigs,
    pub has_filters: bool,
    pub(super) has_default_ttls: Arc<AtomicBool>,
    pub keyring: Keyring,
    pub durability: Durability,
    pub inline_io: bool,
    pub inline_jobs: fn(Work) -> bool,
    pub write_buffer_bytes: usize,
    pub queue_bytes: usize,
    /// Under a shared budget, only what the database's limits are derived from.
    pub cache_bytes: usize,
    pub shared_budget: Option<MemoryBudget>,
    pub caches_rows: bool,
    pub memtable_filter_bytes: usize,
    /// The memory budget is balanced whenever the memtable has grown by this much.
    pub memory_step_bytes: usize,
    pub retention: RetentionChoice,
    /// How much a file that is being written gathers for one write.
    pub file_buffer_bytes: usize,
    /// Whether the options ask for zstd, or the files have been found to use it.
    pub uses_zstd: Arc<AtomicBool>,
    /// Whether a merge with a time to live has been written, or is about to be.
    pub has_expiring_merges: Arc<AtomicBool>,
    pub open_files_max: usize,
    pub(super) table_bytes: u64,
    /// `Some` if `table_size` is not set: tables then grow, to keep the tree at about this many.
    pub(super) tables_wanted: Option<u64>,
    pub level0: Level0Triggers,
    pub compaction_jobs: usize,
    /// How many of those a compaction is split into while no writer is held back.
    pub calm_compaction_jobs: usize,
    pub compaction_bytes_per_second: Option<u64>,
}

impl Config {
    /// The largest batch of which the memory budget can hold several.
    #[inline]
    pub fn batch_bytes_max(&self) -> usize {
        self.write_buffer_bytes.max(self.cache_bytes / 6)
    }

    /// How much memory the tables of level 0 may keep for their keys and range tombstones. The others may
    /// keep as much for range tombstones, and twice that for keys and for being open.
    pub fn resident_bytes_max(&self) -> usize {
        self.cache_bytes / 8
    }

    /// Refuses what is at `path` if it is sorted by another comparator, and else takes over how it treats equal keys.
    pub fn check_comparator(&self, stored: &str, path: &Path) -> Result<()> {
        if self.order.adopt(stored) {
            return Ok(());
        }
        let [stored, given] = [stored, self.order.name()].map(Order::comparator_name);
        let reason = format!(
            "its keys are ordered by {stored:?}, not {given:?}; open it with the comparator that created it"
        );
        Err(Error::Incompatible { path: path.to_owned(), reason })
    }

    /// Refuses what is at `path` if its operands need another operator.
    pub fn check_operator(&self, stored: &str, path: &Path) -> Result<()> {
        let given = match self.storage().operator.name() {
            given if given == stored => return Ok(()),
            // Its name would be stored, and then be required for operands that are not its own.
            given if stored.is_empty() => {
                let reason = format!(
                    "it was written with no merge operator but those of keyspaces, and holds their operands; compact those keyspaces before setting {given:?} for all"
                );
                return Err(Error::Incompatible { path: path.to_owned(), reason });
            }
            "" => "none is set".to_owned(),
            given => format!("{given:?} is set"),
        };
        let reason = format!(
            "it holds operands of the merge operator {stored:?}, but {given}; set Options::merge_operator to that one"
        );
        Err(Error::Incompatible { path: path.to_owned(), reason })
    }

    #[inline]
    pub fn storage(&self) -> Guard<Arc<Storage>> {
        self.storage.load()
    }

    /// Puts stored settings in force, where the opener states none. `operator` names the database's own.
    /// Keyspaces get theirs when they are next bound.
    pub fn adopt(&self, settings: Settings, operator: &str) {
        self.put_in_force(Storage::new(
            &self.stated,
            (settings, operator),
            !self.requires_operator,
        ));
    }

    /// As `adopt`. Operands are about to come, so an operator that the opener lacks keeps its name.
    pub fn adopt_from_primary(&self, settings: Settings, operator: &str) {
        self.put_in_force(Storage::new(&self.stated, (settings, operator), true));
    }

    fn put_in_force(&self, storage: Storage) {
        self.uses_zstd.fetch_or(storage.wants_zstd(), Relaxed);
        let has_ttls = storage.keyspaces.values().any(|own| own.ttl().is_some());
        self.has_default_ttls.fetch_or(has_ttls, Relaxed);
        self.storage.store(Arc::new(storage));
    }

    /// Forgets the stored settings of the names that `is_used` refuses.
    pub fn forget_keyspaces(&self, is_used: impl Fn(&str) -> bool) {
        let (storage, mut settings) = (self.storage(), self.storage().settings.clone());
        settings.keyspaces.retain(|name, _| is_used(name));
        self.adopt(settings, storage.operator.name());
    }

    /// For writing a copy. It has settings of its own, with `compression` in every keyspace if that is given.
    pub fn for_copy(&self, compression: Option<Compression>, keyring: Keyring) -> Self {
        let (storage, mut stated) = (self.storage.load_full(), Stated::clone(&self.stated));
        let mut settings = storage.settings.clone();
        if let Some(compression) = compression {
            stated.choices.set(Choice::Compression, compression.code());
            let own = stated.keyspaces.values_mut().map(|own| &mut own.choices);
            let stored = settings.keyspaces.values_mut().map(|own| &mut own.choices);
            own.chain(stored).for_each(|choices| choices.remove(Choice::Compression));
        }
        let copy = Self {
            stated: stated.into(),
            storage: Arc::new(Arc::clone(&storage).into()),
            keyspaces: KeyspaceConfigs::default(),
            uses_zstd: Arc::default(),
            keyring,
            ..self.clone()
        };
        let mut bindings = Clone::clone(&*self.keyspaces.all());
        for own in bindings.values_mut().filter(|_| compression.is_some()) {
            Arc::make_mut(own).choices.remove(Choice::Compression);
        }
        copy.keyspaces.set(bindings);
        copy.adopt(settings, storage.operator.name());
        copy
    }

    #[inline]
    pub fn layout_of(&self, id: KeyspaceId) -> Layout {
        let layout = self.storage().layout;
        self.keyspaces.get(id).map_or(layout, |own| layout.with(&own.choices))
    }

    #[inline]
    pub fn has_default_ttls(&self) -> bool {
        self.has_default_ttls.load(Relaxed)
    }

    #[inline]
    pub fn default_ttl(&self, id: KeyspaceId) -> Option<Duration> {
        self.has_default_ttls().then(|| self.keyspaces.get(id)?.ttl()).flatten()
    }

    /// Whether `test` holds for a keyspace that may be among `ids`, but for the catalog.
    pub fn any_keyspace(
        &self,
        ids: RangeInclusive<KeyspaceId>,
        test: impl Fn(KeyspaceId) -> bool,
    ) -> bool {
        let (first, last, bound) =
            (KeyspaceId::DEFAULT.max(*ids.start()), *ids.end(), self.keyspaces.all());
        // Those with no options are all alike, so one of them is enough.
        let unbound = (first.0..=last.0).map(KeyspaceId).find(|id| !bound.contains_key(id));
        bound
            .range(first..)
            .map(|(id, _)| *id)
            .take_while(|id| *id <= last)
            .chain(unbound)
            .any(test)
    }

    pub fn filter_of(&self, id: KeyspaceId) -> Option<Filter> {
        let filter = self
            .keyspaces
            .get(id)
            .and_then(|own| own.filter.clone())
            .or_else(|| self.filter.clone());
        filter.filter(|_| id != KeyspaceId::CATALOG)
    }

    /// Even with no options given, the manifest may name an operator for the keyspace.
    #[inline]
    pub fn operator_of(&self, id: KeyspaceId) -> Operator {
        let own = self.keyspaces.get(id).and_then(|own| own.operator.clone());
        own.unwrap_or_else(|| self.storage().operator.clone())
    }

    /// The operator for a tree key.
    #[inline]
    pub fn operator_at(&self, key: &[u8]) -> Operator {
        self.operator_of(KeyspaceId::starting_at(key))
    }

    /// The size of a full table in a tree of `tree_bytes`.
    pub fn table_bytes(&self, tree_bytes: u64) -> u64 {
        self.tables_wanted
            .map_or(0, |tables| (tree_bytes / tables).min(1 << 30))
            .max(self.table_bytes)
    }
}
