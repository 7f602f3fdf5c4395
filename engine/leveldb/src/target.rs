//! Where a new database goes, and how it gets there so that no crash leaves a part that opens.
//!
//! The database is built in `new`, within a staging directory. For a missing target, that is beside
//! it, and `new` is renamed to the target. A target that exists may be a mount point, and has an
//! owner and a mode to keep, so it is filled instead:
//!
//! 1. It is marked as unfinished. For ebbdb the mark is the file `UNFINISHED.ebb`, which is also the
//!    lock. For LevelDB it is a placeholder under the name of the commit file.
//! 2. The database is built in a staging directory inside it. The names of its files are written to
//!    `MOVED`, so that a retry can tell them from a user's.
//! 3. The files are moved in. The commit file comes last, and makes the database whole.
//! 4. The staging directory and the mark are removed.
//!
//! Each step is durable before the next begins. Undoing them goes in the opposite order.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::disk::{self, if_found};
use crate::error::{Error, IoContext, Result};

const UNFINISHED: &str = "UNFINISHED.ebb";
const MOVED: &str = "MOVED";
/// What a freshly made ext4 volume holds.
const LOST_AND_FOUND: &str = "lost+found";

/// What differs between the directories of ebbdb and LevelDB.
pub(crate) struct Layout {
    /// How the name of the staging directory ends.
    pub staging_suffix: &'static str,
    /// The file that makes a directory a database.
    pub commit_file: &'static str,
    /// What that file holds until then, for an engine that does not know `UNFINISHED.ebb`.
    pub placeholder: Option<&'static str>,
    /// The files that an attempt to open an unfinished target may create.
    pub left_by_open: &'static [&'static str],
}

#[derive(Clone)]
pub(crate) struct Target {
    /// Absolute, and with no links.
    pub path: PathBuf,
    /// Whether it existed at the start, and so is filled.
    exists: bool,
    /// Whether the source keeps anyone out, so that the copy is for its owner alone.
    is_private: bool,
    layout: &'static Layout,
}

/// What a target holds beside its marks.
#[derive(Default)]
struct Contents {
    /// Left by an unfinished attempt.
    leftovers: Vec<OsString>,
    foreign: Vec<OsString>,
}

impl Target {
    /// Checks that `path` is missing, empty or unfinished. Changes nothing.
    pub fn new(path: &Path, layout: &'static Layout, is_private: bool) -> Result<Self> {
        let exists = if_found(fs::read_dir(path)).during("create", path)?.is_some();
        let path = resolve(&std::path::absolute(path).during("resolve", path)?);
        let target = Self { path, exists, is_private, layout };
        if !exists && target.path.is_symlink() {
            return Err(target.bad("it is a symbolic link to nothing"));
        } else if !exists && target.path.file_name().is_none() {
            return Err(target.bad("the path does not end in a name"));
        }
        target.check_free().map(|()| target)
    }

    pub fn check_outside(&self, source: &Path) -> Result<()> {
        if self.path.starts_with(fs::canonicalize(source).during("resolve", source)?) {
            return Err(self.bad("it lies inside the source"));
        }
        Ok(())
    }

    /// Checks that nothing of anyone else's is in the way.
    pub fn check_free(&self) -> Result<()> {
        if !self.exists {
            let found = if_found(self.path.symlink_metadata()).during("create", &self.path)?;
            return found.map_or(Ok(()), |_| Err(self.bad("something else has just created it")));
        }
        self.contents()?.foreign.iter().min().map_or(Ok(()), |name| {
            Err(self.bad(&format!("it exists, and is not empty: it holds {}", name.display())))
        })
    }

    /// This target as an earlier attempt saw it, if that found it missing and left a staging directory.
    pub fn when_missing(&self) -> Option<Self> {
        Some(Self { exists: false, ..self.clone() })
            .filter(|missing| self.exists && missing.staging().is_dir())
    }

    fn staging(&self) -> PathBuf {
        if self.exists {
            return self.path.join(format!("UNFINISHED{}", self.layout.staging_suffix));
        }
        let mut name = self.path.file_name().unwrap_or_default().to_owned();
        name.push(self.layout.staging_suffix);
        self.path.with_file_name(name)
    }

    /// A checkpoint into the same directory locks the same file.
    pub fn lock_file(&self) -> PathBuf {
        if self.exists { self.path.join(UNFINISHED) } else { self.staging().join("LOCK") }
    }

    pub fn database(&self) -> PathBuf {
        self.staging().join("new")
    }

    /// Creates what must be there before the lock file.
    pub fn mark(&self) -> Result<()> {
        if !self.exists {
            let staging = self.staging();
            return fs::create_dir_all(&staging).during("create", &staging);
        }
        // If the lock file is there, another call may be at work.
        if self.lock_file().exists() { Ok(()) } else { self.write_placeholder() }
    }

