//! One call's sole use of a target's staging directory, from the lock to the commit or the cleanup.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use same_file::Handle;

use crate::claim::{Claim, Guard, claim};
use crate::disk;
use crate::error::{Error, IoContext, Result};
use crate::pool::blocking;
use crate::target::{Layout, Target};

/// Dropping this is like a crash.
pub(crate) struct Staging {
    /// Shared with the job that is running, so that the locks outlast it.
    held: Arc<(LockedTarget, Guard)>,
    _caller: Guard,
}

impl Staging {
    /// Refuses a target inside `source`.
    pub async fn open(
        target: PathBuf,
        layout: &'static Layout,
        source: Option<PathBuf>,
        is_private: bool,
    ) -> Result<Self> {
        let Claim { caller, jobs } = claim(&target).await?;
        let locking = blocking(move || {
            let target = Target::new(&target, layout, is_private)?;
            source.map_or(Ok(()), |source| target.check_outside(&source))?;
            if let Some(earlier) = target.when_missing() {
                // What cannot be removed there is not in the way.
                match LockedTarget::new(earlier) {
                    Err(locked @ Error::Locked { .. }) => return Err(locked),
                    earlier => _ = earlier.and_then(LockedTarget::release),
                }
            }
            Ok((LockedTarget::new(target)?, jobs))
        });
        Ok(Self { held: Arc::new(locking.await?), _caller: caller })
    }

    pub fn target(&self) -> &Path {
        &self.held.0.target.path
    }

    /// Where to build the database.
    pub fn database(&self) -> PathBuf {
        self.held.0.target.database()
    }

    /// Replaces what an earlier attempt left with an empty [`Self::database`].
    pub async fn start_over(&self) -> Result<()> {
        let held = Arc::clone(&self.held);
        let clearing = blocking(move || {
            let target = &held.0.target;
            target.check_free()?;
            target.write_placeholder()?;
            target.clear()?;
            target.create_database()
        });
        clearing.await
    }

    /// Runs `job` on the blocking pool, and gives it [`Self::database`].
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let held = Arc::clone(&self.held);
        blocking(move || job(&held.0.target.database())).await
    }

    /// Commits the database if `built` is `Ok`, and cleans up either way.
    pub async fn finish<T: Send + 'static>(self, built: Result<T>) -> Result<T> {
        let Some(held) = Arc::into_inner(self.held) else {
            // A job still has the locks only if the runtime shut down under it.
            return built.and(Err(ebbdb::Error::RuntimeShutDown.into()));
        };
        let finishing = blocking(move || {
            let (locked, _jobs) = { held };
            let committed = built.and_then(|built| locked.target.commit().map(|()| built));
            // If this fails, the target is whole all the same, or the next attempt clears it.
            let _ = locked.release();
            committed
        });
        finishing.await
    }
}

/// A marked target that no other process works on.
struct LockedTarget {
    target: Target,
    lock: FileLock,
}

impl LockedTarget {
    fn new(target: Target) -> Result<Self> {
        match target.mark().and_then(|()| FileLock::new(&target)) {
            Ok(lock) => Ok(Self { target, lock }),
            Err(error) => {
                // This leaves the marks of an attempt whose lock file is there.
                let _ = target.unmark();
                Err(error)
            }
        }
    }

    /// Removes all that is not a whole database.
    fn release(self) -> Result<()> {
        self.target.clear()?;
        disk::remove(&self.target.lock_file())?;
        // On Windows, a removed file can stay in its directory until it is closed.
        drop(self.lock);
        self.target.unmark()
    }
}

struct FileLock(Handle);

impl FileLock {
    fn new(target: &Target) -> Result<Self> {
        let path = target.lock_file();
        let opened =
            File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = opened.and_then(Handle::from_file).during("create", &path)?;
        // Other failures mean that the file system has no locks. A holder may also have removed the
        // file and let go since we opened it, and a lock on that file would keep nobody out.
        if matches!(file.as_file().try_lock(), Err(TryLockError::WouldBlock))
            || disk::if_found(Handle::from_path(&path)).during("open", &path)?.as_ref()
                != Some(&file)
        {
            return Err(Error::Locked { path: target.path.clone() });
        }
        Ok(Self(file))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has a copy of the descriptor.
        let _ = self.0.as_file().unlock();
    }
}
