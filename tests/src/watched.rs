//! A file system that shows each call to the test first, on the thread that makes it.
//!
//! Holds stop work between jobs. This can stop, fail or panic inside one, on either file system.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, io};

use ebbdb_io::{File, FileLock, FileSystem, LockMode, Mount, Turn, Volume, Work};
use parking_lot::Mutex;

use crate::{has_extension, until};

/// A kind of file system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Create,
    Open,
    Remove,
    Rename,
    Lock,
    Read,
    /// A read from the page cache. Failing it means that the bytes are not there.
    ReadCached,
    /// A write of this many bytes. Failing it writes the first half.
    Write(usize),
    Resize,
    Sync,
    SyncDir,
    Other,
}

type Hook = Arc<dyn Fn(Call, &Path) -> io::Result<()> + Send + Sync>;

/// The test's side of a [`Watched`] file system. It has one hook at a time.
#[derive(Clone, Default)]
pub struct Watch(Arc<Shared>);

#[derive(Default)]
struct Shared {
    hook: Mutex<Option<Hook>>,
    open_files: AtomicUsize,
    open_files_peak: AtomicUsize,
    suspended: Mutex<Duration>,
}

impl Watch {
    pub fn over<F: FileSystem>(&self, inner: F) -> Watched<F> {
        Watched { inner, watch: self.clone() }
    }

    /// Calls `hook` before each call, which fails if the hook does.
    pub fn set(&self, hook: impl Fn(Call, &Path) -> io::Result<()> + Send + Sync + 'static) {
        *self.0.hook.lock() = Some(Arc::new(hook));
    }

    pub fn clear(&self) {
        *self.0.hook.lock() = None;
    }

    /// Fails the chosen calls on files with that extension as a full disk would, and counts them.
    pub fn fail(&self, extension: &'static str, chosen: fn(Call) -> bool) -> Counter {
        let failures = Counter::default();
        let counter = failures.clone();
        self.set(move |call, path| {
            if chosen(call) && has_extension(path, extension) {
                counter.add();
                return Err(io::ErrorKind::StorageFull.into());
            }
            Ok(())
        });
        failures
    }

    /// Blocks the thread of the first chosen call on a file with that extension.
    pub fn trap(&self, extension: &'static str, chosen: fn(Call) -> bool) -> Trap {
        let (release, released) = mpsc::channel();
        let released = Mutex::new(released);
        let sprung = Arc::new(AtomicBool::new(false));
        let trap = Trap { sprung: sprung.clone(), _release: release };
        self.set(move |call, path| {
            if chosen(call) && has_extension(path, extension) && !sprung.swap(true, SeqCst) {
                released.lock().recv().unwrap_err();
            }
            Ok(())
        });
        trap
    }

    /// As if the machine had slept, which `Instant` does not count.
    pub fn suspend_for(&self, time: Duration) {
        *self.0.suspended.lock() += time;
    }

    /// The most files that were open at once, lock files aside.
    pub fn open_files_peak(&self) -> usize {
        self.0.open_files_peak.load(SeqCst)
    }

    fn see(&self, call: Call, path: &Path) -> io::Result<()> {
        let hook = self.0.hook.lock().clone();
        hook.map_or(Ok(()), |hook| hook(call, path))
    }

    fn adopt(&self, inner: Box<dyn File>, path: &Path) -> Box<dyn File> {
        let open = self.0.open_files.fetch_add(1, SeqCst) + 1;
        self.0.open_files_peak.fetch_max(open, SeqCst);
        Box::new(WatchedFile { inner, path: path.to_owned(), watch: self.clone() })
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Watch")
    }
}

impl Call {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Write(_))
    }

    pub fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::ReadCached)
    }

    pub fn is_sync(self) -> bool {
        self == Self::Sync
    }
}

/// A count that hooks and tests share.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Adds one, and returns the count before that.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Keeps a thread inside a file operation until it is dropped.
#[derive(Debug)]
pub struct Trap {
    sprung: Arc<AtomicBool>,
    _release: mpsc::Sender<()>,
}

