//! Builds indexes, beside writers too.
//!
//! Each step is a transaction that reads how far the build is. So any number of tasks can take steps, and
//! none ever waits for another that is not polled.

use std::sync::atomic::Ordering::SeqCst;

use ebbdb::{Transaction, WriteBatch};
use tokio::runtime::Handle;

use super::{chunk, records_after};
use crate::catalog::State;
use crate::error::Result;
use crate::layout::{self, EPOCH_KEY};
use crate::records::{Maintained, Records};
use crate::writes::check_holder;

/// Brings every index to completion. It stops early once no handle is left.
pub(crate) async fn rebuild(records: &Records) -> Result<()> {
    for (at, index) in records.indexes().iter().enumerate() {
        loop {
            let followed = records.keyspace.followed_commits();
            match records.keyspace.transact(|txn| step(records, at, txn)).await? {
                State::Complete => break,
                State::Building(_) => {}
                State::Stale => note_restart(index, followed),
            }
        }
    }
    Ok(())
}

/// For callers that cannot wait: a read, and a write within a user's transaction.
pub(crate) fn rebuild_in_background(records: &Records) {
    struct Running(Records);

    impl Drop for Running {
        fn drop(&mut self) {
            self.0.shared.is_rebuilding.store(false, SeqCst);
        }
    }

    if records.prepared_at.load(SeqCst) == records.keyspace.followed_commits()
        && let Ok(runtime) = Handle::try_current()
        && !records.shared.is_rebuilding.swap(true, SeqCst)
    {
        let running = Running(records.detached());
        runtime.spawn(async move {
            let Running(records) = &running;
            if let Err(error) = rebuild(records).await {
                tracing::warn!(keyspace = records.keyspace.name(), %error, "an index stays stale");
            }
        });
    }
}

/// Empties the index, so that it is built from the first record.
pub(super) fn restart(index: &Maintained, batch: &mut WriteBatch) {
    batch.delete_range(layout::all_under(&index.definition.stem));
    index.put_state(batch, State::Building(None));
    // A transaction of a handle that did not know this index must not commit any more.
    batch.delete(EPOCH_KEY);
}

/// For when a [`restart`] has been committed.
pub(super) fn note_restart(index: &Maintained, followed: u64) {
    index.built_at.store(followed, SeqCst);
    index.is_doubted.store(false, SeqCst);
}

/// Returns the state that it has found, and moved on from.
async fn step(records: &Records, at: usize, txn: Transaction) -> Result<State> {
    let (index, mut batch) = (&records.indexes()[at], WriteBatch::new());
    let state = index.state(&records.keyspace, txn.get(&index.listing_key).await?.as_deref());
    match &state {
        // The next open may have another function.
        _ if records.lease.strong_count() == 0 => return Ok(State::Complete),
        State::Complete => {}
        State::Stale => restart(index, &mut batch),
        State::Building(after) => {
            let pairs = chunk(&mut txn.range(records_after(after.clone()))).await?;
            for (key, value) in &pairs {
                let expiry = txn.expiry(key).await?.unwrap_or_default();
                for (entry, _) in records.entries(key, value)?.iter().filter(|(_, of)| **of == at) {
                    if index.definition.is_unique {
                        check_holder(records, &txn, (key, entry), at).await?;
                    }
                    txn.put_with_expiry(entry, key, expiry).await?;
                }
            }
            let last = pairs.last().map(|(key, _)| key.to_vec());
            index.put_state(
                &mut batch,
                if last.is_some() { State::Building(last) } else { State::Complete },
            );
        }
    }
    txn.write_after(txn.write_count()?, batch)?;
    Ok(state)
}
