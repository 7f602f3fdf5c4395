//! The active WAL and memtable. Every step here is synchronous, and runs in line or on the blocking pool.

use std::sync::Arc;

use bytes::Bytes;
use ebbdb_io::Work;
use parking_lot::{Mutex, MutexGuard};

use crate::callback::catch_comparator;
use crate::compaction::Spill;
use crate::encoding::batch::{Action, Op};
use crate::encoding::entry::{ReadPoint, SeqNo};
use crate::encoding::span::Span;
use crate::error::{Error, Result};
use crate::files::names::FileKind;
use crate::jobs::TaskJobs;
use crate::memtable::{Memtable, MemtableTombstones};
use crate::read::collapse;
use crate::status::Status;
use crate::version::dead_ranges::DeadRanges;
use crate::version::set::VersionSet;
use crate::version::super_version::Immutable;
use crate::version::writer::VersionWriter;
use crate::wal::{Synced, WalEnd, WalPart, WalWriter};

/// More steps than this for the range deletes of a group would hold up a runtime worker.
const INLINE_RANGE_STEPS_MAX: usize = 256;
/// What an operation takes in a memtable beside its bytes.
const OPERATION_OVERHEAD_BYTES: usize = 64;

#[inline]
pub(super) fn memtable_bytes(bytes: usize, operations: usize) -> u64 {
    (bytes + operations * OPERATION_OVERHEAD_BYTES) as u64
}

#[derive(Debug)]
pub(crate) struct Active {
    pub(super) wal: WalWriter,
    /// After a failed append or sync, the WALs cannot be trusted to hold what the memtables do.
    pub(super) is_wal_broken: bool,
    memtable: Arc<Memtable>,
    /// The last sequence number before the group.
    last_seq: SeqNo,
    /// Whether the steps run on the blocking pool.
    may_block: bool,
    /// Whether a long chain of operands could not be collapsed without blocking.
    awaits_disk: bool,
    dead_ranges: Arc<DeadRanges>,
    versions: Arc<VersionSet>,
    /// Last, since it holds the directory's lock, which must outlive the WAL.
    writer: Arc<VersionWriter>,
}

/// What a group has done to the memtable.
pub(super) struct Applied {
    pub last_seq: SeqNo,
    /// What its range deletes newly cover.
    pub deleted_spans: Vec<Span>,
}

impl Active {
    pub fn new(mut wal: WalWriter, writer: &Arc<VersionWriter>) -> Self {
        let versions = Arc::clone(writer.versions());
        wal.follow(None, versions.env().config.order.name());
        Self {
            wal,
            is_wal_broken: false,
            memtable: Arc::clone(&versions.current().active),
            last_seq: versions.visible(),
            may_block: false,
            awaits_disk: false,
            dead_ranges: Arc::clone(&versions.current().dead_ranges),
            versions,
            writer: Arc::clone(writer),
        }
    }

    #[inline]
    pub(super) fn last_seq(&self) -> SeqNo {
        self.last_seq
    }

    #[inline]
    pub(super) fn memtable(&self) -> &Memtable {
        &self.memtable
    }

    pub(super) fn is_empty(&self) -> bool {
        self.last_seq == self.memtable.base_seq
    }

    #[inline]
    pub(super) fn use_numbers(&mut self, count: usize) {
        self.last_seq = self.last_seq.plus(count as u64);
    }

    #[inline]
    pub(super) fn wal_part(&self, last_seq: SeqNo) -> WalPart {
        WalPart { file: FileKind::Wal.named(self.wal.id), len: self.wal.len(), last_seq }
    }

    /// Suspends writes after a failure that leaves the WAL in doubt. Returns an error only if it is fatal.
    pub(super) fn break_wal(&mut self, error: &Error, status: &Status) -> Result<()> {
        self.is_wal_broken = true;
        status.record_background_error(error.clone())
    }

    /// Logs `batches` and adds them to the memtable, in the order that durability needs.
    #[inline]
    pub(super) fn store(&mut self, batches: &[Bytes], syncs: bool) -> Result<Applied> {
        self.append(batches)?;
        if syncs {
            self.sync()?;
        }
        self.apply(batches, true)
    }

