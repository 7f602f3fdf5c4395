//! Places to keep a database, which a test can open again and again.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ebbdb::{Db, Options, OsFs, Result, SimFs};
use ebbdb_io::{Gated, LockMode, Mount};
use tempfile::TempDir;

use crate::{LOCK, MANIFEST, Spy, dir_image, has_extension, small};

/// A temporary directory on the real file system.
#[derive(Debug)]
pub struct Disk {
    /// Holds work on the databases that [`Disk::open`] returns.
    pub gate: Gated<OsFs>,
    pub spy: Spy,
    path: PathBuf,
    root: TempDir,
}

impl Disk {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let path = fs::canonicalize(root.path()).unwrap().join("db");
        Self { gate: Gated::new(OsFs), spy: Spy::default(), path, root }
    }

    /// The database's directory, which does not exist at first.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directory above the database's.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Opens with [`small`] options.
    pub async fn open(&self) -> Db {
        self.open_with(small()).await
    }

    pub async fn open_with(&self, options: Options) -> Db {
        self.try_open(options).await.unwrap()
    }

    pub async fn try_open(&self, options: Options) -> Result<Db> {
        Db::open_with(&self.path, options.file_system(self.spy.over(self.gate.clone()))).await
    }

    /// Whether another process would find the directory locked.
    pub fn is_locked(&self) -> bool {
        let lock = OsFs.mount().try_lock(&self.path.join(LOCK), LockMode::Exclusive);
        lock.unwrap().is_none()
    }

    /// A copy of the files. Taken from an open, idle database, it is what `kill -9` would leave.
    pub fn copy(&self) -> Self {
        let copy = Self::new();
        fs::create_dir(copy.path()).unwrap();
        for (name, bytes) in dir_image(self.path()) {
            fs::write(copy.path().join(name), bytes).unwrap();
        }
        copy
    }
}

impl Default for Disk {
    fn default() -> Self {
        Self::new()
    }
}

/// A directory on a simulated file system.
#[derive(Clone, Debug)]
pub struct Sim {
    pub fs: SimFs,
    pub spy: Spy,
}

impl Sim {
    pub const PATH: &str = "/db";

    pub fn new(seed: u64) -> Self {
        Self { fs: SimFs::new(seed), spy: Spy::default() }
    }

    /// Opens with [`small`] options.
    pub async fn open(&self) -> Db {
        self.open_with(small()).await
    }

    pub async fn open_with(&self, options: Options) -> Db {
        self.try_open(options).await.unwrap()
    }

    pub async fn try_open(&self, options: Options) -> Result<Db> {
        Db::open_with(Self::PATH, options.file_system(self.spy.over(self.fs.clone()))).await
    }

    /// A copy of the files, as a process crash would leave them now, without holds or faults.
    pub fn fork(&self, seed: u64) -> Self {
        Self { fs: self.fs.fork(seed), spy: Spy::default() }
    }

    /// The files with that extension, sorted.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        self.fs.files().into_iter().filter(|path| has_extension(path, extension)).collect()
    }

    /// The contents of each file.
    pub fn image(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        self.fs
            .files()
            .into_iter()
            .map(|path| (path.clone(), self.fs.read(path).unwrap()))
            .collect()
    }

    /// `options`, for calls that take a path.
    pub fn on(&self, options: Options) -> Options {
        options.file_system(self.fs.clone())
    }

    pub fn manifest() -> PathBuf {
        Path::new(Self::PATH).join(MANIFEST)
    }
}
