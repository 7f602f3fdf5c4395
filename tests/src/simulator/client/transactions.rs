//! Writes that depend on reads. What a transaction read must hold when it began, and again at the
//! point where it commits.

use ebbdb::{Error, Transaction};

use super::Client;
use super::keyspaces::Handle;
use super::reads::Source;
use super::writes::{Edit, make_edit};
use crate::simulator::Dice;
use crate::simulator::check::{CallId, Digest, Kind, Step};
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
        if !self.rng.one_in(10) {
            self.commit(transaction, reads, has_read).await;
        }
    }

    async fn commit(&mut self, transaction: Transaction, reads: CallId, has_read: bool) {
        let steps = self.session.history().calls[reads].steps.clone();
        if !steps.iter().any(Step::is_change) {
            let commit = self.call("commit", transaction.commit()).await;
            self.session.history().calls[reads].commit = commit;
            return;
        }
        let (call, durability) = (self.begin_write("commit", steps), self.rng.pick(DURABILITIES));
        match self.attempt_write(call, durability, transaction.commit_with(durability)).await {
            Some(Ok(commit)) => {
                self.session.note(Event::Transaction);
                self.note_commit(call, commit);
            }
            Some(Err(Error::Conflict)) => {
                self.session.note(Event::Conflict);
                let has_rival = self.session.history().has_rival(reads, call);
                assert!(has_read && has_rival, "errors: a transaction conflicted without cause");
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
        let (session, value) = (&session, &value);
        let body = |transaction: Transaction| async move {
            let mut steps = vec![Step::Lives(space)];
            for key in read {
                let found = transaction.get(session.world.keys.bytes(key)).await?;
                steps.push(Step::got(space.slot, key, found.as_deref()));
            }
            transaction.put(session.world.keys.bytes(read[0]), value).await?;
            steps.push(Step::Put(space.slot, read[0], Digest::of(value), None));
            // Only the latest run can commit.
            session.history().calls[call].steps = steps;
            Ok(())
        };
        if self.write(call, session.durability, keyspace.transact(body)).await.is_some() {
            session.note(Event::Transaction);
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
