//! Writes a table from entries in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Table;
use super::blob::{BlobFiles, BlobUse, BlobWriter};
use super::block::BlockBuilder;
use super::bloom::Bloom;
use super::expiry::ExpiryCurve;
use super::frame::Extent;
use super::frame_writer::FrameWriter;
use super::index::IndexBuilder;
use super::placement::Placement;
use super::properties::{Footer, TableProperties};
use super::sampler::Sampler;
use crate::encoding::buffer::Buffer;
use crate::encoding::entry::{Content, Kind, SeqNo, Tag, Time};
use crate::encoding::key::{KeyspaceId, hash, key_prefix};
use crate::encoding::order::common_prefix_len;
use crate::encoding::range_tombstones::{Fragment, RangeTombstones};
use crate::encoding::span::{KeyBound, Span};
use crate::error::Result;
use crate::files::Env;
use crate::files::names::{FileId, FileKind};
use crate::files::stored_file::StoredFile;
use crate::options::{Compression, Layout, Storage};

/// A partition ends once it has both this size and this many blocks. The second limit is for long
/// keys: an open table keeps one key per partition in memory, so it must not have too many.
const PARTITION_BYTES: usize = 8 << 10;
const PARTITION_BLOCKS_MIN: usize = 16;

/// What compacting a table will free.
#[derive(Debug, Default)]
pub(crate) struct TableGarbage {
    pub reclaimable_bytes: u64,
    /// The deadline and the size of each entry that has yet to expire.
    pub expiring: Vec<(Time, u64)>,
}

/// A finished table and its blob file. Both are deleted on drop unless the manifest lists them.
#[derive(Debug)]
pub(crate) struct NewTable {
    pub table: Table,
    pub blobs: Option<Arc<StoredFile>>,
    /// The existing blob files that it points into. A compaction may drop one from the tree meanwhile.
    pub older_blobs: Vec<Arc<StoredFile>>,
}

impl NewTable {
    pub fn file_bytes(&self) -> u64 {
        self.table.file.size + self.blobs.as_ref().map_or(0, |file| file.size)
    }
}

/// Where a new table goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    UpperLevel,
    LastLevel,
    /// Level 0, at a place in the commit order that is not known yet.
    Ingest,
}

#[derive(Debug)]
pub(crate) struct TableBuilder {
    destination: Destination,
    /// The keyspace of the last entry, and how that is stored. Kept only if keyspaces may differ.
    keyspace: Option<KeyspaceId>,
    layout: Layout,
    storage: Arc<Storage>,
    bloom_bits_per_key: usize,
    uses_zstd: bool,
    dictionary: Option<Extent>,
    blob_writer: BlobWriter,
    /// For each blob file, the bytes that entries point to.
    blob_bytes: BTreeMap<FileId, u64>,
    all_blob_bytes: u64,
    has_operands: bool,
    oldest_operand: Time,
    env: Arc<Env>,
    writer: FrameWriter,
    block: BlockBuilder,
    blocks: IndexBuilder,
    hashes: Vec<u64>,
    /// Of the last prefix among `hashes`.
    prefix_hash: Option<u64>,
    partitions: IndexBuilder,
    scratch: Buffer,
    first_key: Option<Vec<u8>>,
    min_seq: SeqNo,
    max_seq: SeqNo,
    entries: u64,
    sampler: Sampler,
}

impl TableBuilder {
    pub fn create(env: &Arc<Env>, destination: Destination) -> Result<Self> {
        let writer = FrameWriter::create(env, FileKind::Table)?;
        let storage = Arc::clone(&env.config.storage());
        let block_bytes = storage.block_bytes.min(env.config.file_buffer_bytes);
        let bloom_bits_per_key =
            if env.config.order.has_spellings() { 0 } else { storage.bloom_bits_per_key };
        Ok(Self {
            destination,
            bloom_bits_per_key,
            keyspace: None,
            layout: storage.layout,
            storage,
            uses_zstd: false,
            dictionary: None,
            env: Arc::clone(env),
            sampler: Sampler::new(writer.id(), &env.config),
            writer,
            block: BlockBuilder::with_capacity(block_bytes),
            blocks: IndexBuilder::default(),
            hashes: Vec::with_capacity(block_bytes / 32),
            prefix_hash: None,
            partitions: IndexBuilder::default(),
            scratch: Vec::with_capacity(block_bytes).into(),
            first_key: None,
            blob_writer: BlobWriter::default(),
            blob_bytes: BTreeMap::new(),
            all_blob_bytes: 0,
            has_operands: false,
            oldest_operand: Time::NEVER,
            min_seq: SeqNo::MAX,
            max_seq: SeqNo::NONE,
            entries: 0,
        })
    }

    /// For a table that lies above others. Each run that a get passes adds its false hits, and the upper ones are many
    /// and small, so that is where more bits do most good.
    pub fn above_others(self) -> Self {
        Self { bloom_bits_per_key: self.bloom_bits_per_key * 3 / 2, ..self }
    }

