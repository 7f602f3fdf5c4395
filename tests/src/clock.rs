//! A clock that moves only when a test moves it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use ebbdb::Clock;

/// Its clones show the same time. Times count from the Unix epoch.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    pub fn at(time: Duration) -> Self {
        Self(Arc::new(AtomicU64::new(time.as_millis() as u64)))
    }

    /// A clock at the same time, which goes its own way from here.
    pub fn fork(&self) -> Self {
        Self::at(Duration::from_millis(self.unix_millis()))
    }

    pub fn set(&self, time: Duration) {
        self.0.store(time.as_millis() as u64, SeqCst);
    }

    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(by.as_millis() as u64, SeqCst);
    }
}

impl Clock for ManualClock {
    fn unix_millis(&self) -> u64 {
        self.0.load(SeqCst)
    }
}
