//! A lone writer's single puts and deletes, which it commits by itself while the leader rests.
//!
//! The channel, the reply and the leader's checks cost such a write more than storing it does. So an idle
//! leader checks once for many, and leaves a [`Permit`]. It takes that back before it does anything else.
//!
//! Invariants:
//! - A permit is used only by the caller that has borrowed the leader.
//! - It is void once a request has been sent that the leader has not received. So no write passes another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::active::{Active, SharedActive, memtable_bytes};
use super::inline::InlinePolicy;
use super::observers::Observers;
use crate::clock::DbClock;
use crate::encoding::batch::Op;
use crate::encoding::entry::{SeqNo, Time};
use crate::error::{Error, Result};
use crate::keyspace::{Catalog, KeyspaceState};
use crate::status::Status;
use crate::sync::{Instant, Mutex};

/// A larger write gains little. This one is too small to need room in the queue.
const BYTES_MAX: usize = 8 << 10;

#[derive(Debug)]
pub(super) struct Permit {
    pub active: SharedActive,
    pub observers: Arc<Observers>,
    pub catalog: Arc<Catalog>,
    pub clock: Arc<DbClock>,
    /// The leader's, which counts these writes as it would have.
    pub inline: InlinePolicy,
    pub received_requests: u64,
    /// Up to this size of the active memtable, no flush or stall is due.
    pub memtable_bytes_max: u64,
    pub immutable_bytes: u64,
    /// Where each write is encoded.
    pub encoded: Vec<u8>,
}

/// A delete, or a put that never expires.
#[derive(Clone, Copy)]
pub(crate) struct PlainWrite<'a> {
    pub op: Op<'a>,
    /// Its size when encoded.
    pub bytes: usize,
    /// `None` for the default keyspace, unless it is named.
    pub space: Option<&'a Arc<KeyspaceState>>,
}

/// Why a write has failed solo. It is small, since a result is copied at each return.
pub(crate) enum Failure {
    Failed(Box<Error>),
    /// The leader has taken the panic over.
    Panicked,
}

impl Permit {
    /// Commits `write`, unless that needs the leader.
    #[inline(always)]
    pub fn commit(
        &mut self,
        &PlainWrite { op, bytes, space }: &PlainWrite<'_>,
        status: &Status,
    ) -> Option<Result<SeqNo, Failure>> {
        let Self { observers, inline, clock, encoded, .. } = self;
        let (active, env) = (&mut *self.active.lock(), observers.versions.env());
        let memtable_bytes = active.memtable().bytes() as u64 + memtable_bytes(bytes, 1);
        let may_go = bytes <= BYTES_MAX
            && memtable_bytes < self.memtable_bytes_max
            && env.reserve.covers(self.immutable_bytes + memtable_bytes)
            && active.wal.has_room_for(bytes)
            && inline.is_undisturbed()
            && status.is_writable()
            && observers.watchers.is_empty()
            // Once anything expires, each record needs its time.
            && clock.latest() == Time::UNREAD
            && space.is_none_or(|space| self.catalog.check_writer(space).is_ok());
        if !may_go {
            return None;
        }
        let start = inline.is_timed().then(Instant::now);
        encoded.clear();
        op.encode(encoded);
        let stored = active.store_one(op, encoded).map_err(|error| fail(error, active, status));
        stored.iter().for_each(|seq| observers.publish_one(encoded, *seq, active));
        inline.note_append(start.map_or(Duration::ZERO, |start| start.elapsed()), 1);
        inline.note_group(1);
        active.use_numbers(1);
        if stored.is_ok() {
            status.counters.user_bytes_written.add_alone(bytes as u64);
            observers.note_time(Time::UNREAD, clock);
            observers.versions.report_gauges();
        }
        Some(stored)
    }
}

#[cold]
fn fail(error: Error, active: &mut Active, status: &Status) -> Failure {
    // A fatal error must end the engine, and a panic here does.
    active.break_wal(&error, status).unwrap_or_else(|fatal| panic!("{fatal}"));
    Failure::Failed(Box::new(error.into_unknown_outcome()))
}

/// Where the leader leaves its permit.
#[derive(Debug)]
pub(super) struct PermitSlot {
    pub permit: Mutex<Option<Permit>>,
    /// Only a hint, which spares a crowd of writers the lock.
    is_filled: AtomicBool,
}

impl PermitSlot {
    pub fn new() -> Self {
        Self { permit: Mutex::new(None), is_filled: AtomicBool::new(false) }
    }

    #[inline]
    pub fn seems_filled(&self) -> bool {
        self.is_filled.load(Relaxed)
    }

    pub fn fill<'a>(&'a self, permit: Permit, inline: &'a mut InlinePolicy) -> Permitted<'a> {
        *self.permit.lock() = Some(permit);
        self.is_filled.store(true, Relaxed);
        Permitted { slot: self, inline }
    }
}

/// Keeps a permit out until it is dropped, which waits for the write that is using it.
pub(super) struct Permitted<'a> {
    slot: &'a PermitSlot,
    inline: &'a mut InlinePolicy,
}

impl Drop for Permitted<'_> {
    fn drop(&mut self) {
        self.slot.is_filled.store(false, Relaxed);
        let permit = self.slot.permit.lock().take();
        *self.inline = permit.map_or(*self.inline, |permit| permit.inline);
    }
}
