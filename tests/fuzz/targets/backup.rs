#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ebbdb_backup::fuzz(input));
