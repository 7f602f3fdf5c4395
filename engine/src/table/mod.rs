//! Sorted tables (SSTables), and the blob files that hold their large values.
//!
//! ```text
//! blocks, partition, blocks, partition, ..., properties, footer
//! ```
//!
//! The properties stay in memory, with the index of the partitions. Each partition has the filter
//! and the index of the blocks before it, like RocksDB's partitioned index.
//!
//! - A file never changes once the manifest lists it. Its keys ascend, and the versions of one key descend.
//! - Every byte is checked against a checksum before it is decoded. Damage is an error, not a
//!   panic.
//! - A read that needs a slower [`ReadTier`] than it was given fails and can be repeated.

mod audit;
mod blob;
mod block;
mod bloom;
mod builder;
mod compression;
mod cursor;
mod expiry;
mod extents;
pub(crate) mod frame;
mod frame_writer;
pub(crate) mod from_puts;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod index;
mod loader;
#[cfg(test)]
mod microbench;
mod partition;
mod placement;
mod properties;
mod sampler;
mod samples;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

pub(crate) use self::audit::{Finding, Visit};
pub(crate) use self::blob::BlobFiles;
pub(crate) use self::builder::{Destination, NewTable, TableBuilder, TableGarbage};
use self::compression::Dictionary;
pub(crate) use self::compression::ZSTD_FEATURE;
pub(crate) use self::cursor::TableCursor;
pub(crate) use self::expiry::ExpiryCurve;
use self::frame::{Extent, read_frame};
use self::index::Index;
pub(crate) use self::loader::Caching;
use self::partition::Partition;
pub(crate) use self::placement::Placement;
pub(crate) use self::properties::TableProperties;
use self::properties::{FOOTER_BYTES, Footer};
pub(crate) use self::sampler::SAMPLED_KEY_BYTES_MAX;
use self::samples::Samples;
pub(crate) use self::samples::{Death, Sample};
use crate::cache::{Charge, InUse, Parent, Recency};
use crate::encoding::buffer::Buffer;
use crate::encoding::codec::{Decoder, Malformed};
use crate::encoding::entry::{Entry, LookupKey, SeqNo};
use crate::encoding::key::key_prefix;
use crate::encoding::order::Order;
use crate::encoding::span::{KeyBound, Span};
use crate::encryption::Opener;
use crate::error::Result;
use crate::files::names::FileId;
use crate::files::stored_file::StoredFile;
use crate::files::{ReadResult, ReadTier};

/// How many passes of the cache's clock hand a used partition survives. A block survives one:
/// evicting a partition costs more, because its cached blocks go with it.
const PARTITION_PASSES: u8 = 3;

#[derive(Debug)]
struct PartitionSlot {
    extent: Extent,
    recency: Recency,
    partition: ArcSwapOption<Partition>,
}

#[derive(Debug)]
pub(crate) struct Table {
    pub file: StoredFile,
    pub properties: TableProperties,
    properties_extent: Extent,
    index: Index<PartitionSlot>,
    data_bytes: u64,
    /// The partitions that are in memory keep it there.
    dictionary: Mutex<Weak<Dictionary>>,
    samples: OnceLock<Samples>,
    _charge: Charge,
}

impl Table {
    pub fn open(file: StoredFile) -> Result<Self> {
        file.check_size()?;
        let (Footer { properties: extent, uses_zstd }, bytes) = read_properties(&file)?;
        let (env, mut input) = (file.env(), Decoder(&bytes));
        let slot = |extent| PartitionSlot {
            extent,
            recency: Recency::default(),
            partition: ArcSwapOption::empty(),
        };
        let (properties, index) = TableProperties::decode(&mut input, &env.config.order, uses_zstd)
            .and_then(|properties| Ok((properties, Index::decode(input, SeqNo::NONE, slot)?)))
            .map_err(|Malformed(reason)| file.damaged(extent.offset, reason))?;
        let openers =
            if env.config.keyring.is_encrypted() { 1 + properties.blobs.len() } else { 0 };
        let opener_bytes = Opener::MEMORY_BYTES * openers;
        let charge = env.cache.charge(
            size_of::<Self>() + opener_bytes + properties.memory_bytes() + index.memory_bytes(),
        );
        let data_bytes = properties
            .blobs
            .values()
            .fold(file.size, |data_bytes, used| data_bytes.saturating_add(used.used_bytes))
            .min(1 << 48);
        Ok(Self {
            file,
            properties,
            properties_extent: extent,
            index,
            data_bytes,
            dictionary: Mutex::default(),
            samples: OnceLock::new(),
            _charge: charge,
        })
    }

