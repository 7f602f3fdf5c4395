//! Seeds made of the specimens' files.

use std::path::Path;

use ebbdb::SimFs;
use ebbdb::fuzzing::{Files, TableRead};

use super::input;
use crate::AS_IS;
use crate::forms::{SEPARATOR, frames, no_cipher, pieces, records};
use crate::parsers::files::{
    self, FRAME_READS, LOG_READS, NEXT_LOG, NUMBER, REVERSED, TABLE_READS, unpack,
};
use crate::parsers::sealed::Sealed;
use crate::specimen::{Kind, MANIFEST, PATH, SPARE_KEY, Specimen, numbered_files};

const DICTIONARY_MAGIC: &[u8] = b"\x37\xA4\x30\xEC";

pub struct Source {
    specimen: Specimen,
    files: Files,
}

impl Source {
    fn new(kind: Kind) -> Self {
        let specimen = Specimen::new(kind);
        let files = Files::new(Path::new(PATH), &kind.options(&specimen.closed, 0)).unwrap();
        Self { specimen, files }
    }

    fn open(&self) -> impl FnMut(&mut Vec<u8>, (u64, u64), &[u8]) {
        |bytes, place, bound| *bytes = self.files.open(bytes, place, bound).expect("it is sound")
    }

    fn records(&self, disk: &SimFs, path: impl AsRef<Path>) -> Vec<u8> {
        records::strip(&disk.read(path).unwrap(), &mut self.open(), self.files.wrapped_key())
    }

    fn frames(&self, extension: &str) -> Vec<Vec<u8>> {
        let disk = &self.specimen.closed;
        let strip =
            |(path, number)| frames::strip(&disk.read(path).unwrap(), number, &mut self.open());
        numbered_files(disk, &[extension]).into_iter().map(strip).collect()
    }

    fn choice(&self, read: usize) -> u8 {
        read as u8 | if self.specimen.kind == Kind::Reversed { REVERSED } else { 0 }
    }

    /// The seed, and the file as it is stored unless that needs a key.
    fn both_forms(&self, read: usize, stripped: &[u8], stored: &[u8]) -> Vec<Vec<u8>> {
        let mut seeds = vec![input(self.choice(read), stripped)];
        if self.specimen.kind == Kind::Featured {
            seeds.push(input(self.choice(read) | AS_IS, stored));
        }
        seeds
    }
}

fn plain_sources() -> impl Iterator<Item = Source> {
    Kind::ALL.into_iter().filter(|kind| *kind != Kind::Encrypted).map(Source::new)
}

pub fn plain(seeds_of: fn(&Source) -> Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    plain_sources().flat_map(|source| seeds_of(&source)).collect()
}

fn numbered(log: &[u8], number: u64) -> Vec<u8> {
    [&log[..12], &number.to_le_bytes(), &log[20..]].concat()
}

pub fn logs(source: &Source) -> Vec<Vec<u8>> {
    let (disk, mut seeds) = (&source.specimen.crashed, Vec::new());
    let all = numbered_files(disk, &["ebl"]).into_iter();
    for log in all.map(|(path, _)| numbered(&source.records(disk, path), 1)) {
        let stored = records::mend(&log, &mut no_cipher, None);
        let (parts, mut inputs) = (Vec::from_iter(pieces(&log)), Vec::new());
        if let [header, start, writes @ ..] = &parts[..] {
            // A log begins with the number before its first write.
            let begun =
                |write: &[u8], payload: &[u8]| [&start[..5], &write[5..12], payload].concat();
            let alone = |write| [header, &begun(write, &start[12..])[..], write].join(SEPARATOR);
            inputs.extend(writes.iter().copied().map(alone));
            if let [first, second, ..] = writes {
                let seal_bytes = source.files.wrapped_key().map_or(0, |_| 2 * 36);
                let len = records::mend(&alone(first), &mut no_cipher, None).len() + seal_bytes;
                let previous = integer_encoding::VarInt::encode_var_vec(len);
                let start = begun(second, &[&previous[..], b"\x0Eebbdb.bytewise"].concat());
                let next = [&numbered(header, 2), &start, *second].join(SEPARATOR);
                inputs.push([alone(first), next].join(NEXT_LOG));
            }
        }
        for read in 0..LOG_READS.len() {
            seeds.extend(source.both_forms(read, &log, &stored));
            seeds.extend(inputs.iter().map(|short| input(source.choice(read), short)));
        }
    }
    seeds
}

pub fn manifests(source: &Source) -> Vec<Vec<u8>> {
    let seeds_of = |disk: &SimFs| {
        source.both_forms(0, &source.records(disk, MANIFEST), &disk.read(MANIFEST).unwrap())
    };
    [&source.specimen.closed, &source.specimen.crashed].into_iter().flat_map(seeds_of).collect()
}

pub fn tables(source: &Source) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (read, how) in TABLE_READS.into_iter().enumerate() {
        let is_table = !matches!(how, TableRead::Values);
        for stripped in source.frames(if is_table { "ebt" } else { "ebv" }) {
            let stored = frames::mend(&stripped, NUMBER, is_table, &mut no_cipher);
            seeds.extend(source.both_forms(read, &stripped, &stored));
        }
    }
    seeds
}

/// Each frame of each table, as it is stored and plain.
pub fn frames() -> Vec<Vec<u8>> {
    let (mut seeds, mut codecs) = (Vec::new(), [false; 4]);
    for source in plain_sources() {
        for table in source.frames("ebt") {
            let (mut frames, mut dictionary) = (Vec::from_iter(pieces(&table)), Vec::new());
            frames.pop();
            for frame in frames {
                let stored = if frame[0] == 3 {
                    [frame, &dictionary].join(SEPARATOR)
                } else {
                    frame.to_vec()
                };
                let plain = unpack(&stored).expect("the frame is sound");
                codecs[usize::from(frame[0])] = true;
                if plain.starts_with(DICTIONARY_MAGIC) {
                    dictionary = plain;
                    continue;
                }
                let seed = |read, frame: &[u8]| input(source.choice(read), frame);
                let read = (0..FRAME_READS.len()).find(|read| files::frame(&seed(*read, &stored)));
                let read = read.expect("the frame is of a known kind");
                seeds.extend([seed(read, &stored), seed(read, &input(0, &plain))]);
            }
        }
    }
    assert_eq!(codecs, [true; 4], "the specimens lack a codec");
    seeds
}

pub fn sealed() -> Vec<Vec<u8>> {
    let source = Source::new(Kind::Encrypted);
    let key = source.specimen.closed.read(SPARE_KEY).unwrap();
    let seeds = [
        (Sealed::Log, logs(&source)),
        (Sealed::Manifest, manifests(&source)),
        (Sealed::Table, tables(&source)),
        (Sealed::SpareKey, vec![input(0, &key[..key.len() - 4]), input(AS_IS, &key)]),
        (Sealed::Message, vec![input(0, &[&b"context"[..], b"message"].join(SEPARATOR))]),
    ];
    let untampered = |what, seed: Vec<u8>| [&[what as u8, 0, 0, 0], &seed[..]].concat();
    let all = seeds.map(|(what, seeds)| seeds.into_iter().map(move |seed| untampered(what, seed)));
    all.into_iter().flatten().collect()
}
