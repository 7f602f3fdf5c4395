//! [`Config`]: the options, validated and with defaults derived. The engine reads only this.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::keyspace::KeyspaceConfigs;
use super::{Compression, Durability, Filter, KIB, KeyspaceOptions, MIB, Options};
use crate::cache::MemoryBudget;
use crate::clock::ClockChoice;
use crate::cores;
use crate::encoding::key::KeyspaceId;
use crate::encoding::operator::Operator;
use crate::encoding::order::Order;
use crate::encryption::Keyring;
use crate::error::{Error, Result};

impl Options {
    pub(crate) fn check(&self) -> Result<Config> {
        let budget = within("memory_budget", self.memory_budget, MIB..=usize::MAX)?;
        let write_buffer = self.write_buffer_size.unwrap_or((budget / 8).min(256 * MIB));
        let write_buffer = within("write_buffer_size", write_buffer, KIB..=budget / 3)?;
        let table_size = self.table_size.unwrap_or((write_buffer / 2).clamp(64 * KIB, 1024 * MIB));
        // What a database has to itself must be small if there may be hundreds.
        let is_shared = self.shared_memory_budget.is_some();
        let queue_bytes = if is_shared {
            (budget / 4096).clamp(16 * KIB, MIB)
        } else {
            (budget / 64).min(4 * MIB)
        };
        // For the buffers of flush and compaction, and for what the allocator keeps.
        let working_bytes = budget / 32;
        let cache_bytes = if is_shared {
            budget / 8
        } else {
            budget - 2 * write_buffer - queue_bytes - working_bytes
        };
        if self.retention.age.is_some() && self.retention.bytes.is_none() {
            return Err(invalid(
                "retain_changes_for",
                "it needs retain_changes, for the most bytes to keep",
            ));
        }
        if let Some(comparator) = &self.order.0 {
            check_name("comparator", comparator.name())?;
            if comparator.name() == Order::BYTEWISE_NAME {
                return Err(invalid("comparator", "its name is that of the built-in order"));
            }
        }
        let own = || self.keyspaces.values();
        for operator in own().flat_map(|own| &own.operator).chain([&self.operator]) {
            if operator.is_set() {
                check_name("merge_operator", operator.name())?;
            }
        }
        for name in self.keyspaces.keys().filter(|name| !name.is_empty()) {
            check_name("keyspace", name)?;
        }
        for bytes in own().flat_map(|own| own.large_value_size).chain([self.large_value_size]) {
            within("large_value_size", bytes, 32..=usize::MAX)?;
        }
        if own().any(|own| own.default_ttl == Some(Duration::ZERO)) {
            return Err(invalid(
                "default_ttl",
                "it is zero, so every value would expire as it is put",
            ));
        }
        if !(1..=19).contains(&self.zstd_level) {
            return Err(invalid("zstd_level", format!("{} is not from 1 to 19", self.zstd_level)));
        }
        if self.keys.previous.is_some() && self.keys.current.is_none() {
            return Err(invalid(
                "previous_encryption_key",
                "it needs encryption_key, for the new key",
            ));
        }
        let wants_zstd = own()
            .flat_map(|own| own.compression)
            .chain([self.compression])
            .any(Compression::is_zstd);
        if self.error_if_exists && self.read_only {
            return Err(invalid("error_if_exists", "no open can succeed with read_only on"));
        }
        if self.error_if_exists && !self.create_if_missing {
            return Err(invalid(
                "error_if_exists",
                "no open can succeed with create_if_missing off",
            ));
        }
        let file_buffer_bytes =
            (working_bytes / 4).min(if is_shared { 32 * KIB } else { 256 * KIB });
        let open_files_max = within("max_open_files", self.max_open_files, 16..=usize::MAX)?;
        let jobs = self.max_compaction_jobs.unwrap_or_else(|| {
            if self.file_system.mount().blocks() { (cores::count() / 2).clamp(1, 8) } else { 1 }
        });
        // Each further job needs descriptors of its own.
        let further_jobs_max = (open_files_max - 16) / 4;
        if let Some(rate) = self.compaction_bytes_per_second {
            within(
                "compaction_bytes_per_second",
                rate.try_into().unwrap_or(usize::MAX),
                KIB..=usize::MAX,
            )?;
        }
        Ok(Config {
            compaction_jobs: within("max_compaction_jobs", jobs, 1..=64)?.min(1 + further_jobs_max),
            compaction_bytes_per_second: self.compaction_bytes_per_second,
            create_if_missing: self.create_if_missing && !self.read_only,
            read_only: self.read_only,
            replica: self.replica || self.is_restoring,
            is_restoring: self.is_restoring,
            memory_budget: budget,
            operator: self.operator.clone(),
            missing_operator: (!self.require_merge_operator).then(Arc::default),
            clock: self.clock.clone(),
            layout: Layout {
                compression: self.compression,
                large_value_bytes: self.large_value_size,
            },
            keyspaces: KeyspaceConfigs::new(self.keyspaces.clone()),
            filter: self.filter.clone(),
            has_filters: self.filter.is_some() || own().any(|own| own.filter.is_some()),
            has_default_ttls: own().any(|own| own.default_ttl.is_some()),
            keyring: Keyring::new(self.keys.clone()),
            error_if_exists: self.error_if_exists,
            order: self.order.clone(),
            durability: self.durability,
            inline_io: self.inline_io,
            write_buffer_bytes: write_buffer,
            queue_bytes,
            cache_bytes,
            file_buffer_bytes,
            shared_budget: self.shared_memory_budget.clone(),
            caches_rows: !is_shared,
            memtable_filter_bytes: if is_shared { queue_bytes / 2 } else { usize::MAX }
                .min(write_buffer / 64),
            memory_step_bytes: if is_shared { 16 * KIB } else { 256 * KIB },
            retention: self.retention,
            block_bytes: within("block_size", self.block_size, 64..=16 * MIB)?,
            zstd_level: self.zstd_level,
            zstd_on_all_levels: self.zstd_on_all_levels,
            uses_zstd: Arc::new(wants_zstd.into()),
            bloom_bits_per_key: within(
                "bloom_bits_per_key",
                self.bloom_bits_per_key as usize,
                0..=64,
            )?,
            open_files_max,
            table_bytes: within("table_size", table_size, KIB..=1024 * MIB)? as u64,
            tables_wanted: self
                .table_size
                .is_none()
                .then(|| (cache_bytes as u64 >> 15).clamp(8, 512)),
            level0: self.level0_triggers()?,
        })
    }

