//! The writes that are committed together.

use bytes::Bytes;

use super::active::memtable_bytes;
use super::admission::Load;
use super::queue::{Reply, Write, WriteQueue};
use crate::clock::DbClock;
use crate::encoding::batch::{Op, Preamble, Ttl};
use crate::encoding::commits::CommitList;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Error, Result};
use crate::keyspace::{Batch, Catalog, Contents};
use crate::options::{Config, Durability};
use crate::txn::CommitQueue;

/// A transaction is checked against each operation before it in its group.
const OPERATIONS_BEFORE_TRANSACTION_MAX: usize = 256;
/// Up to so many do not matter to the smallest memory budget.
const DENSE_OPERATIONS_MIN: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct WriteGroup {
    pub record: Record,
    /// For the change feed, if changes are retained.
    pub commits: CommitList,
    /// Each accepted write's reply, with the number of the group's operations up to that write's end.
    replies: Vec<(Reply<SeqNo>, usize)>,
    /// Sent once the group is visible, so that a retried transaction sees the write that it conflicted with.
    refusals: Vec<(Reply<SeqNo>, Error)>,
    load: Load,
    pub operations: usize,
    pub bytes: usize,
    pub durability: Option<Durability>,
    pub contents: Contents,
    /// That of all its batches.
    pub source_time: Time,
    /// Whether they are another database's commits.
    pub is_applied: bool,
}

impl WriteGroup {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.load.writes() == 0
    }

    #[inline]
    pub fn writes(&self) -> usize {
        self.load.writes()
    }

    #[inline]
    pub fn syncs(&self) -> bool {
        self.durability == Some(Durability::Sync)
    }

    /// Whether it has so many operations that they alone would fill both memtables.
    #[inline]
    pub fn is_dense(&self, config: &Config) -> bool {
        self.operations > DENSE_OPERATIONS_MIN
            && memtable_bytes(0, self.operations) > 2 * config.write_buffer_bytes as u64
    }

    /// Whether `write` may join those that are in it.
    #[inline]
    pub fn fits(&self, write: &Write, bytes_max: usize) -> bool {
        self.bytes + write.batch.operations.len() <= bytes_max
            && write.batch.source_time == self.source_time
            && write.batch.origin.is_some() == self.is_applied
            // The writes before one that syncs need not wait for the disk.
            && (write.durability < Durability::Sync || self.syncs())
            && (write.reads.is_none() || self.operations <= OPERATIONS_BEFORE_TRANSACTION_MAX)
    }

    /// Notes the room that a write has taken in the queue.
    #[inline]
    pub fn count(&mut self, write: &Write) {
        self.load = self.load.with_write(write.batch.operations.len());
    }

    /// Notes for the change feed that `batch` is the next commit.
    pub fn list_commit(&mut self, batch: &Batch, catalog: &Catalog) {
        self.commits.counts.extend((batch.count > 0).then_some(batch.count as u64));
        for space in batch.spaces.iter().filter(|space| batch.count > 0 && !space.name.is_empty()) {
            // The handle may have the name from before a rename.
            if !self.commits.names.contains_key(&space.id)
                && let Some(space) = catalog.get(space.id)
            {
                self.commits.names.insert(space.id, space.name.clone());
            }
        }
    }

    /// Adds a write that has passed its checks.
    #[inline]
    pub fn accept(&mut self, Write { batch, durability, reply, .. }: Write) {
        self.operations += batch.count;
        self.bytes += batch.operations.len();
        self.durability = self.durability.max(Some(durability));
        self.contents.add(batch.contents);
        (self.source_time, self.is_applied) = (batch.source_time, batch.origin.is_some());
        self.replies.push((reply, self.operations));
        if !batch.operations.is_empty() {
            self.record.batches.push(batch.operations.into());
        }
    }

    /// Adds a commit that has been applied before. It shares the group's fate, which may hold the first copy.
    pub fn accept_repeat(&mut self, write: Write) {
        (self.source_time, self.is_applied) = (write.batch.source_time, true);
        self.replies.push((write.reply, self.operations));
    }

    pub fn refuse(&mut self, write: Write, error: Error) {
        self.refusals.push((write.reply, error));
    }

    /// Puts the time and the list of commits before the batches, if there is either.
    #[inline]
    pub fn stamp(&mut self, time: Time) {
        self.record.unresolved_at = self.contents.has_deadlines.then_some(time);
        let commits = (!self.commits.is_implied()).then(|| self.commits.to_vec());
        let time = Some(time).filter(|time| *time != Time::UNREAD);
        if (time.is_some() || commits.is_some()) && !self.record.batches.is_empty() {
            let preamble = Preamble { time, commits: commits.as_deref() };
            self.record.batches.insert(0, preamble.to_vec().into());
        }
    }

    /// `last_seq` is the last sequence number before the group.
    #[inline]
    pub fn answer(&mut self, result: &Result<()>, last_seq: SeqNo, queue: &WriteQueue) {
        if result.is_ok() {
            queue.status().counters.user_bytes_written.add_alone(self.bytes as u64);
        }
        queue.admission.release(self.load);
        // A send fails if the writer has dropped its future. The write is committed all the same.
        for (reply, operations) in self.replies.drain(..) {
            let _ = reply.send(result.clone().map(|()| last_seq.plus(operations as u64)));
        }
        for (reply, error) in self.refusals.drain(..) {
            let _ = reply.send(Err(error));
        }
    }

    /// Empties a group that has been answered, and keeps its buffers.
    #[inline]
    pub fn clear(&mut self) {
        self.record.batches.clear();
        self.commits.clear();
        (self.load, self.operations, self.bytes) = Default::default();
        (self.durability, self.contents, self.source_time, self.is_applied) = Default::default();
    }
}

/// What a group adds to the WAL.
#[derive(Debug, Default)]
pub(super) struct Record {
    /// Encoded as in the WAL.
    pub batches: Vec<Bytes>,
    /// The group's time, while its batches have deadlines that must become times to live.
    unresolved_at: Option<Time>,
}

impl Record {
    /// Turns deadlines into times to live, which is what the WAL and watches know.
    #[inline]
    pub fn resolve_deadlines(&mut self, clock: &DbClock) {
        let Some(time) = self.unresolved_at.take() else { return };
        // The first is the preamble.
        for batch in self.batches.iter_mut().skip(1) {
            let mut resolved = Vec::with_capacity(batch.len());
            for op in Op::all(batch) {
                let ttl = match op.action.ttl() {
                    Ttl::Until(deadline) => {
                        Ttl::Millis(clock.with_skew(deadline).0.saturating_sub(time.0))
                    }
                    ttl => ttl,
                };
                Op { action: op.action.with_ttl(ttl), ..op }.encode(&mut resolved);
            }
            *batch = resolved.into();
        }
    }
}
