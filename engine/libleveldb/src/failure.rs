//! Errors as LevelDB's statuses.

use std::fmt::Display;
use std::path::Path;

use ebbdb::Error;

use crate::front::{Code, Slice, Status, ebbdb_front_fail};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug)]
pub struct Failure {
    code: Code,
    message: String,
}

impl Failure {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn deleted() -> Self {
        Self::new(Code::IoError, "the database has been deleted")
    }

    pub fn out_of_memory() -> Self {
        Self::new(Code::IoError, "out of memory")
    }

    pub fn exists(path: &Path) -> Self {
        let message = format!("{}: exists (error_if_exists is true)", path.display());
        Self::new(Code::InvalidArgument, message)
    }

    /// Bindings know a database in use by the first word.
    fn locked(path: &Path) -> Self {
        let message = format!("lock {}: already held by process", path.join("LOCK").display());
        Self::new(Code::IoError, message)
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn report(&self, status: &mut Status) {
        ebbdb_front_fail(status, self.code, Slice::new(self.message.as_bytes()));
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Closed => return Self::deleted(),
            Error::Locked { path, .. } => return Self::locked(path),
            Error::AlreadyExists { path, .. } => return Self::exists(path),
            Error::NotFound { path, .. } => {
                let message =
                    format!("{}: does not exist (create_if_missing is false)", path.display());
                return Self::new(Code::InvalidArgument, message);
            }
            Error::OutcomeUnknown { cause, .. } | Error::WritesSuspended { cause, .. } => {
                Self::from(Error::clone(cause)).code
            }
            Error::Corruption { .. } => Code::Corruption,
            Error::Incompatible { .. }
            | Error::InvalidArgument { .. }
            | Error::InvalidOption { .. }
            | Error::TooLarge { .. } => Code::InvalidArgument,
            Error::EncryptionKey { .. }
            | Error::KeyspaceOwned { .. }
            | Error::Merge { .. }
            | Error::Standby => Code::NotSupported,
            _ => Code::IoError,
        };
        Self::new(code, error)
    }
}

impl From<ebbdb_leveldb::Error> for Failure {
    fn from(error: ebbdb_leveldb::Error) -> Self {
        use ebbdb_leveldb::Error::{BadTarget, Corruption, Db, Incompatible, Locked, WouldLose};
        match error {
            Db(error) => error.into(),
            Locked { path, .. } => Self::locked(&path),
            Corruption { .. } => Self::new(Code::Corruption, error),
            BadTarget { .. } | Incompatible { .. } | WouldLose { .. } => {
                Self::new(Code::InvalidArgument, error)
            }
            _ => Self::new(Code::IoError, error),
        }
    }
}
