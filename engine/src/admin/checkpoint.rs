//! Makes an openable copy of a database.
//!
//! An existing empty directory is filled in place, so that it keeps its identity, owner and mode.
//! The `UNFINISHED` mark is created first and the manifest last, so a partial copy is refused. A
//! directory that does not exist yet is filled under another name and then renamed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ebbdb_io::{LockMode, Work};

use super::write_closed_manifest;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Error, IoContext, Result};
use crate::files::Env;
use crate::files::access::Access;
use crate::files::dir_state::{self, DirState};
use crate::files::directory::Directory;
use crate::files::names::{FileName, IDENTITY, LOCK, NEW_MANIFEST, READERS, SPARE_KEY, UNFINISHED};
use crate::lifecycle::Engine;
use crate::lifecycle::recovery::flush_replayed;
use crate::memtable::Memtable;
use crate::options::Config;
use crate::read::state::ReadState;
use crate::status::Status;
use crate::version::Version;
use crate::version::history::History;
use crate::version::lineage::Lineage;
use crate::version::manifest::ManifestState;

const PARTIAL_SUFFIX: &str = ".ebb-partial";

/// Returns the last commit that the copy holds.
pub(crate) async fn checkpoint(engine: &Engine, path: &Path) -> Result<SeqNo> {
    engine.status.check_open()?;
    let path = engine.env.directory.volume.absolute(path).during("resolve", path)?;
    let is_read_only = engine.env.config.read_only;
    if !is_read_only {
        engine.flush().await?;
    }
    let (reads, follower) = (Arc::clone(&engine.reads), engine.follower.clone());
    let taken = (!is_read_only).then(|| Checkpoint::of(&reads, &path)).transpose()?;
    let job = move || {
        // A refresh would add to the memtable while it is being copied.
        let follower = follower.upgrade();
        let _paused = follower.as_ref().map(|follower| follower.lock());
        let copy = taken.map_or_else(|| Checkpoint::of(&reads, &path), Ok)?;
        copy.run().map(|()| copy.last_seq)
    };
    engine.reads.jobs.run(Work::Checkpoint, job).await
}

struct Checkpoint {
    source: Arc<Env>,
    config: Config,
    /// The version to copy. Holding it keeps its files from being deleted.
    version: Arc<Version>,
    /// What a read-only open has replayed, and could not flush.
    unflushed: Option<Arc<Memtable>>,
    last_seq: SeqNo,
    time: Time,
    lineage: Arc<Lineage>,
    history: Option<Arc<History>>,
    status: Arc<Status>,
    path: PathBuf,
}

impl Checkpoint {
    fn of(reads: &ReadState, path: &Path) -> Result<Self> {
        let ((tree, read_point), config) = reads.latest_to_copy()?;
        let unflushed = tree.env.config.read_only.then(|| Arc::clone(&tree.active));
        let last_seq = unflushed.as_ref().map_or(tree.version.last_seq, |active| active.last_seq());
        Ok(Self {
            source: Arc::clone(&tree.env),
            config,
            version: Arc::clone(&tree.version),
            time: read_point.now,
            unflushed,
            last_seq,
            lineage: reads.versions.changes.lineage(),
            history: reads
                .versions
                .changes
                .history()
                .map(|history| history.for_copy(last_seq..=last_seq).into()),
            status: Arc::clone(&reads.status),
            path: path.to_owned(),
        })
    }

    fn run(&self) -> Result<()> {
        let (volume, access) = (&self.source.directory.volume, self.source.directory.access());
        match Directory::find(volume, &self.path)? {
            Some(target) => self.fill_in_place(&target, access)?,
            None => self.create(access)?,
        }
        dir_state::sync_ancestors(&**volume, &self.path)
    }

