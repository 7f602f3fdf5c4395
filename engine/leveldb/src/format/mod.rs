//! LevelDB's files, one at a time.

pub(crate) mod batch;
mod block;
mod codec;
mod compression;
pub(crate) mod manifest;
pub(crate) mod records;
pub(crate) mod table;

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use crate::error::{Error, IoContext, Result};

/// Bytes that do not decode. The caller knows the file and the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

/// A user's key and its version, which is stored behind it as `sequence number << 8 | is a put`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VersionedKey<'a> {
    pub key: &'a [u8],
    pub sequence: u64,
    pub is_put: bool,
}

impl<'a> VersionedKey<'a> {
    #[inline]
    fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        match bytes.split_last_chunk::<8>() {
            Some((key, tag @ [0 | 1, ..])) => {
                Ok(Self { key, sequence: u64::from_le_bytes(*tag) >> 8, is_put: tag[0] == 1 })
            }
            _ => Err(Malformed("a key is neither put nor deleted")),
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.key);
        out.extend((self.sequence << 8 | u64::from(self.is_put)).to_le_bytes());
    }
}

/// CRC-32C, rotated and offset so that a checksum of checksums stays strong.
fn checksum(parts: [&[u8]; 2]) -> [u8; 4] {
    let crc = parts.into_iter().fold(0, crc32c::crc32c_append);
    crc.rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}

/// Opens a file that the database needs, so a missing one is damage.
fn open(path: &Path) -> Result<File> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::corruption(path, 0, "the file is missing"))
        }
        opened => opened.during("open", path),
    }
}
