//! The reserve: disk space that a database holds back, so that it can recover from a full disk.
//!
//! Freeing space takes space: deletes must be logged and flushed, and a compaction writes its
//! output before its inputs are deleted. So a preallocated file holds that much. Any write of the
//! engine that finds the disk full shrinks the file and tries again. Puts are accepted only while
//! the file has its full size, so they never use up what deletes and compaction need.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::directory::Directory;
use super::names::RESERVE;
use crate::error::{Error, IoContext, Result};

/// The fixed part of the reserve, for manifests, empty WALs and the first deletes. It is capped at
/// an eighth of the disk, and grows by `1 / TREE_DIVISOR` of the tree's size.
const BASE_BYTES: u64 = 128 << 10;
const TREE_DIVISOR: u64 = 128;
/// Space for puts is reserved ahead, in steps of the memtables' current size within these bounds.
const STEP_BYTES: std::ops::RangeInclusive<u64> = 16 << 10..=4 << 20;
/// With this much free, and `AMPLE_FACTOR` times what a compaction needs, none is held for one.
const AMPLE_BYTES: u64 = 1 << 30;
const AMPLE_FACTOR: u64 = 16;
/// No memtable or table should outgrow this part of the disk, or the reserve would take most of it.
const FILE_DIVISOR: u64 = 32;
const FILE_BYTES_MIN: u64 = 32 << 10;

/// The sizes from which the reserve is computed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub tree_bytes: u64,
    pub largest_file_bytes: u64,
    pub memtable_bytes: u64,
}

impl Usage {
    /// The space that the smallest compaction needs: it rewrites two files.
    pub fn compaction_bytes(self) -> u64 {
        (2 * self.largest_file_bytes).min(self.tree_bytes)
    }

    /// The usage once the memtables, with `bytes` more in them, have been flushed.
    fn after_flush(self, bytes: u64) -> Self {
        let flushed = self.memtable_bytes + bytes;
        let largest_file_bytes = self.largest_file_bytes.max(flushed);
        Self { tree_bytes: self.tree_bytes + flushed, largest_file_bytes, memtable_bytes: 0 }
    }
}

/// The disk as it was last measured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    /// The disk's free bytes plus the reserve's. `u64::MAX` if the file system does not say.
    pub bytes: u64,
    pub base_bytes: u64,
    /// Whether compaction may run short of room, so that it should measure before each step.
    pub is_tight: bool,
    /// Whether the reserve is smaller than it should be. Puts are then refused.
    pub is_short: bool,
    /// Whether the disk had no free byte outside the reserve.
    pub is_exhausted: bool,
    pub file_bytes_max: u64,
}

