//! Transactions and conditional writes.

use ebbdb::{Db, Durability, Error, Fault, Keyspace, Result, Transaction, Work};
use ebbdb_tests::*;
use tokio::task::JoinSet;

use crate::services::support::{MINUTE, number, stream_of, text};

/// Where a rival write lies by the time that the transaction commits.
#[derive(Clone, Copy, Debug)]
enum Rival {
    Memtable,
    Flushed,
    Compacted,
}

/// Whether `rival` makes a transaction conflict that has done `read`, over the keys b, d and f.
async fn conflicts(read: impl AsyncFn(&Transaction), rival: impl AsyncFn(&Db)) -> bool {
    let mut verdicts = Vec::new();
    for place in [Rival::Memtable, Rival::Flushed, Rival::Compacted] {
        let db = Sim::new(0).open_with(small().merge_operator(ebbdb::Append)).await;
        db.write(batch_of(&text_pairs(&[("b", "1"), ("d", "1"), ("f", "1")]))).await.unwrap();
        let txn = db.transaction();
        read(&txn).await;
        txn.put("out", "written").await.unwrap();
        rival(&db).await;
        match place {
            Rival::Memtable => {}
            Rival::Flushed => db.flush().await.unwrap(),
            Rival::Compacted => db.compact_range(..).await.unwrap(),
        }
        let outcome = txn.commit().await;
        assert!(matches!(outcome, Ok(_) | Err(Error::Conflict)), "{outcome:?}");
        assert_eq!(text(&db, "out").await.is_some(), outcome.is_ok());
        verdicts.push(outcome.is_err());
    }
    assert_eq!(verdicts, [verdicts[0]; 3]);
    verdicts[0]
}

fn put(key: &'static str) -> impl AsyncFn(&Db) {
    async move |db| db.put(key, "2").await.unwrap()
}

#[test]
fn any_kind_of_write_to_a_key_that_was_read_conflicts() {
    run(async || {
        let get = async |txn: &Transaction| drop(txn.get_many(["b", "c"]).await.unwrap());
        assert!(conflicts(get, put("b")).await);
        assert!(conflicts(get, put("c")).await);
        assert!(conflicts(get, async |db| db.delete("b").await.unwrap()).await);
        assert!(conflicts(get, async |db| db.delete_range("a".."c").await.unwrap()).await);
        assert!(conflicts(get, async |db| db.merge("b", "2").await.unwrap()).await);
        let ingest = async |db: &Db| {
            db.ingest(stream_of(text_pairs(&[("c", "2")]))).await.unwrap();
        };
        assert!(conflicts(get, ingest).await);
        assert!(!conflicts(get, put("d")).await);
        let elsewhere = async |db: &Db| db.keyspace("x").await.unwrap().put("b", "").await.unwrap();
        assert!(!conflicts(get, elsewhere).await);
    });
}

#[test]
fn a_phantom_conflicts_within_what_was_scanned_and_only_there() {
    run(async || {
        let range = async |txn: &Transaction| drop(collect(txn.range("a".."e")).await);
        let empty = async |txn: &Transaction| drop(collect(txn.prefix("c")).await);
        let first = async |txn: &Transaction| drop(txn.first().await.unwrap());
        let last = async |txn: &Transaction| drop(txn.last().await.unwrap());
        let seek = async |txn: &Transaction| assert!(txn.cursor().seek("c").await.unwrap());
        let keys = async |txn: &Transaction| drop(txn.iter().keys().try_next().await.unwrap());
        for key in ["a", "c", "dd"] {
            assert!(conflicts(range, put(key)).await, "{key}");
        }
        assert!(!conflicts(range, put("e")).await);
        assert!(conflicts(range, async |db| db.delete_range("d"..).await.unwrap()).await);
        assert!(conflicts(empty, put("cc")).await && !conflicts(empty, put("d")).await);
        assert!(conflicts(first, put("a")).await && !conflicts(first, put("c")).await);
        assert!(conflicts(keys, put("a")).await && !conflicts(keys, put("c")).await);
        assert!(conflicts(last, put("g")).await && !conflicts(last, put("e")).await);
        assert!(conflicts(seek, put("cc")).await && !conflicts(seek, put("b")).await);
    });
}

#[test]
fn blind_writes_and_read_only_transactions_never_conflict() {
    run(async || {
        let blind = async |txn: &Transaction| {
            txn.put("b", "own").await.unwrap();
            txn.merge("d", "own").await.unwrap();
            assert_eq!(txn.get("b").await.unwrap().unwrap(), "own");
        };
        assert!(!conflicts(blind, put("b")).await && !conflicts(blind, put("d")).await);

        let db = Db::open_in_memory().await.unwrap();
        let (txn, began) = (db.transaction(), db.snapshot().commit());
        db.put("k", "v").await.unwrap();
        assert_eq!(txn.get("k").await.unwrap(), None);
        assert_eq!(txn.commit().await.unwrap(), began);
    });
}

