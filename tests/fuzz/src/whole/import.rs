//! Imports a LevelDB directory of one manifest, one table and one log.
//!
//! The first piece of an input is a batch in the log and the second a further edit of the manifest.
//! The others are the table's blocks.

use std::fs;

use integer_encoding::VarInt;

use crate::forms::leveldb::{mend_table, record};
use crate::forms::split;

pub fn run(input: &[u8]) -> bool {
    let (batch, rest) = split(input);
    let (edit, blocks) = split(rest);
    let (table, end) = (mend_table(blocks, false), b"\x09z\x01\x09\0\0\0\0\0\0");
    let state =
        [&[2, 3, 3, 4, 4, 9, 7, 0, 2][..], &table.len().encode_var_vec(), end, end].concat();

    let root = tempfile::tempdir().unwrap();
    let source = root.path().join("source");
    fs::create_dir(&source).unwrap();
    for (name, bytes) in [
        ("CURRENT", b"MANIFEST-000001\n".to_vec()),
        ("MANIFEST-000001", [record(&state), record(edit)].concat()),
        ("000002.ldb", table),
        ("000003.log", record(batch)),
    ] {
        fs::write(source.join(name), bytes).unwrap();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let report = runtime.block_on(ebbdb_leveldb::import(source, root.path().join("target")));
    report.is_ok_and(|report| report.pairs > 0)
}
