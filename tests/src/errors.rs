//! Looking inside errors.

use std::io::ErrorKind;
use std::path::Path;

use ebbdb::Error;

/// The error under any that only say what became of a write.
pub fn root_cause(error: &Error) -> &Error {
    match error {
        Error::OutcomeUnknown { cause, .. } | Error::WritesSuspended { cause, .. } => {
            root_cause(cause)
        }
        other => other,
    }
}

/// Whether the cause is the one that [`Spy::fail`](crate::Spy::fail) injects.
pub fn is_disk_full(error: &Error) -> bool {
    error.io_kind() == Some(ErrorKind::StorageFull)
}

/// Whether the cause is damage to the file at `path`.
pub fn is_corruption_of(error: &Error, path: &Path) -> bool {
    matches!(root_cause(error), Error::Corruption { file, .. } if file == path)
}
