//! Writes that depend on reads. What a transaction read must hold when it began, and again at the
//! point where it commits.

use std::ops::Bound::Excluded;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use ebbdb::{Conflict, Error, TransactOptions, Transaction};

use super::Client;
use super::keyspaces::{Handle, NAMES};
use super::reads::Source;
use super::writes::{Edit, make_edit};
use crate::simulator::Dice;
use crate::simulator::check::{Call, CallId, Digest, Kind, Space, Step};
use crate::simulator::coverage::Event;
use crate::simulator::pass;
use crate::simulator::world::DURABILITIES;

impl Client {
    pub(super) async fn transaction(&mut self) {
        let handles = [self.any_handle(), self.any_handle()];
        let reads = self.begin_read("transaction");
        let transaction = handles[0].keyspace.transaction();
        self.session.history().end(reads);
        let (world, mut has_read) = (self.world.clone(), false);
        for _ in 0..self.rng.u32(1..7) {
            let Handle { space, keyspace } = self.rng.pick(&handles);
            let scoped = transaction.keyspace(&keyspace);
            if self.rng.bool() {
                has_read = true;
                if let Some(reading) = self.read(&Source::Transaction(scoped), space, reads).await {
                    self.read_on(reading).await;
                }
            } else {
                let edit = self.any_edit();
                let step = edit.step(space.slot);
                let noting = async { make_edit!(scoped, edit, world.keys, .await) };
                let Some(()) = self.call("write in a transaction", noting).await else { return };
                self.observe(reads, [Step::Lives(space), step]);
            }
            pass(self.rng.pick(&[0, 0, 3, 30])).await;
        }
        if self.rng.one_in(8) {
            let Some(()) = self.scan_gaps(&transaction, &handles, reads).await else { return };
            has_read = true;
        }
        if !self.rng.one_in(10) {
            self.commit(transaction, reads, has_read).await;
        }
    }

    /// Scans between each key and the next. No write lies there, but a range delete may.
    async fn scan_gaps(
        &mut self,
        transaction: &Transaction,
        handles: &[Handle],
        reads: CallId,
    ) -> Option<()> {
        let (keys, mut spans) = (self.world.keys.clone(), 0);
        for Handle { space, keyspace } in handles {
            let scoped = transaction.keyspace(keyspace);
            for key in keys.all().skip(1) {
                let gap = (Excluded(keys.bytes(key - 1)), Excluded(keys.bytes(key)));
                let found = self.call("scan of a gap", scoped.range(gap).try_next()).await?;
                assert_eq!(found, None, "results: a scan found a key that nobody wrote");
                spans += 1;
            }
            if spans > 0 {
                self.observe(reads, [Step::Lives(*space)]);
            }
        }
        let is_large = spans > 128 && handles[0].space != handles[1].space;
        self.world.coverage.add(Event::LargeReadSet, is_large);
        Some(())
    }

    /// A conflict over a key must name one that somebody else has written, or that has expired.
    fn check_conflict(&self, conflict: Conflict, reads: CallId, own: CallId) {
        let slot = NAMES.iter().position(|name| *name == conflict.keyspace).unwrap();
        let history = self.session.history();
        let is_fair = match conflict.key.as_ref().filter(|_| !conflict.is_expiry) {
            Some(key) => {
                let key = self.world.keys.rank(key);
                history.rivals(reads, own).any(|rival| rival.changes(slot, key))
            }
            None if conflict.is_expiry => history.has_ticked_since(reads),
            None => history.rivals(reads, own).next().is_some(),
        };
        assert!(is_fair, "errors: a transaction conflicted without cause: {conflict}");
    }

    async fn commit(&mut self, transaction: Transaction, reads: CallId, has_read: bool) {
        let steps = self.session.history().calls[reads].steps.clone();
        if !steps.iter().any(Step::is_change) {
            let commit = self.call("commit", transaction.commit()).await;
            self.session.history().calls[reads].commit = commit;
            return;
        }
        let (call, durability) = (self.begin_write("commit", steps), self.rng.pick(DURABILITIES));
        let commit = transaction.clone().commit_with(durability);
        match self.attempt_write(call, durability, commit).await {
            Some(Ok(commit)) => {
                self.session.note(Event::Transaction);
                self.note_commit(call, commit);
            }
            Some(Err(Error::Conflict)) => {
                self.session.note(Event::Conflict);
                assert!(has_read, "errors: a transaction that read nothing conflicted");
                self.check_conflict(transaction.conflict().unwrap(), reads, call);
            }
            Some(Err(error)) => self.note_error("commit", error),
            None => {}
        }
    }

