//! The public calls, each a few lines over a module.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use ebbdb::{Db, Options};

use crate::continuous::{Continuous, ContinuousOptions};
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::layout::names::BackupName;
use crate::progress::Progress;
use crate::prune::{Pruned, Retention, prune};
use crate::restore::{Restored, restore};
use crate::store::Store;
use crate::timeline::{Backup, Target, Timeline};
use crate::upload::{KnownHashes, Source, upload};
use crate::verify::{Verification, verify};

/// The backups of one database, from [`Location::repository`](crate::Location::repository).
///
/// Any of its calls may run beside any other, in any process. Keep it between backups: it and its clones
/// remember which files they have read.
#[derive(Clone)]
pub struct Repository {
    store: Store,
    known: Arc<KnownHashes>,
}

fn go_on(_: Progress) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

impl Repository {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, known: Arc::default() }
    }

    pub(crate) async fn has_backup(&self) -> Result<bool> {
        Ok(!self.store.names::<BackupName>().await?.is_empty())
    }

    /// Makes a backup. See [`back_up_with`](Self::back_up_with), also for errors and cancelling.
    pub async fn back_up(&self, db: &Db) -> Result<Backup> {
        self.back_up_with(db, go_on).await
    }

    /// Makes a backup of every write that was acknowledged before the call, or of the view of a read-only
    /// open, while writes go on. It sends only what the repository lacks.
    ///
    /// `progress` is called at the start and after each chunk, and may stop it.
    ///
    /// # Errors
    /// [`Error::Store`], [`Error::Stopped`], [`Error::Abandoned`], [`Error::Incompatible`], or
    /// [`Error::Db`] with those of [`Db::live_files`].
    ///
    /// # Cancel safety
    /// If it fails or the future is dropped, the backup is whole or absent, and the next one does not
    /// send again what this one has.
    pub async fn back_up_with(
        &self,
        db: &Db,
        mut progress: impl FnMut(Progress) -> ControlFlow<()> + Send,
    ) -> Result<Backup> {
        let name = upload(&self.store, &self.known, &Source::of(db).await?, &mut progress).await?;
        Ok(Backup::new(name, (name.time, name.point)))
    }

    /// Starts a task on this runtime that stores each commit, so that a restore can reach any of them. The
    /// runtime needs its timer. The task goes on from what is stored, or else begins with a backup.
    ///
    /// # Errors
    /// [`Error::Db`] if the database is closed, or was not opened with [`Options::retain_changes`]. The
    /// store's failures show in [`Continuous::status`].
    ///
    /// # Cancel safety
    /// If the future is dropped, no task has started.
    pub async fn back_up_continuously(
        &self,
        db: &Db,
        options: ContinuousOptions,
    ) -> Result<Continuous> {
        Continuous::start(self.store.clone(), Arc::clone(&self.known), db, options).await
    }

    /// All backups, oldest first. It reads only the names of objects.
    ///
    /// # Errors
    /// [`Error::Store`].
    ///
    /// # Cancel safety
    /// It only reads.
    pub async fn list(&self) -> Result<Vec<Backup>> {
        Ok(Timeline::load(&self.store, Target::Latest).await?.list())
    }

    /// Checks every stored byte. See [`verify_with`](Self::verify_with), also for errors and cancelling.
    pub async fn verify(&self) -> Result<Verification> {
        self.verify_with(go_on).await
    }

    /// Reads every backup and all changes, and lists what is damaged or missing. It needs no key.
    ///
    /// # Errors
    /// [`Error::Store`], [`Error::Stopped`] or [`Error::Incompatible`]. Damage is no error.
    ///
    /// # Cancel safety
    /// It only reads.
    pub async fn verify_with(
        &self,
        mut progress: impl FnMut(Progress) -> ControlFlow<()> + Send,
    ) -> Result<Verification> {
        verify(&self.store, &mut progress).await
    }

    /// Removes the backups that `retention` does not keep, and the chunks and changes that only they needed.
    ///
    /// # Errors
    /// [`Error::Store`] or [`Error::Incompatible`]. [`Error::Corruption`] if the listing of a backup that
    /// is to stay is damaged.
    ///
    /// # Cancel safety
    /// If it fails or the future is dropped, every backup that is listed is whole, and the next prune
    /// does the rest.
    pub async fn prune(&self, retention: Retention) -> Result<Pruned> {
        prune(&self.store, &retention).await
    }

    /// Makes a new database. See [`restore_with`](Self::restore_with), also for errors and cancelling.
    pub async fn restore(
        &self,
        path: impl AsRef<Path> + Send,
        target: Target,
        options: Options,
    ) -> Result<Restored> {
        self.restore_with(path, target, options, go_on).await
    }

    /// Makes a new database at `path`, which must be missing or empty, and checks every byte on the way.
    /// `options` must be able to open it: they need its key, its comparator and its merge operators.
    ///
    /// # Errors
    /// - [`Error::NotFound`] or [`Error::InvalidArgument`] if `target` is not stored, or is ambiguous.
    /// - [`Error::Corruption`] if anything that it needs is damaged or missing.
    /// - [`Error::Db`] with [`ebbdb::Error::AlreadyExists`], or with those of [`Db::open_with`] and [`Db::apply`].
    /// - [`Error::Store`], [`Error::Stopped`] or [`Error::Incompatible`].
    ///
    /// # Cancel safety
    /// If it fails or the future is dropped, the database is whole, or [`Db::open`] refuses it as
    /// unfinished. The next restore to that path clears what this one left.
    pub async fn restore_with(
        &self,
        path: impl AsRef<Path> + Send,
        target: Target,
        options: Options,
        mut progress: impl FnMut(Progress) -> ControlFlow<()> + Send,
    ) -> Result<Restored> {
        let path = path.as_ref().to_owned();
        restore(&self.store, &path, target, options, &mut progress).await
    }
}

impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Repository").field(&self.store.name()).finish()
    }
}
