//! Reading the tree. All of it is synchronous: a read that needs the disk stops and says so.

pub(crate) mod conflict;
mod dead_runs;
pub(crate) mod lookup;
pub(crate) mod merge;
pub(crate) mod scan;
pub(crate) mod snapshots;
pub(crate) mod view;
