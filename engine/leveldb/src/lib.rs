//! Imports a LevelDB directory into ebbdb, and exports one. It needs no LevelDB library.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! # let [first, old, new] = ["first", "old", "new"].map(|name| dir.path().join(name));
//! let db = ebbdb::Db::open(first).await?;
//! db.put("k", "v").await?;
//! ebbdb_leveldb::export(&db, &old).await?;
//!
//! assert_eq!(ebbdb_leveldb::import(&old, &new).await?.pairs, 1);
//! assert_eq!(ebbdb::Db::open(new).await?.get("k").await?.unwrap(), "v");
//! # Ok(()) }
//! ```
#![warn(missing_docs)]

// Imports point down this list.
mod export;
#[cfg(fuzzing)]
pub mod fuzzing;
mod import;

mod source;
mod staging;

mod claim;
mod target;

mod disk;
mod format;
mod pool;

mod error;

use std::fmt;
use std::path::PathBuf;

pub use crate::error::{Error, Result};
pub use crate::export::{export, export_with};
pub use crate::import::{import, import_with, import_with_options};

/// What an import or an export has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The number of pairs in the new database.
    pub pairs: u64,
    /// What its user should know about it.
    pub warnings: Vec<Warning>,
}

/// Something about a source that did not stop its import.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// The source has a custom comparator. The new database is in bytewise order.
    #[non_exhaustive]
    Comparator {
        /// The comparator's name.
        name: String,
    },
    /// A crash has cut the last record of a file short. It is left out, as LevelDB does.
    #[non_exhaustive]
    TornTail {
        /// The log or manifest.
        file: PathBuf,
        /// Where the record begins.
        offset: u64,
    },
    /// The log that the manifest names is not there. LevelDB opens such a directory too.
    #[non_exhaustive]
    MissingLog {
        /// The log.
        file: PathBuf,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Comparator { name } => write!(
                f,
                "the source is ordered by {name:?}, but the new database is in bytewise order"
            ),
            Self::TornTail { file, offset } => write!(
                f,
                "{} ends inside the record at byte {offset}, which is left out",
                file.display()
            ),
            Self::MissingLog { file } => {
                write!(f, "{} is missing, and with it any writes that it held", file.display())
            }
        }
    }
}
