//! A moment that stays readable.

use std::fmt;
use std::sync::Arc;

use super::methods::read_methods;
use super::reader::Reader;
use super::{Commit, Engine};
use crate::encoding::entry::SeqNo;
use crate::encoding::key::KeyspaceId;

struct Registration {
    engine: Arc<Engine>,
    seq: SeqNo,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let snapshots = &self.engine.snapshots;
        snapshots.remove(self.seq);
        // Only tables that are newer than the snapshot can have kept anything for it.
        if self.seq < self.engine.view().levels.last_seq && self.seq < snapshots.oldest() {
            self.engine.compaction_due.notify_one();
        }
    }
}

/// The database as it was at one moment. Cloning is cheap.
///
/// It keeps the database open, and keeps compaction from dropping the values that it sees.
#[derive(Clone)]
pub struct Snapshot {
    registration: Arc<Registration>,
    keyspace: KeyspaceId,
}

impl Snapshot {
    pub(super) fn new(engine: &Arc<Engine>, keyspace: KeyspaceId) -> Self {
        let seq = engine.snapshots.add(|| engine.visible());
        Self { registration: Arc::new(Registration { engine: Arc::clone(engine), seq }), keyspace }
    }

    /// The snapshot sees this commit and all before it, and none after.
    pub fn commit(&self) -> Commit {
        Commit(self.registration.seq)
    }

    fn reader(&self) -> Reader<'_> {
        let Registration { engine, seq } = &*self.registration;
        Reader { engine, keyspace: self.keyspace, snapshot: Some(*seq) }
    }

    read_methods!();
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("commit", &self.commit()).finish_non_exhaustive()
    }
}
