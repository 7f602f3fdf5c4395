//! A task that makes random calls, abandons some of them, and records what it sees.

mod backups;
mod copies;
mod keyspaces;
mod reads;
mod transactions;
mod upkeep;
mod watches;
mod writes;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use ebbdb::{Db, Error, Result};
use ebbdb_backup::Repository;
use fastrand::Rng;
use parking_lot::Mutex;

pub(super) use self::keyspaces::{NAMES, Registry, listing};
use self::reads::Reading;
pub(super) use self::reads::Walk;
pub(super) use self::watches::step_of;
use super::check::{CallId, Kind, Space, Step};
use super::coverage::Event;
use super::session::Session;
use super::world::World;
use super::{Dice, pass};
use crate::poll_once;

#[derive(Clone, Copy, Debug)]
enum Action {
    WriteOne,
    WriteBatch,
    Read,
    Snapshot,
    ReadOn,
    Barrier,
    Compact,
    Inspect,
    HoldWork,
    BreakDisk,
    MoveDirectory,
    UnreadableKey,
    Keyspaces,
    Transaction,
    Transact,
    Swap,
    SetTtl,
    Ingest,
    Tick,
    Checkpoint,
    ReadBesideWriter,
    Verify,
    BackUp,
    BackUpContinuously,
}

/// How often each action is taken, before a client's own bias.
const WEIGHTS: &[(Action, usize)] = &[
    (Action::WriteOne, 30),
    (Action::WriteBatch, 45),
    (Action::Read, 25),
    (Action::Snapshot, 6),
    (Action::ReadOn, 15),
    (Action::Barrier, 4),
    (Action::Compact, 1),
    (Action::Inspect, 2),
    (Action::HoldWork, 3),
    (Action::BreakDisk, 3),
    (Action::MoveDirectory, 1),
    (Action::UnreadableKey, 1),
    (Action::Keyspaces, 6),
    (Action::Transaction, 10),
    (Action::Transact, 8),
    (Action::Swap, 4),
    (Action::SetTtl, 6),
    (Action::Ingest, 2),
    (Action::Tick, 8),
    (Action::Checkpoint, 1),
    (Action::ReadBesideWriter, 1),
    (Action::Verify, 1),
    (Action::BackUp, 2),
    (Action::BackUpContinuously, 2),
];

pub(super) struct Client {
    id: usize,
    db: Db,
    session: Arc<Session>,
    world: Arc<World>,
    registry: Arc<Mutex<Registry>>,
    repository: Repository,
    /// The keyspaces that the current action uses.
    spaces_in_use: Vec<Space>,
    rng: Rng,
    /// One call in this many is abandoned.
    patience: Option<u32>,
    /// Snapshots, scans and cursors that it has kept, to read on when the tree has changed.
    readings: Vec<Reading>,
    /// When the last call was probably queued.
    queued: u64,
    last_error: Option<Error>,
    is_active: bool,
    /// Whether the current call is an exclusive transaction, for which other clients may wait.
    is_exclusive: bool,
}

impl Client {
    pub fn new(
        id: usize,
        db: &Db,
        session: &Arc<Session>,
        registry: &Arc<Mutex<Registry>>,
        rng: &mut Rng,
    ) -> Self {
        Self {
            id,
            db: db.clone(),
            session: Arc::clone(session),
            world: Arc::clone(&session.world),
            registry: Arc::clone(registry),
            repository: backups::new_repository(),
            spaces_in_use: Vec::new(),
            patience: None,
            rng: rng.fork(),
            readings: Vec::new(),
            queued: 0,
            last_error: None,
            is_active: false,
            is_exclusive: false,
        }
    }

    /// Counts as active from this call on.
    pub fn run(mut self, actions: usize) -> impl Future<Output = ()> {
        self.is_active = true;
        self.session.active.fetch_add(1, Relaxed);
        self.patience = self.rng.pick(&[None, Some(20), Some(5)]);
        self.act_often(actions)
    }

    async fn act_often(mut self, actions: usize) {
        let biased = |&(action, weight): &(Action, usize)| {
            vec![action; weight * self.rng.pick(&[0, 1, 1, 1, 2])]
        };
        let mut repertoire: Vec<_> = WEIGHTS.iter().flat_map(biased).collect();
        repertoire.push(Action::WriteBatch);
        for _ in 0..actions {
            self.session.note_action();
            pass(self.rng.pick(&[0, 0, 1, 2, 9])).await;
            let action = self.rng.pick(&repertoire);
            self.spaces_in_use.clear();
            self.act(action).await;
            match self.last_error.take() {
                Some(Error::Closed) => break,
                Some(_) if self.session.has_crashed() => break,
                Some(_) if self.rng.one_in(3) => self.resume().await,
                _ => {}
            }
        }
        // What it has kept must still be right, or say that the database is closed.
        for reading in std::mem::take(&mut self.readings) {
            self.read_on(reading).await;
        }
    }

