//! Where a new database goes. It is built beside that place, so it is there whole or not at all.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub path: PathBuf,
    pub workshop: PathBuf,
}

impl Target {
    /// Checks that nothing is at `path`, but for an empty directory.
    pub fn new(path: &Path, workshop_suffix: &str) -> Result<Self> {
        let bad =
            |reason: &str| Error::BadTarget { path: path.to_owned(), reason: reason.to_owned() };
        match fs::read_dir(path).map(|mut entries| entries.next().is_none()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Ok(true) => {}
            Ok(false) => return Err(bad("it exists, and is not empty")),
            Err(error) => return Err(error).during("create", path),
        }
        let resolved = resolve(&std::path::absolute(path).during("resolve", path)?);
        let mut name =
            resolved.file_name().ok_or_else(|| bad("the path does not end in a name"))?.to_owned();
        name.push(workshop_suffix);
        Ok(Self { workshop: resolved.with_file_name(name), path: resolved })
    }

    pub fn check_outside(&self, source: &Path) -> Result<()> {
        if self.path.starts_with(fs::canonicalize(source).during("resolve", source)?) {
            return Err(Error::BadTarget {
                path: self.path.clone(),
                reason: "it lies inside the source".to_owned(),
            });
        }
        Ok(())
    }
}

/// Follows the links in the part of an absolute path that exists.
fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolve(parent).join(name),
        None => path.to_owned(),
    })
}
