//! Tables and value files, to and from the form in which they are mutated.
//!
//! Each piece of an input is a frame: its codec, its plain length unless the codec is 0, and its
//! payload. A table's footer is made to point at the last one.

use crate::{SEPARATOR, crc, pieces, salted_crc};

const TRAILER_BYTES: usize = 9;

pub fn unseal(file: &[u8], number: u64) -> Vec<u8> {
    let (mut frames, mut start) = (Vec::new(), 0);
    // A frame ends where its checksum fits, which spares us from decoding the indexes.
    for end in 0..=file.len() {
        if let Some((body, stored)) = file[start..end].split_last_chunk()
            && end - start >= TRAILER_BYTES
            && salted_crc(number, start, body) == *stored
        {
            let (payload, trailer) = file[start..end].split_at(end - start - TRAILER_BYTES);
            let stated = if trailer[0] == 0 { &trailer[..1] } else { &trailer[..5] };
            frames.push([stated, payload].concat());
            start = end;
        }
    }
    frames.join(SEPARATOR)
}

pub fn seal(input: &[u8], number: u64, is_table: bool) -> Vec<u8> {
    let (mut file, mut start) = (Vec::new(), 0);
    for piece in pieces(input) {
        start = file.len();
        match piece {
            [0, payload @ ..] => {
                file.extend([payload, &[0], &(payload.len() as u32).to_le_bytes()].concat());
            }
            _ => {
                let (stated, payload) = piece.split_at(piece.len().min(5));
                file.extend([payload, stated].concat());
            }
        }
        file.extend(salted_crc(number, start, &file[start..]));
    }
    if is_table {
        let (offset, len) = (start as u64, (file.len() - start) as u32);
        let footer =
            [&offset.to_le_bytes()[..], &len.to_le_bytes(), &1u32.to_le_bytes(), b"ebbdbtbl"]
                .concat();
        file.extend(&footer);
        file.extend(crc(&footer));
    }
    file
}
