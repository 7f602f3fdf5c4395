//! A short busy wait that is used only while it pays.
//!
//! A put from `block_on` (the body of `#[tokio::main]`) would put two threads to sleep and wake
//! them again, which costs ten times the put. If both sides spin briefly, neither sleeps.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const SPIN_MAX: Duration = Duration::from_micros(25);
const MISSES_MAX: u32 = 8;
/// After that many misses in a row, a few waits in this many spin, to see if it pays again.
const RETRY_PERIOD: u32 = 256;

#[derive(Debug, Default)]
pub(crate) struct Spin {
    misses: AtomicU32,
}

impl Spin {
    /// Whether the next wait should spin. Counts it as a miss until it proves otherwise.
    pub fn pays(&self) -> bool {
        self.misses.fetch_add(1, Relaxed) % RETRY_PERIOD < MISSES_MAX
    }

    pub fn wait<T>(&self, ready: impl FnMut() -> Option<T>) -> Option<T> {
        spin(ready).inspect(|_| self.misses.store(0, Relaxed))
    }
}

pub(crate) fn spin<T>(mut ready: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < SPIN_MAX {
        for _ in 0..8 {
            if let Some(value) = ready() {
                return Some(value);
            }
            std::hint::spin_loop();
        }
    }
    None
}
