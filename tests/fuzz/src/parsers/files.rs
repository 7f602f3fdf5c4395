//! Logs, manifests, tables and their frames.

use std::path::Path;
use std::sync::LazyLock;

use ebbdb::fuzzing::{Files, FrameRead, LogRead, TableRead};
use ebbdb::{Error, Options, SimFs};

use super::choose;
use crate::AS_IS;
use crate::forms::{Cipher, frames, no_cipher, pieces, records, split};
use crate::specimen::{MANIFEST, PATH, Reversed};

/// In the first byte: the database has a comparator.
pub const REVERSED: u8 = 0x40;
/// The number of the table or the value file.
pub const NUMBER: u64 = 1;
/// Comes between two logs.
pub const NEXT_LOG: &[u8] = b"\xF7||\xF7";
const END_BYTES_MAX: u64 = 40;

pub const LOG_READS: [LogRead; 5] =
    [LogRead::Recover, LogRead::Reopen, LogRead::Follow, LogRead::Feed, LogRead::Audit];
pub const TABLE_READS: [TableRead; 5] =
    [TableRead::Seek, TableRead::Scan, TableRead::Audit, TableRead::Scavenge, TableRead::Values];
pub const FRAME_READS: [FrameRead; 4] =
    [FrameRead::Block, FrameRead::Partition, FrameRead::Properties, FrameRead::ZstdProperties];

/// A directory in memory whose files each input replaces.
pub struct Scratch {
    pub disk: SimFs,
    pub files: Files,
}

impl Scratch {
    pub fn new(options: Options) -> Self {
        let disk = SimFs::new(0);
        let options = options.file_system(disk.clone()).memory_budget(1 << 20);
        Self { files: Files::new(Path::new(PATH), &options).unwrap(), disk }
    }

    pub fn log(&self, choice: u8, input: &[u8], seal: Cipher<'_>) -> bool {
        let parts = match input.windows(NEXT_LOG.len()).position(|window| window == NEXT_LOG) {
            Some(at) => vec![&input[..at], &input[at + NEXT_LOG.len()..]],
            None => vec![input],
        };
        let (mut sizes, mut after) = (Vec::new(), None);
        for (part, path) in parts.into_iter().zip(["/db/000001.ebl", "/db/000002.ebl"]) {
            let file =
                if choice & AS_IS == 0 { records::mend(part, seal, None) } else { part.to_vec() };
            // The manifest would say what the first record's header does.
            let first = file.get(..2 * records::HEADER_BYTES).and_then(<[u8]>::last_chunk);
            after = after.or(first.map(|bytes| u64::from_le_bytes(*bytes) >> 8));
            sizes.push(file.len() as u64);
            self.disk.write(path, file).unwrap();
        }
        self.files
            .read_logs(&sizes, after.unwrap_or(0), choose(&LOG_READS, choice))
            .unwrap_or(false)
    }

    pub fn manifest(&self, choice: u8, input: &[u8], seal: Cipher<'_>) -> bool {
        let key = self.files.wrapped_key();
        let file =
            if choice & AS_IS == 0 { records::mend(input, seal, key) } else { input.to_vec() };
        self.disk.write(MANIFEST, file).unwrap();
        self.files.read_manifest().is_ok()
    }

    pub fn table(&self, choice: u8, input: &[u8], seal: Cipher<'_>) -> bool {
        let how = choose(&TABLE_READS, choice);
        let is_table = !matches!(how, TableRead::Values);
        let file = match choice & AS_IS {
            0 => frames::mend(input, NUMBER, is_table, seal),
            _ => input.to_vec(),
        };
        self.disk.write(if is_table { "/db/000001.ebt" } else { "/db/000001.ebv" }, &file).unwrap();
        match (self.files.read_table(NUMBER, file.len(), how), how) {
            // A search for frames takes the placement note and the footer for damage.
            (Err(Error::Corruption { offset, .. }), TableRead::Scavenge) => {
                offset + END_BYTES_MAX >= file.len() as u64
            }
            (read, _) => read.is_ok(),
        }
    }
}

fn scratch(choice: u8) -> &'static Scratch {
    static BOTH: LazyLock<[Scratch; 2]> = LazyLock::new(|| {
        [Options::default(), Options::default().comparator(Reversed)].map(Scratch::new)
    });
    &BOTH[usize::from(choice & REVERSED != 0)]
}

/// One or two logs.
pub fn log(input: &[u8]) -> bool {
    let [choice, input @ ..] = input else { return false };
    scratch(*choice).log(*choice, input, &mut no_cipher)
}

pub fn manifest(input: &[u8]) -> bool {
    let [choice, input @ ..] = input else { return false };
    scratch(*choice).manifest(*choice, input, &mut no_cipher)
}

/// A table or a value file.
pub fn table(input: &[u8]) -> bool {
    let [choice, input @ ..] = input else { return false };
    scratch(*choice).table(*choice, input, &mut no_cipher)
}

/// The plain bytes of a frame, which a zstd dictionary may follow as a second piece.
pub fn unpack(input: &[u8]) -> Option<Vec<u8>> {
    let ((piece, rest), mut frame) = (split(input), Vec::new());
    frames::add_frame(&mut frame, piece, NUMBER, &mut no_cipher);
    scratch(0).files.unpack(NUMBER, &mut frame, pieces(rest).next()?).ok()
}

/// One frame. Unlike in a table, a mutation may change its length, since no index points to it.
pub fn frame(input: &[u8]) -> bool {
    let [choice, input @ ..] = input else { return false };
    let how = choose(&FRAME_READS, *choice);
    unpack(input).is_some_and(|plain| scratch(*choice).files.decode_frame(plain, how))
}
