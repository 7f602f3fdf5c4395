//! Checkpoints.

use std::io::ErrorKind;

use ebbdb::{Db, Error, Fault, FileOp, Result, Work, WriteBatch};
use ebbdb_tests::*;

use crate::services::support::{number, stored_bytes};

async fn open_copy(sim: &Sim) -> Result<Db> {
    Db::open_with("/copy", small().file_system(sim.fs.clone()).create_if_missing(false)).await
}

/// Small values, and large ones that lie in value files.
fn contents() -> Vec<Pair> {
    [pairs(0..100, 100), pairs(100..103, 16 * KIB)].concat()
}

async fn filled(seed: u64, links: bool) -> (Sim, Db) {
    let sim = Sim::new(seed);
    if !links {
        sim.fs.inject(Fault::error(ErrorKind::CrossesDevices).on(FileOp::HardLink));
    }
    let db = sim.open().await;
    db.write(batch_of(&contents())).await.unwrap();
    (sim, db)
}

#[test]
fn it_is_one_commit_of_every_keyspace_while_writes_go_on() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        let (rows, writer) = (db.keyspace("rows").await.unwrap(), db.clone());
        let writer = tokio::spawn(async move {
            for i in 0.. {
                let mut batch = WriteBatch::new();
                batch.put("count", (i as i64 + 1).to_le_bytes());
                batch.keyspace(&rows).put(key(i), value(i, 100));
                if writer.write(batch).await.is_err() {
                    return;
                }
            }
        });
        for round in 0..3 {
            let acknowledged = db.watch("count").recv().await.unwrap().commit();
            let path = disk.root().join(format!("backups/{round}"));
            let commit = db.checkpoint(&path).await.unwrap();
            let copy = Db::open(path).await.unwrap();
            assert!(commit >= acknowledged);
            assert_eq!(copy.snapshot().commit(), commit);
            let count = number(copy.get("count").await.unwrap()) as usize;
            let rows = copy.keyspace("rows").await.unwrap();
            assert_same(&collect(rows.iter()).await, &pairs(0..count, 100));
            copy.close().await.unwrap();
        }
        db.close().await.unwrap();
        writer.await.unwrap();
    });
}

#[test]
fn it_links_where_it_can_copies_where_it_cannot_and_stands_alone() {
    run_paused(async || {
        for links in [true, false] {
            let (sim, db) = filled(0, links).await;
            db.flush().await.unwrap();
            until_quiet().await;
            let (before, data) = (sim.fs.used_bytes(), stored_bytes(&sim) as u64);
            db.checkpoint("/copy").await.unwrap();
            let growth = sim.fs.used_bytes() - before;
            assert!(if links { growth < KIB as u64 } else { growth >= data }, "{growth}");

            db.delete_range(..).await.unwrap();
            db.compact_range(..).await.unwrap();
            db.close().await.unwrap();
            Db::destroy_with(Sim::PATH, small().file_system(sim.fs.clone())).await.unwrap();
            sim.fs.power_loss();
            let copy = open_copy(&sim).await.unwrap();
            assert_holds(&copy, &contents()).await;
            copy.put("k", "v").await.unwrap();
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn it_crosses_real_file_systems() {
    run(async || {
        let (disk, tmpfs) = (Disk::new(), tempfile::tempdir_in("/dev/shm").unwrap());
        let db = disk.open().await;
        db.write(batch_of(&contents())).await.unwrap();
        db.checkpoint(tmpfs.path()).await.unwrap();
        db.close().await.unwrap();
        drop(disk);
        let copy = Db::open(tmpfs.path()).await.unwrap();
        assert_holds(&copy, &contents()).await;
        copy.close().await.unwrap();
    });
}

#[test]
fn after_a_power_loss_or_an_error_at_any_step_it_is_whole_or_absent() {
    run_paused(async || {
        for fault in [Fault::power_loss(), Fault::error(ErrorKind::StorageFull)] {
            for links in [true, false] {
                for step in 1.. {
                    let (sim, db) = filled(step, links).await;
                    db.flush().await.unwrap();
                    until_quiet().await;
                    let last_step = sim.fs.operations() + step;
                    sim.fs.inject(fault.clone().nth(step));
                    let made = db.checkpoint("/copy").await;
                    if sim.fs.operations() < last_step {
                        assert!(made.is_ok() && step > 10);
                        break;
                    }
                    sim.fs.power_loss();
                    db.close().await.ok();
                    let db = sim.open().await;
                    if !sim.fs.files().iter().any(|file| file.starts_with("/copy")) {
                        assert!(made.is_err(), "{fault:?} at {step}");
                        db.checkpoint("/copy").await.unwrap();
                    }
                    assert_holds(&open_copy(&sim).await.unwrap(), &contents()).await;
                    assert_holds(&db, &contents()).await;
                }
            }
        }
    });
}

#[test]
fn compaction_deletes_nothing_that_it_has_yet_to_take() {
    run_paused(async || {
        let (sim, db) = filled(0, true).await;
        let hold = sim.fs.hold(Work::Checkpoint);
        let churn = async {
            hold.reached().await;
            db.delete_range(..).await.unwrap();
            db.compact_range(..).await.unwrap();
            until_quiet().await;
            hold.release();
        };
        tokio::join!(db.checkpoint("/copy"), churn).0.unwrap();
        assert_holds(&open_copy(&sim).await.unwrap(), &contents()).await;
    });
}

#[test]
fn it_overwrites_nothing() {
    run(async || {
        let (sim, db) = filled(0, true).await;
        sim.fs.write("/taken/notes", "mine").unwrap();
        db.checkpoint("/copy").await.unwrap();
        for path in ["/taken", "/copy", Sim::PATH] {
            assert_fails!(db.checkpoint(path).await, Error::AlreadyExists { .. });
        }
        db.checkpoint("/taken/notes").await.unwrap_err();
        assert_eq!(sim.fs.read("/taken/notes").unwrap(), b"mine");
        assert_holds(&db, &contents()).await;
    });
}

#[cfg(unix)]
#[test]
fn a_table_behind_a_symbolic_link_is_in_the_copy_itself() {
    run(async || {
        let disk = Disk::new();
        let db = disk.open().await;
        fill(&db, 0..100, 100).await;
        db.close().await.unwrap();
        let table = files(disk.path(), TABLE).remove(0);
        std::fs::rename(&table, table.with_file_name("moved")).unwrap();
        std::os::unix::fs::symlink("moved", &table).unwrap();

        let copy = disk.root().join("copy");
        disk.open().await.checkpoint(&copy).await.unwrap();
        assert_holds(&Db::open(copy).await.unwrap(), &pairs(0..100, 100)).await;
    });
}
