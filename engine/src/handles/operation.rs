//! One operation, as users see it in a batch or a watch.

use std::ops::Bound;
use std::time::Duration;

use crate::encoding::batch::Action;

/// One operation of a [`WriteBatch`](crate::WriteBatch) or a [`Change`](crate::Change).
///
/// `keyspace` is the name given with [`WriteBatch::keyspace`](crate::WriteBatch::keyspace). `None`
/// stands for the keyspace that writes the batch, or that is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation<'a> {
    /// Sets a key.
    #[non_exhaustive]
    Put {
        /// The key's keyspace.
        keyspace: Option<&'a str>,
        /// The key.
        key: &'a [u8],
        /// Its new value.
        value: &'a [u8],
        /// How long after the commit the value expires.
        ttl: Option<Duration>,
    },
    /// Removes a key.
    #[non_exhaustive]
    Delete {
        /// The key's keyspace.
        keyspace: Option<&'a str>,
        /// The key.
        key: &'a [u8],
    },
    /// Removes every key in a range.
    #[non_exhaustive]
    DeleteRange {
        /// The keys' keyspace.
        keyspace: Option<&'a str>,
        /// Where the range begins.
        start: Bound<&'a [u8]>,
        /// Where it ends.
        end: Bound<&'a [u8]>,
    },
    /// Combines a key's value with an operand.
    #[non_exhaustive]
    Merge {
        /// The key's keyspace.
        keyspace: Option<&'a str>,
        /// The key.
        key: &'a [u8],
        /// The operand.
        operand: &'a [u8],
    },
}

impl<'a> Operation<'a> {
    pub(super) fn new(keyspace: Option<&'a str>, action: Action<'a>) -> Self {
        match action {
            Action::Put { key, value, ttl_millis } => {
                Self::Put { keyspace, key, value, ttl: ttl_millis.map(Duration::from_millis) }
            }
            Action::Delete { key } => Self::Delete { keyspace, key },
            Action::DeleteRange((start, end)) => Self::DeleteRange { keyspace, start, end },
            Action::Merge { key, operand } => Self::Merge { keyspace, key, operand },
        }
    }
}
