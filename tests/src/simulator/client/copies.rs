//! Checkpoints, and read-only opens and verifications beside the writer.

use std::sync::atomic::Ordering::Relaxed;

use ebbdb::{Db, Durability, Error, Result};
use futures_util::TryStreamExt;
use tokio::sync::oneshot;

use super::Client;
use crate::assert_fails;
use crate::simulator::audit::{Contents, checkpoint_path};
use crate::simulator::callbacks::INJECTED;
use crate::simulator::check::Kind;
use crate::simulator::coverage::Event;
use crate::simulator::{Dice, pass};

impl Client {
    /// The copy is read when the session is over.
    pub(super) async fn checkpoint(&mut self) {
        let (db, call) = (self.db.clone(), self.begin_read("checkpoint"));
        self.session.checkpoints.lock().push(call);
        let commit =
            self.call("checkpoint", db.checkpoint(checkpoint_path(&self.session, call))).await;
        if commit.is_some() {
            self.session.history().end(call).commit = commit;
        }
    }

    pub(super) async fn read_beside_writer(&mut self) {
        if let Err(error) = self.try_read_beside_writer().await {
            self.session.judge("a read-only open", &error);
        }
    }

    async fn try_read_beside_writer(&mut self) -> Result<()> {
        let (session, id) = (self.session.clone(), self.id);
        let begin = || {
            session.history().begin(
                "a reader beside the writer",
                id,
                Kind::Prefix(Durability::Process),
                Vec::new(),
            )
        };
        let mut call = begin();
        let reader = self.open_reader().await?;
        for refreshes_left in (0..self.rng.u32(1..5)).rev() {
            // After a fault it may see a failed write that a resume then takes back.
            let is_checkable = !self.session.is_troubled();
            // Meanwhile the writer compacts away the files that the reader needs.
            pass(self.rng.pick(&[0, 100, 1000])).await;
            let contents = Contents::of(&reader, &self.world).await?;
            if is_checkable {
                self.session.note(Event::ReadOnlyBesideWriter);
                contents.record_in(self.session.history().end(call));
            }
            if refreshes_left == 0 {
                break;
            }
            let snapshot = reader.snapshot();
            let before: Vec<_> = snapshot.iter().try_collect().await?;
            call = begin();
            reader.refresh().await?;
            self.session.note(Event::Refresh);
            pass(self.rng.pick(&[0, 300])).await;
            let after: Vec<_> = snapshot.iter().try_collect().await?;
            assert_eq!(before, after, "results: a refresh has changed a snapshot");
        }
        assert_fails!(reader.delete_range(..).await, Error::ReadOnly);
        reader.close().await
    }

    pub(super) async fn verify(&mut self) {
        let (world, options) = (self.world.clone(), self.world.options(&mut self.rng));
        world.readers.fetch_add(1, Relaxed);
        // A task of its own, so that it counts as a reader until it ends.
        let verifying = tokio::spawn(async move {
            let verified = Db::verify_with(world.path(), options).await;
            world.readers.fetch_sub(1, Relaxed);
            verified
        });
        match verifying.await.unwrap() {
            Ok(mut found) => {
                // It lists a logged key on which the comparator panics.
                let is_troubled = self.session.is_troubled();
                found.damage.retain(|damage| !(is_troubled && damage.reason.contains(INJECTED)));
                assert_eq!(found.damage, [], "repair: verify found damage beside the writer");
                self.session.note(Event::VerifyBesideWriter);
            }
            Err(error) => self.session.judge("verify", &error),
        }
    }

    /// Counts the reader until it has closed, even if this client is dropped first.
    async fn open_reader(&mut self) -> Result<Db> {
        let (world, options) =
            (self.world.clone(), self.world.options(&mut self.rng).read_only(true));
        let (sender, receiver) = oneshot::channel();
        world.readers.fetch_add(1, Relaxed);
        tokio::spawn(async move {
            let opened = Db::open_with(world.path(), options).await;
            let closed = opened.as_ref().ok().map(Db::closed);
            drop(sender.send(opened));
            if let Some(closed) = closed {
                closed.await;
            }
            world.readers.fetch_sub(1, Relaxed);
        });
        receiver.await.unwrap()
    }
}