    fn fill_in_place(&self, target: &Directory, access: Access) -> Result<()> {
        self.check_free(&target.list()?)?;
        if access == Access::Private {
            target.create_files_privately();
        }
        let _mark = target.lock(UNFINISHED)?;
        target.sync()?;
        // Someone may have opened a database here, or finished a checkpoint, since `check_free`.
        let locked = target.lock(LOCK).and_then(|lock| {
            let is_taken =
                matches!(dir_state::survey(target)?, DirState::Database | DirState::Restoring);
            if is_taken { Err(Error::AlreadyExists { path: self.path.clone() }) } else { Ok(lock) }
        });
        let filled = match &locked {
            Ok(_) => self.refill(target, access),
            Err(error @ (Error::AlreadyExists { .. } | Error::Locked { .. })) => {
                return target.remove(UNFINISHED).and(Err(error.clone()));
            }
            Err(error) => return Err(error.clone()),
        };
        // After a failure, the mark is removed only once every other file has been.
        let cleared = if filled.is_ok() { Ok(()) } else { clear(target) };
        filled.and(cleared.and_then(|()| target.remove(UNFINISHED)))
    }

    /// Refuses a directory that holds more than an interrupted checkpoint can have left.
    fn check_free(&self, names: &[OsString]) -> Result<()> {
        let is_marked = names.iter().any(|name| name == UNFINISHED);
        let is_leftover = |name: &OsString| {
            FileName::parse(name).is_some()
                || [UNFINISHED, LOCK, READERS, NEW_MANIFEST, SPARE_KEY, IDENTITY]
                    .iter()
                    .any(|own| name == own)
        };
        // The root of a fresh volume has `lost+found`.
        if names.iter().all(|name| name == "lost+found" || is_marked && is_leftover(name)) {
            return Ok(());
        }
        Err(Error::AlreadyExists { path: self.path.clone() })
    }

    fn create(&self, access: Access) -> Result<()> {
        let no_name = || Error::invalid("a checkpoint's path must end in a name");
        let mut name = self.path.file_name().ok_or_else(no_name)?.to_owned();
        name.push(PARTIAL_SUFFIX);
        let volume = &self.source.directory.volume;
        let partial = Directory::find_or_create(volume, &self.path.with_file_name(name), access)?;
        let mut lock = Some(partial.lock(LOCK)?);
        let placed = self.refill(&partial, access).and_then(|()| {
            // Windows renames no directory that is open, or has an open file.
            if cfg!(windows) {
                lock.take();
                partial.close();
            }
            volume.rename(&partial.path, &self.path).during("create", &self.path)
        });
        // If this fails too, the next checkpoint to this path clears it up.
        if placed.is_err() && clear(&partial).is_ok() {
            partial.remove_self();
        }
        placed
    }

    /// Writes the copy, replacing whatever an interrupted checkpoint has left.
    fn refill(&self, target: &Directory, access: Access) -> Result<()> {
        target.remove_database()?;
        // A link has the mode of the original, which may count on its directory to keep others out.
        let may_link = access == Access::Shared || target.is_enclosed();
        let (source, check_open) = (&self.source.directory, || self.status.check_open());
        for name in self.version.files().map(|file| file.file_ref.name.text()) {
            match may_link {
                true => source.link_or_copy(&name, target, check_open)?,
                false => source.copy(&name, target, check_open)?,
            }
        }
        target.try_lock(READERS, LockMode::Exclusive)?; // Creates the file.
        let env = Env::new(target.clone(), self.config.clone(), Arc::default());
        env.skip_files_below(self.source.next_file());
        let version = match &self.unflushed {
            Some(memtable) => flush_replayed(&env, memtable, &self.version, self.last_seq)?,
            None => Arc::clone(&self.version),
        };
        env.open_files.close_all();
        let state = ManifestState::of(&version, Vec::new(), self.time, &env.config);
        let state = ManifestState { history: self.history.clone(), ..state };
        write_closed_manifest(&env, state, &self.lineage)
    }
}

fn clear(target: &Directory) -> Result<()> {
    target.remove_database().and_then(|()| target.remove_locks())
}
