//! Mirrors a database's counters into the `metrics` crate.

use std::path::Path;

use metrics::{Gauge, counter, gauge};

use super::Counters;

#[derive(Debug)]
pub(crate) struct Gauges {
    pub memtable_bytes: Gauge,
    pub cache_bytes: Gauge,
    pub queued_bytes: Gauge,
    pub table_bytes: Gauge,
    pub level0_tables: Gauge,
}

/// Registers with the recorder that is installed now.
pub(crate) fn register(counters: &Counters, path: &Path) {
    let labels = [("path", path.display().to_string())];
    for (name, mirror) in [
        ("ebbdb_user_written_bytes_total", &counters.user_bytes_written.mirror),
        ("ebbdb_log_written_bytes_total", &counters.log_bytes_written.mirror),
        ("ebbdb_flush_written_bytes_total", &counters.flush_bytes_written.mirror),
        ("ebbdb_compaction_read_bytes_total", &counters.compaction_bytes_read.mirror),
        ("ebbdb_compaction_written_bytes_total", &counters.compaction_bytes_written.mirror),
        ("ebbdb_flushes_total", &counters.flushes.mirror),
        ("ebbdb_compactions_total", &counters.compactions.mirror),
        ("ebbdb_stall_microseconds_total", &counters.stall_micros.mirror),
        ("ebbdb_failures_total", &counters.failures.mirror),
        ("ebbdb_dropped_tail_bytes_total", &counters.dropped_tail_bytes.mirror),
        ("ebbdb_cache_hits_total", &counters.cache_hits.mirror),
        ("ebbdb_cache_misses_total", &counters.cache_misses.mirror),
        ("ebbdb_entries_skipped_total", &counters.entries_skipped.mirror),
    ] {
        mirror.0.get_or_init(|| counter!(name, &labels));
    }
    counters.gauges.get_or_init(|| Gauges {
        memtable_bytes: gauge!("ebbdb_memtable_bytes", &labels),
        cache_bytes: gauge!("ebbdb_cache_bytes", &labels),
        queued_bytes: gauge!("ebbdb_queued_bytes", &labels),
        table_bytes: gauge!("ebbdb_table_bytes", &labels),
        level0_tables: gauge!("ebbdb_level0_tables", &labels),
    });
}
