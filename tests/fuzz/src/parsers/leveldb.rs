//! One of LevelDB's files. Its readers take a path, so this writes a real file.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;

use ebbdb_leveldb::fuzzing::{read_log, read_manifest, read_table};
use integer_encoding::VarInt;
use tempfile::NamedTempFile;

use super::choose;
use crate::AS_IS;
use crate::forms::leveldb::{HEADER_BYTES, PAGE_BYTES, add_records, mend_table, record};

#[derive(Clone, Copy, Debug)]
pub enum File {
    Log,
    /// Its first byte is the room left in the first page, so a short input can cross into the next.
    LongLog,
    Manifest,
    Table,
    TableWithIndex,
}

const ALL: [File; 5] =
    [File::Log, File::LongLog, File::Manifest, File::Table, File::TableWithIndex];

fn write(bytes: &[u8]) -> &'static Path {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    FILE.as_file().write_all_at(bytes, 0).unwrap();
    FILE.as_file().set_len(bytes.len() as u64).unwrap();
    FILE.path()
}

/// A log of one delete, which leaves `room` in its page.
fn long_log(room: u8) -> &'static [u8] {
    static LOGS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        let log = |room: usize| {
            let len = PAGE_BYTES - HEADER_BYTES - 16 - room;
            record(
                &[b"\0\0\0\0\0\0\0\0\x01\0\0\0\0", &*len.encode_var_vec(), &vec![0; len]].concat(),
            )
        };
        (0..256).map(log).collect()
    });
    &LOGS[usize::from(room)]
}

pub fn run(input: &[u8]) -> bool {
    let [choice, input @ ..] = input else { return false };
    let kind = choose(&ALL, *choice);
    let (mut file, input) = match (kind, input) {
        (File::LongLog, [room, rest @ ..]) => (long_log(*room).to_vec(), rest),
        _ => (Vec::new(), input),
    };
    match kind {
        _ if choice & AS_IS != 0 => file.extend(input),
        File::Log | File::LongLog | File::Manifest => add_records(&mut file, input),
        File::Table => file = mend_table(input, false),
        File::TableWithIndex => file = mend_table(input, true),
    }
    let read = match kind {
        File::Log | File::LongLog => read_log(write(&file)),
        File::Manifest => read_manifest(write(&file)),
        File::Table | File::TableWithIndex => read_table(write(&file), file.len() as u64),
    };
    read.is_ok_and(|count| count > 0)
}
