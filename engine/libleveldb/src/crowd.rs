//! Lets a crowd of threads share their writes.
//!
//! The engine's leader would group them too, but on a thread of its own, which a crowd keeps from the cores. Here
//! each thread adds its put to the open group and gives the others a turn. The first to come back commits it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use ebbdb::WriteBatch;

use crate::driver::{YIELDS_BEFORE_SLEEP, shielded};
use crate::failure::Result;

/// Fewer threads do better to take turns.
const CROWD_WRITERS: usize = 3;
/// A larger put gains little. This one is within every limit, so it cannot fail the others.
const SHARED_BYTES_MAX: usize = 8 << 10;

#[derive(Default)]
struct Group {
    batch: WriteBatch,
    outcome: Arc<OnceLock<Result<()>>>,
}

#[derive(Default)]
pub struct Crowd {
    writers: AtomicUsize,
    open: Mutex<Group>,
    /// Held from when a group is taken until it has its outcome.
    committing: Mutex<()>,
}

/// A thread that is writing.
pub struct Writer<'a> {
    crowd: &'a Crowd,
    others: usize,
}

impl Crowd {
    #[inline]
    pub fn enter(&self) -> Writer<'_> {
        Writer { crowd: self, others: self.writers.fetch_add(1, Relaxed) }
    }
}

impl Writer<'_> {
    #[inline]
    pub fn should_share(&self, bytes: usize) -> bool {
        self.others + 1 >= CROWD_WRITERS && bytes <= SHARED_BYTES_MAX
    }

    /// Returns once this thread's `commit`, or another's, has written the pair.
    #[inline(never)]
    pub fn share(
        &self,
        (key, value): (&[u8], &[u8]),
        commit: impl FnOnce(WriteBatch) -> Result<()>,
    ) -> Result<()> {
        let Crowd { open, committing, .. } = self.crowd;
        let open = || open.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = {
            let mut group = open();
            group.batch.put(key, value);
            Arc::clone(&group.outcome)
        };
        let mut turn = None;
        for _ in 0..YIELDS_BEFORE_SLEEP {
            thread::yield_now();
            if let Some(outcome) = outcome.get() {
                return outcome.clone();
            }
            turn = committing.try_lock().ok();
            if turn.is_some() {
                break;
            }
        }
        let _turn =
            turn.unwrap_or_else(|| committing.lock().unwrap_or_else(PoisonError::into_inner));
        let commit_open = || {
            let Group { batch, .. } = std::mem::take(&mut *open());
            shielded(|| commit(batch))
        };
        outcome.get_or_init(commit_open).clone()
    }
}

impl Drop for Writer<'_> {
    #[inline]
    fn drop(&mut self) {
        self.crowd.writers.fetch_sub(1, Relaxed);
    }
}
