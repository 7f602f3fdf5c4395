//! Reads and writes that take effect as if nothing ran in between.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::methods::read_methods;
use super::reader::{Reader, Scope};
use super::{Commit, Conflict, Engine, KeyRange, Keyspace, WriteBatch};
use crate::clock::Expiry;
use crate::encoding::batch::{Action, Op};
use crate::encoding::key::KeyspaceId;
use crate::error::{Error, Result};
use crate::options::{Durability, WriteOptions};
use crate::read::catalog::KeyspaceState;
use crate::write::Contender;
use crate::write::transaction::TxnState;

/// Settings for [`Keyspace::transact_with`]. A [`Durability`] converts into them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TransactOptions {
    write: WriteOptions,
    max_attempts: Option<u32>,
    is_exclusive: bool,
}

impl TransactOptions {
    /// Overrides [`Options::durability`](crate::Options::durability).
    pub fn durability(mut self, durability: Durability) -> Self {
        self.write = durability.into();
        self
    }

    /// Runs the body at most this often, and then gives [`Error::Conflict`]. It must be at least 1.
    /// By default there is no limit.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = Some(attempts);
        self
    }

    /// Whether writes to what the body has read wait until the call has ended or is dropped, however
    /// long that takes. Then it commits beside any other writers. Reads and `close` never wait.
    ///
    /// The body may still run more than once. It may write outside its transaction, but must not
    /// wait for another task's write to a key that it has read.
    pub fn exclusive(mut self, is_exclusive: bool) -> Self {
        self.is_exclusive = is_exclusive;
        self
    }
}

impl From<Durability> for TransactOptions {
    fn from(durability: Durability) -> Self {
        Self::default().durability(durability)
    }
}

/// What the handles of one transaction need to explain a conflict.
#[derive(Default)]
struct ConflictContext {
    /// Those that its handles have been moved from or to.
    keyspaces: Mutex<BTreeMap<KeyspaceId, Arc<KeyspaceState>>>,
    of_previous_run: Option<Conflict>,
}

/// An optimistic, serializable transaction.
///
/// It reads one moment together with its own writes, which nobody else sees before
/// [`commit`](Self::commit). Dropping it abandons it. Clones, and the handles that
/// [`keyspace`](Self::keyspace) gives, are the same transaction. A scan sees the writes that were
/// made before it began.
///
/// [`Keyspace::transact`] runs one again until it commits.
#[derive(Clone)]
#[must_use = "a transaction writes nothing until it is committed"]
pub struct Transaction {
    txn: Arc<TxnState>,
    space: Arc<KeyspaceState>,
    engine: Arc<Engine>,
    context: Arc<ConflictContext>,
}

impl Transaction {
    pub(super) fn new(keyspace: &Keyspace) -> Self {
        Self::over(TxnState::new(&keyspace.engine.reads, None), keyspace, None)
    }

    fn over(txn: Arc<TxnState>, keyspace: &Keyspace, of_previous_run: Option<Conflict>) -> Self {
        let Keyspace { engine, space } = keyspace.clone();
        let context = Arc::new(ConflictContext { keyspaces: Mutex::default(), of_previous_run });
        Self { txn, space, engine, context }
    }

