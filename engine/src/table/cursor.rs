//! Walks the entries of tables that are sorted and do not overlap.
//!
//! A move loads all that it needs before it changes anything, so one that stops can be repeated.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::Table;
use super::block::Block;
use super::frame::{Extent, read_frame, unpack};
use super::partition::Partition;
use crate::encoding::codec::{Malformed, replace};
use crate::encoding::entry::{Entry, Kind, Probe, SeqNo, Tag};
use crate::encoding::key::compare_bytes;
use crate::store::directory::FileId;
use crate::store::open_files::StoredFile;
use crate::store::{Access, Step};

/// After this many blocks in a row, a cursor reads ahead.
const READ_AHEAD_FROM_BLOCKS: usize = 3;
const READ_AHEAD_BYTES_MAX: usize = 64 << 10;
/// After this many it stops filling the cache, so that a long scan does not empty it for others.
const FILL_BLOCKS_MAX: usize = 64;

const SPARE_BUFFERS_MAX: usize = 8;
const SPARE_BUFFER_BYTES_MAX: usize = 16 << 10;

thread_local! {
    /// Buffers of uncached blocks, passed on from cursor to cursor while they are warm.
    static SPARE_BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    Fill,
    Bypass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Heading {
    Forward,
    Backward,
}

impl Heading {
    fn step(self, index: usize, len: usize) -> Option<usize> {
        match self {
            Self::Forward => Some(index + 1).filter(|next| *next < len),
            Self::Backward => index.checked_sub(1),
        }
    }

    fn first(self, len: usize) -> Option<usize> {
        len.checked_sub(1).map(|last| if self == Self::Forward { 0 } else { last })
    }
}

/// The way to a block.
#[derive(Clone, Debug)]
struct Path {
    table: usize,
    partition_slot: usize,
    partition: Arc<Partition>,
    block_slot: usize,
}

#[derive(Debug, Default)]
struct ReadAhead {
    bytes: Vec<u8>,
    file: FileId,
    held: Range<u64>,
}

impl ReadAhead {
    fn frame(
        &mut self,
        file: &StoredFile,
        extent: Extent,
        (heading, len): (Heading, usize),
        access: Access,
    ) -> Step<&[u8]> {
        let id = file.tenure.name.id;
        if self.file != id || extent.offset < self.held.start || self.held.end < extent.end() {
            let wanted = match heading {
                Heading::Forward => {
                    extent.offset
                        ..extent.offset.saturating_add(len as u64).min(file.size).max(extent.end())
                }
                Heading::Backward => extent.end().saturating_sub(len as u64)..extent.end(),
            };
            self.held = 0..0;
            file.read(&mut self.bytes, wanted.start, (wanted.end - wanted.start) as usize, access)?;
            (self.file, self.held) = (id, wanted);
        }
        Ok(&self.bytes[(extent.offset - self.held.start) as usize..][..extent.len as usize])
    }
}

#[derive(Debug)]
pub(crate) struct TableCursor {
    tables: Arc<[Arc<Table>]>,
    pub caching: Caching,
    at: Option<(Path, Arc<Block>)>,
    index: usize,
    key: Vec<u8>,
    prefix_len: usize,
    tag: Tag,
    value: Range<usize>,
    /// Blocks entered since the last seek.
    streak: usize,
    read_ahead: ReadAhead,
    spare_buffer: Vec<u8>,
}

impl TableCursor {
    pub fn new(tables: Arc<[Arc<Table>]>, caching: Caching) -> Self {
        Self {
            tables,
            caching,
            at: None,
            index: 0,
            key: Vec::new(),
            prefix_len: 0,
            tag: Tag::default(),
            value: 0..0,
            streak: 0,
            read_ahead: ReadAhead::default(),
            spare_buffer: Vec::new(),
        }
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
    pub fn next(&mut self, access: Access) -> Step<()> {
        self.step(Heading::Forward, access)
    }

    #[inline]
    pub fn previous(&mut self, access: Access) -> Step<()> {
        self.step(Heading::Backward, access)
    }

    #[inline]
    fn step(&mut self, heading: Heading, access: Access) -> Step<()> {
        let Some((path, block)) = &self.at else { return Ok(()) };
        if let Some(index) = heading.step(self.index, block.len()) {
            self.select(index);
            return Ok(());
        }
        let next = self.neighbour(path.clone(), heading, access)?;
        self.enter(next, heading, access)?;
        self.streak += 1;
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

    /// Steps on if the block's next entry is a put of another key that is no newer than `seq`, and that
    /// lies before all `limits` in bytewise order. The current key must not lie after any of them.
    ///
    /// Returns how many bytes of the key stay, and those that follow. All is read from the block:
    /// reading back a key that was just put together stalls the processor.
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

    /// Goes to the first entry at or after `probe`.
    pub fn seek(&mut self, probe: Probe<'_>, access: Access) -> Step<()> {
        self.seek_heading(probe, Heading::Forward, access)
    }

    /// Goes to the last entry before `probe`.
    pub fn seek_before(&mut self, probe: Probe<'_>, access: Access) -> Step<()> {
        self.seek_heading(probe, Heading::Backward, access)
    }

    /// Goes on to the first entry at or after `probe`, which must lie ahead.
    pub fn skip_to(&mut self, probe: Probe<'_>, access: Access) -> Step<()> {
        self.skip_heading(probe, Heading::Forward, access)
    }

    /// Goes back to the last entry before `probe`, which must lie behind.
    pub fn skip_before(&mut self, probe: Probe<'_>, access: Access) -> Step<()> {
        self.skip_heading(probe, Heading::Backward, access)
    }

    /// Among keys that are out of order a search can land anywhere, and a scan would never end.
    fn skip_heading(&mut self, probe: Probe<'_>, heading: Heading, access: Access) -> Step<()> {
        let from = self.place();
        self.seek_heading(probe, heading, access)?;
        let Some((from, to)) = from.zip(self.place()) else { return Ok(()) };
        let has_advanced = if heading == Heading::Forward { from < to } else { to < from };
        if has_advanced {
            return Ok(());
        }
        let table = &self.tables[from[0]];
        let offset = table.index.slots[from[1]].extent.offset;
        Err(table.file.damaged(offset, "a table's keys are out of order").into())
    }

    /// The table, partition, block and entry that the cursor is at.
    fn place(&self) -> Option<[usize; 4]> {
        let (path, _) = self.at.as_ref()?;
        Some([path.table, path.partition_slot, path.block_slot, self.index])
    }

    fn seek_heading(&mut self, probe: Probe<'_>, heading: Heading, access: Access) -> Step<()> {
        self.streak = 0;
        let table = self
            .tables
            .partition_point(|table| !table.order().is_before(probe.key, &table.span().end));
        let next = match self.locate(table, probe, access)? {
            Some(path) => {
                let block = self.load(&path, heading, access)?;
                let found = block.search(probe, self.tables[table].order());
                let index = match heading {
                    Heading::Forward => Some(found).filter(|found| *found < block.len()),
                    Heading::Backward => found.checked_sub(1),
                };
                if let Some(index) = index {
                    self.settle(path, block, index);
                    return Ok(());
                }
                self.neighbour(path, heading, access)?
            }
            // All entries of this table, if there is one, precede the probe.
            None if heading == Heading::Forward => {
                self.edge_from(heading.step(table, self.tables.len()), heading, access)?
            }
            None => self.edge_from(
                heading.first(self.tables.len()).map(|last| last.min(table)),
                heading,
                access,
            )?,
        };
        self.enter(next, heading, access)
    }

    fn locate(&self, table: usize, probe: Probe<'_>, access: Access) -> Step<Option<Path>> {
        let Some(found) = self.tables.get(table) else { return Ok(None) };
        let Some(partition_slot) = found.index.search(probe, found.order()) else {
            return Ok(None);
        };
        let partition = found.partition(partition_slot, access, self.caching)?;
        partition.index.prefetch();
        let block_slot =
            partition.index.search(probe, found.order()).unwrap_or(partition.index.slots.len() - 1);
        Ok(Some(Path { table, partition_slot, partition, block_slot }))
    }

    fn neighbour(&self, path: Path, heading: Heading, access: Access) -> Step<Option<Path>> {
        if let Some(block_slot) = heading.step(path.block_slot, path.partition.index.slots.len()) {
            return Ok(Some(Path { block_slot, ..path }));
        }
        match heading.step(path.partition_slot, self.tables[path.table].index.slots.len()) {
            Some(slot) => self.edge_of(path.table, slot, heading, access),
            None => self.edge_from(heading.step(path.table, self.tables.len()), heading, access),
        }
    }

    /// The first block from this table on. A table of range deletes alone has none.
    fn edge_from(
        &self,
        mut next: Option<usize>,
        heading: Heading,
        access: Access,
    ) -> Step<Option<Path>> {
        while let Some(table) = next {
            if let Some(slot) = heading.first(self.tables[table].index.slots.len()) {
                return self.edge_of(table, slot, heading, access);
            }
            next = heading.step(table, self.tables.len());
        }
        Ok(None)
    }

    fn edge_of(
        &self,
        table: usize,
        partition_slot: usize,
        heading: Heading,
        access: Access,
    ) -> Step<Option<Path>> {
        let partition = self.tables[table].partition(partition_slot, access, self.caching_now())?;
        let block_slot = heading.first(partition.index.slots.len());
        Ok(block_slot.map(|block_slot| Path { table, partition_slot, partition, block_slot }))
    }

    fn caching_now(&self) -> Caching {
        if self.streak < FILL_BLOCKS_MAX { self.caching } else { Caching::Bypass }
    }

    fn enter(&mut self, path: Option<Path>, heading: Heading, access: Access) -> Step<()> {
        match path {
            Some(path) => {
                let block = self.load(&path, heading, access)?;
                let index = heading.first(block.len()).expect("a block is not empty");
                self.settle(path, block, index);
            }
            None => self.at = None,
        }
        Ok(())
    }

    fn settle(&mut self, path: Path, block: Arc<Block>, index: usize) {
        replace(&mut self.key, block.prefix());
        self.prefix_len = self.key.len();
        if let Some(left) =
            self.at.replace((path, block)).and_then(|(_, left)| Arc::into_inner(left))
        {
            self.spare_buffer = left.into_buffer();
        }
        self.select(index);
    }

    fn load(&mut self, path: &Path, heading: Heading, access: Access) -> Step<Arc<Block>> {
        let file = &self.tables[path.table].file;
        let store = file.store();
        if let Some(block) = path.partition.cached_block(path.block_slot) {
            store.counters.cache_hits.add(1);
            return Ok(block);
        }
        let extent = path.partition.index.slots[path.block_slot].extent;
        let fill = self.caching_now() == Caching::Fill
            && path.partition.wants_cached(path.block_slot, store);
        let mut buffer =
            if fill { store.cache.spare_buffer() } else { std::mem::take(&mut self.spare_buffer) };
        if buffer.capacity() == 0 {
            buffer = SPARE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default();
        }
        let len = (extent.len as usize).saturating_mul(self.streak).min(READ_AHEAD_BYTES_MAX);
        if self.streak >= READ_AHEAD_FROM_BLOCKS && len > extent.len as usize {
            let frame = self.read_ahead.frame(file, extent, (heading, len), access)?;
            let unpacked = unpack(frame, file.tenure.name.id, extent.offset, &mut buffer);
            unpacked.map_err(|Malformed(reason)| file.damaged(extent.offset, reason))?;
        } else {
            read_frame(file, extent, access, &mut buffer)?;
        }
        let block = Arc::new(path.partition.decode_block(buffer, file, extent)?);
        if fill {
            path.partition.cache_block(path.block_slot, &block, &store.cache);
        }
        Ok(block)
    }
}

impl Drop for TableCursor {
    fn drop(&mut self) {
        let held =
            self.at.take().and_then(|(_, block)| Arc::into_inner(block)).map(Block::into_buffer);
        for buffer in held.into_iter().chain([std::mem::take(&mut self.spare_buffer)]) {
            // It fails only while the thread ends.
            let _ = SPARE_BUFFERS.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < SPARE_BUFFERS_MAX
                    && (1..=SPARE_BUFFER_BYTES_MAX).contains(&buffer.capacity())
                {
                    spare.push(buffer);
                }
            });
        }
    }
}
