//! The time that deadlines are measured in.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use ebbdb_io::Volume;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::encoding::entry::Time;

/// A source of time for expiry. See [`Options::clock`](crate::Options::clock).
///
/// If it goes back, the database's time stands still until it has caught up.
pub trait Clock: Send + Sync + 'static {
    /// Milliseconds since the Unix epoch.
    fn unix_millis(&self) -> u64;
}

#[derive(Clone, Default)]
pub(crate) struct ClockChoice(pub Option<Arc<dyn Clock>>);

impl fmt::Debug for ClockChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "custom" } else { "default" })
    }
}

/// The wall clock at open, carried on by the runtime's clock, which tests can pause and advance.
/// That stands still while the machine is suspended, so such time is added.
struct RuntimeClock {
    runtime: Handle,
    opened: Instant,
    opened_since_epoch: Duration,
    volume: Arc<dyn Volume>,
    suspended_before: Duration,
}

impl Clock for RuntimeClock {
    fn unix_millis(&self) -> u64 {
        let _runtime = self.runtime.enter();
        // In whole seconds, so that jitter in reading it moves no deadline.
        let suspended =
            self.volume.time_suspended().saturating_sub(self.suspended_before).as_secs();
        self.opened_since_epoch
            .saturating_add(self.opened.elapsed() + Duration::from_secs(suspended))
            .as_millis()
            .try_into()
            .unwrap_or(u64::MAX)
    }
}

/// A clock that never goes back, and that is not read until something can expire.
pub(crate) struct Timekeeper {
    source: Arc<dyn Clock>,
    latest: AtomicU64,
}

impl Timekeeper {
    /// `stored` is the latest time in the database's files.
    pub fn new(
        choice: &ClockChoice,
        stored: Time,
        volume: &Arc<dyn Volume>,
        runtime: &Handle,
    ) -> Self {
        let source = choice.0.clone().unwrap_or_else(|| {
            let _runtime = runtime.enter();
            let opened = Instant::now();
            let opened_since_epoch =
                volume.since_epoch(opened.into_std()).max(Duration::from_millis(stored.0));
            Arc::new(RuntimeClock {
                runtime: runtime.clone(),
                opened,
                opened_since_epoch,
                volume: Arc::clone(volume),
                suspended_before: volume.time_suspended(),
            })
        });
        Self { source, latest: AtomicU64::new(stored.0) }
    }

    /// From now on the clock is read. Must come before the first deadline is visible.
    pub fn start(&self) {
        self.latest.fetch_max(1, SeqCst);
    }

    /// The latest time that anyone has been told.
    #[inline]
    pub fn latest(&self) -> Time {
        Time(self.latest.load(SeqCst))
    }

    #[inline]
    pub fn now(&self) -> Time {
        let latest = self.latest();
        if latest == Time::UNREAD {
            return latest;
        }
        match self.source.unix_millis().min(u64::MAX / 2) {
            millis if millis > latest.0 => Time(self.latest.fetch_max(millis, SeqCst).max(millis)),
            _ => latest,
        }
    }
}

impl fmt::Debug for Timekeeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.latest().fmt(f)
    }
}
