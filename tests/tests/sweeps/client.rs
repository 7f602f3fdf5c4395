//! Runs steps against a database, and keeps account of what it has been promised.

use std::time::Duration;

use ebbdb::{Db, Durability, Result, SimFs};
use ebbdb_tests::Sim;

use crate::state::{Change, State, batch};
use crate::workload::{Step, options};

/// How a database came to its end, which decides what it must have kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Crash,
    PowerLoss,
}

pub struct Client {
    pub fs: SimFs,
    pub db: Option<Db>,
    /// The state at first, and after each acknowledged write.
    pub states: Vec<State>,
    /// The state after a write whose outcome is unknown.
    pub in_doubt: Option<State>,
    /// Keys that others write, and that `Step::Read` passes over.
    pub ignored_prefix: Option<&'static str>,
    /// The last of `states` that must survive a crash.
    appended: usize,
    /// The last of `states` that must survive a power loss.
    synced: usize,
}

impl Client {
    pub fn new(fs: SimFs) -> Self {
        Self::holding(fs, State::default())
    }

    /// A client of a closed database.
    pub fn holding(fs: SimFs, state: State) -> Self {
        Self {
            fs,
            db: None,
            states: vec![state],
            in_doubt: None,
            ignored_prefix: None,
            appended: 0,
            synced: 0,
        }
    }

    /// The same account, of a copy of the disk.
    pub fn fork(&self, seed: u64) -> Self {
        let (states, in_doubt) = (self.states.clone(), self.in_doubt.clone());
        Self { fs: self.fs.fork(seed), db: None, states, in_doubt, ..*self }
    }

    pub fn db(&self) -> &Db {
        self.db.as_ref().unwrap()
    }

    pub fn state(&self) -> &State {
        self.states.last().unwrap()
    }

    /// Stops at the first error.
    pub async fn run(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            self.step(step).await?;
        }
        Ok(())
    }

    async fn step(&mut self, step: &Step) -> Result<()> {
        let durability = match step {
            Step::Open => {
                self.db = Some(Db::open_with(Sim::PATH, options(&self.fs)).await?);
                Durability::Sync
            }
            Step::Write(changes, durability) => {
                let written = self.db().write_with(batch(changes), *durability).await;
                self.note(changes, written.map(drop))?;
                *durability
            }
            Step::Sync => self.db().sync().await.map(|()| Durability::Sync)?,
            Step::Flush => self.db().flush().await.map(|()| Durability::Sync)?,
            Step::Compact => self.db().compact_range(..).await.map(|()| Durability::Sync)?,
            Step::Read => {
                let mut found = State::read(self.db()).await?;
                if let Some(prefix) = self.ignored_prefix {
                    found.0.retain(|key, _| !key.starts_with(prefix.as_bytes()));
                }
                assert_eq!(found, *self.state());
                return Ok(());
            }
            Step::Close | Step::CloseAtOnce => {
                let db = self.db.take().unwrap();
                let closed = match step {
                    Step::Close => db.close().await,
                    _ => db.close_within(Duration::ZERO).await,
                };
                assert_eq!(self.fs.open_files(), 0, "files are open after {closed:?}");
                closed.map(|()| Durability::Sync)?
            }
            Step::Kill => {
                self.fs.crash();
                self.abandon().await;
                return Ok(());
            }
        };
        self.promise(durability);
        Ok(())
    }

    fn note(&mut self, changes: &[Change], result: Result<()>) -> Result<()> {
        let after = self.state().after(changes);
        match &result {
            Ok(()) => self.states.push(after),
            Err(error) if error.outcome_unknown() => self.in_doubt = Some(after),
            Err(_) => {}
        }
        result
    }

    /// Notes that every acknowledged write is now this durable.
    pub fn promise(&mut self, durability: Durability) {
        let last = self.states.len() - 1;
        if durability != Durability::Buffered {
            self.appended = last;
        }
        if durability == Durability::Sync {
            self.synced = last;
        }
    }

    /// Drops the handle, and waits for the engine to end.
    pub async fn abandon(&mut self) {
        if let Some(closed) = self.db.take().map(|db| db.closed()) {
            closed.await;
        }
    }

    /// Opens the database, and checks that it holds a prefix of the writes, with all that were
    /// promised to survive such an ending.
    pub async fn recover(&mut self, ending: Ending) {
        self.abandon().await;
        let db = Db::open_with(Sim::PATH, options(&self.fs)).await.unwrap();
        let found = State::read(&db).await.unwrap();
        self.states.extend(self.in_doubt.take());
        let position = self.states.iter().rposition(|state| *state == found);
        let position = position.unwrap_or_else(|| panic!("no prefix of the writes: {found:?}"));
        let promised = if ending == Ending::Crash { self.appended } else { self.synced };
        assert!(position >= promised, "{position} writes are left of {promised} after {ending:?}");
        *self = Self { db: Some(db), ..Self::holding(self.fs.clone(), found) };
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