    /// Writes the placeholder durably, unless the commit file is there.
    pub fn write_placeholder(&self) -> Result<()> {
        let Some(text) = self.layout.placeholder.filter(|_| self.exists) else { return Ok(()) };
        match disk::write_new(&self.path.join(self.layout.commit_file), text.as_bytes()) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::AlreadyExists => {}
            written => written?,
        }
        disk::sync_directory(&self.path)
    }

    /// Creates [`Self::database`], but never a target that has been moved away meanwhile.
    pub fn create_database(&self) -> Result<()> {
        let mut missing = self.exists.then(|| self.staging()).into_iter().chain([self.database()]);
        missing.try_for_each(|path| fs::create_dir(&path).during("create", &path))?;
        if self.is_private { disk::make_private(&self.database()) } else { Ok(()) }
    }

    /// Makes the staged database the target, durably.
    pub fn commit(&self) -> Result<()> {
        let (staging, database) = (self.staging(), self.database());
        self.check_free()?;
        if self.exists {
            let mut names = disk::list(&database)?;
            // The directory keeps its mode, so the files must keep others out themselves.
            for name in names.iter().filter(|_| self.is_private) {
                disk::make_private(&database.join(name))?;
            }
            names.retain(|name| name != self.layout.commit_file);
            disk::write_new(&staging.join(MOVED), names.join("\n".as_ref()).as_encoded_bytes())?;
            disk::sync_directory(&staging)?;
            for step in [names, vec![self.layout.commit_file.into()]] {
                disk::sync_directory(&self.path)?;
                for name in step {
                    let path = self.path.join(&name);
                    fs::rename(database.join(name), &path).during("create", &path)?;
                }
            }
        } else {
            disk::sync_directory(&database)?;
            fs::rename(database, &self.path).during("create", &self.path)?;
        }
        self.path.ancestors().try_for_each(disk::sync_directory)
    }

    /// Removes the staged database, and what an unfinished attempt has moved into the target.
    pub fn clear(&self) -> Result<()> {
        if self.exists {
            let Contents { leftovers, foreign } = self.contents()?;
            // After the commit, the files that were moved are the database.
            if !foreign.iter().any(|name| name == self.layout.commit_file) {
                leftovers.iter().try_for_each(|name| disk::remove(&self.path.join(name)))?;
            }
            disk::sync_directory(&self.path)?;
        }
        let staged = if self.exists { self.staging() } else { self.database() };
        if_found(fs::remove_dir_all(&staged)).map(drop).during("remove", &staged)
    }

    /// Undoes [`Self::mark`], unless the lock file is still there.
    pub fn unmark(&self) -> Result<()> {
        let (staging, lock_file) = (self.staging(), self.lock_file());
        if !self.exists {
            return fs::remove_dir(&staging).during("remove", &staging);
        }
        if !lock_file.try_exists().during("open", &lock_file)? && self.has_placeholder()? {
            disk::remove(&self.path.join(self.layout.commit_file))?;
        }
        Ok(())
    }

    fn contents(&self) -> Result<Contents> {
        let (names, staging) = (disk::list(&self.path)?, self.staging());
        let has_placeholder = self.has_placeholder()?;
        let is_mark = |name: &OsString| {
            name == UNFINISHED
                || staging.ends_with(name)
                || (has_placeholder && name == self.layout.commit_file)
        };
        let list = staging.join(MOVED);
        let moved = if_found(fs::read(&list)).during("read", &list)?;
        let mut ours =
            BTreeSet::from_iter(moved.iter().flat_map(|list| list.split(|&c| c == b'\n')));
        if names.iter().any(is_mark) {
            ours.extend(self.layout.left_by_open.iter().map(|name| name.as_bytes()));
        }
        let mut contents = Contents::default();
        for name in names {
            if ours.contains(name.as_encoded_bytes()) {
                contents.leftovers.push(name);
            } else if !is_mark(&name) && name != LOST_AND_FOUND {
                contents.foreign.push(name);
            }
        }
        Ok(contents)
    }

    fn has_placeholder(&self) -> Result<bool> {
        let Some(text) = self.layout.placeholder.filter(|_| self.exists) else { return Ok(false) };
        let path = self.path.join(self.layout.commit_file);
        let metadata = if_found(path.symlink_metadata()).during("read", &path)?;
        if !metadata.is_some_and(|found| found.is_file() && found.len() <= text.len() as u64) {
            return Ok(false);
        }
        // A crash may have cut it short, or left zeros.
        let bytes = fs::read(&path).during("read", &path)?;
        Ok(bytes
            .into_iter()
            .zip(text.bytes())
            .all(|(found, written)| found == written || found == 0))
    }

    fn bad(&self, reason: &str) -> Error {
        Error::BadTarget { path: self.path.clone(), reason: reason.to_owned() }
    }
}

/// Follows the links in the part of an absolute path that exists.
fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolve(parent).join(name),
        None => path.to_owned(),
    })
}
