//! File operations whose errors name the path, and syncs that work on every system.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use crate::error::{IoContext, Result};

/// Turns "not found" into `None`.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn list(directory: &Path) -> Result<Vec<OsString>> {
    let entries = fs::read_dir(directory).during("list", directory)?;
    entries.map(|entry| Ok(entry.during("list", directory)?.file_name())).collect()
}

/// Removes a file if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    if_found(fs::remove_file(path)).map(drop).during("remove", path)
}

/// Creates a file with durable contents. Its name is durable once its directory is synced.
pub(crate) fn write_new(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = File::create_new(path).during("create", path)?;
    file.write_all(bytes).and_then(|()| sync(&file)).during("write", path)
}

pub(crate) fn sync_directory(path: &Path) -> Result<()> {
    let mut options = File::options();
    options.read(true);
    #[cfg(windows)]
    {
        // Windows opens a directory only with this flag, and flushes only a handle that may write.
        const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
        use std::os::windows::fs::OpenOptionsExt;
        options.write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    }
    match options.open(path).and_then(|directory| sync(&directory)) {
        Err(error) if is_unsupported(&error) || is_not_ours(&error) => Ok(()),
        synced => synced.during("sync", path),
    }
}

fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // There `sync_all` is `F_FULLFSYNC`, which SMB, WebDAV and other file systems lack.
        #[cfg(target_vendor = "apple")]
        Err(error) if is_unsupported(&error) => {
            Ok(rustix::io::retry_on_intr(|| rustix::fs::fsync(file))?)
        }
        synced => synced,
    }
}

/// Whether the file system has no such call.
fn is_unsupported(error: &io::Error) -> bool {
    #[cfg(unix)]
    const CODES: [i32; 2] = [libc::ENOTSUP, libc::ENOTTY];
    /// `ERROR_INVALID_FUNCTION` and `ERROR_NOT_SUPPORTED`.
    #[cfg(not(unix))]
    const CODES: [i32; 2] = [1, 50];
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported)
        || error.raw_os_error().is_some_and(|code| CODES.contains(&code))
}

/// Whether this is a directory in which we cannot have created anything.
fn is_not_ours(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}

/// Whether the modes of `file` or of the directories above it keep anyone from reading it.
#[cfg(unix)]
pub(crate) fn is_private(file: &Path) -> Result<bool> {
    use std::os::unix::fs::MetadataExt;
    let file = fs::canonicalize(file).during("resolve", file)?;
    let lacks =
        |path: &Path, bits: u32| fs::metadata(path).is_ok_and(|found| found.mode() & bits != bits);
    Ok(lacks(&file, 0o044) || file.ancestors().skip(1).any(|directory| lacks(directory, 0o011)))
}

#[cfg(not(unix))]
pub(crate) fn is_private(_: &Path) -> Result<bool> {
    Ok(false)
}

/// Leaves a file or a directory to its owner alone.
#[cfg(unix)]
pub(crate) fn make_private(path: &Path) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let mode = fs::metadata(path).during("open", path)?.mode() & !0o077;
    match fs::set_permissions(path, fs::Permissions::from_mode(mode)) {
        // A file system without modes, such as FAT, refuses that.
        Err(error) if is_unsupported(&error) || error.kind() == ErrorKind::PermissionDenied => {
            Ok(())
        }
        set => set.during("protect", path),
    }
}

#[cfg(not(unix))]
pub(crate) fn make_private(_: &Path) -> Result<()> {
    Ok(())
}
