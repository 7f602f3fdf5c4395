//! The library's errors in an operator's terms: its own messages advise programmers.

use ebbdb::Error;

const OWN_PROGRAM: &str = "only a program that has it can";

/// The message for `error`. Those of the libraries include their causes.
pub fn explain(error: &anyhow::Error) -> String {
    if let Some(ebbdb_typed::Error::Db(error)) = error.downcast_ref() {
        return explain_engine(error);
    }
    match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(error), ..)
        | (_, Some(ebbdb_leveldb::Error::Db(error)), _)
        | (.., Some(ebbdb_backup::Error::Db(error))) => explain_engine(error),
        (.., Some(ebbdb_backup::Error::Corruption { .. })) => {
            format!("{error}; `ebbdb verify-backups` lists all damage")
        }
        (.., Some(ebbdb_backup::Error::OtherDatabase { .. })) => {
            format!(
                "{error}: with `ebbdb restore`, with --name, or with `ebbdb backup --take-over`"
            )
        }
        (.., Some(ebbdb_backup::Error::Forked { .. })) => {
            format!("{error}: with --commit, or with `ebbdb backup --take-over`")
        }
        _ => error.to_string(),
    }
}

fn explain_engine(error: &Error) -> String {
    match error {
        Error::Locked { path, .. } => format!(
            "{} is already open for writing; stop the process that has it. Commands that only read work meanwhile",
            path.display()
        ),
        Error::PositionTooOld { reason, .. } => format!("the position is too old: {reason}; start again from a dump, with --since now"),
        Error::InvalidArgument { reason, .. } if reason.contains("Options::retain_changes") => "the database retains no changes; the program that writes it must set Options::retain_changes".to_owned(),
        Error::EncryptionKey { .. } => format!("{error}; the key comes from --key-file, or else from EBBDB_KEY"),
        Error::WritesSuspended { cause, .. } => {
            format!("{}; remove the cause and run the command again", explain_engine(cause))
        }
        Error::Merge { reason, .. } if reason.contains("Options::") => format!(
            "a key has operands of a custom merge operator, and {OWN_PROGRAM} read that key"
        ),
        Error::InvalidOption { name: "merge_operator", reason, .. } => format!(
            "{reason} with --merge-operator counter or --merge-operator append. If it is a custom one, {OWN_PROGRAM} repair the database"
        ),
        Error::Incompatible { reason, .. } if reason.contains("the comparator") => {
            format!("{error}, in a program of your own: this command knows only bytewise order")
        }
        _ => error.to_string(),
    }
}