    fn level0_triggers(&self) -> Result<Level0Triggers> {
        let mut least = 1;
        for (name, tables) in [
            ("level0_compaction_trigger", self.level0_compaction_trigger),
            ("level0_slowdown_trigger", self.level0_slowdown_trigger),
            ("level0_stop_trigger", self.level0_stop_trigger),
        ] {
            let Some(tables) = tables else { continue };
            if within(name, tables, 1..=100_000)? < least {
                let rule =
                    "level0_compaction_trigger <= level0_slowdown_trigger <= level0_stop_trigger";
                return Err(invalid(
                    name,
                    format!("{tables} is below {least}, but {rule} must hold"),
                ));
            }
            least = tables;
        }
        let stop = self.level0_stop_trigger;
        let most = self.level0_slowdown_trigger.or(stop).unwrap_or(usize::MAX);
        let compaction = self.level0_compaction_trigger.unwrap_or(most.min(6));
        let slowdown = self.level0_slowdown_trigger.unwrap_or((2 * compaction).max(8).min(most));
        Ok(Level0Triggers {
            compaction,
            slowdown,
            stop: stop.unwrap_or((2 * slowdown).max(16)),
            is_automatic: self.level0_compaction_trigger.is_none(),
        })
    }
}

fn invalid(name: &'static str, reason: impl Into<String>) -> Error {
    Error::InvalidOption { name, reason: reason.into() }
}

fn within(name: &'static str, value: usize, range: RangeInclusive<usize>) -> Result<usize> {
    let (least, most) = range.into_inner();
    match value {
        _ if value < least => {
            Err(invalid(name, format!("{value} is below the minimum of {least}")))
        }
        _ if value > most => Err(invalid(name, format!("{value} is above the maximum of {most}"))),
        _ => Ok(value),
    }
}

fn check_name(option: &'static str, name: &str) -> Result<()> {
    match name.len() {
        1..=255 => Ok(()),
        len => Err(invalid(option, format!("its name has {len} bytes, but must have 1 to 255"))),
    }
}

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

/// How a keyspace's entries are stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub compression: Compression,
    pub large_value_bytes: usize,
}

/// Checked options, with everything derived.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub create_if_missing: bool,
    pub error_if_exists: bool,
    pub read_only: bool,
    pub replica: bool,
    /// Whether a restore has opened it, to apply commits before anyone else may.
    pub is_restoring: bool,
    pub memory_budget: usize,
    pub order: Order,
    pub operator: Operator,
    /// `Some` if `require_merge_operator` is off. If no operator is set, it remembers the stored
    /// operator's name, so that new manifests keep it.
    missing_operator: Option<Arc<OnceLock<String>>>,
    pub clock: ClockChoice,
    /// Of keyspaces that set none.
    pub layout: Layout,
    pub filter: Option<Filter>,
    pub keyspaces: KeyspaceConfigs,
    pub has_filters: bool,
    pub has_default_ttls: bool,
    pub keyring: Keyring,
    pub durability: Durability,
    pub inline_io: bool,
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
    pub block_bytes: usize,
    pub zstd_level: i32,
    pub zstd_on_all_levels: bool,
    /// Whether the options ask for zstd, or the files have been found to use it.
    pub uses_zstd: Arc<AtomicBool>,
    pub bloom_bits_per_key: usize,
    pub open_files_max: usize,
    table_bytes: u64,
    /// `Some` if `table_size` is not set: tables then grow, to keep the tree at about this many.
    tables_wanted: Option<u64>,
    pub level0: Level0Triggers,
    pub compaction_jobs: usize,
    pub compaction_bytes_per_second: Option<u64>,
}

