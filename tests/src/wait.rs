//! Waiting for conditions, and polling futures step by step.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};

use ebbdb::Db;
use tokio::task::yield_now;

use crate::deadline;

/// Waits for a condition that has no event to wait on.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < deadline() / 2, "still waiting until {what}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Waits until no compaction runs or is due.
pub async fn until_compacted(db: &Db) {
    until("compaction is idle", || !db.stats().compacting).await;
}

/// Under paused time, waits until no task can make progress: only then does the clock move.
pub async fn until_quiet() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Polls `future` once, and keeps it.
pub async fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    poll_fn(|context| Poll::Ready(Pin::new(&mut *future).poll(context))).await
}

/// Polls `future` up to `polls` times, letting other tasks run in between, and then drops it.
pub async fn drop_after<F: Future>(polls: usize, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    for poll in 0..polls {
        if poll > 0 {
            yield_now().await;
        }
        if let Poll::Ready(output) = poll_once(&mut future).await {
            return Some(output);
        }
    }
    None
}

/// Checks that `future` does not finish in a short while, for work that is known to be blocked.
pub async fn assert_waits<F: Future + Unpin>(what: &str, future: &mut F) {
    let finished = tokio::time::timeout(Duration::from_millis(100), future).await.is_ok();
    assert!(!finished, "{what} did not wait");
}

/// The number of tasks on this runtime.
pub fn task_count() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}
