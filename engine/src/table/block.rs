//! A sorted run of entries, laid out for binary search.
//!
//! ```text
//! count u32 | prefix length u32 | end width u8 (2 or 4) | tag width u8 (1 to 8)
//! prefix      the bytes that all keys begin with
//! ends        for each entry: where its key record ends, where its value ends
//! keys        for each entry: its tag's low bytes, then its key without the prefix
//! values
//! ```
//!
//! Keys lie together, apart from values, so a search reads a few cache lines. Any entry can be read
//! without its neighbours, so stepping back costs the same as stepping forward.

use std::cmp::Ordering;
use std::ops::Range;

use crate::encoding::buffer::Buffer;
use crate::encoding::codec::{Decoded, Decoder, Malformed};
use crate::encoding::entry::{Entry, Kind, LookupKey, SeqNo, Tag};
use crate::encoding::order::{Order, common_prefix_len, compare_bytes, head};

const HEADER_BYTES: usize = 10;

#[derive(Debug, Default)]
pub(crate) struct Block {
    data: Buffer,
    count: usize,
    ends_at: usize,
    keys_at: usize,
    values_at: usize,
    wide: bool,
    tag_width: u8,
    /// Added to every stored sequence number.
    pub seq_offset: SeqNo,
}

impl Block {
    /// Checks every offset, so that reading entries cannot go out of bounds.
    pub fn decode(data: Vec<u8>, seq_offset: SeqNo) -> Decoded<Self> {
        const BAD: Malformed = Malformed("a block's layout is inconsistent");
        let mut input = Decoder(&data);
        let (count, prefix_len) = (input.u32()? as usize, input.u32()? as usize);
        let (end_width, tag_width) = (input.u8()?, input.u8()?);
        if count == 0 || !matches!((end_width, tag_width), (2 | 4, 1..=8)) {
            return Err(BAD);
        }
        input.take(prefix_len)?;
        input.take(count.checked_mul(2 * usize::from(end_width)).ok_or(BAD)?)?;
        let (ends_at, keys_at) = (HEADER_BYTES + prefix_len, data.len() - input.0.len());
        let mut block = Self {
            data: data.into(),
            count,
            ends_at,
            keys_at,
            values_at: 0,
            wide: end_width == 4,
            tag_width,
            seq_offset,
        };

        let (mut key_start, mut value_start) = (0, 0);
        for index in 0..count {
            let (key_end, value_end) = block.ends(index);
            let Some(record) = block.data[keys_at..].get(key_start..key_end) else {
                return Err(BAD);
            };
            if record.len() < usize::from(tag_width) || value_end < value_start {
                return Err(BAD);
            }
            if !Kind::is_sound(record[0], value_end - value_start) {
                return Err(Malformed(
                    "an entry has an unknown kind, or a value that does not fit it",
                ));
            }
            (key_start, value_start) = (key_end, value_end);
        }
        block.values_at = keys_at + key_start;
        if block.data.len() - block.values_at == value_start { Ok(block) } else { Err(BAD) }
    }

    pub fn address(&self) -> usize {
        self.data.as_ptr().addr()
    }

    pub fn into_buffer(self) -> Vec<u8> {
        self.data.into_vec()
    }

    pub fn memory_bytes(&self) -> usize {
        // The 96 bytes stand for the `Arc`, the allocator's headers and the cache's bookkeeping.
        self.data.capacity() + size_of::<Self>() + 96
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn prefix(&self) -> &[u8] {
        &self.data[HEADER_BYTES..self.ends_at]
    }

    #[inline]
    fn ends(&self, index: usize) -> (usize, usize) {
        if self.wide {
            let pair = u64::from_le_bytes(self.array(self.ends_at + 8 * index));
            (pair as u32 as usize, (pair >> 32) as usize)
        } else {
            let pair = u32::from_le_bytes(self.array(self.ends_at + 4 * index));
            (pair as u16 as usize, (pair >> 16) as usize)
        }
    }

    #[inline]
    fn array<const N: usize>(&self, at: usize) -> [u8; N] {
        self.data[at..at + N].try_into().expect("the slice has that length")
    }

    #[inline]
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.data[range]
    }

