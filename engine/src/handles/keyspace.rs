//! The handle through which keys are read and written.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_core::Stream;

use super::methods::read_methods;
use super::reader::{Reader, Scope};
use super::{Commit, Engine, KeyRange, Snapshot, TransactOptions, Transaction, Watch, WriteBatch};
use crate::clock::Expiry;
use crate::encoding::batch::{Action, Op};
use crate::encoding::key::KeyspaceId;
use crate::error::{Error, Result};

use crate::options::WriteOptions;
use crate::read::catalog::KeyspaceState;

use crate::write::Ingest;
use crate::write::request::Batch;

/// How many operations of a batch are checked for one unit of the caller's cooperative budget.
const CHECKS_PER_BUDGET: usize = 64;

/// A set of keys of its own within a database. Clones are cheap, and keep the database open.
///
/// A [`Db`](crate::Db) dereferences to its default keyspace; others come from
/// [`Db::keyspace`](crate::Db::keyspace). Batches, snapshots and transactions can span them.
#[derive(Clone)]
pub struct Keyspace {
    pub(super) engine: Arc<Engine>,
    pub(super) space: Arc<KeyspaceState>,
}

/// Reading.
impl Keyspace {
    /// The name under which this handle was opened, which is empty for the default keyspace.
    pub fn name(&self) -> &str {
        &self.space.name
    }

    #[inline]
    pub(super) fn reader(&self) -> Reader<'_> {
        Reader::new(&self.engine, &self.space, Scope::Latest)
    }

    read_methods!();

    /// The database as it is now, for reads that must agree with each other.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self)
    }

    /// The changes to keys that begin with `prefix`, from now on.
    pub fn watch(&self, prefix: impl AsRef<[u8]>) -> Watch {
        self.snapshot_and_watch(prefix).1
    }

    /// A snapshot, and exactly the changes under `prefix` that it does not see.
    pub fn snapshot_and_watch(&self, prefix: impl AsRef<[u8]>) -> (Snapshot, Watch) {
        Watch::begin(self, prefix.as_ref())
    }
}

/// Writing.
impl Keyspace {
    /// Sets `key` to `value`.
    /// For errors and cancelling, see [`write`](Self::write).
    pub async fn put(
        &self,
        key: impl AsRef<[u8]> + Send,
        value: impl AsRef<[u8]> + Send,
    ) -> Result<()> {
        let action = Action::put(key.as_ref(), value.as_ref(), self.default_expiry());
        self.perform(action).await
    }

    /// Sets `key` to `value` until `ttl`, rounded up to a millisecond, has passed since the commit.
    /// Then the key is absent.
    /// For errors and cancelling, see [`write`](Self::write).
    pub async fn put_with_ttl(
        &self,
        key: impl AsRef<[u8]> + Send,
        value: impl AsRef<[u8]> + Send,
        ttl: Duration,
    ) -> Result<()> {
        let action = Action::put(key.as_ref(), value.as_ref(), Expiry::After(ttl));
        self.perform(action).await
    }

    /// Removes `key`, if it is there.
    /// For errors and cancelling, see [`write`](Self::write).
    pub async fn delete(&self, key: impl AsRef<[u8]> + Send) -> Result<()> {
        let action = Action::Delete { key: key.as_ref() };
        self.perform(action).await
    }

    /// Removes every key in `range`, at about the cost of one delete.
    /// For errors and cancelling, see [`write`](Self::write).
    pub async fn delete_range(&self, range: impl KeyRange) -> Result<()> {
        let action = Action::DeleteRange(self.engine.bounds_of(&range)?);
        self.perform(action).await
    }

    /// Combines the value of `key` with `operand`, by the database's
    /// [`MergeOperator`](crate::MergeOperator), without reading it. A value that expires keeps its
    /// deadline; one that has expired counts as absent.
    /// For errors and cancelling, see [`write`](Self::write).
    pub async fn merge(
        &self,
        key: impl AsRef<[u8]> + Send,
        operand: impl AsRef<[u8]> + Send,
    ) -> Result<()> {
        let action = Action::Merge { key: key.as_ref(), operand: operand.as_ref() };
        self.perform(action).await
    }

    #[inline]
    pub(super) async fn perform(&self, action: Action<'_>) -> Result<()> {
        self.engine.status.check_open()?;
        let space = Some(&self.space).filter(|space| space.id != KeyspaceId::DEFAULT);
        let op = Op { keyspace: space.map(|space| space.id), action };
        let bytes = op.checked_size()?;
        self.engine.check_action(&self.space, action)?;
        let encode = || {
            let mut batch = Batch {
                operations: Vec::with_capacity(bytes),
                spaces: Vec::from_iter(space.cloned()),
                ..Batch::default()
            };
            batch.push(op);
            batch
        };
        self.engine
            .queue
            .submit(bytes, None, self.engine.env.config.durability, encode)
            .await
            .map(drop)
    }

    /// Applies a batch, all of it or none, and returns its place in the commit order.
    ///
    /// # Errors
    /// [`Error::OutcomeUnknown`] if the write failed midway. With any other error it was not
    /// applied: [`Error::Closed`], [`Error::TooLarge`], [`Error::WritesSuspended`],
    /// [`Error::KeyspaceDropped`], [`Error::KeyspaceOwned`], [`Error::Merge`], [`Error::ReadOnly`],
    /// [`Error::Panicked`] from the comparator or the clock, or
    /// [`Error::InvalidArgument`] for a keyspace of another database.
    ///
    /// # Cancel safety
    /// If the future is dropped, the write is applied whole or not at all, and never after a write
    /// that the same task began later.
    pub async fn write(&self, batch: WriteBatch) -> Result<Commit> {
        self.write_with(batch, WriteOptions::default()).await
    }

