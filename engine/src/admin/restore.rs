//! The directory that a restore fills.
//!
//! The `RESTORING` mark is created first and removed last, and is locked in between. So a partial
//! restore is refused by every open but its own, and only the next restore clears it away.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ebbdb_io::Volume;

use crate::error::{Error, Result};
use crate::files::dir_state;
use crate::files::directory::{Directory, Lock};
use crate::files::names::{
    FileName, LOCK, MANIFEST, NEW_MANIFEST, READERS, RESERVE, RESTORING, SPARE_KEY,
};

#[derive(Debug)]
pub(crate) struct RestoreTarget {
    pub directory: Directory,
    _mark: Lock,
}

impl RestoreTarget {
    pub fn claim(volume: &Arc<dyn Volume>, path: &Path) -> Result<Self> {
        let directory = Directory::find_or_create(volume, path)?;
        let names = directory.list()?;
        let was_marked = names.iter().any(|name| name == RESTORING);
        let is_leftover = |name: &OsString| {
            is_restorable(name)
                || [RESTORING, LOCK, READERS, NEW_MANIFEST, RESERVE].iter().any(|own| name == own)
        };
        let taken = || Error::AlreadyExists { path: path.to_owned() };
        // The root of a fresh volume has `lost+found`.
        if !names
            .iter()
            .all(|name| name == "lost+found" || name == LOCK || was_marked && is_leftover(name))
        {
            return Err(taken());
        }
        // Under the writer's lock, so that nobody creates a database here meanwhile.
        let lock = directory.lock(LOCK)?;
        let is_marked = directory.has(RESTORING)?;
        if !is_marked && directory.list()?.iter().any(is_restorable) {
            return Err(taken());
        }
        let mark = directory.lock(RESTORING)?;
        directory.remove_database()?;
        dir_state::sync_ancestors(&**volume, path)?;
        drop(lock);
        Ok(Self { directory, _mark: mark })
    }

    pub fn write(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<()> {
        if !is_restorable(&name.into()) {
            return Err(Error::invalid(format!("{name:?} is not the name of a database's file")));
        }
        // Only the descriptor that wrote is sure to hear of a failure to write back.
        let file = self.directory.open_or_create(name)?;
        file.write_at(bytes, offset)?;
        file.sync()
    }

    /// Call it once the database has been closed.
    pub fn finish(&self) -> Result<()> {
        self.directory.remove(RESTORING)?;
        self.directory.sync()
    }
}

fn is_restorable(name: &OsString) -> bool {
    FileName::parse(name).is_some() || name == MANIFEST || name == SPARE_KEY
}
