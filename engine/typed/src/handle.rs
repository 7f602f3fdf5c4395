//! What every typed handle holds, and the ways in which it writes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ebbdb::{Expiry, Keyspace, Transaction, WriteBatch};

use crate::error::{Error, Result};
use crate::layout::EPOCH_KEY;
use crate::records::{Lease, Records};
use crate::upkeep;
use crate::values::Values;
use crate::writes::{Plan, Write};

/// An open keyspace, without the type of its values.
pub(crate) struct Opened {
    pub records: Arc<Records>,
    /// The handle that users may have, which cannot write.
    pub raw: Keyspace,
    pub _lease: Arc<Lease>,
}

pub(crate) struct Handle<V> {
    pub opened: Arc<Opened>,
    pub values: Arc<Values<V>>,
}

impl<V> Handle<V> {
    #[inline]
    pub fn records(&self) -> &Arc<Records> {
        &self.opened.records
    }

    #[inline]
    pub fn decode(&self, key: &[u8], value: &[u8]) -> Result<V> {
        self.values.decode(value, false).map_err(|reason| self.records().undecodable(key, reason))
    }

    pub fn put(&self, key: Vec<u8>, value: &V, expiry: Expiry) -> Result<Write> {
        let records = self.records();
        // A write on a replica that has no catalog yet is what makes the keyspace its own.
        if !records.is_settled.load(SeqCst) {
            records.settle_with(None)?;
        }
        let (value, index_keys) = self.values.encode(value).map_err(|reason| Error::Encode {
            keyspace: records.keyspace.name().to_owned(),
            key: (records.describe_key)(&key),
            reason: reason.to_string(),
        })?;
        Ok(Write::Put { entries: records.entries_of(&key, &index_keys), key, value, expiry })
    }
}

impl Opened {
    /// For a caller that is in no transaction yet, and so can wait for a stale index to be rebuilt.
    pub async fn ready(&self) -> Result<()> {
        let records = &*self.records;
        upkeep::prepare(records).await?;
        if records.indexes().iter().any(|index| index.is_doubted.load(SeqCst))
            || records.shared.is_rebuilding.load(SeqCst)
        {
            // If that fails, as for a duplicate, this write may be what mends the cause.
            _ = Box::pin(upkeep::rebuild(records)).await;
        }
        Ok(())
    }

    /// As a commit of its own.
    pub async fn commit(&self, write: &Write) -> Result<()> {
        let records = &*self.records;
        if !records.has_indexes() {
            upkeep::prepare(records).await?;
            let mut batch = WriteBatch::new();
            write.add_to(&mut batch, records);
            return Ok(records.db.write(batch).await.map(drop)?);
        }
        Box::pin(async {
            self.ready().await?;
            match write {
                Write::DeleteRange(bounds) => upkeep::delete_range(records, bounds).await,
                _ => {
                    records
                        .keyspace
                        .transact(|txn| async move { self.apply(&txn, write).await })
                        .await
                }
            }
        })
        .await
    }

    /// Must come before a write in a transaction that may outlive this handle.
    pub async fn join(&self, txn: &Transaction) -> Result<()> {
        upkeep::prepare(&self.records).await?;
        Ok(txn.contains_key(EPOCH_KEY).await.map(drop)?)
    }

    /// `txn` must be in this keyspace.
    pub async fn apply(&self, txn: &Transaction, write: &Write) -> Result<()> {
        while !self.try_apply(Plan::begin(&self.records, txn).await?, write).await? {}
        Ok(())
    }

    pub async fn try_apply(&self, mut plan: Plan<'_>, write: &Write) -> Result<bool> {
        let applied = plan.try_apply(write).await;
        self.mend_after(&plan);
        applied
    }

    pub async fn set_expiry(&self, txn: &Transaction, key: &[u8], expiry: Expiry) -> Result<bool> {
        loop {
            let mut plan = Plan::begin(&self.records, txn).await?;
            let outcome = plan.try_set_expiry(key, expiry).await;
            self.mend_after(&plan);
            if let Some(exists) = outcome? {
                return Ok(exists);
            }
        }
    }

    fn mend_after(&self, plan: &Plan<'_>) {
        if !plan.is_sound() {
            upkeep::rebuild_in_background(&self.records);
        }
    }
}

impl<V> Clone for Handle<V> {
    fn clone(&self) -> Self {
        Self { opened: Arc::clone(&self.opened), values: Arc::clone(&self.values) }
    }
}
