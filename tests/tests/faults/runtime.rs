//! A runtime that ends mid-compaction, and one with a single thread.

use std::sync::{Arc, Barrier};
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
                fill_overlapping(&db, 160, KIB, LEVEL0_TRIGGER).await;
                hold.reached().await;
                let trap = disk.spy.trap(TABLE, Call::is_write);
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
fn a_runtime_that_ends_during_any_file_operation_of_a_close_loses_nothing() {
    with_deadline(|| {
        for nth in 0.. {
            let (disk, runtime) = (Disk::new(), current_thread());
            let (reached, release) =
                (Arc::new(tokio::sync::Notify::new()), Arc::new(Barrier::new(2)));
            let (db, has_closed) = runtime.block_on(async {
                let db = disk.open_with(small().inline_io(false)).await;
                fill_overlapping(&db, 100, 100, 2).await;
                db.put(key(100), value(100, 100)).await.unwrap();
                let (calls, notify, barrier) = (Tally::default(), reached.clone(), release.clone());
                disk.spy.set(move |_, _| {
                    if calls.add() == nth {
                        notify.notify_one();
                        barrier.wait();
                    }
                    Ok(())
                });
                let has_closed = tokio::select! {
                    closed = db.close() => closed.map(|()| true).unwrap(),
                    () = reached.notified() => false,
                };
                (db, has_closed)
            });
            if has_closed {
                return assert!(nth > 20, "a close has more steps than {nth}");
            }
            runtime.shutdown_background();
            release.wait();
            current_thread().block_on(async {
                db.closed().await;
                assert_holds(&disk.open().await, &pairs(0..101, 100)).await;
            });
        }
    });
}

#[test]
fn a_timer_ticks_on_one_thread_while_100_flushes_wait_for_the_disk() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        let trap = disk.spy.trap(TABLE, Call::is_sync);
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
