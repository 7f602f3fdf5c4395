//! Single writes and batches.

use std::ops::Range;

use ebbdb::{Commit, Durability, Result, WriteBatch};

use super::Client;
use crate::model::Bounds;
use crate::simulator::Dice;
use crate::simulator::check::{CallId, Digest, Kind, Outcome, Step};
use crate::simulator::coverage::Event;
use crate::simulator::keys::Key;
use crate::simulator::world::DURABILITIES;

/// One operation, with its arguments.
pub(super) enum Edit {
    Put(Key, Vec<u8>),
    Delete(Key),
    DeleteRange(Bounds, Range<Key>),
}

impl Edit {
    pub fn step(&self, slot: usize) -> Step {
        match self {
            Self::Put(key, value) => Step::Put(slot, *key, Digest::of(value), None),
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
            Edit::Delete(key) => $target.delete($keys.bytes(key))$($($then)+)?,
            Edit::DeleteRange(bounds, _) => $target.delete_range(bounds)$($($then)+)?,
        }
    };
}

impl Client {
    /// A value that no other write has, unless it is empty. A few fill the write queue.
    pub(super) fn any_value(&mut self) -> Vec<u8> {
        let len = match self.rng.u32(..200) {
            0..6 => return Vec::new(),
            6 => self.rng.usize(..18_000),
            7..27 => self.rng.usize(..600),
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
            _ => Edit::Put(key, self.any_value()),
        }
    }

    /// Makes and records a write. Returns its record, and its result unless it was dropped.
    pub(super) async fn attempt_write<T>(
        &mut self,
        name: &'static str,
        steps: Vec<Step>,
        durability: Durability,
        future: impl Future<Output = Result<T>>,
    ) -> (CallId, Option<Result<T>>) {
        let call = self.session.history().begin(name, self.id, Kind::Write(Outcome::Open), steps);
        let Some(result) = self.attempt(name, future).await else { return (call, None) };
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
        (call, Some(result))
    }

    /// As `attempt_write`, and checks that an error has a cause. `None` unless it succeeded.
    pub(super) async fn write<T>(
        &mut self,
        name: &'static str,
        steps: Vec<Step>,
        durability: Durability,
        future: impl Future<Output = Result<T>>,
    ) -> Option<(CallId, T)> {
        let (call, result) = self.attempt_write(name, steps, durability, future).await;
        Some((call, result?.map_err(|error| self.note_error(name, error)).ok()?))
    }

    pub(super) fn note_commit(&self, (call, commit): (CallId, Commit)) {
        self.session.history().calls[call].commit = Some(commit);
    }

    pub(super) async fn write_one(&mut self) {
        let (handle, edit, world) = (self.any_handle(), self.any_edit(), self.world.clone());
        let steps = vec![Step::Lives(handle.space), edit.step(handle.space.slot)];
        let future = async { make_edit!(handle.keyspace, edit, world.keys, .await) };
        self.write("single write", steps, self.session.durability, future).await;
    }

    /// Returns whether it was acknowledged.
    pub(super) async fn write_batch(&mut self) -> bool {
        let writer = self.any_handle();
        let (mut batch, mut steps) = (WriteBatch::new(), vec![Step::Lives(writer.space)]);
        for _ in 0..self.rng.pick(&[1, 2, 3, 5, 12]) {
            let (edit, mut part) = (self.any_edit(), WriteBatch::new());
            let target = if self.rng.one_in(8) { &mut part } else { &mut batch };
            steps.push(edit.step(writer.space.slot));
            make_edit!(target, edit, self.world.keys);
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
        self.write("batch", steps, durability, future)
            .await
            .map(|done| self.note_commit(done))
            .is_some()
    }
}
