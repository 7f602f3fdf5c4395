//! A bounded cache of descriptors for tables and blob files: the role of LevelDB's `TableCache`.
//!
//! Nothing outside holds a descriptor: a read borrows it under the file's own lock. So the bound
//! holds whatever iterators live, and closing the database closes every file. The lock order is
//! a descriptor's `opening`, `openers`, the ring, then a descriptor's `file`.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex, RwLock, RwLockReadGuard};

use super::descriptors::{DescriptorBudget, DescriptorCache};
use super::directory::NamedFile;
use super::names::FileName;
use super::obsolete::FileRef;
use super::{Env, ReadError, ReadResult, ReadTier};
use crate::encryption::Opener;
use crate::error::{Error, Result};
use crate::options::Config;

/// Descriptors set aside for locks, WALs, manifests and files being written.
const RESERVED: usize = 14;
/// And for each further job of a compaction: a table and a blob file.
const RESERVED_PER_JOB: usize = 2;

/// Longer reads, with their checksum and decompression, would hold up a runtime worker.
const INLINE_READ_BYTES_MAX: usize = 256 << 10;

#[derive(Debug)]
struct Descriptor {
    name: FileName,
    file: RwLock<Option<NamedFile>>,
    /// Held by the thread that is opening it.
    opening: Mutex<()>,
    used: AtomicBool,
}

#[derive(Debug)]
pub(crate) struct OpenFiles {
    /// How many files are being opened. Each has a place in the ring set aside.
    openers: Mutex<usize>,
    opened: Condvar,
    ring: Mutex<VecDeque<Arc<Descriptor>>>,
    count: AtomicUsize,
    capacity: usize,
}

impl OpenFiles {
    pub fn new(config: &Config, budget: &DescriptorBudget) -> Arc<Self> {
        let reserved = RESERVED + RESERVED_PER_JOB * (config.compaction_jobs - 1);
        let files = Arc::new(Self {
            openers: Mutex::new(0),
            opened: Condvar::new(),
            ring: Mutex::default(),
            count: AtomicUsize::new(0),
            capacity: config.open_files_max.saturating_sub(reserved).max(1),
        });
        budget.add_cache(Arc::<Self>::downgrade(&files));
        files
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn close(&self, name: FileName) {
        self.close_if(|open| open == name);
    }

    pub fn close_all(&self) {
        self.close_if(|_| true);
    }

    pub fn close_if(&self, matches: impl Fn(FileName) -> bool) {
        let mut ring = self.ring.lock();
        ring.retain(|open| !matches(open.name) || open.file.write().take().is_none());
        self.count.store(ring.len(), Relaxed);
    }

    fn open<'a>(
        &self,
        wanted: &'a Arc<Descriptor>,
        env: &Env,
    ) -> Result<RwLockReadGuard<'a, Option<NamedFile>>> {
        let _opening = wanted.opening.lock();
        if let Some(open) = Some(wanted.file.read()).filter(|file| file.is_some()) {
            return Ok(open);
        }
        let place = self.take_place();
        let file = env.directory.open(&wanted.name.text())?;
        Ok(place.fill(wanted, file))
    }

    fn take_place(&self) -> Place<'_> {
        let mut openers = self.openers.lock();
        self.opened.wait_while(&mut openers, |openers| *openers >= self.capacity);
        if self.count() + *openers >= self.capacity {
            self.close_one();
        }
        *openers += 1;
        Place(self)
    }
}

/// Room in the ring for a file that is being opened.
struct Place<'a>(&'a OpenFiles);

impl Place<'_> {
    fn fill(
        self,
        wanted: &Arc<Descriptor>,
        file: NamedFile,
    ) -> RwLockReadGuard<'_, Option<NamedFile>> {
        let files = std::mem::ManuallyDrop::new(self).0;
        let (mut openers, mut ring) = (files.openers.lock(), files.ring.lock());
        *wanted.file.write() = Some(file);
        ring.push_back(Arc::clone(wanted));
        files.count.store(ring.len(), Relaxed);
        *openers -= 1;
        files.opened.notify_one();
        wanted.file.read()
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        *self.0.openers.lock() -= 1;
        self.0.opened.notify_one();
    }
}

impl DescriptorCache for OpenFiles {
    fn len(&self) -> usize {
        self.count()
    }

    /// Closes a file that has not been read lately, chosen by the CLOCK algorithm.
    fn close_one(&self) {
        let mut ring = self.ring.lock();
        for _ in 0..ring.len() {
            if ring[0].used.swap(false, Relaxed) {
                ring.rotate_left(1);
            } else {
                break;
            }
        }
        ring.pop_front().inspect(|oldest| *oldest.file.write() = None);
        self.count.store(ring.len(), Relaxed);
    }
}

/// A finished table or blob file. A read opens it if its descriptor is not cached.
#[derive(Debug)]
pub(crate) struct StoredFile {
    pub file_ref: FileRef,
    pub size: u64,
    pub opener: Opener,
    descriptor: Arc<Descriptor>,
}

impl StoredFile {
    pub fn new(file_ref: FileRef, size: u64) -> Self {
        let descriptor = Descriptor {
            name: file_ref.name,
            file: RwLock::new(None),
            opening: Mutex::new(()),
            used: AtomicBool::new(false),
        };
        Self { file_ref, size, opener: Opener::default(), descriptor: Arc::new(descriptor) }
    }

    #[inline]
    pub fn env(&self) -> &Arc<Env> {
        &self.file_ref.env
    }

    pub fn path(&self) -> PathBuf {
        self.env().directory.path_of(&self.file_ref.name.text())
    }

    pub fn damaged(&self, offset: u64, reason: impl Into<String>) -> Error {
        Error::corruption(&self.path(), offset, reason)
    }

    pub fn check_size(&self) -> Result<()> {
        match self.with_file(NamedFile::size)? {
            found if found == self.size => Ok(()),
            found => Err(self.damaged(
                found.min(self.size),
                format!("it has {found} bytes instead of {}", self.size),
            )),
        }
    }

    /// Reads `len` bytes into the front of `buffer`, which grows if it must and never shrinks.
    pub fn read(
        &self,
        buffer: &mut Vec<u8>,
        offset: u64,
        len: usize,
        tier: ReadTier,
    ) -> ReadResult<()> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.size) {
            return Err(self
                .damaged(offset.min(self.size), "a block lies outside the file")
                .into());
        }
        if tier == ReadTier::Memory || tier == ReadTier::PageCache && len > INLINE_READ_BYTES_MAX {
            return Err(ReadError::WouldBlock);
        }
        if buffer.len() < len {
            *buffer = vec![0; len];
        }
        let buffer = &mut buffer[..len];
        if !self.descriptor.used.load(Relaxed) {
            self.descriptor.used.store(true, Relaxed);
        }
        if tier == ReadTier::Disk {
            return Ok(self.with_file(|file| file.read_at(buffer, offset))?);
        }
        match self.descriptor.file.try_read().as_deref() {
            Some(Some(open)) if open.file.read_cached_at(buffer, offset) => Ok(()),
            _ => Err(ReadError::WouldBlock),
        }
    }

    fn with_file<T>(&self, use_file: impl FnOnce(&NamedFile) -> Result<T>) -> Result<T> {
        let mut guard = self.descriptor.file.read();
        if guard.is_none() {
            drop(guard);
            guard = self.env().open_files.open(&self.descriptor, self.env())?;
        }
        use_file(guard.as_ref().expect("the file was opened under the ring's lock"))
    }
}
