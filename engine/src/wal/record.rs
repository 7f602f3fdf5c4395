//! The layout that WALs and the manifest share: a file header, then records.
//!
//! ```text
//! file    magic 8 bytes | format version u32 | file number u64 | crc32
//! record  header crc32 | payload crc32 | payload length u32 | unsynced u32 | kind u8 | number u56
//!         | payload
//! ```
//!
//! The record header's checksum is seeded with the file's number and the record's offset, so stale
//! or misplaced bytes fail it. `unsynced` is how many bytes before the record were not yet synced
//! when it was written, or all ones if that was unknown. Recovery uses it to tell a torn tail,
//! which was never synced, from corruption.
//!
//! An encrypted WAL has version 2, and its payloads are sealed. The checksums are of the sealed bytes.

use std::path::Path;

use crate::encoding::FORMAT_VERSION_WITH_FEATURES;
use crate::encoding::codec::Decoder;
use crate::error::{Error, Result};
use crate::files::names::FileId;

pub(crate) const FILE_HEADER_BYTES: usize = 24;
pub(crate) const RECORD_HEADER_BYTES: usize = 24;
/// The offset of a record's kind. That byte is never zero, so a search for headers can skip zeros.
pub(super) const KIND_AT: usize = 16;

pub(crate) type Magic = [u8; 8];

pub(crate) fn encode_file_header(magic: &Magic, version: u32, id: FileId) -> Vec<u8> {
    let mut out = magic.to_vec();
    out.extend(version.to_le_bytes());
    out.extend(id.0.to_le_bytes());
    out.extend(crc32fast::hash(&out).to_le_bytes());
    out
}

/// Gives the file's format version and number.
pub(super) fn decode_file_header(
    bytes: &[u8],
    magic: &Magic,
    path: &Path,
) -> Result<(u32, FileId)> {
    let mut input = Decoder(bytes);
    let fields = (input.take(magic.len()), input.u32(), input.u64(), input.u32());
    let (Ok(found), Ok(version), Ok(id), Ok(crc)) = fields else {
        return Err(Error::corruption(path, 0, "the file's header is cut short"));
    };
    if found != magic || crc != crc32fast::hash(&bytes[..FILE_HEADER_BYTES - 4]) {
        return Err(Error::corruption(path, 0, "the file's header fails its checksum"));
    }
    if !(1..=FORMAT_VERSION_WITH_FEATURES).contains(&version) {
        let reason = format!(
            "it has format version {version}, but this ebbdb reads only versions up to {FORMAT_VERSION_WITH_FEATURES}; upgrade to a newer ebbdb"
        );
        return Err(Error::Incompatible { path: path.to_owned(), reason });
    }
    Ok((version, FileId(id)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKind {
    /// Begins a WAL.
    Start = 1,
    /// A group of batches.
    Writes = 2,
    /// Begins the manifest.
    State = 3,
    /// A change to the manifest's state.
    Edit = 4,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordHeader {
    pub kind: RecordKind,
    /// In a WAL, the last sequence number before the record.
    pub number: u64,
    pub payload_len: u32,
    pub payload_crc: u32,
    /// When this record was written, the file was synced up to here, and every earlier WAL in full.
    pub synced: Option<u64>,
}

fn checksum(file: FileId, offset: u64, header: &[u8; RECORD_HEADER_BYTES]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(file.salt(offset));
    hasher.update(&header[4..]);
    hasher.finalize()
}

/// What a sealed payload is bound to.
#[inline]
pub(crate) fn bound_bytes(kind: RecordKind, number: u64) -> [u8; 8] {
    (number << 8 | kind as u64).to_le_bytes()
}

impl RecordHeader {
    #[inline]
    pub fn encode(&self, file: FileId, offset: u64) -> [u8; RECORD_HEADER_BYTES] {
        let unsynced = self.synced.and_then(|synced| u32::try_from(offset - synced).ok());
        let mut out = [0; RECORD_HEADER_BYTES];
        out[4..8].copy_from_slice(&self.payload_crc.to_le_bytes());
        out[8..12].copy_from_slice(&self.payload_len.to_le_bytes());
        out[12..KIND_AT].copy_from_slice(&unsynced.unwrap_or(u32::MAX).to_le_bytes());
        out[KIND_AT..].copy_from_slice(&bound_bytes(self.kind, self.number));
        let crc = checksum(file, offset, &out);
        out[..4].copy_from_slice(&crc.to_le_bytes());
        out
    }

    pub fn decode(bytes: &[u8; RECORD_HEADER_BYTES], file: FileId, offset: u64) -> Option<Self> {
        use RecordKind::{Edit, Start, State, Writes};
        let kind =
            [Start, Writes, State, Edit].into_iter().find(|kind| *kind as u8 == bytes[KIND_AT])?;
        let mut input = Decoder(bytes);
        if input.u32().ok()? != checksum(file, offset, bytes) {
            return None;
        }
        let (payload_crc, payload_len, unsynced) =
            (input.u32().ok()?, input.u32().ok()?, input.u32().ok()?);
        let synced = offset.checked_sub(unsynced.into()).filter(|_| unsynced != u32::MAX);
        Some(Self { kind, number: input.u64().ok()? >> 8, payload_len, payload_crc, synced })
    }
}