impl Config {
    /// The largest batch of which the memory budget can hold several.
    #[inline]
    pub fn batch_bytes_max(&self) -> usize {
        self.write_buffer_bytes.max(self.cache_bytes / 6)
    }

    /// How much memory the tables of level 0 may keep for their keys and range tombstones. The others may
    /// keep as much for range tombstones, and twice that for keys.
    pub fn resident_bytes_max(&self) -> usize {
        self.cache_bytes / 8
    }

    /// Refuses what is at `path` if it is sorted by another comparator.
    pub fn check_comparator(&self, stored: &str, path: &Path) -> Result<()> {
        let given = self.order.name();
        if stored == given {
            return Ok(());
        }
        let reason = format!(
            "its keys are ordered by {stored:?}, not {given:?}; open it with the comparator that created it"
        );
        Err(Error::Incompatible { path: path.to_owned(), reason })
    }

    /// Refuses what is at `path` if its operands need another operator.
    pub fn check_operator(&self, stored: &str, path: &Path) -> Result<()> {
        let given = match (self.operator.name(), &self.missing_operator) {
            (given, _) if given == stored => return Ok(()),
            // Its name would be stored, and then be required for operands that are not its own.
            (given, _) if stored.is_empty() => {
                let reason = format!(
                    "it was written with no merge operator but those of keyspaces, and holds their operands; compact those keyspaces before setting {given:?} for all"
                );
                return Err(Error::Incompatible { path: path.to_owned(), reason });
            }
            ("", Some(name)) => {
                name.get_or_init(|| stored.to_owned());
                return Ok(());
            }
            ("", None) => "none is set".to_owned(),
            (given, _) => format!("{given:?} is set"),
        };
        let reason = format!(
            "it holds operands of the merge operator {stored:?}, but {given}; set Options::merge_operator to that one"
        );
        Err(Error::Incompatible { path: path.to_owned(), reason })
    }

    pub fn requires_operator(&self) -> bool {
        self.missing_operator.is_none()
    }

    /// What `pick` takes from the options of a keyspace, if it has any.
    #[inline]
    fn own<T>(
        &self,
        id: KeyspaceId,
        pick: impl FnOnce(&KeyspaceOptions) -> Option<T>,
    ) -> Option<T> {
        if self.keyspaces.given.is_empty() { None } else { pick(&*self.keyspaces.get(id)?) }
    }

    #[inline]
    pub fn layout_of(&self, id: KeyspaceId) -> Layout {
        let own = |own: &KeyspaceOptions| {
            Some(Layout {
                compression: own.compression.unwrap_or(self.layout.compression),
                large_value_bytes: own.large_value_size.unwrap_or(self.layout.large_value_bytes),
            })
        };
        self.own(id, own).unwrap_or(self.layout)
    }

    #[inline]
    pub fn default_ttl(&self, id: KeyspaceId) -> Option<Duration> {
        self.has_default_ttls.then(|| self.own(id, |own| own.default_ttl)).flatten()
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
        let filter = self.own(id, |own| own.filter.clone()).or_else(|| self.filter.clone());
        filter.filter(|_| id != KeyspaceId::CATALOG)
    }

    /// Even with no options given, the manifest may name an operator for the keyspace.
    #[inline]
    pub fn operator_of(&self, id: KeyspaceId) -> Cow<'_, Operator> {
        let own = self.keyspaces.get(id).and_then(|own| own.operator.clone());
        own.map_or(Cow::Borrowed(&self.operator), Cow::Owned)
    }

    /// The operator for a tree key.
    #[inline]
    pub fn operator_at(&self, key: &[u8]) -> Cow<'_, Operator> {
        self.operator_of(KeyspaceId::starting_at(key))
    }

    /// The operator that the options give the keyspace of this name.
    pub fn operator_given_to(&self, name: &str) -> &Operator {
        self.keyspaces
            .given
            .get(name)
            .and_then(|own| own.operator.as_ref())
            .unwrap_or(&self.operator)
    }

    /// The operator's name for the manifest. Empty for none.
    pub fn operator_name(&self) -> &str {
        let missing = self.missing_operator.as_ref().and_then(|name| name.get());
        missing.map_or(self.operator.name(), String::as_str)
    }

    /// The size of a full table in a tree of `tree_bytes`.
    pub fn table_bytes(&self, tree_bytes: u64) -> u64 {
        self.tables_wanted
            .map_or(0, |tables| (tree_bytes / tables).min(1 << 30))
            .max(self.table_bytes)
    }
}
