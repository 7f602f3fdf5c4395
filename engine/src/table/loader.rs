//! Gets a cursor its blocks: from the cache, from what it has read ahead, or from the file.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::block::Block;
use super::frame::{Extent, read_frame, unpack};
use super::partition::Partition;

use crate::encoding::buffer::Buffer;
use crate::encoding::order::Direction;
use crate::files::names::FileId;
use crate::files::stored_file::StoredFile;
use crate::files::{ReadResult, ReadTier};

/// After this many blocks in a row, a cursor reads ahead.
const READ_AHEAD_FROM_BLOCKS: usize = 3;
/// It reads this part of a writer's buffer at most, since a job has more cursors than writers.
const READ_AHEAD_DIVISOR: usize = 4;
/// After this many in a row it stops filling the cache, so a long scan cannot evict everything.
const FILL_BLOCKS_MAX: usize = 64;

const SPARE_BUFFERS_MAX: usize = 8;
const SPARE_BUFFER_BYTES_MAX: usize = 16 << 10;

thread_local! {
    /// Buffers of uncached blocks, reused by this thread's next cursor while in the CPU's cache.
    static SPARE_BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    Fill,
    Bypass,
}

#[derive(Debug, Default)]
struct ReadAhead {
    bytes: Buffer,
    file: FileId,
    /// The offset of the first of `bytes`.
    start: u64,
    held: Range<u64>,
}

impl ReadAhead {
    fn frame(
        &mut self,
        file: &StoredFile,
        extent: Extent,
        (direction, len): (Direction, usize),
        tier: ReadTier,
    ) -> ReadResult<&mut [u8]> {
        let id = file.file_ref.name.id;
        if self.file != id || extent.offset < self.held.start || self.held.end < extent.end() {
            let wanted = match direction {
                Direction::Forward => {
                    extent.offset
                        ..extent.offset.saturating_add(len as u64).min(file.size).max(extent.end())
                }
                Direction::Backward => extent.end().saturating_sub(len as u64)..extent.end(),
            };
            self.held = 0..0;
            file.read(&mut self.bytes, wanted.start, (wanted.end - wanted.start) as usize, tier)?;
            (self.file, self.start, self.held) = (id, wanted.start, wanted);
        }
        if file.env().config.keyring.is_encrypted() {
            // The frame is about to be decrypted where it is, so it cannot be used again.
            match direction {
                Direction::Forward => self.held.start = extent.end(),
                Direction::Backward => self.held.end = extent.offset,
            }
        }
        Ok(&mut self.bytes[(extent.offset - self.start) as usize..][..extent.len as usize])
    }
}

#[derive(Debug)]
pub(super) struct Loader {
    pub caching: Caching,
    /// Blocks entered since the last seek.
    pub sequential_blocks: usize,
    read_ahead: ReadAhead,
    spare_buffer: Buffer,
}

impl Loader {
    pub fn new(caching: Caching) -> Self {
        Self {
            caching,
            sequential_blocks: 0,
            read_ahead: ReadAhead::default(),
            spare_buffer: Buffer::default(),
        }
    }

    pub fn caching_now(&self) -> Caching {
        if self.sequential_blocks < FILL_BLOCKS_MAX { self.caching } else { Caching::Bypass }
    }

    /// Keeps the buffer of a block that nobody else uses, for the next one.
    #[inline]
    pub fn recycle(&mut self, block: Arc<Block>) {
        if let Some(block) = Arc::into_inner(block) {
            self.spare_buffer = block.into_buffer().into();
        }
    }

    /// As `recycle`, for the cursor's last block.
    pub fn retire(&mut self, block: Arc<Block>) {
        release_buffer(std::mem::take(&mut self.spare_buffer));
        self.recycle(block);
    }

    pub fn load(
        &mut self,
        file: &StoredFile,
        (partition, slot): (&Arc<Partition>, usize),
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<Arc<Block>> {
        let env = file.env();
        if let Some(block) = partition.cached_block(slot) {
            env.counters.cache_hits.add(1);
            return Ok(block);
        }
        let extent = partition.index.slots[slot].extent;
        let fill = self.caching_now() == Caching::Fill && partition.wants_cached(slot, env);
        let mut buffer =
            if fill { env.cache.spare_buffer() } else { std::mem::take(&mut *self.spare_buffer) };
        if buffer.capacity() == 0 {
            buffer = SPARE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default();
        }
        let len = (extent.len as usize)
            .saturating_mul(self.sequential_blocks)
            .min(env.config.file_buffer_bytes / READ_AHEAD_DIVISOR);
        if self.sequential_blocks >= READ_AHEAD_FROM_BLOCKS && len > extent.len as usize {
            let frame = self.read_ahead.frame(file, extent, (direction, len), tier)?;
            unpack(file, (frame, extent.offset), partition.dictionary.as_deref(), &mut buffer)?;
        } else {
            read_frame(file, extent, partition.dictionary.as_deref(), tier, &mut buffer)?;
        }
        let block = Arc::new(partition.decode_block(buffer, file, extent)?);
        if fill {
            partition.cache_block(slot, &block, &env.cache);
        }
        Ok(block)
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        release_buffer(std::mem::take(&mut self.spare_buffer));
        if self.caching == Caching::Fill {
            // A reader's thread will soon scan again, so this memory stays with the allocator.
            drop(std::mem::take(&mut *self.read_ahead.bytes));
        }
    }
}

fn release_buffer(buffer: Buffer) {
    if (1..=SPARE_BUFFER_BYTES_MAX).contains(&buffer.capacity()) {
        // `try_with` fails only while the thread exits, and the buffer is then freed.
        let _ = SPARE_BUFFERS.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARE_BUFFERS_MAX {
                spare.push(buffer.into_vec());
            }
        });
    }
}
