//! The keys of a log's keyspace. An entry's is `e` and its index in big-endian.

use std::ops::Range;

pub(super) const VOTE: &[u8] = b"vote";
pub(super) const COMMITTED: &[u8] = b"committed";
pub(super) const PURGED: &[u8] = b"purged";

type EntryKey = [u8; 9];

pub(super) fn entry(index: u64) -> EntryKey {
    let mut key = [b'e'; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

pub(super) fn entries(indexes: Range<u64>) -> Range<EntryKey> {
    entry(indexes.start)..entry(indexes.end)
}
