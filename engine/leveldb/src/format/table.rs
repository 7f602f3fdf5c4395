//! A sorted file, read from front to back or written whole.
//!
//! ```text
//! file    blocks | filters | block of the filters' handles | block of the blocks' handles | footer
//! block   bytes | compression u8 | checksum of both
//! handle  offset varint | length varint, without the last five bytes
//! footer  the handles of the last two blocks, padded to 40 bytes | magic u64
//! ```
//!
//! Filters are never read, so their kind does not matter.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::block::{BlockReader, BlockWriter};
use super::codec::{Fields, put_varints};
use super::compression::{compress, decompress};
use super::{Malformed, VersionedKey, checksum, open};
use crate::error::{Error, IoContext, Result};

const MAGIC: u64 = 0xDB47_7524_8B80_FB57;
const ROCKSDB_MAGIC: u64 = 0x88E2_41B7_85F4_CFF7;
const PEBBLE_MAGIC: u64 = 0xB3AA_9FF0_B3AA_9FF0;
const FOOTER_BYTES: u64 = 48;
const TRAILER_BYTES: u64 = 5;
const BLOCK_BYTES: usize = 4 << 10;
const READ_BYTES: usize = 64 << 10;

pub(crate) struct TableReader {
    file: BufReader<File>,
    path: PathBuf,
    size: u64,
    position: u64,
    stored: Vec<u8>,
    index: BlockReader,
    block: BlockReader,
    block_at: u64,
}

impl TableReader {
    /// `size` is the manifest's: a writer may have left padding behind the footer.
    pub fn open(path: &Path, size: u64) -> Result<Self> {
        let file = open(path)?;
        let found = file.metadata().during("measure", path)?.len();
        if found < size.max(FOOTER_BYTES) {
            return Err(Error::corruption(
                path,
                found,
                format!("it has {found} bytes instead of {size}"),
            ));
        }
        let mut table = Self {
            file: BufReader::with_capacity(READ_BYTES, file),
            path: path.to_owned(),
            size,
            position: 0,
            stored: Vec::new(),
            index: BlockReader::default(),
            block: BlockReader::default(),
            block_at: 0,
        };
        table.read(size.saturating_sub(FOOTER_BYTES), FOOTER_BYTES)?;
        let mut footer = Fields(&table.stored);
        let index = match footer.0.last_chunk().map(|magic| u64::from_le_bytes(*magic)) {
            Some(MAGIC) => handle(&mut footer).and_then(|_| handle(&mut footer)),
            Some(ROCKSDB_MAGIC) => return Err(Error::other_engine(path, "RocksDB")),
            Some(PEBBLE_MAGIC) => return Err(Error::other_engine(path, "Pebble")),
            _ => Err(Malformed("it does not end as a table does")),
        };
        table.index = table.read_block(index)?;
        Ok(table)
    }

    /// An error about the last block.
    pub fn damaged(&self, Malformed(reason): Malformed) -> Error {
        Error::corruption(&self.path, self.block_at, reason)
    }

    fn read(&mut self, offset: u64, len: u64) -> Result<()> {
        if offset.checked_add(len).is_none_or(|end| end > self.size) {
            return Err(self.damaged(Malformed("a block lies outside the file")));
        }
        if offset != self.position {
            self.file.seek(SeekFrom::Start(offset)).during("read", &self.path)?;
        }
        (self.block_at, self.position) = (offset, offset + len);
        self.stored.resize(len as usize, 0);
        self.file.read_exact(&mut self.stored).during("read", &self.path)
    }

    fn read_block(&mut self, handle: Result<(u64, u64), Malformed>) -> Result<BlockReader> {
        let (offset, len) = handle.map_err(|malformed| self.damaged(malformed))?;
        self.read(offset, len.saturating_add(TRAILER_BYTES))?;
        let block = match self.stored.split_last_chunk() {
            Some((packed, &[kind, a, b, c, d])) if checksum([packed, &[kind]]) == [a, b, c, d] => {
                decompress(kind, packed)
            }
            _ => Err(Malformed("a block fails its checksum")),
        };
        block.and_then(BlockReader::new).map_err(|malformed| self.damaged(malformed))
    }

    /// `false` at the end.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        while !self.block.advance().map_err(|malformed| self.damaged(malformed))? {
            if !self.index.advance().map_err(|malformed| self.damaged(malformed))? {
                return Ok(false);
            }
            self.block = self.read_block(handle(&mut Fields(self.index.value())))?;
        }
        VersionedKey::decode(&self.block.key)
            .map(|_| true)
            .map_err(|malformed| self.damaged(malformed))
    }

    /// `None` before the first advance.
    #[inline]
    pub fn entry(&self) -> Option<(VersionedKey<'_>, &[u8])> {
        Some((VersionedKey::decode(&self.block.key).ok()?, self.block.value()))
    }
}

fn handle(fields: &mut Fields<'_>) -> Result<(u64, u64), Malformed> {
    Ok((fields.varint()?, fields.varint()?))
}

/// A table of puts, whose keys ascend.
pub(crate) fn encode<'a>(
    pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    sequence: u64,
) -> Vec<u8> {
    let (mut out, mut index, mut block) =
        (Vec::new(), BlockWriter::default(), BlockWriter::default());
    let (mut pairs, mut versioned) = (pairs.peekable(), Vec::new());
    while let Some((key, value)) = pairs.next() {
        versioned.clear();
        VersionedKey { key, sequence, is_put: true }.encode(&mut versioned);
        block.add(&versioned, value);
        if block.bytes.len() >= BLOCK_BYTES || pairs.peek().is_none() {
            index.add(&versioned, &put_block(&mut out, std::mem::take(&mut block)));
        }
    }
    let mut footer =
        [put_block(&mut out, BlockWriter::default()), put_block(&mut out, index)].concat();
    footer.resize(FOOTER_BYTES as usize - 8, 0);
    out.extend(footer.into_iter().chain(MAGIC.to_le_bytes()));
    out
}

/// Returns its handle.
fn put_block(out: &mut Vec<u8>, block: BlockWriter) -> Vec<u8> {
    let ((kind, packed), mut handle) = (compress(block.finish()), Vec::new());
    put_varints(&mut handle, &[out.len() as u64, packed.len() as u64]);
    out.extend_from_slice(&packed);
    out.push(kind);
    out.extend(checksum([&packed, &[kind]]));
    handle
}
