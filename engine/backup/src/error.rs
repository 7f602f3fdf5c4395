//! The one error type.

use std::sync::Arc;

/// The result of a call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message includes its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed a request, after any retries of its own.
    #[error("cannot {operation} {object}: {}", with_root(cause))]
    #[non_exhaustive]
    Store {
        /// What was tried, such as `"read"`.
        operation: &'static str,
        /// The object or folder, from the repository's name on.
        object: String,
        /// The store's error.
        cause: Arc<object_store::Error>,
    },

    /// A stored object is damaged or missing.
    #[error("{object} is damaged: {reason}")]
    #[non_exhaustive]
    Corruption {
        /// The object, from the repository's name on.
        object: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A newer release has written an object.
    #[error("{object} has layout version {version}; use a newer release of ebbdb")]
    #[non_exhaustive]
    Incompatible {
        /// The object, from the repository's name on.
        object: String,
        /// Its version.
        version: u8,
    },

    /// The repository does not hold what was asked for.
    #[error("{reason}")]
    #[non_exhaustive]
    NotFound {
        /// What is missing.
        reason: String,
    },

    /// A URL, a name or a target makes no sense, or needs a feature that this build lacks.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidArgument {
        /// What is wrong.
        reason: String,
    },

    /// The backup stood still for so long that a prune took it for crashed. See
    /// [`Retention::abandoned_after`](crate::Retention::abandoned_after).
    #[error("the backup stood still for so long that a prune took it for crashed; run it again")]
    Abandoned,

    /// The progress callback asked to stop.
    #[error("stopped before the end")]
    Stopped,

    /// ebbdb failed.
    #[error(transparent)]
    Db(#[from] ebbdb::Error),
}

/// A store's message may leave out the system's, such as that a connection was refused.
fn with_root(cause: &object_store::Error) -> String {
    let chain =
        std::iter::successors(Some(cause as &dyn std::error::Error), |error| error.source());
    let (message, root) =
        (cause.to_string(), chain.last().map(ToString::to_string).unwrap_or_default());
    if message.contains(&root) { message } else { format!("{message}: {root}") }
}

impl Error {
    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::InvalidArgument { reason: reason.into() }
    }

    pub(crate) fn not_found(reason: impl Into<String>) -> Self {
        Self::NotFound { reason: reason.into() }
    }

    pub(crate) fn corruption(object: String, reason: impl Into<String>) -> Self {
        Self::Corruption { object, reason: reason.into() }
    }

    pub(crate) fn store(
        operation: &'static str,
        object: String,
        cause: object_store::Error,
    ) -> Self {
        Self::Store { operation, object, cause: Arc::new(cause) }
    }
}
