//! The calls that every Unix has.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, getrlimit};

use super::{OpenMode, fast};
use crate::Inode;

/// The errors for a call that a file system lacks, beside those for which std has a kind. On macOS,
/// `ENOTSUP` differs from `EOPNOTSUPP`.
pub(super) const UNSUPPORTED: [i32; 2] =
    [Errno::NOTSUP.raw_os_error(), Errno::NOTTY.raw_os_error()];

pub(super) fn open_file_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// Where relative paths start: an open directory, or else the working directory.
#[derive(Debug, Default)]
pub(super) struct Dir {
    held: Option<File>,
    creates_privately: AtomicBool,
}

impl Dir {
    fn fd(&self) -> BorrowedFd<'_> {
        self.held.as_ref().map_or(fs::CWD, File::as_fd)
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> rustix::io::Result<File> {
        let mode = if self.creates_privately.load(SeqCst) { 0o600 } else { 0o666 };
        let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(mode));
        retry_on_intr(|| fs::openat(self.fd(), path, flags, mode)).map(File::from)
    }

    pub(super) fn open(&self, path: &Path, mode: OpenMode) -> io::Result<File> {
        let create = OFlags::RDWR | OFlags::CREATE;
        Ok(match mode {
            OpenMode::CreateNew => self.open_with(path, create | OFlags::EXCL),
            OpenMode::WriteOrCreate => self.open_with(path, create),
            OpenMode::Read => match self.open_with(path, OFlags::RDONLY | fast::NO_ACCESS_TIME) {
                Err(Errno::PERM) => self.open_with(path, OFlags::RDONLY),
                opened => opened,
            },
        }?)
    }

    pub(super) fn open_dir(&self, dir: &Path) -> io::Result<Self> {
        let held = Some(self.open_with(dir, OFlags::DIRECTORY)?);
        Ok(Self { held, creates_privately: self.creates_privately.load(SeqCst).into() })
    }

    pub(super) fn inode(&self, path: &Path) -> io::Result<Inode> {
        // Once Linux has told a file's times, the next write stamps it anew, and its sync must then
        // write the inode too. So the log's check after each sync asks for no times.
        #[cfg(target_os = "linux")]
        match fs::statx(self.fd(), path, AtFlags::empty(), fs::StatxFlags::INO) {
            Ok(found) => {
                let device = fs::makedev(found.stx_dev_major, found.stx_dev_minor);
                return Ok(Inode(u128::from(device) << 64 | u128::from(found.stx_ino)));
            }
            Err(Errno::NOSYS) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(inode_of(fs::statat(self.fd(), path, AtFlags::empty())?))
    }

    /// Whether `path` still leads to `file`.
    pub(super) fn leads_to(&self, path: &Path, file: &File) -> io::Result<bool> {
        match self.inode(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            named => Ok(named? == inode_of(fs::fstat(file)?)),
        }
    }

    pub(super) fn free_bytes(&self) -> Option<u64> {
        let disk = fs::fstatvfs(self.held.as_ref()?).ok()?;
        // A file system without a size, such as ramfs, reports no blocks at all.
        (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    pub(super) fn create_dir(&self, dir: &Path) -> io::Result<()> {
        Ok(fs::mkdirat(self.fd(), dir, Mode::from_raw_mode(0o777))?)
    }

    pub(super) fn create_private_dir(&self, dir: &Path) -> io::Result<()> {
        Ok(fs::mkdirat(self.fd(), dir, Mode::RWXU)?)
    }

    pub(super) fn create_files_privately(&self) {
        self.creates_privately.store(true, SeqCst);
    }

    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between systems")]
    pub(super) fn mode(&self, path: &Path) -> Option<u32> {
        Some(fs::statat(self.fd(), path, AtFlags::empty()).ok()?.st_mode as u32)
    }

    pub(super) fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        Ok(fs::unlinkat(self.fd(), dir, AtFlags::REMOVEDIR)?)
    }

    pub(super) fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.open_with(dir, OFlags::DIRECTORY)?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        Ok(names)
    }

    pub(super) fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        match &self.held {
            Some(held) if dir == Path::new(".") => sync(held, File::sync_all),
            _ => sync(&self.open_with(dir, OFlags::DIRECTORY)?, File::sync_all),
        }
    }

    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        Ok(fs::unlinkat(self.fd(), path, AtFlags::empty())?)
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        Ok(fs::renameat(self.fd(), from, self.fd(), to)?)
    }

    pub(super) fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        // A link to a symbolic link would lead elsewhere, or nowhere, from another directory.
        Ok(fs::linkat(self.fd(), from, self.fd(), to, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
fn inode_of(stat: Stat) -> Inode {
    Inode((stat.st_dev as u128) << 64 | stat.st_ino as u128)
}

/// Syncs with `call`, which is `File::sync_all` or `File::sync_data`.
pub(super) fn sync(file: &File, call: fn(&File) -> io::Result<()>) -> io::Result<()> {
    match call(file) {
        // On macOS both are `F_FULLFSYNC`, which SMB, WebDAV and other file systems lack. Any other
        // failure is final: a second sync could succeed though the first has lost data.
        Err(error) if super::is_unsupported(&error) => Ok(retry_on_intr(|| fs::fsync(file))?),
        synced => synced,
    }
}

pub(super) fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buf, offset)
}

pub(super) fn write_at(file: &File, buf: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(buf, offset)
}
