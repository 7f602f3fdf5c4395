//! Looking at, and damaging, a database's files on the real file system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

pub const MANIFEST: &str = "MANIFEST.ebb";
pub const LOCK: &str = "LOCK.ebb";
/// The second copy of an encrypted database's data key.
pub const SPARE_KEY: &str = "KEY.ebb";
/// Holds room on the disk, and no data.
pub const RESERVE: &str = "RESERVE.ebb";
/// The extension of logs.
pub const LOG: &str = "ebl";
/// The extension of the copies of logs that the change feed keeps.
pub const HISTORY: &str = "ebh";
/// The extension of tables.
pub const TABLE: &str = "ebt";
/// The extension of value files.
pub const VALUES: &str = "ebv";

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| !path.is_dir());
    paths.sort();
    paths
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

/// The files in `dir` with that extension, sorted.
pub fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    files_in(dir).into_iter().filter(|path| has_extension(path, extension)).collect()
}

/// The name and contents of each file in `dir`.
pub fn dir_image(dir: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let read = |path: PathBuf| Some((path.file_name()?.to_owned(), fs::read(&path).ok()?));
    files_in(dir).into_iter().filter_map(read).collect()
}

/// Checks that `dir` is still as [`dir_image`] saw it.
#[track_caller]
pub fn assert_unchanged(dir: &Path, before: &BTreeMap<OsString, Vec<u8>>) {
    let after = dir_image(dir);
    assert_eq!(Vec::from_iter(after.keys()), Vec::from_iter(before.keys()));
    for (name, bytes) in before {
        assert!(after[name] == *bytes, "{name:?} has changed");
    }
}

/// The total length of the files in `dir`.
pub fn dir_bytes(dir: &Path) -> u64 {
    files_in(dir).iter().filter_map(|path| fs::metadata(path).ok()).map(|meta| meta.len()).sum()
}

/// The first file that contains `needle`, and the offset of it.
#[track_caller]
pub fn locate(dir: &Path, needle: &[u8]) -> (PathBuf, usize) {
    let search = |path: PathBuf| {
        let offset = fs::read(&path).ok()?.windows(needle.len()).position(|at| at == needle)?;
        Some((path, offset))
    };
    files_in(dir).into_iter().find_map(search).expect("no file has these bytes")
}

/// The length of a file without the zeros that preallocation left at its end.
pub fn written_len(path: &Path) -> usize {
    fs::read(path).unwrap().iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}

/// Rewrites a file in place.
pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn flip_bit(path: &Path, offset: usize) {
    edit(path, |bytes| bytes[offset] ^= 0x10);
}

/// The files at or under `dir` that this process has open.
#[cfg(target_os = "linux")]
pub fn open_files_under(dir: &Path) -> Vec<PathBuf> {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| target.starts_with(dir)).collect()
}

/// The number of threads in this process.
#[cfg(target_os = "linux")]
pub fn thread_count() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}
