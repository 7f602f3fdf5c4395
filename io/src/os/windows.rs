//! The calls that Windows spells its own way.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// Without this flag a directory cannot be opened.
const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;

pub(super) fn open_file_limit() -> Option<u64> {
    None
}

pub(super) fn open_dir(dir: &Path) -> io::Result<File> {
    File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(dir)
}

/// Whether `path` still leads to a file. Stable std cannot tell whether it is the same one.
pub(super) fn is_named(_: &File, path: &Path) -> io::Result<bool> {
    path.try_exists()
}

pub(super) fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<()> {
    transfer(buf.len(), ErrorKind::UnexpectedEof, |done| {
        file.seek_read(&mut buf[done..], offset + done as u64)
    })
}

pub(super) fn write_at(file: &File, buf: &[u8], offset: u64) -> io::Result<()> {
    transfer(buf.len(), ErrorKind::WriteZero, |done| {
        file.seek_write(&buf[done..], offset + done as u64)
    })
}

/// Repeats `step` until it has moved `len` bytes.
fn transfer(
    len: usize,
    stuck: ErrorKind,
    mut step: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match step(done) {
            Ok(0) => return Err(stuck.into()),
            Ok(moved) => done += moved,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
