//! The handle of an open database.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ebbdb_io::SimFs;
use tokio::sync::oneshot;

use super::methods::read_methods;
use super::reader::Reader;
use super::{Commit, Engine, KeyRange, Snapshot, WriteBatch};
use crate::encoding::batch::Operation;
use crate::encoding::key::KeyspaceId;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::levels::{LEVEL_COUNT, weight_in, weight_of};
use crate::options::{Durability, Options, WriteOptions};
use crate::shared::CompactionRequest;
use crate::stats::{LevelStats, Stats};
use crate::{compaction, supervisor, write};

/// An open database. Clones are cheap and share it.
///
/// Call [`close`](Self::close) to shut it down. Otherwise it stays open while any handle, iterator
/// or snapshot lives, and dropping the last closes it in the background.
///
/// Once closing has begun, every fallible call fails with [`Error::Closed`]. If the runtime shuts
/// down first or an engine task panics, they fail with [`Error::RuntimeShutDown`] or
/// [`Error::Panicked`].
#[derive(Clone)]
pub struct Db {
    engine: Arc<Engine>,
}

/// Opening and closing.
impl Db {
    /// Opens the database in the directory `path` with default options, creating it if need be.
    /// For errors and cancelling, see [`open_with`](Self::open_with).
    pub async fn open(path: impl AsRef<Path> + Send) -> Result<Self> {
        Self::open_with(path, Options::default()).await
    }

    /// Opens the database in the directory `path`, recovering it if it was not closed. If it is
    /// closing in this process, this waits for that.
    ///
    /// # Errors
    /// [`Error::InvalidOption`], [`Error::NoRuntime`], [`Error::Locked`], [`Error::NotFound`],
    /// [`Error::AlreadyExists`], [`Error::Incompatible`], [`Error::Corruption`] or [`Error::Io`].
    ///
    /// # Cancel safety
    /// Dropping the future closes what it has opened, and leaves nothing that fails the next open.
    pub async fn open_with(path: impl AsRef<Path> + Send, options: Options) -> Result<Self> {
        let path = path.as_ref();
        let (shared, owner) = supervisor::open(path, &options).await?;
        Ok(Self { engine: Arc::new(Engine { shared, owner }) })
    }

    /// Opens a new, empty database on a [`SimFs`] of its own, for tests.
    ///
    /// # Errors
    /// [`Error::NoRuntime`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn open_in_memory() -> Result<Self> {
        Self::open_with("/db", Options::default().file_system(SimFs::new(0))).await
    }

    /// Deletes the database at `path`, if there is one. For errors and cancelling, see
    /// [`destroy_with`](Self::destroy_with).
    pub async fn destroy(path: impl AsRef<Path> + Send) -> Result<()> {
        Self::destroy_with(path, Options::default()).await
    }

    /// Deletes the database at `path` on the file system of `options`. Files that are not ebbdb's
    /// stay, and the directory with them.
    ///
    /// # Errors
    /// [`Error::Locked`] if it is open, [`Error::Incompatible`] for another engine's directory,
    /// [`Error::NoRuntime`] or [`Error::Io`]. Calling it again finishes an interrupted one.
    ///
    /// # Cancel safety
    /// Once polled, it runs to its end even if the future is dropped.
    pub async fn destroy_with(path: impl AsRef<Path> + Send, options: Options) -> Result<()> {
        let path = path.as_ref();
        supervisor::destroy(path, &options).await
    }

    /// Closes the database, for every handle. Closing begins with this call, not with the `.await`.
    ///
    /// Writes that were accepted complete, a running compaction finishes, and the memtables are
    /// flushed. When the future is ready, every acknowledged write is durable, nothing of the engine
    /// runs, and the directory can be opened again. It may be called many times, from any clone.
    ///
    /// # Errors
    /// The failure that suspended writes or stopped the engine, or one during the close. All calls
    /// get the same result, and the database is closed either way.
    ///
    /// # Cancel safety
    /// Dropping the future does not stop the close.
    pub fn close(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.close_after(None)
    }

    /// As [`close`](Self::close), but after `grace` it cancels flush and compaction at their next
    /// safe point. It still waits for that, and for the log's sync, so no write is lost; the next
    /// open replays the log instead. A `grace` above zero needs a runtime with timers; without them
    /// the timer's task panics, and the close goes on as if `grace` were zero.
    pub fn close_within(&self, grace: Duration) -> impl Future<Output = Result<()>> + Send + use<> {
        self.close_after(Some(grace))
    }

    fn close_after(
        &self,
        grace: Option<Duration>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        self.engine.lifecycle.request_close(grace);
        self.engine.wake_all();
        self.engine.owner.0.clone().wait()
    }

    /// Waits until the database has ended, for whatever reason, and its directory is free. The
    /// future does not keep the database open, and dropping it has no effect.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        let ending = self.engine.owner.0.clone();
        async { drop(ending.wait().await) }
    }
}