    async fn act(&mut self, action: Action) {
        match action {
            Action::WriteOne => self.write_one().await,
            Action::WriteBatch => _ = self.write_batch().await,
            Action::Read => self.read_latest().await,
            Action::Snapshot => self.take_snapshot().await,
            Action::ReadOn => self.read_on_any().await,
            Action::Barrier => self.barrier().await,
            Action::Compact => self.compact().await,
            Action::Inspect => self.inspect().await,
            Action::HoldWork => self.world.disk.hold_work(&mut self.rng),
            Action::BreakDisk => self.break_disk(),
            Action::MoveDirectory => self.move_directory(),
            Action::UnreadableKey => self.write_unreadable_key().await,
            Action::Keyspaces => self.manage_keyspaces().await,
            Action::Transaction => self.transaction().await,
            Action::Transact => self.transact().await,
            Action::Swap => self.compare_and_swap().await,
            Action::SetTtl => self.set_ttl().await,
            Action::Ingest => self.ingest().await,
            Action::Tick => self.tick(),
            Action::Checkpoint => self.checkpoint().await,
            Action::ReadBesideWriter => self.read_beside_writer().await,
            Action::Verify => self.verify().await,
            Action::BackUp => Box::pin(self.back_up()).await,
            Action::BackUpContinuously => Box::pin(self.back_up_continuously()).await,
        }
    }

    fn begin_read(&self, name: &'static str) -> CallId {
        self.session.history().begin(name, self.id, Kind::Read, Vec::new())
    }

    fn observe(&self, call: CallId, steps: impl IntoIterator<Item = Step>) {
        self.session.history().calls[call].steps.extend(steps);
    }

    /// Makes a call, and checks that an error has a cause. `None` if it failed or was dropped.
    async fn call<T>(
        &mut self,
        name: &'static str,
        future: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        self.attempt(name, future).await?.map_err(|error| self.note_error(name, error)).ok()
    }

    fn note_error(&mut self, name: &str, error: Error) {
        if let Error::KeyspaceDropped { name: dropped, .. } = &error {
            let is_fair = self
                .spaces_in_use
                .iter()
                .any(|space| self.registry.lock().is_doomed(*space, dropped));
            assert!(is_fair, "errors: {name} failed without cause: {error:?}");
            return self.session.note(Event::RefusedAsDropped);
        }
        self.session.judge(name, &error);
        self.last_error = Some(error);
    }

    /// Awaits a call, or drops it midway, or leaves it unpolled for a while. `None` if dropped.
    async fn attempt<T>(
        &mut self,
        name: &'static str,
        future: impl Future<Output = Result<T>>,
    ) -> Option<Result<T>> {
        let is_late = self.session.is_closing();
        self.world.waits.lock().insert(self.id, name);
        let result = self.drive(future).await;
        self.world.waits.lock().remove(&self.id);
        if let Some(result) = result.as_ref().filter(|_| is_late) {
            let error = result.as_ref().err();
            assert!(
                matches!(error, Some(Error::Closed)),
                "close: {name} began after it, and gave {error:?}"
            );
        }
        result
    }

    async fn drive<F: Future>(&mut self, future: F) -> Option<F::Output> {
        let mut future = pin!(future);
        self.queued = self.session.history().stamp();
        if !self.patience.is_some_and(|patience| self.rng.one_in(patience)) {
            let noting_polls = poll_fn(|context| {
                let poll = future.as_mut().poll(context);
                if poll.is_pending() {
                    self.queued = self.session.history().stamp();
                }
                poll
            });
            return Some(noting_polls.await);
        }
        for _ in 0..self.rng.pick(&[1, 1, 2, 3, 6, 20]) {
            if let Poll::Ready(output) = poll_once(&mut future).await {
                return Some(output);
            }
            pass(self.rng.u32(..3)).await;
        }
        match self.rng.u32(..20) {
            0..4 if self.is_exclusive && self.session.ends_abruptly() => {
                self.session.note(Event::ExclusiveThroughClose);
                pass(self.rng.u32(..300)).await;
                self.session.end_is_due.notify_one();
                self.session.closed.cancelled().await;
            }
            0 if self.id > 0 && self.is_active && !self.is_exclusive => {
                self.session.note(Event::UnpolledThroughClose);
                self.retire();
                self.session.closed.cancelled().await;
            }
            0..6 => {
                self.session.note(Event::UnpolledFuture);
                pass(self.rng.u32(..100)).await;
            }
            _ => {
                self.session.note(Event::DroppedFuture);
                return None;
            }
        }
        Some(future.await)
    }

    fn retire(&mut self) {
        if std::mem::take(&mut self.is_active) {
            self.session.note_inactive();
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.world.waits.lock().remove(&self.id);
        self.retire();
    }
}
