//! How a database ends without `close`, and which runtime it lives on.

use std::any::Any;

use ebbdb::{Db, Durability, Error, Options, Work};
use ebbdb_tests::*;
use futures_util::FutureExt;

#[test]
fn any_handle_keeps_the_database_open_and_the_last_one_closes_it() {
    type Keeper = fn(&Db) -> Box<dyn Any>;
    let keepers: [Keeper; 5] = [
        |db| Box::new(db.clone()),
        |db| Box::new(db.iter()),
        |db| Box::new(db.cursor()),
        |db| Box::new(db.snapshot()),
        |db| Box::new(db.snapshot().prefix("k")),
    ];
    run_paused(async move || {
        for keep in keepers {
            let sim = Sim::new(0);
            let db = sim.open().await;
            let (keeper, mut closed) = (keep(&db), db.closed().boxed());
            drop(db);
            assert_waits("closed", &mut closed).await;
            assert_fails!(sim.try_open(small()).await, Error::Locked { .. });
            drop(keeper);
            closed.await;
            assert_eq!(task_count(), 0);
        }
    });
}

#[test]
fn a_detached_handle_works_but_does_not_keep_the_database_open() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        drop(db.detached());
        let detached = db.detached();
        let (space, snapshot) = (detached.keyspace("space").await.unwrap(), detached.snapshot());
        assert_eq!(space, db.keyspace("space").await.unwrap());
        space.put("k", "v").await.unwrap();

        drop(db);
        assert_fails!(space.put("k", "late").await, Error::Closed);
        assert_fails!(snapshot.get("k").await, Error::Closed);
        let db = sim.open().await;
        assert_eq!(db.keyspace("space").await.unwrap().get("k").await.unwrap().unwrap(), "v");
    });
}

#[test]
fn readers_work_after_the_last_db_is_dropped() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        fill(&db, 0..1000, 500).await;
        let (scan, snapshot) = (db.iter(), db.snapshot());
        drop(db);
        assert_same(&collect(scan).await, &pairs(0..1000, 500));
        assert_both_ways(|| snapshot.iter(), &pairs(0..1000, 500)).await;
    });
}

#[test]
fn dropping_the_last_handle_syncs_the_log() {
    run(async || {
        for seed in seeds(8) {
            let sim = Sim::new(seed);
            let db = sim.open_with(small().durability(Durability::Buffered)).await;
            fill(&db, 0..100, KIB).await;
            let closed = db.closed();
            drop(db);
            closed.await;
            sim.fs.power_loss();
            assert_holds(&sim.open().await, &pairs(0..100, KIB)).await;
        }
    });
}

#[test]
fn dropping_the_last_handle_cancels_a_running_compaction() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(Options::default()).await;
        let hold = sim.fs.hold(Work::Compaction);
        fill_overlapping(&db, 16_000, KIB, LEVEL0_TRIGGER).await;
        hold.reached().await;
        let level0 = db.stats().levels[0].tables;
        drop(db);
        until_quiet().await;
        drop(hold);
        let db = sim.open_with(without_compaction(Options::default())).await;
        assert_eq!(db.stats().levels[0].tables, level0);
    });
}

#[test]
fn open_waits_for_a_close_in_the_background() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        db.put("k", "v").await.unwrap();
        let hold = disk.gate.hold(Work::Close);
        drop(db);
        let mut opening = Box::pin(disk.open());
        assert_waits("open", &mut opening).await;
        drop(hold);
        assert_holds(&opening.await, &text_pairs(&[("k", "v")])).await;
    });
}

#[test]
fn the_engine_runs_on_the_runtime_that_the_options_name() {
    with_deadline(|| {
        let disk = Disk::new();
        let home = multi_thread();
        let db = current_thread().block_on(async {
            let db = disk.open_with(small().runtime(home.handle().clone())).await;
            assert_eq!(task_count(), 0);
            db
        });
        assert!(home.metrics().num_alive_tasks() > 0);
        current_thread().block_on(fill(&db, 0..500, KIB));
        current_thread().block_on(assert_holds(&db, &pairs(0..500, KIB)));
        current_thread().block_on(db.close()).unwrap();
    });
}

#[test]
fn the_engine_otherwise_ends_with_the_runtime_that_opened_it() {
    with_deadline(|| {
        let disk = Disk::new();
        let db = current_thread().block_on(disk.open());
        let result = current_thread().block_on(db.put("k", "v"));
        assert_fails!(result.clone(), Error::RuntimeShutDown);
        assert!(result.unwrap_err().to_string().contains("Options::runtime"));
    });
}
