//! The one error type.

/// The result of a fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message includes its cause. Keys are shown as `Debug` shows them.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database has failed the call.
    #[error(transparent)]
    Db(#[from] ebbdb::Error),

    /// The declared types could misread what the keyspace holds, or it is open with other indexes.
    #[error("the keyspace {keyspace:?} has {found}, but was opened with {declared}")]
    #[non_exhaustive]
    Mismatch {
        /// The keyspace's name.
        keyspace: String,
        /// What is stored, or what another handle has declared.
        found: String,
        /// What this one has declared.
        declared: String,
    },

    /// A stored key or value is not one of its type, or a migration has refused it.
    #[error("the record {key} in the keyspace {keyspace:?} does not decode: {reason}")]
    #[non_exhaustive]
    Decode {
        /// The keyspace's name.
        keyspace: String,
        /// The record's key.
        key: String,
        /// What the codec said.
        reason: String,
    },

    /// The codec cannot hold a value so that it reads back as it is. Nothing was written.
    #[error("the value for {key} in the keyspace {keyspace:?} does not encode: {reason}")]
    #[non_exhaustive]
    Encode {
        /// The keyspace's name.
        keyspace: String,
        /// The record's key.
        key: String,
        /// What the codec said.
        reason: String,
    },

    /// Two records would have the same key in a unique index. Nothing was written.
    #[error(
        "the record {key} has the same key in the unique index {index:?} as the record {holder}"
    )]
    #[non_exhaustive]
    NotUnique {
        /// The index's name.
        index: String,
        /// The key of the record that was refused.
        key: String,
        /// The key of the other record.
        holder: String,
    },

    /// The index is not one of those that the keyspace was opened with.
    #[error("the keyspace {keyspace:?} was not opened with the index {index:?}")]
    #[non_exhaustive]
    UnknownIndex {
        /// The keyspace's name.
        keyspace: String,
        /// The index's name.
        index: String,
    },

    /// An increment would take a counter out of its type's range. Nothing was written.
    #[error("the counter {key} in the keyspace {keyspace:?} would leave the range of its type")]
    #[non_exhaustive]
    Overflow {
        /// The keyspace's name.
        keyspace: String,
        /// The counter's key.
        key: String,
    },

    /// A page token, or a key that was given as text, is not one.
    #[error("{reason}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong with it.
        reason: String,
    },
}

impl Error {
    pub(crate) fn mismatch(
        keyspace: &ebbdb::Keyspace,
        found: impl Into<String>,
        declared: impl Into<String>,
    ) -> Self {
        let keyspace = keyspace.name().to_owned();
        Self::Mismatch { keyspace, found: found.into(), declared: declared.into() }
    }

    pub(crate) fn clash(keyspace: &ebbdb::Keyspace, clash: crate::shape::Clash) -> Self {
        Self::mismatch(keyspace, clash.found, clash.declared)
    }

    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into() }
    }

    /// Whether the write that returned this error may have been stored all the same.
    pub fn outcome_unknown(&self) -> bool {
        matches!(self, Self::Db(error) if error.outcome_unknown())
    }
}