    /// Adds `offset` to every sequence number. An ingested table is written before its place in the
    /// commit order is known.
    pub fn renumbered(mut self, offset: SeqNo) -> Self {
        self.index.set_seq_offset(offset);
        self.samples
            .get_mut()
            .into_iter()
            .flat_map(|samples| &mut samples.all)
            .for_each(|sample| sample.seq = sample.seq.plus(offset.0));
        (self.properties.min_seq, self.properties.max_seq) =
            (self.properties.min_seq.plus(offset.0), self.properties.max_seq.plus(offset.0));
        self
    }

    pub fn seq_offset(&self) -> SeqNo {
        self.index.seq_offset()
    }

    /// `None` until they have been drawn.
    #[inline]
    pub fn samples(&self) -> Option<&[Sample]> {
        self.samples.get().map(|samples| &*samples.all)
    }

    /// Whether the samples are drawn, and newer writes have been searched for their keys.
    pub fn is_surveyed(&self) -> bool {
        self.samples.get().is_some_and(|samples| samples.are_checked.load(SeqCst))
    }

    pub fn set_surveyed(&self, is_surveyed: bool) {
        self.samples.get().inspect(|samples| samples.are_checked.store(is_surveyed, SeqCst));
    }

    /// The memory of its first and last key, and of the last one's copy in the index.
    pub fn bound_bytes(&self) -> usize {
        self.span().start.key.len() + 2 * self.span().end.key.len()
    }

    /// What it keeps in memory for as long as it is open.
    pub fn resident_bytes(&self) -> usize {
        self.properties.memory_bytes() + self.index.memory_bytes()
    }

    pub fn id(&self) -> FileId {
        self.file.file_ref.name.id
    }

    #[inline]
    pub fn span(&self) -> &Span {
        &self.properties.span
    }

    /// Whether this table's key range ends before `other`'s begins.
    pub fn precedes(&self, other: &Self) -> bool {
        self.order().compare_bounds(&self.span().end, &other.span().start).is_le()
    }

    /// The size of the file plus that of the blobs that it points to.
    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    #[inline]
    fn order(&self) -> &Order {
        &self.file.env().config.order
    }

    /// The dictionary, if the frames before `end` may need one.
    fn dictionary(&self, end: u64, tier: ReadTier) -> ReadResult<Option<Arc<Dictionary>>> {
        let Some(extent) = self.properties.dictionary.filter(|extent| extent.offset < end) else {
            return Ok(None);
        };
        if let Some(loaded) = self.dictionary.lock().upgrade() {
            return Ok(Some(loaded));
        }
        let mut bytes = Vec::new();
        read_frame(&self.file, extent, None, tier, &mut bytes)?;
        let loaded = Dictionary::decode(&bytes, &self.file.env().cache).map(Arc::new);
        let loaded = loaded
            .ok_or_else(|| self.file.damaged(extent.offset, "the dictionary does not decode"))?;
        *self.dictionary.lock() = Arc::downgrade(&loaded);
        Ok(Some(loaded))
    }

    fn partition(
        self: &Arc<Self>,
        slot: usize,
        tier: ReadTier,
        caching: Caching,
    ) -> ReadResult<Arc<Partition>> {
        let PartitionSlot { extent, recency, partition } = &self.index.slots[slot];
        if let Some(cached) = partition.load_full() {
            recency.touch(PARTITION_PASSES);
            return Ok(cached);
        }
        let (cache, mut bytes) = (&self.file.env().cache, Buffer::default());
        let dictionary = self.dictionary(extent.offset, tier)?;
        read_frame(&self.file, *extent, None, tier, &mut bytes)?;
        let loaded = Partition::decode(&bytes, self.seq_offset(), dictionary, cache)
            .map_err(|Malformed(reason)| self.file.damaged(extent.offset, reason))?;
        let loaded = Arc::new(loaded);
        if caching == Caching::Fill {
            let empty = &None::<Arc<Partition>>;
            if let Some(raced) = &*partition.compare_and_swap(empty, Some(Arc::clone(&loaded))) {
                return Ok(Arc::clone(raced));
            }
            recency.touch(1);
            cache.admit(Arc::<Self>::downgrade(self), slot);
        }
        Ok(loaded)
    }

