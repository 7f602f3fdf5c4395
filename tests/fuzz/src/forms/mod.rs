//! Files in the form in which they are mutated: pieces between separators.
//!
//! `strip` takes the lengths, checksums and encryption off a sound file, and `mend` puts them on any
//! input. So a mutation reaches the decoder behind them.

pub mod frames;
pub mod leveldb;
pub mod records;

pub const SEPARATOR: &[u8] = b"\xF7|\xF7";

/// Seals or opens a payload, given its file's number, its offset and what it is bound to.
pub type Cipher<'a> = &'a mut dyn FnMut(&mut Vec<u8>, (u64, u64), &[u8]);

/// The cipher of a database that is not encrypted.
pub fn no_cipher(_: &mut Vec<u8>, _: (u64, u64), _: &[u8]) {}

pub fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// The first piece and all that follows it.
pub fn split(input: &[u8]) -> (&[u8], &[u8]) {
    let first = pieces(input).next().unwrap_or_default();
    (first, input.get(first.len() + SEPARATOR.len()..).unwrap_or_default())
}

fn salted_crc(file: u64, offset: usize, bytes: &[u8]) -> [u8; 4] {
    let place = file.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(offset as u64);
    let mut hasher = crc32fast::Hasher::new_with_initial((place ^ (place >> 32)) as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}

pub fn with_crc(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc(bytes)].concat()
}
