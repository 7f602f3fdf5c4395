//! Validates the options, and derives the defaults that depend on others.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::config::{Config, Level0Triggers};
use super::keyspace::KeyspaceConfigs;
use super::settings::{Choice, Settings};
use super::storage::{BLOCK_BYTES, BLOOM_BITS_MAX, LARGE_VALUE_BYTES_MIN, Storage, ZSTD_LEVELS};
use super::{KIB, MIB, Options};
use crate::cores;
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
            // Threads and their heaps take a few MiB however small the budget, and a tiny one cannot pay for that.
            let rest = budget - 2 * write_buffer - queue_bytes - working_bytes;
            rest - (budget / 2).min(7 * MIB).saturating_sub(working_bytes + MIB).min(rest / 2)
        };
        if self.retention.age.is_some() && self.retention.bytes.is_none() {
            return Err(invalid(
                "retain_changes_for",
                "it needs retain_changes, for the most bytes to keep",
            ));
        }
        if let Some(comparator) = self.order.comparator() {
            check_name("comparator", comparator.name())?;
            if self.stated.choices.get(Choice::FilterPrefixBytes).is_some_and(|bytes| bytes > 0) {
                return Err(invalid(
                    "prefix_filter",
                    "under a comparator, keys with one prefix need not be neighbours",
                ));
            }
            if comparator.name() == Order::BYTEWISE_NAME {
                return Err(invalid("comparator", "its name is that of the built-in order"));
            }
        }
        let own = || self.stated.keyspaces.values();
        for operator in own().flat_map(|own| &own.operator).chain([&self.stated.operator]) {
            if operator.is_set() {
                check_name("merge_operator", operator.name())?;
            }
        }
        for name in self.stated.keyspaces.keys().filter(|name| !name.is_empty()) {
            check_name("keyspace", name)?;
        }
        let choices = &self.stated.choices;
        for bytes in own()
            .map(|own| &own.choices)
            .chain([choices])
            .flat_map(|own| own.size(Choice::LargeValueBytes))
        {
            within("large_value_size", bytes, LARGE_VALUE_BYTES_MIN..=usize::MAX)?;
        }
        choices
            .size(Choice::BlockBytes)
            .map(|bytes| within("block_size", bytes, BLOCK_BYTES))
            .transpose()?;
        within(
            "bloom_bits_per_key",
            choices.size(Choice::BloomBitsPerKey).unwrap_or(0),
            0..=BLOOM_BITS_MAX,
        )?;
        if own().any(|own| own.has_zero_ttl) {
            return Err(invalid(
                "default_ttl",
                "it is zero, so every value would expire as it is put",
            ));
        }
        if let Some(level) =
            choices.get(Choice::ZstdLevel).filter(|level| !ZSTD_LEVELS.contains(&(*level as i32)))
        {
            return Err(invalid("zstd_level", format!("{} is not from 1 to 19", level as i32)));
        }
        if self.keys.previous.is_some() && self.keys.current.is_none() {
            return Err(invalid(
                "previous_encryption_key",
                "it needs encryption_key, for the new key",
            ));
        }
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
        let cores = if self.file_system.mount().blocks() { cores::count() } else { 1 };
        let [calm_jobs, jobs] =
            [cores / 2, cores].map(|jobs| self.max_compaction_jobs.unwrap_or(jobs.clamp(1, 8)));
        // Each further job needs descriptors of its own.
        let further_jobs_max = (open_files_max - 16) / 4;
        if let Some(rate) = self.compaction_bytes_per_second {
            within(
                "compaction_bytes_per_second",
                rate.try_into().unwrap_or(usize::MAX),
                KIB..=usize::MAX,
            )?;
        }
        let requires_operator =
            self.require_merge_operator && !self.read_only && !self.is_restoring;
        let storage = Storage::new(&self.stated, (Settings::default(), ""), !requires_operator);
        Ok(Config {
            compaction_jobs: within("max_compaction_jobs", jobs, 1..=64)?.min(1 + further_jobs_max),
            calm_compaction_jobs: calm_jobs.min(1 + further_jobs_max),
            compaction_bytes_per_second: self.compaction_bytes_per_second,
            create_if_missing: self.create_if_missing && !self.read_only && !self.standby,
            read_only: self.read_only,
            replica: self.replica || self.is_restoring,
            standby: self.standby,
            is_restoring: self.is_restoring,
            memory_budget: budget,
            stated: self.stated.clone().into(),
            requires_operator,
            clock: self.clock.clone(),
            keyspaces: KeyspaceConfigs::default(),
            filter: self.filter.clone(),
            has_filters: self.filter.is_some() || own().any(|own| own.filter.is_some()),
            has_default_ttls: Arc::new(own().any(|own| own.ttl().is_some()).into()),
            keyring: Keyring::new(self.keys.clone()),
            error_if_exists: self.error_if_exists,
            // Not a clone, since an order adapts to the database that it meets.
            order: self.order.comparator().cloned().map(Order::new).unwrap_or_default(),
            durability: self.durability,
            inline_io: self.inline_io,
            inline_jobs: self.inline_jobs,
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
            uses_zstd: Arc::new(storage.wants_zstd().into()),
            has_expiring_merges: Arc::default(),
            storage: Arc::new(Arc::new(storage).into()),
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
        let compaction = self.level0_compaction_trigger.unwrap_or(most.min(16));
        let is_default = self.level0_compaction_trigger.or(self.level0_slowdown_trigger).is_none();
        let slowdown = if is_default { 20 } else { (2 * compaction).max(8) };
        let slowdown = self.level0_slowdown_trigger.unwrap_or(slowdown.min(most));
        Ok(Level0Triggers {
            compaction,
            slowdown,
            stop: stop.unwrap_or(if is_default { 24 } else { (2 * slowdown).max(16) }),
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
