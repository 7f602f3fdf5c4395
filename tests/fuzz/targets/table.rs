#![no_main]

use ebbdb_fuzz::Target;

libfuzzer_sys::fuzz_target!(init: Target::Table.write_seeds(), |input: &[u8]| Target::Table.run(input));
