//! Simulates a typed keyspace beside a model, through the releases of its program. One seed decides all.
//!
//! A run is a few sessions. Each deploys any release, forwards or back, makes random calls, and ends in a
//! close or a power loss, which may also hit a migration or the build of an index. The keyspace is renamed
//! and filtered, and a replica with a release of its own follows it.

mod model;
pub mod releases;
mod session;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use ebbdb_io::panic_message;

use self::session::World;
use crate::simulator::{Coverage, Failure, Subject, events};

const SESSIONS: usize = 6;
const HANG: Duration = Duration::from_secs(3600);

events! {
    Write "writes acknowledged",
    Duplicate "duplicates refused",
    Joined "transactions with writes at once",
    Dropped "futures dropped",
    LargeDelete "deletes of more records than a commit takes",
    Rename "renames",
    Filtered "records dropped by the keyspace's own filter",
    Upgrade "upgrades",
    Rollback "rollbacks",
    RefusedRollback "rollbacks refused for a migration",
    PowerLossInOpen "power losses during an open",
    PowerLoss "power losses during a write",
    ReplicaAhead "replicas with a later release than their primary",
    ReplicaBehind "replicas with an earlier release than their primary",
}

/// Runs one seed, and adds what it exercised to `coverage`.
pub fn run_seed(seed: u64, coverage: &Arc<Coverage>) -> Result<(), Failure> {
    let life = async {
        let mut world = World::new(seed, Arc::clone(coverage)).await;
        for _ in 0..SESSIONS {
            world.session().await;
        }
    };
    let bounded = async { tokio::time::timeout(HANG, life).await.expect("progress: it hangs") };
    let outcome = catch_unwind(AssertUnwindSafe(|| crate::paused().block_on(bounded)));
    outcome.map_err(|panic| Failure {
        subject: Subject::Typed,
        seed,
        message: panic_message(panic),
    })
}
