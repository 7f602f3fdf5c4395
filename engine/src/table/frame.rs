//! Frames: the checksummed units of table files and blob files. Each may be compressed, then sealed.
//!
//! ```text
//! payload | codec u8, plus 0x80 if the payload is sealed | plain length u32 | crc32
//! ```
//!
//! The checksum is seeded with the file's number and the frame's offset, so a frame that was
//! written to the wrong place fails it.

use std::cell::RefCell;
use std::ops::Range;

use super::compression::{Codec, Dictionary, RATIO_MAX, decompress};
use crate::encoding::buffer::Buffer;
use crate::encryption::{SEAL_BYTES, missing_key};
use crate::error::{Cancellable, Error, Result};
use crate::files::names::{FileId, FileKind};
use crate::files::stored_file::StoredFile;
use crate::files::{ReadResult, ReadTier};

pub(super) const TRAILER_BYTES: usize = 9;
/// The part of the trailer before the checksum, which a seal covers too.
pub(super) const DESCRIPTION_BYTES: usize = 5;
pub(super) const SEALED: u8 = 0x80;

/// How many trailers that failed their checksum `find_frames` tries as the end of the frame before.
const DOUBTFUL_ENDS_MAX: usize = 32;
const SCRATCH_BYTES_MAX: usize = 32 << 10;

/// Where a frame lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub offset: u64,
    pub len: u32,
}

impl Extent {
    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.len.into())
    }
}

pub(super) fn checksum(file: FileId, offset: u64, parts: [&[u8]; 2]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(file.salt(offset));
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

struct Trailer {
    codec: Option<Codec>,
    is_sealed: bool,
    plain_len: usize,
    crc: u32,
}

impl Trailer {
    #[inline]
    fn decode([codec, a, b, c, d, crc @ ..]: [u8; TRAILER_BYTES]) -> Self {
        Self {
            codec: Codec::of(codec & !SEALED),
            is_sealed: codec & SEALED != 0,
            plain_len: u32::from_le_bytes([a, b, c, d]) as usize,
            crc: u32::from_le_bytes(crc),
        }
    }
}

/// Checks a frame, and decrypts it where it is. Returns its codec, its payload, which begins the
/// frame, and the length of its plain bytes.
#[inline]
fn open<'a>(
    file: &StoredFile,
    frame: &'a mut [u8],
    offset: u64,
) -> Result<(Codec, &'a [u8], usize)> {
    let (id, damaged) = (file.file_ref.name.id, |reason| file.damaged(offset, reason));
    let found_crc = checksum(id, offset, [&frame[..frame.len().saturating_sub(4)], &[]]);
    let (stored, trailer) =
        frame.split_last_chunk_mut().ok_or_else(|| damaged("a block is cut short"))?;
    let Trailer { codec, is_sealed, plain_len, crc } = Trailer::decode(*trailer);
    if crc != found_crc {
        return Err(damaged("a block fails its checksum"));
    }
    let keyring = &file.env().config.keyring;
    let key = || keyring.key_of(file.file_ref.name.kind.purpose(), id.0);
    let payload = match keyring.is_encrypted() {
        false if is_sealed => return Err(missing_key(&file.path())),
        false => stored,
        true => file
            .opener
            .open(key, stored, offset, &trailer[..DESCRIPTION_BYTES])
            .ok_or_else(|| damaged("a block fails its authentication"))?,
    };
    let fits = |codec: &Codec| match codec {
        Codec::Plain => plain_len == payload.len(),
        _ => plain_len / RATIO_MAX <= payload.len(),
    };
    let codec = codec.filter(fits).ok_or_else(|| damaged("a block's trailer is inconsistent"))?;
    Ok((codec, payload, plain_len))
}

/// Checks a frame and puts its plain bytes in `out`. A sealed frame is overwritten.
#[inline]
pub(super) fn unpack(
    file: &StoredFile,
    (frame, offset): (&mut [u8], u64),
    dictionary: Option<&Dictionary>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (codec, payload, plain_len) = open(file, frame, offset)?;
    fit(out, plain_len);
    decompress((file, offset), codec, payload, dictionary, out)
}

/// Whether the allocation is about the right size.
fn fits(buffer: &Vec<u8>, len: usize) -> bool {
    (len..=len + len / 4 + 256).contains(&buffer.capacity())
}

/// Sets the length, keeping the allocation if that fits.
fn fit(buffer: &mut Vec<u8>, len: usize) {
    if !fits(buffer, len) {
        drop(Buffer::from(std::mem::take(buffer)));
        buffer.reserve_exact(len.next_multiple_of(256));
    }
    buffer.resize(len, 0);
}

