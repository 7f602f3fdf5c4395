//! What callers hand in: changesets, positions, and the keys of typed keyspaces.

use ebbdb::{Changeset, Position};
use ebbdb_typed::fuzzing::KEY_TYPES;

use super::choose;
use crate::AS_IS;
use crate::forms::{split, with_crc};

#[derive(Clone, Copy, Debug)]
pub enum Message {
    Changeset,
    Position,
    PositionText,
    /// A byte for the type, then two keys.
    Keys,
}

const ALL: [Message; 4] =
    [Message::Changeset, Message::Position, Message::PositionText, Message::Keys];
const POSITION_FIELD_BYTES: usize = 24;

pub fn run(input: &[u8]) -> bool {
    let [choice, input @ ..] = input else { return false };
    let mut bytes = input.to_vec();
    match choose(&ALL, *choice) {
        Message::Changeset if choice & AS_IS == 0 => {
            mend_position(bytes.get_mut(2..).unwrap_or_default());
            changeset(&with_crc(&bytes))
        }
        Message::Changeset => changeset(input),
        Message::Position => {
            if choice & AS_IS == 0 {
                mend_position(&mut bytes);
            }
            position(&bytes)
        }
        Message::PositionText => {
            let parsed = String::from_utf8_lossy(input).parse::<Position>();
            parsed.inspect(|parsed| assert!(position(&parsed.to_bytes()))).is_ok()
        }
        Message::Keys => input
            .split_first()
            .is_some_and(|(kind, keys)| choose(&KEY_TYPES, *kind)(split(keys).into())),
    }
}

fn mend_position(bytes: &mut [u8]) {
    if let Some((fields, rest)) = bytes.split_at_mut_checked(POSITION_FIELD_BYTES)
        && let Some(crc) = rest.first_chunk_mut()
    {
        *crc = crc32fast::hash(fields).to_be_bytes();
    }
}

fn changeset(bytes: &[u8]) -> bool {
    let Ok(changeset) = Changeset::from_bytes(bytes) else { return false };
    let again = Changeset::from_bytes(&changeset.to_bytes()).expect("it was just encoded");
    assert_eq!(again.position(), changeset.position());
    assert!(again.operations().eq(changeset.operations()));
    true
}

fn position(bytes: &[u8]) -> bool {
    let Ok(position) = Position::from_bytes(bytes) else { return false };
    assert_eq!(position.to_string().parse().ok(), Some(position));
    true
}