    /// An entry's key without the prefix, its tag, and where its value lies.
    #[inline(always)]
    pub fn parts(&self, index: usize) -> (&[u8], Tag, Range<usize>) {
        let (key_start, value_start) =
            index.checked_sub(1).map_or((0, 0), |before| self.ends(before));
        let (key_end, value_end) = self.ends(index);
        let (at, width) = (self.keys_at + key_start, usize::from(self.tag_width));
        let tag = match self.data[at..].first_chunk() {
            Some(word) => u64::from_le_bytes(*word) & (u64::MAX >> (64 - 8 * width)),
            None => {
                self.data[at..at + width].iter().rfold(0, |tag, &byte| tag << 8 | u64::from(byte))
            }
        };
        let suffix = &self.data[at + width..self.keys_at + key_end];
        (
            suffix,
            Tag(tag.wrapping_add(self.seq_offset.0 << 8)),
            self.values_at + value_start..self.values_at + value_end,
        )
    }

    /// The index of the first entry that does not precede `lookup_key`.
    #[inline]
    pub fn search(&self, lookup_key: LookupKey<'_>, order: &Order) -> usize {
        self.search_within(lookup_key, order, |key| {
            if order.is_bytewise() { self.with_head(head(key, 0)) } else { 0..self.count }
        })
    }

    /// The first eight bytes of an entry's key without the prefix.
    #[inline]
    fn head(&self, index: usize) -> u64 {
        let start = self.keys_at
            + index.checked_sub(1).map_or(0, |before| self.ends(before).0)
            + usize::from(self.tag_width);
        let end = self.keys_at + self.ends(index).0;
        match self.data[start..].first_chunk() {
            Some(word) => {
                u64::from_be_bytes(*word) & !u64::MAX.unbounded_shr(8 * (end - start).min(8) as u32)
            }
            None => head(&self.data[start..end], 0),
        }
    }

    /// A range that holds all entries whose [`head`] is `wanted`. The binary search is branchless,
    /// because half of its branches would be mispredicted.
    #[inline]
    fn with_head(&self, wanted: u64) -> Range<usize> {
        let (mut start, mut len) = (0, self.count);
        while len > 1 {
            let half = len / 2;
            start = std::hint::select_unpredictable(
                self.head(start + half - 1) < wanted,
                start + half,
                start,
            );
            len -= half;
        }
        start += usize::from(self.head(start) < wanted);
        match (start..self.count).take(2).take_while(|index| self.head(*index) == wanted).count() {
            2 => start..self.count,
            ties => start..start + ties,
        }
    }

    /// As `search`. `narrow` gets the key without the prefix, and returns the entries to search.
    #[inline]
    pub fn search_within(
        &self,
        lookup_key: LookupKey<'_>,
        order: &Order,
        narrow: impl FnOnce(&[u8]) -> Range<usize>,
    ) -> usize {
        let prefix = self.prefix();
        let (front, key) = lookup_key.key.split_at(prefix.len().min(lookup_key.key.len()));
        let Range { mut start, mut end } = match compare_bytes(front, prefix) {
            Ordering::Less => return 0,
            Ordering::Greater => return self.count,
            Ordering::Equal => narrow(key),
        };
        while start < end {
            let middle = start.midpoint(end);
            let (suffix, tag, _) = self.parts(middle);
            if order.precedes(suffix, tag.seq(), LookupKey { key, seq: lookup_key.seq }) {
                start = middle + 1;
            } else {
                end = middle;
            }
        }
        start
    }

    /// The newest version of the key that is no newer than `lookup_key.seq`.
    #[inline]
    pub fn get<'a>(&'a self, lookup_key: LookupKey<'a>, order: &Order) -> Option<Entry<'a>> {
        let index = Some(self.search(lookup_key, order)).filter(|index| *index < self.count)?;
        let (suffix, tag, value) = self.parts(index);
        let (front, rest) = lookup_key.key.split_at_checked(self.prefix().len())?;
        let matches = order.is_same(rest, suffix) && compare_bytes(front, self.prefix()).is_eq();
        matches.then(|| Entry { key: lookup_key.key, tag, value: &self.data[value] })
    }
}

