//! Reads a database in every way, writes to it, compacts it and opens it again. Repairs a copy.

use ebbdb::{Db, Error, Iter, Keyspace, Result, SimFs};

use crate::specimen::{Kind, PATH, key};

/// A scan that gives more entries than this is looping: no input is large enough to hold them.
const ENTRIES_MAX: usize = 100_000;

/// Keeps the first error, and goes on.
#[derive(Default)]
struct Outcome(Option<Error>);

impl Outcome {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.0.get_or_insert(error)).ok()
    }

    async fn read(&mut self, keyspace: &Keyspace) {
        self.note(drain(keyspace.iter()).await);
        self.note(drain(keyspace.iter().rev()).await);
        self.note(keyspace.approximate_size(key(5)..key(15)).await);
        for number in [1, 7, 11, 14, 31] {
            self.note(keyspace.get(key(number)).await);
        }
        let mut cursor = keyspace.cursor();
        self.note(cursor.seek(key(10)).await);
        self.note(cursor.prev().await);
        self.note(cursor.next().await);
    }
}

async fn drain(mut scan: Iter) -> Result<()> {
    for _ in 0..ENTRIES_MAX {
        if scan.try_next().await?.is_none() {
            return Ok(());
        }
    }
    panic!("a scan does not end");
}

async fn drain_changes(db: &Db) -> Result<()> {
    let mut feed = db.changes_since(&db.oldest_position());
    for _ in 0..ENTRIES_MAX {
        let Some(changeset) = feed.try_recv().await? else { return Ok(()) };
        changeset.operations().for_each(drop);
    }
    panic!("a feed does not end");
}

pub async fn exercise(kind: Kind, disk: SimFs) -> Result<()> {
    let mut outcome = Outcome::default();
    let copy = disk.fork(0);
    if outcome
        .note(Db::repair_with(PATH, kind.options(&copy, 110)).await)
        .is_some_and(|repair| repair.set_aside.is_some())
    {
        outcome.note(Db::verify_with(PATH, kind.options(&copy, 110)).await);
    }
    let db = Db::open_with(PATH, kind.options(&disk, 110)).await?;
    outcome.note(db.keyspaces().await);
    outcome.read(&db).await;
    if kind.has_features() {
        outcome.note(drain_changes(&db).await);
    }
    if let Some(other) = outcome.note(db.keyspace("other").await) {
        outcome.note(drain(other.iter()).await);
        outcome.note(other.compact_range(..).await);
    }
    outcome.note(db.keyspace("new").await);
    outcome.note(db.merge(key(11), "more").await);
    outcome.note(db.delete_range(key(3)..key(5)).await);
    outcome.note(db.compact_range(..).await);
    db.stats();
    outcome.note(db.close().await);

    let db = Db::open_with(PATH, kind.options(&disk, 1000)).await?;
    outcome.note(drain(db.iter()).await);
    outcome.note(db.close().await);
    outcome.0.map_or(Ok(()), Err)
}
