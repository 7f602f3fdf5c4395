//! Makes an openable copy of a database.
//!
//! The copy is built beside its target and renamed into place, so it is there whole or not at all.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use ebbdb_io::{LockMode, Work};

use super::seal;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Error, IoContext, Result};
use crate::levels::Levels;
use crate::recovery::flush_replayed;
use crate::store::{Store, site};

use crate::manifest::State;
use crate::memtable::Memtable;
use crate::shared::Shared;
use crate::shared::lifecycle::Lifecycle;
use crate::store::directory::{Directory, LOCK, READERS};

const PARTIAL_SUFFIX: &str = ".ebb-partial";

/// Returns the last commit that the copy holds.
pub(crate) async fn checkpoint(shared: &Shared, path: &Path) -> Result<SeqNo> {
    shared.lifecycle.check_open()?;
    let volume = Arc::clone(&shared.store.directory.volume);
    let path = volume.absolute(path).during("resolve", path)?;
    let mut partial_name = path
        .file_name()
        .ok_or_else(|| Error::invalid("a checkpoint's path must end in a name"))?
        .to_owned();
    partial_name.push(PARTIAL_SUFFIX);
    let partial =
        Directory { volume: Arc::clone(&volume), path: path.with_file_name(partial_name) };

    let is_read_only = shared.config().read_only;
    if !is_read_only {
        shared.flush().await?;
    }
    let (view, moment) = shared.read_point(None)?;
    let copy = Copy {
        source: Arc::clone(&shared.store),
        levels: Arc::clone(&view.levels),
        time: moment.now,
        logged: is_read_only.then(|| Arc::clone(&view.active)),
        last_seq: if is_read_only { moment.seq } else { view.levels.last_seq },
        lifecycle: Arc::clone(&shared.lifecycle),
        partial,
        target: Directory { volume, path },
    };
    drop(view);
    shared.run_for_caller(Work::Checkpoint, move || copy.run().map(|()| copy.last_seq)).await
}

struct Copy {
    source: Arc<Store>,
    /// Keeps the files from being deleted.
    levels: Arc<Levels>,
    /// What a read-only open has replayed, and could not flush.
    logged: Option<Arc<Memtable>>,
    last_seq: SeqNo,
    time: Time,
    lifecycle: Arc<Lifecycle>,
    partial: Directory,
    target: Directory,
}

impl Copy {
    fn run(&self) -> Result<()> {
        let Self { partial, target, .. } = self;
        let target_exists = match target.list() {
            Err(error) if error.io_kind() == Some(ErrorKind::NotFound) => false,
            Ok(names) if names.is_empty() => true,
            Ok(_) => return Err(Error::AlreadyExists { path: target.path.clone() }),
            Err(error) => return Err(error),
        };
        site::create_directories(&*partial.volume, &partial.path)?;
        let lock = partial.lock(LOCK)?;
        // An interrupted checkpoint may have left files here.
        let filled = partial.remove_database().and_then(|()| self.fill());
        // Windows renames no directory that has an open file.
        let lock = (!cfg!(windows)).then_some(lock);
        let placed = filled.and_then(|()| {
            if target_exists {
                target.volume.remove_dir(&target.path).during("replace", &target.path)?;
            }
            target.volume.rename(&partial.path, &target.path).during("create", &target.path)
        });
        if placed.is_err() {
            // If this fails too, the next checkpoint to this path clears it up.
            let _ = partial.remove_database().and_then(|()| partial.remove_locks_and_self());
        }
        drop(lock);
        placed.and_then(|()| site::sync_ancestors(target))
    }

    fn fill(&self) -> Result<()> {
        for file in self.levels.files() {
            let proceed = || self.lifecycle.check_open();
            self.source.directory.link_or_copy(&file.tenure.name.text(), &self.partial, proceed)?;
        }
        self.partial.try_lock(READERS, LockMode::Exclusive)?;
        let store = Store::new(self.partial.clone(), self.source.config.clone());
        store.skip_files_below(self.source.next_file());
        let levels = match &self.logged {
            Some(memtable) => flush_replayed(&store, memtable, &self.levels, self.last_seq)?,
            None => Arc::clone(&self.levels),
        };
        store.open_files.close_all();
        seal(&store, State::of(&levels, Vec::new(), self.time, &store.config))
    }
}
