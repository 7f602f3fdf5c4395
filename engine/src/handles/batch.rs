//! Operations that are applied together.

use std::fmt;

use super::KeyRange;
use crate::encoding::batch::{Operation, check_batch_size};
use crate::encoding::codec::Decoder;
use crate::encoding::entry::SeqNo;
use crate::error::Error;

/// A position in a database's commit order. A later commit compares greater, across reopens too;
/// only the positions of commits that a crash has lost are used again. An empty batch has the
/// position of the commit before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Commit(pub(super) SeqNo);

impl fmt::Debug for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Commit").field(&self.0.0).finish()
    }
}

/// Operations that [`Db::write`](crate::Db::write) applies in order, all or none.
///
/// A key can have 1 MiB, a value 1 GiB and a batch 2 GiB. An operation over a limit is not copied,
/// and makes the whole batch fail with [`Error::TooLarge`] when it is written.
#[derive(Clone, Default)]
pub struct WriteBatch {
    /// In log form.
    pub(super) operations: Vec<u8>,
    pub(super) count: usize,
    pub(super) error: Option<Box<Error>>,
}

impl WriteBatch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key` to `value`.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.push(Operation::Put { key: key.as_ref(), value: value.as_ref() })
    }

    /// Removes `key`, if it is there.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.push(Operation::Delete { key: key.as_ref() })
    }

    /// Removes every key in `range`, those put earlier in this batch too.
    pub fn delete_range(&mut self, range: impl KeyRange) -> &mut Self {
        let (start, end) = range.byte_bounds();
        self.push(Operation::DeleteRange { start, end })
    }

    #[inline]
    fn push(&mut self, operation: Operation<'_>) -> &mut Self {
        if self.make_room(operation.checked_size()) {
            operation.encode(&mut self.operations);
            self.count += 1;
        }
        self
    }

    #[inline]
    fn make_room(&mut self, bytes: crate::Result<usize>) -> bool {
        match bytes.and_then(|bytes| check_batch_size(self.operations.len() + bytes).and(Ok(bytes)))
        {
            Ok(bytes) => self.operations.reserve(bytes),
            Err(error) => _ = self.error.get_or_insert(Box::new(error)),
        }
        self.error.is_none()
    }

    /// Adds the operations of `other` after these.
    pub fn append(&mut self, other: &Self) -> &mut Self {
        if self
            .make_room(other.error.clone().map_or(Ok(other.operations.len()), |error| Err(*error)))
        {
            self.operations.extend_from_slice(&other.operations);
            self.count += other.count;
        }
        self
    }

    /// Removes all operations, and forgets any that was too large.
    pub fn clear(&mut self) {
        self.operations.clear();
        (self.count, self.error) = (0, None);
    }

    /// The number of operations.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether nothing has been added. A batch that refused an operation is not empty.
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.error.is_none()
    }

    /// The bytes that the operations take in memory and in the log.
    pub fn byte_size(&self) -> usize {
        self.operations.len()
    }

    /// The operations, in order.
    pub fn iter(&self) -> impl Iterator<Item = Operation<'_>> + Send {
        let mut input = Decoder(&self.operations);
        std::iter::from_fn(move || Operation::decode(&mut input).ok())
    }
}

impl fmt::Debug for WriteBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteBatch")
            .field("len", &self.count)
            .field("byte_size", &self.byte_size())
            .finish()
    }
}
