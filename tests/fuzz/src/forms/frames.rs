//! Tables and value files.
//!
//! ```text
//! frame  codec | plain length, unless the frame is stored plain | payload
//! end    the footer's offset, length and version, the first two XORed with the last frame's
//!        | in an ingested table the number in its placement note
//! ```
//!
//! Each piece is a frame, but for the last of a table, which is its end.

use super::{Cipher, SEPARATOR, pieces, salted_crc, with_crc};

const TRAILER_BYTES: usize = 9;
const FOOTER_BYTES: usize = 28;
const FOOTER_FIELD_BYTES: usize = 16;
const SEALED: u8 = 0x80;
/// Not stored. It gives a plain frame a length of its own, which may be wrong.
const STATES_LENGTH: u8 = 0x40;

/// `fields` of a footer, XORed with the offset and the length of a frame.
fn relative(fields: &[u8], start: usize, end: usize) -> Vec<u8> {
    let extent =
        [&(start as u64).to_le_bytes()[..], &((end - start) as u32).to_le_bytes()].concat();
    let byte = |bytes: &[u8], at| bytes.get(at).copied().unwrap_or(0);
    (0..FOOTER_FIELD_BYTES).map(|at| byte(fields, at) ^ byte(&extent, at)).collect()
}

pub fn strip(file: &[u8], number: u64, open: Cipher<'_>) -> Vec<u8> {
    let (mut pieces, mut last_start, mut start) = (Vec::new(), 0, 0);
    let is_table = file[..file.len() - 4].ends_with(b"ebbdbtbl");
    let (frames, footer) = file.split_at(file.len() - if is_table { FOOTER_BYTES } else { 0 });
    let is_note = |start, end| is_table && end == frames.len() && end - start == 12;
    // A frame ends where its checksum fits, which spares us from decoding the indexes.
    for end in 0..=frames.len() {
        if let Some((body, stored)) = frames[start..end].split_last_chunk()
            && end - start >= TRAILER_BYTES
            && !is_note(start, end)
            && salted_crc(number, start, body) == *stored
        {
            let (payload, description) = body.split_at(end - start - TRAILER_BYTES);
            let mut payload = payload.to_vec();
            open(&mut payload, (number, start as u64), description);
            let stated = if description[0] & !SEALED == 0 { 1 } else { description.len() };
            pieces.push([&description[..stated], &payload].concat());
            (last_start, start) = (start, end);
        }
    }
    if is_table {
        let note = frames[start..].get(..8).unwrap_or_default();
        pieces.push([&relative(footer, last_start, start), note].concat());
    }
    pieces.join(SEPARATOR)
}

pub fn add_frame(file: &mut Vec<u8>, piece: &[u8], number: u64, seal: Cipher<'_>) {
    let (start, (&codec, mut payload)) = (file.len(), piece.split_first().unwrap_or((&0, &[])));
    let stated = (codec & !SEALED != 0).then(|| payload.split_off(..4)).flatten();
    let plain_len = (payload.len() as u32).to_le_bytes();
    let description = [&[codec & !STATES_LENGTH], stated.unwrap_or(&plain_len)].concat();
    let mut payload = payload.to_vec();
    seal(&mut payload, (number, start as u64), &description);
    file.extend(payload);
    file.extend(description);
    file.extend(salted_crc(number, start, &file[start..]));
}

pub fn mend(input: &[u8], number: u64, is_table: bool, seal: Cipher<'_>) -> Vec<u8> {
    let (mut pieces, mut file, mut start) = (Vec::from_iter(pieces(input)), Vec::new(), 0);
    let end = pieces.pop_if(|_| is_table);
    for piece in pieces {
        start = file.len();
        add_frame(&mut file, piece, number, seal);
    }
    if let Some(end) = end {
        let fields = relative(end, start, file.len());
        if let Some(note) = end.get(FOOTER_FIELD_BYTES..FOOTER_FIELD_BYTES + 8) {
            let crc = salted_crc(number, file.len(), note);
            file.extend(note.iter().chain(&crc));
        }
        file.extend(with_crc(&[&fields[..], b"ebbdbtbl"].concat()));
    }
    file
}