#[test]
fn write_skew_is_refused_even_within_one_commit_group() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        db.write(batch_of(&text_pairs(&[("on/ada", ""), ("on/bob", "")]))).await.unwrap();
        let (ada, bob) = (db.transaction(), db.transaction());
        for (txn, own) in [(&ada, "on/ada"), (&bob, "on/bob")] {
            assert_eq!(collect(txn.prefix("on/")).await.len(), 2);
            txn.delete(own).await.unwrap();
        }
        let (ada, bob) = tokio::join!(ada.commit(), bob.commit());
        ada.unwrap();
        assert_fails!(bob, Error::Conflict);
        assert_holds(&db, &text_pairs(&[("on/bob", "")])).await;
    });
}

#[test]
fn no_update_is_lost_by_transact_or_compare_and_swap() {
    async fn add_one(db: &Db, swaps: bool) -> Result<()> {
        if !swaps {
            let add = |txn: Transaction| async move {
                txn.put("n", (number(txn.get("n").await?) + 1).to_le_bytes()).await
            };
            return db.transact(add).await;
        }
        loop {
            let old = db.get("n").await?;
            let new = (number(old.clone()) + 1).to_le_bytes();
            if db.compare_and_swap("n", old.as_deref(), Some(&new)).await? {
                return Ok(());
            }
        }
    }
    run_on_both(async || {
        let disk = Disk::new();
        let (db, mut tasks) = (disk.open().await, JoinSet::new());
        for task in 0..8 {
            let db = db.clone();
            tasks.spawn(async move {
                for _ in 0..100 {
                    add_one(&db, task % 2 == 0).await.unwrap();
                }
            });
        }
        tasks.join_all().await;
        assert_eq!(number(db.get("n").await.unwrap()), 800);
        db.close().await.unwrap();
    });
}

#[test]
fn compare_and_swap_tells_absent_from_empty() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        assert!(!db.compare_and_swap("k", Some(b""), Some(b"v")).await.unwrap());
        assert!(db.compare_and_swap("k", None, Some(b"")).await.unwrap());
        assert!(!db.compare_and_swap("k", None, Some(b"v")).await.unwrap());
        assert!(db.compare_and_swap("k", Some(b""), None).await.unwrap());
        assert_holds(&db, &[]).await;
    });
}

#[test]
fn it_reads_its_own_writes_which_nobody_else_sees_before_the_commit() {
    run(async || {
        let db = Sim::new(0).open_with(small().merge_operator(ebbdb::Append)).await;
        let old = text_pairs(&[("a", "1"), ("b", "1"), ("c", "1"), ("d", "1"), ("e", "1")]);
        db.write(batch_of(&old)).await.unwrap();
        db.flush().await.unwrap();
        let txn = db.transaction();
        txn.delete("a").await.unwrap();
        txn.merge("b", "2").await.unwrap();
        txn.delete_range("c".."e").await.unwrap();
        txn.merge("d", "2").await.unwrap();
        txn.put_with_ttl("f", "2", MINUTE).await.unwrap();

        let new = text_pairs(&[("b", "12"), ("d", "2"), ("e", "1"), ("f", "2")]);
        assert_both_ways(|| txn.iter(), &new).await;
        let got = txn.get_many(["a", "b", "c", "d"]).await.unwrap();
        assert_eq!(got, [None, Some("12".into()), None, Some("2".into())]);
        assert_holds(&db, &old).await;

        let clone = txn.clone();
        tokio::spawn(txn.commit()).await.unwrap().unwrap();
        assert_holds(&db, &new).await;
        assert_fails!(clone.put("late", "").await, Error::InvalidArgument { .. });
        assert_fails!(clone.commit().await, Error::InvalidArgument { .. });
    });
}

#[test]
fn a_body_that_fails_writes_nothing() {
    run(async || {
        let db = Db::open_in_memory().await.unwrap();
        let outcome: Result<(), Box<dyn std::error::Error>> = db
            .transact(|txn| async move {
                txn.put("k", "v").await?;
                Err("no funds".into())
            })
            .await;
        assert_eq!(outcome.unwrap_err().to_string(), "no funds");
        assert_holds(&db, &[]).await;
    });
}

#[test]
fn the_expiry_of_a_value_that_was_read_conflicts() {
    run(async || {
        let clock = ManualClock::at(100 * MINUTE);
        let db = Sim::new(0).open_with(small().clock(clock.clone())).await;
        db.put_with_ttl("lease", "mine", MINUTE).await.unwrap();
        let (by_get, by_scan) = (db.transaction(), db.transaction());
        clock.set(101 * MINUTE);
        assert!(by_get.get("lease").await.unwrap().is_some());
        assert!(by_scan.first().await.unwrap().is_some());
        for txn in [by_get, by_scan] {
            txn.put("work", "done").await.unwrap();
            assert_fails!(txn.commit().await, Error::Conflict);
        }
    });
}