    /// As `store` with no sync, for one plain operation under the bytewise order. The memtable's cache misses
    /// overlap with the system call.
    #[inline(always)]
    pub(super) fn store_one(&mut self, op: Op<'_>, encoded: &[u8]) -> Result<SeqNo> {
        let (bytes_before, mut writer) =
            (self.memtable.bytes(), self.memtable.writer(self.last_seq));
        writer.warm(op);
        let logged = self.wal.append(self.last_seq, std::iter::once(encoded))?;
        self.versions.env().counters.log_bytes_written.add_alone(logged);
        writer.add(op, &mut |_, _, _| None);
        let last_seq = writer.last_seq;
        drop(writer);
        self.note_inserted(last_seq, bytes_before, encoded.len());
        Ok(last_seq)
    }

    #[inline]
    pub(super) fn append(&mut self, batches: &[Bytes]) -> Result<()> {
        if !batches.is_empty() {
            let bytes = self.wal.append(self.last_seq, batches.iter().map(|batch| &batch[..]))?;
            self.versions.env().counters.log_bytes_written.add_alone(bytes);
        }
        Ok(())
    }

    /// Makes every write so far durable.
    fn sync(&mut self) -> Result<()> {
        self.wal.write_zeros();
        self.begin_sync()().map(|synced| self.wal.note_synced(synced))
    }

    /// A job that makes every write so far durable. Appends may go on while it runs.
    pub(super) fn begin_sync(&self) -> impl FnOnce() -> Result<Synced> + Send + use<> {
        let (writer, sync) = (Arc::clone(&self.writer), self.wal.begin_sync());
        move || {
            let previous = writer.idle_wals.lock().retired.clone();
            previous.map_or(Ok(()), |previous| previous.run().map(drop))?;
            sync.run_and_check()
        }
    }

    /// Syncs the WAL for a close, and returns where it ends.
    pub(super) fn finish(&mut self) -> Result<WalEnd> {
        let end = self.wal.finish(self.last_seq)?;
        self.begin_sync()().map(|_| end)
    }

    /// Adds `batches` to the memtable, where readers do not see them yet.
    ///
    /// If the comparator panics, the memtable holds a part of the group, so the engine must end. A
    /// group that `is_logged` is taken back first, or every recovery would meet the same panic.
    #[inline]
    pub(super) fn apply(&mut self, batches: &[Bytes], is_logged: bool) -> Result<Applied> {
        catch_comparator(|| self.insert(batches)).map_err(|panic| {
            if is_logged && let Err(error) = self.wal.take_back_last_append() {
                tracing::warn!(%error, "a write that the comparator refused stays in the log");
            }
            Error::engine_panic(panic)
        })
    }

    #[inline]
    fn insert(&mut self, batches: &[Bytes]) -> Applied {
        let Self { memtable, versions, awaits_disk, may_block, .. } = self;
        let (bytes_before, mut writer) = (memtable.bytes(), memtable.writer(self.last_seq));
        let collapse = &mut |key: &[u8], before: ReadPoint, operand: &[u8]| {
            let (budget, merge) = (collapse::budget_bytes(before.seq)?, (before, operand));
            let merged =
                collapse::merged_value(&versions.current(), key, merge, budget, *may_block);
            *awaits_disk = merged.is_err() || *awaits_disk && !*may_block;
            merged.ok()?
        };
        for batch in batches {
            writer.offer(batch);
            writer.apply(batch, collapse).expect("the engine encoded this batch");
        }
        let (deleted_spans, last_seq) =
            (std::mem::take(&mut writer.deleted_spans), writer.last_seq);
        drop(writer);
        self.note_inserted(last_seq, bytes_before, batches.iter().map(Bytes::len).sum());
        Applied { last_seq, deleted_spans }
    }

    /// Takes in a group of `group_bytes` that has gone into a memtable of `bytes_before`.
    #[inline(always)]
    fn note_inserted(&self, last_seq: SeqNo, bytes_before: usize, group_bytes: usize) {
        let Self { memtable, versions, .. } = self;
        // The step is a power of two.
        if bytes_before ^ memtable.bytes() >= versions.env().config.memory_step_bytes {
            // The next group may be as large as this one.
            versions.balance_memory(group_bytes);
        }
        self.dead_ranges.note_writes(memtable.newer_than(self.last_seq), last_seq, versions.env());
    }

