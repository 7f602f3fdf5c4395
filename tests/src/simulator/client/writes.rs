//! Single writes, batches and ingests.

use std::ops::Range;

use ebbdb::{Commit, Durability, Error, Health, Result, WriteBatch};
use futures_util::{StreamExt, stream};

use super::Client;
use super::keyspaces::Handle;
use crate::is_disk_full;
use crate::model::Bounds;
use crate::simulator::check::{CallId, Digest, Kind, Operand, Outcome, Step};
use crate::simulator::coverage::Event;
use crate::simulator::keys::Key;
use crate::simulator::world::DURABILITIES;
use crate::simulator::{Dice, pass};

const DENSE_OPERATIONS: usize = 1025;

/// One operation, with its arguments.
pub(super) enum Edit {
    Put(Key, Vec<u8>),
    /// With the time to live in milliseconds.
    PutWithTtl(Key, Vec<u8>, u64),
    Merge(Key, Vec<u8>),
    Delete(Key),
    DeleteRange(Bounds, Range<Key>),
}

impl Edit {
    pub fn step(&self, slot: usize) -> Step {
        match self {
            Self::Put(key, value) => Step::Put(slot, *key, Digest::of(value), None),
            Self::PutWithTtl(key, value, ttl) => {
                Step::Put(slot, *key, Digest::of(value), Some(*ttl))
            }
            Self::Merge(key, operand) => Step::Merge(slot, *key, Operand(operand.clone())),
            Self::Delete(key) => Step::Delete(slot, *key..key + 1),
            Self::DeleteRange(_, keys) => Step::Delete(slot, keys.clone()),
        }
    }
}

/// Calls the write method for an edit, on any of the types that have them. `then` follows each call.
macro_rules! make_edit {
    ($target:expr, $edit:expr, $keys:expr $(, $($then:tt)+)?) => {
        match $edit {
            Edit::Put(key, value) => $target.put($keys.bytes(key), value)$($($then)+)?,
            Edit::PutWithTtl(key, value, millis) => {
                let ttl = std::time::Duration::from_millis(millis);
                $target.put_with_ttl($keys.bytes(key), value, ttl)$($($then)+)?
            }
            Edit::Merge(key, operand) => $target.merge($keys.bytes(key), operand)$($($then)+)?,
            Edit::Delete(key) => $target.delete($keys.bytes(key))$($($then)+)?,
            Edit::DeleteRange(bounds, _) => $target.delete_range(bounds)$($($then)+)?,
        }
    };
}

pub(super) use make_edit;

impl Client {
    pub(super) fn any_value(&mut self) -> Vec<u8> {
        if self.rng.one_in(30) { Vec::new() } else { self.unique_value() }
    }

    /// A few are large enough to fill the write queue.
    fn unique_value(&mut self) -> Vec<u8> {
        let len = match self.rng.u32(..200) {
            0 if self.rng.bool() => self.rng.usize(15_000..18_000),
            1..20 => self.rng.usize(..600),
            _ => self.rng.usize(..100),
        };
        let filler = &self.world.filler[self.rng.usize(..2000)..][..len];
        [format!("v{:06}:", self.world.serial()).as_bytes(), filler].concat()
    }

    pub(super) fn any_edit(&mut self) -> Edit {
        let key = self.world.keys.any(&mut self.rng);
        match self.rng.u32(..40) {
            0 => {
                let (bounds, keys) = self.world.keys.any_range(&mut self.rng);
                Edit::DeleteRange(bounds, keys)
            }
            1..8 => Edit::Delete(key),
            8..12 => {
                self.session.note(Event::Expiring);
                Edit::PutWithTtl(key, self.unique_value(), self.rng.pick(&[0, 1, 5, 5, 20, 60]))
            }
            12..19 => {
                self.session.note(Event::Merge);
                Edit::Merge(key, self.unique_value())
            }
            _ => Edit::Put(key, self.any_value()),
        }
    }

    pub(super) fn begin_write(&self, name: &'static str, steps: Vec<Step>) -> CallId {
        self.session.history().begin(name, self.id, Kind::Write(Outcome::Open), steps)
    }

    /// Makes a write and records its outcome. `None` if it was dropped.
    pub(super) async fn attempt_write<T>(
        &mut self,
        call: CallId,
        durability: Durability,
        future: impl Future<Output = Result<T>>,
    ) -> Option<Result<T>> {
        let name = self.session.history().calls[call].name;
        self.world.coverage.add(Event::AdmissionWait, self.db.stats().waiting_writers > 0);
        let result = self.attempt(name, future).await?;
        let outcome = match &result {
            Ok(_) => Outcome::Acknowledged(durability),
            Err(error) if error.outcome_unknown() => Outcome::Unknown,
            Err(_) => Outcome::Refused,
        };
        self.world.coverage.add(Event::Write, result.is_ok());
        self.world.coverage.add(Event::OutcomeUnknown, outcome == Outcome::Unknown);
        let mut history = self.session.history();
        let record = history.end(call);
        (record.kind, record.queued) = (Kind::Write(outcome), self.queued);
        Some(result)
    }

