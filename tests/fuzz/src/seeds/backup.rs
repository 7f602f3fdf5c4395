//! Seeds made of the backup crate's fixture, and of a specimen's change feed.

use std::fs;

use super::input;
use crate::forms::with_crc;
use crate::specimen::{Kind, Specimen};

const FIXTURE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../engine/backup/tests/fixtures/1/plain");

// The choices of `ebbdb_backup::fuzz`.
const OBJECT: u8 = 0;
const LISTING: u8 = 1;
const CHUNKS: u8 = 2;
const NAME: u8 = 3;
const RECORDS: u8 = 4;
const COMMIT: u8 = 5;

const CHUNK_NAME_BYTES: usize = 44;
/// A changeset's version and position.
const COMMIT_HEADER_BYTES: usize = 30;

/// A commit as a segment holds it, at a position that the target expects.
fn record(seq: u64, body: &[u8]) -> Vec<u8> {
    let mut position = [seq, 1, 1].map(u64::to_be_bytes).concat();
    position.extend(crc32fast::hash(&position).to_be_bytes());
    let commit = with_crc(&[&[1, position.len() as u8], &position[..], body].concat());
    [[1, commit.len() as u64].map(u64::to_le_bytes).concat(), commit].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let names = ["1-0000000a_5_449_P", "Q_P_1_2_first", "1-0000000a", "00000000000000ff"];
    let mut seeds = Vec::from(names.map(|name| input(NAME, name.as_bytes())));
    for folder in ["backups", "changes", "chunks"] {
        for entry in fs::read_dir(format!("{FIXTURE}/{folder}")).unwrap().map(Result::unwrap) {
            seeds.push(input(NAME, entry.file_name().as_encoded_bytes()));
            if folder == "backups" {
                let object = fs::read(entry.path()).unwrap();
                let body = &object[5..object.len() - 4];
                let chunk = &body[body.len() - CHUNK_NAME_BYTES..];
                seeds.extend([input(OBJECT, &object), input(LISTING, body), input(CHUNKS, chunk)]);
            }
        }
    }
    for changeset in Specimen::new(Kind::Featured).changes {
        let bytes = changeset.to_bytes();
        let body = &bytes[COMMIT_HEADER_BYTES..bytes.len() - 4];
        let records = [record(2, body), record(9, body)].concat();
        seeds.extend([input(COMMIT, body), input(RECORDS, &records)]);
    }
    seeds
}
