//! Seeds made of an exported database, and of what an export does not write.

use std::fs;

use ebbdb::Db;
use miniz_oxide::deflate::{compress_to_vec, compress_to_vec_zlib};

use super::input;
use crate::AS_IS;
use crate::forms::leveldb::{HEADER_BYTES, WHOLE, record, strip_table};
use crate::forms::{SEPARATOR, split};
use crate::parsers::leveldb::File;
use crate::specimen::key;

const BATCH: &[u8] = b"\x0A\0\0\0\0\0\0\0\x02\0\0\0\x01\x01k\x01v\x00\x01a";
/// A comparator's name, and the fields that an export leaves out.
const EDITS: [&[u8]; 2] = [b"\x01\x03own", b"\x04\x0B\x09\x00\x05\x00\x00\x06\x01\x07"];

/// The manifest and the table.
fn export() -> [Vec<u8>; 2] {
    let root = tempfile::tempdir().unwrap();
    let target = root.path().join("exported");
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let db = Db::open_in_memory().await.unwrap();
        for number in 0..6 {
            db.put(key(number), [number; 20]).await.unwrap();
        }
        ebbdb_leveldb::export(&db, &target).await.unwrap();
        db.close().await.unwrap();
    });
    ["MANIFEST-", ".ldb"].map(|part| {
        let mut entries = fs::read_dir(&target).unwrap().map(Result::unwrap);
        let found = entries.find(|entry| entry.file_name().to_string_lossy().contains(part));
        fs::read(found.expect("an export has this file").path()).unwrap()
    })
}

/// A block under each compression.
fn blocks(table: &[u8]) -> Vec<Vec<u8>> {
    let mut block = Vec::new();
    // Enough to make each compression build its tables.
    for number in 0..12 {
        let value = format!("the value of entry {}", u32::from(number) * 7919);
        block.extend([0, 13, value.len() as u8].iter().chain(key(number).as_bytes()));
        block.extend([1, number + 1, 0, 0, 0, 0, 0, 0].iter().chain(value.as_bytes()));
    }
    block.extend([0, 0, 0, 0, 1, 0, 0, 0]);
    let snappy = split(&strip_table(table)).0.to_vec();
    assert_eq!(snappy.last(), Some(&1), "the export's block is not compressed");
    let others = [
        #[cfg(feature = "full")]
        (zstd::bulk::compress(&block, 19).unwrap(), 2),
        (compress_to_vec_zlib(&block, 6), 2),
        (compress_to_vec(&block, 6), 4),
        (block, 0),
    ];
    others.into_iter().map(|(bytes, kind)| [bytes, vec![kind]].concat()).chain([snappy]).collect()
}

pub fn files() -> Vec<Vec<u8>> {
    let [manifest, table] = export();
    let edits = [&manifest[HEADER_BYTES..], EDITS[0], EDITS[1]].map(|edit| input(WHOLE, edit));
    let in_pieces = [input(2, &BATCH[..5]), input(3, &BATCH[5..9]), input(4, &BATCH[9..])];
    let in_pieces = in_pieces.join(SEPARATOR);
    let mut seeds = vec![
        input(File::Log as u8, &[input(WHOLE, BATCH), in_pieces.clone()].join(SEPARATOR)),
        input(File::Log as u8 | AS_IS, &[record(BATCH), record(BATCH), vec![0; 9]].concat()),
        input(File::LongLog as u8, &input(HEADER_BYTES as u8 + 5 + 3, &in_pieces)),
        input(File::LongLog as u8 | AS_IS, &input(0, &record(BATCH))),
        input(File::Manifest as u8, &edits.join(SEPARATOR)),
        input(File::Manifest as u8 | AS_IS, &manifest),
        input(File::TableWithIndex as u8, &strip_table(&table)),
        input(File::Table as u8 | AS_IS, &table),
    ];
    seeds.extend(blocks(&table).iter().map(|block| input(File::Table as u8, block)));
    seeds
}

pub fn directories() -> Vec<Vec<u8>> {
    let [_, table] = export();
    let seeds_of = |block: Vec<u8>| EDITS.map(|edit| [BATCH, edit, &block].join(SEPARATOR));
    blocks(&table).into_iter().flat_map(seeds_of).collect()
}
