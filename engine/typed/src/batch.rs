//! Typed writes that are applied together.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use ebbdb::{Db, Durability, Expiry, TransactOptions, Transaction, WriteBatch, WriteOptions};

use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::handle::Opened;
use crate::key::{AsKey, Key};
use crate::keyspace::TypedKeyspace;
use crate::layout::{key_bytes, record_bounds};
use crate::writes::Write;

/// Writes to any typed keyspaces of one database, which are applied in order, all or none.
///
/// A value that does not encode makes the whole batch fail when it is committed.
#[derive(Clone, Default)]
pub struct Batch {
    writes: Vec<(Arc<Opened>, Write)>,
    durability: Option<Durability>,
    error: Option<Error>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Overrides [`ebbdb::Options::durability`].
    pub fn durability(&mut self, durability: Durability) -> &mut Self {
        self.durability = Some(durability);
        self
    }

    /// Sets `key` to `value` in `keyspace`.
    pub fn put<K: Key, V, C: Codec<V>>(
        &mut self,
        keyspace: &TypedKeyspace<K, V, C>,
        key: impl AsKey<K>,
        value: &V,
    ) -> &mut Self {
        self.put_with_expiry(keyspace, key, value, keyspace.raw().default_expiry())
    }

    /// Sets `key` to `value` in `keyspace` until `expiry`.
    pub fn put_with_expiry<K: Key, V, C: Codec<V>>(
        &mut self,
        keyspace: &TypedKeyspace<K, V, C>,
        key: impl AsKey<K>,
        value: &V,
        expiry: impl Into<Expiry>,
    ) -> &mut Self {
        self.push(
            &keyspace.handle.opened,
            keyspace.handle.put(key_bytes(&key), value, expiry.into()),
        )
    }

    /// Removes `key` from `keyspace`, if it is there.
    pub fn delete<K: Key, V, C>(
        &mut self,
        keyspace: &TypedKeyspace<K, V, C>,
        key: impl AsKey<K>,
    ) -> &mut Self {
        self.push(&keyspace.handle.opened, Ok(Write::Delete(key_bytes(&key))))
    }

    /// Removes every record in `range` from `keyspace`.
    pub fn delete_range<K: Key, V, C, T: AsKey<K>>(
        &mut self,
        keyspace: &TypedKeyspace<K, V, C>,
        range: impl RangeBounds<T>,
    ) -> &mut Self {
        self.push(&keyspace.handle.opened, Ok(Write::DeleteRange(record_bounds(&range))))
    }

    fn push(&mut self, opened: &Arc<Opened>, write: Result<Write>) -> &mut Self {
        match write {
            Ok(write) => self.writes.push((Arc::clone(opened), write)),
            Err(error) => _ = self.error.get_or_insert(error),
        }
        self
    }

    /// Applies the writes to `db`. For errors and cancelling, see [`TypedKeyspace`].
    pub async fn commit(&self, db: &Db) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)?;
        for (opened, _) in &self.writes {
            opened.ready().await?;
        }
        if self.writes.iter().any(|(opened, _)| opened.records.has_indexes()) {
            let options = self.durability.map(TransactOptions::from).unwrap_or_default();
            return db.transact_with(options, |txn| self.apply(txn)).await;
        }
        let mut batch = WriteBatch::new();
        self.writes.iter().for_each(|(opened, write)| write.add_to(&mut batch, &opened.records));
        let options = self.durability.map(WriteOptions::from).unwrap_or_default();
        Ok(db.write_with(batch, options).await.map(drop)?)
    }

    async fn apply(&self, txn: Transaction) -> Result<()> {
        for (opened, write) in &self.writes {
            opened.apply(&txn.keyspace(&opened.records.keyspace), write).await?;
        }
        Ok(())
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.writes.len()).finish_non_exhaustive()
    }
}
