//! A run of commits. The body of its object is these records, passed through `Db::encrypt` with the
//! object's name as the context. A long body is cut into parts, and the object, of version 2, names them.
//!
//! ```text
//! record  time u64 | length u64 | the commit, from `Changeset::to_bytes`
//! parts   crc32 of the whole u32 | count u32
//! ```

use bytes::{Buf, BufMut};
use ebbdb::Changeset;

use super::names::{Millis, PartName, Point, SegmentName};
use super::{Decoded, Malformed, Version, take};

#[derive(Debug)]
pub(crate) struct Record {
    /// When the continuous backup saw the commit, which is never before it was made.
    pub time: Millis,
    pub point: Point,
    pub commit: Changeset,
}

pub(crate) fn encode_record(time: Millis, commit: &[u8], out: &mut Vec<u8>) {
    out.put_u64_le(time.0);
    out.put_u64_le(commit.len() as u64);
    out.put_slice(commit);
}

pub(crate) fn decode_records(name: &SegmentName, mut input: &[u8]) -> Decoded<Vec<Record>> {
    let (mut records, mut last_seq) = (Vec::new(), name.start.seq);
    while !input.is_empty() {
        let time = Millis::checked(input.try_get_u64_le()?)
            .ok_or(Malformed::Damaged("a commit has an impossible time"))?;
        let len = input.try_get_u64_le()?.try_into().unwrap_or(usize::MAX);
        let commit = Changeset::from_bytes(take(&mut input, len)?)
            .map_err(|_| Malformed::Damaged("a commit in it cannot be read"))?;
        let point = Point::of(&commit.position());
        if !point.shares_epoch(name.end) || point.seq <= last_seq || point.seq > name.end.seq {
            return Err(Malformed::Damaged("it holds other commits than its name says"));
        }
        last_seq = point.seq;
        records.push(Record { time, point, commit });
    }
    Ok(records)
}

/// What the object of a segment holds.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Body {
    Whole(Vec<u8>),
    InParts { crc: u32, count: u32 },
}

impl Body {
    pub fn decode(version: Version, mut input: &[u8]) -> Decoded<Self> {
        Ok(match version {
            Version::One => Self::Whole(input.to_vec()),
            Version::Two => {
                Self::InParts { crc: input.try_get_u32_le()?, count: input.try_get_u32_le()? }
            }
        })
    }

    pub fn encode(self) -> (Version, Vec<u8>) {
        match self {
            Self::Whole(bytes) => (Version::One, bytes),
            Self::InParts { crc, count } => {
                (Version::Two, [crc, count].map(u32::to_le_bytes).concat())
            }
        }
    }

    pub fn parts(&self, segment: SegmentName) -> impl Iterator<Item = PartName> + use<> {
        let (crc, count) = match *self {
            Self::Whole(_) => (0, 0),
            Self::InParts { crc, count } => (crc, count),
        };
        (0..count).map(move |number| PartName { segment, crc, number })
    }
}
