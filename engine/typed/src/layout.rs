//! Where things lie in a typed keyspace. All is in that one keyspace, so a rename, a drop or a replica
//! takes the indexes along. No record's key begins with 0xFF.
//!
//! ```text
//! key                                       value
//! a record's key                            its value
//! FF 00                                     the types
//! FF 01 index's name                        its kind, version and state
//! FF 02 index's name, index key             in a unique index: the record's key
//! FF 02 index's name, index key, record's key   in any other: the record's key
//! FF 03 any bytes                           nothing: the entries of deleted records are being removed
//! FF 04                                     the last key that a migration has passed
//! ```

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use crate::key::{AsKey, KeyPrefix, KeyWriter};

pub(crate) const RECORDS_END: &[u8] = &[0xFF];
pub(crate) const TYPES_KEY: &[u8] = &[0xFF, 0];
pub(crate) const INDEX_LIST: &[u8] = &[0xFF, 1];
pub(crate) const INDEX_ENTRIES: &[u8] = &[0xFF, 2];
pub(crate) const SWEEPS: &[u8] = &[0xFF, 3];
pub(crate) const MIGRATION_KEY: &[u8] = &[0xFF, 4];
/// It never has a value. Transactions read it, and deleting it makes them conflict.
pub(crate) const EPOCH_KEY: &[u8] = &[0xFF, 5];

/// The name under which typed keyspaces are claimed.
pub(crate) const OWNER: &str = "ebbdb-typed";

pub(crate) type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);

pub(crate) fn is_record(key: &[u8]) -> bool {
    key < RECORDS_END
}

pub(crate) fn contains((start, end): &Bounds, key: &[u8]) -> bool {
    let [start, end] = [start, end].map(|bound| bound.as_ref().map(Vec::as_slice));
    RangeBounds::<[u8]>::contains(&(start, end), key)
}

pub(crate) fn listing_key(index: &str) -> Vec<u8> {
    [INDEX_LIST, index.as_bytes()].concat()
}

/// What the keys of all the index's entries begin with.
pub(crate) fn entries_stem(index: &str) -> Vec<u8> {
    [INDEX_ENTRIES, &KeyWriter::of(index).0].concat()
}

pub(crate) fn key_bytes<K>(key: &impl AsKey<K>) -> Vec<u8> {
    KeyWriter::of(key).0.into_vec()
}

pub(crate) fn prefix_bytes<K>(prefix: &impl KeyPrefix<K>) -> Vec<u8> {
    let mut out = KeyWriter::default();
    prefix.write_prefix(&mut out);
    out.0.into_vec()
}

/// The keys that begin with `stem` and go on with parts in `range`, whatever parts follow those.
pub(crate) fn bounds_of<T>(
    stem: &[u8],
    range: &impl RangeBounds<T>,
    encode: fn(&T) -> Vec<u8>,
) -> Bounds {
    let before = |parts| [stem, &encode(parts)].concat();
    let after = |parts| [stem, &encode(parts), RECORDS_END].concat();
    let start = match range.start_bound() {
        Included(parts) => before(parts),
        Excluded(parts) => after(parts),
        Unbounded => stem.to_vec(),
    };
    let end = match range.end_bound() {
        Included(parts) => after(parts),
        Excluded(parts) => before(parts),
        Unbounded => [stem, RECORDS_END].concat(),
    };
    (Included(start), Excluded(end))
}

/// All the keys that begin with `stem` and go on with a typed key.
pub(crate) fn all_under(stem: &[u8]) -> Bounds {
    (Included(stem.to_vec()), Excluded([stem, RECORDS_END].concat()))
}

/// The records in `range`, with bounds that decode as keys again, for watches and feeds.
pub(crate) fn record_bounds<K, T: AsKey<K>>(range: &impl RangeBounds<T>) -> Bounds {
    match [range.start_bound(), range.end_bound()].map(|bound| bound.map(key_bytes)) {
        [start, Unbounded] => (start, Excluded(RECORDS_END.to_vec())),
        [start, end] => (start, end),
    }
}
