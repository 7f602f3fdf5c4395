//! An iterator over a sorted run: tables that are in order and do not overlap.
//!
//! A move loads all that it needs before it changes the position. So a move that fails because it
//! needs the disk can be repeated with a slower [`ReadTier`].

use std::ops::Range;
use std::sync::Arc;

use super::Table;
use super::block::Block;
use super::loader::{Caching, Loader};
use super::partition::Partition;
use crate::encoding::buffer::Buffer;
use crate::encoding::codec::replace;
use crate::encoding::entry::{Entry, Kind, LookupKey, SeqNo, Tag};
use crate::encoding::order::{Direction, compare_bytes};
use crate::files::{ReadResult, ReadTier};

/// Where a block is in the run.
#[derive(Clone, Debug)]
struct BlockPath {
    table: usize,
    partition_slot: usize,
    partition: Arc<Partition>,
    block_slot: usize,
}

#[derive(Debug)]
pub(crate) struct TableCursor {
    tables: Arc<[Arc<Table>]>,
    loader: Loader,
    at: Option<(BlockPath, Arc<Block>)>,
    index: usize,
    key: Buffer,
    prefix_len: usize,
    tag: Tag,
    value: Range<usize>,
}

impl TableCursor {
    pub fn new(tables: Arc<[Arc<Table>]>, caching: Caching) -> Self {
        Self {
            tables,
            loader: Loader::new(caching),
            at: None,
            index: 0,
            key: Buffer::default(),
            prefix_len: 0,
            tag: Tag::default(),
            value: 0..0,
        }
    }

    pub fn set_caching(&mut self, caching: Caching) {
        self.loader.caching = caching;
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        let (_, block) = self.at.as_ref()?;
        Some(Entry { key: &self.key, tag: self.tag, value: block.bytes(self.value.clone()) })
    }

    /// The key and the tag alone, which is all that merging needs.
    #[inline]
    pub fn key(&self) -> Option<(&[u8], Tag)> {
        self.at.is_some().then_some((&self.key, self.tag))
    }

    #[inline]
    pub fn step(&mut self, direction: Direction, tier: ReadTier) -> ReadResult<()> {
        let Some((path, block)) = &self.at else { return Ok(()) };
        if let Some(index) = direction.step(self.index, block.len()) {
            self.select(index);
            return Ok(());
        }
        let next = self.neighbour(path.clone(), direction, tier)?;
        self.enter(next, direction, tier)?;
        self.loader.sequential_blocks += 1;
        Ok(())
    }

    #[inline]
    fn select(&mut self, index: usize) {
        let Some((_, block)) = &self.at else { return };
        let (suffix, tag, value) = block.parts(index);
        self.key.truncate(self.prefix_len);
        self.key.extend_from_slice(suffix);
        (self.index, self.tag, self.value) = (index, tag, value);
    }

    /// The fast path of a forward scan. Steps on only if the block's next entry is a put of another
    /// key, no newer than `seq`, and before both `limits` in bytewise order. The current key must
    /// not lie after either limit.
    ///
    /// Returns the new key as the length of the block's prefix and a suffix. The suffix is read
    /// from the block, since reading back a key that was just assembled stalls the processor.
    #[inline]
    pub fn step_to_put(&mut self, seq: SeqNo, limits: [&[u8]; 2]) -> Option<(usize, &[u8])> {
        let (_, block) = self.at.as_ref().filter(|(_, block)| self.index + 1 < block.len())?;
        let ((before, ..), (suffix, tag, value)) =
            (block.parts(self.index), block.parts(self.index + 1));
        let is_before = |limit: &[u8]| match limit.split_at_checked(self.prefix_len) {
            Some((front, rest)) if compare_bytes(front, block.prefix()).is_eq() => {
                compare_bytes(suffix, rest).is_lt()
            }
            _ => true,
        };
        if !(tag.is(Kind::Put)
            && tag.seq() <= seq
            && compare_bytes(before, suffix).is_lt()
            && limits.into_iter().all(is_before))
        {
            return None;
        }
        self.key.truncate(self.prefix_len);
        self.key.extend_from_slice(suffix);
        (self.index, self.tag, self.value) = (self.index + 1, tag, value);
        Some((self.prefix_len, suffix))
    }

    /// As `seek`, for a key that lies ahead of the cursor.
    ///
    /// Reports corruption if the cursor does not advance. In a table whose keys are out of order a
    /// search can land anywhere, and a scan would never end.
    pub fn skip_to(
        &mut self,
        lookup_key: LookupKey<'_>,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<()> {
        let from = self.position();
        self.seek(lookup_key, direction, tier)?;
        let Some((from, to)) = from.zip(self.position()) else { return Ok(()) };
        let has_advanced = if direction == Direction::Forward { from < to } else { to < from };
        if has_advanced {
            return Ok(());
        }
        let table = &self.tables[from[0]];
        let offset = table.index.slots[from[1]].extent.offset;
        Err(table.file.damaged(offset, "a table's keys are out of order").into())
    }

