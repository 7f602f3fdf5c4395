//! The engines behind one interface, with like settings.
//!
//! Every engine gets 256 MiB and Bloom filters, and hands each write to the operating system
//! before it answers (or syncs it, in the synced rows). All else is the engine's default.

mod c_api;
pub mod c_store;
pub mod ebb;
#[cfg(feature = "fjall")]
pub mod fjall;
#[cfg(feature = "lmdb")]
pub mod lmdb;
#[cfg(feature = "surrealkv")]
pub mod surreal;

use std::{path::Path, time::Duration};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::data::Pair;

const PEER_MEMTABLE_BYTES: usize = 32 << 20;
const PEER_CACHE_BYTES: usize = 192 << 20;
const PEER_BLOOM_BITS: u8 = 10;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Ebbdb,
    Leveldb,
    Rocksdb,
    Fjall,
    Surrealkv,
    /// A B-tree in mapped memory, with no checksums or compression: the ceiling for reads, not a peer.
    Lmdb,
    /// ebbdb with encryption at rest. It runs only when it is named.
    Encrypted,
}

impl Engine {
    pub const ALL: [Self; 6] =
        [Self::Ebbdb, Self::Leveldb, Self::Rocksdb, Self::Fjall, Self::Surrealkv, Self::Lmdb];

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Ebbdb | Self::Lmdb | Self::Encrypted)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ebbdb => "ebbdb",
            Self::Leveldb => "LevelDB",
            Self::Rocksdb => "RocksDB",
            Self::Fjall => "fjall",
            Self::Surrealkv => "SurrealKV",
            Self::Lmdb => "LMDB",
            Self::Encrypted => "encrypted",
        }
    }

    /// The name on the command line.
    pub fn id(self) -> String {
        self.name().to_lowercase()
    }

    /// The version that would run, or why the engine is missing.
    pub fn version(self) -> Result<String> {
        let compiled_in = |present: bool, version: &str| {
            ensure!(present, "built without `--features {}`", self.id());
            Ok(version.to_owned())
        };
        match self {
            Self::Ebbdb => Ok(env!("CARGO_PKG_VERSION").to_owned()),
            Self::Encrypted => {
                ensure!(cfg!(feature = "at-rest"), "built without `--features at-rest`");
                Self::Ebbdb.version()
            }
            Self::Leveldb => c_api::leveldb_version(),
            Self::Rocksdb => c_api::rocksdb_version(),
            Self::Fjall => compiled_in(cfg!(feature = "fjall"), "3.1.13"),
            Self::Surrealkv => compiled_in(cfg!(feature = "surrealkv"), "1.2.0"),
            Self::Lmdb => compiled_in(cfg!(feature = "lmdb"), "by heed 0.22.0"),
        }
    }
}

/// When a write is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Once the operating system has it.
    Process,
    /// Once the disk has it.
    Sync,
}

/// Where a scan begins.
#[derive(Clone, Copy, Debug)]
pub enum Start<'a> {
    First,
    At(&'a [u8]),
    /// At the last key, going backwards.
    Last,
}

/// What a close that abandons background work took.
#[derive(Debug)]
pub struct QuickClose {
    pub log_sync: Duration,
    pub close: Duration,
}

/// Sees each entry of a scan, and says whether to go on.
pub trait Visitor: FnMut(&[u8], &[u8]) -> Result<bool> + Send {}
impl<F: FnMut(&[u8], &[u8]) -> Result<bool> + Send> Visitor for F {}

/// Judges the answer to a get, which the engine lends without a copy if it can.
pub trait Check: FnOnce(Option<&[u8]>) -> Result<()> + Send {}
impl<F: FnOnce(Option<&[u8]>) -> Result<()> + Send> Check for F {}

/// A future that a task can await.
pub trait Call<T = ()>: Future<Output = Result<T>> + Send {}
impl<T, F: Future<Output = Result<T>> + Send> Call<T> for F {}

/// An open database. A blocking call does all its work in its future's first poll.
pub trait Store: Clone + Send + Sync + 'static {
    const WRITES_BLOCK: bool;
    const READS_BLOCK: bool;

    fn open(directory: &Path, durability: Durability) -> impl Call<Self>;
    fn put(&self, key: &[u8], value: &[u8]) -> impl Call;
    /// A put that waits for the disk, whatever the database was opened with.
    fn put_synced(&self, key: &[u8], value: &[u8]) -> impl Call;
    fn put_batch(&self, pairs: &[Pair]) -> impl Call;
    fn delete(&self, key: &[u8]) -> impl Call;
    fn get(&self, key: &[u8], check: impl Check) -> impl Call;

    /// Makes the writes so far durable. Only ebbdb is asked to.
    fn sync(&self) -> impl Call {
        async { bail!("this engine has no `sync`") }
    }

    /// Scans with a new iterator of the engine's fastest kind.
    fn scan(&self, start: Start<'_>, visit: impl Visitor) -> impl Call;

    /// Scans everything through a `Stream`, if the engine has one.
    fn stream(&self, visit: impl Visitor) -> impl Call {
        self.scan(Start::First, visit)
    }

    /// Moves what is in the memtable after a reopen into tables. Most engines leave nothing there.
    fn flush_recovered(&self) -> impl Call {
        async { Ok(()) }
    }

    /// How long writes have been held back since the open. Only ebbdb is asked.
    fn stall_time(&self) -> Option<Duration> {
        None
    }

    /// Closes the database. `self` must be the last clone.
    fn close(self) -> impl Call;

    /// Closes without waiting for background work, if the engine offers that.
    fn close_quickly(self) -> impl Call<Option<QuickClose>> {
        async { self.close().await.map(|()| None) }
    }
}