    /// As `attempt_write`, and checks that an error has a cause. `None` unless it succeeded.
    pub(super) async fn write<T>(
        &mut self,
        call: CallId,
        durability: Durability,
        future: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let name = self.session.history().calls[call].name;
        self.attempt_write(call, durability, future)
            .await?
            .map_err(|error| self.note_error(name, error))
            .ok()
    }

    pub(super) fn note_commit(&self, call: CallId, commit: Commit) {
        self.session.history().calls[call].commit = Some(commit);
    }

    pub(super) async fn write_one(&mut self) {
        let (handle, edit, world) = (self.any_handle(), self.any_edit(), self.world.clone());
        let is_delete = matches!(edit, Edit::Delete(_) | Edit::DeleteRange(..));
        let steps = vec![Step::Lives(handle.space), edit.step(handle.space.slot)];
        let future = async { make_edit!(handle.keyspace, edit, world.keys, .await) };
        let (call, durability) = (self.begin_write("single write", steps), self.session.durability);
        let is_written = self.write(call, durability, future).await.is_some();
        let is_full =
            matches!(self.db.health(), Health::Failed { cause, .. } if is_disk_full(&cause));
        world.coverage.add(Event::DeleteOnFullDisk, is_delete && is_written && is_full);
    }

    /// Returns whether it was acknowledged.
    pub(super) async fn write_batch(&mut self) -> bool {
        let writer = self.any_handle();
        let (mut batch, mut steps) = (WriteBatch::new(), Vec::new());
        let is_dense = self.rng.one_in(60);
        if is_dense {
            // So many operations go straight to tables.
            let key = self.world.keys.any(&mut self.rng);
            for _ in 0..DENSE_OPERATIONS {
                batch.delete(self.world.keys.bytes(key));
                steps
                    .extend([Step::Lives(writer.space), Edit::Delete(key).step(writer.space.slot)]);
            }
        }
        for _ in 0..self.rng.pick(&[1, 2, 3, 5, 12]) {
            let (edit, mut part) = (self.any_edit(), WriteBatch::new());
            let target = if self.rng.one_in(8) { &mut part } else { &mut batch };
            let other = self.rng.one_in(3).then(|| self.any_handle());
            let space = other.as_ref().unwrap_or(&writer).space;
            steps.extend([Step::Lives(space), edit.step(space.slot)]);
            match other {
                Some(other) => {
                    let mut scoped = target.keyspace(&other.keyspace);
                    make_edit!(scoped, edit, self.world.keys);
                }
                None => _ = make_edit!(target, edit, self.world.keys),
            }
            batch.append(&part);
        }
        let chosen = self.rng.one_in(3).then(|| self.rng.pick(DURABILITIES));
        let future = async {
            match chosen {
                Some(durability) => writer.keyspace.write_with(batch, durability).await,
                None => writer.keyspace.write(batch).await,
            }
        };
        let durability = chosen.unwrap_or(self.session.durability);
        let call = self.begin_write("batch", steps);
        let commit = self.write(call, durability, future).await;
        self.world.coverage.add(Event::DenseBatch, is_dense && commit.is_some());
        commit.map(|commit| self.note_commit(call, commit)).is_some()
    }

    pub(super) async fn ingest(&mut self) {
        let (Handle { space, keyspace }, world) = (self.any_handle(), self.world.clone());
        let keys =
            (world.keys.any(&mut self.rng)..world.keys.all().end).step_by(self.rng.usize(1..4));
        let mut pairs: Vec<_> =
            keys.take(self.rng.usize(1..30)).map(|key| (key, self.any_value())).collect();
        let is_unsorted = self.rng.one_in(6);
        if is_unsorted {
            pairs.push(self.rng.pick(&pairs));
        }
        let puts =
            pairs.iter().map(|(key, value)| Step::Put(space.slot, *key, Digest::of(value), None));
        let steps = [Step::Lives(space)].into_iter().chain(puts).collect();
        let (keys, turns) = (&world.keys, self.rng.u32(..3));
        let slowly = |(key, value)| async move {
            pass(turns).await;
            Ok((keys.bytes(key), value))
        };
        let ingest = keyspace.ingest(stream::iter(pairs).then(slowly));
        if is_unsorted {
            // It is not recorded, so no result may show any of it.
            match self.attempt("ingest", ingest).await {
                Some(Ok(_)) => panic!("results: an unsorted ingest succeeded"),
                Some(Err(Error::InvalidArgument { .. })) => {
                    self.session.note(Event::UnsortedIngest)
                }
                Some(Err(error)) => self.note_error("ingest", error),
                None => {}
            }
            return;
        }
        let call = self.begin_write("ingest", steps);
        if let Some(commit) = self.write(call, Durability::Sync, ingest).await {
            self.session.note(Event::Ingest);
            self.note_commit(call, commit);
        }
    }
}
