//! What `close` and `close_within` do to calls, to writes and to background work.

use std::time::Duration;

use ebbdb::{Db, Durability, Error, Options, Result, Stall, Work};
use ebbdb_tests::*;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

type Closer = fn(&Db) -> BoxFuture<'static, Result<()>>;

const HOUR: Duration = Duration::from_secs(3600);
const PATIENT_CLOSERS: [Closer; 2] = [|db| db.close().boxed(), |db| db.close_within(HOUR).boxed()];
const CLOSERS: [Closer; 3] =
    [PATIENT_CLOSERS[0], PATIENT_CLOSERS[1], |db| db.close_within(Duration::ZERO).boxed()];

#[test]
fn new_calls_fail_as_soon_as_close_has_begun() {
    run(async || {
        for close in CLOSERS {
            let sim = Sim::new(0);
            let db = sim.open().await;
            db.put("k", "v").await.unwrap();
            let closing = close(&db);
            crate::contract::closed_handles::assert_db_is_closed(&db).await;
            closing.await.unwrap();
            assert_holds(&sim.open().await, &text_pairs(&[("k", "v")])).await;
        }
    });
}

#[test]
fn closing_lifts_the_stall_for_an_accepted_write() {
    run_paused(async || {
        for (work, stall) in [(Work::Compaction, Stall::Level0), (Work::Flush, Stall::Memtable)] {
            for close in CLOSERS {
                let sim = Sim::new(0);
                let db = sim.open().await;
                let hold = sim.fs.hold(work);
                let (pairs, stalled) = put_until_stalled(&db).await;
                assert_eq!((db.stats().stall, db.stats().waiting_writers), (Some(stall), 0));

                let closing = close(&db);
                stalled.await.unwrap().unwrap();
                drop(hold);
                closing.await.unwrap();
                assert_holds(&sim.open().await, &pairs).await;
            }
        }
    });
}

#[test]
fn writers_waiting_for_admission_wake_with_closed_and_leave_nothing() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().memory_budget(MIB)).await;
        let hold = sim.fs.hold(Work::Compaction);
        let (mut expected, _) = put_until_stalled(&db).await;
        let late = pairs(2000..2064, 32 * KIB);
        let puts: Vec<_> = late.iter().map(|pair| spawn_put(&db, pair.clone())).collect();
        until_quiet().await;
        let waiting = db.stats().waiting_writers;
        assert!(waiting > 0);

        let closing = db.close();
        let mut refused = 0;
        for (pair, put) in late.into_iter().zip(puts) {
            match put.await.unwrap() {
                Ok(()) => expected.push(pair),
                Err(Error::Closed) => refused += 1,
                Err(other) => panic!("{other}"),
            }
        }
        assert_eq!(refused, waiting);
        drop(hold);
        closing.await.unwrap();
        assert_holds(&sim.open().await, &expected).await;
    });
}

#[test]
fn a_pending_flush_or_compact_range_finishes_or_returns_closed() {
    run_paused(async || {
        for work in [Work::Flush, Work::Compaction, Work::Manifest] {
            for close in CLOSERS {
                let sim = Sim::new(0);
                let db = sim.open().await;
                fill_overlapping(&db, 100, 100, 2).await;
                fill(&db, 100..200, 100).await;
                let hold = sim.fs.hold(work);
                let (one, other) = (db.clone(), db.clone());
                let flush = tokio::spawn(async move { one.flush().await });
                let compact = tokio::spawn(async move { other.compact_range(..).await });
                until_quiet().await;
                assert!(!compact.is_finished());

                let closing = close(&db);
                drop(hold);
                closing.await.unwrap();
                for result in [flush.await.unwrap(), compact.await.unwrap()] {
                    assert!(matches!(result, Ok(()) | Err(Error::Closed)), "{result:?}");
                }
                assert_holds(&sim.open().await, &pairs(0..200, 100)).await;
            }
        }
    });
}

#[test]
fn exactly_the_acknowledged_writes_are_there_after_reopening() {
    run_on_both(async || {
        for durability in [Durability::Buffered, Durability::Process, Durability::Sync] {
            for close in CLOSERS {
                let disk = Disk::new();
                let db = disk.open_with(small().durability(durability)).await;
                let writers = Writers::start(&db, 16, 500);
                until("a flush is done", || db.stats().flushes > 0).await;
                close(&db).await.unwrap();
                let acknowledged = writers.join_closed().await;
                assert_holds(&disk.open().await, &acknowledged).await;
            }
        }
    });
}

