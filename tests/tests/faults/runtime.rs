//! A runtime that ends mid-compaction, and one with a single thread.

use std::thread;
use std::time::Duration;

use ebbdb::{Durability, Error, Work};
use ebbdb_tests::*;
use futures_util::future::join_all;

#[test]
fn a_handle_outlives_a_runtime_that_was_dropped_mid_compaction() {
    with_deadline(|| {
        for flavour in [current_thread, multi_thread] {
            let disk = Disk::new();
            let runtime = flavour();
            let (db, trap) = runtime.block_on(async {
                let db = disk.open_with(small().durability(Durability::Sync)).await;
                let hold = disk.gate.hold(Work::Compaction);
                fill_overlapping(&db, 160, KIB, 4).await;
                hold.reached().await;
                let trap = disk.watch.trap(TABLE, Call::is_write);
                drop(hold);
                trap.sprung().await;
                (db, trap)
            });
            let metrics = runtime.metrics();
            runtime.shutdown_background();
            current_thread().block_on(async {
                until("the tasks are gone", || metrics.num_alive_tasks() == 0).await;
                assert_fails!(db.put("late", "v").await, Error::RuntimeShutDown);
            });
            thread::spawn(move || drop(db)).join().unwrap();
            assert!(disk.is_locked());

            drop(trap);
            flavour()
                .block_on(async { assert_holds(&disk.open().await, &pairs(0..160, KIB)).await });
        }
    });
}

#[test]
fn a_timer_ticks_on_one_thread_while_100_flushes_wait_for_the_disk() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        let trap = disk.watch.trap(TABLE, Call::is_sync);
        let db = &db;
        let work = join_all(pairs(0..100, KIB).into_iter().map(|(key, value)| async move {
            db.put(key, value).await.unwrap();
            db.flush().await.unwrap();
        }));
        let timer = async {
            trap.sprung().await;
            let mut interval = tokio::time::interval(Duration::from_millis(10));
            for _ in 0..5 {
                interval.tick().await;
            }
            drop(trap);
        };
        tokio::join!(work, timer);
        assert_holds(db, &pairs(0..100, KIB)).await;
    });
}
