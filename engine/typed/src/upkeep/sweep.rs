//! Deletes a range of indexed records, however many.
//!
//! One commit removes them all, and leaves a note. Their entries are then swept away in small commits, and
//! the last removes the note. An open that finds one builds the indexes anew.

use ebbdb::{Bytes, Expiry, Snapshot, Transaction};

use super::{CHUNK_PAIRS, chunk};
use crate::error::Result;
use crate::layout::{Bounds, SWEEPS};
use crate::records::Records;
use crate::writes::{Plan, Write};

pub(crate) async fn delete_range(records: &Records, bounds: &Bounds) -> Result<()> {
    let deleted = records.keyspace.transact(|txn| delete_records(records, bounds, txn)).await?;
    let Some((before, note)) = deleted else { return Ok(()) };
    let sweep = async {
        let mut doomed = before.range(bounds.clone()).fill_cache(false);
        while let pairs = chunk(&mut doomed).await?
            && !pairs.is_empty()
        {
            records.keyspace.transact(|txn| delete_entries(records, &pairs, txn)).await?;
        }
        Result::<()>::Ok(records.keyspace.delete(note).await?)
    };
    // The records are gone, so the call has not failed.
    if let Err(error) = sweep.await {
        tracing::warn!(keyspace = records.keyspace.name(), %error, "the next open clears an index up");
    }
    Ok(())
}

/// Leaves a note, and returns its key. `before` is the last state before `txn`, or later.
pub(crate) async fn note_sweep(
    txn: &Transaction,
    before: &Snapshot,
    first: &[u8],
) -> Result<Vec<u8>> {
    let note =
        [SWEEPS, before.commit().to_string().as_bytes(), b" ", &first[..first.len().min(256)]]
            .concat();
    txn.put_with_expiry(&note, [], Expiry::Never).await?;
    Ok(note)
}

/// A few go with their entries. For more, it gives a snapshot that has just those records, and the note.
async fn delete_records(
    records: &Records,
    bounds: &Bounds,
    txn: Transaction,
) -> Result<Option<(Snapshot, Vec<u8>)>> {
    // Counting reads the range, so the commit fails if this snapshot has anything else in it.
    let before = records.keyspace.snapshot();
    if txn.count(bounds.clone()).await? <= CHUNK_PAIRS as u64 {
        let write = Write::DeleteRange(bounds.clone());
        return Plan::begin(records, &txn).await?.try_apply(&write).await.map(|_| None);
    }
    let first = txn.range(bounds.clone()).keys().try_next().await?.unwrap_or_default();
    txn.delete_range(bounds.clone()).await?;
    let note = note_sweep(&txn, &before, &first).await?;
    Ok(Some((before, note)))
}

/// A writer may have stored the same key again meanwhile, or have taken a unique entry over.
async fn delete_entries(
    records: &Records,
    pairs: &[(Bytes, Bytes)],
    txn: Transaction,
) -> Result<()> {
    for (key, value) in pairs {
        let now = txn.get(key).await?;
        for entry in records.entries(key, value).unwrap_or_default().into_keys() {
            if txn.get(&entry).await?.as_ref() == Some(key)
                && records.has_entry(key, now.as_deref(), &entry) == Some(false)
            {
                txn.delete(entry).await?;
            }
        }
    }
    Ok(())
}
