//! One deployment of a release, and its calls.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ebbdb::{
    Clock, Db, Decision, Durability, Expiry, Fault, FilterEntry, KeyspaceOptions, Options,
    Position, SimFs,
};
use ebbdb_typed::{Batch, Error, Result, TypedKeyspace};
use fastrand::Rng;
use futures_util::future::join_all;

use super::Event;
use super::model::{DISPOSABLE, Model};
use super::releases::{Account, Release, with_release};
use crate::simulator::{Coverage, Dice};
use crate::{KIB, ManualClock, drop_after};

const NAMES: [&str; 2] = ["accounts", "renamed"];
const SECOND: Duration = Duration::from_secs(1);
/// More than one commit of a build, a migration or a sweep takes.
const MANY: u16 = 300;

pub(super) struct World {
    rng: Rng,
    coverage: Arc<Coverage>,
    clock: ManualClock,
    fs: SimFs,
    model: Model,
    /// What there is instead, if the last call has taken effect though it was not acknowledged.
    alternative: Option<Model>,
    release: u8,
    /// Whether the migration may have begun, and whether it has.
    may_be_migrated: bool,
    is_migrated: bool,
    serial: u32,
    has_replica: bool,
    has_replica_migrated: bool,
    replica: Db,
    followed: Option<Position>,
}

async fn name_in(db: &Db) -> ebbdb::Result<&'static str> {
    Ok(NAMES[usize::from(db.existing_keyspace(NAMES[1]).await?.is_some())])
}

impl World {
    pub async fn new(seed: u64, coverage: Arc<Coverage>) -> Self {
        let (mut rng, clock) = (Rng::with_seed(seed), ManualClock::at(1_000_000 * SECOND));
        let options = Options::default().file_system(SimFs::new(!seed)).clock(clock.clone());
        Self {
            replica: Db::open_with("/replica", options.replica(rng.bool())).await.unwrap(),
            has_replica: !rng.one_in(3),
            fs: SimFs::new(seed),
            model: Model::default(),
            alternative: None,
            release: 1,
            may_be_migrated: false,
            is_migrated: false,
            has_replica_migrated: false,
            serial: 0,
            followed: None,
            rng,
            coverage,
            clock,
        }
    }

    fn options(&self) -> Options {
        let coverage = Arc::clone(&self.coverage);
        let own = KeyspaceOptions::default().compaction_filter(move |entry: &FilterEntry<'_>| {
            let is_disposable =
                entry.value()?.windows(DISPOSABLE.len()).any(|text| text == DISPOSABLE.as_bytes());
            coverage.add(Event::Filtered, is_disposable);
            Ok(if is_disposable { Decision::Drop } else { Decision::Keep })
        });
        let options = Options::default().file_system(self.fs.clone()).clock(self.clock.clone());
        // Only its mark keeps this filter away, unless it has one of its own under its present name.
        let options = options.compaction_filter(|_: &FilterEntry<'_>| Ok(Decision::Drop));
        let options = match self.has_replica {
            true => options.retain_changes(1 << 30),
            false => options.keyspace(NAMES[0], own),
        };
        options.durability(Durability::Sync).write_buffer_size(32 * KIB)
    }

    fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.clock.unix_millis())
    }

    pub async fn session(&mut self) {
        let db = Db::open_with("/db", self.options()).await.unwrap();
        let releases: &[u8] = if self.is_migrated { &[2, 4, 4, 4] } else { &[1, 1, 2, 2, 3, 3, 4] };
        let (release, replicas) = (self.rng.pick(releases), self.rng.pick(releases));
        if !self.has_replica {
            return with_release!(release, P => Box::pin(self.deploy::<P>(db)).await);
        }
        self.follow(&db).await;
        with_release!(replicas, R => Box::pin(self.beside_replica::<R>(db, release)).await)
    }

    /// The replica's program starts first, and stays up while the primary's changes.
    async fn beside_replica<R: Release>(&mut self, db: Db, release: u8) {
        let follower = R::schema(name_in(&self.replica).await.unwrap()).open(&self.replica).await;
        // Until its first commit arrives, a replica without the option takes the keyspace for its own.
        self.has_replica_migrated |=
            R::MIGRATES && follower.as_ref().is_ok_and(|own| !own.raw().is_follower());
        with_release!(release, P => Box::pin(self.deploy::<P>(db)).await);

        let db = Db::open_with("/db", self.options()).await.unwrap();
        self.follow(&db).await;
        db.close().await.unwrap();
        match async { Model::read(&follower?.snapshot()).await }.await {
            Ok(found) => {
                self.settle::<R>(&found, "the replica");
                self.coverage.add(Event::ReplicaAhead, R::NUMBER > self.release);
                self.coverage.add(Event::ReplicaBehind, R::NUMBER < self.release);
            }
            Err(error) => self.judge_refusal::<R>(&error, self.has_replica_migrated),
        }
    }

    async fn follow(&mut self, db: &Db) {
        let mut feed = db.changes_since(self.followed.get_or_insert_with(|| db.oldest_position()));
        while let Some(commit) = feed.try_recv().await.unwrap() {
            self.replica.apply(&commit).await.unwrap();
        }
        self.followed = Some(feed.position());
    }

    fn judge_refusal<R: Release>(&self, error: &Error, has_own_migration: bool) {
        let may_be_migrated = self.may_be_migrated || has_own_migration;
        let is_named = error.to_string().contains("version 1");
        assert!(may_be_migrated && !R::MIGRATES && is_named, "release {}: {error}", R::NUMBER);
    }

    /// `found` must be the model, or its alternative.
    fn settle<R: Release>(&mut self, found: &Model, who: &str) {
        let fits = |model: &Model| model.seen_by::<R>() == *found;
        match (fits(&self.model), self.alternative.as_ref().is_some_and(fits)) {
            (false, false) => panic!("results: {who} has {found:?}, not {:?}", self.model),
            (false, true) => self.model = self.alternative.take().unwrap(),
            // They may differ in a field that this release does not see.
            (true, true) if !R::HAS_NOTES => {}
            (true, _) => self.alternative = None,
        }
    }

    async fn check<R: Release>(&mut self, accounts: &TypedKeyspace<u16, R>) -> Result<()> {
        self.settle::<R>(&Model::read(&accounts.snapshot()).await?, "the primary");
        Ok(())
    }

    async fn deploy<R: Release>(&mut self, db: Db) {
        self.run::<R>(&db).await;
        _ = db.close().await;
        self.fs.clear_faults();
    }

    async fn run<R: Release>(&mut self, db: &Db) {
        let loses_power = self.rng.bool();
        if loses_power {
            let operations = self.rng.pick(&[8, 30, 200]);
            self.fs.inject(Fault::power_loss().nth(self.rng.u64(1..operations)));
        }
        self.may_be_migrated |= R::MIGRATES;
        let accounts = match async { R::schema(name_in(db).await?).open(db).await }.await {
            Ok(accounts) => accounts,
            Err(Error::Db(_)) if loses_power => return self.coverage.note(Event::PowerLossInOpen),
            Err(error) => {
                self.coverage.note(Event::RefusedRollback);
                return self.judge_refusal::<R>(&error, false);
            }
        };
        assert!(
            R::MIGRATES || !self.is_migrated,
            "release {} has opened migrated records",
            R::NUMBER
        );
        self.coverage.add(Event::Upgrade, R::NUMBER > self.release);
        self.coverage.add(Event::Rollback, R::NUMBER < self.release);
        (self.release, self.is_migrated) = (R::NUMBER, R::MIGRATES);
        match self.serve(db, &accounts).await {
            Err(Error::Db(_)) if loses_power => self.coverage.note(Event::PowerLoss),
            served => served.unwrap(),
        }
    }

    async fn serve<R: Release>(&mut self, db: &Db, accounts: &TypedKeyspace<u16, R>) -> Result<()> {
        self.check(accounts).await?;
        if self.alternative.is_some() {
            return Ok(());
        }
        for _ in 0..self.rng.usize(..25) {
            self.act(db, accounts).await?;
        }
        self.check(accounts).await?;
        let found = accounts.verify().await?;
        let is_whole = found.indexes.iter().all(|index| index.is_complete && index.missing == 0);
        assert!(is_whole && found.undecodable == 0, "indexes: {found:?}");
        Ok(())
    }

    fn account<R: Release>(&mut self) -> Account {
        self.serial += 1;
        let email = match self.rng.u8(..8) {
            0 => format!("{DISPOSABLE}{}", self.serial),
            1..4 => format!("shared{}", self.rng.u8(..4)),
            _ => format!("own{}", self.serial),
        };
        // One tag at least, so that any sample shows a change of their function.
        let tags = (0..self.rng.u8(1..3)).map(|_| self.rng.u8(..4)).collect();
        let note = self.rng.bool().then(|| "note".to_owned());
        R::view(&Account { email, tags, cents: self.serial, note })
    }

    fn deadline(&mut self) -> (Option<SystemTime>, Expiry) {
        let deadline = self.rng.one_in(3).then(|| self.now() + self.rng.u32(1..20) * SECOND);
        (deadline, deadline.map_or(Expiry::Never, Expiry::At))
    }

    async fn act<R: Release>(&mut self, db: &Db, accounts: &TypedKeyspace<u16, R>) -> Result<()> {
        let (id, account, (deadline, expiry)) =
            (self.rng.u16(..16), self.account::<R>(), self.deadline());
        let (value, mut next) = (R::of(&account), self.model.clone());
        match self.rng.u8(..18) {
            0 => {
                next.0.remove(&id);
                self.write(accounts, next, true, accounts.delete(id)).await
            }
            1 | 2 => {
                let range = id..self.rng.pick(&[id + 3, u16::MAX]);
                next.0.retain(|id, _| !range.contains(id));
                self.coverage.add(Event::LargeDelete, self.model.0.len() - next.0.len() > 256);
                self.write(accounts, next, true, accounts.delete_range(range)).await
            }
            3 => {
                next.0.entry(id).and_modify(|record| record.1 = deadline);
                let set = async { accounts.set_expiry(id, expiry).await.map(drop) };
                self.write(accounts, next, true, set).await
            }
            4 if self.model.0.len() < MANY.into() => {
                let mut batch = Batch::new();
                for id in 100..100 + MANY {
                    let account = Account { email: format!("many{id}"), ..self.account::<R>() };
                    let (deadline, expiry) =
                        if id % 50 == 0 { self.deadline() } else { Default::default() };
                    batch.put_with_expiry(accounts, id, &R::of(&account), expiry);
                    next.put(id, account, deadline);
                }
                self.write(accounts, next, true, batch.commit(db)).await
            }
            5 | 6 => self.write_at_once(db, accounts).await,
            7 => {
                self.clock.advance(self.rng.u32(..8) * SECOND);
                self.model.expire(self.now());
                Ok(())
            }
            8 => {
                let from = name_in(db).await?;
                db.rename_keyspace(from, NAMES[usize::from(from == NAMES[0])]).await?;
                self.coverage.note(Event::Rename);
                Ok(())
            }
            9 => Ok(accounts.raw().compact_range(..).await?),
            10 => match db.keyspace(name_in(db).await?).await?.delete_range(..).await {
                Err(ebbdb::Error::KeyspaceOwned { .. }) => Ok(()),
                other => Ok(other.map(|()| panic!("a raw write was taken"))?),
            },
            _ => {
                let is_allowed = next.put(id, account, deadline);
                self.write(accounts, next, is_allowed, accounts.put_with_expiry(id, &value, expiry))
                    .await
            }
        }
    }

    /// Makes a call that leads to `next`, or drops it midway.
    async fn write<R: Release>(
        &mut self,
        accounts: &TypedKeyspace<u16, R>,
        next: Model,
        is_allowed: bool,
        call: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.alternative = Some(next);
        let faults = self.fs.faults_fired();
        let polls = self.rng.one_in(8).then(|| self.rng.usize(..6));
        let outcome = match polls {
            Some(polls) => drop_after(polls, call).await,
            None => Some(call.await),
        };
        match outcome {
            Some(Ok(())) => {
                assert!(is_allowed, "indexes: a duplicate was taken");
                self.model = self.alternative.take().unwrap();
                self.coverage.note(Event::Write);
            }
            Some(Err(Error::NotUnique { .. })) if !is_allowed => {
                self.alternative = None;
                self.coverage.note(Event::Duplicate);
            }
            Some(Err(error)) => return Err(error),
            None => {
                self.coverage.note(Event::Dropped);
                crate::until_quiet().await;
                if self.fs.faults_fired() > faults {
                    // Only the next open can tell what has become of it.
                    return Err(ebbdb::Error::Closed.into());
                }
                self.check(accounts).await?;
                if let Some(next) = self.alternative.take() {
                    // Only a note tells them apart, so write it again.
                    self.rewrite(accounts, next).await?;
                }
            }
        }
        Ok(())
    }

    async fn rewrite<R: Release>(
        &mut self,
        accounts: &TypedKeyspace<u16, R>,
        next: Model,
    ) -> Result<()> {
        self.alternative = Some(next.clone());
        for (id, (account, _)) in
            next.0.iter().filter(|(id, new)| self.model.0.get(id) != Some(new))
        {
            accounts.put_keeping_deadline(id, &R::of(account)).await?;
        }
        (self.model, self.alternative) = (next, None);
        Ok(())
    }

    /// Several new records want one email, and some of their futures are dropped. At most one gets it.
    async fn write_at_once<R: Release>(
        &mut self,
        db: &Db,
        accounts: &TypedKeyspace<u16, R>,
    ) -> Result<()> {
        let account = Account { email: format!("contested{}", self.serial), ..self.account::<R>() };
        let (txn, value) = (db.transaction(), &R::of(&account));
        let ids = [0, 1, 2].map(|offset| 1000 + 3 * (self.serial % 20_000) as u16 + offset);
        let puts = ids.map(|id| {
            let (within, polls) = (accounts.within(&txn), self.rng.pick(&[1, 2, 4, 10_000]));
            async move { drop_after(polls, within.put(id, value)).await }
        });
        let (outcomes, mut next) = (join_all(puts).await, self.model.clone());
        for (id, outcome) in ids.into_iter().zip(outcomes) {
            match outcome {
                Some(Ok(())) => {
                    assert!(next.put(id, account.clone(), None), "indexes: two have one email")
                }
                None | Some(Err(Error::NotUnique { .. })) => {}
                Some(Err(error)) => return Err(error),
            }
        }
        self.coverage.note(Event::Joined);
        self.write(accounts, next, true, async { Ok(txn.commit().await.map(drop)?) }).await
    }
}
