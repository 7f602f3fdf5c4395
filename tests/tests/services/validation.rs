//! The check of a large transaction runs beside other writes, and still sees them.

use ebbdb::{Db, Error, Hold, TransactOptions, Transaction, Work};
use ebbdb_tests::*;

use crate::services::support::{MINUTE, stream_of, text};

/// Each has read the even keys: by gets, by many scans, or by one long scan.
async fn large_transaction(db: &Db, kind: usize) -> Transaction {
    let txn = db.transaction();
    for number in (0..3000).step_by(2) {
        match kind {
            0 => drop(txn.get(key(number)).await.unwrap()),
            1 => drop(collect(txn.range(key(number)..key(number + 1))).await),
            _ => {}
        }
    }
    if kind == 2 {
        collect(txn.range(key(0)..key(3000))).await;
    }
    txn.put("out", "").await.unwrap();
    db.write(batch_of(&pairs(4000..4600, 1))).await.unwrap();
    txn
}

/// A commit whose check has begun, and cannot end while the hold lasts.
async fn stuck_commit(
    sim: &Sim,
    kind: usize,
) -> (Db, Hold, impl Future<Output = ebbdb::Result<()>>) {
    let db = sim.open_with(ebbdb::Options::default()).await;
    db.write(batch_of(&pairs(0..3000, 1))).await.unwrap();
    let txn = large_transaction(&db, kind).await;
    let (hold, commit) = (sim.fs.hold(Work::Read), tokio::spawn(txn.commit()));
    hold.reached().await;
    (db, hold, async { commit.await.unwrap().map(drop) })
}

#[test]
fn writes_go_on_during_a_long_check_and_count_against_it() {
    run_paused(async || {
        for (kind, rival) in (0..3).flat_map(|kind| (0..4).map(move |rival| (kind, rival))) {
            let sim = Sim::new(0);
            let (db, hold, commit) = stuck_commit(&sim, kind).await;
            match rival {
                0 => db.put(key(3000), "").await.unwrap(),
                1 => db.put(key(2000), "").await.unwrap(),
                2 => db.delete_range(key(9)..key(11)).await.unwrap(),
                _ => drop(db.ingest(stream_of(pairs(10..11, 1))).await.unwrap()),
            }
            drop(hold);
            match rival {
                0 => commit.await.unwrap(),
                _ => assert_fails!(commit.await, Error::Conflict),
            }
            assert_eq!(text(&db, "out").await.is_some(), rival == 0);
        }
    });
}

#[test]
fn a_write_after_the_job_has_ended_and_before_the_commit_is_a_conflict() {
    run_paused(async || {
        for ingests in [false, true] {
            let sim = &Sim::new(0);
            let db = &sim.open_with(ebbdb::Options::default()).await;
            // An older exclusive transaction reads "out" during the check, and so keeps the
            // checked commit waiting.
            let body = |exclusive: Transaction| async move {
                let txn = large_transaction(db, 0).await;
                let (hold, commit) = (sim.fs.hold(Work::Read), tokio::spawn(txn.commit()));
                hold.reached().await;
                exclusive.get("out").await?;
                drop(hold);
                until_quiet().await;
                match ingests {
                    true => drop(db.ingest(stream_of(pairs(10..11, 1))).await?),
                    false => db.put(key(10), "").await?,
                }
                Ok::<_, Error>(commit)
            };
            let commit = db.transact_with(TransactOptions::default().exclusive(true), body).await;
            assert_fails!(commit.unwrap().await.unwrap(), Error::Conflict);
        }
    });
}

#[test]
fn a_turn_lasts_through_its_long_check_and_lets_paused_time_move() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = &sim.open_with(ebbdb::Options::default()).await;
        sim.fs.set_latency(Work::Read, MINUTE);
        let rivals = &parking_lot::Mutex::new(Vec::new());
        let body = |txn: Transaction| async move {
            txn.get_many((0..2000).map(key)).await?;
            rivals.lock().push(spawn_put(db, (key(1999), vec![])));
            db.put("elsewhere", "").await?;
            txn.put("out", "").await
        };
        db.transact_with(TransactOptions::default().max_attempts(2), body).await.unwrap();
        assert_eq!(rivals.lock().len(), 2);
    });
}

#[test]
fn a_loop_of_empty_scans_lets_other_tasks_run() {
    run(async || {
        let txn = Db::open_in_memory().await.unwrap().transaction();
        let scans = async {
            for number in 0..1000 {
                assert_eq!(txn.prefix(key(number)).try_next().await.unwrap(), None);
            }
        };
        assert!(drop_after(1, scans).await.is_none());
    });
}

#[test]
fn a_close_waits_for_a_long_check_and_commits_it() {
    run_paused(async || {
        let sim = Sim::new(0);
        let (db, hold, commit) = stuck_commit(&sim, 0).await;
        let mut close = Box::pin(db.close());
        assert_waits("close", &mut close).await;
        drop(hold);
        close.await.unwrap();
        commit.await.unwrap();
        assert!(text(&*sim.open().await, "out").await.is_some());
    });
}
