//! What [`Db::health`](crate::Db::health) reports.

use crate::error::Error;
use crate::stats::Stall;

/// Whether a database can serve.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Health {
    /// Calls go ahead.
    Working,
    /// Reads go ahead. Writes wait for work in the background, and then succeed.
    #[non_exhaustive]
    Stalled {
        /// What they wait for.
        reason: Stall,
    },
    /// Calls go ahead, but a [`CompactionFilter`](crate::CompactionFilter) has failed, and entries have
    /// been kept that it might have changed. [`Db::resume`](crate::Db::resume) acknowledges that.
    #[non_exhaustive]
    Degraded {
        /// The first failure.
        cause: Error,
    },
    /// Writes are refused until [`Db::resume`](crate::Db::resume) or, on a full disk, until there is
    /// room. If the engine has panicked or lost its runtime, every call is refused for good.
    #[non_exhaustive]
    Failed {
        /// The first failure.
        cause: Error,
    },
    /// Closing has begun, or is over.
    Closed,
}

impl Health {
    /// Whether a change from `self` to `other` is worth telling.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Working, Self::Working)
            | (Self::Degraded { .. }, Self::Degraded { .. })
            | (Self::Closed, Self::Closed) => false,
            (Self::Stalled { reason }, Self::Stalled { reason: other }) => reason != other,
            (Self::Failed { cause }, Self::Failed { cause: other }) => {
                cause.to_string() != other.to_string()
            }
            _ => true,
        }
    }
}
