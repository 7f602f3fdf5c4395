//! Exclusive transactions, and the writes that they hold back.

use std::sync::Arc;
use std::time::Duration;

use ebbdb::{Db, Error, Keyspace, Result, TransactOptions, Transaction};
use ebbdb_tests::*;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use crate::services::support::{MINUTE, number, stream_of, text};

fn exclusive(attempts: u32) -> TransactOptions {
    TransactOptions::default().exclusive(true).max_attempts(attempts)
}

/// A transaction with one attempt. It reads "k" and the prefix "p", and puts "k" once it is told to.
async fn begin(keyspace: &Keyspace) -> (Arc<Notify>, JoinHandle<Result<()>>) {
    let (keyspace, go) = (keyspace.clone(), Arc::new(Notify::new()));
    let told = go.clone();
    let task = tokio::spawn(async move {
        let told = &told;
        let body = |txn: Transaction| async move {
            txn.get("k").await?;
            txn.prefix("p").try_next().await?;
            told.notified().await;
            txn.put("k", "exclusive").await
        };
        keyspace.transact_with(exclusive(1), body).await
    });
    until_quiet().await;
    (go, task)
}

#[test]
fn it_holds_back_every_kind_of_conflicting_write_and_nothing_else() {
    run_paused(async || {
        for kind in 0..6 {
            let db = Sim::new(0).open().await;
            let space = db.keyspace("space").await.unwrap();
            let (go, task) = begin(&space).await;
            let mut rival = Box::pin(async {
                match kind {
                    0 => space.put("k", "rival").await,
                    1 => space.put("phantom", "").await,
                    2 => space.delete_range("a".."l").await,
                    3 => space.ingest(stream_of(text_pairs(&[("k", "rival")]))).await.map(drop),
                    4 => db.drop_keyspace("space").await.map(drop),
                    _ => space.transact(|txn| async move { txn.put("k", "rival").await }).await,
                }
            });
            assert_waits("a conflicting write", &mut rival).await;
            assert_eq!(text(&space, "k").await, None);
            db.put("k", "in another keyspace").await.unwrap();
            db.flush().await.unwrap();
            if kind != 4 {
                space.put("z", "").await.unwrap();
            }
            go.notify_one();
            task.await.unwrap().unwrap();
            rival.await.unwrap();
            if kind != 4 {
                let last = [Some("rival"), Some("exclusive"), None, Some("rival")][kind % 5];
                assert_eq!(text(&space, "k").await.as_deref(), last);
            }
        }
    });
}

#[test]
fn more_held_writes_than_the_queue_takes_block_no_other() {
    run_paused(async || {
        let db = Sim::new(0).open_with(small().memory_budget(1 << 20)).await;
        let (go, task) = begin(&db).await;
        let held =
            Vec::from_iter((0..200).map(|n| spawn_put(&db, ("k".into(), value(n, 8 * KIB)))));
        until_quiet().await;
        db.put("other", "").await.unwrap();
        assert!(held.iter().all(|put| !put.is_finished()));
        go.notify_one();
        task.await.unwrap().unwrap();
        for put in held {
            put.await.unwrap().unwrap();
        }
        assert_eq!(db.get("k").await.unwrap().unwrap().len(), 8 * KIB);
        assert_eq!(db.stats().queued_writes, 0);
    });
}

#[test]
fn a_held_write_is_never_applied_over_a_later_one() {
    run_paused(async || {
        let db = Sim::new(0).open().await;
        let (go, task) = begin(&db).await;
        assert!(drop_after(50, db.put("p dropped", "")).await.is_none());
        db.put("later", "").await.unwrap();

        let mut first = Box::pin(db.write(batch_of(&text_pairs(&[("j", "1"), ("k", "1")]))));
        assert_waits("a conflicting write", &mut first).await;
        let mut second = Box::pin(db.put("j", "2"));
        assert_waits("a write to the same key", &mut second).await;
        go.notify_one();
        task.await.unwrap().unwrap();
        second.await.unwrap();
        first.await.unwrap();
        assert_holds(&db, &text_pairs(&[("j", "2"), ("k", "1"), ("later", "")])).await;
    });
}

