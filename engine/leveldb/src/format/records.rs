//! The framing of logs and manifests: pages of 32 KiB, which records cross in pieces.
//!
//! ```text
//! piece  checksum of the kind and the bytes | length u16 | kind u8 | bytes
//! ```
//!
//! A page's last bytes are zeros if no header fits in them. Writers that map the file into memory
//! also leave zeros from the last record to its end.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Malformed, checksum, open};
use crate::Warning;
use crate::error::{Error, IoContext, Result};

const PAGE_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 7;

const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

pub(crate) struct RecordReader {
    file: File,
    pub path: PathBuf,
    page: Vec<u8>,
    page_at: u64,
    /// How much of the page has been read.
    used: usize,
    record: Vec<u8>,
    record_at: u64,
    /// Set if the file ends inside a record.
    pub torn_tail: Option<Warning>,
}

impl RecordReader {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, path, page, record) = (open(path)?, path.to_owned(), Vec::new(), Vec::new());
        let mut reader =
            Self { file, path, page, page_at: 0, used: 0, record, record_at: 0, torn_tail: None };
        reader.turn_page().map(|()| reader)
    }

    /// An error about the last record.
    pub fn damaged(&self, Malformed(reason): Malformed) -> Error {
        Error::corruption(&self.path, self.record_at, reason)
    }

    fn turn_page(&mut self) -> Result<()> {
        (self.page_at, self.used) = (self.page_at + self.page.len() as u64, 0);
        self.page.clear();
        let page = (&self.file).take(PAGE_BYTES as u64).read_to_end(&mut self.page);
        page.map(drop).during("read", &self.path)
    }

    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        self.record.clear();
        let mut has_begun = false;
        loop {
            if PAGE_BYTES - self.used < HEADER_BYTES {
                self.turn_page()?;
            }
            if !has_begun {
                self.record_at = self.page_at + self.used as u64;
            }
            let Some((kind, bytes)) = decode_piece(&self.page[self.used..]) else {
                return self.check_end(has_begun).map(|()| None);
            };
            // Early versions could leave an empty first piece with nothing after it.
            let is_in_place = match kind {
                WHOLE | FIRST => self.record.is_empty(),
                MIDDLE | LAST => has_begun,
                _ => false,
            };
            if !is_in_place {
                return Err(self.damaged(Malformed("a piece of a record is out of place")));
            }
            self.record.extend_from_slice(bytes);
            (self.used, has_begun) = (self.used + HEADER_BYTES + bytes.len(), true);
            if matches!(kind, WHOLE | LAST) {
                return Ok(Some(&self.record));
            }
        }
    }

    /// No sound piece follows. That is no damage if the written bytes end before such a piece would.
    fn check_end(&mut self, has_begun: bool) -> Result<()> {
        let rest = &self.page[self.used..];
        let written = rest.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let claimed = HEADER_BYTES
            + rest.get(4..6).map_or(0, |len| usize::from(u16::from_le_bytes([len[0], len[1]])));
        let is_all_there = written > 0 && claimed == rest.len();
        // If a length has grown, the records that it now covers are still there.
        let covers_records = (HEADER_BYTES..written).any(|at| decode_piece(&rest[at..]).is_some());
        let mut is_end = written < claimed && self.used + claimed <= PAGE_BYTES && !covers_records;
        self.turn_page()?;
        // With no padding behind it, a piece that ends in zeros was written so.
        is_end &= !(is_all_there && self.page.is_empty());
        while is_end && !self.page.is_empty() {
            is_end = self.page.iter().all(|byte| *byte == 0);
            self.turn_page()?;
        }
        if !is_end {
            return Err(self.damaged(Malformed("a record fails its checksum")));
        }
        if has_begun || written > 0 {
            self.torn_tail =
                Some(Warning::TornTail { file: self.path.clone(), offset: self.record_at });
        }
        Ok(())
    }
}

fn decode_piece(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let (&[a, b, c, d, low, high, kind], rest) = bytes.split_first_chunk()?;
    let bytes = rest.get(..usize::from(u16::from_le_bytes([low, high])))?;
    (checksum([&[kind], bytes]) == [a, b, c, d]).then_some((kind, bytes))
}

/// A file of one record.
pub(crate) fn encode(record: &[u8]) -> Vec<u8> {
    let (pieces, mut out) = (record.chunks(PAGE_BYTES - HEADER_BYTES), Vec::new());
    let last = pieces.len().saturating_sub(1);
    for (index, piece) in pieces.enumerate() {
        let kind = match (index == 0, index == last) {
            (true, true) => WHOLE,
            (true, false) => FIRST,
            (false, false) => MIDDLE,
            (false, true) => LAST,
        };
        out.extend(checksum([&[kind], piece]));
        out.extend((piece.len() as u16).to_le_bytes());
        out.push(kind);
        out.extend_from_slice(piece);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lengths of the records, and whether the tail is torn.
    fn read(bytes: &[u8]) -> Result<(Vec<usize>, bool)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let (mut reader, mut lens) = (RecordReader::open(file.path())?, Vec::new());
        while let Some(record) = reader.next()? {
            lens.push(record.len());
        }
        Ok((lens, reader.torn_tail.is_some()))
    }

    #[test]
    fn a_last_record_that_is_cut_anywhere_is_a_torn_tail_padded_or_not() {
        let whole = encode(&[7; 70_000]);
        for len in (1..20).chain(PAGE_BYTES - 9..PAGE_BYTES + 9).chain([whole.len() - 1]) {
            for padded_len in [len, 4 * PAGE_BYTES] {
                let mut bytes = whole[..len].to_vec();
                bytes.resize(padded_len, 0);
                assert_eq!(read(&bytes).unwrap(), (vec![], true), "{len} {padded_len}");
            }
        }
        assert_eq!(read(&[whole, vec![0; 70_000]].concat()).unwrap(), (vec![70_000], false));
    }

    #[test]
    fn a_flipped_bit_or_a_hole_before_the_last_record_is_damage() {
        let (first, last) = (encode(b"first"), encode(b"last\0"));
        for (at, bit) in (0..first.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut bytes = [&first[..], &last].concat();
            bytes[at] ^= 1 << bit;
            assert!(matches!(read(&bytes), Err(Error::Corruption { offset: 0, .. })), "{at} {bit}");
        }
        assert!(read(&[vec![0; PAGE_BYTES], last.clone()].concat()).is_err());
        assert!(read(&[&[last[0] ^ 1], &last[1..]].concat()).is_err());
    }
}