    /// Calls `visit` with the newest version of the key that is no newer than `lookup_key.seq`.
    #[inline]
    pub fn get<T>(
        self: &Arc<Self>,
        lookup_key: LookupKey<'_>,
        key_hash: u64,
        tier: ReadTier,
        visit: impl FnOnce(Entry<'_>) -> T,
    ) -> ReadResult<Option<T>> {
        let order = self.order();
        let Some(slot) = self.index.search(lookup_key, order) else { return Ok(None) };
        // A guard, not a clone: a write to the reference count would contend with other cores.
        let (cached, loaded) = (self.index.slots[slot].partition.load(), &mut None);
        let partition = match &*cached {
            Some(partition) => {
                self.index.slots[slot].recency.touch(PARTITION_PASSES);
                partition
            }
            None => loaded.insert(self.partition(slot, tier, Caching::Fill)?),
        };
        if !partition.bloom.may_contain(key_hash) {
            return Ok(None);
        }
        partition.index.prefetch();
        let Some(slot) = partition.index.search(lookup_key, order) else { return Ok(None) };
        partition
            .with_block(slot, &self.file, tier, |block| block.get(lookup_key, order).map(visit))
    }

    /// Whether a filter in the cache shows that a scan of `span` would meet nothing here.
    pub fn rules_out(&self, span: &Span) -> bool {
        let (order, last) = (self.order(), self.index.slots.len().checked_sub(1));
        let [start, end] =
            [&span.start, &span.end].map(|cut| self.index.search(cut.lookup_key(), order).or(last));
        let Some(slot) = start.filter(|_| start == end && order.is_bytewise()) else {
            return false;
        };
        let PartitionSlot { partition, recency, .. } = &self.index.slots[slot];
        partition.load().as_ref().is_some_and(|partition| {
            recency.touch(PARTITION_PASSES);
            let (bloom, key) = (&partition.bloom, &span.start.key);
            !bloom.may_contain_prefix_of(key)
                && key_prefix(key, bloom.prefix_bytes)
                    .is_some_and(|prefix| span.ends_within(prefix))
                && self.properties.range_tombstones.is_empty()
        })
    }

    /// The share of [`Self::data_bytes`] that lies in `span`, accurate to a block.
    pub fn data_bytes_in(self: &Arc<Self>, span: &Span, tier: ReadTier) -> ReadResult<u64> {
        let (start, end) = (self.offset_of(&span.start, tier)?, self.offset_of(&span.end, tier)?);
        Ok(self.data_bytes_of(end.saturating_sub(start)))
    }

    fn data_bytes_of(&self, file_bytes: u64) -> u64 {
        let share = file_bytes.min(self.file.size) as f64 / self.file.size as f64;
        (share * self.data_bytes() as f64).round() as u64
    }

    fn offset_of(self: &Arc<Self>, cut: &KeyBound, tier: ReadTier) -> ReadResult<u64> {
        let order = self.order();
        if order.compare_bounds(cut, &self.span().start).is_le() {
            return Ok(0);
        }
        let slot = self.index.search(cut.lookup_key(), order);
        let Some(slot) = slot.filter(|_| order.compare_bounds(cut, &self.span().end).is_lt())
        else {
            return Ok(self.file.size);
        };
        let partition = self.partition(slot, tier, Caching::Fill)?;
        let block = partition.index.search(cut.lookup_key(), order);
        Ok(block
            .map_or(self.index.slots[slot].extent, |block| partition.index.slots[block].extent)
            .offset)
    }
}

fn read_properties(file: &StoredFile) -> Result<(Footer, Buffer)> {
    let (footer_at, mut bytes) = (file.size.saturating_sub(FOOTER_BYTES as u64), Buffer::default());
    file.read(&mut bytes, footer_at, FOOTER_BYTES, ReadTier::Disk)?;
    let footer =
        Footer::decode(&bytes).map_err(|Malformed(reason)| file.damaged(footer_at, reason))?;
    if footer.uses_zstd {
        compression::note_zstd(file)?;
    }
    read_frame(file, footer.properties, None, ReadTier::Disk, &mut bytes)?;
    Ok((footer, bytes))
}

impl Parent for Table {
    fn recency(&self, slot: usize) -> &Recency {
        &self.index.slots[slot].recency
    }

    fn evict(&self, slot: usize) -> std::result::Result<Option<Vec<u8>>, InUse> {
        self.index.slots[slot].partition.store(None);
        Ok(None)
    }
}
