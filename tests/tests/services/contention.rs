//! Transactions that compete: they take turns, and one that is not polled holds up nobody.

use std::future::pending;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::pin::pin;

use ebbdb::{Bytes, Db, Durability, Error, Result, TransactOptions, Transaction};
use ebbdb_tests::*;
use tokio::runtime::Builder;
use tokio::task::{JoinSet, yield_now};

use crate::services::support::{MINUTE, number, text};

const COMMITS: i64 = 1024;

/// Adds one to `key` unless it has reached `COMMITS`, and returns whether it did.
async fn count_up(txn: Transaction, key: &str) -> Result<bool> {
    let count = number(txn.get(key).await?);
    if count < COMMITS {
        txn.put(key, (count + 1).to_le_bytes()).await?;
    }
    Ok(count < COMMITS)
}

/// Has each task run `body` until it gives `false`. Returns the fewest commits of a task.
async fn compete<F>(db: &Db, tasks: usize, body: fn(Transaction) -> F) -> usize
where
    F: Future<Output = Result<bool>> + Send + 'static,
{
    let (attempts, mut running) = (Tally::default(), JoinSet::new());
    let start = std::sync::Arc::new(tokio::sync::Barrier::new(tasks));
    for _ in 0..tasks {
        let (db, attempts, start) = (db.clone(), attempts.clone(), start.clone());
        running.spawn(async move {
            start.wait().await;
            let (mut commits, counted) = (0, |txn| (attempts.add(), body(txn)).1);
            while db.transact(counted).await.unwrap() {
                commits += 1;
            }
            commits
        });
    }
    let commits = running.join_all().await;
    assert_eq!(commits.iter().sum::<usize>(), COMMITS as usize);
    println!("{tasks} tasks made {} attempts", attempts.get());
    assert!(attempts.get() <= 3 * COMMITS as usize);
    commits.into_iter().min().unwrap()
}

#[test]
fn tasks_on_one_key_share_the_commits_at_three_attempts_each() {
    run(async || {
        for tasks in [2, 64, 256] {
            let disk = Disk::new();
            for db in [disk.open().await, Sim::new(0).open().await] {
                let fewest = compete(&db, tasks, |txn| count_up(txn, "n")).await;
                assert!(fewest >= COMMITS as usize / tasks / 2, "a task won only {fewest}");
                db.close().await.unwrap();
            }
        }
    });
    run_on(multi_thread, async || {
        let disk = Disk::new();
        let db = disk.open().await;
        compete(&db, 64, |txn| count_up(txn, "n")).await;
        db.close().await.unwrap();
    });
}

#[test]
fn tasks_that_pop_from_one_queue_share_the_commits_too() {
    async fn pop(txn: Transaction, is_back: bool) -> Result<bool> {
        let end = if is_back { txn.last().await? } else { txn.first().await? };
        let Some((key, _)) = end else { return Ok(false) };
        txn.delete(key).await.map(|()| true)
    }
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        fill(&db, 0..COMMITS as usize, 1).await;
        assert!(compete(&db, 64, |txn| pop(txn, false)).await >= 8);
        fill(&db, 0..COMMITS as usize, 1).await;
        assert!(compete(&db, 64, |txn| pop(txn, true)).await >= 8);
    });
}

#[test]
fn a_long_transaction_commits_beside_a_key_that_is_put_all_the_time() {
    run_paused(async || {
        let db = Db::open_in_memory().await.unwrap();
        let (writer, attempts) = (db.clone(), Tally::default());
        let hot = tokio::spawn(async move { while writer.put("hot", "").await.is_ok() {} });
        let long = |txn: Transaction| {
            attempts.add();
            async move {
                txn.get("hot").await?;
                // Far longer than an idle transaction may keep its turn.
                for number in 0..2000 {
                    txn.get(key(number)).await?;
                    for _ in 0..5 {
                        yield_now().await;
                    }
                }
                txn.put("out", "").await
            }
        };
        db.transact_with(TransactOptions::default().max_attempts(3), long).await.unwrap();
        assert_eq!(attempts.get(), 2);
        db.close().await.unwrap();
        hot.await.unwrap();
    });
}

/// Loses its first run over `key`, and never ends its second. `runs` counts both.
async fn lose_then_hang(db: &Db, key: &str, runs: &Tally) -> Result<()> {
    db.transact(|txn| async move {
        txn.get(key).await?;
        if runs.add() > 0 {
            pending::<()>().await;
        }
        db.put(key, "rival").await?;
        txn.put("out", "").await
    })
    .await
}

#[test]
fn a_turn_lapses_if_its_holder_is_idle_or_not_polled() {
    for runtime in [|| Builder::new_current_thread().build().unwrap(), paused, multi_thread] {
        run_on(runtime, async || {
            let disk = Disk::new();
            for db in [disk.open().await, Sim::new(0).open().await] {
                let runs = Tally::default();
                let mut idle = pin!(lose_then_hang(&db, "n", &runs));
                while runs.get() < 2 {
                    assert!(poll_once(&mut idle).await.is_pending());
                    yield_now().await;
                }
                db.put("n", 0i64.to_le_bytes()).await.unwrap();

                // All but the first lose, get in line, and are not polled again.
                let add = || Box::pin(db.transact(|txn| count_up(txn, "n")));
                let mut kept = Vec::from_iter((0..20).map(|_| add()));
                for _ in 0..2 {
                    let mut left = Vec::new();
                    for mut future in kept {
                        left.extend(poll_once(&mut future).await.is_pending().then_some(future));
                    }
                    kept = left;
                    db.put("elsewhere", "").await.unwrap();
                }
                let (a, b) = tokio::join!(add(), add());
                assert!(a.unwrap() && b.unwrap());
                for future in kept {
                    assert!(future.await.unwrap());
                }
                assert_eq!(number(db.get("n").await.unwrap()), 22);
                db.close().await.unwrap();
            }
        });
    }
}

