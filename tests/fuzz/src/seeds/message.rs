//! Seeds made of a specimen's change feed, and keys of each type.

use ebbdb_typed::fuzzing::KEY_TYPES;

use super::input;
use crate::AS_IS;
use crate::forms::SEPARATOR;
use crate::parsers::message::Message;
use crate::specimen::{Kind, Specimen};

/// In FoundationDB's tuple encoding.
const KEYS: [&[u8]; 12] = [
    b"\x15\x61",
    b"\x13\xF0",
    b"\x1C\x7F\xFF\xFF\xFF\xFF\xFF\xFF\xFF",
    b"\x0B\xF6\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF",
    b"\x20\xBF\x80\0\0",
    b"\x21\xBF\xF0\0\0\0\0\0\0",
    b"\x300123456789abcdef",
    b"\x01a\0\xFF\0",
    b"\x15\x07\x16\x01\x02",
    b"\x27\x27\x26",
    b"\x02ada\0\x13\xF0",
    b"\x01a\0\x27\x02b\0\xFF\0\x15\x01\x01\0",
];

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for changeset in Specimen::new(Kind::Featured).changes {
        let (bytes, position) = (changeset.to_bytes(), changeset.position());
        seeds.extend([
            input(Message::Changeset as u8, &bytes[..bytes.len() - 4]),
            input(Message::Changeset as u8 | AS_IS, &bytes),
            input(Message::Position as u8, &position.to_bytes()),
            input(Message::PositionText as u8, format!("\u{FEFF} {position}\n").as_bytes()),
        ]);
    }
    for (kind, decodes) in (0..).zip(KEY_TYPES) {
        let keys = Vec::from_iter(KEYS.into_iter().filter(|key| decodes([key; 2])));
        assert!(!keys.is_empty(), "no seed is a key of type {kind}");
        let seed = |key| input(Message::Keys as u8, &input(kind, &[keys[0], key].join(SEPARATOR)));
        seeds.extend(keys.iter().copied().map(seed));
    }
    seeds
}
