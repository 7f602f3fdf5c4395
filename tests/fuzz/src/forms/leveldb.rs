//! LevelDB's files.
//!
//! In a log or a manifest each piece is a kind's byte and part of a record. In a table each is a
//! block and its compression's byte.

use integer_encoding::VarInt;

use super::{SEPARATOR, pieces};

pub const PAGE_BYTES: usize = 32 << 10;
pub const HEADER_BYTES: usize = 7;
pub const WHOLE: u8 = 1;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}

/// Adds the pieces of `input` to a log or a manifest. They may overrun a page.
pub fn add_records(file: &mut Vec<u8>, input: &[u8]) {
    for piece in pieces(input) {
        let room = PAGE_BYTES - file.len() % PAGE_BYTES;
        file.resize(file.len() + if room < HEADER_BYTES { room } else { 0 }, 0);
        file.extend(checksum(piece));
        file.extend((piece.len().saturating_sub(1) as u16).to_le_bytes());
        file.extend(piece);
    }
}

/// A file of one record.
pub fn record(bytes: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    add_records(&mut file, &[&[WHOLE], bytes].concat());
    file
}

/// The index is the last block if `has_index`, and else is made to fit the blocks.
pub fn mend_table(input: &[u8], has_index: bool) -> Vec<u8> {
    let (mut file, mut index, mut last) = (Vec::new(), Vec::new(), Vec::new());
    let mut add = |block: &[u8]| {
        let handle =
            [file.len(), block.len().saturating_sub(1)].map(VarInt::encode_var_vec).concat();
        file.extend(block);
        file.extend(checksum(block));
        handle
    };
    for handle in pieces(input).map(&mut add) {
        index.extend([0, 0, handle.len() as u8].iter().chain(&handle));
        last = handle;
    }
    let mut footer = if has_index { last } else { add(&[index, vec![0; 5]].concat()) }.repeat(2);
    footer.resize(40, 0);
    [file, footer, 0xDB47_7524_8B80_FB57u64.to_le_bytes().to_vec()].concat()
}

pub fn strip_table(file: &[u8]) -> Vec<u8> {
    let (mut blocks, mut start) = (Vec::new(), 0);
    for end in 0..=file.len() {
        if let Some((block, stored)) = file[start..end].split_last_chunk()
            && checksum(block) == *stored
        {
            blocks.push(block);
            start = end;
        }
    }
    blocks.join(SEPARATOR)
}