#[test]
fn a_turn_on_one_key_delays_nothing_on_another() {
    run_paused(async || {
        let db = Db::open_in_memory().await.unwrap();
        let runs = [(); 2].map(|()| Tally::default());
        let mut a = pin!(lose_then_hang(&db, "a", &runs[0]));
        let mut b = pin!(lose_then_hang(&db, "b", &runs[1]));
        assert!(drop_after(100, &mut a).await.is_none() && runs[0].get() == 2);
        assert!(drop_after(100, &mut b).await.is_none() && runs[1].get() == 2);
        assert!(drop_after(100, db.put("c", "")).await.is_some());
        assert!(drop_after(100, db.put("a", "")).await.is_none());
    });
}

#[test]
fn those_that_only_read_the_key_that_they_lost_over_run_again_side_by_side() {
    run_paused(async || {
        let (db, runs) = (Db::open_in_memory().await.unwrap(), Tally::default());
        let (db, runs) = (&db, &runs);
        let reader = |number| {
            Box::pin(db.transact(move |txn| async move {
                txn.get("config").await?;
                match runs.add() {
                    0..20 => db.put("config", "new").await?,
                    _ => pending().await,
                }
                txn.put(key(number), "").await
            }))
        };
        let mut readers = Vec::from_iter((0..20).map(reader));
        for _ in 0..100 {
            for reader in &mut readers {
                assert!(poll_once(reader).await.is_pending());
            }
            yield_now().await;
        }
        assert_eq!(runs.get(), 40);
    });
}

#[test]
fn attempts_can_be_limited_and_each_learns_why_the_last_one_lost() {
    run(async || {
        let (db, mut seen) = (&Db::open_in_memory().await.unwrap(), Vec::new());
        let limit = |attempts| TransactOptions::default().max_attempts(attempts);
        let mut doomed = |txn: Transaction| {
            seen.push(txn.conflict().map(|conflict| conflict.to_string()));
            async move {
                txn.get("k").await?;
                db.put("k", "rival").await?;
                txn.put("out", "").await
            }
        };
        assert_fails!(db.transact_with(limit(0), &mut doomed).await, Error::InvalidArgument { .. });
        assert_fails!(db.transact_with(limit(3), &mut doomed).await, Error::Conflict);
        let why = Some("the key \"k\" has been written".to_owned());
        assert_eq!(seen, [None, why.clone(), why]);
        assert_eq!(text(db, "out").await, None);
    });
}

#[test]
fn a_call_can_choose_its_durability() {
    run(async || {
        for (durability, survives) in [(Durability::Buffered, false), (Durability::Process, true)] {
            let sim = Sim::new(0);
            let db = sim.open_with(small().durability(Durability::Sync)).await;
            let _hold = (!survives).then(|| sim.fs.hold(ebbdb::Work::Log));
            let put = |txn: Transaction| async move { txn.put("k", "v").await };
            db.transact_with(durability, put).await.unwrap();
            assert_eq!(text(&*sim.fork(0).open().await, "k").await.is_some(), survives);
        }
    });
}

#[test]
fn a_conflict_names_its_keyspace_and_its_key_or_range() {
    run(async || {
        let clock = ManualClock::at(MINUTE);
        let db = Sim::new(0).open_with(small().clock(clock.clone())).await;
        let jobs = db.keyspace("jobs").await.unwrap();
        let lose = async |read: &dyn Fn(Transaction) -> ebbdb::Iter, rival: u32| {
            let txn = db.transaction();
            collect(txn.iter()).await;
            collect(read(txn.keyspace(&jobs))).await;
            txn.put("out", "").await.unwrap();
            match rival {
                0 => jobs.put("b", "").await.unwrap(),
                1 => jobs.delete_range("b"..).await.unwrap(),
                _ => clock.advance(2 * MINUTE),
            }
            assert_eq!(txn.conflict(), None);
            assert_fails!(txn.clone().commit().await, Error::Conflict);
            txn.conflict().unwrap()
        };
        let found = lose(&|txn| txn.iter(), 0).await;
        assert_eq!((&*found.keyspace, found.key), ("jobs", Some(Bytes::from("b"))));
        assert_eq!((found.range, found.is_expiry), ((Unbounded, Unbounded), false));

        let found = lose(&|txn| txn.range("a".."c"), 1).await;
        assert_eq!(found.range, (Included("a".into()), Excluded("c".into())));
        let text = "a key from \"a\" before \"c\" in the keyspace \"jobs\" has been written";
        assert_eq!((found.to_string(), found.key), (text.to_owned(), None));

        jobs.put_with_ttl("b", "", MINUTE).await.unwrap();
        let found = lose(&|txn| txn.range("a"..), 2).await;
        assert_eq!(found.range, (Included("a".into()), Included("b".into())));
        assert!(found.is_expiry);
    });
}
