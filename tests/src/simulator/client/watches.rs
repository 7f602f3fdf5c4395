//! A client that only watches.

use std::time::Duration;

use ebbdb::{Error, Operation};

use super::Client;
use super::keyspaces::Handle;
use crate::simulator::check::{Digest, Feed, Operand, Step};
use crate::simulator::coverage::Event;
use crate::simulator::keys::Keys;
use crate::simulator::{Dice, pass};

impl Client {
    /// Starts again when a watch has lagged or lost its keyspace.
    pub async fn watch(mut self) {
        self.patience = Some(10);
        for _ in 0..4 {
            pass(self.rng.u32(..200)).await;
            match self.watch_once().await {
                Error::Lagged => self.session.note(Event::Lag),
                error => self.note_error("watch", error),
            }
        }
    }

    async fn watch_once(&mut self) -> Error {
        let (Handle { space, keyspace }, world) = (self.any_handle(), self.world.clone());
        let (prefix, keys) = world.keys.any_prefix(&mut self.rng);
        let (call, is_late) = (self.begin_read("snapshot_and_watch"), self.session.is_closing());
        let (snapshot, mut watch) = keyspace.snapshot_and_watch(prefix);
        let feed = self.session.history().add_feed(Feed::new(space, keys, snapshot.commit()));
        self.keep_snapshot(call, space, snapshot).await;
        self.readings.clear();
        if self.rng.one_in(4) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        loop {
            let Some(next) = self.drive(watch.recv()).await else { continue };
            let feed = &mut self.session.history().feeds[feed];
            match next {
                Ok(change) => {
                    feed.push(change.commit(), step_of(change.operation(), space.slot, &world.keys))
                }
                Err(error) => {
                    feed.end(matches!(error, Error::Closed) && !is_late);
                    return error;
                }
            }
            self.session.note(Event::Change);
        }
    }
}

fn step_of(operation: Operation<'_>, slot: usize, keys: &Keys) -> Step {
    match operation {
        Operation::Put { key, value, ttl, .. } => Step::Put(
            slot,
            keys.rank(key),
            Digest::of(value),
            ttl.map(|ttl| ttl.as_millis() as u64),
        ),
        Operation::Merge { key, operand, .. } => {
            Step::Merge(slot, keys.rank(key), Operand(operand.to_vec()))
        }
        Operation::Delete { key, .. } => Step::Delete(slot, keys.rank(key)..keys.rank(key) + 1),
        Operation::DeleteRange { start, end, .. } => Step::Delete(slot, keys.between(start, end)),
        other => panic!("results: nobody wrote {other:?}"),
    }
}