#[derive(Debug, Default)]
pub(super) struct BlockBuilder {
    keys: Buffer,
    values: Buffer,
    /// For each entry: where its whole key ends, where its value ends, and its tag.
    entries: Vec<(usize, usize, Tag)>,
}

impl BlockBuilder {
    /// With room for a typical block of `bytes`, so that each new table need not grow it again.
    pub fn with_capacity(bytes: usize) -> Self {
        let (keys, values) = (Vec::with_capacity(bytes / 4), Vec::with_capacity(bytes));
        Self { keys: keys.into(), values: values.into(), entries: Vec::with_capacity(bytes / 128) }
    }

    #[inline]
    pub fn add(&mut self, key: &[u8], tag: Tag, [front, rest]: [&[u8]; 2]) {
        self.keys.extend_from_slice(key);
        if !front.is_empty() {
            self.values.extend_from_slice(front);
        }
        self.values.extend_from_slice(rest);
        self.entries.push((self.keys.len(), self.values.len(), tag));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// About the size of the finished block.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.keys.len() + self.values.len() + 8 * self.entries.len()
    }

    #[inline]
    pub fn last(&self) -> Option<(&[u8], Tag)> {
        let (&(end, _, tag), before) = self.entries.split_last()?;
        Some((&self.keys[before.last().map_or(0, |entry| entry.0)..end], tag))
    }

    pub fn prepend_to_keys(&mut self, front: &[u8]) {
        let (old, mut start) = (std::mem::take(&mut self.keys), 0);
        for (end, ..) in &mut self.entries {
            self.keys.extend_from_slice(front);
            self.keys.extend_from_slice(&old[start..*end]);
            start = std::mem::replace(end, self.keys.len());
        }
    }

    /// Appends the block to `out` and resets the builder, which must not be empty.
    /// `shared` goes before each key that was added.
    pub fn finish(&mut self, order: &Order, shared: &[u8], out: &mut Vec<u8>) {
        let first = &self.keys[..self.entries[0].0];
        let prefix_len = if order.is_bytewise() {
            // The first and last keys would do if all were in order, but a damaged input's are not.
            let keys = self.entries.windows(2).map(|pair| &self.keys[pair[0].0..pair[1].0]);
            keys.rev().fold(first.len(), |len, key| {
                if key.starts_with(&first[..len]) {
                    len
                } else {
                    common_prefix_len(&first[..len], key)
                }
            })
        } else {
            0
        };
        let tag_bits = self.entries.iter().fold(1, |bits, entry| bits | entry.2.0);
        let tag_width = tag_bits.ilog2() as usize / 8 + 1;
        let wide = self.bytes() > usize::from(u16::MAX);

        out.extend((self.len() as u32).to_le_bytes());
        out.extend(((shared.len() + prefix_len) as u32).to_le_bytes());
        out.extend([if wide { 4 } else { 2 }, tag_width as u8]);
        out.extend_from_slice(shared);
        out.extend_from_slice(&first[..prefix_len]);
        for (count, &(key_end, value_end, _)) in (1..).zip(&self.entries) {
            let key_end = key_end + count * tag_width - count * prefix_len;
            if wide {
                out.extend((key_end as u64 | (value_end as u64) << 32).to_le_bytes());
            } else {
                out.extend((key_end as u32 | (value_end as u32) << 16).to_le_bytes());
            }
        }
        let mut key_start = 0;
        for &(key_end, _, tag) in &self.entries {
            out.extend(tag.0.to_le_bytes());
            out.truncate(out.len() - (8 - tag_width));
            out.extend_from_slice(&self.keys[key_start + prefix_len..key_end]);
            key_start = key_end;
        }
        out.extend_from_slice(&self.values);
        self.keys.clear();
        self.values.clear();
        self.entries.clear();
    }
}
