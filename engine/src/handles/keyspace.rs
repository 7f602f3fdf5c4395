//! The handle through which keys are read and written.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_core::Stream;

use super::methods::read_methods;
use super::reader::{Reader, Scope};
use super::{Commit, Engine, KeyRange};
use crate::clock::Expiry;
use crate::encoding::batch::{Action, Op};
use crate::encoding::key::KeyspaceId;
use crate::error::{Error, Result};
use crate::keyspace::{Batch, Contents, KeyspaceState};
use crate::txn::CommitQueue;
use crate::write::{Ingest, PlainWrite};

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

    /// A handle that does not keep the database open. See [`Db::detached`](crate::Db::detached).
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { engine: Arc::new(self.engine.detached()), space: Arc::clone(&self.space) }
    }

    #[inline]
    pub(super) fn reader(&self) -> Reader<'_> {
        Reader::new(&self.engine, &self.space, Scope::Latest)
    }

    read_methods!();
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
    /// deadline; one that has expired counts as absent. A new one gets the keyspace's default time to live.
    /// For errors and cancelling, see [`write`](Self::write).
    pub async fn merge(
        &self,
        key: impl AsRef<[u8]> + Send,
        operand: impl AsRef<[u8]> + Send,
    ) -> Result<()> {
        let action = Action::merge(key.as_ref(), operand.as_ref(), self.default_expiry());
        self.perform(action).await
    }

    #[inline]
    pub(super) async fn perform(&self, action: Action<'_>) -> Result<()> {
        self.engine.status.check_open()?;
        let space = Some(&self.space).filter(|space| space.id != KeyspaceId::DEFAULT);
        let op = Op { keyspace: space.map(|space| space.id), action };
        let bytes = op.checked_size()?;
        self.engine.check_action(&self.space, action)?;
        let (queue, durability) = (&self.engine.queue, self.engine.env.config.durability);
        if Contents::of(&action).is_plain()
            && let Some(result) = queue.commit_solo(&PlainWrite { op, bytes, space }, durability)
        {
            return queue.answer_solo(result).await.map(drop);
        }
        let encode = || {
            let mut batch = Batch {
                operations: Vec::with_capacity(bytes),
                spaces: Vec::from_iter(space.cloned()),
                ..Batch::default()
            };
            batch.push(op);
            batch
        };
        queue.commit(bytes, None, durability, encode).await.map(drop)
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
        let Self { engine, space } = self;
        Ingest {
            queue: &engine.queue,
            versions: &engine.versions,
            catalog: &engine.catalog,
            clock: &engine.clock,
            jobs: &engine.jobs,
            compaction: &engine.compaction,
            retains_changes: engine.changes.history().is_some(),
            space,
        }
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
        engine.compaction.flush().await?;
        engine.catalog.check(space)?;
        let failures = engine.status.filter_failures().0;
        engine.compaction.compact_range(span).await?;
        let (count, last) = engine.status.filter_failures();
        last.filter(|_| count > failures).map_or(Ok(()), Err)
    }
}

/// Handles are equal if they lead to the same keyspace of the same open database.
impl PartialEq for Keyspace {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.engine.stages, &other.engine.stages) && self.space.id == other.space.id
    }
}

impl Eq for Keyspace {}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace").field("name", &self.name()).finish_non_exhaustive()
    }
}
