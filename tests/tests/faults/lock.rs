//! The directory lock, within one process.

use std::env;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use ebbdb::{Db, Error, Fault};
use ebbdb_tests::*;

/// A child shares its parent's open files until it has started, and so could keep a lock alive.
async fn reopen_beside_children(rounds: usize) {
    let (running, stopped) = mpsc::channel::<()>();
    let spawner = thread::spawn(move || {
        while stopped.try_recv() == Err(TryRecvError::Empty) {
            let mut child = Command::new(env::current_exe().unwrap());
            assert!(child.arg("--help").stdout(Stdio::null()).status().unwrap().success());
        }
    });
    let disk = Disk::new();
    for round in 0..rounds {
        let db = disk.open().await;
        fill(&db, round..round + 1, 10).await;
        if round % 2 == 0 {
            db.close().await.unwrap();
        }
    }
    drop(running);
    spawner.join().unwrap();
    assert_holds(&disk.open().await, &pairs(0..rounds, 10)).await;
}

#[test]
fn reopening_at_once_never_finds_the_lock_busy() {
    run_on_both(async || reopen_beside_children(100).await);
}

#[test]
#[ignore = "full size"]
fn reopening_at_once_1000_times_never_finds_the_lock_busy() {
    run_on_both(async || reopen_beside_children(1000).await);
}

#[test]
#[cfg(unix)]
fn a_second_open_is_refused_by_any_path_and_changes_nothing() {
    run(async || {
        let disk = Disk::new();
        disk.open().await.close().await.unwrap();
        let db = disk.open().await;
        db.put("k", "v").await.unwrap();
        let link = disk.root().join("link");
        std::os::unix::fs::symlink(disk.path(), &link).unwrap();
        let up = "../".repeat(env::current_dir().unwrap().components().count());
        let relative = std::path::Path::new(&up).join(disk.path().strip_prefix("/").unwrap());

        let before = dir_image(disk.path());
        for path in [disk.path(), &link, &relative, &disk.path().join("../db/.")] {
            assert_fails!(Db::open(path).await, Error::Locked { .. });
            assert!(disk.is_locked());
        }
        assert_unchanged(disk.path(), &before);
        db.close().await.unwrap();
        assert_holds(&Db::open(link).await.unwrap(), &text_pairs(&[("k", "v")])).await;
    });
}

#[test]
fn of_many_opens_at_once_exactly_one_succeeds() {
    run_on_both(async || {
        let disk = Disk::new();
        let opens = (0..8).map(|_| tokio::spawn(Db::open(disk.path().to_owned())));
        let results = futures_util::future::join_all(opens).await;
        let (opened, refused): (Vec<_>, Vec<_>) =
            results.into_iter().map(Result::unwrap).partition(Result::is_ok);
        assert_eq!(opened.len(), 1);
        for result in refused {
            assert_fails!(result, Error::Locked { .. });
        }
    });
}

#[test]
fn an_open_that_fails_halfway_frees_the_lock() {
    run(async || {
        for step in [2, 4, 6, 8, 10] {
            let sim = Sim::new(step);
            let crashed = sim.open().await;
            fill(&crashed, 0..10, 10).await;
            sim.fs.crash();
            crashed.close().await.unwrap_err();
            sim.fs.inject(Fault::error(std::io::ErrorKind::Other).from_nth(step));
            assert_fails!(sim.try_open(small()).await, Error::Io { .. });
            sim.fs.clear_faults();
            assert_holds(&sim.open().await, &pairs(0..10, 10)).await;
        }
    });
}
