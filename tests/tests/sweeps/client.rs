//! Runs steps against a database, and keeps account of what it has been promised.

use std::time::Duration;

use ebbdb::{
    Append, Db, Decision, Durability, Error, FilterEntry, KeyspaceOptions, Options, Result, SimFs,
};
use ebbdb_tests::{KIB, ManualClock, Sim, with_cargo_features};
use futures_util::stream;

use crate::sweeps::case::seed;
use crate::sweeps::state::{BESIDE, BRIEF, Change, JOBS, State, TTL, batch};
use crate::sweeps::workload::Step;

pub const CHECKPOINT: &str = "/copy";

/// How a database came to its end, which decides what it must have kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Crash,
    PowerLoss,
}

#[derive(Clone)]
pub struct Client {
    pub fs: SimFs,
    pub db: Option<Db>,
    clock: ManualClock,
    /// Whether it uses encryption and zstd, a filter, and options for a keyspace.
    pub uses_features: bool,
    /// The state at first, and after each acknowledged write.
    pub states: Vec<State>,
    /// The state after a write whose outcome is unknown.
    pub in_doubt: Option<State>,
    /// The last of `states` that must survive a crash.
    appended: usize,
    /// The last of `states` that must survive a power loss.
    synced: usize,
    /// What a checkpoint that was asked for must hold, and whether it must exist.
    checkpoint: Option<(State, bool)>,
}

impl Client {
    pub fn new() -> Self {
        Self {
            fs: SimFs::new(seed()),
            db: None,
            clock: ManualClock::at(Duration::from_secs(1)),
            uses_features: false,
            states: vec![State::default()],
            in_doubt: None,
            appended: 0,
            synced: 0,
            checkpoint: None,
        }
    }

    /// The same account, of a copy of the disk.
    pub fn fork(&self, seed: u64) -> Self {
        Self { fs: self.fs.fork(seed), db: None, clock: self.clock.fork(), ..self.clone() }
    }

    pub fn options(&self) -> Options {
        let options = Options::default()
            .file_system(self.fs.clone())
            .clock(self.clock.clone())
            .merge_operator(Append)
            .write_buffer_size(2 * KIB)
            .table_size(KIB)
            .block_size(256)
            .large_value_size(140)
            .level0_compaction_trigger(2);
        if !self.uses_features {
            return options;
        }
        let rewrite = |entry: &FilterEntry<'_>| Ok(Decision::Replace(entry.value()?.to_vec()));
        with_cargo_features(options).keyspace(
            "",
            KeyspaceOptions::default().merge_operator(Append).compaction_filter(rewrite),
        )
    }

    pub fn db(&self) -> &Db {
        self.db.as_ref().unwrap()
    }

    pub fn state(&self) -> &State {
        self.states.last().unwrap()
    }

    /// From now on the database must hold exactly `state`, however it ends.
    pub fn expect(&mut self, state: State) {
        (self.states, self.in_doubt, self.appended, self.synced) = (vec![state], None, 0, 0);
    }

