//! The entries that have been appended, and are not yet in the database.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// Encoded entries whose indexes follow each other.
#[derive(Debug)]
pub(super) struct Run {
    pub start: u64,
    pub entries: Vec<Bytes>,
    pub bytes: usize,
}

impl Run {
    pub fn new(start: u64, entry: Bytes) -> Self {
        Self { start, bytes: entry.len(), entries: vec![entry] }
    }

    pub fn push(&mut self, entry: Bytes) {
        self.bytes += entry.len();
        self.entries.push(entry);
    }

    pub fn end(&self) -> u64 {
        self.start + self.entries.len() as u64
    }
}

/// Oldest first.
#[derive(Debug, Default)]
pub(super) struct Tail(Mutex<VecDeque<Arc<Run>>>);

impl Tail {
    pub fn push(&self, run: &Arc<Run>) {
        self.0.lock().push_back(Arc::clone(run));
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().iter().map(|run| run.bytes).sum()
    }

    /// Lets go of the oldest runs, which the database now has.
    pub fn release(&self, runs: usize) {
        self.0.lock().drain(..runs);
    }

    /// The entries at the end of `indexes`, and what `scan` makes of the indexes before them. It is
    /// called under the lock, so the two are of one moment.
    pub fn read<T>(
        &self,
        mut indexes: Range<u64>,
        scan: impl FnOnce(Range<u64>) -> T,
    ) -> (T, Vec<Bytes>) {
        let (runs, mut found) = (self.0.lock(), Vec::new());
        // After a truncation, a newer run hides what older ones have from its start on.
        for run in runs.iter().rev() {
            let wanted = indexes.start.max(run.start)..indexes.end.min(run.end());
            found.extend(
                wanted.rev().map(|index| run.entries[(index - run.start) as usize].clone()),
            );
            indexes.end = indexes.end.min(run.start);
        }
        found.reverse();
        (scan(indexes), found)
    }
}
