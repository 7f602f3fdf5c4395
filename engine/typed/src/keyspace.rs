//! The handles through which records are written.

use std::fmt;
use std::ops::{Deref, RangeBounds};
use std::time::Duration;

use ebbdb::{Expiry, Keyspace, Position, Snapshot, Transaction};

use crate::codec::{Codec, MessagePack};
use crate::counter::{self, Counter};
use crate::error::{Error, Result};
use crate::events::{TypedChanges, TypedWatch};
use crate::handle::Handle;
use crate::key::{AsKey, Key, KeyPrefix};
use crate::layout::{key_bytes, prefix_bytes, record_bounds};
use crate::scan::Source;
use crate::upkeep::{self, Verification};
use crate::view::View;
use crate::writes::{Plan, Write};

/// A keyspace with keys of the type `K`, and values of the type `V` that `C` encodes. It comes from
/// [`Schema::open`](crate::Schema::open), and dereferences to a [`View`], which has the reads. Clones
/// are cheap, and keep the database open.
///
/// # Errors
/// A write fails with [`Encode`](crate::Error::Encode), [`NotUnique`](crate::Error::NotUnique), or as
/// [`Keyspace::write`] does.
///
/// # Cancel safety
/// If the future of a write is dropped, it is applied whole, with its index entries, or not at all.
pub struct TypedKeyspace<K, V, C = MessagePack>(pub(crate) View<K, V, C>);

/// A typed keyspace within a [`Transaction`], from [`TypedKeyspace::within`]. It dereferences to a
/// [`View`], which has the reads.
///
/// # Errors
/// A write is only noted until the transaction commits. One that fails, as those of [`TypedKeyspace`]
/// do, changes no record.
///
/// # Cancel safety
/// If the future of a write is dropped, it is noted whole, with its index entries, or not at all. Writes
/// that run at once take effect one after the other.
pub struct TypedTransaction<K, V, C = MessagePack> {
    view: View<K, V, C>,
    txn: Transaction,
}

/// The writes that both handles have. Needs `async fn write(&self, Write)`, and `set_expiry`.
macro_rules! writes {
    () => {
        /// Sets `key` to `value`.
        pub async fn put(&self, key: impl AsKey<K> + Send, value: &V) -> Result<()> {
            self.put_with_expiry(key, value, self.handle.opened.raw.default_expiry()).await
        }

        /// Sets `key` to `value` until `expiry`: a time to live, a deadline, or never. Its index
        /// entries expire with it.
        pub async fn put_with_expiry(
            &self,
            key: impl AsKey<K> + Send,
            value: &V,
            expiry: impl Into<Expiry> + Send,
        ) -> Result<()> {
            let (key, expiry) = (key_bytes(&key), expiry.into());
            self.handle.records().settle().await?;
            let write = self.handle.put(key, value, expiry)?;
            self.write(write).await
        }

        /// Makes the record expire `ttl` after the commit, or never. Returns whether there is one.
        pub async fn set_ttl(
            &self,
            key: impl AsKey<K> + Send,
            ttl: Option<Duration>,
        ) -> Result<bool> {
            self.set_expiry(key, ttl.map_or(Expiry::Never, Expiry::After)).await
        }

        /// Removes `key`, if it is there.
        pub async fn delete(&self, key: impl AsKey<K> + Send) -> Result<()> {
            self.write(Write::Delete(key_bytes(&key))).await
        }

        /// Removes every record in `range`. With indexes it reads each of them, and only within a
        /// transaction or a batch does its memory then grow with their number.
        pub async fn delete_range<T: AsKey<K>>(
            &self,
            range: impl RangeBounds<T> + Send,
        ) -> Result<()> {
            self.write(Write::DeleteRange(record_bounds(&range))).await
        }
    };
}

/// Writing. For errors and cancelling, see [`TypedKeyspace`].
impl<K: Key, V: Send + Sync, C: Codec<V>> TypedKeyspace<K, V, C> {
    writes!();

    async fn write(&self, write: Write) -> Result<()> {
        self.handle.opened.commit(&write).await
    }