    /// See [`Keyspace::transact_with`].
    pub(super) async fn run<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        keyspace: &Keyspace,
        options: TransactOptions,
        mut body: impl FnMut(Self) -> F,
    ) -> Result<T, E> {
        let (engine, mut attempts_left) = (&keyspace.engine, options.max_attempts);
        if attempts_left == Some(0) {
            return Err(Error::invalid("max_attempts must be at least 1").into());
        }
        let durability = engine.durability(&options.write);
        let mut contender = Contender::new(&engine.queue, &engine.reads, options.is_exclusive);
        let mut conflict = None;
        loop {
            let transaction = Self::over(contender.begin().await, keyspace, conflict);
            let value = contender.run(body(transaction.clone())).await?;
            attempts_left = attempts_left.map(|left| left - 1);
            match contender.commit(&transaction.txn, durability).await {
                Err(Error::Conflict) if attempts_left != Some(0) => {
                    conflict = transaction.conflict()
                }
                committed => return committed.map(|_| value).map_err(E::from),
            }
        }
    }

    /// The same transaction, in another keyspace.
    pub fn keyspace(&self, keyspace: &Keyspace) -> Self {
        let mut known = self.context.keyspaces.lock();
        for space in [&self.space, &keyspace.space] {
            known.entry(space.id).or_insert_with(|| Arc::clone(space));
        }
        Self { space: Arc::clone(&keyspace.space), ..self.clone() }
    }

    /// Why its commit gave [`Error::Conflict`]; keep a clone to ask. Until then, in the body of
    /// [`Keyspace::transact`], why the run before did.
    pub fn conflict(&self) -> Option<Conflict> {
        let Some(clash) = self.txn.clash() else { return self.context.of_previous_run.clone() };
        let known = self.context.keyspaces.lock();
        let space = known.get(&clash.keyspace()).unwrap_or(&self.space);
        Some(Conflict::new(space.name.clone(), clash))
    }

    pub(super) fn reader(&self) -> Reader<'_> {
        Reader::new(&self.engine, &self.space, Scope::Transaction(&self.txn))
    }

    read_methods!();

    /// Sets `key` to `value`.
    ///
    /// # Errors
    /// A write is only noted until the commit. One that fails, with an error of [`Keyspace::write`], is
    /// left out, and the transaction goes on.
    ///
    /// # Cancel safety
    /// If the future is dropped, the write is noted whole or not at all.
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
    /// For errors and cancelling, see [`put`](Self::put).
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
    /// For errors and cancelling, see [`put`](Self::put).
    pub async fn delete(&self, key: impl AsRef<[u8]> + Send) -> Result<()> {
        let action = Action::Delete { key: key.as_ref() };
        self.perform(action).await
    }

    /// Removes every key in `range`, at about the cost of one delete.
    /// For errors and cancelling, see [`put`](Self::put).
    pub async fn delete_range(&self, range: impl KeyRange) -> Result<()> {
        let action = Action::DeleteRange(self.engine.bounds_of(&range)?);
        self.perform(action).await
    }

    /// Combines the value of `key` with `operand`, by the database's
    /// [`MergeOperator`](crate::MergeOperator), without reading it. A value that expires keeps its
    /// deadline; one that has expired counts as absent.
    /// For errors and cancelling, see [`put`](Self::put).
    pub async fn merge(
        &self,
        key: impl AsRef<[u8]> + Send,
        operand: impl AsRef<[u8]> + Send,
    ) -> Result<()> {
        let action = Action::Merge { key: key.as_ref(), operand: operand.as_ref() };
        self.perform(action).await
    }

    pub(super) fn default_expiry(&self) -> Expiry {
        self.engine.default_expiry(&self.space)
    }

    pub(super) async fn perform(&self, action: Action<'_>) -> Result<()> {
        tokio::task::coop::consume_budget().await;
        let Self { txn, space, engine, .. } = self;
        engine.status.check_open()?;
        engine.reads.check_keyspace(space)?;
        space.check_writer()?;
        engine.check_action(space, action)?;
        txn.write(space, action)
    }

    /// How many operations it has noted, through all its handles.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] once it has been committed.
    pub fn write_count(&self) -> Result<usize> {
        self.txn.write_count()
    }

    /// Notes all of `batch` at one instant, if the [`write_count`](Self::write_count) is still `count`.
    /// Returns whether it was.
    ///
    /// This is for writes that depend on reads, while other futures may use the same transaction: take
    /// the count, read, call this, and begin again if it gives `false`.
    ///
    /// # Errors
    /// As [`put`](Self::put). Nothing of the batch is then noted.
    pub fn write_after(&self, count: usize, batch: WriteBatch) -> Result<bool> {
        let Self { txn, space, engine, .. } = self;
        engine.status.check_open()?;
        let batch = batch.into_batch(engine, space)?;
        for space in &batch.spaces {
            engine.reads.check_keyspace(space)?;
            space.check_writer()?;
        }
        for op in Op::all(&batch.operations) {
            let space = batch.space_of(&op).unwrap_or(&engine.reads.catalog.default_space);
            engine.check_action(space, op.action)?;
        }
        txn.write_after(count, &batch)
    }

    /// Applies the writes, all or none, and returns their place in the commit order. A transaction
    /// without writes always succeeds, with the commit that it read.
    ///
    /// # Errors
    /// [`Error::Conflict`] if anyone has since written a key that it read or that lies in a stretch
    /// that it scanned, or if a value that it read has expired;
    /// [`conflict`](Self::conflict) says which. Otherwise as [`Keyspace::write`].
    ///
    /// # Cancel safety
    /// If the future is dropped, the transaction is either checked and applied whole, or not at all.
    pub async fn commit(self) -> Result<Commit> {
        self.commit_with(WriteOptions::default()).await
    }

    /// As [`commit`](Self::commit), with a [`Durability`] or other
    /// [`WriteOptions`] of its own.
    pub async fn commit_with(self, options: impl Into<WriteOptions> + Send) -> Result<Commit> {
        let durability = self.engine.durability(&options.into());
        self.txn.commit(&self.engine.queue, durability).await.map(Commit)
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("keyspace", &self.space.name).finish_non_exhaustive()
    }
}