#[test]
fn dropping_it_or_closing_lets_the_held_writes_through() {
    run_paused(async || {
        for closes in [false, true] {
            let sim = Sim::new(0);
            let db = sim.open().await;
            let (go, task) = begin(&db).await;
            let mut held = Box::pin(db.put("k", "rival"));
            assert_waits("a conflicting write", &mut held).await;
            if closes {
                db.close().await.unwrap();
                go.notify_one();
                assert_fails!(task.await.unwrap(), Error::Closed);
            } else {
                task.abort();
            }
            held.await.unwrap();
            db.close().await.unwrap();
            assert_holds(&sim.open().await, &text_pairs(&[("k", "rival")])).await;
        }
    });
}

#[test]
fn it_commits_even_if_each_run_reads_another_hot_key() {
    run_paused(async || {
        let (db, runs) = (Db::open_in_memory().await.unwrap(), &Tally::default());
        let writer = db.clone();
        tokio::spawn(async move {
            loop {
                for number in 0..10 {
                    drop(spawn_put(&writer, (key(number), vec![])));
                }
                sleep(Duration::from_millis(1)).await;
            }
        });
        let body = |txn: Transaction| async move {
            sleep(Duration::from_millis(5)).await;
            txn.get(key(runs.add())).await?;
            txn.put("out", "").await
        };
        db.transact_with(exclusive(4), body).await.unwrap();
        assert_eq!(runs.get(), 4);
    });
}

#[test]
fn those_that_write_what_the_others_read_do_not_deadlock() {
    run_paused(async || {
        let (db, mut tasks) = (Db::open_in_memory().await.unwrap(), JoinSet::new());
        for task in 0..16 {
            let db = db.clone();
            let body = move |txn: Transaction| async move {
                let read = number(txn.get(key(task % 2)).await?);
                sleep(MINUTE).await;
                let own = number(txn.get(key(1 - task % 2)).await?);
                txn.put(key(1 - task % 2), (own.max(read) + 1).to_le_bytes()).await
            };
            tasks.spawn(async move { db.transact_with(exclusive(3), body).await.unwrap() });
        }
        tasks.join_all().await;
        let counts = db.get_many([key(0), key(1)]).await.unwrap();
        assert_eq!(counts.into_iter().map(number).max(), Some(16));
    });
}

#[test]
fn its_own_outside_write_or_an_expiry_makes_it_run_again() {
    run_paused(async || {
        let clock = &ManualClock::at(MINUTE);
        let db = &Sim::new(0).open_with(small().clock(clock.clone())).await;
        let runs = &Tally::default();
        let renew = |txn: Transaction| async move { txn.put_with_ttl("k", "inner", MINUTE).await };
        let body = |txn: Transaction| async move {
            let seen = txn.get("k").await?;
            match runs.add() {
                0 => db.put("k", "outside").await?,
                1 => db.transact_with(exclusive(1), renew).await?,
                _ => clock.advance(2 * MINUTE),
            }
            txn.put("out", "").await.map(|()| seen)
        };
        assert_eq!(db.transact_with(exclusive(4), body).await.unwrap(), None);
        assert_eq!(runs.get(), 4);
    });
}

#[test]
fn it_works_through_the_blocking_handle() {
    with_deadline(|| {
        let disk = Disk::new();
        let db = ebbdb::blocking::Db::open(disk.path()).unwrap();
        let add = |txn: Transaction| async move {
            txn.put("n", (number(txn.get("n").await?) + 1).to_le_bytes()).await
        };
        std::thread::scope(|threads| {
            for thread in 0..4 {
                let (db, options) = (&db, TransactOptions::default().exclusive(thread < 2));
                threads.spawn(move || {
                    for _ in 0..50 {
                        db.block_on(db.as_async().transact_with(options.clone(), add)).unwrap();
                    }
                });
            }
        });
        assert_eq!(number(db.get("n").unwrap()), 200);
        db.close().unwrap();
    });
}