    /// Sets `key` to `value`, which expires when the old value would have.
    pub async fn put_keeping_deadline(
        &self,
        key: impl AsKey<K> + Send + Sync,
        value: &V,
    ) -> Result<()> {
        let key = &key;
        self.transact(|txn| async move { txn.put_keeping_deadline(key, value).await }).await
    }

    /// Changes when the record expires, and returns whether there is one.
    pub async fn set_expiry(
        &self,
        key: impl AsKey<K> + Send,
        expiry: impl Into<Expiry> + Send,
    ) -> Result<bool> {
        let (key, expiry, opened) = (&key_bytes(&key), expiry.into(), &self.handle.opened);
        opened.ready().await?;
        let set = |txn| async move { opened.set_expiry(&txn, key, expiry).await };
        opened.records.keyspace.transact(set).await
    }

    /// Sets `key` to `new` if its value equals `expected`, and returns whether it did. `None` stands for
    /// an absent key.
    pub async fn compare_and_swap(
        &self,
        key: impl AsKey<K> + Send + Sync,
        expected: Option<&V>,
        new: Option<&V>,
    ) -> Result<bool>
    where
        V: PartialEq,
    {
        let key = &key;
        let swap = |txn: TypedTransaction<K, V, C>| async move {
            if txn.get(key).await?.as_ref() != expected {
                return Ok(false);
            }
            match new {
                Some(value) => txn.put(key, value).await?,
                None => txn.delete(key).await?,
            }
            Ok(true)
        };
        self.transact(swap).await
    }

    /// As [`Keyspace::transact`], also for errors and cancelling. To span keyspaces, run that on the
    /// database, and use [`within`](Self::within).
    pub async fn transact<T: Send, E: From<ebbdb::Error>, F>(
        &self,
        mut body: impl FnMut(TypedTransaction<K, V, C>) -> F + Send,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send,
    {
        // A body that only reads must leave a replica's keyspace as it is.
        if !self.raw().is_follower() {
            // A failure shows again at the first write, where it can be returned.
            _ = self.handle.opened.ready().await;
        }
        self.raw().transact(|txn| body(self.within(&txn))).await
    }

    /// Reads every record and every entry, and compares each index with what its function gives. One that
    /// is wrong answers nothing from then on, and is built anew unless this is a replica or read-only.
    ///
    /// # Errors
    /// Those of a read; for a rebuild also those of a write, and [`Error::Decode`].
    ///
    /// # Cancel safety
    /// If the future is dropped, the next write or open goes on with a rebuild that has begun.
    pub async fn verify(&self) -> Result<Verification> {
        upkeep::verify(self.handle.records()).await
    }
}

impl<K: Key, V, C: Codec<V>> TypedKeyspace<K, V, C> {
    /// The keyspace of bytes under it, for sizes and compaction. Writes through it are refused.
    pub fn raw(&self) -> &Keyspace {
        &self.handle.opened.raw
    }

    /// This keyspace as part of `transaction`.
    pub fn within(&self, transaction: &Transaction) -> TypedTransaction<K, V, C> {
        let txn = transaction.keyspace(&self.handle.records().keyspace);
        TypedTransaction { view: View::new(&self.handle, Source::Transaction(txn.clone())), txn }
    }

    /// This keyspace as `snapshot` sees it.
    pub fn at(&self, snapshot: &Snapshot) -> View<K, V, C> {
        View::new(&self.handle, Source::Snapshot(snapshot.keyspace(self.raw())))
    }

    /// This keyspace as it is now, for reads that must agree with each other.
    pub fn snapshot(&self) -> View<K, V, C> {
        self.at(&self.raw().snapshot())
    }

    /// The changes to its records, from now on.
    pub fn watch(&self) -> TypedWatch<K, V, C> {
        self.snapshot_and_watch().1
    }

    /// The changes to the records whose keys begin with these parts, from now on.
    pub fn watch_prefix(&self, parts: impl KeyPrefix<K>) -> TypedWatch<K, V, C> {
        let stem = prefix_bytes(&parts);
        TypedWatch::new(&self.handle, self.raw().watch(&stem), stem)
    }

    /// A snapshot, and exactly the changes that it does not see.
    pub fn snapshot_and_watch(&self) -> (View<K, V, C>, TypedWatch<K, V, C>) {
        let (snapshot, watch) = self.raw().snapshot_and_watch([]);
        (self.at(&snapshot), TypedWatch::new(&self.handle, watch, Vec::new()))
    }

