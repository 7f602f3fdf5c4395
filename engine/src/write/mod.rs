//! The write path: from a caller, through the leader, to the log and the memtable.

mod journal;
mod leader;
mod submit;

pub(crate) use self::leader::Leader;
pub(crate) use self::submit::{resume, submit};
