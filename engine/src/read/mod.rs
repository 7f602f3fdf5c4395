//! Lookups, scans and snapshots.
//!
//! The code that walks the tree is synchronous. A read that needs the disk stops and says so, having
//! changed nothing, and its caller repeats it on the blocking pool.

pub(crate) mod bindings;
pub(crate) mod catalog;
pub(crate) mod changes;
pub(crate) mod conflict;
pub(crate) mod key_set;
pub(crate) mod lookup;
pub(crate) mod merging_iter;
pub(crate) mod scan;
pub(crate) mod snapshots;
pub(crate) mod state;
pub(crate) mod triggers;
