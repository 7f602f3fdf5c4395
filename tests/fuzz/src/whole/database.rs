//! Replaces one file of a sound database with the input, and uses that database.

use std::path::PathBuf;
use std::sync::LazyLock;

use ebbdb::SimFs;

use super::exercise::exercise;
use crate::AS_IS;
use crate::forms::{frames, no_cipher, records};
use crate::specimen::{Kind, MANIFEST, Specimen, block_on, numbered_files};

/// A file that an input can replace.
struct Victim {
    kind: Kind,
    disk: SimFs,
    path: PathBuf,
    number: u64,
}

static VICTIMS: LazyLock<Vec<Victim>> = LazyLock::new(|| {
    let mut victims = Vec::new();
    for kind in [Kind::Plain, Kind::Featured, Kind::Zstd] {
        let Specimen { closed, crashed, .. } = Specimen::new(kind);
        // A table's new size can be put only into a manifest of one record.
        for (disk, extensions) in [(closed, ["ebt", "ebv"]), (crashed, ["ebl", "ebh"])] {
            let files =
                numbered_files(&disk, &extensions).into_iter().chain([(MANIFEST.into(), 0)]);
            victims.extend(files.map(|(path, number)| Victim {
                kind,
                disk: disk.fork(0),
                path,
                number,
            }));
        }
    }
    victims
});

pub fn run(input: &[u8]) -> bool {
    let [choice, input @ ..] = input else { return false };
    let victim = &VICTIMS[usize::from(choice & !AS_IS) % VICTIMS.len()];
    let file = if choice & AS_IS == 0 { victim.mend(input) } else { input.to_vec() };
    block_on(exercise(victim.kind, victim.disk_with(&file))).is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds_of = |(choice, victim): (u8, &Victim)| {
        let file = victim.disk.read(&victim.path).unwrap();
        let (file, stripped) = match victim.has_frames() {
            true => (&file[..], frames::strip(&file, victim.number, &mut no_cipher)),
            false => (records::written(&file), records::strip(&file, &mut no_cipher, None)),
        };
        assert!(victim.mend(&stripped) == file, "cannot rebuild {}", victim.path.display());
        [[&[choice], &stripped[..]].concat(), [&[choice | AS_IS], file].concat()]
    };
    (0..).zip(VICTIMS.iter()).flat_map(seeds_of).collect()
}

impl Victim {
    fn is(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|found| found == extension)
    }

    fn has_frames(&self) -> bool {
        self.is("ebt") || self.is("ebv")
    }

    fn mend(&self, input: &[u8]) -> Vec<u8> {
        match self.has_frames() {
            true => frames::mend(input, self.number, self.is("ebt"), &mut no_cipher),
            false => records::mend(input, &mut no_cipher, None),
        }
    }

    fn disk_with(&self, bytes: &[u8]) -> SimFs {
        let disk = self.disk.fork(0);
        if self.is("ebt") {
            let sizes = [disk.read(&self.path).unwrap().len(), bytes.len()];
            let manifest = records::resize_table(&disk.read(MANIFEST).unwrap(), self.number, sizes);
            disk.write(MANIFEST, manifest).unwrap();
        }
        disk.write(&self.path, bytes).unwrap();
        disk
    }
}
