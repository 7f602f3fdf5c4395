#![no_main]

use ebbdb_fuzz::leveldb;

libfuzzer_sys::fuzz_target!(init: leveldb::write_seeds(), |input: &[u8]| leveldb::run(input));