#[test]
fn a_queued_commit_is_checked_after_its_future_is_dropped() {
    run_paused(async || {
        for rival_key in ["read", "other"] {
            let sim = Sim::new(0);
            let db = sim.open().await;
            let txn = db.transaction();
            assert_eq!(txn.get("read").await.unwrap(), None);
            txn.put("out", "v").await.unwrap();
            // A rival that leaves no trace but for the transaction's snapshot.
            db.put(rival_key, "v").await.unwrap();
            db.delete(rival_key).await.unwrap();
            let (flushes, flush) = (sim.fs.hold(Work::Flush), spawn_flush(&db));
            flushes.reached().await;
            let (log, blocker) = (sim.fs.hold(Work::Log), spawn_put(&db, (key(0), vec![])));
            log.reached().await;

            assert!(drop_after(3, txn.commit()).await.is_none());
            assert_eq!(db.stats().queued_writes, 2);
            flushes.release();
            flush.await.unwrap().unwrap();
            log.release();
            blocker.await.unwrap().unwrap();
            db.sync().await.unwrap();
            assert_eq!(text(&db, "out").await.is_some(), rival_key == "other");
        }
    });
}

const ACCOUNTS: usize = 6;

/// Moves money between the two keyspaces until an error. Returns the transfers acknowledged.
async fn teller(db: Db, branches: [Keyspace; 2], id: usize, seed: u64) -> i64 {
    let (mut rng, mut acknowledged) = (fastrand::Rng::with_seed(seed), 0);
    loop {
        let (amount, accounts) = (rng.i64(-50..50), [(); 2].map(|()| rng.usize(..ACCOUNTS)));
        let branches = &branches;
        let transfer = |txn: Transaction| async move {
            for ((branch, account), change) in branches.iter().zip(accounts).zip([amount, -amount])
            {
                let branch = txn.keyspace(branch);
                let balance = number(branch.get(key(account)).await?);
                branch.put(key(account), (balance + change).to_le_bytes()).await?;
            }
            txn.put(key(id), (number(txn.get(key(id)).await?) + 1).to_le_bytes()).await
        };
        match db.transact(transfer).await {
            Ok(()) => acknowledged += 1,
            Err(_) => return acknowledged,
        }
    }
}

#[test]
fn a_bank_keeps_its_total_and_every_acknowledged_transfer_through_crashes() {
    run_paused(async || {
        let options = small().write_buffer_size(4 * KIB).durability(Durability::Sync);
        for seed in seeds(8) {
            let (sim, mut rng) = (Sim::new(seed), fastrand::Rng::with_seed(seed));
            let mut acknowledged = [0; 4];
            for life in 0..8 {
                let db = sim.open_with(options.clone()).await;
                let branches = [db.keyspace("n").await.unwrap(), db.keyspace("s").await.unwrap()];
                let mut total = 0;
                for branch in &branches {
                    let balances = branch.get_many((0..ACCOUNTS).map(key)).await.unwrap();
                    total += balances.into_iter().map(number).sum::<i64>();
                }
                assert_eq!(total, 0);
                for (id, count) in acknowledged.iter_mut().enumerate() {
                    let stored = number(db.get(key(id)).await.unwrap());
                    assert!((*count..=*count + 1).contains(&stored), "{stored} for {count}");
                    *count = stored;
                }

                let fault = if life % 2 == 0 { Fault::power_loss() } else { Fault::crash() };
                sim.fs.inject(fault.nth(rng.u64(1..400)));
                let tellers = [0, 1, 2, 3]
                    .map(|id| tokio::spawn(teller(db.clone(), branches.clone(), id, rng.u64(..))));
                for (count, teller) in acknowledged.iter_mut().zip(tellers) {
                    *count += teller.await.unwrap();
                }
                db.close().await.unwrap_err();
            }
            assert!(acknowledged.iter().sum::<i64>() > 50, "{acknowledged:?}");
        }
    });
}

#[test]
fn what_was_kept_for_a_commit_whose_future_was_dropped_is_compacted_away() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        fill(&db, 0..20, KIB).await;
        let transaction = db.transaction();
        transaction.get(key(0)).await.unwrap();
        transaction.put("k", "v").await.unwrap();
        db.delete_range(..).await.unwrap();
        db.flush().await.unwrap();

        let hold = sim.fs.hold(ebbdb::Work::Log);
        let earlier = spawn_put(&db, (key(100), vec![]));
        hold.reached().await;
        assert!(drop_after(1, transaction.commit()).await.is_none());
        until_quiet().await;
        assert!(table_bytes(&db) > 20_000);
        drop(hold);
        earlier.await.unwrap().unwrap();
        until_quiet().await;
        assert_eq!(table_bytes(&db), 0);
    });
}
