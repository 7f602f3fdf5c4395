//! The moments that compaction must keep readable.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use parking_lot::Mutex;

use crate::encoding::entry::SeqNo;

#[derive(Debug, Default)]
pub(crate) struct Snapshots(Mutex<BTreeMap<SeqNo, usize>>);

impl Snapshots {
    /// Reads the moment under the lock, so that a compaction either knows of the snapshot or has
    /// only inputs that are older than it.
    pub fn add(&self, now: impl FnOnce() -> SeqNo) -> SeqNo {
        let mut counts = self.0.lock();
        let seq = now();
        *counts.entry(seq).or_default() += 1;
        seq
    }

    pub fn remove(&self, seq: SeqNo) {
        if let Entry::Occupied(mut count) = self.0.lock().entry(seq) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub fn oldest(&self) -> SeqNo {
        self.0.lock().first_key_value().map_or(SeqNo::MAX, |(seq, _)| *seq)
    }

    /// Ascending.
    pub fn list(&self) -> Vec<SeqNo> {
        self.0.lock().keys().copied().collect()
    }
}
