//! Each target's first inputs.
//!
//! A seed must be read as sound. So if a format changes and the harness does not, the run fails
//! instead of fuzzing nothing but a checksum.

mod backup;
mod files;
mod leveldb;
mod message;

use crate::{parsers, whole};

pub fn of(target: &str) -> Vec<Vec<u8>> {
    let (mut seeds, run): (_, fn(&[u8]) -> bool) = match target {
        "log" => (files::plain(files::logs), parsers::files::log),
        "manifest" => (files::plain(files::manifests), parsers::files::manifest),
        "table" => (files::plain(files::tables), parsers::files::table),
        "frame" => (files::frames(), parsers::files::frame),
        "sealed" => (files::sealed(), parsers::sealed::run),
        "message" => (message::seeds(), parsers::message::run),
        "leveldb" => (leveldb::files(), parsers::leveldb::run),
        // Its entry point does not say what it has accepted.
        "backup" => return backup::seeds(),
        "database" => (whole::database::seeds(), whole::database::run),
        "import" => (leveldb::directories(), whole::import::run),
        _ => panic!("there is no target {target}"),
    };
    seeds.sort();
    seeds.dedup();
    assert!(!seeds.is_empty());
    seeds.iter().for_each(|seed| assert!(run(seed), "unsound: {}", seed.escape_ascii()));
    seeds
}

fn input(choice: u8, rest: &[u8]) -> Vec<u8> {
    [&[choice], rest].concat()
}
