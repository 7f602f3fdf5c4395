//! The file systems under ebbdb. Only what the `ebbdb` crate re-exports is a stable interface.
#![warn(missing_docs)]

mod volume;

pub use volume::{File, FileLock, FileSystem, LockMode, Mount, Turn, Volume, Work};