/// Reading.
impl Db {
    #[inline]
    fn reader(&self) -> Reader<'_> {
        Reader { engine: &self.engine, keyspace: KeyspaceId::DEFAULT, snapshot: None }
    }

    read_methods!();

    /// The database as it is now, for reads that must agree with each other.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(&self.engine, KeyspaceId::DEFAULT)
    }
}

/// Writing.
impl Db {
    /// Sets `key` to `value`. For errors and cancelling, see [`write`](Self::write).
    pub async fn put(
        &self,
        key: impl AsRef<[u8]> + Send,
        value: impl AsRef<[u8]> + Send,
    ) -> Result<()> {
        let operation = Operation::Put { key: key.as_ref(), value: value.as_ref() };
        self.write_one(operation).await
    }

    /// Removes `key`, if it is there. For errors and cancelling, see [`write`](Self::write).
    pub async fn delete(&self, key: impl AsRef<[u8]> + Send) -> Result<()> {
        let operation = Operation::Delete { key: key.as_ref() };
        self.write_one(operation).await
    }

    /// Removes every key in `range`, at about the cost of one delete. For errors and cancelling,
    /// see [`write`](Self::write).
    pub async fn delete_range(&self, range: impl KeyRange) -> Result<()> {
        let (start, end) = range.byte_bounds();
        self.write_one(Operation::DeleteRange { start, end }).await
    }

    #[inline]
    async fn write_one(&self, operation: Operation<'_>) -> Result<()> {
        self.engine.lifecycle.check_open()?;
        let bytes = operation.checked_size()?;
        let encode = || {
            let mut out = Vec::with_capacity(bytes);
            operation.encode(&mut out);
            out
        };
        write::submit(&self.engine, (1, bytes), self.engine.config().durability, encode)
            .await
            .map(drop)
    }

    /// Applies a batch, all of it or none, and returns its place in the commit order.
    ///
    /// # Errors
    /// [`Error::OutcomeUnknown`] if the write failed midway. With any other error it was not
    /// applied: [`Error::Closed`], [`Error::TooLarge`] or [`Error::WritesSuspended`].
    ///
    /// # Cancel safety
    /// If the future is dropped, the write is applied whole or not at all, and never after a write
    /// that the same task began later.
    pub async fn write(&self, batch: WriteBatch) -> Result<Commit> {
        self.write_with(batch, WriteOptions::default()).await
    }

    /// As [`write`](Self::write), with a [`Durability`] or other [`WriteOptions`] of its own.
    pub async fn write_with(
        &self,
        batch: WriteBatch,
        options: impl Into<WriteOptions> + Send,
    ) -> Result<Commit> {
        self.engine.lifecycle.check_open()?;
        let WriteBatch { mut operations, count, error } = batch;
        error.map_or(Ok(()), |error| Err(*error))?;
        if operations.capacity() > 2 * operations.len() {
            operations.shrink_to_fit(); // Admission counts the length.
        }
        let durability = options.into().durability.unwrap_or(self.engine.config().durability);
        write::submit(&self.engine, (count, operations.len()), durability, || operations)
            .await
            .map(Commit)
    }

    /// Makes every acknowledged write survive power loss. Errors are those of
    /// [`write`](Self::write). If the future is dropped, the sync may still happen.
    pub async fn sync(&self) -> Result<()> {
        self.write_with(WriteBatch::new(), Durability::Sync).await.map(drop)
    }

