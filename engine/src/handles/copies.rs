//! What a backup tool needs: reading a database's files, and making a database of them again. The crate
//! `ebbdb-backup` is one such tool.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ebbdb_io::{Runner, Work};
use parking_lot::RwLock;

use super::{Db, Engine, Position};
use crate::admin::live_files::{FileSet, LiveFile};
use crate::admin::restore::RestoreTarget;
use crate::encryption::MESSAGE;
use crate::error::{Error, Result};
use crate::lifecycle::Session;
use crate::options::Options;

/// For backup tools.
impl Db {
    /// Flushes, and gives the files of a copy that holds every write acknowledged before the call. A
    /// read-only open gives what it sees.
    ///
    /// # Errors
    /// Those of [`flush`](Self::flush), but for [`Error::ReadOnly`].
    ///
    /// # Cancel safety
    /// Dropping the future does not stop the flush.
    pub async fn live_files(&self) -> Result<LiveFiles> {
        let set = FileSet::take(&self.engine).await?.into();
        Ok(LiveFiles { set, engine: Arc::clone(&self.engine) })
    }

    /// Encrypts bytes that are to be kept outside the database, such as a [`Changeset`](crate::Changeset),
    /// so that only it and its copies can read them. `context` is not stored, but must be the same to
    /// decrypt. In a database that is not encrypted, they come back unchanged.
    ///
    /// # Errors
    /// [`Error::Closed`], or [`Error::Io`] if the system gives no random numbers.
    pub fn encrypt(&self, mut plain: Vec<u8>, context: &[u8]) -> Result<Vec<u8>> {
        self.engine.status.check_open()?;
        self.engine.env.config.keyring.seal(&mut plain, (MESSAGE, 0), context).map(|()| plain)
    }

    /// Undoes [`encrypt`](Self::encrypt).
    ///
    /// # Errors
    /// [`Error::Closed`], or [`Error::InvalidArgument`] for other bytes or another context.
    pub fn decrypt(&self, sealed: Vec<u8>, context: &[u8]) -> Result<Vec<u8>> {
        self.engine.status.check_open()?;
        let reason =
            "these bytes are damaged, or were not encrypted by this database in this context";
        self.engine
            .env
            .config
            .keyring
            .open(sealed, (MESSAGE, 0), context)
            .ok_or_else(|| Error::invalid(reason))
    }

    /// The bytes of [`Options::memory_budget`], or of the budget that it shares.
    pub fn memory_budget(&self) -> usize {
        self.engine.env.config.memory_budget
    }
}

/// The files of one consistent state, from [`Db::live_files`]. [`Restore`] makes a database of them.
///
/// It keeps the database open and those files on disk; in a read-only open, only until the next
/// [`refresh`](Db::refresh). Clones are cheap.
#[derive(Clone)]
pub struct LiveFiles {
    set: Arc<FileSet>,
    engine: Arc<Engine>,
}

impl LiveFiles {
    /// The position after the last commit that the files hold.
    pub fn position(&self) -> Position {
        Position(self.set.point)
    }

    /// All of them. Those of an encrypted database are encrypted.
    pub fn files(&self) -> &[LiveFile] {
        &self.set.files
    }

    /// Reads `len` bytes of `file` from `offset` on.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for another file or bytes past its end, [`Error::Closed`],
    /// [`Error::Io`], or [`Error::Corruption`] if the file is missing or cut short.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn read(&self, file: &LiveFile, offset: u64, len: usize) -> Result<Bytes> {
        let (set, env, file) = (Arc::clone(&self.set), Arc::clone(&self.engine.env), file.clone());
        self.engine
            .reads
            .jobs
            .run(Work::Checkpoint, move || set.read(&env, &file, offset, len))
            .await
    }
}

impl fmt::Debug for LiveFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveFiles")
            .field("position", &self.position())
            .field("files", &self.files())
            .finish()
    }
}

/// A directory that is being filled with [`LiveFiles`]. Until [`finish`](Self::finish) has returned, an
/// open refuses it as unfinished, also after a crash or a drop; the next restore then starts it over.
#[derive(Debug)]
pub struct Restore {
    /// Writes hold it shared. `true` once they are over.
    target: Arc<(RestoreTarget, RwLock<bool>)>,
    runner: Runner,
    options: Options,
    db: Option<Db>,
}

async fn run<T: Send + 'static>(
    runner: &Runner,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    runner.run(Work::Checkpoint, || Some(()), |_| job()).await.map_err(Error::from_job)?
}

impl Restore {
    /// Takes `path`, which must be missing, empty, or left by an unfinished restore. `options` are those
    /// that the database needs: its file system, key, comparator and merge operators.
    ///
    /// # Errors
    /// [`Error::AlreadyExists`], [`Error::Locked`] beside another restore, [`Error::InvalidOption`],
    /// [`Error::NoRuntime`] or [`Error::Io`].
    ///
    /// # Cancel safety
    /// If the future is dropped, the directory may be left as an unfinished restore.
    pub async fn begin(path: impl AsRef<Path> + Send, options: Options) -> Result<Self> {
        let mut options = options.create_if_missing(false).error_if_exists(false).read_only(false);
        options.is_restoring = true;
        options.check()?;
        let Session { volume, path, runner, .. } = Session::new(path.as_ref(), &options, None)?;
        let target = run(&runner, move || RestoreTarget::claim(&volume, &path)).await?;
        Ok(Self { target: Arc::new((target, RwLock::new(false))), runner, options, db: None })
    }

    /// Writes a part of a file, and syncs it. Parts may come in any order, and at once.
    ///
    /// # Errors
    /// [`Error::Io`], or [`Error::InvalidArgument`] after [`open`](Self::open) or for a name that no
    /// [`LiveFile`] has.
    ///
    /// # Cancel safety
    /// If the future is dropped, the part may still be written.
    pub async fn write(&self, name: &str, offset: u64, bytes: Bytes) -> Result<()> {
        let (target, name) = (Arc::clone(&self.target), name.to_owned());
        let job = move || match *target.1.read() {
            false => target.0.write(&name, offset, &bytes),
            true => {
                Err(Error::invalid("the restored files have been opened, and take no more writes"))
            }
        };
        run(&self.runner, job).await
    }

    /// Opens the files, so that later commits can be [applied](Db::apply) before anyone else sees them.
    /// Further calls give the same database.
    ///
    /// # Errors
    /// Those of [`Db::open_with`].
    ///
    /// # Cancel safety
    /// If the future is dropped, it can be called again.
    pub async fn open(&mut self) -> Result<Db> {
        if let Some(db) = &self.db {
            return Ok(db.clone());
        }
        let target = Arc::clone(&self.target);
        let end_writes = move || {
            *target.1.write() = true;
            target.0.directory.sync()
        };
        run(&self.runner, end_writes).await?;
        let db = Db::open_with(&self.target.0.directory.path, self.options.clone()).await?;
        Ok(self.db.insert(db).clone())
    }

    /// Opens the database unless that has been done, closes it, and lets others open it.
    ///
    /// # Errors
    /// Those of [`Db::open_with`] and [`Db::close`].
    ///
    /// # Cancel safety
    /// If the future is dropped, the directory is whole or refused as unfinished.
    pub async fn finish(mut self) -> Result<()> {
        self.open().await?.close().await?;
        let Self { target, runner, .. } = self;
        let finished = run(&runner, move || target.0.finish()).await;
        runner.join().await;
        finished
    }
}
