//! Stored samples of a format, between the checkout and a simulated disk.

use std::path::Path;
use std::{env, fs};

use ebbdb::SimFs;

use crate::{Sim, dir_image};

/// A disk with the files of `dir` at [`Sim::PATH`], so that no test can change the sample itself.
pub fn load_fixture(dir: &Path) -> SimFs {
    let disk = SimFs::new(0);
    for (name, bytes) in dir_image(dir) {
        disk.write(Path::new(Sim::PATH).join(name), bytes).unwrap();
    }
    disk
}

/// Stores the files of `disk` in the new directory `EBBDB_WRITE_FIXTURE`, if that is set.
pub fn store_fixture_if_asked(disk: &SimFs) {
    let Some(target) = env::var_os("EBBDB_WRITE_FIXTURE") else { return };
    fs::create_dir(&target).unwrap();
    for path in disk.files() {
        let copy = Path::new(&target).join(path.file_name().unwrap());
        fs::write(copy, disk.read(&path).unwrap()).unwrap();
    }
}