#[test]
fn close_lets_a_running_compaction_finish() {
    run_paused(async || {
        for close in PATIENT_CLOSERS {
            let sim = Sim::new(0);
            let db = sim.open_with(Options::default()).await;
            let hold = sim.fs.hold(Work::Compaction);
            fill_overlapping(&db, 8000, KIB, LEVEL0_TRIGGER).await;
            hold.reached().await;

            let mut closing = close(&db);
            assert_waits("close", &mut closing).await;
            drop(hold);
            closing.await.unwrap();

            let db = sim.open_with(without_compaction(Options::default())).await;
            assert_eq!(db.stats().levels[0].tables, 0);
            assert_holds(&db, &pairs(0..8000, KIB)).await;
        }
    });
}

#[test]
fn close_flushes_the_memtable_and_starts_no_compaction() {
    run_paused(async || {
        for close in PATIENT_CLOSERS {
            let sim = Sim::new(0);
            let db = sim.open_with(Options::default().level0_compaction_trigger(4)).await;
            fill_overlapping(&db, 100, 100, 3).await;
            fill(&db, 0..100, 100).await;
            close(&db).await.unwrap();
            assert_eq!(sim.files(TABLE).len(), 4);

            let db = sim.open_with(without_compaction(Options::default())).await;
            assert_eq!(db.stats().levels[0].tables, 4);
            assert_holds(&db, &pairs(0..100, 100)).await;
        }
    });
}

#[test]
fn close_within_cancels_a_compaction_that_outlasts_it() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(Options::default()).await;
        let hold = sim.fs.hold(Work::Compaction);
        fill_overlapping(&db, 16_000, KIB, LEVEL0_TRIGGER).await;
        hold.reached().await;
        let level0 = db.stats().levels[0].tables;

        let closing = db.close_within(Duration::from_secs(5));
        tokio::time::sleep(Duration::from_secs(6)).await;
        drop(hold);
        closing.await.unwrap();

        let db = sim.open_with(without_compaction(Options::default())).await;
        assert_eq!(db.stats().levels[0].tables, level0);
        assert_eq!(sim.files(TABLE).len(), table_count(&db), "unfinished output was left");
        assert_holds(&db, &pairs(0..16_000, KIB)).await;
    });
}

#[test]
fn close_within_cancels_a_flush_that_outlasts_it_and_loses_no_write() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(Options::default().write_buffer_size(64 * MIB)).await;
        fill(&db, 0..16_000, KIB).await;
        let hold = sim.fs.hold(Work::Flush);
        let closing = db.close_within(Duration::from_secs(5));
        tokio::time::sleep(Duration::from_secs(6)).await;
        drop(hold);
        closing.await.unwrap();
        assert_eq!(db.stats().flushes, 0);

        sim.fs.power_loss();
        assert_holds(&sim.open_with(Options::default()).await, &pairs(0..16_000, KIB)).await;
    });
}

#[test]
fn close_within_still_awaits_the_work_that_it_cancels() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        let trap = disk.spy.trap(TABLE, Call::is_write);
        fill(&db, 0..20, KIB).await;
        spawn_flush(&db);
        trap.sprung().await;

        let mut closing = db.close_within(Duration::ZERO).boxed();
        assert_waits("close_within", &mut closing).await;
        drop(trap);
        closing.await.unwrap();
        assert_holds(&disk.open().await, &pairs(0..20, KIB)).await;
    });
}

#[test]
fn close_within_still_awaits_the_sync_of_the_log() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        db.put("k", "v").await.unwrap();
        let trap = disk.spy.trap(LOG, Call::is_sync);
        let mut closing = db.close_within(Duration::ZERO).boxed();
        trap.sprung().await;
        assert_waits("close_within", &mut closing).await;
        drop(trap);
        closing.await.unwrap();
    });
}

#[test]
fn close_reports_a_background_failure() {
    run_paused(async || {
        for work in [Work::Flush, Work::Compaction] {
            for close in CLOSERS {
                let sim = Sim::new(0);
                let db = sim.open().await;
                let hold = sim.fs.hold(work);
                let (pairs, stalled) = put_until_stalled(&db).await;
                let failures = sim.spy.fail(TABLE, Call::is_write);
                drop(hold);
                until_quiet().await;
                assert!(failures.get() > 0);

                let error = close(&db).await.unwrap_err();
                assert!(is_disk_full(&error), "{error:?}");
                sim.spy.clear();
                let lost = usize::from(stalled.await.unwrap().is_err());
                assert_eq!(collect(sim.open().await.iter()).await.len(), pairs.len() - lost);
            }
        }
    });
}

