//! A directory whose files are somewhere else.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use crate::{File, FileLock, FileSystem, Inode, LockMode, Mount, Turn, Volume, Work};

type Read = dyn Fn(&str, &mut [u8], u64) -> io::Result<()> + Send + Sync;

/// A file system of one directory, whose files a function reads. With it a database can be opened
/// read-only where it lies, as in a backup, without a copy on disk. Every path leads to that directory.
#[derive(Clone)]
pub struct ReadOnlyFs {
    sizes: Arc<BTreeMap<String, u64>>,
    read: Arc<Read>,
}

impl ReadOnlyFs {
    /// `files` are the names and sizes. `read(name, buffer, offset)` fills the buffer, and is never asked
    /// for bytes past the size. It runs on the blocking pool, and may block.
    pub fn new(
        files: impl IntoIterator<Item = (String, u64)>,
        read: impl Fn(&str, &mut [u8], u64) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { sizes: Arc::new(files.into_iter().collect()), read: Arc::new(read) }
    }
}

impl fmt::Debug for ReadOnlyFs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadOnlyFs").field("files", &self.sizes.len()).finish()
    }
}

impl FileSystem for ReadOnlyFs {}

impl Mount for ReadOnlyFs {
    fn mount(&self) -> Arc<dyn Volume> {
        Arc::new(self.clone())
    }
}

fn refused<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl Volume for ReadOnlyFs {
    /// Counts down from the top, where no other kind of volume is.
    fn identity(&self) -> u64 {
        !(Arc::as_ptr(&self.sizes).addr() as u64)
    }

    fn blocks(&self) -> bool {
        true
    }

    fn turn(&self, _: Work) -> Option<Turn> {
        None
    }

    fn open_file_limit(&self) -> Option<u64> {
        None
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    fn canonical(&self, dir: &Path) -> io::Result<PathBuf> {
        Ok(dir.to_owned())
    }

    fn open_dir(&self, _: &Path) -> io::Result<Arc<dyn Volume>> {
        Ok(self.mount())
    }

    fn inode(&self, path: &Path) -> io::Result<Inode> {
        let file = path.to_str().filter(|name| self.sizes.contains_key(*name));
        Ok(Inode(file.map_or(0, |name| xxh3_128(name.as_bytes()))))
    }

    fn free_bytes(&self) -> Option<u64> {
        None
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        refused()
    }

    fn remove_dir(&self, _: &Path) -> io::Result<()> {
        refused()
    }

    fn list(&self, _: &Path) -> io::Result<Vec<OsString>> {
        Ok(self.sizes.keys().map(OsString::from).collect())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn create(&self, _: &Path) -> io::Result<Box<dyn File>> {
        refused()
    }

    fn open_or_create(&self, _: &Path) -> io::Result<Box<dyn File>> {
        refused()
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let size = *self.sizes.get(name).ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(ReadOnlyFile { fs: self.clone(), name: name.to_owned(), size }))
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        refused()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        refused()
    }

    fn hard_link(&self, _: &Path, _: &Path) -> io::Result<()> {
        refused()
    }

    fn try_lock(&self, _: &Path, mode: LockMode) -> io::Result<Option<Box<dyn FileLock>>> {
        match mode {
            LockMode::Exclusive => refused(),
            LockMode::Shared => Err(ErrorKind::NotFound.into()),
        }
    }
}

#[derive(Debug)]
struct ReadOnlyFile {
    fs: ReadOnlyFs,
    name: String,
    size: u64,
}

impl File for ReadOnlyFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        if offset.saturating_add(buf.len() as u64) > self.size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        (self.fs.read)(&self.name, buf, offset)
    }

    fn read_cached_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        refused()
    }

    fn preallocate(&self, _: u64) -> io::Result<()> {
        refused()
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        refused()
    }

    fn start_writeback(&self, _: u64, _: u64) {}

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
