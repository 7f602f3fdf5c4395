//! Finds out what a directory holds, before anything is locked or changed.

use std::io::ErrorKind;
use std::path::Path;

use ebbdb_io::Volume;

use super::directory::Directory;
use super::names::{FileName, MANIFEST, RESTORING, UNFINISHED};
use crate::error::{Error, IoContext, Result};
use crate::options::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DirState {
    /// A directory with no database, though perhaps with other files.
    Free,
    Database,
    /// ebbdb's WALs or tables, without a manifest.
    Remains,
    /// What a checkpoint or an import has left, or is still writing.
    Unfinished,
    /// The same of a restore, which opens the database before it has finished.
    Restoring,
}

impl DirState {
    /// What it is to an open with `config`.
    pub fn seen_with(self, config: &Config) -> Self {
        if self == Self::Restoring && config.is_restoring { Self::Database } else { self }
    }
}

/// Classifies a directory by the names in it. Fails if it belongs to another storage engine.
pub(crate) fn survey(directory: &Directory) -> Result<DirState> {
    let names = directory.list()?;
    if names.iter().any(|name| name == RESTORING) {
        return Ok(DirState::Restoring);
    }
    if names.iter().any(|name| name == MANIFEST) {
        return Ok(DirState::Database);
    }
    if names.iter().any(|name| name == UNFINISHED) {
        return Ok(DirState::Unfinished);
    }
    if names.iter().any(|name| FileName::parse(name).is_some()) {
        return Ok(DirState::Remains);
    }
    let names: Vec<_> = names.iter().filter_map(|name| name.to_str()).collect();
    let Some(engine) = other_engine(&names) else { return Ok(DirState::Free) };
    let remedy = if engine == "LevelDB" { "with `ebbdb import-leveldb`" } else { "yourself" };
    let reason = format!(
        "it holds a {engine} database, which ebbdb cannot open; use another directory, and copy the data over {remedy}"
    );
    Err(Error::Incompatible { path: directory.path.clone(), reason })
}

fn other_engine(names: &[&str]) -> Option<&'static str> {
    let has = |wanted| names.contains(&wanted);
    let has_numbered = |prefix, suffix| {
        let numbers =
            names.iter().filter_map(|name| name.strip_prefix(prefix)?.strip_suffix(suffix));
        numbers
            .into_iter()
            .any(|number| number.len() >= 6 && number.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let has_manifest = has("CURRENT") || has_numbered("MANIFEST-", "");
    [
        ("Pebble", names.iter().any(|name| name.starts_with("marker.manifest."))),
        ("RocksDB", has_manifest && (has("IDENTITY") || has_numbered("OPTIONS-", ""))),
        ("LevelDB", has_manifest || has_numbered("", ".ldb") || has_numbered("", ".sst")),
        ("fjall", has("version") && (has("keyspaces") || has("partitions"))),
        ("sled", has("conf") && has("db")),
        ("LMDB", has("data.mdb")),
    ]
    .into_iter()
    .find_map(|(engine, found)| found.then_some(engine))
}

pub(crate) fn missing_manifest(directory: &Directory) -> Error {
    let reason = "the manifest is missing, but logs or tables remain; restore it, or repair or destroy the database";
    Error::corruption(&directory.path_of(MANIFEST), 0, reason)
}

pub(crate) fn unfinished(directory: &Directory) -> Error {
    let reason =
        "it holds an unfinished checkpoint or import, or an unfinished restore; run that again, or destroy it".to_owned();
    Error::Incompatible { path: directory.path.clone(), reason }
}

/// Syncs every directory above `path`, not only those just created: an earlier attempt may have
/// created any of them and crashed before its sync.
pub(crate) fn sync_ancestors(volume: &dyn Volume, path: &Path) -> Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    for ancestor in path.ancestors().skip(1) {
        match volume.sync_dir(ancestor) {
            // We cannot have created anything in such a directory.
            Err(error)
                if matches!(
                    error.kind(),
                    PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported
                ) => {}
            synced => synced.during("sync", ancestor)?,
        }
    }
    Ok(())
}
