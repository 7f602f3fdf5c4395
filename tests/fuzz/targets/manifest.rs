#![no_main]

use ebbdb_fuzz::Target;

libfuzzer_sys::fuzz_target!(init: Target::Manifest.write_seeds(), |input: &[u8]| Target::Manifest.run(input));
