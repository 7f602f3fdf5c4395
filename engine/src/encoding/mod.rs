//! Keys, entries, batches and range tombstones as bytes. Nothing here touches a file.
//!
//! - These bytes are the released format (docs/internals/format.md): an encoder's output must not change.
//! - A decoder returns `Malformed` for bad bytes. It neither panics nor trusts a length to
//!   allocate.

pub(crate) mod batch;
pub(crate) mod buffer;
pub(crate) mod claim;
pub(crate) mod codec;
pub(crate) mod commits;
pub(crate) mod entry;
pub(crate) mod key;
pub(crate) mod operator;
pub(crate) mod order;
pub(crate) mod range_tombstones;
pub(crate) mod span;
pub(crate) mod span_map;

/// The version of every file that this code writes, but for a manifest that lists features.
pub(crate) const FORMAT_VERSION: u32 = 1;
pub(crate) const FORMAT_VERSION_WITH_FEATURES: u32 = 2;
