//! What the clients of one open database share: the record, and the rules for errors.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ebbdb::{Clock, Durability, Error};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::callbacks::INJECTED;
use super::check::{CallId, History};
use super::coverage::Event;
use super::disk::Damage;
use super::replica::Tail;
use super::world::World;
use crate::root_cause;

#[derive(Debug)]
pub(super) struct Session {
    pub world: Arc<World>,
    pub number: u32,
    pub durability: Durability,
    /// As it was before the open.
    pub damage: Damage,
    pub has_faults: bool,
    history: Mutex<History>,
    pub checkpoints: Mutex<Vec<CallId>>,
    pub tails: Mutex<Vec<Tail>>,
    /// How many more actions the clients start before the end is due.
    actions_left: AtomicUsize,
    /// Clients that still act.
    pub active: AtomicUsize,
    ends_abruptly: AtomicBool,
    pub end_is_due: Notify,
    is_closing: AtomicBool,
    pub closed: CancellationToken,
}

impl Session {
    pub fn new(
        world: &Arc<World>,
        durability: Durability,
        damage: Damage,
        has_faults: bool,
    ) -> Self {
        Self {
            world: Arc::clone(world),
            number: world.serial(),
            checkpoints: Mutex::default(),
            tails: Mutex::default(),
            durability,
            damage,
            has_faults,
            history: Mutex::new(History::new(world.clock.unix_millis())),
            actions_left: AtomicUsize::new(usize::MAX),
            active: AtomicUsize::new(0),
            ends_abruptly: AtomicBool::new(false),
            end_is_due: Notify::new(),
            is_closing: AtomicBool::new(false),
            closed: CancellationToken::new(),
        }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn note(&self, event: Event) {
        self.world.coverage.note(event);
    }

    pub fn end_after(&self, actions: usize) {
        self.actions_left.store(actions, Relaxed);
        self.ends_abruptly.store(true, Relaxed);
    }

    /// Whether the end comes without waiting for the clients, or for writes to go through.
    pub fn ends_abruptly(&self) -> bool {
        self.ends_abruptly.load(Relaxed)
    }

    pub fn note_action(&self) {
        if self.actions_left.fetch_sub(1, Relaxed) == 0 {
            self.end_is_due.notify_one();
        }
    }

    pub fn note_inactive(&self) {
        if self.active.fetch_sub(1, Relaxed) == 1 {
            self.end_is_due.notify_one();
        }
    }

    pub fn note_closing(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    /// Once it is ending, a fault or a move of the clock would hit the next session unannounced.
    pub fn is_ending(&self) -> bool {
        self.is_closing() || self.closed.is_cancelled()
    }

    pub fn advance_clock(&self, millis: u64) {
        self.note(Event::Tick);
        self.world.clock.advance(Duration::from_millis(millis));
        self.history().note_time(self.world.clock.unix_millis());
    }

    /// The least durability that must have survived. Without a close, it is at least `unclosed`.
    pub fn durability_needed(&self, unclosed: Durability) -> Durability {
        if self.history().is_closed {
            return Durability::Buffered;
        }
        self.world.disk.durability_needed_since(self.damage).max(unclosed)
    }

    pub fn is_troubled(&self) -> bool {
        self.world.disk.is_troubled_since(self.damage)
    }

    pub fn has_crashed(&self) -> bool {
        self.world.disk.has_crashed_since(self.damage)
    }

    /// Fails unless something that the simulator did accounts for `error`. Nothing accounts for
    /// `Corruption`: it never damages synced bytes.
    pub fn judge(&self, call: &str, error: &Error) {
        let is_fair = match root_cause(error) {
            Error::Closed => {
                self.note(Event::RefusedAsClosed);
                self.is_closing() && matches!(error, Error::Closed)
            }
            Error::Io { cause, .. } => {
                self.world.coverage.add(Event::DiskFull, cause.kind() == ErrorKind::StorageFull);
                self.is_troubled()
            }
            Error::Panicked { message, .. } => {
                self.note(Event::EnginePanic);
                message.contains("injected panic")
                    || message.contains(INJECTED) && self.is_troubled()
            }
            Error::Merge { reason, .. } => reason.contains(INJECTED) && self.is_troubled(),
            // The filter also fails if a fault hits its read of a large value.
            Error::Filter { .. } => self.is_troubled(),
            _ => false,
        };
        assert!(is_fair, "errors: {call} failed without cause: {error:?}");
    }
}
