//! Mirrors a database's counters into the `metrics` crate.
//!
//! Each update looks its metric up again. An exporter with an idle timeout forgets a metric that has
//! not changed for a while, and a handle kept from before that would report to nobody.

use std::path::Path;

use metrics::{Key, Label, Level, Metadata, Unit, with_recorder};

use super::Counters;
use crate::health::Health;

const METADATA: Metadata<'static> = Metadata::new("ebbdb", Level::INFO, Some(module_path!()));

pub(crate) fn increment(key: &Key, amount: u64) {
    with_recorder(|recorder| recorder.register_counter(key, &METADATA)).increment(amount);
}

pub(super) fn set(key: &Key, value: u64) {
    with_recorder(|recorder| recorder.register_gauge(key, &METADATA)).set(value as f64);
}

#[derive(Debug)]
pub(super) struct Keys {
    health: Key,
    /// In the order of [`Gauge`](super::Gauge).
    pub gauges: [Key; 5],
    counters: Vec<Key>,
}

impl Keys {
    pub fn report_health(&self, health: &Health) {
        let value = match health {
            Health::Working => 0,
            Health::Stalled { .. } => 1,
            Health::Failed { .. } => 2,
            Health::Closed => 3,
            Health::Degraded { .. } => 4,
        };
        set(&self.health, value);
        self.counters.iter().for_each(|key| increment(key, 0));
    }
}

/// Names the metrics, and describes them to the recorder that is installed now.
pub(crate) fn register(counters: &Counters, path: &Path) {
    use Unit::{Bytes, Count, Microseconds};
    let key = |name: &'static str| {
        Key::from_parts(name, vec![Label::new("path", path.display().to_string())])
    };
    #[rustfmt::skip]
    let keys = [
        (&counters.user_bytes_written.mirror, "ebbdb_user_written_bytes_total", Bytes, "The size of committed batches"),
        (&counters.log_bytes_written.mirror, "ebbdb_log_written_bytes_total", Bytes, "Bytes appended to write-ahead logs"),
        (&counters.flush_bytes_written.mirror, "ebbdb_flush_written_bytes_total", Bytes, "Bytes written by flushes"),
        (&counters.compaction_bytes_read.mirror, "ebbdb_compaction_read_bytes_total", Bytes, "The size of the tables that compactions have merged"),
        (&counters.compaction_bytes_written.mirror, "ebbdb_compaction_written_bytes_total", Bytes, "Bytes written by compactions"),
        (&counters.flushes.mirror, "ebbdb_flushes_total", Count, "Finished flushes"),
        (&counters.compactions.mirror, "ebbdb_compactions_total", Count, "Finished compactions"),
        (&counters.stall_micros.mirror, "ebbdb_stall_microseconds_total", Microseconds, "The time for which writes were held back"),
        (&counters.failures.mirror, "ebbdb_failures_total", Count, "Failures that suspended writes"),
        (&counters.dropped_tail_bytes.mirror, "ebbdb_dropped_tail_bytes_total", Bytes, "The torn tail that recovery dropped after a crash"),
        (&counters.cache_hits.mirror, "ebbdb_cache_hits_total", Count, "Block reads that the cache answered"),
        (&counters.cache_misses.mirror, "ebbdb_cache_misses_total", Count, "Block reads that went to a file"),
        (&counters.entries_skipped.mirror, "ebbdb_entries_skipped_total", Count, "Deleted and overwritten entries that scans stepped over"),
    ]
    .map(|(mirror, name, unit, description)| {
        metrics::describe_counter!(name, unit, description);
        mirror.0.get_or_init(|| key(name)).clone()
    });
    let gauge = |name: &'static str, unit: Unit, description: &'static str| {
        metrics::describe_gauge!(name, unit, description);
        key(name)
    };
    counters.exported.get_or_init(|| Keys {
        health: gauge(
            "ebbdb_health",
            Count,
            "0 working, 1 stalled, 2 failed, 3 closed, 4 degraded",
        ),
        gauges: [
            gauge("ebbdb_memtable_bytes", Bytes, "Memory in memtables"),
            gauge("ebbdb_cache_bytes", Bytes, "Memory in cached blocks and indexes"),
            gauge("ebbdb_queued_bytes", Bytes, "Memory in writes not yet answered"),
            gauge("ebbdb_table_bytes", Bytes, "The size of live tables and large values"),
            gauge("ebbdb_level0_tables", Count, "Tables in level 0"),
        ],
        counters: keys.into(),
    });
}