    /// What [`Table::data_bytes`] would be if the table ended here.
    #[inline]
    pub fn data_bytes(&self) -> u64 {
        self.writer.size() + self.block.bytes() as u64 + self.all_blob_bytes
    }

    pub fn written_bytes(&self) -> u64 {
        self.writer.size() + self.blob_writer.size()
    }

    /// Adds an entry, moving a large value to the blob file. Returns its size, with its blob.
    #[inline]
    pub fn add(&mut self, key: &[u8], seq: SeqNo, mut content: Content<'_>) -> Result<u64> {
        if !self.storage.keyspaces.is_empty() {
            self.enter_keyspace_of(key)?;
        }
        if let Content::Value { bytes, deadline } = content
            && bytes.len() >= self.layout.large_value_bytes
        {
            let pointer = self.blob_writer.add(&self.env, bytes, self.layout.compression)?;
            content = Content::Pointer { pointer, deadline };
        }
        let mut pointed_bytes = 0;
        match content {
            Content::Pointer { pointer, .. } => {
                pointed_bytes = pointer.len.into();
                *self.blob_bytes.entry(FileId(pointer.file)).or_default() += pointed_bytes;
                self.all_blob_bytes += pointed_bytes;
            }
            Content::Operand { written, deadline, .. } => {
                if deadline != Time::NEVER {
                    self.env.config.has_expiring_merges.store(true, Relaxed);
                }
                self.has_operands = true;
                if written != Time::UNREAD {
                    self.oldest_operand = self.oldest_operand.min(written);
                }
            }
            Content::Value { .. } | Content::Delete => {}
            Content::SetExpiry { .. } => {
                unreachable!("an expiry change is resolved before it gets to a table")
            }
        }
        let bytes = content
            .encoded(|kind, value| self.add_encoded(key, Tag::new(seq, kind), value))?
            + pointed_bytes;
        self.sampler.offer(key, seq, &content, bytes);
        Ok(bytes)
    }

    /// A block ends where the compression changes.
    fn enter_keyspace_of(&mut self, key: &[u8]) -> Result<()> {
        let id = KeyspaceId::starting_at(key);
        if self.keyspace.replace(id) != Some(id) {
            let layout = self.env.config.layout_of(id);
            if layout.compression != self.layout.compression {
                self.finish_block(Some(key))?;
            }
            self.layout = layout;
        }
        Ok(())
    }

    #[inline]
    fn add_encoded(&mut self, key: &[u8], tag: Tag, value: [&[u8]; 2]) -> Result<u64> {
        let bytes = key.len() + value[0].len() + value[1].len();
        if self.block.bytes() + bytes > self.storage.block_bytes && self.is_block_full(bytes) {
            self.finish_block(Some(key))?;
        }
        self.first_key.get_or_insert_with(|| key.to_vec());
        self.block.add(key, tag, value);
        if let Some(prefix_hash) = key_prefix(key, self.storage.filter_prefix_bytes).map(hash)
            && self.prefix_hash.replace(prefix_hash) != Some(prefix_hash)
        {
            self.hashes.push(prefix_hash);
        }
        let key_hash = hash(key);
        if self.hashes.last() != Some(&key_hash) {
            self.hashes.push(key_hash);
        }
        self.note_seq(tag.seq());
        self.entries += 1;
        Ok(bytes as u64 + 8)
    }

    /// Whether the block ends before an entry that would take it over the block size. zstd gains much from
    /// a longer input, so its blocks are never under that size, and take a quarter more if it fits.
    fn is_block_full(&self, entry_bytes: usize) -> bool {
        let (bytes, block_bytes) = (self.block.bytes(), self.storage.block_bytes);
        let is_ample = bytes >= block_bytes && bytes + entry_bytes > block_bytes + block_bytes / 4;
        self.block.len() > 0
            && (!self.compression().is_zstd() || is_ample || entry_bytes > 2 * block_bytes)
    }

    fn compression(&self) -> Compression {
        match self.destination == Destination::LastLevel || self.storage.zstd_on_all_levels {
            true => self.layout.compression,
            false => self.layout.compression.without_zstd(),
        }
    }

    #[inline]
    fn note_seq(&mut self, seq: SeqNo) {
        self.min_seq = self.min_seq.min(seq);
        self.max_seq = self.max_seq.max(seq);
    }