#[test]
fn after_close_even_buffered_writes_survive_power_loss() {
    run(async || {
        for seed in seeds(8) {
            for close in CLOSERS {
                let sim = Sim::new(seed);
                let db = sim.open_with(small().durability(Durability::Buffered)).await;
                fill(&db, 0..200, KIB).await;
                close(&db).await.unwrap();
                sim.fs.power_loss();
                assert_holds(&sim.open().await, &pairs(0..200, KIB)).await;
            }
        }
    });
}

#[test]
fn after_close_no_task_runs_and_no_file_is_open_whatever_handles_live() {
    run(async || {
        for close in CLOSERS {
            let disk = Disk::new();
            let db = disk.open().await;
            fill(&db, 0..1000, KIB).await;
            let (mut scan, mut cursor, snapshot) = (db.iter(), db.cursor(), db.snapshot());
            scan.try_next().await.unwrap().unwrap();
            assert!(cursor.seek_to_last().await.unwrap());
            assert!(snapshot.get(key(500)).await.unwrap().is_some());
            assert!(task_count() > 0);
            #[cfg(target_os = "linux")]
            assert!(!open_files_under(disk.path()).is_empty());

            close(&db).await.unwrap();
            assert_eq!(task_count(), 0);
            #[cfg(target_os = "linux")]
            assert_eq!(open_files_under(disk.path()), Vec::<std::path::PathBuf>::new());
            assert_holds(&disk.open().await, &pairs(0..1000, KIB)).await;
            drop((db, scan, cursor, snapshot));
            until("the second database closes", || task_count() == 0).await;
        }
    });
}

#[test]
fn close_awaits_the_blocking_job_of_a_dropped_read() {
    run(async || {
        for close in CLOSERS {
            let disk = Disk::new();
            let db = disk.open_with(small().inline_io(false)).await;
            fill(&db, 0..10, KIB).await;
            db.flush().await.unwrap();
            let trap = disk.spy.trap(TABLE, Call::is_read);
            tokio::select! {
                _ = db.get(key(5)) => panic!("the get did not read the table"),
                () = trap.sprung() => {}
            }

            let mut closing = close(&db);
            assert_waits("close", &mut closing).await;
            drop(trap);
            closing.await.unwrap();
            #[cfg(target_os = "linux")]
            assert!(open_files_under(disk.path()).is_empty());
        }
    });
}

async fn close_from_many_clones(db: &Db) -> Vec<Result<()>> {
    let tasks = (0..12).map(|i| {
        let db = db.clone();
        tokio::spawn(async move { CLOSERS[i % CLOSERS.len()](&db).await })
    });
    let mut results: Vec<_> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
    results.push(db.close().await);
    results
}

#[test]
fn every_close_from_any_clone_gets_the_same_success() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        fill(&db, 0..300, KIB).await;
        close_from_many_clones(&db).await.into_iter().for_each(Result::unwrap);
        assert_holds(&disk.open().await, &pairs(0..300, KIB)).await;
    });
}

#[test]
fn every_close_from_any_clone_gets_the_same_error() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        db.put("k", "v").await.unwrap();
        disk.spy.fail(LOG, Call::is_sync);
        let results = close_from_many_clones(&db).await;
        let errors: Vec<Error> = results.into_iter().map(Result::unwrap_err).collect();
        assert!(is_disk_full(&errors[0]), "{errors:?}");
        assert!(errors.iter().all(|error| error.to_string() == errors[0].to_string()));
    });
}

#[test]
fn dropping_the_future_does_not_stop_a_close() {
    run(async || {
        for close in CLOSERS {
            for polls in 0..3 {
                let sim = Sim::new(0);
                let db = sim.open().await;
                fill(&db, 0..100, KIB).await;
                drop_after(polls, close(&db)).await;
                db.closed().await;
                assert_holds(&sim.open().await, &pairs(0..100, KIB)).await;
            }
        }
    });
}

#[test]
fn closed_waits_for_a_close_and_starts_none() {
    run_paused(async || {
        let db = Sim::new(0).open().await;
        let mut closed = db.closed().boxed();
        assert_waits("closed", &mut closed).await;
        db.put("k", "v").await.unwrap();
        db.close().await.unwrap();
        assert!(poll_once(&mut closed).await.is_ready());
    });
}

#[test]
fn close_within_takes_the_longest_duration() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        db.put("k", "v").await.unwrap();
        db.close_within(Duration::MAX).await.unwrap();
        assert_eq!(sim.files(TABLE).len(), 1);
    });
}
