//! The entries of a table's block, each of which leaves out what its key shares with the last.
//!
//! ```text
//! for each: shared varint | unshared varint | value length varint | unshared bytes | value
//! offsets of entries that share nothing, u32 each | their count u32
//! ```

use std::ops::Range;

use super::Malformed;
use super::codec::{Fields, put_varints};

const ENTRIES_PER_RESTART: usize = 16;

#[derive(Debug, Default)]
pub(super) struct BlockReader {
    entries: Vec<u8>,
    pub key: Vec<u8>,
    value: Range<usize>,
}

impl BlockReader {
    pub fn new(mut block: Vec<u8>) -> Result<Self, Malformed> {
        let restarts = block.last_chunk().map(|count| u64::from(u32::from_le_bytes(*count)));
        let len = restarts.and_then(|count| (block.len() as u64).checked_sub(4 * count + 4));
        block.truncate(len.ok_or(Malformed("a block is cut short"))? as usize);
        Ok(Self { entries: block, ..Self::default() })
    }

    /// `false` at the end.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, Malformed> {
        let mut fields = Fields(&self.entries[self.value.end..]);
        if fields.0.is_empty() {
            return Ok(false);
        }
        let (shared, unshared, value_len) = (fields.varint()?, fields.varint()?, fields.varint()?);
        if shared > self.key.len() as u64 {
            return Err(Malformed("a key shares more than there is"));
        }
        self.key.truncate(shared as usize);
        self.key.extend_from_slice(fields.take(unshared)?);
        let start = self.entries.len() - fields.0.len();
        self.value = start..start + fields.take(value_len)?.len();
        Ok(true)
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.entries[self.value.clone()]
    }
}

#[derive(Debug, Default)]
pub(super) struct BlockWriter {
    pub bytes: Vec<u8>,
    last_key: Vec<u8>,
    restarts: Vec<u32>,
    entries: usize,
}

impl BlockWriter {
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        if self.entries.is_multiple_of(ENTRIES_PER_RESTART) {
            self.restarts.push(self.bytes.len() as u32);
            self.last_key.clear();
        }
        let shared = key.iter().zip(&self.last_key).take_while(|(a, b)| a == b).count();
        put_varints(
            &mut self.bytes,
            &[shared, key.len() - shared, value.len()].map(|len| len as u64),
        );
        self.bytes.extend_from_slice(&key[shared..]);
        self.bytes.extend_from_slice(value);
        key.clone_into(&mut self.last_key);
        self.entries += 1;
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.restarts.resize(self.restarts.len().max(1), 0);
        self.restarts.push(self.restarts.len() as u32);
        self.bytes.extend(self.restarts.into_iter().flat_map(u32::to_le_bytes));
        self.bytes
    }
}