impl Trap {
    pub async fn sprung(&self) {
        until("the call is made", || self.sprung.load(SeqCst)).await;
    }
}

/// A file system under a [`Watch`].
#[derive(Clone, Debug)]
pub struct Watched<F> {
    inner: F,
    watch: Watch,
}

impl<F: FileSystem> FileSystem for Watched<F> {}

impl<F: FileSystem> Mount for Watched<F> {
    fn mount(&self) -> Arc<dyn Volume> {
        Arc::new(Watched { inner: self.inner.mount(), watch: self.watch.clone() })
    }
}

impl Volume for Watched<Arc<dyn Volume>> {
    fn identity(&self) -> u64 {
        self.inner.identity()
    }

    fn blocks(&self) -> bool {
        self.inner.blocks()
    }

    fn turn(&self, work: Work) -> Option<Turn> {
        self.inner.turn(work)
    }

    fn open_file_limit(&self) -> Option<u64> {
        self.inner.open_file_limit()
    }

    fn since_epoch(&self, instant: std::time::Instant) -> Duration {
        self.inner.since_epoch(instant)
    }

    fn time_suspended(&self) -> Duration {
        *self.watch.0.suspended.lock()
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        self.inner.absolute(path)
    }

    fn canonical(&self, dir: &Path) -> io::Result<PathBuf> {
        self.watch.see(Call::Other, dir)?;
        self.inner.canonical(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.watch.see(Call::Create, dir)?;
        self.inner.create_dir(dir)
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        self.watch.see(Call::Remove, dir)?;
        self.inner.remove_dir(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.watch.see(Call::Other, dir)?;
        self.inner.list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.watch.see(Call::SyncDir, dir)?;
        self.inner.sync_dir(dir)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.watch.see(Call::Create, path)?;
        Ok(self.watch.adopt(self.inner.create(path)?, path))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.watch.see(Call::Open, path)?;
        Ok(self.watch.adopt(self.inner.open(path)?, path))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.watch.see(Call::Remove, path)?;
        self.inner.remove(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.watch.see(Call::Rename, to)?;
        self.inner.rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.watch.see(Call::Create, to)?;
        self.inner.hard_link(from, to)
    }

    fn try_lock(&self, path: &Path, mode: LockMode) -> io::Result<Option<Box<dyn FileLock>>> {
        self.watch.see(Call::Lock, path)?;
        self.inner.try_lock(path, mode)
    }
}

#[derive(Debug)]
struct WatchedFile {
    inner: Box<dyn File>,
    /// The name under which it was opened.
    path: PathBuf,
    watch: Watch,
}

impl Drop for WatchedFile {
    fn drop(&mut self) {
        self.watch.0.open_files.fetch_sub(1, SeqCst);
    }
}

impl File for WatchedFile {
    fn size(&self) -> io::Result<u64> {
        self.watch.see(Call::Other, &self.path)?;
        self.inner.size()
    }

    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        self.watch.see(Call::Read, &self.path)?;
        self.inner.read_at(buf, offset)
    }

    fn read_cached_at(&self, buf: &mut [u8], offset: u64) -> bool {
        self.watch.see(Call::ReadCached, &self.path).is_ok()
            && self.inner.read_cached_at(buf, offset)
    }

    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<()> {
        let verdict = self.watch.see(Call::Write(buf.len()), &self.path);
        let len = if verdict.is_ok() { buf.len() } else { buf.len() / 2 };
        self.inner.write_at(&buf[..len], offset).and(verdict)
    }

    fn preallocate(&self, size: u64) -> io::Result<()> {
        self.watch.see(Call::Resize, &self.path)?;
        self.inner.preallocate(size)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.watch.see(Call::Resize, &self.path)?;
        self.inner.truncate(size)
    }

    fn start_writeback(&self, offset: u64, len: u64) {
        if self.watch.see(Call::Other, &self.path).is_ok() {
            self.inner.start_writeback(offset, len);
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.watch.see(Call::Sync, &self.path)?;
        self.inner.sync()
    }
}