impl Default for Room {
    fn default() -> Self {
        let (bytes, base_bytes, file_bytes_max) = (u64::MAX, BASE_BYTES, u64::MAX);
        Self {
            bytes,
            base_bytes,
            is_tight: false,
            is_short: false,
            is_exhausted: false,
            file_bytes_max,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Reserve {
    /// The reserve file's size. Locked while the file is resized.
    held_bytes: Mutex<u64>,
    room: Mutex<Room>,
    /// Set when a write found the disk full although the reserve was whole. The reserve then counts
    /// as short until there is more room than this.
    floor_bytes: AtomicU64,
    // Results of the last `resize`, as atomics because every write reads them.
    covered_bytes: AtomicU64,
    file_bytes_max: AtomicU64,
    is_short: AtomicBool,
}

impl Default for Reserve {
    fn default() -> Self {
        Self {
            held_bytes: Mutex::new(0),
            room: Mutex::default(),
            floor_bytes: AtomicU64::new(0),
            covered_bytes: AtomicU64::new(0),
            file_bytes_max: AtomicU64::new(u64::MAX),
            is_short: AtomicBool::new(false),
        }
    }
}

impl Reserve {
    /// Takes over the file that an earlier open has left.
    pub fn load(&self, directory: &Directory) -> Result<()> {
        *self.held_bytes.lock() = directory.open_or_create(RESERVE)?.size()?;
        Ok(())
    }

    pub fn room(&self) -> Room {
        *self.room.lock()
    }

    /// Whether the reserve is known to suffice for memtables of this size.
    #[inline]
    pub fn covers(&self, memtable_bytes: u64) -> bool {
        memtable_bytes <= self.covered_bytes.load(Relaxed)
    }

    #[inline]
    pub fn file_bytes_max(&self) -> u64 {
        self.file_bytes_max.load(Relaxed)
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }

    /// Makes the reserve count as short until there is more room than `bytes`.
    pub fn set_floor(&self, bytes: u64) {
        self.floor_bytes.store(bytes, Relaxed);
    }

    /// Measures the disk, and resizes the file for `usage` plus `incoming_bytes` of puts. Returns
    /// whether those puts fit.
    pub fn resize(&self, directory: &Directory, usage: Usage, incoming_bytes: u64) -> bool {
        let held = &mut *self.held_bytes.lock();
        let free = directory.free_bytes();
        let mut room_bytes = free.map_or(u64::MAX, |free| free.saturating_add(*held));
        let disk_bytes = room_bytes.saturating_add(usage.tree_bytes);
        let base_bytes = BASE_BYTES.min(disk_bytes / 8) + usage.tree_bytes / TREE_DIVISOR;
        let file_bytes_max = (disk_bytes / FILE_DIVISOR).max(FILE_BYTES_MIN);
        let step = usage.memtable_bytes.clamp(*STEP_BYTES.start(), *STEP_BYTES.end());
        let step = step.min(disk_bytes / FILE_DIVISOR / 4);

        let compaction_bytes = |ahead| usage.after_flush(ahead).compaction_bytes();
        let ample_bytes =
            AMPLE_BYTES.max(AMPLE_FACTOR * compaction_bytes(step.max(incoming_bytes)));
        let is_ample = free.is_some() && room_bytes >= ample_bytes;
        // Future puts count twice: they are written to the WAL, and then to a table.
        let needed = |ahead: u64| {
            let for_compaction = if is_ample { 0 } else { compaction_bytes(ahead) };
            base_bytes + usage.memtable_bytes + 2 * ahead + for_compaction
        };
        let ahead = Some(step.max(incoming_bytes)).filter(|ahead| needed(*ahead) <= room_bytes);
        let ahead = ahead.unwrap_or(step);
        // To save system calls, the file shrinks only by an eighth or more, or once all is flushed.
        let size = needed(ahead).min(room_bytes);
        if (size > *held || *held - size > size / 8 || usage.memtable_bytes == 0)
            && let Err(error) = set_size(directory, held, size)
        {
            // Only a full disk matters here. Writes will report any other failure themselves.
            tracing::debug!(%error, "the reserve keeps its size");
            room_bytes = if error.is_disk_full() { *held } else { room_bytes };
        }

        let lift = |floor| (room_bytes > floor).then_some(0);
        let is_over_floor = self.floor_bytes.fetch_update(Relaxed, Relaxed, lift).is_ok();
        let is_short = room_bytes < needed(step) || !is_over_floor;
        let has_room = !is_short && room_bytes >= needed(ahead) && ahead >= incoming_bytes;
        let (is_tight, is_exhausted) = (!is_ample && room_bytes != u64::MAX, free == Some(0));
        *self.room.lock() = Room {
            bytes: room_bytes,
            base_bytes,
            is_tight,
            is_short,
            is_exhausted,
            file_bytes_max,
        };
        self.covered_bytes.store(if has_room { usage.memtable_bytes + ahead } else { 0 }, Relaxed);
        self.file_bytes_max.store(file_bytes_max, Relaxed);
        self.is_short.store(is_short, Relaxed);
        has_room
    }

    /// Runs a file operation that needs about `bytes`. While that finds the disk full, shrinks the
    /// reserve and tries again.
    #[inline(always)]
    pub fn lend<T>(
        &self,
        directory: &Directory,
        bytes: usize,
        mut operation: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut loan = (bytes as u64).max(*STEP_BYTES.start());
        loop {
            match operation() {
                Err(error) if error.is_disk_full() && self.release(directory, loan) => loan *= 2,
                result => return result,
            }
        }
    }

    /// Shrinks the reserve by up to `bytes`. Returns whether that freed anything.
    #[cold]
    fn release(&self, directory: &Directory, bytes: u64) -> bool {
        let held = &mut *self.held_bytes.lock();
        self.covered_bytes.store(0, Relaxed);
        // If the file system reports no size, the error has another cause, and space will not help.
        *held > 0
            && directory.free_bytes().is_some()
            && set_size(directory, held, held.saturating_sub(bytes)).is_ok()
    }
}

fn set_size(directory: &Directory, held: &mut u64, size: u64) -> Result<()> {
    if size == *held {
        return Ok(());
    }
    let file = directory.open_or_create(RESERVE)?;
    let resized = if size < *held { file.file.truncate(size) } else { file.file.preallocate(size) };
    // A preallocation that fails may have got part of the way.
    *held = if resized.is_ok() { size } else { file.size()? };
    resized.during("resize", &file.path)
}

/// Why puts are refused while the reserve is short.
pub(crate) fn disk_full(directory: &Directory) -> Error {
    let reason = "the disk is full; deletes still work, and puts go on once there is room";
    let cause = io::Error::new(ErrorKind::StorageFull, reason).into();
    Error::Io { operation: "reserve room in", path: directory.path.clone(), cause }
}