    /// Takes writes again after a failure, once its cause is gone. Does nothing if there was none.
    ///
    /// It writes the memtables to tables and starts a new log. A write whose outcome was unknown
    /// is then absent for good.
    ///
    /// # Errors
    /// [`Error::Closed`], or what still fails; writes then stay suspended.
    ///
    /// # Cancel safety
    /// Once polled, it goes on even if the future is dropped.
    pub async fn resume(&self) -> Result<()> {
        write::resume(&self.engine).await
    }
}

/// Maintenance.
impl Db {
    /// Moves every acknowledged write from memory into tables, which also makes it durable.
    ///
    /// # Errors
    /// [`Error::Closed`], or [`Error::WritesSuspended`] with the cause.
    ///
    /// # Cancel safety
    /// Once polled, the flush goes on even if the future is dropped.
    pub async fn flush(&self) -> Result<()> {
        self.engine.flush().await
    }

    /// Flushes, then compacts `range` down to the last level, dropping what no snapshot can see.
    /// Compaction also runs by itself; this is for getting space back now.
    ///
    /// # Errors
    /// [`Error::Closed`], [`Error::WritesSuspended`], [`Error::Corruption`] or [`Error::Io`].
    ///
    /// # Cancel safety
    /// Dropping the future stops it after the step that is running.
    pub async fn compact_range(&self, range: impl KeyRange) -> Result<()> {
        let span = KeyspaceId::DEFAULT.span(range.byte_bounds());
        self.flush().await?;
        let (reply, answer) = oneshot::channel();
        self.engine.compaction_requests.lock().push_back(CompactionRequest { span, reply });
        self.engine.compaction_due.notify_one();
        tokio::select! {
            biased;
            Ok(result) = answer => result,
            refusal = self.engine.lifecycle.refusal() => Err(refusal),
        }
    }

    /// About how many bytes the keys in `range` take in tables. Recent writes do not count until
    /// they are flushed.
    ///
    /// # Errors
    /// [`Error::Closed`], [`Error::Corruption`] or [`Error::Io`].
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn approximate_size(&self, range: impl KeyRange) -> Result<u64> {
        let span = KeyspaceId::DEFAULT.span(range.byte_bounds());
        let view = Arc::clone(&self.engine.read_point(None)?.0);
        self.engine
            .read_from_disk(move |access| weight_in(&view.levels.runs, &span, &view.order, access))
            .await
    }

    /// Sizes, totals and back-pressure at this moment. After a close only the totals remain.
    pub fn stats(&self) -> Stats {
        let Self { engine } = self;
        let (view, counters, queued) =
            (engine.view(), &engine.store.counters, engine.queue.0.load());
        let (stall, stall_time) = engine.pace.stalls();
        let level = |level| {
            let tables = view.levels.tables(level);
            LevelStats { tables: tables.len(), bytes: weight_of(tables) }
        };
        let is_due =
            || compaction::pick(&view.levels, engine.config(), engine.snapshots.oldest()).is_some();
        let is_busy = view.sealed.is_some() || engine.compacting.load(SeqCst) || is_due();
        let memtable_bytes = view.memtables().map(|memtable| memtable.bytes()).sum();
        let cache_bytes = engine.store.cache.used();
        Stats {
            levels: (0..LEVEL_COUNT).map(level).collect(),
            user_bytes_written: counters.user_bytes_written.get(),
            log_bytes_written: counters.log_bytes_written.get(),
            flush_bytes_written: counters.flush_bytes_written.get(),
            compaction_bytes_read: counters.compaction_bytes_read.get(),
            compaction_bytes_written: counters.compaction_bytes_written.get(),
            flushes: counters.flushes.get(),
            compactions: counters.compactions.get(),
            compacting: is_busy && engine.lifecycle.check_writable().is_ok(),
            cache_hits: counters.cache_hits.get(),
            cache_misses: counters.cache_misses.get(),
            memory_bytes: memtable_bytes + cache_bytes + queued.bytes(),
            memtable_bytes,
            cache_bytes,
            queued_bytes: queued.bytes(),
            queued_writes: queued.writes(),
            waiting_writers: engine.queue.0.waiting(),
            open_files: engine.store.open_files.count(),
            stall,
            stall_time,
            dropped_tail_bytes: counters.dropped_tail_bytes.get(),
            entries_skipped: counters.entries_skipped.get(),
        }
    }
}

impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db")
            .field("path", &self.engine.store.directory.path)
            .finish_non_exhaustive()
    }
}