/// Reads one frame and puts its plain bytes in `out`. Only a table's blocks need its `dictionary`.
pub(super) fn read_frame(
    file: &StoredFile,
    extent: Extent,
    dictionary: Option<&Dictionary>,
    tier: ReadTier,
    out: &mut Vec<u8>,
) -> ReadResult<()> {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let (len, offset) = (extent.len as usize, extent.offset);
    if len <= SCRATCH_BYTES_MAX {
        return SCRATCH.with_borrow_mut(|frame| {
            file.read(frame, offset, len, tier)?;
            Ok(unpack(file, (&mut frame[..len], offset), dictionary, out)?)
        });
    }
    // A large plain frame is not copied again. If the last was one of this size, its buffer serves.
    let mut frame = if fits(out, len) { std::mem::take(out) } else { Vec::new() };
    frame.resize(frame.capacity().min(len), 0);
    file.read(&mut frame, offset, len, tier)?;
    let (codec, payload, plain_len) = open(file, &mut frame, offset)?;
    if codec == Codec::Plain {
        frame.truncate(plain_len);
        drop(Buffer::from(std::mem::replace(out, frame)));
        return Ok(());
    }
    fit(out, plain_len);
    Ok(decompress((file, offset), codec, payload, dictionary, out)?)
}

/// Finds the frames in part of a file whose index is lost. Gives `found` the offset and the plain
/// bytes of each, and `None` for each gap between them. It uses `dictionary` until it finds one.
///
/// Frames have no header, so this looks for trailers. A plain frame's trailer gives its start. A
/// compressed one must start where an earlier frame ended, and the checksum tells which.
pub(crate) fn find_frames(
    file: &StoredFile,
    range: Range<u64>,
    dictionary: Option<&Dictionary>,
    mut found: impl FnMut(u64, Option<Vec<u8>>) -> Cancellable<()>,
) -> Cancellable<()> {
    let (len, mut bytes) = (range.end.saturating_sub(range.start) as usize, Vec::new());
    if len > 0 {
        file.read(&mut bytes, range.start, len, ReadTier::Disk)?;
    }
    let (mut sound_end, mut doubtful_ends, mut found_dictionary) = (0, Vec::new(), None);
    let (name, offset) = (file.file_ref.name, |at: usize| range.start + at as u64);
    let has_key = file.env().config.keyring.is_encrypted();
    for (payload_end, trailer) in bytes.windows(TRAILER_BYTES).enumerate() {
        let Some(Trailer { codec: Some(codec), is_sealed, plain_len, crc }) =
            trailer.first_chunk().copied().map(Trailer::decode)
        else {
            continue;
        };
        let most = payload_end.saturating_sub(sound_end);
        let uncompressed_len = plain_len + if is_sealed { SEAL_BYTES } else { 0 };
        let starts = match codec {
            _ if plain_len == 0 || has_key && !is_sealed => continue,
            Codec::Plain if uncompressed_len <= most => vec![payload_end - uncompressed_len],
            Codec::Plain => continue,
            _ if most == 0 || plain_len / RATIO_MAX > most => continue,
            _ => {
                let recent = doubtful_ends.iter().rev().take(DOUBTFUL_ENDS_MAX).chain([&sound_end]);
                let fits =
                    |start: &usize| *start < payload_end && payload_end - start < uncompressed_len;
                recent.copied().filter(fits).collect()
            }
        };
        let (end, mut plain) = (payload_end + TRAILER_BYTES, Vec::new());
        let is_frame = |start: &usize| {
            checksum(name.id, offset(*start), [&bytes[*start..end - 4], &[]]) == crc
        };
        let unpack = |start: usize| {
            let mut frame = bytes[start..end].to_vec();
            let unpacked = unpack(
                file,
                (&mut frame, offset(start)),
                found_dictionary.as_ref().or(dictionary),
                &mut plain,
            );
            Error::split_damage(unpacked).map(|unpacked| unpacked.ok().map(|()| start))
        };
        let Some(start) = starts.into_iter().find(is_frame).map(unpack).transpose()?.flatten()
        else {
            doubtful_ends.push(end);
            continue;
        };
        if start > sound_end {
            found(offset(sound_end), None)?;
        }
        if name.kind == FileKind::Table {
            found_dictionary = Dictionary::decode(&plain, &file.env().cache).or(found_dictionary);
        }
        found(offset(start), Some(plain))?;
        sound_end = end;
        doubtful_ends.clear();
    }
    if sound_end < len { found(offset(sound_end), None) } else { Ok(()) }
}
