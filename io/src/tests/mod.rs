//! Tests of both file systems and the runner, through the crate's public interface.

mod conformance;
mod crashes;
mod faults;
mod inspection;
mod jobs;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use crate::{File, Mount, SimFs, Volume};

fn p(path: &str) -> &Path {
    Path::new(path)
}

fn sim(seed: u64) -> (SimFs, Arc<dyn Volume>) {
    let sim = SimFs::new(seed);
    let volume = sim.mount();
    (sim, volume)
}

/// A file `/f` that durably holds `bytes`, open for writing.
fn sim_with_file(seed: u64, bytes: &[u8]) -> (SimFs, Box<dyn File>) {
    let (sim, volume) = sim(seed);
    let file = volume.create(p("f")).unwrap();
    file.write_at(bytes, 0).unwrap();
    file.sync().unwrap();
    volume.sync_dir(p("/")).unwrap();
    (sim, file)
}

fn contents(file: &dyn File) -> Vec<u8> {
    let mut bytes = vec![0xEE; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

fn failure<T>(result: io::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}
