//! The moments that compaction must keep readable.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::encoding::entry::{Moment, SeqNo, Time};

#[derive(Debug, Default)]
pub(crate) struct Snapshots(Mutex<BTreeMap<Moment, usize>>);

#[derive(Debug)]
pub(crate) struct Held {
    snapshots: Arc<Snapshots>,
    moment: Moment,
    released: Arc<Notify>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.snapshots.remove(self.moment);
        if self.moment < self.snapshots.oldest(Time::NEVER) {
            self.released.notify_one();
        }
    }
}

impl Snapshots {
    /// Reads the moment under the lock, so that a compaction either knows of the snapshot or has
    /// only inputs, and a time, that are older than it.
    pub fn add(&self, now: impl FnOnce() -> Moment) -> Moment {
        let mut counts = self.0.lock();
        let moment = now();
        *counts.entry(moment).or_default() += 1;
        moment
    }

    /// Keeps a moment that is registered for as long as the result lives too. If that is the last to
    /// need what is so old, its drop notifies `released`.
    pub fn hold(self: &Arc<Self>, moment: Moment, released: &Arc<Notify>) -> Held {
        Held {
            snapshots: Arc::clone(self),
            moment: self.add(|| moment),
            released: Arc::clone(released),
        }
    }

    pub fn remove(&self, moment: Moment) {
        if let Entry::Occupied(mut count) = self.0.lock().entry(moment) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// No snapshot is taken, and no compaction begins, during `change`.
    pub fn exclusively(&self, change: impl FnOnce()) {
        let _counts = self.0.lock();
        change();
    }

    /// The oldest moment that any reader can still ask for, if the time is `now`.
    pub fn oldest(&self, now: Time) -> Moment {
        let oldest = self.0.lock().first_key_value().map(|(moment, _)| *moment);
        oldest.map_or(Moment::new(SeqNo::MAX, now), |oldest| Moment {
            now: oldest.now.min(now),
            ..oldest
        })
    }

    /// Ascending, and ending with the moment of all later readers.
    pub fn list(&self, now: Time) -> Vec<Moment> {
        self.0.lock().keys().copied().chain([Moment::new(SeqNo::MAX, now)]).collect()
    }
}
