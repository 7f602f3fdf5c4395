//! The filter and the index of a stretch of blocks: the unit in which they are loaded and cached.

use std::sync::Arc;

use parking_lot::Mutex;

use super::block::Block;
use super::bloom::Bloom;
use super::frame::{Extent, read_frame};
use super::index::Index;
use crate::encoding::codec::{Decoded, Decoder, Malformed};
use crate::encoding::entry::SeqNo;
use crate::store::cache::{Cache, Charge, Parent, Recency};
use crate::store::open_files::StoredFile;
use crate::store::{Access, Step};

#[derive(Debug)]
pub(super) struct BlockSlot {
    pub extent: Extent,
    recency: Recency,
    block: Mutex<Option<Arc<Block>>>,
}

#[derive(Debug)]
pub(super) struct Partition {
    pub bloom: Bloom,
    pub index: Index<BlockSlot>,
    /// For the partition and the blocks in its slots.
    charge: Charge,
}

impl Partition {
    pub fn decode(bytes: &[u8], seq_offset: SeqNo, cache: &Cache) -> Decoded<Self> {
        let mut input = Decoder(bytes);
        let bloom = Bloom::decode(&mut input)?;
        let index = Index::decode(input, seq_offset, |extent| BlockSlot {
            extent,
            recency: Recency::default(),
            block: Mutex::new(None),
        })?;
        if index.slots.is_empty() {
            return Err(Malformed("a partition has no blocks"));
        }
        let charge = cache.charge(size_of::<Self>() + bloom.memory_bytes() + index.memory_bytes());
        Ok(Self { bloom, index, charge })
    }

    #[inline]
    pub fn cached_block(&self, slot: usize) -> Option<Arc<Block>> {
        let slot = &self.index.slots[slot];
        let block = slot.block.lock().clone()?;
        slot.recency.touch(1);
        Some(block)
    }

    /// The block from the cache, or else from the file and then cached.
    #[inline]
    pub fn block(
        self: &Arc<Self>,
        slot: usize,
        file: &StoredFile,
        access: Access,
    ) -> Step<Arc<Block>> {
        let store = file.store();
        if let Some(block) = self.cached_block(slot) {
            store.counters.cache_hits.add(1);
            return Ok(block);
        }
        let (extent, mut buffer) = (self.index.slots[slot].extent, store.cache.spare_buffer());
        read_frame(file, extent, access, &mut buffer)?;
        let block = self.decode_block(buffer, file, extent)?;
        self.cache_block(slot, &block, &store.cache);
        Ok(block)
    }

    /// Decodes a block that was just read from `file`.
    pub fn decode_block(
        &self,
        buffer: Vec<u8>,
        file: &StoredFile,
        extent: Extent,
    ) -> Step<Arc<Block>> {
        file.store().counters.cache_misses.add(1);
        let block = Block::decode(buffer, self.index.seq_offset());
        Ok(Arc::new(block.map_err(|Malformed(reason)| file.damaged(extent.offset, reason))?))
    }

    pub fn cache_block(self: &Arc<Self>, slot: usize, block: &Arc<Block>, cache: &Cache) {
        let mut cached = self.index.slots[slot].block.lock();
        if cached.is_none() && cache.takes(block.memory_bytes()) {
            *cached = Some(Arc::clone(block));
            self.charge.add(block.memory_bytes());
            drop(cached);
            cache.admit(Arc::<Self>::downgrade(self), slot);
        }
    }
}

impl Parent for Partition {
    fn recency(&self, slot: usize) -> &Recency {
        &self.index.slots[slot].recency
    }

    fn evict(&self, slot: usize) -> Option<Vec<u8>> {
        let block = self.index.slots[slot].block.lock().take()?;
        self.charge.subtract(block.memory_bytes());
        Arc::into_inner(block).map(Block::into_buffer)
    }
}
