//! File names, and file operations whose errors name the path.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use ebbdb_io::{File, FileLock, LockMode, Volume};

use crate::error::{Error, IoContext, Result};

pub(crate) const MANIFEST: &str = "MANIFEST.ebb";
pub(crate) const NEW_MANIFEST: &str = "MANIFEST.ebb-new";
pub(crate) const LOCK: &str = "LOCK.ebb";
/// Read-only opens share a lock on this file, which keeps the writer from deleting.
pub(crate) const READERS: &str = "READERS.ebb";

const COPY_BYTES: u64 = 1 << 20;

/// The number in a file's name. No two files of a database ever have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId(pub u64);

impl FileId {
    /// The initial value of the checksum of what is stored at `offset` in this file.
    #[inline]
    pub fn salt(self, offset: u64) -> u32 {
        let place = self.0.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(offset);
        (place ^ place >> 32) as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    Log,
    Table,
    Values,
}

impl FileKind {
    const ALL: [Self; 3] = [Self::Log, Self::Table, Self::Values];

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "ebl",
            Self::Table => "ebt",
            Self::Values => "ebv",
        }
    }

    pub fn named(self, id: FileId) -> FileName {
        FileName { id, kind: self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileName {
    pub id: FileId,
    pub kind: FileKind,
}

impl FileName {
    /// Accepts only what `text` gives: any other file is someone else's.
    pub fn parse(text: &OsStr) -> Option<Self> {
        let (number, _) = text.to_str()?.split_once('.')?;
        let id = FileId(number.parse().ok().filter(|id| *id < 1 << 47)?);
        FileKind::ALL.map(|kind| kind.named(id)).into_iter().find(|name| *text == *name.text())
    }

    pub fn text(self) -> String {
        format!("{:06}.{}", self.id.0, self.kind.extension())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Directory {
    pub volume: Arc<dyn Volume>,
    pub path: PathBuf,
}

impl Directory {
    pub fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn list(&self) -> Result<Vec<OsString>> {
        self.volume.list(&self.path).during("list", &self.path)
    }

    pub fn numbered_files(&self) -> Result<Vec<FileName>> {
        Ok(self.list()?.iter().filter_map(|name| FileName::parse(name)).collect())
    }

    pub fn sync(&self) -> Result<()> {
        self.volume.sync_dir(&self.path).during("sync", &self.path)
    }

    pub fn create(&self, name: &str) -> Result<NamedFile> {
        let path = self.path_of(name);
        Ok(NamedFile { file: self.volume.create(&path).during("create", &path)?, path })
    }

    /// Opens a file that the database needs, so a missing one is damage.
    pub fn open(&self, name: &str) -> Result<NamedFile> {
        let path = self.path_of(name);
        match self.volume.open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(Error::corruption(&path, 0, "the file is missing"))
            }
            opened => Ok(NamedFile { file: opened.during("open", &path)?, path }),
        }
    }

    /// `None` if someone else holds the lock.
    pub fn try_lock(&self, name: &str, mode: LockMode) -> Result<Option<Box<dyn FileLock>>> {
        let path = self.path_of(name);
        self.volume.try_lock(&path, mode).during("lock", &path)
    }

    /// As `try_lock`, for a lock that only one may hold and nobody waits for.
    pub fn lock(&self, name: &str) -> Result<Box<dyn FileLock>> {
        self.try_lock(name, LockMode::Exclusive)?
            .ok_or_else(|| Error::Locked { path: self.path.clone() })
    }

    /// Removes a database's files, but for the locks.
    pub fn remove_database(&self) -> Result<()> {
        // Without its manifest, what an interruption leaves can never pass for a database.
        self.remove(MANIFEST)?;
        self.sync()?;
        self.numbered_files()?.into_iter().try_for_each(|name| self.remove(&name.text()))?;
        self.remove(NEW_MANIFEST)
    }

    pub fn remove_locks_and_self(&self) -> Result<()> {
        self.remove(READERS)?;
        self.remove(LOCK)?;
        self.sync()?;
        // It stays if it holds someone else's files, or is a mount point.
        let _ = self.volume.remove_dir(&self.path);
        Ok(())
    }

    /// Gives `target` a hard link to a file or else a durable copy, between whose pieces `proceed` is asked.
    pub fn link_or_copy(
        &self,
        name: &str,
        target: &Self,
        proceed: impl Fn() -> Result<()>,
    ) -> Result<()> {
        proceed()?;
        // Links fail across file systems, and on some that have none.
        if self.volume.hard_link(&self.path_of(name), &target.path_of(name)).is_ok() {
            return Ok(());
        }
        let (file, copy, mut buffer) = (self.open(name)?, target.create(name)?, Vec::new());
        let size = file.size()?;
        for offset in (0..size).step_by(COPY_BYTES as usize) {
            proceed()?;
            buffer.resize(COPY_BYTES.min(size - offset) as usize, 0);
            file.read_at(&mut buffer, offset)?;
            copy.write_at(&buffer, offset)?;
        }
        copy.sync()
    }

    /// Removes a file if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path_of(name);
        match self.volume.remove(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.during("remove", &path),
        }
    }
}

#[derive(Debug)]
pub(crate) struct NamedFile {
    pub file: Box<dyn File>,
    pub path: PathBuf,
}

impl NamedFile {
    pub fn size(&self) -> Result<u64> {
        self.file.size().during("measure", &self.path)
    }

    /// Reads bytes that must be there, so a short file is damage.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self.file.read_at(buffer, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(Error::corruption(&self.path, offset, "the file is cut short"))
            }
            read => read.during("read", &self.path),
        }
    }

    #[inline]
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_at(bytes, offset).during("write", &self.path)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().during("sync", &self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_names_are_ours() {
        let parse = |text: &str| FileName::parse(text.as_ref());
        assert_eq!(parse("000012.ebt"), Some(FileKind::Table.named(FileId(12))));
        assert_eq!(parse("1234567.ebl"), Some(FileKind::Log.named(FileId(1_234_567))));
        for stray in ["12.ebt", "+00012.ebt", "0000012.ebt", "000012.ebt.bak", "000012.ldb", ".ebt"]
        {
            assert_eq!(parse(stray), None, "{stray}");
        }
    }
}