    /// The commits after `position` that change its records. See [`ebbdb::Db::changes_since`].
    pub fn changes_since(&self, position: &Position) -> TypedChanges<K, V, C> {
        let db = &self.handle.records().db;
        TypedChanges::new(&self.handle, db.changes_since(position).keyspace(self.raw().name()))
    }
}

/// Writing. For errors and cancelling, see [`TypedTransaction`].
impl<K: Key, V: Send + Sync, C: Codec<V>> TypedTransaction<K, V, C> {
    writes!();

    async fn write(&self, write: Write) -> Result<()> {
        self.handle.opened.join(&self.txn).await?;
        self.handle.opened.apply(&self.txn, &write).await
    }

    /// Sets `key` to `value`, which expires when the old value would have.
    pub async fn put_keeping_deadline(
        &self,
        key: impl AsKey<K> + Send + Sync,
        value: &V,
    ) -> Result<()> {
        let expiry =
            self.expiry(&key).await?.unwrap_or_else(|| self.handle.opened.raw.default_expiry());
        self.put_with_expiry(&key, value, expiry).await
    }

    /// Changes when the record expires, and returns whether there is one.
    pub async fn set_expiry(
        &self,
        key: impl AsKey<K> + Send,
        expiry: impl Into<Expiry> + Send,
    ) -> Result<bool> {
        let (key, expiry) = (key_bytes(&key), expiry.into());
        self.handle.opened.join(&self.txn).await?;
        self.handle.opened.set_expiry(&self.txn, &key, expiry).await
    }
}

/// Counting. For errors and cancelling, see [`TypedKeyspace`].
impl<K: Key, V: Counter, C: Codec<V>> TypedKeyspace<K, V, C> {
    /// Adds `amount` to the value of `key`, or to 0 if there is none, and returns the sum. The record keeps
    /// its deadline. A sum that `V` cannot hold gives [`Error::Overflow`].
    pub async fn increment(&self, key: impl AsKey<K> + Send + Sync, amount: i64) -> Result<V> {
        let key = &key;
        self.transact(|txn| async move { txn.increment(key, amount).await }).await
    }
}

/// Counting. For errors and cancelling, see [`TypedTransaction`].
impl<K: Key, V: Counter, C: Codec<V>> TypedTransaction<K, V, C> {
    /// See [`TypedKeyspace::increment`].
    pub async fn increment(&self, key: impl AsKey<K> + Send + Sync, amount: i64) -> Result<V> {
        let (opened, records, bytes) =
            (&self.handle.opened, self.handle.records(), key_bytes(&key));
        opened.join(&self.txn).await?;
        loop {
            let plan = Plan::begin(records, &self.txn).await?;
            let sum = counter::add(self.get(&key).await?.unwrap_or_default(), amount);
            let sum = sum.ok_or_else(|| Error::Overflow {
                keyspace: opened.raw.name().to_owned(),
                key: (records.describe_key)(&bytes),
            })?;
            let expiry = self.expiry(&key).await?.unwrap_or_else(|| opened.raw.default_expiry());
            if opened.try_apply(plan, &self.handle.put(bytes.clone(), &sum, expiry)?).await? {
                return Ok(sum);
            }
        }
    }
}

impl<K, V, C> TypedKeyspace<K, V, C> {
    pub(crate) fn new(handle: Handle<V>) -> Self {
        Self(View::new(&handle, Source::Latest(handle.opened.raw.clone())))
    }
}

impl<K, V, C> Deref for TypedKeyspace<K, V, C> {
    type Target = View<K, V, C>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V, C> Deref for TypedTransaction<K, V, C> {
    type Target = View<K, V, C>;

    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

impl<K, V, C> Clone for TypedKeyspace<K, V, C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V, C> fmt::Debug for TypedKeyspace<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedKeyspace").field(&self.handle.opened.raw.name()).finish()
    }
}

impl<K, V, C> fmt::Debug for TypedTransaction<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedTransaction").field(&self.handle.opened.raw.name()).finish()
    }
}
