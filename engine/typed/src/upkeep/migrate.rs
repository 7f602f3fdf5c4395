//! Rewrites every record in the declared version. No handle can write meanwhile.

use ebbdb::{Expiry, Transaction, WriteBatch};

use super::{chunk, records_after};
use crate::catalog::{self, Types};
use crate::error::Result;
use crate::layout::{MIGRATION_KEY, TYPES_KEY};
use crate::records::Records;

/// Converts every record and writes none. If one fails, the older program still has its keyspace.
pub(super) async fn rehearse(records: &Records) -> Result<()> {
    let mut all = records.keyspace.range(records_after(None)).fill_cache(false);
    while let Some((key, value)) = all.try_next().await? {
        records.values.migrate(&value).map_err(|reason| records.undecodable(&key, reason))?;
    }
    Ok(())
}

pub(super) async fn migrate(records: &Records, mut types: Types) -> Result<()> {
    while records.keyspace.transact(|txn| step(records, txn)).await? {}
    types.oldest = types.latest().0;
    let mut batch = WriteBatch::new();
    batch.delete(MIGRATION_KEY).put_with_expiry(
        TYPES_KEY,
        catalog::to_bytes(&types),
        Expiry::Never,
    );
    Ok(records.keyspace.write(batch).await.map(drop)?)
}

/// Returns whether there were any records left.
async fn step(records: &Records, txn: Transaction) -> Result<bool> {
    let after = txn.get(MIGRATION_KEY).await?.map(Vec::from);
    let pairs = chunk(&mut txn.range(records_after(after))).await?;
    for (key, value) in &pairs {
        let migrated =
            records.values.migrate(value).map_err(|reason| records.undecodable(key, reason))?;
        if let Some(value) = migrated {
            txn.put_keeping_deadline(key, value).await?;
        }
    }
    let Some((last, _)) = pairs.last() else { return Ok(false) };
    txn.put_with_expiry(MIGRATION_KEY, last, Expiry::Never).await?;
    Ok(true)
}
