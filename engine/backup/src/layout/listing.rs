//! The bodies that name other objects.
//!
//! ```text
//! listing    in version 2 a header | bytes in a chunk u32
//!            | files, each: name length u16, name, size u64, a chunk for each part
//! condemned  chunks
//! chunk      BLAKE3 hash | its sender's number u64 and tag u32
//! index      names, each with a line end
//! ```

use bytes::{Buf, BufMut};

use super::header::Header;
use super::names::{BackupId, ChunkName, Hash, Name};
use super::{Decoded, Malformed, Version, take};

/// A restore holds several chunks in memory.
const CHUNK_BYTES_MAX: u32 = 64 << 20;
pub(crate) const CHUNK_NAME_BYTES: usize = 44;
/// The file in which an encrypted database keeps its data key, wrapped by the user's.
pub(crate) const KEY_FILE: &str = "KEY.ebb";

/// The files of one backup.
#[derive(Debug)]
pub(crate) struct Listing {
    /// `None` in a backup of version 0.1, which also did not check what it read.
    pub header: Option<Header>,
    /// The size of every chunk but the last of each file.
    pub chunk_bytes: u32,
    pub files: Vec<File>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct File {
    pub name: String,
    pub size: u64,
    pub chunks: Vec<ChunkName>,
}

/// Where a chunk lies in its file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub offset: u64,
    pub len: usize,
}

pub(crate) fn extents(file_size: u64, chunk_bytes: u32) -> impl Iterator<Item = Extent> + Send {
    (0..file_size).step_by(chunk_bytes as usize).map(move |offset| Extent {
        offset,
        len: (file_size - offset).min(chunk_bytes.into()) as usize,
    })
}

impl Listing {
    /// Each chunk, with the index of its file.
    pub fn parts(&self) -> Vec<(usize, Extent, ChunkName)> {
        let parts = self.files.iter().enumerate().flat_map(|(index, file)| {
            let placed = extents(file.size, self.chunk_bytes).zip(&file.chunks);
            placed.map(move |(extent, chunk)| (index, extent, *chunk))
        });
        parts.collect()
    }

    /// Tells the user's keys apart. `None` if the database is not encrypted.
    pub fn key_hash(&self) -> Option<Hash> {
        Some(self.files.iter().find(|file| file.name == KEY_FILE)?.chunks.first()?.hash)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.header.as_ref().inspect(|header| header.encode(&mut out));
        out.put_u32_le(self.chunk_bytes);
        for File { name, size, chunks } in &self.files {
            out.put_u16_le(name.len().try_into().expect("a database's file names are short"));
            out.put_slice(name.as_bytes());
            out.put_u64_le(*size);
            out.extend(encode_chunks(chunks));
        }
        out
    }

    pub fn decode(version: Version, mut input: &[u8]) -> Decoded<Self> {
        let header = (version == Version::Two).then(|| Header::decode(&mut input)).transpose()?;
        let (chunk_bytes, mut files) = (input.try_get_u32_le()?, Vec::new());
        if !(1..=CHUNK_BYTES_MAX).contains(&chunk_bytes) {
            return Err(Malformed::Damaged("its chunks have an impossible size"));
        }
        while !input.is_empty() {
            let len = input.try_get_u16_le()?;
            let name = str::from_utf8(take(&mut input, len.into())?)
                .map_err(|_| Malformed::Damaged("a file's name is not UTF-8"))?;
            let size = input.try_get_u64_le()?;
            let chunks = extents(size, chunk_bytes).map(|_| decode_chunk(&mut input));
            files.push(File {
                name: name.to_owned(),
                size,
                chunks: chunks.collect::<Decoded<_>>()?,
            });
        }
        Ok(Self { header, chunk_bytes, files })
    }
}

pub(crate) fn encode_chunks(chunks: &[ChunkName]) -> Vec<u8> {
    let mut out = Vec::with_capacity(chunks.len() * CHUNK_NAME_BYTES);
    for ChunkName { hash, sender } in chunks {
        out.put_slice(hash);
        out.put_u64_le(sender.number);
        out.put_u32_le(sender.tag);
    }
    out
}

pub(crate) fn decode_chunks(mut input: &[u8]) -> Decoded<Vec<ChunkName>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| decode_chunk(&mut input))).collect()
}

fn decode_chunk(input: &mut &[u8]) -> Decoded<ChunkName> {
    let mut hash = [0; 32];
    input.try_copy_to_slice(&mut hash)?;
    let sender = BackupId { number: input.try_get_u64_le()?, tag: input.try_get_u32_le()? };
    Ok(ChunkName { hash, sender })
}

pub(crate) fn encode_names<N: Name>(names: impl IntoIterator<Item = N>) -> Vec<u8> {
    String::from_iter(names.into_iter().map(|name| format!("{name}\n"))).into()
}

pub(crate) fn decode_names<N: Name>(input: &[u8]) -> Decoded<Vec<N>> {
    let names = str::from_utf8(input).ok().and_then(|text| text.lines().map(N::parse).collect());
    names.ok_or(Malformed::Damaged("a name in it cannot be read"))
}
