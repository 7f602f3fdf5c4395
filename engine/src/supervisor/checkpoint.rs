//! Makes an openable copy of a database.
//!
//! The copy is built beside its target and renamed into place, so it is there whole or not at all.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use ebbdb_io::{LockMode, Work};

use super::site;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Error, IoContext, Result};
use crate::levels::Levels;
use crate::log::{LogEnd, LogWriter};
use crate::manifest::{Manifest, State};
use crate::shared::Shared;
use crate::shared::lifecycle::Lifecycle;
use crate::store::directory::{Directory, LOCK, READERS};
use crate::store::open_files::StoredFile;
use crate::store::{Access, Store};

const PARTIAL_SUFFIX: &str = ".ebb-partial";
const COPY_BYTES: u64 = 1 << 20;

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

    shared.flush().await?;
    let (view, moment) = shared.read_point(None)?;
    let copy = Copy {
        source: Arc::clone(&shared.store),
        levels: Arc::clone(&view.levels),
        time: moment.now,
        lifecycle: Arc::clone(&shared.lifecycle),
        partial,
        target: Directory { volume, path },
    };
    drop(view);
    shared.run_for_caller(Work::Checkpoint, move || copy.run().map(|()| copy.levels.last_seq)).await
}

struct Copy {
    source: Arc<Store>,
    /// Keeps the files from being deleted.
    levels: Arc<Levels>,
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
            self.lifecycle.check_open()?;
            let name = file.tenure.name.text();
            // Links fail across file systems, and on some that have none.
            if self.partial.volume.hard_link(&file.path(), &self.partial.path_of(&name)).is_err() {
                self.copy(file, &name)?;
            }
        }
        self.partial.try_lock(READERS, LockMode::Exclusive)?;
        let store = Store::new(self.partial.clone(), self.source.config.clone());
        store.skip_files_below(self.source.next_file());
        let end: LogEnd = LogWriter::create(&store)?.finish(self.levels.last_seq)?;
        let state = State {
            closed_at: Some(end),
            ..State::of(&self.levels, vec![end.log], self.time, &store.config)
        };
        Manifest::new(State::default()).replace(&store, state)
    }

    fn copy(&self, file: &StoredFile, name: &str) -> Result<()> {
        let (copy, mut buffer) = (self.partial.create(name)?, Vec::new());
        for offset in (0..file.size).step_by(COPY_BYTES as usize) {
            self.lifecycle.check_open()?;
            let len = COPY_BYTES.min(file.size - offset) as usize;
            file.read(&mut buffer, offset, len, Access::Disk)?;
            copy.write_at(&buffer[..len], offset)?;
        }
        copy.sync()
    }
}
