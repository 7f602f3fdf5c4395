//! Writes a table from entries in order.

use std::sync::Arc;

use super::Table;
use super::block::BlockBuilder;
use super::bloom::Bloom;
use super::frame::FrameWriter;
use super::index::IndexBuilder;
use super::summary::{Summary, encode_footer};
use crate::encoding::entry::{Entry, Kind, SeqNo, Tag};
use crate::encoding::key::{Cut, Span, common_prefix_len, hash};
use crate::encoding::range_deletes::RangeDeletes;
use crate::error::Result;
use crate::options::Compression;
use crate::store::Store;
use crate::store::directory::FileKind;

/// A partition ends at about this size, unless it has only a few blocks: their keys are then so
/// long that the summary, which keeps one for each partition in memory, should have fewer.
const PARTITION_BYTES: usize = 8 << 10;
const PARTITION_BLOCKS_MIN: usize = 16;

#[derive(Debug)]
pub(crate) struct TableBuilder {
    store: Arc<Store>,
    writer: FrameWriter,
    block: BlockBuilder,
    blocks: IndexBuilder,
    hashes: Vec<u64>,
    partitions: IndexBuilder,
    scratch: Vec<u8>,
    first_key: Option<Vec<u8>>,
    min_seq: SeqNo,
    max_seq: SeqNo,
    entries: u64,
}

impl TableBuilder {
    pub fn create(store: &Arc<Store>) -> Result<Self> {
        Ok(Self {
            store: Arc::clone(store),
            writer: FrameWriter::create(store, FileKind::Table)?,
            block: BlockBuilder::default(),
            blocks: IndexBuilder::default(),
            hashes: Vec::new(),
            partitions: IndexBuilder::default(),
            scratch: Vec::new(),
            first_key: None,
            min_seq: SeqNo::MAX,
            max_seq: SeqNo::NONE,
            entries: 0,
        })
    }

    /// The weight so far. See [`Table::weight`].
    #[inline]
    pub fn weight(&self) -> u64 {
        self.writer.size() + self.block.bytes() as u64
    }

    #[inline]
    pub fn add(&mut self, entry: Entry<'_>) -> Result<()> {
        let grown = self.block.bytes() + entry.key.len() + entry.value.len();
        if grown > self.store.config.block_bytes && self.block.len() > 0 {
            self.finish_block(Some(entry.key))?;
        }
        self.first_key.get_or_insert_with(|| entry.key.to_vec());
        self.block.add(entry);
        let key_hash = hash(entry.key);
        if self.hashes.last() != Some(&key_hash) {
            self.hashes.push(key_hash);
        }
        self.note_seq(entry.tag.seq());
        self.entries += 1;
        Ok(())
    }

    #[inline]
    fn note_seq(&mut self, seq: SeqNo) {
        self.min_seq = self.min_seq.min(seq);
        self.max_seq = self.max_seq.max(seq);
    }

    fn finish_block(&mut self, next_key: Option<&[u8]>) -> Result<()> {
        let config = &self.store.config;
        let Some((last_key, last_tag)) = self.block.last() else { return Ok(()) };
        let shorter = next_key.filter(|_| config.order.is_bytewise()).and_then(|next| {
            let len = common_prefix_len(last_key, next) + 1;
            (len < next.len() && len < last_key.len()).then(|| &next[..len])
        });
        let (key, tag) =
            shorter.map_or((last_key, last_tag), |key| (key, Tag::new(SeqNo::NONE, Kind::Delete)));
        let (key, tag) = (key.to_vec(), Tag::new(tag.seq(), Kind::Delete));

        self.scratch.clear();
        self.block.finish(&config.order, &mut self.scratch);
        self.blocks.add(&key, tag, self.writer.add(&self.scratch, config.compression)?);

        let bytes =
            self.blocks.keys.bytes() + self.hashes.len() * config.bloom_bits_per_key.max(8) / 8;
        if next_key.is_none()
            || bytes >= PARTITION_BYTES && self.blocks.keys.len() >= PARTITION_BLOCKS_MIN
        {
            self.scratch.clear();
            Bloom::encode(&self.hashes, config.bloom_bits_per_key, &mut self.scratch);
            self.hashes.clear();
            self.blocks.finish(&config.order, &mut self.scratch);
            self.partitions.add(&key, tag, self.writer.add(&self.scratch, Compression::None)?);
        }
        Ok(())
    }

    /// Makes the table durable, but for its name. It must have an entry or a range delete.
    pub fn finish(
        mut self,
        range_deletes: RangeDeletes,
        reclaimable_bytes: u64,
    ) -> Result<Arc<Table>> {
        let keys = self.first_key.take().zip(self.block.last());
        let mut spans =
            Vec::from_iter(keys.map(|(first, (last, _))| Span {
                start: Cut::before(first),
                end: Cut::after(last),
            }));
        for (span, seqs) in range_deletes.fragments() {
            spans.push(span);
            seqs.iter().for_each(|&seq| self.note_seq(seq));
        }
        self.finish_block(None)?;

        let config = &self.store.config;
        let summary = Summary {
            span: Span::hull(&spans, &config.order).expect("a table is not empty"),
            min_seq: self.min_seq,
            max_seq: self.max_seq,
            entries: self.entries,
            reclaimable_bytes: reclaimable_bytes.min(1 << 47),
            range_deletes,
        };
        self.scratch.clear();
        summary.encode(&config.order, &mut self.scratch);
        self.partitions.finish(&config.order, &mut self.scratch);
        let extent = self.writer.add(&self.scratch, config.compression)?;
        Table::open(self.writer.finish(&encode_footer(extent))?)
    }
}
