//! The handle of an open database.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use std::time::Duration;

use ebbdb_io::SimFs;

use super::{Commit, Keyspace, WriteBatch, stats};
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::health::Health;
use crate::options::{Durability, Options};
use crate::stats::Stats;
use crate::tools::repair::{self, Inspection, Repair, Verification};
use crate::write::Control;
use crate::{lifecycle, tools};

/// An open database. Clones are cheap and share it.
///
/// It dereferences to its default [`Keyspace`], which has `get`, `put`, `range` and the other reads
/// and writes. So `&db` serves wherever a `&Keyspace` is wanted.
///
/// Call [`close`](Self::close) to shut it down. Otherwise it stays open while any handle, iterator
/// or snapshot lives, and dropping the last closes it in the background.
///
/// Once closing has begun, every fallible call fails with [`Error::Closed`]. If the runtime shuts
/// down first or an engine task panics, they fail with [`Error::RuntimeShutDown`] or
/// [`Error::Panicked`].
#[derive(Clone)]
pub struct Db(Keyspace);

impl Deref for Db {
    type Target = Keyspace;

    #[inline]
    fn deref(&self) -> &Keyspace {
        &self.0
    }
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
        let engine = Arc::new(lifecycle::open(path, &options).await?);
        let space = Arc::clone(engine.catalog.default_space());
        Ok(Self(Keyspace { engine, space }))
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
        tools::destroy(path, &options).await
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
    /// open replays the log instead, and deletes the large files that are obsolete. A `grace` above zero needs a runtime with timers; without them
    /// making the timer panics, and the close goes on as if `grace` were zero.
    pub fn close_within(&self, grace: Duration) -> impl Future<Output = Result<()>> + Send + use<> {
        self.close_after(Some(grace))
    }

    fn close_after(
        &self,
        grace: Option<Duration>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        self.engine.closer.begin(grace);
        self.engine.closer.clone().ended()
    }

    /// Waits until the database has ended, for whatever reason, and its directory is free. The
    /// future does not keep the database open, and dropping it has no effect.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        let closer = self.engine.closer.clone();
        async { drop(closer.ended().await) }
    }

    /// A handle for a background task. It does not keep the database open, nor does anything made from it.
    /// Once the last of the other handles is dropped, its calls fail with [`Error::Closed`].
    ///
    /// An aborted task drops its handles only when it next gets a turn. An open before that would find the
    /// database locked, unless they are detached.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self(self.0.detached())
    }
}

/// Looking for damage, and mending it.
impl Db {
    /// Reads all of the database at `path` and lists its damage. For errors and cancelling, see
    /// [`verify_with`](Self::verify_with).
    pub async fn verify(path: impl AsRef<Path> + Send) -> Result<Verification> {
        Self::verify_with(path, Options::default()).await
    }

    /// As [`verify`](Self::verify), with the comparator and the file system of `options`. It checks
    /// every checksum, the order of keys, indexes, filters and the manifest. It changes no byte, and
    /// works beside a writer.
    ///
    /// # Errors
    /// [`Error::NotFound`], [`Error::Incompatible`], [`Error::InvalidOption`], [`Error::NoRuntime`]
    /// or [`Error::Io`]. Damage is no error: it is in the result.
    ///
    /// # Cancel safety
    /// Dropping the future stops it.
    pub async fn verify_with(
        path: impl AsRef<Path> + Send,
        options: Options,
    ) -> Result<Verification> {
        let path = path.as_ref();
        repair::verify(path, &options).await
    }

    /// Makes the damaged database at `path` sound again. For errors and cancelling, see
    /// [`repair_with`](Self::repair_with).
    pub async fn repair(path: impl AsRef<Path> + Send) -> Result<Repair> {
        Self::repair_with(path, Options::default()).await
    }

    /// As [`repair`](Self::repair), with the comparator and the file system of `options`. It keeps
    /// every sound block and record, sets the files that it replaces aside, and says which keys may
    /// be lost or stale. A sound database is left as it is.
    ///
    /// A keyspace whose name is lost is called `recovered-N`. Until it is renamed, it keeps the merge operator that
    /// the manifest names, and no compaction filter touches it.
    ///
    /// # Errors
    /// [`Error::Locked`] if the database is open, [`Error::ReadOnly`], or those of
    /// [`verify_with`](Self::verify_with). If the manifest is lost and merge operands are stored,
    /// [`Error::InvalidOption`] asks for their operator.
    ///
    /// # Cancel safety
    /// Dropping the future stops it soon. Like an error or a crash, that leaves the database either
    /// repaired or as it was.
    pub async fn repair_with(path: impl AsRef<Path> + Send, options: Options) -> Result<Repair> {
        let path = path.as_ref();
        repair::repair(path, &options).await
    }

