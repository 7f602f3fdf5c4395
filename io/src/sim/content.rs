//! The bytes of one simulated file, and what of them a power loss can take.
//!
//! Only the current bytes are stored whole. Each sector changed since the last sync has its
//! durable bytes saved beside them, so a synced file costs no more memory than its data.
//! A sector reaches the disk whole or not at all.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::rng::Rng;

const SECTOR: usize = 512;

/// What the disk holds, by sector number. Zeros at the end of a sector may be left out.
type Saved = BTreeMap<usize, Vec<u8>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Content {
    /// The start of the file. The rest is zeros, so preallocation takes no memory.
    bytes: Vec<u8>,
    len: u64,
    durable_len: u64,
    /// Sectors that the next sync will write.
    dirty: Saved,
    /// Sectors that a failed sync marked clean without writing them. None is also in `dirty`.
    abandoned: Saved,
}

impl Content {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn read(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        if buf.len() as u64 > self.len.saturating_sub(offset) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let stored = self.stored(offset, buf.len());
        let (head, zeros) = buf.split_at_mut(stored.len());
        head.copy_from_slice(stored);
        zeros.fill(0);
        Ok(())
    }

    pub(super) fn write(&mut self, buf: &[u8], offset: u64) -> io::Result<()> {
        if !buf.is_empty() {
            let range = self.materialize(offset, buf.len())?;
            self.mark_dirty(range.clone());
            self.len = self.len.max(range.end as u64);
            self.bytes[range].copy_from_slice(buf);
        }
        Ok(())
    }

    pub(super) fn resize(&mut self, len: u64) {
        if len < self.bytes.len() as u64 {
            self.mark_dirty(len as usize..self.bytes.len());
            self.bytes.truncate(len as usize);
        }
        self.len = len;
    }

    pub(super) fn sync(&mut self) {
        self.dirty.clear();
        self.durable_len = self.len;
        clip(&mut self.abandoned, self.len);
    }

    /// Gives up on the dirty sectors, as Linux does when it fails to write them. They can be read
    /// for as long as they stay in the page cache.
    pub(super) fn abandon_dirty(&mut self, rng: &mut Rng) {
        self.abandoned.append(&mut self.dirty);
        if rng.chance(0.5) {
            for (sector, saved) in std::mem::take(&mut self.abandoned) {
                let cut_off = (sector * SECTOR + saved.len()) as u64 > self.len;
                self.restore(sector, &saved, 0);
                if cut_off {
                    // The truncation that cut it is still to be synced.
                    self.dirty.insert(sector, saved);
                }
            }
            self.cut_bytes();
        }
    }

    pub(super) fn lose_power(&mut self, rng: &mut Rng) {
        for (sector, saved) in std::mem::take(&mut self.abandoned) {
            self.restore(sector, &saved, 0);
        }
        if self.dirty.is_empty() && self.len == self.durable_len {
            return self.cut_bytes();
        }
        let dirty = std::mem::take(&mut self.dirty);
        let count = dirty.len() as u64;
        let (kept_prefix, chance_of_others) = match rng.below(4) {
            0 => (0, 0.0),
            1 => (count, 0.0),
            2 => (rng.below(count + 1), 0.0),
            _ => (0, 0.5),
        };
        for (index, (sector, saved)) in (0..).zip(dirty) {
            let kept = index < kept_prefix || rng.chance(chance_of_others);
            // What a truncation cut off is still on the disk, and returns if the old length does.
            let in_file = self.len.saturating_sub((sector * SECTOR) as u64).min(SECTOR as u64);
            self.restore(sector, &saved, if kept { in_file as usize } else { 0 });
        }
        self.len = match rng.below(4) {
            0 => self.durable_len,
            1 if self.len > self.durable_len => {
                self.durable_len + rng.below(self.len - self.durable_len)
            }
            _ => self.len,
        };
        self.durable_len = self.len;
        self.cut_bytes();
    }

    /// Flips the bits of `mask` in the cache and on the disk alike.
    pub(super) fn flip(&mut self, offset: u64, mask: u8) -> io::Result<()> {
        if offset >= self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let at = self.materialize(offset, 1)?.start;
        self.bytes[at] ^= mask;
        let sector = at / SECTOR;
        if let Some(saved) = self.dirty.get_mut(&sector).or(self.abandoned.get_mut(&sector)) {
            saved.resize(saved.len().max(at % SECTOR + 1), 0);
            saved[at % SECTOR] ^= mask;
        }
        Ok(())
    }

    /// Cuts the file in the cache and on the disk alike, syncing nothing else.
    pub(super) fn cut_durably(&mut self, len: u64) {
        self.len = self.len.min(len);
        self.durable_len = self.durable_len.min(len);
        self.cut_bytes();
        clip(&mut self.dirty, len);
        clip(&mut self.abandoned, len);
    }

    /// The part of a range that is in `bytes`.
    fn stored(&self, offset: u64, len: usize) -> &[u8] {
        let rest = &self.bytes[offset.min(self.bytes.len() as u64) as usize..];
        &rest[..len.min(rest.len())]
    }

    /// Grows `bytes` to cover a range.
    fn materialize(&mut self, offset: u64, len: usize) -> io::Result<Range<usize>> {
        let end = usize::try_from(offset).ok().and_then(|start| start.checked_add(len));
        let end = end.ok_or(io::ErrorKind::FileTooLarge)?;
        if let Some(more) = end.checked_sub(self.bytes.len()) {
            self.bytes.try_reserve(more)?;
            self.bytes.resize(end, 0);
        }
        Ok(end - len..end)
    }

    fn cut_bytes(&mut self) {
        self.bytes.truncate(usize::try_from(self.len).unwrap_or(usize::MAX));
    }

    fn mark_dirty(&mut self, range: Range<usize>) {
        for sector in range.start / SECTOR..range.end.div_ceil(SECTOR) {
            if !self.dirty.contains_key(&sector) {
                let saved = self.abandoned.remove(&sector).unwrap_or_else(|| {
                    let stored = self.stored((sector * SECTOR) as u64, SECTOR);
                    if stored == [0; SECTOR] { Vec::new() } else { stored.to_vec() }
                });
                self.dirty.insert(sector, saved);
            }
        }
    }

    /// Puts back what the disk holds of a sector, except for its first `keep` bytes.
    fn restore(&mut self, sector: usize, saved: &[u8], keep: usize) {
        let start = sector * SECTOR;
        if !saved.is_empty() && self.bytes.len() < start + saved.len() {
            self.bytes.resize(start + saved.len(), 0);
        }
        let current = self.bytes.iter_mut().skip(start).take(SECTOR);
        for (at, byte) in current.enumerate().skip(keep) {
            *byte = saved.get(at).copied().unwrap_or(0);
        }
    }
}

/// Forgets what was saved from beyond `len`.
fn clip(sectors: &mut Saved, len: u64) {
    sectors.retain(|&sector, saved| {
        let in_file = len.saturating_sub((sector * SECTOR) as u64).min(SECTOR as u64);
        saved.truncate(in_file as usize);
        in_file > 0
    });
}