    /// Writes `batches` to tables that could go on top of the tree. The memtables must be empty.
    pub(super) fn spill(&self, batches: &[Bytes]) -> Result<Spill> {
        let (env, bytes) = (self.versions.env(), batches.iter().map(Bytes::len).sum::<usize>());
        // Memtables that grow with the group keep the number of its tables small.
        let memtable_bytes = (2 * env.config.write_buffer_bytes).max(bytes / 2);
        self.versions.balance_memory(bytes.midpoint(memtable_bytes));
        let top = (Arc::clone(&self.versions.current().version), self.last_seq);
        let mut spill = Spill::new(env, top, memtable_bytes);
        for batch in batches {
            spill.apply(batch, |_| Ok(()))?.expect("the engine encoded this batch");
        }
        spill.flush().map(|()| spill)
    }

    /// Whether the merges and range deletes among a few operations take little time too.
    pub(super) fn is_quick(&self, batches: &[Bytes]) -> bool {
        let tombstones =
            self.memtable.range_tombstones().filter(|all| all.steps_max() > INLINE_RANGE_STEPS_MAX);
        let budget_bytes_max = if self.awaits_disk { 1 } else { collapse::DISK_BUDGET_BYTES };
        let (mut budget_bytes, mut steps) = (0, 0);
        let mut ops = (0..).zip(batches.iter().flat_map(|batch| Op::all(batch)));
        let is_quick = |(index, op): (u64, Op<'_>)| {
            match op.action {
                Action::Merge { .. } => {
                    budget_bytes += collapse::budget_bytes(self.last_seq.plus(index)).unwrap_or(0)
                }
                Action::DeleteRange(bounds) => {
                    let covered = |all: &MemtableTombstones| {
                        all.steps_to_delete(&op.keyspace().span(bounds), INLINE_RANGE_STEPS_MAX)
                    };
                    steps += 1 + tombstones.as_deref().map_or(0, covered);
                }
                Action::Put { .. } | Action::Delete { .. } | Action::SetExpiry { .. } => {}
            }
            budget_bytes < budget_bytes_max && steps < INLINE_RANGE_STEPS_MAX
        };
        catch_comparator(|| ops.all(is_quick)).unwrap_or(false)
    }

    /// Sends later writes to `memtable`, and returns the memtable that it replaces.
    pub(super) fn start_memtable(&mut self, memtable: Arc<Memtable>) -> Arc<Memtable> {
        std::mem::replace(&mut self.memtable, memtable)
    }

    /// Makes the memtable immutable, and moves on to a new one and the spare WAL. No memtable may be
    /// immutable already.
    pub(super) fn rotate(&mut self) {
        let mut idle = self.writer.idle_wals.lock();
        let mut next = idle.spare.take().expect("a flush leaves a spare WAL");
        next.follow(Some(&self.wal), self.versions.env().config.order.name());
        let (wal, retired) = (self.wal.id, std::mem::replace(&mut self.wal, next));
        idle.retired = Some(retired.begin_sync());
        drop(idle);

        let active = self.versions.memory().new_memtable(self.last_seq);
        let memtable = self.start_memtable(Arc::clone(&active));
        let immutable = Some(Immutable { memtable, wal, last_seq: self.last_seq });
        self.versions
            .install(None, |current| (current.active, current.immutable) = (active, immutable));
    }
}

/// The leader shares it only with the job or the lone writer that it is waiting for, so the lock is never contended.
#[derive(Clone, Debug)]
pub(super) struct SharedActive(Arc<Mutex<Active>>, TaskJobs);

impl SharedActive {
    pub fn new(active: Active) -> Self {
        let jobs = active.writer.jobs.clone();
        Self(Arc::new(Mutex::new(active)), jobs)
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Active> {
        self.0.lock()
    }

    pub fn jobs(&self) -> &TaskJobs {
        &self.1
    }

    pub fn on_pool<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Active) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> + Send {
        let active = Arc::clone(&self.0);
        self.1.run(Work::Log, move || {
            let mut active = active.lock();
            active.may_block = true;
            let result = job(&mut active);
            active.may_block = false;
            result
        })
    }
}
