//! A run of commits. The body of its object is these records, passed through `Db::encrypt` with the
//! object's name as the context.
//!
//! ```text
//! record  time u64 | length u64 | the commit, from `Changeset::to_bytes`
//! ```

use bytes::{Buf, BufMut};
use ebbdb::Changeset;

use super::names::{Millis, Point, SegmentName};
use super::{Decoded, Malformed, take};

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