    /// As [`write`](Self::write), with a [`Durability`](crate::Durability) or other
    /// [`WriteOptions`] of its own.
    pub async fn write_with(
        &self,
        batch: WriteBatch,
        options: impl Into<WriteOptions> + Send,
    ) -> Result<Commit> {
        let Self { engine, space } = self;
        engine.status.check_open()?;
        let batch = batch.into_batch(engine, space)?;
        if batch.contents.merges || !engine.env.config.order.is_bytewise() {
            self.check_each(&batch).await?;
        }
        engine
            .queue
            .submit(batch.operations.len(), None, engine.durability(&options.into()), || batch)
            .await
            .map(Commit)
    }

    pub(super) async fn check_each(&self, batch: &Batch) -> Result<()> {
        for (index, op) in Op::all(&batch.operations).enumerate() {
            if index % CHECKS_PER_BUDGET == CHECKS_PER_BUDGET - 1 {
                tokio::task::coop::consume_budget().await;
            }
            let space = batch.space_of(&op).unwrap_or(&self.engine.reads.catalog.default_space);
            self.engine.check_action(space, op.action)?;
        }
        Ok(())
    }

    /// Begins a transaction.
    pub fn transaction(&self) -> Transaction {
        Transaction::new(self)
    }

    /// Runs `body` in a transaction and commits it, as often as that conflicts. Returns what the
    /// last run gave. `body` should have no effect outside its transaction.
    ///
    /// Calls that conflict take turns, oldest first, and other writes to what a call has read wait
    /// for its turn. A turn lapses soon if the body is idle or the future is not polled.
    ///
    /// # Errors
    /// That of `body`, with nothing written, or any of [`Transaction::commit`] but a conflict.
    ///
    /// # Cancel safety
    /// If the future is dropped, one run is applied whole or none is.
    pub async fn transact<T: Send, E: From<Error>, F>(
        &self,
        body: impl FnMut(Transaction) -> F + Send,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send,
    {
        Transaction::run(self, TransactOptions::default(), body).await
    }

    /// As [`transact`](Self::transact), with a [`Durability`](crate::Durability) or other
    /// [`TransactOptions`].
    ///
    /// # Errors
    /// Also [`Error::Conflict`] if the last attempt allowed has lost, and
    /// [`Error::InvalidArgument`] if none is allowed.
    pub async fn transact_with<T: Send, E: From<Error>, F>(
        &self,
        options: impl Into<TransactOptions> + Send,
        body: impl FnMut(Transaction) -> F + Send,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send,
    {
        Transaction::run(self, options.into(), body).await
    }

    /// Sets `key` to `new` if its value is `expected`, and returns whether it was. `None` stands for
    /// an absent key. For errors and cancelling, see [`get`](Self::get) and [`write`](Self::write);
    /// a swap that is dropped is still checked.
    pub async fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]> + Send,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        let key = key.as_ref();
        self.compare_and_swap_with_expiry(key, expected, new, self.default_expiry()).await
    }

    /// Writes pairs with strictly ascending keys straight into tables, and commits them as one
    /// durable write. They replace older values of the same keys.
    ///
    /// # Errors
    /// The stream's first error, [`Error::InvalidArgument`] for keys out of order, [`Error::Io`],
    /// or any of [`write`](Self::write). Unless the outcome is unknown, nothing was applied.
    ///
    /// # Cancel safety
    /// If the future is dropped, all pairs are applied or none.
    pub async fn ingest<K, V, E>(
        &self,
        pairs: impl Stream<Item = Result<(K, V), E>> + Send,
    ) -> Result<Commit, E>
    where
        K: AsRef<[u8]> + Send,
        V: AsRef<[u8]> + Send,
        E: From<Error> + Send,
    {
        let expiry = self.default_expiry();
        self.start_ingest().run(pairs, move |(key, value)| (key, value, expiry)).await.map(Commit)
    }

    pub(super) fn start_ingest(&self) -> Ingest<'_> {
        let Engine { queue, reads, scheduler, .. } = &*self.engine;
        Ingest { queue, reads, scheduler, space: &self.space }
    }
}

/// Maintenance.
impl Keyspace {
    /// Flushes, then compacts `range` of this keyspace down to the last level, dropping what no
    /// snapshot can see. Compaction also runs by itself; this is for getting space back now, or for
    /// applying a compaction filter or zstd to what is stored.
    ///
    /// # Errors
    /// Those of [`Db::flush`](crate::Db::flush), [`Error::KeyspaceDropped`], [`Error::Corruption`]
    /// or [`Error::Io`]. [`Error::Filter`], once it is done, if a compaction filter has failed meanwhile.
    ///
    /// # Cancel safety
    /// Dropping the future stops it after the step that is running.
    pub async fn compact_range(&self, range: impl KeyRange) -> Result<()> {
        let Self { engine, space } = self;
        let span = space.id.span(engine.bounds_of(&range)?);
        engine.queue.ensure_writable().await?;
        engine.scheduler.flush().await?;
        engine.reads.check_keyspace(space)?;
        let failures = engine.status.filter_failures().0;
        engine.scheduler.compact_range(span).await?;
        let (count, last) = engine.status.filter_failures();
        last.filter(|_| count > failures).map_or(Ok(()), Err)
    }
}

/// Handles are equal if they lead to the same keyspace of the same open database.
impl PartialEq for Keyspace {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.engine, &other.engine) && self.space.id == other.space.id
    }
}

impl Eq for Keyspace {}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace").field("name", &self.name()).finish_non_exhaustive()
    }
}
