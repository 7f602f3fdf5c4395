//! The running totals of one open database.

#[cfg(feature = "metrics")]
pub(crate) mod export;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::cores::Sharded;

use crate::health::Health;

/// The counter of the `metrics` crate that follows one of ours.
#[derive(Debug, Default)]
pub(crate) struct Mirror(#[cfg(feature = "metrics")] pub std::sync::OnceLock<metrics::Key>);

impl Mirror {
    #[inline]
    fn add(&self, _amount: u64) {
        #[cfg(feature = "metrics")]
        self.0.get().inspect(|key| export::increment(key, _amount));
    }
}

/// A total that one task adds to.
#[derive(Debug, Default)]
pub(crate) struct Counter {
    total: AtomicU64,
    pub mirror: Mirror,
}

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.total.fetch_add(amount, Relaxed);
        self.mirror.add(amount);
    }

    /// As `add`, for a total that only the holder of the leader adds to. It spares a put an atomic addition.
    #[inline]
    pub fn add_alone(&self, amount: u64) {
        self.total.store(self.get() + amount, Relaxed);
        self.mirror.add(amount);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.total.load(Relaxed)
    }
}

/// A total that readers add to, spread so that threads seldom share a cache line.
#[derive(Debug, Default)]
pub(crate) struct SpreadCounter {
    parts: Sharded<AtomicU64>,
    pub mirror: Mirror,
}

impl SpreadCounter {
    /// Returns this thread's part of the total before.
    #[inline]
    pub fn add(&self, amount: u64) -> u64 {
        self.mirror.add(amount);
        self.parts.local().fetch_add(amount, Relaxed)
    }

    pub fn get(&self) -> u64 {
        self.parts.iter().map(|part| part.load(Relaxed)).sum()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub user_bytes_written: Counter,
    pub log_bytes_written: Counter,
    pub flush_bytes_written: Counter,
    pub compaction_bytes_read: Counter,
    pub compaction_bytes_written: Counter,
    pub flushes: Counter,
    pub compactions: Counter,
    pub dropped_tail_bytes: Counter,
    pub stall_micros: Counter,
    pub failures: Counter,
    #[cfg(feature = "metrics")]
    exported: std::sync::OnceLock<export::Keys>,
    pub cache_hits: SpreadCounter,
    pub cache_misses: SpreadCounter,
    pub entries_skipped: SpreadCounter,
}

/// The gauges that the `metrics` feature exports beside the health.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Gauge {
    MemtableBytes,
    CacheBytes,
    QueuedBytes,
    TableBytes,
    Level0Tables,
}

/// Without the feature `metrics` these do nothing.
#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
impl Counters {
    #[inline]
    pub fn report(&self, gauge: Gauge, value: impl FnOnce() -> u64) {
        #[cfg(feature = "metrics")]
        self.exported.get().inspect(|keys| export::set(&keys.gauges[gauge as usize], value()));
    }

    /// Also touches every counter, so that an exporter with an idle timeout keeps them.
    pub fn report_health(&self, health: &Health) {
        #[cfg(feature = "metrics")]
        self.exported.get().inspect(|keys| keys.report_health(health));
    }
}
