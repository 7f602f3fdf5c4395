//! A moment that stays readable.

use std::fmt;
use std::sync::Arc;

use super::methods::read_methods;
use super::reader::{Reader, Scope};
use super::{Commit, Engine, Keyspace};
use crate::encoding::entry::{Moment, Time};
use crate::shared::catalog::Space;

/// Keeps compaction from dropping what a moment sees.
pub(super) struct Registration {
    pub engine: Arc<Engine>,
    pub moment: Moment,
}

impl Registration {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { moment: engine.snapshots.add(|| engine.now()), engine: Arc::clone(engine) }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Self { engine, moment } = self;
        engine.snapshots.remove(*moment);
        // Only newer tables, and values that have expired since, can have been kept for it.
        let has_kept =
            moment.seq < engine.view().levels.last_seq || moment.now < engine.clock.latest();
        if has_kept && *moment < engine.snapshots.oldest(Time::NEVER) {
            engine.compaction_due.notify_one();
        }
    }
}

/// The database as it was at one moment. Cloning is cheap.
///
/// Time stands still in it, so what had not expired never does. It keeps the database open, and
/// keeps compaction from dropping the values that it sees.
#[derive(Clone)]
pub struct Snapshot {
    registration: Arc<Registration>,
    space: Arc<Space>,
}

impl Snapshot {
    pub(super) fn new(keyspace: &Keyspace) -> Self {
        Self {
            registration: Arc::new(Registration::new(&keyspace.engine)),
            space: Arc::clone(&keyspace.space),
        }
    }

    /// The snapshot sees this commit and all before it, and none after.
    pub fn commit(&self) -> Commit {
        Commit(self.registration.moment.seq)
    }

    /// The same moment, in another keyspace.
    #[must_use]
    pub fn keyspace(&self, keyspace: &Keyspace) -> Self {
        Self { registration: Arc::clone(&self.registration), space: Arc::clone(&keyspace.space) }
    }

    fn reader(&self) -> Reader<'_> {
        let Registration { engine, moment } = &*self.registration;
        Reader { engine, space: &self.space, scope: Scope::Snapshot(*moment) }
    }

    read_methods!();
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("commit", &self.commit()).finish_non_exhaustive()
    }
}