    /// Reads two keys and writes one, which invites lost updates and write skew.
    pub(super) async fn transact(&mut self) {
        let (Handle { space, keyspace }, value) = (self.any_handle(), self.any_value());
        let (session, call) = (self.session.clone(), self.begin_write("transact", Vec::new()));
        let read = [(); 2].map(|()| session.world.keys.any(&mut self.rng));
        let (is_exclusive, durability) = (self.rng.one_in(3), self.rng.pick(DURABILITIES));
        let (turns, limit) = (self.rng.pick(&[0, 3, 30, 300]), self.rng.pick(&[1, 2, u32::MAX]));
        let (session, value, runs) = (&session, &value, &AtomicU32::new(0));
        let body = |transaction: Transaction| async move {
            runs.fetch_add(1, Relaxed);
            let mut steps = vec![Step::Lives(space)];
            for key in read {
                let found = transaction.get(session.world.keys.bytes(key)).await?;
                steps.push(Step::got(space.slot, key, found.as_deref()));
            }
            let locked_at = session.history().stamp();
            pass(turns).await;
            if is_exclusive && !session.is_ending() && !session.is_troubled() {
                let history = session.history();
                // A drop that was under way may have come first. A new keyspace of that name is not locked.
                let has_successor = |write: &&Call| {
                    let succeeds = |new: &Space| new.slot == space.slot && *new != space;
                    matches!(&write.steps[..], [Step::Create(new)] if succeeds(new))
                };
                let intruder = history
                    .acknowledged_since(locked_at)
                    .take_while(|write| !has_successor(write))
                    .find(|write| read.iter().any(|key| write.changes(space.slot, *key)));
                if let Some(write) = intruder {
                    panic!("results: an exclusive transaction did not hold back {write}");
                }
            }
            transaction.put(session.world.keys.bytes(read[0]), value).await?;
            steps.push(Step::Put(space.slot, read[0], Digest::of(value), None));
            // Only the latest run can commit.
            session.history().calls[call].steps = steps;
            Ok(())
        };
        let options = TransactOptions::from(durability).max_attempts(limit).exclusive(is_exclusive);
        self.is_exclusive = is_exclusive;
        let result =
            self.attempt_write(call, durability, keyspace.transact_with(options, body)).await;
        self.is_exclusive = false;
        let runs = runs.load(Relaxed);
        assert!(runs <= limit, "results: a body ran {runs} times, over its limit");
        match result {
            Some(Ok(())) => {
                session.note(Event::Transaction);
                self.world.coverage.add(Event::Rerun, runs > 1);
                self.world.coverage.add(Event::Exclusive, is_exclusive);
            }
            Some(Err(Error::Conflict)) if runs == limit => session.note(Event::OutOfAttempts),
            Some(Err(error)) => self.note_error("transact", error),
            None => {}
        }
    }

    pub(super) async fn set_ttl(&mut self) {
        let (Handle { space, keyspace }, world) = (self.any_handle(), self.world.clone());
        let (key, slot) = (world.keys.any(&mut self.rng), space.slot);
        let ttl = self.rng.pick(&[None, Some(0), Some(5), Some(20), Some(60)]);
        let call = self.begin_write(
            "set_ttl",
            vec![Step::Lives(space), Step::HasAny(slot, key), Step::SetTtl(slot, key, ttl)],
        );
        let setting = keyspace.set_ttl(world.keys.bytes(key), ttl.map(Duration::from_millis));
        match self.write(call, self.session.durability, setting).await {
            Some(true) => self.session.note(Event::NewDeadline),
            Some(false) => {
                let record = &mut self.session.history().calls[call];
                (record.kind, record.steps) =
                    (Kind::Read, vec![Step::Lives(space), Step::got(slot, key, None)]);
            }
            None => {}
        }
    }

    pub(super) async fn compare_and_swap(&mut self) {
        let (Handle { space, keyspace }, world) = (self.any_handle(), self.world.clone());
        let (key, slot) = (world.keys.any(&mut self.rng), space.slot);
        let Some(expected) = self.call("get", keyspace.get(world.keys.bytes(key))).await else {
            return;
        };
        pass(self.rng.pick(&[0, 10, 100])).await;
        let (expected, new) =
            (expected.as_deref(), Some(self.any_value()).filter(|_| !self.rng.one_in(4)));
        let edit = new.clone().map_or(Edit::Delete(key), |value| Edit::Put(key, value));
        let steps = vec![Step::Lives(space), Step::got(slot, key, expected), edit.step(slot)];
        let call = self.begin_write("compare_and_swap", steps);
        let swap = keyspace.compare_and_swap(world.keys.bytes(key), expected, new.as_deref());
        match self.write(call, self.session.durability, swap).await {
            Some(true) => self.session.note(Event::Swap),
            Some(false) => {
                self.session.note(Event::RefusedSwap);
                let record = &mut self.session.history().calls[call];
                record.kind = Kind::Read;
                record.steps =
                    vec![Step::Lives(space), Step::Differs(slot, key, expected.map(Digest::of))];
            }
            None => {}
        }
    }
}
