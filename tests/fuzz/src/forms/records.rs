//! Logs and manifests.
//!
//! The first piece is the file header without its checksum. Each other piece is a record without its
//! checksums and length, or stray bytes if it is too short for that.

use integer_encoding::VarInt;

use super::{Cipher, SEPARATOR, crc, no_cipher, pieces, salted_crc, with_crc};

pub const HEADER_BYTES: usize = 24;
/// The part of a record's header that holds its checksums and length.
const DERIVED_BYTES: usize = 12;
const FIELD_BYTES: usize = HEADER_BYTES - DERIVED_BYTES;
const STATE: u8 = 3;

/// The records of a sound file, with their headers.
fn records(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = &file[HEADER_BYTES..];
    std::iter::from_fn(move || {
        let header = rest.get(..HEADER_BYTES).filter(|header| *header != [0; HEADER_BYTES])?;
        let len = u32::from_le_bytes(*header[8..].first_chunk()?) as usize;
        rest.split_off(..HEADER_BYTES + len)
    })
}

/// A sound file without the zeros of preallocation.
pub fn written(file: &[u8]) -> &[u8] {
    &file[..HEADER_BYTES + records(file).map(<[u8]>::len).sum::<usize>()]
}

fn number_of(file: &[u8]) -> u64 {
    u64::from_le_bytes(*file[12..].first_chunk().unwrap())
}

/// The length of the names of features that begin a state, if encryption is among them.
fn encrypted_features_len(payload: &[u8]) -> Option<usize> {
    let (&count, mut rest) = payload.split_first()?;
    let mut is_encrypted = false;
    for _ in 0..count {
        let len = *rest.split_off_first()?;
        is_encrypted |= rest.split_off(..usize::from(len))? == b"encryption";
    }
    is_encrypted.then_some(payload.len() - rest.len())
}

/// Passes a record's payload through `cipher`. A state's features and wrapped key are not sealed,
/// and the key is replaced with `wrapped_key`.
fn recipher(
    is_manifest: bool,
    (fields, payload): (&[u8], &[u8]),
    place: (u64, u64),
    (cipher, wrapped_key): (Cipher<'_>, Option<&[u8]>),
) -> Vec<u8> {
    let (mut open, mut rest) = (Vec::new(), payload);
    if is_manifest && fields[4] == STATE {
        let Some(len) = encrypted_features_len(payload) else { return payload.to_vec() };
        let key_end = payload.get(len).map_or(len, |key_len| len + 1 + usize::from(*key_len));
        (open, rest) = (payload[..len].to_vec(), payload.get(key_end..).unwrap_or_default());
        let key = wrapped_key.unwrap_or_default();
        open.extend([key.len() as u8].iter().chain(key));
    }
    let mut rest = rest.to_vec();
    cipher(&mut rest, place, if is_manifest { &open } else { &fields[4..] });
    [open, rest].concat()
}

pub fn strip(file: &[u8], open: Cipher<'_>, wrapped_key: Option<&[u8]>) -> Vec<u8> {
    let (mut pieces, mut offset) = (vec![file[..HEADER_BYTES - 4].to_vec()], HEADER_BYTES);
    let is_manifest = file.starts_with(b"ebbdbman");
    for record in records(file) {
        let parts = record[DERIVED_BYTES..].split_at(FIELD_BYTES);
        let place = (number_of(file), offset as u64);
        pieces.push([parts.0, &recipher(is_manifest, parts, place, (open, wrapped_key))].concat());
        offset += record.len();
    }
    pieces.join(SEPARATOR)
}

pub fn mend(input: &[u8], seal: Cipher<'_>, wrapped_key: Option<&[u8]>) -> Vec<u8> {
    let mut pieces = pieces(input);
    let mut header = pieces.next().unwrap_or_default().to_vec();
    header.resize(HEADER_BYTES - 4, 0);
    let mut file = with_crc(&header);
    let (number, is_manifest) = (number_of(&file), file.starts_with(b"ebbdbman"));
    for piece in pieces {
        let Some(parts) = piece.split_at_checked(FIELD_BYTES) else {
            file.extend(piece);
            continue;
        };
        let place = (number, file.len() as u64);
        let payload = recipher(is_manifest, parts, place, (seal, wrapped_key));
        let header = [&crc(&payload)[..], &(payload.len() as u32).to_le_bytes(), parts.0].concat();
        file.extend(salted_crc(number, file.len(), &header));
        file.extend(header);
        file.extend(payload);
    }
    file
}

/// Changes the size that a closed database's manifest gives for a table.
pub fn resize_table(manifest: &[u8], table: u64, [old, new]: [usize; 2]) -> Vec<u8> {
    let mut input = strip(manifest, &mut no_cipher, None);
    let listing =
        |level, size: usize| [table.encode_var_vec(), vec![level], size.encode_var_vec()].concat();
    let found = (0..7).find_map(|level| {
        let old = listing(level, old);
        let at = input.windows(old.len()).rposition(|window| window == old)?;
        Some((at..at + old.len(), level))
    });
    let (place, level) = found.expect("the manifest lists the table");
    input.splice(place, listing(level, new));
    mend(&input, &mut no_cipher, None)
}
