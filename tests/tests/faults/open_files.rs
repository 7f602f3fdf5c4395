//! The bound on open files, and leaks over many opens.

use std::io::ErrorKind;

use ebbdb::{Db, Error, Fault, FileOp, Options};
use ebbdb_tests::*;

const COUNT: usize = 4000;

async fn with_many_tables(sim: &Sim, options: Options) -> Db {
    let db = sim.open_with(options.table_size(KIB).block_size(256).memory_budget(MIB)).await;
    fill_overlapping(&db, COUNT, 600, 2).await;
    db.compact_range(..).await.unwrap();
    assert!(table_count(&db) >= 1000, "{} tables", table_count(&db));
    db
}

async fn scan_get_and_compact(db: &Db) {
    let mut scans = Vec::new();
    for start in (0..COUNT).step_by(COUNT / 100) {
        let mut scan = db.range(key(start)..key(start + 40));
        scan.try_next().await.unwrap().unwrap();
        scans.push((start, scan));
    }
    let compaction = async {
        fill_overlapping(db, COUNT, 600, 1).await;
        db.compact_range(..).await.unwrap();
    };
    let all = pairs(0..COUNT, 600);
    tokio::join!(compaction, assert_holds(db, &all));
    let rests = scans.into_iter().map(|(start, scan)| async move {
        assert_same(&collect(scan).await, &pairs(start + 1..start + 40, 600));
    });
    futures_util::future::join_all(rests).await;
}

#[test]
fn open_files_stay_below_the_limit_of_the_process() {
    run(async || {
        let sim = Sim::new(0);
        sim.fs.set_open_file_limit(Some(256));
        scan_get_and_compact(&with_many_tables(&sim, small()).await).await;
    });
}

#[test]
fn open_files_stay_within_the_option_counting_those_of_iterators() {
    run(async || {
        let sim = Sim::new(0);
        scan_get_and_compact(&with_many_tables(&sim, small().max_open_files(16)).await).await;
        assert!(sim.spy.open_files_peak() <= 16, "{} files", sim.spy.open_files_peak());
    });
}

#[test]
fn running_out_of_descriptors_is_an_io_error_that_passes() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(small().max_open_files(16)).await;
        fill(&db, 0..2000, KIB).await;
        db.compact_range(..).await.unwrap();
        until_quiet().await;
        sim.fs.inject(Fault::error(ErrorKind::QuotaExceeded).on(FileOp::Open));
        assert_fails!(try_collect(db.iter()).await, Error::Io { .. });
        let mut failed = 0;
        for (key, value) in pairs(0..2000, KIB) {
            match db.get(key).await {
                Err(Error::Io { .. }) => failed += 1,
                found => assert!(found.unwrap().unwrap() == value),
            }
        }
        assert!(failed > 0);
        sim.fs.clear_faults();
        assert_holds(&db, &pairs(0..2000, KIB)).await;
    });
}

#[cfg(target_os = "linux")]
fn reopen_and_count(rounds: usize) {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.max_blocking_threads(1).build().unwrap()
    };
    run_on(runtime, async move || {
        let counts = || (std::fs::read_dir("/proc/self/fd").unwrap().count(), thread_count());
        let before = tokio::task::spawn_blocking(counts).await.unwrap();
        let disk = Disk::new();
        for round in 0..rounds {
            let db = disk.open().await;
            fill(&db, round..round + 1, 10).await;
            read(&db, key(0)).await.unwrap();
            db.close().await.unwrap();
            assert_eq!((counts(), task_count()), (before, 0));
        }
        assert!(dir_image(disk.path()).len() < 30, "files pile up");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn reopening_leaks_no_descriptor_thread_or_task() {
    alone("faults::open_files::reopening_leaks_no_descriptor_thread_or_task", || {
        reopen_and_count(100)
    });
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "full size"]
fn reopening_1000_times_leaks_nothing() {
    alone("faults::open_files::reopening_1000_times_leaks_nothing", || reopen_and_count(1000));
}
