//! A lost or torn manifest, lost tables, and a manifest that grows.

use std::fs;

use ebbdb::{Fault, FileOp};
use ebbdb_tests::*;

async fn with_20_tables() -> Disk {
    let disk = Disk::new();
    let db = disk.open_with(without_compaction(small())).await;
    fill_overlapping(&db, 200, 100, 20).await;
    db.close().await.unwrap();
    assert_eq!(files(disk.path(), TABLE).len(), 20);
    disk
}

#[test]
fn a_deleted_emptied_zeroed_or_cut_manifest_is_an_error_that_touches_nothing() {
    let damages: [fn(&std::path::Path); 5] = [
        |path| fs::remove_file(path).unwrap(),
        |path| edit(path, Vec::clear),
        |path| edit(path, |bytes| bytes.fill(0)),
        |path| edit(path, |bytes| bytes.truncate(24)),
        |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
    ];
    run(async move || {
        let original = with_20_tables().await;
        for (index, damage) in damages.into_iter().enumerate() {
            println!("damage {index}");
            let disk = original.copy();
            damage(&disk.path().join(MANIFEST));
            let before = dir_image(disk.path());
            let opened = disk.try_open(small().create_if_missing(true)).await;
            assert_fails!(opened, ebbdb::Error::Corruption { .. });
            assert_unchanged(disk.path(), &before);
        }
    });
}

#[test]
fn a_manifest_append_torn_at_any_byte_opens_at_the_state_before_it() {
    run_paused(async || {
        let original = Sim::new(0);
        let db = original.open().await;
        fill(&db, 0..10, 100).await;
        db.sync().await.unwrap();
        until_quiet().await;
        let start = original.fs.read(Sim::manifest()).unwrap().len();
        original.fs.inject(Fault::crash().on(FileOp::Sync).path_suffix(MANIFEST).nth(1));
        db.flush().await.unwrap_err();
        let end = original.fs.read(Sim::manifest()).unwrap().len();
        assert!(end > start);

        for cut in start..=end {
            let sim = original.fork(0);
            sim.fs.truncate(Sim::manifest(), cut as u64).unwrap();
            let db = sim.open().await;
            fill(&db, 10..20, 100).await;
            db.close().await.unwrap();
            assert_holds(&sim.open().await, &pairs(0..20, 100)).await;
        }
    });
}

#[test]
fn a_deleted_or_shortened_table_is_an_error_that_names_it() {
    run(async || {
        let original = with_20_tables().await;
        for shorten_by in [None, Some(1), Some(500)] {
            let disk = original.copy();
            let table = files(disk.path(), TABLE).remove(7);
            match shorten_by {
                None => fs::remove_file(&table).unwrap(),
                Some(cut) => edit(&table, |bytes| bytes.truncate(bytes.len() - cut)),
            }
            let scan = async { try_collect(disk.try_open(small()).await?.iter()).await };
            assert_fails!(scan.await, error if is_corruption_of(error, &table));
        }
    });
}

async fn flush_over_the_same_keys(flushes: usize) {
    let sim = Sim::new(0);
    let db = sim.open().await;
    fill(&db, 0..1000, KIB).await;
    for round in 0..flushes {
        let number = round * 389 % 1000;
        fill(&db, number..number + 1, KIB).await;
        db.flush().await.unwrap();
        let size = sim.fs.read(Sim::manifest()).unwrap().len();
        assert!(size < 16 * KIB, "{size} bytes after {round} flushes");
    }
    sim.fs.power_loss();
    let before = sim.fs.operations();
    let db = sim.open().await;
    assert!(sim.fs.operations() - before < 500);
    assert_holds(&db, &pairs(0..1000, KIB)).await;
}

#[test]
fn the_manifest_follows_live_state_and_not_history() {
    run(async || flush_over_the_same_keys(1000).await);
}

#[test]
#[ignore = "full size"]
fn the_manifest_follows_live_state_over_50_000_flushes() {
    run(async || flush_over_the_same_keys(50_000).await);
}

#[test]
fn a_large_live_state_is_not_rewritten_at_every_edit() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open_with(without_compaction(small())).await;
        sim.fs.start_trace();
        fill_overlapping(&db, 500, 10, 500).await;
        let rewrites = sim.fs.trace().iter().filter(|entry| entry.op == FileOp::Rename).count();
        assert!((1..50).contains(&rewrites), "{rewrites} rewrites");
        db.close().await.unwrap();
        assert_holds(&sim.open().await, &pairs(0..500, 10)).await;
    });
}
