//! What an acknowledged write survives.

use std::time::Duration;

use ebbdb::{Durability, Options};
use ebbdb_tests::*;

async fn put_each(sim: &Sim, options: Options, count: usize) -> ebbdb::Db {
    let db = sim.open_with(options).await;
    for (key, value) in pairs(0..count, KIB) {
        db.put(key, value).await.unwrap();
    }
    db
}

#[test]
fn buffered_writes_survive_a_close() {
    run_on_both(async || {
        let disk = Disk::new();
        let db = disk.open_with(small().durability(Durability::Buffered)).await;
        fill(&db, 0..300, KIB).await;
        db.close_within(Duration::ZERO).await.unwrap();
        assert_holds(&disk.open().await, &pairs(0..300, KIB)).await;
    });
}

#[test]
fn buffered_writes_reach_the_system_without_a_further_call() {
    run_paused(async || {
        let sim = Sim::new(0);
        let _db = put_each(&sim, small().durability(Durability::Buffered), 10).await;
        until_quiet().await;
        sim.fs.crash();
        assert_holds(&sim.open().await, &pairs(0..10, KIB)).await;
    });
}

#[test]
fn by_default_writes_survive_a_process_crash() {
    run(async || {
        for seed in seeds(20) {
            let (sim, count) = (Sim::new(seed), 1 + 23 * seed as usize);
            let _db = put_each(&sim, small(), count).await;
            sim.fs.crash();
            assert_holds(&sim.open().await, &pairs(0..count, KIB)).await;
        }
    });
}

#[test]
fn sync_writes_survive_power_loss() {
    run(async || {
        for seed in seeds(20) {
            let (sim, count) = (Sim::new(seed), 1 + 23 * seed as usize);
            let _db = put_each(&sim, small().durability(Durability::Sync), count).await;
            sim.fs.power_loss();
            assert_holds(&sim.open().await, &pairs(0..count, KIB)).await;
        }
    });
}

#[test]
fn a_sync_call_a_sync_write_or_a_flush_makes_all_earlier_writes_survive_power_loss() {
    run(async || {
        for seed in seeds(45) {
            let (sim, count) = (Sim::new(seed), 1 + 7 * seed as usize);
            let db = put_each(&sim, small().durability(Durability::Buffered), count).await;
            let again = batch_of(&pairs(0..1, KIB));
            match seed % 3 {
                0 => db.sync().await.unwrap(),
                1 => _ = db.write_with(again, Durability::Sync).await.unwrap(),
                _ => db.flush().await.unwrap(),
            }
            sim.fs.power_loss();
            assert_holds(&sim.open().await, &pairs(0..count, KIB)).await;
        }
    });
}

#[test]
fn after_a_crash_the_state_is_a_prefix_of_whole_batches() {
    run(async || {
        let mut lossy_runs = 0;
        for seed in seeds(60) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let sim = Sim::new(seed);
            let db = sim.open().await;
            let all = pairs(0..5 * rng.usize(1..120), 500);
            let mut synced = 0;
            for (index, batch) in all.chunks(5).enumerate() {
                let durability = match rng.u8(..40) {
                    0 => Durability::Sync,
                    1..20 => Durability::Process,
                    _ => Durability::Buffered,
                };
                db.write_with(batch_of(batch), durability).await.unwrap();
                if durability == Durability::Sync {
                    synced = 5 * (index + 1);
                }
            }
            sim.fs.power_loss();
            let found = collect(sim.open().await.iter()).await;
            assert!(found.len() >= synced && found.len() % 5 == 0, "{} keys", found.len());
            assert_same(&found, &all[..found.len()]);
            lossy_runs += usize::from(found.len() < all.len());
        }
        assert!(lossy_runs > 0, "no power loss lost anything");
    });
}
