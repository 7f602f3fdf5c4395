//! How the claim of a keyspace travels in the log and the change feed, so that replicas and restores get it.
//!
//! It is the delete of the range between one key and the same key, both excluded. That range is empty, so a
//! release that knows no claims passes over it.

use std::ops::Bound::Excluded;

use super::batch::Action;

const PREFIX: &[u8] = b"\xFF\xFFebbdb.owner:";

/// The keys from this one on are the bookkeeping of a keyspace's owner.
pub(crate) const OWNERS_KEYS: &[u8] = &[0xFF];

pub(crate) fn key(owner: &str) -> Vec<u8> {
    [PREFIX, owner.as_bytes()].concat()
}

pub(crate) fn action(key: &[u8]) -> Action<'_> {
    Action::DeleteRange((Excluded(key), Excluded(key)))
}

/// The owner, if `action` is a claim.
pub(crate) fn owner_in(action: Action<'_>) -> Option<&str> {
    match action {
        Action::DeleteRange((Excluded(start), Excluded(end))) if start == end => {
            str::from_utf8(start.strip_prefix(PREFIX)?).ok()
        }
        _ => None,
    }
}
