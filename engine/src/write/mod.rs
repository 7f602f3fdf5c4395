//! The commit pipeline. A put goes through three files:
//!
//! 1. [`queue`]: the caller is admitted, sends its write over the channel, and awaits the reply.
//! 2. [`leader`]: one task takes what is queued, and forms a [`group`] of the writes that pass their checks.
//! 3. [`committer`]: the group is appended to the WAL, synced if it asks for that, applied to the memtable
//!    and published to readers. Then its writers are answered.
//!
//! Unlike in Pebble, one group is committed at a time, so nothing has to be published in order afterwards.
//!
//! The rest is what those three call on. Writes wait for memory in [`admission`], for flush and compaction
//! in [`stall`], and for the disk in [`room`]. A lone caller polls the leader [`inline`], or commits
//! [`solo`]. Calls of `sync()` run beside the writes, in [`syncs`]. An [`ingest`] brings whole tables.
//!
//! Invariants:
//! - Only whoever holds the leader assigns sequence numbers, and writes to the [`active`] WAL and memtable.
//! - Every request that the queue has accepted is answered, also while the database closes.
//! - A write becomes visible only once it is as durable as it asked to be. Then its [`observers`] are told.

mod active;
mod admission;
mod committer;
mod group;
mod ingest;
mod inline;
mod leader;
mod observers;
mod queue;
mod room;
mod solo;
mod stall;
mod syncs;

pub(crate) use self::active::Active;
pub(crate) use self::committer::Committer;
pub(crate) use self::ingest::Ingest;
pub(crate) use self::leader::Leader;
pub(crate) use self::observers::Observers;
pub(crate) use self::queue::{Control, Edited, Inbox, KeyspaceWrite, WriteQueue};
pub(crate) use self::room::DiskRoom;
pub(crate) use self::solo::PlainWrite;
pub(crate) use self::stall::WriteController;