    fn finish_block(&mut self, next_key: Option<&[u8]>) -> Result<()> {
        let config = &self.env.config;
        let Some((last_key, last_tag)) = self.block.last() else { return Ok(()) };
        let is_long_enough = self.blocks.keys.len() + 1 >= PARTITION_BLOCKS_MIN;
        // Otherwise each key of the partition would need its own copy of a long prefix.
        let loses_prefix =
            is_long_enough && next_key.is_some_and(|next| !self.blocks.shares_prefix_with(next));
        // The index takes a short key between this block and the next, if there is one.
        let shorter =
            next_key.filter(|_| config.order.is_bytewise() && !loses_prefix).and_then(|next| {
                let len = common_prefix_len(last_key, next) + 1;
                (len < next.len() && len < last_key.len()).then(|| &next[..len])
            });
        let (key, tag) =
            shorter.map_or((last_key, last_tag), |key| (key, Tag::new(SeqNo::NONE, Kind::Delete)));
        let (key, tag) = (Buffer::from(key), Tag::new(tag.seq(), Kind::Delete));

        self.scratch.clear();
        self.block.finish(&config.order, &[], &mut self.scratch);
        let compression = self.compression();
        self.blocks.add(&key, tag, self.writer.add(&self.scratch, compression)?, &config.order);
        if compression.is_zstd() {
            self.uses_zstd = true;
            if let Some(dictionary) = self.writer.compressor.learn(&self.scratch, &self.env) {
                self.dictionary = Some(self.writer.add(&dictionary, Compression::Lz4)?);
            }
        }

        let bytes =
            self.blocks.keys.bytes() + self.hashes.len() * self.bloom_bits_per_key.max(8) / 8;
        if next_key.is_none() || loses_prefix || bytes >= PARTITION_BYTES && is_long_enough {
            self.scratch.clear();
            Bloom::encode(
                &self.hashes,
                self.bloom_bits_per_key,
                self.storage.filter_prefix_bytes,
                &mut self.scratch,
            );
            self.prefix_hash = None;
            self.hashes.clear();
            self.blocks.finish(&config.order, &mut self.scratch);
            self.partitions.add(
                &key,
                tag,
                self.writer.add(&self.scratch, Compression::None)?,
                &config.order,
            );
        }
        Ok(())
    }

    /// Writes and syncs the files; the caller syncs the directory. The table must have an entry or
    /// a range tombstone. `older` has the existing blob files that its entries point into.
    pub fn finish(
        mut self,
        range_tombstones: RangeTombstones,
        garbage: TableGarbage,
        older: &BlobFiles,
    ) -> Result<NewTable> {
        let keys = self.first_key.take().zip(self.block.last());
        let mut spans = Vec::from_iter(keys.map(|(first, (last, _))| Span {
            start: KeyBound::before(first),
            end: KeyBound::after(last),
        }));
        let outermost =
            [range_tombstones.fragments().next(), range_tombstones.fragments().next_back()];
        spans.extend(outermost.into_iter().flatten().map(Fragment::span));
        range_tombstones.fragments().flat_map(Fragment::seqs).for_each(|seq| self.note_seq(seq));
        self.finish_block(None)?;

        let own_blobs = self.blob_writer.finish()?;
        let blob_use = |(id, used_bytes): (FileId, u64)| {
            let own = own_blobs.as_ref().filter(|file| file.file_ref.name.id == id);
            let file = own.map_or_else(|| older.file(id, &self.env), Ok)?;
            Ok((id, BlobUse { file_bytes: file.size, used_bytes }))
        };
        let config = &self.env.config;
        let properties = TableProperties {
            span: Span::hull(&spans, &config.order).expect("a table is not empty"),
            min_seq: self.min_seq,
            max_seq: self.max_seq,
            entries: self.entries,
            reclaimable_bytes: garbage.reclaimable_bytes.min(1 << 47),
            has_operands: self.has_operands,
            oldest_operand: self.oldest_operand,
            expiry: ExpiryCurve::new(garbage.expiring),
            blobs: self.blob_bytes.into_iter().map(blob_use).collect::<Result<_>>()?,
            range_tombstones,
            uses_zstd: self.uses_zstd,
            dictionary: self.dictionary,
        };
        // With long keys each of these buffers is large, so each goes as soon as it can.
        drop((spans, self.block, self.blocks));
        self.scratch =
            Vec::with_capacity(properties.memory_bytes() + self.partitions.bytes() + 1024).into();
        properties.encode(&config.order, &mut self.scratch);
        self.partitions.finish(&config.order, &mut self.scratch);
        drop((properties, self.partitions));
        let extent =
            self.writer.add(&self.scratch, self.storage.layout.compression.without_zstd())?;
        drop(self.scratch);
        let mut end = match self.destination {
            Destination::Ingest => Placement::Uncommitted.encode(self.writer.id(), extent.end()),
            _ => Vec::new(),
        };
        end.extend(Footer { properties: extent, uses_zstd: self.uses_zstd }.encode());
        let table = Table::open(self.writer.finish(&end)?)?;
        table.samples.get_or_init(|| self.sampler.finish(&table));
        let used = table.properties.blobs.keys().filter_map(|id| older.0.get(id));
        let older_blobs = used.map(|(file, _)| Arc::clone(file)).collect();
        Ok(NewTable { table, blobs: own_blobs, older_blobs })
    }
}
