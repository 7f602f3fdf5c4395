//! How readers wake the compactor, since no timer does: when time has passed, when a snapshot has
//! gone, and when there have been enough reads to pay for a merge. The compactor sets the thresholds.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

use crate::counters::SpreadCounter;
use crate::encoding::entry::{SeqNo, Time};

/// A thread adds its reads to the shared count in batches of this many.
const READS_PER_BATCH: u64 = 256;
/// How many entries a batch of reads pays to have rewritten: many if nothing was written meanwhile, and
/// else few, since the merge would take time from writers, whose next flush adds a run again.
const QUIET_BATCH_ENTRIES: u64 = 32 * READS_PER_BATCH;
const BUSY_BATCH_ENTRIES: u64 = READS_PER_BATCH / 4;
/// While much is going to expire, a thread reads the clock in its first gets, and then in one of so many.
const TIMED_GETS_FIRST: u64 = 2;
const GETS_PER_TIMED_GET: u64 = 64;
const OFF: u64 = u64::MAX;

/// Counts how many entries readers have paid to have rewritten.
#[derive(Debug)]
pub(crate) struct ReadCredit {
    reads: SpreadCounter,
    /// The last write before the last batch of reads.
    last_write: AtomicU64,
    entries: AtomicU64,
    price: AtomicU64,
}

impl ReadCredit {
    /// Returns whether the credit has passed the price.
    #[inline]
    fn note_read(&self, last_write: impl FnOnce() -> SeqNo) -> bool {
        let price = self.price.load(SeqCst);
        price != OFF
            && self.reads.add(1) % READS_PER_BATCH == READS_PER_BATCH - 1
            && self.add_batch(last_write()) > price
    }

    #[cold]
    fn add_batch(&self, last_write: SeqNo) -> u64 {
        let is_quiet = self.last_write.swap(last_write.0, SeqCst) == last_write.0;
        let entries = if is_quiet { QUIET_BATCH_ENTRIES } else { BUSY_BATCH_ENTRIES };
        self.entries.fetch_add(entries, SeqCst) + entries
    }

    pub fn entries(&self) -> u64 {
        self.entries.load(SeqCst)
    }

    pub fn is_paid(&self) -> bool {
        self.entries() > self.price.load(SeqCst)
    }

    pub fn spend(&self, entries: u64) {
        _ = self
            .entries
            .fetch_update(SeqCst, SeqCst, |credit| Some(credit.saturating_sub(entries)));
    }

    /// Of the next merge. `None` stops the counting, and what is left over is not kept for later writes.
    pub fn set_price(&self, entries: Option<u64>) {
        self.price.store(entries.unwrap_or(OFF), SeqCst);
        if entries.is_none() {
            self.entries.store(0, SeqCst);
        }
    }
}

#[derive(Debug)]
pub(crate) struct CompactionTriggers {
    /// Wakes the compactor.
    pub signal: Notify,
    /// Whether it has been woken since it last looked for work.
    pub is_due: AtomicBool,
    pub reads: ReadCredit,
    /// When more of some table will have expired.
    next_expiry: AtomicU64,
    /// Whether enough is going to expire that gets should read the clock for it now and then.
    has_expiring_data: AtomicBool,
    gets: SpreadCounter,
    /// The sequence number of a snapshot that keeps garbage from going.
    pinning_seq: AtomicU64,
}

impl Default for CompactionTriggers {
    fn default() -> Self {
        let (reads, last_write, entries) = Default::default();
        Self {
            signal: Notify::new(),
            is_due: AtomicBool::new(true),
            reads: ReadCredit { reads, last_write, entries, price: OFF.into() },
            next_expiry: OFF.into(),
            has_expiring_data: AtomicBool::new(false),
            gets: SpreadCounter::default(),
            pinning_seq: OFF.into(),
        }
    }
}

impl CompactionTriggers {
    /// Makes the compactor look for work.
    pub fn wake(&self) {
        self.is_due.store(true, SeqCst);
        self.signal.notify_one();
    }

    #[inline]
    pub fn note_read(&self, last_write: impl FnOnce() -> SeqNo) {
        if self.reads.note_read(last_write) {
            self.wake();
        }
    }

    #[inline]
    pub fn note_time(&self, now: Time) {
        if self.next_expiry.load(SeqCst) <= now.0 {
            self.next_expiry.store(OFF, SeqCst); // Once is enough: the compactor sets the next.
            self.wake();
        }
    }

    pub fn awaits_expiry(&self) -> bool {
        self.next_expiry.load(SeqCst) != OFF
    }

    /// Whether a get that has no need of the time should read the clock all the same.
    #[inline]
    pub fn wants_time(&self) -> bool {
        self.has_expiring_data.load(SeqCst) && {
            let gets = self.gets.add(1);
            gets < TIMED_GETS_FIRST || gets.is_multiple_of(GETS_PER_TIMED_GET)
        }
    }

    pub fn set_next_expiry(&self, time: Time, is_much: bool) {
        self.next_expiry.store(time.0, SeqCst);
        self.has_expiring_data.store(is_much, SeqCst);
    }

    pub fn set_pinning(&self, seq: Option<SeqNo>) {
        self.pinning_seq.store(seq.map_or(OFF, |seq| seq.0), SeqCst);
    }

    pub fn is_pinning(&self, seq: SeqNo) -> bool {
        self.pinning_seq.load(SeqCst) == seq.0
    }
}