    /// The table, partition, block and entry that the cursor is at.
    fn position(&self) -> Option<[usize; 4]> {
        let (path, _) = self.at.as_ref()?;
        Some([path.table, path.partition_slot, path.block_slot, self.index])
    }

    /// Goes to the first entry from `lookup_key` on, or backward to the last one before it.
    pub fn seek(
        &mut self,
        lookup_key: LookupKey<'_>,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<()> {
        self.loader.sequential_blocks = 0;
        let table = self
            .tables
            .partition_point(|table| !table.order().is_before(lookup_key.key, &table.span().end));
        let next = match self.locate(table, lookup_key, tier)? {
            Some(path) => {
                let block = self.load(&path, direction, tier)?;
                let found = block.search(lookup_key, self.tables[table].order());
                let index = match direction {
                    Direction::Forward => Some(found).filter(|found| *found < block.len()),
                    Direction::Backward => found.checked_sub(1),
                };
                if let Some(index) = index {
                    self.set_position(path, block, index);
                    return Ok(());
                }
                self.neighbour(path, direction, tier)?
            }
            // All entries of this table, if there is one, precede the key.
            None if direction == Direction::Forward => {
                self.first_block_from(direction.step(table, self.tables.len()), direction, tier)?
            }
            None => self.first_block_from(
                direction.first(self.tables.len()).map(|last| last.min(table)),
                direction,
                tier,
            )?,
        };
        self.enter(next, direction, tier)
    }

    fn locate(
        &self,
        table: usize,
        lookup_key: LookupKey<'_>,
        tier: ReadTier,
    ) -> ReadResult<Option<BlockPath>> {
        let Some(found) = self.tables.get(table) else { return Ok(None) };
        let Some(partition_slot) = found.index.search(lookup_key, found.order()) else {
            return Ok(None);
        };
        let partition = found.partition(partition_slot, tier, self.loader.caching)?;
        partition.index.prefetch();
        let block_slot = partition
            .index
            .search(lookup_key, found.order())
            .unwrap_or(partition.index.slots.len() - 1);
        Ok(Some(BlockPath { table, partition_slot, partition, block_slot }))
    }

    fn neighbour(
        &self,
        path: BlockPath,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<Option<BlockPath>> {
        if let Some(block_slot) = direction.step(path.block_slot, path.partition.index.slots.len())
        {
            return Ok(Some(BlockPath { block_slot, ..path }));
        }
        match direction.step(path.partition_slot, self.tables[path.table].index.slots.len()) {
            Some(slot) => self.first_block_of(path.table, slot, direction, tier),
            None => self.first_block_from(
                direction.step(path.table, self.tables.len()),
                direction,
                tier,
            ),
        }
    }

    /// The first block in `direction` from table `next` on. A table may have only range tombstones.
    fn first_block_from(
        &self,
        mut next: Option<usize>,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<Option<BlockPath>> {
        while let Some(table) = next {
            if let Some(slot) = direction.first(self.tables[table].index.slots.len()) {
                return self.first_block_of(table, slot, direction, tier);
            }
            next = direction.step(table, self.tables.len());
        }
        Ok(None)
    }

    fn first_block_of(
        &self,
        table: usize,
        partition_slot: usize,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<Option<BlockPath>> {
        let partition =
            self.tables[table].partition(partition_slot, tier, self.loader.caching_now())?;
        let block_slot = direction.first(partition.index.slots.len());
        Ok(block_slot.map(|block_slot| BlockPath { table, partition_slot, partition, block_slot }))
    }

    fn enter(
        &mut self,
        path: Option<BlockPath>,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<()> {
        match path {
            Some(path) => {
                let block = self.load(&path, direction, tier)?;
                let index = direction.first(block.len()).expect("a block is not empty");
                self.set_position(path, block, index);
            }
            None => self.at = None,
        }
        Ok(())
    }

    fn set_position(&mut self, path: BlockPath, block: Arc<Block>, index: usize) {
        replace(&mut self.key, block.prefix());
        self.prefix_len = self.key.len();
        if let Some((_, left)) = self.at.replace((path, block)) {
            self.loader.recycle(left);
        }
        self.select(index);
    }

    fn load(
        &mut self,
        path: &BlockPath,
        direction: Direction,
        tier: ReadTier,
    ) -> ReadResult<Arc<Block>> {
        self.loader.load(
            &self.tables[path.table].file,
            (&path.partition, path.block_slot),
            direction,
            tier,
        )
    }
}

impl Drop for TableCursor {
    fn drop(&mut self) {
        if let Some((_, block)) = self.at.take() {
            self.loader.retire(block);
        }
    }
}
