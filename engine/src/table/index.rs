//! Finds the frame that holds a key: a partition in a table, or a block in a partition.
//!
//! ```text
//! count varint | for each frame: gap after the previous one varint, length varint | block of keys
//! ```
//!
//! A frame's key is at or after its last entry, and before the next frame's first.

use super::block::{Block, BlockBuilder};
use super::frame::Extent;
use crate::encoding::buffer::Buffer;
use crate::encoding::codec::{Decoded, Decoder, Malformed, put_varint};
use crate::encoding::entry::{LookupKey, SeqNo, Tag};
use crate::encoding::order::{Order, common_prefix_len, head};
use crate::prefetch::prefetch;

const PREFETCHED_HEAD_BYTES: usize = 1024;
/// A shared prefix is held in multiples of this, so that it seldom has to shrink.
const SHARED_BYTES_STEP: usize = 256;

/// An index in memory. For each frame it has a slot `S`, in which the frame is cached.
#[derive(Debug)]
pub(super) struct Index<S> {
    keys: Block,
    /// The [`head`] of each key, so that a search mostly compares integers.
    heads: Box<[u64]>,
    pub slots: Box<[S]>,
}

impl<S> Index<S> {
    /// Decodes all that is left of `input`. `slot` makes the empty slot of a frame.
    pub fn decode(
        mut input: Decoder<'_>,
        seq_offset: SeqNo,
        slot: impl Fn(Extent) -> S,
    ) -> Decoded<Self> {
        let mut previous = Extent::default();
        let slots = input.list(|input| {
            let offset = previous.end().saturating_add(input.quantity()?);
            let len = input.varint()?.try_into().map_err(|_| Malformed("a block is too long"))?;
            previous = Extent { offset, len };
            Ok(slot(previous))
        })?;
        let keys = if slots.is_empty() {
            Block::default()
        } else {
            Block::decode(input.0.to_vec(), seq_offset)?
        };
        if keys.len() != slots.len() {
            return Err(Malformed("an index has more or fewer keys than blocks"));
        }
        let heads = (0..keys.len()).map(|index| head(keys.parts(index).0, 0)).collect();
        Ok(Self { keys, heads, slots: slots.into() })
    }

    pub fn seq_offset(&self) -> SeqNo {
        self.keys.seq_offset
    }

    pub fn set_seq_offset(&mut self, seq_offset: SeqNo) {
        self.keys.seq_offset = seq_offset;
    }

    pub fn memory_bytes(&self) -> usize {
        self.keys.memory_bytes() + size_of_val(&*self.heads) + size_of_val(&*self.slots)
    }

    /// Prefetches into the CPU's cache the memory that `search` reads.
    #[inline]
    pub fn prefetch(&self) {
        prefetch(self.keys.address(), 1);
        prefetch(self.heads.as_ptr().addr(), size_of_val(&*self.heads).min(PREFETCHED_HEAD_BYTES));
    }

    /// The first frame that can hold an entry at or after `lookup_key`.
    #[inline]
    pub fn search(&self, lookup_key: LookupKey<'_>, order: &Order) -> Option<usize> {
        if self.slots.is_empty() {
            return None;
        }
        let found = self.keys.search_within(lookup_key, order, |key| {
            if !order.is_bytewise() {
                return 0..self.heads.len();
            }
            let head = head(key, 0);
            let start = self.heads.partition_point(|found| *found < head);
            match self.heads.get(start) {
                Some(found) if *found == head => {
                    start..self.heads.partition_point(|found| *found <= head)
                }
                _ => start..start,
            }
        });
        (found < self.slots.len()).then_some(found)
    }
}

#[derive(Debug, Default)]
pub(super) struct IndexBuilder {
    /// Without `shared`.
    pub keys: BlockBuilder,
    /// What all keys begin with, if that is long. It is held once instead of once for each key.
    shared: Buffer,
    extents: Vec<u8>,
    end: u64,
}

impl IndexBuilder {
    pub fn add(&mut self, key: &[u8], tag: Tag, extent: Extent, order: &Order) {
        let round = |len: usize| len - len % SHARED_BYTES_STEP;
        if self.keys.len() == 0 && order.is_bytewise() {
            self.shared = key[..round(key.len())].into();
        } else if !key.starts_with(&self.shared) {
            let len = round(common_prefix_len(&self.shared, key));
            let unshared = Buffer::from(self.shared.split_off(len));
            self.keys.prepend_to_keys(&unshared);
        }
        self.keys.add(&key[self.shared.len()..], tag, [&[], &[]]);
        put_varint(&mut self.extents, extent.offset - self.end);
        put_varint(&mut self.extents, extent.len.into());
        self.end = extent.end();
    }

    /// About the size of the finished index.
    pub fn bytes(&self) -> usize {
        self.shared.len() + self.keys.bytes() + self.extents.len()
    }

    pub fn shares_prefix_with(&self, key: &[u8]) -> bool {
        key.starts_with(&self.shared)
    }

    /// Appends the index to `out` and resets the builder.
    pub fn finish(&mut self, order: &Order, out: &mut Vec<u8>) {
        put_varint(out, self.keys.len() as u64);
        out.append(&mut self.extents);
        if self.keys.len() > 0 {
            self.keys.finish(order, &self.shared, out);
        }
        self.end = 0;
    }
}
