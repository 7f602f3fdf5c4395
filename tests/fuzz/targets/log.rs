#![no_main]

use ebbdb_fuzz::Target;

libfuzzer_sys::fuzz_target!(init: Target::Log.write_seeds(), |input: &[u8]| Target::Log.run(input));
