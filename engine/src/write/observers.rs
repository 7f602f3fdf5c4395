//! Who is told of a commit: readers, the change feed, watches, and the account of garbage.

use std::sync::Arc;

use bytes::Bytes;

use super::active::{Active, Applied};
use crate::clock::DbClock;
use crate::encoding::entry::{SeqNo, Time};
use crate::encoding::key::KeyspaceId;
use crate::encoding::span::Span;
use crate::error::Error;
use crate::files::names::FileId;
use crate::version::change_log::ChangeLog;
use crate::version::set::VersionSet;
use crate::watch::Watchers;
use crate::{compaction, feed};

#[derive(Debug)]
pub(crate) struct Observers {
    pub versions: Arc<VersionSet>,
    /// `None` unless changes are retained.
    pub changes: Option<Arc<ChangeLog>>,
    pub feed: Arc<feed::Index>,
    pub watchers: Arc<Watchers>,
    pub compaction: Arc<compaction::Handle>,
}

impl Observers {
    /// Shows everyone the `batches` that have just been applied.
    #[inline]
    pub(super) fn publish(
        &self,
        batches: &[Bytes],
        applied: &Applied,
        is_synced: bool,
        active: &Active,
    ) {
        if !batches.is_empty() {
            if let Some(changes) = &self.changes {
                changes.note_append(active.wal_part(applied.last_seq));
                if is_synced {
                    changes.note_durable(applied.last_seq);
                }
            }
            self.show(applied.last_seq);
        }
        self.watchers.deliver(batches, active.last_seq(), &self.versions.env().config);
        let written = active.memtable().newer_than(active.last_seq());
        self.compaction.note_writes(written, &applied.deleted_spans, applied.last_seq);
    }

    /// As `publish`, for one plain operation while no changes are retained.
    #[inline(always)]
    pub(super) fn publish_one(&self, encoded: &[u8], seq: SeqNo, active: &Active) {
        self.versions.publish(seq);
        if !self.watchers.is_empty() {
            let batches = [Bytes::copy_from_slice(encoded)];
            self.watchers.deliver(&batches, active.last_seq(), &self.versions.env().config);
        }
        self.compaction.note_writes(active.memtable().newer_than(active.last_seq()), &[], seq);
    }

    /// Makes the numbers up to `last_seq` visible.
    #[inline]
    pub(super) fn show(&self, last_seq: SeqNo) {
        self.versions.publish(last_seq);
        if self.changes.is_some() {
            self.feed.wake_readers();
        }
    }

    /// Looks for what no timer looks for.
    #[inline]
    pub(super) fn note_time(&self, now: Time, clock: &DbClock) {
        self.compaction.note_time(now);
        if self.changes.as_ref().is_some_and(|changes| changes.is_outdated(clock)) {
            self.compaction.wake_compactor();
        }
    }

    /// Tells of `batches`, numbered on from `last_seq`, which have become visible as tables.
    pub(super) fn note_spill(&self, batches: &[Bytes], last_seq: SeqNo) {
        self.feed.wake_readers();
        self.watchers.deliver(batches, last_seq, &self.versions.env().config);
    }

    pub(super) fn note_catch_up(&self) {
        self.feed.wake_readers();
        self.compaction.note_new_tables(Vec::new());
        self.watchers.end(&Error::Lagged, &Span::everything());
    }

    /// Tells of tables that have become visible, whose keys lie in `hull`.
    pub(super) fn note_ingest(
        &self,
        keyspace: KeyspaceId,
        tables: Vec<FileId>,
        hull: Option<Span>,
    ) {
        self.feed.wake_readers();
        self.compaction.note_new_tables(tables);
        if let Some(hull) = hull {
            self.watchers.end_as_lagged(keyspace, hull, &self.versions.env().config.order);
        }
    }
}
