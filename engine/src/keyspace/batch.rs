//! Encoded operations, together with the keyspaces that they name.

use std::sync::Arc;

use super::KeyspaceState;
use crate::encoding::batch::{Action, MAX_BATCH_SIZE, Op, Ttl, check_batch_size};
use crate::encoding::codec::put_varint;
use crate::encoding::entry::Time;
use crate::encoding::key::KeyspaceId;
use crate::error::Result;
use crate::version::link::Origin;

/// The kinds of operation in a batch or a group that the leader must know of without decoding it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Contents {
    pub expires: bool,
    /// Whether an operation has a deadline instead of a time to live.
    pub has_deadlines: bool,
    pub merges: bool,
    pub has_expiring_merges: bool,
    pub sets_expiry: bool,
    pub deletes_ranges: bool,
}

impl Contents {
    #[inline]
    pub fn of(action: &Action<'_>) -> Self {
        Self {
            expires: action.ttl() != Ttl::None,
            has_deadlines: matches!(action.ttl(), Ttl::Until(_)),
            merges: matches!(action, Action::Merge { .. }),
            has_expiring_merges: matches!(action, Action::Merge { ttl, .. } if *ttl != Ttl::None),
            sets_expiry: matches!(action, Action::SetExpiry { .. }),
            deletes_ranges: matches!(action, Action::DeleteRange(_)),
        }
    }

    /// Whether there are only deletes of single keys, and puts that never expire.
    #[inline]
    pub fn is_plain(self) -> bool {
        self == Self::default()
    }

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.expires |= other.expires;
        self.has_deadlines |= other.has_deadlines;
        self.merges |= other.merges;
        self.has_expiring_merges |= other.has_expiring_merges;
        self.sets_expiry |= other.sets_expiry;
        self.deletes_ranges |= other.deletes_ranges;
    }
}

/// Operations encoded as in the WAL.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub operations: Vec<u8>,
    pub count: usize,
    pub contents: Contents,
    /// When another database committed it, by the clock's own time. `UNREAD` for a write of our own.
    pub source_time: Time,
    /// `None` for a write of our own.
    pub origin: Option<Box<Origin>>,
    /// Whether that commit names a keyspace which a standby lacks, so that its operations are left out.
    pub is_unresolved: bool,
    /// The keyspaces that the operations name, sorted by id.
    pub spaces: Vec<Arc<KeyspaceState>>,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, op: Op<'_>) {
        op.encode(&mut self.operations);
        self.count += 1;
        self.contents.add(Contents::of(&op.action));
    }

    /// Its operation, if it has just one that is plain, and is a write of our own.
    #[inline]
    pub fn only_plain_op(&self) -> Option<Op<'_>> {
        let is_own = self.origin.is_none() && self.source_time == Time::UNREAD;
        let is_plain = self.count == 1 && self.spaces.len() <= 1 && self.contents.is_plain();
        (is_own && is_plain).then(|| Op::all(&self.operations).next())?
    }

    /// Adds the operations of `other` after these.
    pub fn append(&mut self, other: &Self) -> Result<()> {
        self.reserve(other.operations.len())?;
        self.operations.extend_from_slice(&other.operations);
        self.count += other.count;
        self.contents.add(other.contents);
        other.spaces.iter().for_each(|space| self.name_space(space));
        Ok(())
    }

    /// An operation over a limit is refused, and leaves the batch as it was.
    #[inline]
    pub fn try_push(
        &mut self,
        space: Option<&Arc<KeyspaceState>>,
        action: Action<'_>,
    ) -> Result<()> {
        let op = Op { keyspace: space.map(|space| space.id), action };
        self.reserve(op.checked_size()?)?;
        self.push(op);
        space.inspect(|space| self.name_space(space));
        Ok(())
    }

    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        check_batch_size(self.operations.len() + bytes)?;
        self.operations.reserve(bytes);
        Ok(())
    }

    /// Gives back spare capacity, which admission does not count.
    pub fn shrink(&mut self) {
        if self.operations.capacity() > 2 * self.operations.len() {
            self.operations.shrink_to_fit();
        }
    }

    pub fn space_of(&self, op: &Op<'_>) -> Option<&Arc<KeyspaceState>> {
        self.spaces.get(self.spaces.binary_search_by_key(&op.keyspace?, |space| space.id).ok()?)
    }

    /// Sets an entry of the catalog.
    pub(super) fn put_entry(&mut self, key: &[u8], value: &[u8]) {
        let action = Action::put(key, value, Ttl::None);
        self.push(Op { keyspace: Some(KeyspaceId::CATALOG), action });
    }

    pub(super) fn put_numbers(&mut self, key: &[u8], numbers: &[u64]) {
        let mut value = Vec::new();
        numbers.iter().for_each(|number| put_varint(&mut value, *number));
        self.put_entry(key, &value);
    }

    pub(super) fn remove_entry(&mut self, key: &[u8]) {
        self.push(Op { keyspace: Some(KeyspaceId::CATALOG), action: Action::Delete { key } });
    }

    /// Adds operations that change nothing, and only use up so many sequence numbers.
    pub fn pad(&mut self, numbers: u64) -> Result<()> {
        let op = Op { keyspace: Some(KeyspaceId::CATALOG), action: Action::Delete { key: &[] } };
        let numbers = usize::try_from(numbers).unwrap_or(usize::MAX).min(MAX_BATCH_SIZE);
        self.reserve(numbers.saturating_mul(op.checked_size()?).min(MAX_BATCH_SIZE + 1))?;
        (0..numbers).for_each(|_| self.push(op));
        Ok(())
    }

    pub fn name_space(&mut self, space: &Arc<KeyspaceState>) {
        // By address too, so that another database's keyspace cannot hide behind one of ours.
        let key = |space: &Arc<KeyspaceState>| (space.id, Arc::as_ptr(space));
        if let Err(place) = self.spaces.binary_search_by_key(&key(space), key) {
            self.spaces.insert(place, Arc::clone(space));
        }
    }
}
