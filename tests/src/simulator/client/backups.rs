//! Backups beside the writer. Each is restored on a disk of its own, and must hold one moment of the call.

use std::sync::Arc;

use ebbdb::{Db, Fault, SimFs};
use ebbdb_backup::object_store::memory::InMemory;
use ebbdb_backup::{ContinuousOptions, Location, Repository, Target};

use super::Client;
use crate::simulator::audit::Contents;
use crate::simulator::check::CallId;
use crate::simulator::coverage::Event;
use crate::simulator::{Dice, pass};

/// With more, chunks are hashed on the blocking pool, and a seed would not replay.
const BUDGET_MAX: usize = 1 << 20;
const PATH: &str = "/restored";

pub(super) fn new_repository() -> Repository {
    Location::new(Arc::new(InMemory::new()), "").repository("db").unwrap()
}

/// The store never fails, so every error must be the database's.
async fn of_db<T>(call: impl Future<Output = ebbdb_backup::Result<T>>) -> ebbdb::Result<T> {
    call.await.map_err(|error| match error {
        ebbdb_backup::Error::Db(error) => error,
        error => panic!("backups: {error:?}"),
    })
}

impl Client {
    /// A client's backups share their chunks, also with those that it has dropped.
    pub(super) async fn back_up(&mut self) {
        if self.db.memory_budget() > BUDGET_MAX {
            return;
        }
        let (db, repository) = (self.db.clone(), self.repository.clone());
        let call = self.begin_read("back_up");
        if let Some(backup) = self.call("back_up", of_db(repository.back_up(&db))).await {
            self.session.history().end(call).commit = Some(backup.position.commit());
            self.restore(&repository, Target::Backup(backup.id), call).await;
            self.session.note(Event::Backup);
        }
    }

    pub(super) async fn back_up_continuously(&mut self) {
        if self.db.memory_budget() > BUDGET_MAX || self.world.retained_bytes.is_none() {
            return;
        }
        let (db, repository) = (self.db.clone(), new_repository());
        let starting = repository.back_up_continuously(&db, ContinuousOptions::default());
        let Some(continuous) = self.call("back_up_continuously", of_db(starting)).await else {
            return;
        };
        for _ in 0..self.rng.u32(1..4) {
            pass(self.rng.pick(&[0, 100, 1000])).await;
            self.write_batch().await;
            let call = self.begin_read("a flush of a continuous backup");
            // Unlike other calls, it succeeds after a close if nothing is left to send.
            match self.drive(of_db(continuous.flush())).await {
                Some(Ok(position)) => {
                    self.session.history().end(call);
                    let has_changes = repository
                        .list()
                        .await
                        .unwrap()
                        .iter()
                        .all(|backup| backup.position != position);
                    self.restore(&repository, Target::Position(position.clone()), call).await;
                    self.session.history().calls[call].commit = Some(position.commit());
                    self.world.coverage.add(Event::ContinuousBackup, has_changes);
                }
                Some(Err(error)) => return self.note_error("a continuous backup", error),
                None => {}
            }
        }
    }

    /// Records what the restored database holds as what `call` has seen.
    async fn restore(&mut self, repository: &Repository, target: Target, call: CallId) {
        let (world, rng) = (&self.world, &mut self.rng);
        let mut fs = SimFs::new(rng.u64(..));
        if rng.one_in(3) {
            fs.inject(rng.pick(&[Fault::crash(), Fault::power_loss()]).nth(rng.u64(1..100)));
            let options = world.calm_options(rng).file_system(fs.clone());
            let restored = repository.restore(PATH, target.clone(), options).await;
            assert!(restored.is_ok() || fs.faults_fired() > 0, "backups: {restored:?}");
            world.coverage.add(Event::CrashInRestore, restored.is_err());
            fs = fs.fork(rng.u64(..));
        }
        let options = world.calm_options(rng).file_system(fs.clone());
        match repository.restore(PATH, target, options).await {
            // The first attempt has finished.
            Ok(_) | Err(ebbdb_backup::Error::Db(ebbdb::Error::AlreadyExists { .. })) => {}
            Err(error) => panic!("backups: a restore failed: {error:?}"),
        }
        let options = world.calm_options(rng).file_system(fs).create_if_missing(false);
        let reading = async {
            let db = Db::open_with(PATH, options).await?;
            let contents = Contents::of(&db, world).await?;
            db.close().await.map(|()| contents)
        };
        let contents = reading
            .await
            .unwrap_or_else(|error| panic!("backups: the copy cannot be read: {error:?}"));
        // The copy numbers its commits in its own way.
        let call = &mut self.session.history().calls[call];
        let commit = call.commit.take();
        contents.record_in(call);
        call.commit = commit;
    }
}