    /// Stops at the first error.
    pub async fn run(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            // Every acknowledged write is now this durable.
            let (durability, last) = (self.step(step).await?, self.states.len() - 1);
            if durability != Durability::Buffered {
                self.appended = last;
            }
            if durability == Durability::Sync {
                self.synced = last;
            }
        }
        Ok(())
    }

    async fn step(&mut self, step: &Step) -> Result<Durability> {
        use Durability::{Buffered, Process, Sync};
        match step {
            Step::Open => self.db = Some(Db::open_with(Sim::PATH, self.options()).await?),
            Step::Write(changes, durability) => {
                let batch = batch(self.db(), changes).await?;
                self.note(changes, self.db().write_with(batch, *durability).await)?;
                return Ok(*durability);
            }
            Step::Swap(key, value) => {
                let old = self.state().0.get(key).map(|old| &old[..]);
                let swapped = self.db().compare_and_swap(key, old, Some(value)).await;
                assert!(self.note(&[Change::Put(key.clone(), value.clone())], swapped)?);
                return Ok(Process);
            }
            Step::CreateJobs => {
                self.note(&[Change::create_jobs()], self.db().keyspace(JOBS).await)?;
                return Ok(Process);
            }
            Step::DropJobs => {
                self.note(&[Change::drop_jobs()], self.db().drop_keyspace(JOBS).await)?;
                return Ok(Process);
            }
            Step::Ingest(pairs) => {
                let puts = pairs.iter().cloned().map(|(key, value)| Change::Put(key, value));
                let ingested = self.db().ingest(stream::iter(pairs.iter().cloned().map(Ok))).await;
                self.note(&Vec::from_iter(puts), ingested)?;
            }
            Step::Expire => {
                self.clock.advance(TTL);
                self.states.iter_mut().for_each(|state| *state = state.without(BRIEF));
                self.checkpoint.iter_mut().for_each(|(state, _)| *state = state.without(BRIEF));
                return Ok(Buffered);
            }
            Step::Sync => self.db().sync().await?,
            Step::Flush => self.db().flush().await?,
            Step::Compact => self.db().compact_range(..).await?,
            Step::Checkpoint => {
                let made = self.db().checkpoint(CHECKPOINT).await;
                self.checkpoint = Some((self.state().clone(), made.is_ok()));
                made?;
            }
            Step::Read => {
                assert_eq!(State::read(self.db()).await?.without(BESIDE), *self.state());
                return Ok(Buffered);
            }
            Step::ReadOnly => {
                let found = self.read_only(Sim::PATH).await?;
                assert!(self.states[self.appended..].contains(&found), "{found:?}");
                return Ok(Buffered);
            }
            Step::Close | Step::CloseAtOnce => {
                let db = self.db.take().unwrap();
                let closed = match step {
                    Step::Close => db.close().await,
                    _ => db.close_within(Duration::ZERO).await,
                };
                assert_eq!(self.fs.open_files(), 0, "files are open after {closed:?}");
                closed?;
            }
            Step::Kill => {
                self.fs.crash();
                self.abandon().await;
                return Ok(Buffered);
            }
        }
        Ok(Sync)
    }

    fn note<T>(&mut self, changes: &[Change], result: Result<T>) -> Result<T> {
        let after = self.state().after(changes);
        match &result {
            Ok(_) => self.states.push(after),
            Err(error) if error.outcome_unknown() => self.in_doubt = Some(after),
            Err(_) => {}
        }
        result
    }

    pub async fn read_only(&self, path: &str) -> Result<State> {
        let db = Db::open_with(path, self.options().read_only(true)).await?;
        let found = State::read(&db).await;
        db.close().await.and(found)
    }

    /// Drops the handle, and waits for the engine to end.
    async fn abandon(&mut self) {
        if let Some(closed) = self.db.take().map(|db| db.closed()) {
            closed.await;
        }
    }

    /// Opens the database, and checks that it holds a prefix of the writes, with all that were
    /// promised to survive such an ending, and that the checkpoint is whole or absent.
    pub async fn recover(&mut self, ending: Ending) {
        self.abandon().await;
        self.db = Some(Db::open_with(Sim::PATH, self.options()).await.unwrap());
        let found = State::read(self.db()).await.unwrap();
        self.states.extend(self.in_doubt.take());
        let position = self.states.iter().rposition(|state| *state == found);
        let position = position.unwrap_or_else(|| panic!("no prefix of the writes: {found:?}"));
        let promised = if ending == Ending::Crash { self.appended } else { self.synced };
        assert!(position >= promised, "{position} writes are left of {promised} after {ending:?}");
        self.expect(found);

        if let Some((state, must_exist)) = self.checkpoint.take() {
            match self.read_only(CHECKPOINT).await {
                Err(Error::NotFound { .. }) if !must_exist => {}
                found => assert_eq!(found.unwrap().without(BESIDE), state, "the checkpoint"),
            }
        }
    }

    /// Checks that the open database takes a write, and keeps it and all before it.
    pub async fn prove_sound(mut self) {
        let write = vec![Change::Put("sound".into(), "yes".into())];
        self.run(&[Step::Write(write, Durability::Sync)]).await.unwrap();
        self.fs.power_loss();
        self.recover(Ending::PowerLoss).await;
        self.run(&[Step::CloseAtOnce]).await.unwrap();
    }
}
