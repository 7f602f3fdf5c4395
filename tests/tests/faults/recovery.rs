//! Loss or resurrection at reopen.

use ebbdb::{Durability, Fault, Work};
use ebbdb_tests::*;

/// Loses power with 25 synced pairs in two logs, then at each step of recovery in turn.
async fn crash_through_recovery(seed: u64) -> Sim {
    let sim = Sim::new(seed);
    let db = sim.open_with(small().durability(Durability::Sync)).await;
    let hold = sim.fs.hold(Work::Flush);
    fill(&db, 0..20, KIB).await;
    spawn_flush(&db);
    until_quiet().await;
    fill(&db, 20..25, KIB).await;
    assert!(sim.files(LOG).len() >= 2 && sim.files(TABLE).is_empty());
    sim.fs.power_loss();
    drop(hold);
    db.close().await.unwrap_err();

    for step in 1..150 {
        sim.fs.inject(Fault::power_loss().nth(step));
        let opened = sim.try_open(small()).await;
        sim.fs.clear_faults();
        if let Ok(db) = opened {
            assert!(step > 5);
            sim.fs.power_loss();
            _ = db.close().await;
            break;
        }
    }
    sim
}

#[test]
fn synced_writes_in_several_logs_survive_repeated_crashes_in_recovery() {
    run_paused(async || {
        for seed in seeds(4) {
            let sim = crash_through_recovery(seed).await;
            assert_holds(&sim.open().await, &pairs(0..25, KIB)).await;
        }
    });
}

#[test]
fn repeated_crashes_in_recovery_do_not_pile_up_files() {
    run_paused(async || {
        for seed in seeds(4) {
            let files = crash_through_recovery(seed).await.fs.files().len();
            assert!(files < 30, "{files} files");
        }
    });
}

#[test]
fn power_loss_in_create_flush_or_compaction_leaves_a_prefix_with_every_synced_batch() {
    run(async || {
        let all = pairs(0..600, KIB);
        for seed in seeds(80) {
            let sim = Sim::new(seed);
            sim.fs.inject(Fault::power_loss().nth(if seed < 20 { seed + 1 } else { seed * 3 }));
            let mut synced = 0;
            if let Ok(db) = sim.try_open(small().durability(Durability::Sync)).await {
                // Descending and ascending keys would both give tables that need no merging.
                for batch in 0..60 {
                    let pairs: Vec<Pair> = all.iter().skip(batch).step_by(60).cloned().collect();
                    if db.write(batch_of(&pairs)).await.is_err() {
                        break;
                    }
                    synced += 1;
                }
                _ = db.compact_range(..).await;
                _ = db.close().await;
            }
            assert_eq!(sim.fs.faults_fired(), 1);

            let db = sim.open().await;
            let batches = collect(db.iter()).await.len() / 10;
            assert!((synced..=synced + 1).contains(&batches), "{batches} of {synced} batches");
            let expected = all.chunks(60).flat_map(|row| &row[..batches]);
            assert_holds(&db, &Vec::from_iter(expected.cloned())).await;
        }
    });
}

#[test]
fn numbers_never_go_back_after_compacting_to_nothing() {
    run(async || {
        let sim = Sim::new(0);
        let db = sim.open().await;
        db.put("k", "first").await.unwrap();
        db.flush().await.unwrap();
        let first_table = sim.files(TABLE).remove(0);
        db.delete("k").await.unwrap();
        let commit = db.snapshot().commit();
        db.compact_range(..).await.unwrap();
        db.close().await.unwrap();
        assert!(sim.files(TABLE).is_empty());

        let db = sim.open().await;
        assert!(db.write(batch_of(&text_pairs(&[("k", "last")]))).await.unwrap() > commit);
        db.close().await.unwrap();
        assert!(sim.files(TABLE)[0] > first_table);
        assert_holds(&sim.open().await, &text_pairs(&[("k", "last")])).await;
    });
}

#[test]
fn what_recovery_showed_after_a_process_crash_survives_a_later_sync_and_power_loss() {
    run(async || {
        for seed in seeds(20) {
            let sim = Sim::new(seed);
            let crashed = sim.open().await;
            fill(&crashed, 0..90, KIB).await;
            sim.fs.crash();
            let db = sim.open().await;
            db.write_with(batch_of(&pairs(90..91, KIB)), Durability::Sync).await.unwrap();
            sim.fs.power_loss();
            assert_holds(&sim.open().await, &pairs(0..91, KIB)).await;
        }
    });
}