    /// Describes one manifest, log, table or value file, which must have its original name. For
    /// errors and cancelling, see [`inspect_with`](Self::inspect_with).
    pub async fn inspect(file: impl AsRef<Path> + Send) -> Result<Inspection> {
        Self::inspect_with(file, Options::default()).await
    }

    /// As [`inspect`](Self::inspect), with the comparator and the file system of `options`.
    ///
    /// # Errors
    /// [`Error::Incompatible`] for any other file, and for a table in another order than that of
    /// `options`; [`Error::InvalidOption`], [`Error::NoRuntime`] or [`Error::Io`].
    ///
    /// # Cancel safety
    /// Dropping the future stops it.
    pub async fn inspect_with(
        file: impl AsRef<Path> + Send,
        options: Options,
    ) -> Result<Inspection> {
        let file = file.as_ref();
        repair::inspect(file, &options).await
    }
}

/// Durability and maintenance.
impl Db {
    /// Makes every acknowledged write survive power loss. Errors are those of
    /// [`Keyspace::write`]. If the future is dropped, the sync may still happen.
    pub async fn sync(&self) -> Result<()> {
        self.write_with(WriteBatch::new(), Durability::Sync).await.map(drop)
    }

    /// Takes writes again after a failure, once its cause is gone, and ends
    /// [`Health::Degraded`]. Does nothing if there was none.
    ///
    /// It writes the memtables to tables and starts a new log. A write whose outcome was unknown
    /// is then absent for good. After a full disk this is not needed: each write tries it by itself.
    ///
    /// # Errors
    /// [`Error::Closed`], or what still fails; writes then stay suspended.
    ///
    /// # Cancel safety
    /// Once polled, it goes on even if the future is dropped.
    pub async fn resume(&self) -> Result<()> {
        self.engine.status.check_open()?;
        self.engine.status.clear_filter_failure();
        if self.engine.status.background_error().is_none() && !self.engine.status.is_disk_full() {
            return Ok(());
        }
        self.engine.queue.control(Control::Resume).await
    }

    /// Reads the [`Clock`](crate::Clock), and stores at once how far it has gone back.
    ///
    /// No program needs to call it: the database's time runs on by itself, and the next write stores that.
    ///
    /// # Errors
    /// Those of [`Keyspace::write`].
    ///
    /// # Cancel safety
    /// If the future is dropped, the clock may still be realigned.
    pub async fn realign_clock(&self) -> Result<()> {
        self.engine.queue.ensure_writable().await?;
        self.engine.clock.now()?;
        self.engine.queue.control(Control::StoreClock).await
    }

    /// Moves every acknowledged write from memory into tables, which also makes it durable.
    ///
    /// # Errors
    /// [`Error::Closed`], [`Error::ReadOnly`], or [`Error::WritesSuspended`] with the cause.
    ///
    /// # Cancel safety
    /// Once polled, the flush goes on even if the future is dropped.
    pub async fn flush(&self) -> Result<()> {
        self.engine.flush().await
    }

    /// Makes a copy of the whole database at `path`, while writes go on. Returns the last commit in
    /// it, which is no earlier than any write acknowledged before the call.
    ///
    /// Files are hard links where they can be, and copies otherwise. The copy is a durable database of
    /// its own, with the same positions and retained changes. An empty directory at `path` is filled in place, and after a crash is whole or refused as
    /// unfinished. A missing one is built as `<path>.ebb-partial` and renamed, so it is whole or absent.
    ///
    /// # Errors
    /// [`Error::AlreadyExists`] unless `path` is missing, empty or an unfinished checkpoint,
    /// [`Error::Locked`] if another is being made there, [`Error::Io`], or those of [`flush`](Self::flush).
    ///
    /// # Cancel safety
    /// If the future is dropped, the copy is made whole or not at all.
    pub async fn checkpoint(&self, path: impl AsRef<Path> + Send) -> Result<Commit> {
        let path = path.as_ref();
        tools::checkpoint(&self.engine, path).await.map(Commit)
    }

    /// Sizes, totals and back-pressure at this moment. After a close only the totals remain.
    pub fn stats(&self) -> Stats {
        self.engine.notice_changes();
        stats::gather(&self.engine)
    }

    /// Whether the database can serve at this moment. It touches no file, and so suits a readiness probe.
    pub fn health(&self) -> Health {
        self.engine.notice_changes();
        self.engine.status.health()
    }

    /// Waits for the first change of [`health`](Self::health) after this call, and gives the health
    /// then. On a closed database it is ready at once. To miss nothing, call it before `health`.
    ///
    /// The future does not keep the database open, and dropping it has no effect.
    pub fn health_changed(&self) -> impl Future<Output = Health> + Send + use<> {
        Arc::clone(&self.engine.status).health_changed()
    }
}

impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db").field("path", &self.engine.env.directory.path).finish_non_exhaustive()
    }
}
