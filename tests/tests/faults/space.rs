//! Logs are trimmed, and the space of deleted data comes back.

use ebbdb::WriteBatch;
use ebbdb_tests::*;

#[test]
fn an_old_write_pins_no_log() {
    run_paused(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        db.put("a", "written once").await.unwrap();
        for round in 0..50 {
            fill(&db, round * 100..(round + 1) * 100, KIB).await;
            until_quiet().await;
            let logs = sim.files(LOG);
            let bytes: usize = logs.iter().map(|log| sim.fs.read(log).unwrap().len()).sum();
            assert!(logs.len() <= 3 && bytes < MIB, "{bytes} bytes in {logs:?}");
        }
        sim.fs.power_loss();
        assert_eq!(read(&sim.open().await, "a").await.unwrap(), b"written once");
    });
}

/// Appends rising keys, and deletes each one 1,000 writes later: 1 MiB is live at any time.
async fn use_as_a_queue(count: usize) {
    let sim = Sim::new(0);
    let db = sim.open().await;
    for number in 0..count {
        let mut batch = WriteBatch::new();
        batch.put(key(number), value(number, KIB));
        if let Some(oldest) = number.checked_sub(1000) {
            batch.delete(key(oldest));
        }
        db.write(batch).await.unwrap();
        if number % 1000 == 999 {
            until_quiet().await;
            let (bytes, files) = (sim.fs.used_bytes(), sim.fs.files().len());
            assert!(bytes < 5 * MIB as u64 && files < 200, "{bytes} bytes in {files} files");
        }
    }
    assert_holds(&db, &pairs(count - 1000..count, KIB)).await;
}

#[test]
fn the_size_of_a_queue_levels_off() {
    run_paused(async || use_as_a_queue(20_000).await);
}

#[test]
#[ignore = "full size"]
fn the_size_of_a_queue_of_200_000_levels_off() {
    run_paused(async || use_as_a_queue(200_000).await);
}

#[derive(Clone, Copy)]
enum Deletion {
    EachKey,
    OneRange,
}

async fn delete_all_and_idle(count: usize, deletion: Deletion, under_a_snapshot: bool) {
    let sim = Sim::new(0);
    let db = sim.open().await;
    fill(&db, 0..count, KIB).await;
    until_quiet().await;
    let full = sim.fs.used_bytes();
    let snapshot = under_a_snapshot.then(|| db.snapshot());
    match deletion {
        Deletion::EachKey => delete_each(&db, 0..count).await,
        Deletion::OneRange => db.delete_range(..).await.unwrap(),
    }
    if let Some(snapshot) = snapshot {
        db.compact_range(..).await.unwrap();
        until_quiet().await;
        assert_same(&collect(snapshot.iter()).await, &pairs(0..count, KIB));
    }
    until_quiet().await;
    let left = sim.fs.used_bytes();
    assert!(left < full / 5, "{left} of {full} bytes are left: {:?}", db.stats().levels);
    assert_holds(&db, &[]).await;
}

#[test]
fn space_returns_while_idle_after_deleting_each_key() {
    run_paused(async || delete_all_and_idle(15_000, Deletion::EachKey, false).await);
}

#[test]
fn space_returns_while_idle_after_a_range_delete() {
    run_paused(async || delete_all_and_idle(5000, Deletion::OneRange, false).await);
}

#[test]
fn space_returns_while_idle_once_a_snapshot_is_released() {
    run_paused(async || {
        for deletion in [Deletion::EachKey, Deletion::OneRange] {
            delete_all_and_idle(5000, deletion, true).await;
        }
    });
}

#[test]
#[ignore = "full size"]
fn space_returns_while_idle_after_deleting_100_mib() {
    run_paused(async || {
        for deletion in [Deletion::EachKey, Deletion::OneRange] {
            for under_a_snapshot in [false, true] {
                delete_all_and_idle(100 * KIB, deletion, under_a_snapshot).await;
            }
        }
    });
}
