//! Writes a target's seeds: seeds TARGET DIRECTORY

use std::{env, fs};

// The instrumented crates call into it.
use libfuzzer_sys as _;

fn main() {
    let [_, target, directory] = &Vec::from_iter(env::args())[..] else {
        panic!("usage: seeds TARGET DIRECTORY");
    };
    for (number, seed) in ebbdb_fuzz::seeds::of(target).iter().enumerate() {
        fs::write(format!("{directory}/seed-{number}"), seed).unwrap();
    }
}
