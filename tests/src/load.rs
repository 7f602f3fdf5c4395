//! Tasks that write until they fail, and remember what was acknowledged.

use ebbdb::{Db, Error, Result, Stall};
use tokio::task::{JoinHandle, JoinSet};

use crate::{KIB, Pair, assert_same, collect, key, read, until, until_quiet, value};

/// Tasks that each loop `put("key-{id}-{i}", value)` until an error.
#[derive(Debug)]
pub struct Writers(JoinSet<(Vec<Pair>, Error)>);

/// How a set of [`Writers`] ended.
#[derive(Debug)]
pub struct Written {
    /// The puts that returned `Ok`, in key order.
    pub acknowledged: Vec<Pair>,
    /// The error that ended each task.
    pub errors: Vec<Error>,
}

impl Written {
    /// Checks that `db` has every acknowledged put, and no more others than had an unknown outcome.
    pub async fn assert_survived_in(&self, db: &Db) {
        let (kept, others): (Vec<_>, Vec<_>) = collect(db.iter())
            .await
            .into_iter()
            .partition(|pair| self.acknowledged.binary_search(pair).is_ok());
        assert_same(&kept, &self.acknowledged);
        for (key, value) in &kept {
            assert!(read(db, key).await.as_ref() == Some(value), "lost {}", key.escape_ascii());
        }
        let unknown = self.errors.iter().filter(|error| error.outcome_unknown()).count();
        assert!(others.len() <= unknown, "a refused write was applied");
    }
}

impl Writers {
    pub fn start(db: &Db, tasks: usize, value_len: usize) -> Self {
        let mut set = JoinSet::new();
        for id in 0..tasks {
            set.spawn(write_until_error(db.clone(), id, value_len));
        }
        Self(set)
    }

    /// Waits until every task has failed.
    pub async fn join(self) -> Written {
        let (pairs, errors): (Vec<_>, _) = self.0.join_all().await.into_iter().unzip();
        let mut acknowledged: Vec<Pair> = pairs.into_iter().flatten().collect();
        acknowledged.sort();
        Written { acknowledged, errors }
    }

    /// Checks that every task ends with `Error::Closed`, and returns what was acknowledged.
    pub async fn join_closed(self) -> Vec<Pair> {
        let Written { acknowledged, errors } = self.join().await;
        assert!(errors.iter().all(|error| matches!(error, Error::Closed)), "{errors:?}");
        acknowledged
    }
}

async fn write_until_error(db: Db, id: usize, value_len: usize) -> (Vec<Pair>, Error) {
    let mut acknowledged = Vec::new();
    loop {
        let i = acknowledged.len();
        let (key, value) = (format!("key-{id}-{i}"), value(i * 1009 + id, value_len));
        match db.put(&key, &value).await {
            Ok(()) => acknowledged.push((key.into_bytes(), value)),
            Err(error) => return (acknowledged, error),
        }
    }
}

/// Waits until accepted writes are held back for this reason.
pub async fn until_stalled(db: &Db, reason: Stall) {
    until("writers stall", || {
        let stats = db.stats();
        stats.stall == Some(reason) && stats.queued_writes > 0
    })
    .await;
}

/// Puts in a task of its own.
pub fn spawn_put(db: &Db, (key, value): Pair) -> JoinHandle<Result<()>> {
    let db = db.clone();
    tokio::spawn(async move { db.put(key, value).await })
}

/// Seals the memtable and starts its flush, in a task of its own.
pub fn spawn_flush(db: &Db) -> JoinHandle<Result<()>> {
    let db = db.clone();
    tokio::spawn(async move { db.flush().await })
}

/// Under paused time, with flushes or compactions held, puts until one put gets no answer.
/// Returns every pair in key order, that one's included, and its task.
pub async fn put_until_stalled(db: &Db) -> (Vec<Pair>, JoinHandle<Result<()>>) {
    let mut pairs = Vec::new();
    for i in 0..1009 {
        // Scattered keys make the tables overlap, so that compaction cannot just move them.
        let pair = (key(i * 389 % 1009), value(i, 4 * KIB));
        pairs.push(pair.clone());
        let put = spawn_put(db, pair);
        until_quiet().await;
        if !put.is_finished() {
            pairs.sort();
            return (pairs, put);
        }
        put.await.unwrap().unwrap();
    }
    panic!("writes never stalled");
}
